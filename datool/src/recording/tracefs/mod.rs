//! Reads saved tracefs text, such as da-tool's `trace`, into a recording.

mod body;
mod fields;
mod fixups;
mod line;
mod sites;

use std::io::{BufRead, Read as _, Write};

use rustc_hash::FxHashMap;

pub(crate) use self::fixups::ImportFixups;
use self::{
    body::{Body, WakeStage},
    line::{Head, Line},
    sites::Sites,
};
use super::{ReadError, Writer};
use crate::{
    event::{
        ANY_THREAD, Call, Comm, Context, Event, EventKind, FunctionKind, IDLE_TID, Note, Origin,
        Sink, Step, TaskState,
    },
    session::LegacyConfig,
};

/// The kernel's own limit is a page.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// What the kernel prints for a name that it has forgotten.
const NO_NAME: &[u8] = b"<...>";

pub(crate) fn import(
    mut input: impl BufRead,
    config: Option<&LegacyConfig>,
    out: impl Write,
) -> Result<ImportFixups, ReadError> {
    let mut importer = Importer::new(config, Writer::new(out).map_err(ReadError::Spool)?);
    let mut text = Vec::new();
    for number in 1.. {
        // Most lines lie whole in the buffer, and need no copy.
        let buffer = input.fill_buf()?;
        if let Some(end) =
            memchr::memchr(b'\n', buffer).filter(|end| (*end as u64) < MAX_LINE_BYTES)
        {
            importer.take(line::parse(&buffer[..end]), number);
            input.consume(end + 1);
            continue;
        }
        text.clear();
        match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? as u64 {
            0 => break,
            MAX_LINE_BYTES if !text.ends_with(b"\n") => {
                return Err(if text.contains(&0) {
                    ReadError::Foreign
                } else {
                    ReadError::LongLine(number)
                });
            }
            _ => importer.take(line::parse(&text), number),
        }
    }
    importer.finish()
}

struct Importer<W> {
    writer: Writer<W>,
    sites: Sites,
    wants_switches: bool,
    fixups: ImportFixups,
    names: FxHashMap<u32, Comm>,
    /// The names that the stream has given to wakers.
    peer_names: FxHashMap<u32, Comm>,
    /// With `sched_waking` in the text, `sched_wakeup` only repeats it.
    has_waking: bool,
    /// Whether a thread is named as a waker although an interrupt on top of it may have been.
    has_unsure_waker: bool,
    event_lines: u64,
    /// Of the latest event that was wanted.
    time_ns: Option<u64>,
    /// A gap takes its time from the event after it.
    pending_gap: Option<u64>,
    gaps: u64,
    lost: u64,
    overwritten: u64,
    /// The first of them, and how many.
    unknown_lines: Option<(u64, u64)>,
}

impl<W: Write> Importer<W> {
    fn new(config: Option<&LegacyConfig>, mut writer: Writer<W>) -> Self {
        writer.note(&Note::Origin(Origin {
            target: "saved tracefs text".into(),
            ..Origin::default()
        }));
        Self {
            sites: Sites::new(config, &mut writer),
            writer,
            wants_switches: config.is_none_or(|config| config.has_scheduler),
            fixups: ImportFixups::default(),
            names: FxHashMap::default(),
            peer_names: FxHashMap::default(),
            has_waking: false,
            has_unsure_waker: false,
            event_lines: 0,
            time_ns: None,
            pending_gap: None,
            gaps: 0,
            lost: 0,
            overwritten: 0,
            unknown_lines: None,
        }
    }

    fn take(&mut self, line: Line<'_>, number: u64) {
        match line {
            Line::Event(head, body) => {
                self.event_lines += 1;
                self.event(&head, &body);
            }
            Line::Gap { count } => {
                self.gaps += 1;
                self.lost = self.lost.saturating_add(count);
                self.pending_gap = Some(count);
                self.fixups.lost_events();
            }
            Line::Overwritten { count } => self.overwritten = count,
            Line::Remark => {}
            Line::Unknown => self.unknown_lines.get_or_insert((number, 0)).1 += 1,
        }
    }

