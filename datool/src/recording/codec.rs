//! Packs a run of events into four columns of small numbers, which compress well.
//!
//! Each run stands alone. A thread is named in full once and then by its slot, and its positions
//! and values are stored as differences from its previous ones.

use rustc_hash::FxHashMap;

use super::varint::{Column, apply, difference, put};
use crate::event::{
    Call, Comm, Context, Event, EventKind, Opening, Piece, Sample, SocketStep, Step, TaskState,
    Transfer,
};

/// In the order of their codes, which come first among the event codes.
const STEPS: [Step; 6] =
    [Step::Enter, Step::Return, Step::Jump, Step::Continue, Step::LeaveStack, Step::ResumeStack];
const CONTEXTS: [Context; 3] = [Context::Task, Context::SoftIrq, Context::HardIrq];
const STATES: [TaskState; 5] = [
    TaskState::Runnable,
    TaskState::Sleeping,
    TaskState::Blocked,
    TaskState::Stopped,
    TaskState::Dead,
];
const SOCKET_STEPS: [SocketStep; 17] = [
    SocketStep::Write,
    SocketStep::EndOfData,
    SocketStep::Close,
    SocketStep::Gone,
    SocketStep::Read(Opening::Unknown),
    SocketStep::Read(Opening::Request),
    SocketStep::Read(Opening::Batch),
    SocketStep::Read(Opening::Multiplexed),
    SocketStep::Read(Opening::OneWay),
    SocketStep::Read(Opening::TlsHandshake),
    SocketStep::Read(Opening::TlsData),
    SocketStep::Read(Opening::TlsAlert),
    SocketStep::Read(Opening::LongPoll),
    SocketStep::Unsent,
    SocketStep::Drops,
    SocketStep::UnseenRead,
    SocketStep::Unread,
];

const SWITCH_OUT: u8 = 8;
const SWITCH_IN: u8 = 9;
const START: u8 = 10;
const EXEC: u8 = 11;
const RENAME: u8 = 12;
const EXIT: u8 = 13;
const UNTRACED_FORK: u8 = 14;
const LOSS: u8 = 15;
const WAKE: u8 = 16;
const PEER_NAME: u8 = 17;
const COUNT: u8 = 18;
const SAMPLE: u8 = 19;
const WAIT_STACK: u8 = 20;
const WAKER: u8 = 21;
const CPU_HOLDER: u8 = 22;
const PARKED: u8 = 23;
const READIES: u8 = 24;
const VALUES: u8 = 25;
const TRANSFER: u8 = 26;

/// An event's first byte: its code, and which optional parts follow.
const CODE_MASK: u8 = 0x1f;
const OTHER_THREAD: u8 = 0x20;
const OTHER_CPU: u8 = 0x40;
const HAS_FLAGS: u8 = 0x80;
/// None of these bits is set for a call without flags whose step is among the first four `STEPS`.
const UNUSUAL: u8 = HAS_FLAGS | CODE_MASK & !3;

/// A call's flags; the two lowest bits are its context.
const SHARED: u64 = 4;
const SAME_HIT: u64 = 8;
const HAS_GOROUTINE: u64 = 16;

/// What an event is compared with.
#[derive(Clone, Copy, Default)]
struct Previous {
    pid: u32,
    tid: u32,
    cpu: u32,
    /// For user stacks and for the kernel's, which are half the address space apart.
    positions: [u64; 2],
    value: u64,
    goroutine: u64,
}

fn code_of<T: PartialEq>(table: &[T], item: &T) -> u8 {
    table.iter().position(|other| other == item).expect("the tables are complete") as u8
}

#[derive(Default)]
pub(super) struct Encoder {
    heads: Vec<u8>,
    times: Vec<u8>,
    positions: Vec<u8>,
    values: Vec<u8>,
    threads: Vec<Previous>,
    slots: FxHashMap<(u32, u32), usize>,
    slot: usize,
    time_ns: u64,
    pub(super) count: usize,
}

