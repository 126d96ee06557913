//! Turns ring records into events.

use std::{
    collections::BTreeMap, os::unix::process::ExitStatusExt as _, process::ExitStatus, sync::Arc,
};

use datool_common::{
    COMPAT_SYSCALL, CounterRecord, CpuHolderRecord, FramesRecord, GoProbeRecord, Header,
    InterruptRecord, PeerRecord, ProbeRecord, StackRecord, SwitchRecord, TaskRecord, interrupt,
    kind, process,
};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes as _;

use super::{
    counters::Counters, naming::Naming, stacks, transfers::TransferDecoder, values::ValueDecoder,
};
use crate::{
    capture::{Owners, jumps::Hit, kernel::interrupts, probes::Cookies},
    event::{
        Call, Comm, Context, Event, EventKind, FunctionKind, LASTING_PEER_NAMES, Method, Site,
        SiteId, Step, TaskState,
    },
    session::RequestProbes,
    symbols::{Catalog, ExitAction, Meaning, Reads, SiteList, syscall_name},
};

/// x86 has popped the return address by the time that a trampoline runs.
const TRAMPOLINE_SHIFT_BYTES: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 0 };

/// A change among the traced processes that the collector may have to act on.
#[derive(Clone, Copy)]
pub(in crate::capture) enum Change {
    NewProcess {
        pid: u32,
    },
    /// The child of a process that is traced only because a target waits for it.
    NewBystander {
        pid: u32,
    },
    Exec {
        pid: u32,
    },
    Exit {
        tid: u32,
    },
    /// A thread has exited with a status other than zero, and so has its process.
    Failure(Failure),
    /// A traced process has a child that is not traced.
    UntracedFork {
        parent: u32,
        child: u32,
    },
    /// One that is no target has started a program, and may now be wanted.
    Candidate {
        pid: u32,
    },
}

#[derive(Clone, Copy)]
pub(in crate::capture) struct Failure {
    pub(in crate::capture) time_ns: u64,
    pub(in crate::capture) pid: u32,
    /// That of the thread.
    pub(in crate::capture) comm: Comm,
    pub(in crate::capture) status: ExitStatus,
}

#[derive(Default)]
pub(in crate::capture) struct Decoder {
    changes: Vec<Change>,
    pub(super) counters: Counters,
    values: ValueDecoder,
    pub(super) transfers: TransferDecoder,
    /// `None` if the trace takes no stacks.
    pub(super) naming: Option<Naming>,
    early_frames: stacks::EarlyFrames,
    /// System calls and interrupts are added as they first happen.
    sites: SiteList,
    syscall_sites: FxHashMap<u32, SiteId>,
    /// By source and number.
    interrupt_sites: FxHashMap<(u32, u32), SiteId>,
    /// The names that the stream has given to wakers and preemptors.
    peer_names: FxHashMap<u32, Comm>,
    /// How many it has given since they were last forgotten.
    given_names: usize,
    /// Each thread's loss counter as last seen, and the highest that it has been.
    losses: FxHashMap<u32, (u32, u32)>,
    /// Everyone's losses, as each thread that runs goroutines or fibers last saw them.
    all_losses: FxHashMap<u32, u32>,
    /// The same as of the last start or end of any span.
    losses_known_to_spans: u32,
}

impl Decoder {
    pub(in crate::capture) fn new(
        sites: SiteList,
        counters: Counters,
        naming: Option<Naming>,
    ) -> Self {
        Self { sites, counters, naming, ..Self::default() }
    }

    /// By the numbers of the system calls.
    pub(in crate::capture) fn with_syscall_reads(
        mut self,
        reads: BTreeMap<u32, Arc<Reads>>,
    ) -> Self {
        self.values.of_syscalls = reads;
        self
    }

    pub(in crate::capture) fn with_requests(self, wanted: RequestProbes, owners: Owners) -> Self {
        Self { transfers: TransferDecoder::new(wanted, owners), ..self }
    }

    pub(super) fn sites(&self) -> &SiteList {
        &self.sites
    }