    fn event(&mut self, head: &Head<'_>, body: &Body<'_>) -> Option<()> {
        let tid = if head.tid == 0 { IDLE_TID | head.cpu } else { head.tid };
        let (step, (site, kind), value) = match *body {
            Body::Entry { name, address } => {
                let found = self.sites.of_entry(name, address, &mut self.writer)?;
                self.fixups.entered(tid, found.0);
                (Step::Enter, found, 0)
            }
            Body::Return { name, addresses, value } => {
                let found = self.sites.of_return(name, addresses, &mut self.writer)?;
                self.fixups.returned(tid, found.0, addresses);
                (Step::Return, found, value)
            }
            Body::Wake { comm, tid, stage } if self.wants_switches => {
                self.wake(head, tid, comm, stage);
                return Some(());
            }
            Body::Switch { comm, state, preempted, next_comm, next_tid } if self.wants_switches => {
                self.fixups.has_switches = true;
                // As in a live trace, idle tasks have no switches of their own.
                self.reach(head);
                if head.tid != 0 {
                    self.emit(
                        head,
                        tid,
                        comm,
                        EventKind::SwitchOut { other_tid: next_tid, state, preempted },
                    );
                }
                if next_tid != 0 {
                    self.emit(
                        head,
                        next_tid,
                        next_comm,
                        EventKind::SwitchIn { other_tid: head.tid },
                    );
                }
                if state == TaskState::Dead {
                    self.names.remove(&tid);
                }
                return Some(());
            }
            Body::Switch { .. } | Body::Wake { .. } | Body::Other => return None,
        };
        let context =
            head.context.filter(|_| kind == FunctionKind::Kernel).unwrap_or(Context::Task);
        self.reach(head);
        let is_start_of_known =
            || self.names.get(&tid).is_some_and(|it| it.0.starts_with(head.comm));
        let name = if head.is_comm_cut && is_start_of_known() { NO_NAME } else { head.comm };
        self.emit(
            head,
            tid,
            name,
            EventKind::Call(Call { context, ..Call::new(site, step, 0, value) }),
        );
        Some(())
    }

    fn wake(&mut self, head: &Head<'_>, tid: u32, name: &[u8], stage: WakeStage) {
        self.has_waking |= stage == WakeStage::Begins;
        if tid == 0 || (self.has_waking && stage == WakeStage::Ends) {
            return;
        }
        self.reach(head);
        let context = head.context.unwrap_or(Context::Task);
        let other_tid = if context == Context::Task { head.tid } else { 0 };
        self.has_unsure_waker |= head.context.is_none() && other_tid != 0;
        let comm = Comm::new(head.comm);
        if other_tid != 0
            && head.comm != NO_NAME
            && self.peer_names.insert(other_tid, comm) != Some(comm)
        {
            self.emit(head, tid, name, EventKind::PeerName { other_tid, comm });
        }
        self.emit(head, tid, name, EventKind::Wake { other_tid, context });
    }

    /// Moves the trace on to a line that is wanted.
    fn reach(&mut self, &Head { time_ns, tid, pid, .. }: &Head<'_>) {
        if self.time_ns.replace(time_ns).is_none() {
            self.writer.note(&Note::Begin { time_ns });
        }
        if let Some(count) = self.pending_gap.take() {
            self.writer.events(&[Event {
                time_ns,
                pid: 0,
                tid: ANY_THREAD,
                cpu: 0,
                kind: EventKind::Loss { count },
            }]);
        }
        if let Some(pid) = pid {
            self.fixups.pid_by_tid.insert(tid, pid);
        }
    }

    fn emit(&mut self, head: &Head<'_>, tid: u32, name: &[u8], kind: EventKind) {
        let pid = if tid & IDLE_TID == 0 { tid } else { 0 };
        let event = Event { time_ns: head.time_ns, pid, tid, cpu: head.cpu, kind };
        let comm = Comm::new(name);
        if name != NO_NAME && self.names.get(&tid) != Some(&comm) {
            self.names.insert(tid, comm);
            self.writer.events(&[Event { kind: EventKind::Rename(comm), ..event }]);
        }
        self.writer.events(&[event]);
    }

    fn finish(mut self) -> Result<ImportFixups, ReadError> {
        let time_ns = match self.time_ns {
            Some(time_ns) => time_ns,
            None if self.event_lines == 0 => return Err(ReadError::Foreign),
            None => return Err(ReadError::NoProbeEvents),
        };
        let Self { overwritten, gaps, .. } = self;
        let warnings = [
            (overwritten > 0).then(|| {
                format!(
                    "the ring buffer had overwritten {overwritten} events before it was saved, \
                     so each CPU's lines begin at another time"
                )
            }),
            (gaps > 0)
                .then(|| format!("the text marks {gaps} gaps; calls that span one are incomplete")),
            self.has_unsure_waker.then(|| {
                "the text has no flags, so an interrupt's wake-up counts as one by the thread that \
                 it interrupted; `trace-cmd report -l` prints them"
                    .into()
            }),
            self.unknown_lines.map(|(first, count)| {
                format!("{count} lines were not understood, the first being line {first}")
            }),
        ];
        for text in warnings.into_iter().flatten() {
            self.writer.note(&Note::Warning { text });
        }
        self.writer.note(&Note::End {
            time_ns,
            lost: self.lost.saturating_add(overwritten),
            lost_calls: None,
            missed: None,
        });
        self.writer.flush();
        match self.writer.failure() {
            Some(error) => Err(ReadError::Spool(error.kind().into())),
            None => Ok(self.fixups),
        }
    }
}