impl Encoder {
    #[inline]
    pub(super) fn push(&mut self, event: &Event) {
        self.count += 1;
        let first_byte = self.heads.len();
        self.heads.push(0);
        let mut tag = self.put_thread(event);
        let previous = &mut self.threads[self.slot];
        if previous.cpu != event.cpu {
            previous.cpu = event.cpu;
            tag |= OTHER_CPU;
            put(&mut self.heads, event.cpu.into());
        }
        put(&mut self.times, difference(&mut self.time_ns, event.time_ns));
        tag |= match &event.kind {
            EventKind::Call(call) => self.put_call(call),
            EventKind::SwitchOut { other_tid, state, preempted } => {
                self.heads.push(code_of(&STATES, state) << 1 | u8::from(*preempted));
                self.put_value((*other_tid).into(), SWITCH_OUT)
            }
            EventKind::SwitchIn { other_tid } => self.put_value((*other_tid).into(), SWITCH_IN),
            EventKind::Start(comm) => self.put_comm(comm, START),
            EventKind::Exec(comm) => self.put_comm(comm, EXEC),
            EventKind::Rename(comm) => self.put_comm(comm, RENAME),
            EventKind::Exit => EXIT,
            EventKind::UntracedFork => UNTRACED_FORK,
            EventKind::Loss { count } => self.put_value(*count, LOSS),
            EventKind::Wake { other_tid, context } => {
                self.heads.push(code_of(&CONTEXTS, context));
                self.put_value((*other_tid).into(), WAKE)
            }
            EventKind::PeerName { other_tid, comm } => {
                put(&mut self.values, (*other_tid).into());
                self.put_comm(comm, PEER_NAME)
            }
            EventKind::Count { counter, amount } => {
                self.heads.push(*counter);
                self.put_value(*amount, COUNT)
            }
            EventKind::Values(piece) => {
                self.heads.push(piece.bytes().len() as u8);
                self.values.extend(piece.bytes());
                VALUES
            }
            EventKind::Sample(stack) => self.put_stack(stack, &[], SAMPLE),
            EventKind::WaitStack { stack, object, is_ongoing } => {
                self.put_stack(stack, &[(*object).into(), (*is_ongoing).into()], WAIT_STACK)
            }
            EventKind::Waker { other_pid, other_tid, stack } => {
                self.put_stack(stack, &[(*other_pid).into(), (*other_tid).into()], WAKER)
            }
            EventKind::CpuHolder { other_pid, other_tid } => {
                put(&mut self.values, (*other_pid).into());
                self.put_value((*other_tid).into(), CPU_HOLDER)
            }
            EventKind::Parked { stack, goroutine, since_ns } => {
                self.put_stack(stack, &[*goroutine, event.time_ns.wrapping_sub(*since_ns)], PARKED)
            }
            EventKind::Readies { stack, goroutine, since_ns } => {
                self.put_stack(stack, &[*goroutine, event.time_ns.wrapping_sub(*since_ns)], READIES)
            }
            EventKind::Transfer(transfer) => self.put_transfer(*transfer),
        };
        self.heads[first_byte] = tag;
    }

    fn put_transfer(&mut self, transfer: Transfer) -> u8 {
        let Transfer { site, socket, link, sender_pid, waited_ns, bytes, step, flags } = transfer;
        self.heads.extend([code_of(&SOCKET_STEPS, &step), flags]);
        put(&mut self.heads, site.into());
        for value in [socket, sender_pid, bytes.into()] {
            put(&mut self.values, value.into());
        }
        put(&mut self.positions, link.into());
        self.put_value(waited_ns, TRANSFER)
    }

    #[inline]
    fn put_thread(&mut self, &Event { pid, tid, .. }: &Event) -> u8 {
        if self.threads.get(self.slot).is_some_and(|same| (same.pid, same.tid) == (pid, tid)) {
            return 0;
        }
        self.slot = *self.slots.entry((pid, tid)).or_insert(self.threads.len());
        put(&mut self.heads, self.slot as u64);
        if self.slot == self.threads.len() {
            self.threads.push(Previous { pid, tid, ..Previous::default() });
            put(&mut self.heads, pid.into());
            put(&mut self.heads, tid.into());
        }
        OTHER_THREAD
    }

