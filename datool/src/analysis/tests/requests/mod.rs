//! Requests, from scripts of what some threads do on their sockets. All times in a script are microseconds.

mod answers;
mod bursts;
mod paths;
mod properties;
mod turns;

use crate::{
    analysis::{Function, Options, Profile, Questions, Stage, analyse, questions::tail},
    event::*,
};

const US: u64 = 1000;

/// The sites: the target's listener, the same upstream as its client and as its server names it, and a second one.
const LISTENER: SiteId = 0;
const DATABASE: SiteId = 1;
const CACHE: SiteId = 2;

/// The stacks, each with its outermost frame first and with what a wait in it is on.
const STACKS: [(&str, ObjectKind); 7] = [
    ("main poll_events", ObjectKind::Events),
    ("main next_job", ObjectKind::Futex),
    ("main serve nap", ObjectKind::Timer),
    ("main serve mutex_lock", ObjectKind::Futex),
    ("main serve query", ObjectKind::Stream),
    ("main serve crunch", ObjectKind::Other),
    ("main gc_collect", ObjectKind::Other),
];

/// The number of the stack, and of its object.
fn number_of(leaf: &str) -> u32 {
    STACKS.iter().position(|(path, _)| path.ends_with(leaf)).unwrap() as u32
}

fn stack(leaf: &str) -> Sample {
    Sample { stack: number_of(leaf), offset_bytes: 0 }
}

fn notes() -> Vec<Note> {
    let site = |name| Site::new(name, "socket", FunctionKind::Request, Method::Socket);
    let helper = |name| Site { role: Role::Helper, ..site(name) };
    let waits = Some(WaitSource { min_ns: 1000 * US, period_ns: 0, sample_hz: 1000 });
    let sources =
        Sources { waits, sample_hz: Some(1000), has_requests: true, ..Sources::default() };
    let mut notes = vec![Note::Sources(sources), Note::Begin { time_ns: 0 }];
    notes.extend([site("requests on :80"), helper(":5432"), helper(":6379")].map(Note::Site));
    let mut names = Vec::new();
    for (path, kind) in STACKS {
        let mut symbols = Vec::new();
        for name in path.rsplit(' ') {
            if !names.contains(&name) {
                names.push(name);
                notes.push(Note::Symbol(Symbol { name: name.into(), ..Symbol::default() }));
            }
            symbols.extend(names.iter().position(|known| *known == name).map(|at| at as u32));
        }
        notes.push(Note::Stack(Stack { symbols, is_whole: Some(true), ..Stack::default() }));
        notes.push(Note::WaitObject(WaitObject { kind, text: path.into(), ended_by: None }));
    }
    notes
}

fn feed(events: &[Event], sink: &mut dyn Sink) -> std::io::Result<()> {
    feed_with_notes(events, &[], sink)
}

/// Each of the `timed_notes` comes before the events from its moment on.
fn feed_with_notes(
    mut events: &[Event],
    timed_notes: &[(u64, Note)],
    sink: &mut dyn Sink,
) -> std::io::Result<()> {
    notes().iter().for_each(|note| sink.note(note));
    for (time_ns, note) in timed_notes {
        let earlier;
        (earlier, events) =
            events.split_at(events.partition_point(|event| event.time_ns < *time_ns));
        sink.events(earlier);
        sink.note(note);
    }
    sink.events(events);
    Ok(())
}

#[derive(Clone, Copy)]
enum WokenBy {
    Packet,
    Timer,
    Thread(u32),
}

/// The threads 10 to 19 are those of process 10, and so on. Process 10 is the target.
#[derive(Default)]
struct Script {
    events: Vec<Event>,
    /// In the order of their times.
    timed_notes: Vec<(u64, Note)>,
}

impl Script {
    fn add(&mut self, tid: u32, at_us: u64, kind: EventKind) -> &mut Self {
        self.events.push(Event { time_ns: at_us * US, pid: tid / 10 * 10, tid, cpu: tid, kind });
        self
    }

    /// A connection has the same number at both of its ends, and that is its link too.
    fn transfer(&mut self, tid: u32, at_us: u64, socket: u32, step: SocketStep) -> &mut Self {
        let site = if tid / 10 == 1 { LISTENER } else { DATABASE };
        let transfer = Transfer {
            site,
            socket: socket + 1_000_000 * (tid / 10),
            link: socket,
            sender_pid: 0,
            waited_ns: 0,
            bytes: 100,
            step,
            flags: Transfer::ACCEPTED,
        };
        self.add(tid, at_us, EventKind::Transfer(transfer))
    }