    /// Those since the last call.
    pub(in crate::capture) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    #[inline]
    pub(in crate::capture) fn decode(
        &mut self,
        record: &[u8],
        cookies: &mut Cookies,
        mut emit: impl FnMut(Event),
    ) -> Option<()> {
        let (header, _) = Header::ref_from_prefix(record).ok()?;
        let Header { time_ns, pid, tid, cpu, .. } = *header;
        let mut emit = |kind| emit(Event { time_ns, pid, tid, cpu: cpu.into(), kind });
        if (header.losses != 0 || !self.losses.is_empty())
            && let Some(loss) = self.loss(tid, header.losses)
        {
            self.counters.note_loss(tid);
            emit(loss);
        }
        match header.kind {
            kind::PROBE => {
                self.probe(ProbeRecord::ref_from_bytes(record).ok()?, 0, record, cookies, emit)?
            }
            kind::GO_PROBE => {
                let GoProbeRecord { probe, goroutine } =
                    GoProbeRecord::ref_from_prefix(record).ok()?.0;
                self.probe(probe, *goroutine, record, cookies, emit)?;
            }
            kind::SYSCALL_ENTER | kind::SYSCALL_EXIT => {
                let (hit, rest) = ProbeRecord::ref_from_prefix(record).ok()?;
                let call = self.syscall(hit, cookies.has_go())?;
                if !rest.is_empty() {
                    let reads = Arc::clone(self.values.of_syscalls.get(&hit.id)?);
                    self.values.decode(&reads, record, &mut emit);
                }
                emit(EventKind::Call(call));
            }
            kind::JUMP_GAP => emit(EventKind::Loss { count: 0 }),
            kind::CANDIDATE => self.changes.push(Change::Candidate { pid }),
            kind::SWITCH_OUT | kind::SWITCH_IN => {
                let switch = switch(SwitchRecord::ref_from_bytes(record).ok()?);
                if let EventKind::SwitchOut { state: TaskState::Dead, .. } = switch {
                    self.counters.forget_exited(tid);
                }
                emit(switch);
            }
            kind::PREEMPTED | kind::WAKE => {
                self.peer(PeerRecord::ref_from_bytes(record).ok()?, emit)
            }
            kind::INTERRUPT_BEGIN | kind::INTERRUPT_END => {
                let record = InterruptRecord::ref_from_bytes(record).ok()?;
                emit(EventKind::Call(self.interrupt(record)))
            }
            kind::COUNTERS => self.counters.read(CounterRecord::ref_from_bytes(record).ok()?, emit),
            kind::CPU_HOLDER => {
                let holder = CpuHolderRecord::ref_from_bytes(record).ok()?.holder;
                self.name_peer(holder.tid, &holder.comm, &mut emit);
                emit(EventKind::CpuHolder { other_pid: holder.pid, other_tid: holder.tid });
            }
            kind::HEAP_FRAMES => self.early_frames.add(FramesRecord::ref_from_bytes(record).ok()?),
            kind::SAMPLE..=kind::READIER_STACK => self.stack(record, emit)?,
            kind::SOCKET_READ..=kind::SOCKET_UNREAD => {
                self.transfers.decode(record, &self.sites, emit)?
            }
            _ => emit(self.task(TaskRecord::ref_from_bytes(record).ok()?)?),
        }
        Some(())
    }

    /// Any change of a thread's counter is a gap. It can even fall, when an interrupt's records
    /// overtake those of the probe that it interrupted.
    pub(in crate::capture) fn loss(&mut self, tid: u32, counter: u32) -> Option<EventKind> {
        if self.losses.get(&tid).map_or(0, |(last, _)| *last) == counter {
            return None;
        }
        let (last, highest) = self.losses.entry(tid).or_default();
        let count = (counter.wrapping_sub(*highest) as i32).max(0) as u32;
        (*last, *highest) = (counter, highest.wrapping_add(count));
        Some(EventKind::Loss { count: count.into() })
    }