    #[inline]
    fn put_call(&mut self, call: &Call) -> u8 {
        let previous = &mut self.threads[self.slot];
        let half = (call.position >> 63) as usize;
        put(&mut self.heads, u64::from(call.site) << 1 | half as u64);
        put(&mut self.positions, difference(&mut previous.positions[half], call.position));
        if call.step == Step::Return {
            put(&mut self.values, difference(&mut previous.value, call.value));
        }
        let flags = u64::from(code_of(&CONTEXTS, &call.context))
            | if call.shared { SHARED } else { 0 }
            | if call.same_hit { SAME_HIT } else { 0 }
            | if call.goroutine != 0 { HAS_GOROUTINE } else { 0 };
        if flags != 0 {
            put(&mut self.heads, flags);
        }
        if call.goroutine != 0 {
            put(&mut self.positions, difference(&mut previous.goroutine, call.goroutine));
        }
        code_of(&STEPS, &call.step) | if flags != 0 { HAS_FLAGS } else { 0 }
    }

    fn put_value(&mut self, value: u64, code: u8) -> u8 {
        put(&mut self.values, value);
        code
    }

    fn put_stack(&mut self, sample: &Sample, values: &[u64], code: u8) -> u8 {
        put(&mut self.positions, sample.offset_bytes.into());
        put(&mut self.values, sample.stack.into());
        values.iter().for_each(|value| put(&mut self.values, *value));
        code
    }

    fn put_comm(&mut self, comm: &Comm, code: u8) -> u8 {
        self.values.extend(comm.0);
        code
    }

    /// Hands over the run, column by column, and starts a new one.
    pub(super) fn take(&mut self) -> [Vec<u8>; 5] {
        let Self { heads, times, positions, values, .. } = std::mem::take(self);
        let mut lengths = Vec::new();
        for column in [&heads, &times, &positions] {
            put(&mut lengths, column.len() as u64);
        }
        [lengths, heads, times, positions, values]
    }
}

impl Column<'_> {
    #[inline(always)]
    fn id(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    fn comm(&mut self) -> Option<Comm> {
        Some(Comm(self.0.split_off(..16)?.try_into().ok()?))
    }
}