    /// Changes the latest transfer.
    fn with(&mut self, change: impl FnOnce(&mut Transfer)) -> &mut Self {
        match self.events.last_mut().map(|event| &mut event.kind) {
            Some(EventKind::Transfer(transfer)) => change(transfer),
            _ => panic!("the latest event is no transfer"),
        }
        self
    }

    fn flag(&mut self, flag: u8) -> &mut Self {
        self.with(|transfer| transfer.flags |= flag)
    }

    fn opening(&mut self, opening: Opening, bytes: u16) -> &mut Self {
        self.with(|transfer| (transfer.step, transfer.bytes) = (SocketStep::Read(opening), bytes))
    }

    fn read(&mut self, tid: u32, socket: u32, [arrived_us, at_us]: [u64; 2]) -> &mut Self {
        let read = self.transfer(tid, at_us, socket, SocketStep::Read(Opening::Unknown));
        read.with(|transfer| transfer.waited_ns = (at_us - arrived_us) * US)
    }

    fn write(&mut self, tid: u32, socket: u32, at_us: u64) -> &mut Self {
        self.transfer(tid, at_us, socket, SocketStep::Write)
    }

    /// Makes the latest transfer one with an upstream, which this process answers, or none on this host.
    fn with_upstream(&mut self, site: SiteId, sender_pid: u32) -> &mut Self {
        self.with(|transfer| *transfer = Transfer { site, sender_pid, flags: 0, ..*transfer })
    }

    fn sleep(
        &mut self,
        tid: u32,
        [from_us, to_us]: [u64; 2],
        leaf: &str,
        by: WokenBy,
    ) -> &mut Self {
        let (other_tid, context) = match by {
            WokenBy::Packet => (0, Context::SoftIrq),
            WokenBy::Timer => (0, Context::HardIrq),
            WokenBy::Thread(tid) => (tid, Context::Task),
        };
        let state = TaskState::Sleeping;
        self.add(tid, from_us, EventKind::SwitchOut { other_tid: 0, state, preempted: false });
        self.add(tid, to_us, EventKind::Wake { other_tid, context });
        self.add(tid, to_us, EventKind::SwitchIn { other_tid: 0 });
        let own =
            EventKind::WaitStack { stack: stack(leaf), object: number_of(leaf), is_ongoing: false };
        self.add(tid, to_us, own)
    }

    /// A wait for the CPU, which a thread has that is not traced.
    fn preempt(&mut self, tid: u32, [from_us, to_us]: [u64; 2]) -> &mut Self {
        let state = TaskState::Runnable;
        self.add(tid, from_us, EventKind::SwitchOut { other_tid: 99, state, preempted: true });
        self.add(tid, to_us, EventKind::SwitchIn { other_tid: 99 });
        self.add(tid, to_us, EventKind::CpuHolder { other_pid: 99, other_tid: 99 });
        let own =
            EventKind::WaitStack { stack: stack("crunch"), object: NO_OBJECT, is_ongoing: false };
        self.add(tid, to_us, own)
    }

    /// A sample at each whole millisecond between these moments.
    fn run(&mut self, tid: u32, [from_us, to_us]: [u64; 2], leaf: &str) -> &mut Self {
        for ms in from_us / 1000 + 1..to_us.div_ceil(1000) {
            self.add(tid, ms * 1000, EventKind::Sample(stack(leaf)));
        }
        self
    }

    fn profile(&mut self) -> Profile {
        // Each thread's events stay in the script's order.
        self.events.sort_by_key(|event| event.time_ns);
        let explain = Some(ALL_REQUESTS.into());
        let questions = Questions { slowest: Some(100), explain, ..Questions::default() };
        analyse(&Options { questions, ..Options::default() }, |sink| {
            feed_with_notes(&self.events, &self.timed_notes, sink)
        })
        .unwrap()
    }

    fn row(&mut self) -> Function {
        self.profile().functions.remove(0)
    }

    /// The path of the request that arrived at this moment: each stage, its thread and its length.
    fn path(&mut self, arrived_us: u64) -> Vec<(Stage, u32, u64)> {
        let slowest = tail::slowest(&self.profile()).unwrap();
        let slow = slowest.iter().find(|slow| slow.call.entry.start_ns == arrived_us * US).unwrap();
        let path = &slow.call.request.as_ref().unwrap().path;
        let same = path.chunk_by(|a, b| (a.stage, a.tid) == (b.stage, b.tid));
        same.map(|same| {
            (same[0].stage, same[0].tid, (same[same.len() - 1].end_ns - same[0].start_ns) / US)
        })
        .collect()
    }
}