    #[inline]
    fn probe(
        &mut self,
        record: &ProbeRecord,
        goroutine: u64,
        whole_record: &[u8],
        cookies: &mut Cookies,
        mut emit: impl FnMut(EventKind),
    ) -> Option<()> {
        let Header { tid, time_ns, .. } = record.header;
        let meaning = cookies.read(record.id, tid, time_ns)?;
        let resumes_stack =
            meaning.exit.as_ref().is_some_and(|exit| exit.step == Step::ResumeStack);
        if meaning.crosses_threads && record.all_losses > self.losses_known_to_spans {
            self.losses_known_to_spans = record.all_losses;
            emit(EventKind::Loss { count: 0 });
        }
        if (goroutine != 0 || resumes_stack)
            && record.all_losses != 0
            && self.all_losses.insert(tid, record.all_losses) != Some(record.all_losses)
        {
            emit(EventKind::Loss { count: 0 });
        }
        let shift_bytes = if meaning.is_trampoline { TRAMPOLINE_SHIFT_BYTES } else { 0 };
        let call = |site, step| Call {
            context: context(&record.header),
            goroutine,
            ..Call::new(site, step, record.stack_pointer.wrapping_sub(shift_bytes), 0)
        };
        if let Some(reads) = &meaning.reads
            && !meaning.is_idle()
        {
            self.values.decode(reads, whole_record, &mut emit);
        }
        emit_calls(meaning, record.value, call, emit);
        Some(())
    }

    #[inline]
    fn syscall(&mut self, record: &ProbeRecord, has_go: bool) -> Option<Call> {
        let is_entry = record.header.kind == kind::SYSCALL_ENTER;
        // `rt_sigreturn` restores the registers, and with them forgets its own number. So does the
        // system call of a return trampoline, whose exit then matches no open call.
        if !is_entry && record.id == u32::MAX {
            let site = *self.syscall_sites.get(&(libc::SYS_rt_sigreturn as u32))?;
            return Some(Call { shared: true, ..Call::new(site, Step::Return, 0, 0) });
        }
        // A program can make up numbers, but not sites without end.
        let number = if record.id & !COMPAT_SYSCALL < 1024 { record.id } else { u32::MAX };
        let site = *self.syscall_sites.entry(number).or_insert_with(|| {
            let name = syscall_name(number);
            let values = self
                .values
                .of_syscalls
                .get(&number)
                .iter()
                .flat_map(|it| it.names.clone())
                .collect();
            self.sites.add(Site {
                values,
                ..Site::new(&name, "kernel", FunctionKind::Syscall, Method::Tracepoint)
            })
        });
        if !is_entry {
            return Some(Call::new(site, Step::Return, record.stack_pointer, record.value));
        }
        let goroutine = if has_go { record.value } else { 0 };
        Some(Call { goroutine, ..Call::new(site, Step::Enter, record.stack_pointer, 0) })
    }

    fn peer(&mut self, record: &PeerRecord, mut emit: impl FnMut(EventKind)) {
        let (other_tid, context) = (record.other_tid, context(&record.header));
        if other_tid != 0 && context == Context::Task {
            self.name_peer(other_tid, &record.other_comm, &mut emit);
        }
        emit(match record.header.kind {
            // The thread under an interrupt has nothing to do with it.
            kind::WAKE => EventKind::Wake {
                other_tid: if context == Context::Task { other_tid } else { 0 },
                context,
            },
            _ => EventKind::SwitchOut {
                other_tid,
                state: TaskState::Runnable,
                preempted: record.preempted != 0,
            },
        });
    }

    fn name_peer(&mut self, other_tid: u32, name: &[u8], mut emit: impl FnMut(EventKind)) {
        let comm = Comm::new(name);
        if self.peer_names.insert(other_tid, comm) != Some(comm) {
            emit(EventKind::PeerName { other_tid, comm });
            self.given_names = (self.given_names + 1) % LASTING_PEER_NAMES;
            if self.given_names == 0 {
                self.peer_names.clear();
            }
        }
    }

    fn interrupt(&mut self, record: &InterruptRecord) -> Call {
        let InterruptRecord { source, number, .. } = *record;
        let site = *self
            .interrupt_sites
            .entry((source, number))
            .or_insert_with(|| self.sites.add(interrupts::site(source, number)));
        let step =
            if record.header.kind == kind::INTERRUPT_BEGIN { Step::Enter } else { Step::Return };
        Call { context: interrupts::context(source), ..Call::new(site, step, 0, 0) }
    }

    #[inline(never)]
    fn stack(&mut self, bytes: &[u8], mut emit: impl FnMut(EventKind)) -> Option<()> {
        let (record, copy) = StackRecord::ref_from_prefix(bytes).ok()?;
        if record.header.kind == kind::WAKER_STACK {
            self.name_peer(record.owner.tid, &record.owner.comm, &mut emit);
        }
        let naming = self.naming.as_mut()?;
        let heap = self.early_frames.take_for(record);
        emit(stacks::event(record, copy, heap, |stack| naming.ask(stack))?);
        Some(())
    }