/// Every method gives `None` for bytes that no encoder wrote.
pub(super) struct Decoder<'a> {
    heads: Column<'a>,
    times: Column<'a>,
    positions: Column<'a>,
    values: Column<'a>,
    threads: Vec<Previous>,
    slot: usize,
    time_ns: u64,
    site_count: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(run: &'a [u8], site_count: usize) -> Option<Self> {
        let mut rest = Column(run);
        let lengths = [rest.id()?, rest.id()?, rest.id()?];
        let [heads, times, positions] =
            lengths.map(|length| rest.0.split_off(..length as usize).map(Column));
        Some(Self {
            heads: heads?,
            times: times?,
            positions: positions?,
            values: rest,
            threads: Vec::new(),
            slot: 0,
            time_ns: 0,
            site_count,
        })
    }

    /// Gives `take` each event in turn.
    ///
    /// Nearly all are usual ones. For those the compiler makes a copy of the loop's body, `take`
    /// included, without the questions that their first byte has answered.
    #[inline(always)]
    pub(super) fn for_each(mut self, mut take: impl FnMut(Event)) -> Option<()> {
        while let Some(tag) = self.heads.byte() {
            if tag & UNUSUAL == 0 {
                take(self.event(tag & !UNUSUAL)?);
            } else {
                take(self.event(tag)?);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn event(&mut self, tag: u8) -> Option<Event> {
        if tag & OTHER_THREAD != 0 {
            self.slot = self.heads.id()? as usize;
            if self.slot == self.threads.len() {
                let (pid, tid) = (self.heads.id()?, self.heads.id()?);
                self.threads.push(Previous { pid, tid, ..Previous::default() });
            }
        }
        let previous = self.threads.get_mut(self.slot)?;
        if tag & OTHER_CPU != 0 {
            previous.cpu = self.heads.id()?;
        }
        let Previous { pid, tid, cpu, .. } = *previous;
        let time_ns = apply(&mut self.time_ns, self.times.number()?);
        let kind = match STEPS.get(usize::from(tag & CODE_MASK)) {
            Some(step) => EventKind::Call(self.call(*step, tag)?),
            None => self.other_kind(tag & CODE_MASK)?,
        };
        Some(Event { time_ns, pid, tid, cpu, kind })
    }

    #[inline(never)]
    fn other_kind(&mut self, code: u8) -> Option<EventKind> {
        Some(match code {
            SWITCH_OUT => {
                let how = self.heads.byte()?;
                let state = *STATES.get(usize::from(how >> 1))?;
                EventKind::SwitchOut {
                    other_tid: self.values.id()?,
                    state,
                    preempted: how & 1 != 0,
                }
            }
            SWITCH_IN => EventKind::SwitchIn { other_tid: self.values.id()? },
            START => EventKind::Start(self.values.comm()?),
            EXEC => EventKind::Exec(self.values.comm()?),
            RENAME => EventKind::Rename(self.values.comm()?),
            EXIT => EventKind::Exit,
            UNTRACED_FORK => EventKind::UntracedFork,
            LOSS => EventKind::Loss { count: self.values.number()? },
            WAKE => EventKind::Wake {
                context: *CONTEXTS.get(usize::from(self.heads.byte()?))?,
                other_tid: self.values.id()?,
            },
            PEER_NAME => {
                EventKind::PeerName { other_tid: self.values.id()?, comm: self.values.comm()? }
            }
            COUNT => {
                EventKind::Count { counter: self.heads.byte()?, amount: self.values.number()? }
            }
            VALUES => EventKind::Values(Piece::new(self.values.bytes(self.heads.byte()?.into())?)?),
            SAMPLE => EventKind::Sample(self.stack()?),
            WAIT_STACK => EventKind::WaitStack {
                stack: self.stack()?,
                object: self.values.id()?,
                is_ongoing: self.values.number()? != 0,
            },
            WAKER => EventKind::Waker {
                stack: self.stack()?,
                other_pid: self.values.id()?,
                other_tid: self.values.id()?,
            },
            CPU_HOLDER => {
                EventKind::CpuHolder { other_pid: self.values.id()?, other_tid: self.values.id()? }
            }
            PARKED => EventKind::Parked {
                stack: self.stack()?,
                goroutine: self.values.number()?,
                since_ns: self.time_ns.wrapping_sub(self.values.number()?),
            },
            READIES => EventKind::Readies {
                stack: self.stack()?,
                goroutine: self.values.number()?,
                since_ns: self.time_ns.wrapping_sub(self.values.number()?),
            },
            TRANSFER => EventKind::Transfer(Transfer {
                step: *SOCKET_STEPS.get(usize::from(self.heads.byte()?))?,
                flags: self.heads.byte()?,
                site: self.heads.id().filter(|site| (*site as usize) < self.site_count)?,
                socket: self.values.id()?,
                sender_pid: self.values.id()?,
                bytes: self.values.number()?.try_into().ok()?,
                link: self.positions.id()?,
                waited_ns: self.values.number()?,
            }),
            _ => return None,
        })
    }

    fn stack(&mut self) -> Option<Sample> {
        Some(Sample { stack: self.values.id()?, offset_bytes: self.positions.id()? })
    }

    #[inline(always)]
    fn call(&mut self, step: Step, tag: u8) -> Option<Call> {
        let previous = &mut self.threads[self.slot];
        let site_and_half = self.heads.number()?;
        let site = u32::try_from(site_and_half >> 1)
            .ok()
            .filter(|site| (*site as usize) < self.site_count)?;
        let position =
            apply(&mut previous.positions[site_and_half as usize & 1], self.positions.number()?);
        let value = if step == Step::Return {
            apply(&mut previous.value, self.values.number()?)
        } else {
            0
        };
        let mut call = Call::new(site, step, position, value);
        if tag & HAS_FLAGS != 0 {
            let flags = self.heads.number()?;
            call.context = *CONTEXTS.get(flags as usize & 3)?;
            call.shared = flags & SHARED != 0;
            call.same_hit = flags & SAME_HIT != 0;
            if flags & HAS_GOROUTINE != 0 {
                call.goroutine = apply(&mut previous.goroutine, self.positions.number()?);
            }
        }
        Some(call)
    }
}