    /// Warns of all that the counters lack.
    pub(in crate::capture) fn finish(&mut self, catalog: &mut Catalog) {
        self.counters.finish(catalog);
    }

    fn task(&mut self, record: &TaskRecord) -> Option<EventKind> {
        let Header { time_ns, pid, tid, .. } = record.header;
        let comm = Comm::new(&record.comm);
        if record.header.kind == kind::EXIT && record.number != 0 {
            let status = ExitStatus::from_raw(record.number as i32);
            self.changes.push(Change::Failure(Failure { time_ns, pid, comm, status }));
        }
        let (event, change) = match record.header.kind {
            kind::START if pid != tid => (EventKind::Start(comm), None),
            kind::START if record.number == u64::from(process::BYSTANDER) => {
                (EventKind::Start(comm), Some(Change::NewBystander { pid }))
            }
            kind::START => (EventKind::Start(comm), Some(Change::NewProcess { pid })),
            kind::UNTRACED_FORK => {
                let child = record.number as u32;
                (EventKind::UntracedFork, Some(Change::UntracedFork { parent: pid, child }))
            }
            kind::EXEC => (EventKind::Exec(comm), Some(Change::Exec { pid })),
            kind::RENAME => (EventKind::Rename(comm), None),
            kind::EXIT => (EventKind::Exit, Some(Change::Exit { tid })),
            _ => return None,
        };
        match event {
            EventKind::Start(_) => self.counters.note_start(tid),
            EventKind::Exec(_) => self.counters.forget_exited(tid),
            EventKind::Exit => self.counters.note_exit(tid),
            _ => {}
        }
        if let Some((naming, change)) = self.naming.as_ref().zip(change) {
            naming.follow(change);
        }
        self.changes.extend(change);
        Some(event)
    }
}

/// The same as [`Decoder::decode`], for a jump probe.
#[inline]
pub(super) fn decode_hit(hit: Hit, cookies: &mut Cookies, mut emit: impl FnMut(Event)) {
    let Hit { time_ns, pid, tid, cpu, cookie, stack_pointer, value, lost_before } = hit;
    let mut emit = |kind| emit(Event { time_ns, pid, tid, cpu, kind });
    if lost_before != 0 {
        emit(EventKind::Loss { count: lost_before.into() });
    }
    if let Some(meaning) = cookies.read(cookie, tid, time_ns) {
        emit_calls(meaning, value, |site, step| Call::new(site, step, stack_pointer, 0), emit);
    }
}

/// The entry and the exit that one hit of a probe stands for.
#[inline(always)]
fn emit_calls(
    meaning: &Meaning,
    value: u64,
    call: impl Fn(SiteId, Step) -> Call,
    mut emit: impl FnMut(EventKind),
) {
    if let Some((site, step)) = meaning.entry {
        emit(EventKind::Call(call(site, step)));
    }
    if let Some(&ExitAction { site, step, shared, .. }) =
        meaning.exit.as_ref().filter(|exit| exit.applies(value))
    {
        let (value, same_hit) =
            (if step == Step::Return { value } else { 0 }, meaning.entry.is_some());
        emit(EventKind::Call(Call { shared, value, same_hit, ..call(site, step) }));
    }
}

fn context(header: &Header) -> Context {
    match header.interrupt {
        0 => Context::Task,
        interrupt::SOFT => Context::SoftIrq,
        _ => Context::HardIrq,
    }
}

fn switch(record: &SwitchRecord) -> EventKind {
    const UNINTERRUPTIBLE: u16 = 0x2;
    const STOPPED_OR_TRACED: u16 = 0xc;
    const DEAD: u16 = 0x80;
    /// An idle kernel thread is uninterruptible, but waits for nothing.
    const NO_LOAD: u16 = 0x400;
    let other_tid = record.other_tid;
    if record.header.kind == kind::SWITCH_IN {
        return EventKind::SwitchIn { other_tid };
    }
    let state = match record.state {
        bits if bits & DEAD != 0 => TaskState::Dead,
        bits if bits & STOPPED_OR_TRACED != 0 => TaskState::Stopped,
        bits if bits & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE => TaskState::Blocked,
        _ => TaskState::Sleeping,
    };
    EventKind::SwitchOut { other_tid, state, preempted: false }
}
