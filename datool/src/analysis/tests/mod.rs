//! Streams with known answers, drawn by hand or at random.

mod folding;
mod intervals;
mod long_waits;
mod merging;
mod properties;
mod requests;
mod searches;
mod simulation;
mod sweep;
mod timelines;
mod values;
mod waits;
mod why;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{Function, Node, Options, Profile, Totals, analyse, total_ns};
use crate::event::*;

/// A configuration that gives the same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0xda7001),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The notes with which the tests' streams begin. They define these sites:
///
/// | Site | Name | Kind |
/// |---|---|---|
/// | 0 to 3 | `a` to `d` | user functions |
/// | 4 | `read` | a system call |
/// | 5, 6 | `k`, `l` | kernel functions |
/// | 7 | `helper` | a helper |
/// | 8 | `r` | a region |
/// | 9 | `s` | a span |
/// | 10 | `e` | an event |
///
/// `d`, `s` and `e` have the values `key` and `url`. Stack 0 is in the symbol `leaf`.
pub(crate) fn sites() -> Vec<Note> {
    let user = |name| Site::new(name, "app", FunctionKind::User, Method::Exits);
    let kernel = |name| Site::new(name, "kernel", FunctionKind::Kernel, Method::Kprobe);
    let syscall = Site::new("read", "kernel", FunctionKind::Syscall, Method::Tracepoint);
    let region = Site::new("r", "app", FunctionKind::Region, Method::Marker);
    let sources = Sources {
        counters: vec!["cycles".into(), "instructions".into()],
        sample_hz: Some(1),
        ..Sources::default()
    };
    let leaf =
        Symbol { name: "leaf".into(), linker_name: Some("leaf".into()), ..Symbol::default() };
    let helper = Site { role: Role::Helper, ..user("helper") };
    let names = [("key", false), ("url", true)]
        .map(|(name, is_text)| ValueName { expression: name.into(), is_text });
    let with_values = |site| Site { values: names.to_vec(), ..site };
    let marker = |name, kind| with_values(Site::new(name, "app", kind, Method::Marker));
    [
        user("a"),
        user("b"),
        user("c"),
        with_values(user("d")),
        syscall,
        kernel("k"),
        kernel("l"),
        helper,
        region,
    ]
    .into_iter()
    .chain([marker("s", FunctionKind::Span), marker("e", FunctionKind::Event)])
    .map(Note::Site)
    .chain([
        Note::Sources(sources),
        Note::Symbol(leaf),
        Note::Stack(Stack { symbols: vec![0], ..Stack::default() }),
    ])
    .collect()
}

const A: SiteId = 0;
const B: SiteId = 1;
const C: SiteId = 2;
const D: SiteId = 3;
const READ: SiteId = 4;
const HELPER: SiteId = 7;
const REGION: SiteId = 8;
const SPAN: SiteId = 9;

/// The entry and the return of a call that has `depth` calls around it.
fn call(site: SiteId, depth: u64, from_ns: u64, to_ns: u64) -> [Event; 2] {
    [step(from_ns, Step::Enter, site, depth), step(to_ns, Step::Return, site, depth)]
}

fn sorted(parts: &[&[Event]]) -> Vec<Event> {
    let mut events = parts.concat();
    events.sort_by_key(|event| event.time_ns);
    events
}

/// Moves each event 12 ns further than the one before, which puts times below 12 in order.
fn spread_out(events: &mut [Event]) {
    for (index, event) in (0..).zip(events) {
        event.time_ns += index * 12;
    }
}

/// The profile of these events under the default options, which keep cut calls.
fn kept(parts: &[&[Event]]) -> Profile {
    profile_of(&sorted(parts), &Options::default())
}

fn event(time_ns: u64, kind: EventKind) -> Event {
    Event { time_ns, pid: 1, tid: 1, cpu: 0, kind }
}

/// A step of a call that has `depth` calls around it.
fn step(time_ns: u64, step: Step, site: SiteId, depth: u64) -> Event {
    event(time_ns, EventKind::Call(Call::new(site, step, 0x100_0000 - depth * 64, 0)))
}

fn sleep(from_ns: u64, to_ns: u64) -> [Event; 2] {
    let out = EventKind::SwitchOut { other_tid: 0, state: TaskState::Sleeping, preempted: false };
    [event(from_ns, out), event(to_ns, EventKind::SwitchIn { other_tid: 0 })]
}

fn feed(events: &[Event], sink: &mut dyn Sink) -> std::io::Result<()> {
    sink.note(&Note::Cost(Cost {
        method: Method::Exits,
        is_entry_stepped: false,
        inside_ns: 3,
        outside_ns: 2,
    }));
    for note in sites() {
        sink.note(&note);
    }
    sink.events(events);
    Ok(())
}

/// Analyses the events, and checks the identities that hold in every profile.
fn profile_of(events: &[Event], options: &Options) -> Profile {
    let profile = analyse(options, |sink| feed(events, sink)).unwrap();
    let in_tree: u64 = profile.threads.iter().map(|thread| check_nodes(&thread.tree)).sum();
    let on_threads =
        profile.functions.iter().filter(|function| function.kind != FunctionKind::Span);
    assert_eq!(in_tree, on_threads.map(Function::calls).sum::<u64>());
    profile
}

/// Checks that each node's times add up, and returns the number of complete calls.
fn check_nodes(nodes: &[Node]) -> u64 {
    let check = |Node { totals, children, waits, .. }: &Node| {
        assert_eq!(waits.total_ns(), totals.off_cpu_ns);
        let own_off_cpu_ns =
            totals.off_cpu_ns - children.iter().map(|child| child.totals.off_cpu_ns).sum::<u64>();
        assert_eq!(totals.total_ns, totals.self_ns + own_off_cpu_ns + total_ns(children));
        totals.calls + check_nodes(children)
    };
    nodes.iter().map(check).sum()
}

impl Profile {
    pub(crate) fn function(&self, name: &str) -> &Function {
        self.functions.iter().find(|function| function.name == name).unwrap()
    }

    /// The first thread's node at a path such as `a>b`.
    fn at(&self, path: &str) -> Totals {
        let mut nodes = &self.threads[0].tree;
        let mut totals = Totals::default();
        for name in path.split('>') {
            let node =
                nodes.iter().find(|node| self.functions[node.function].name == name).expect(path);
            nodes = &node.children;
            totals = node.totals;
        }
        totals
    }
}

fn any_context() -> impl Strategy<Value = Context> {
    prop::sample::select(vec![Context::Task, Context::Task, Context::SoftIrq, Context::HardIrq])
}

/// Any step of a call, at any of the [`sites`].
fn any_call(numbers: impl Strategy<Value = u64> + Clone) -> impl Strategy<Value = EventKind> {
    use Step::*;
    let steps = prop::sample::select(vec![
        Enter,
        Enter,
        Enter,
        Return,
        Return,
        Jump,
        Continue,
        LeaveStack,
        ResumeStack,
    ]);
    let sites = 0..11_u32;
    let goroutines = 0..4_u64;
    (sites, steps, any_context(), any::<[bool; 2]>(), numbers.clone(), numbers, goroutines)
        .prop_map(|(site, step, context, [shared, same_hit], position, value, goroutine)| {
            let value = if step == Return { value } else { 0 };
            EventKind::Call(Call {
                site,
                step,
                context,
                shared,
                same_hit,
                position,
                value,
                goroutine: goroutine.saturating_sub(1),
            })
        })
}

/// Any of the events that say where a wait was, or who ended it.
fn any_wait_detail(numbers: impl Strategy<Value = u64>) -> impl Strategy<Value = EventKind> {
    (0..2_u32, 0..4_u32, numbers, 0..5_usize).prop_map(|(stack, other, number, which)| {
        let stack = Sample { stack, offset_bytes: other };
        let goroutine = other.into();
        [
            EventKind::WaitStack { stack, object: other, is_ongoing: number % 4 == 0 },
            EventKind::Waker { other_pid: 1, other_tid: other, stack },
            EventKind::CpuHolder { other_pid: 1, other_tid: other },
            EventKind::Parked { stack, goroutine, since_ns: number },
            EventKind::Readies { stack, goroutine, since_ns: number },
        ][which]
    })
}

/// Any read or write on one of a few sockets, of these sites.
fn any_transfer(
    sites: std::ops::Range<SiteId>,
    numbers: impl Strategy<Value = u64>,
) -> impl Strategy<Value = EventKind> {
    use Opening::*;
    let openings =
        [Unknown, Request, Batch, Multiplexed, OneWay, TlsHandshake, TlsData, TlsAlert, LongPoll];
    let mut steps = Vec::from(openings.map(SocketStep::Read));
    steps.extend([SocketStep::Read(Unknown), SocketStep::Write].repeat(8));
    steps.extend([SocketStep::EndOfData, SocketStep::Close, SocketStep::Gone]);
    steps.extend([SocketStep::Unsent, SocketStep::Drops, SocketStep::UnseenRead]);
    let small = [0..3_u32, 0..3, 0..3];
    (sites, small, numbers, 0..100_u16, prop::sample::select(steps), 0..32_u8).prop_map(
        |(site, [socket, link, sender_pid], waited_ns, bytes, step, flags)| {
            EventKind::Transfer(Transfer {
                site,
                socket,
                link,
                sender_pid,
                waited_ns,
                bytes,
                step,
                flags,
            })
        },
    )
}

/// Events that follow no rules. Their times, positions and amounts come from `numbers`.
pub(crate) fn any_events(
    numbers: impl Strategy<Value = u64> + Clone + 'static,
) -> impl Strategy<Value = Vec<Event>> {
    let states = prop::sample::select(vec![
        TaskState::Runnable,
        TaskState::Sleeping,
        TaskState::Blocked,
        TaskState::Stopped,
        TaskState::Dead,
    ]);
    let comm = Comm::new(b"a\xff name");
    let kind = prop_oneof![
        20 => any_call(numbers.clone()),
        3 => (states, any::<u32>(), any::<bool>())
            .prop_map(|(state, other_tid, preempted)| EventKind::SwitchOut { other_tid, state, preempted }),
        3 => any::<u32>().prop_map(|other_tid| EventKind::SwitchIn { other_tid }),
        2 => (0..4_u32, any_context()).prop_map(|(other_tid, context)| EventKind::Wake { other_tid, context }),
        1 => (0..10_u8, numbers.clone()).prop_map(|(counter, amount)| EventKind::Count { counter, amount }),
        1 => (0..2_u32, any::<u32>()).prop_map(|(stack, offset_bytes)| EventKind::Sample(Sample { stack, offset_bytes })),
        3 => any_wait_detail(numbers.clone()),
        1 => any_transfer(0..11, numbers.clone()),
        4 => prop::collection::vec(prop_oneof![0..3_u8, 0x13..0x1a_u8], 0..5).prop_map(|bytes| EventKind::Values(Piece::new(&bytes).unwrap())),
        1 => numbers.clone().prop_map(|count| EventKind::Loss { count }),
        1 => prop::sample::select(vec![
            EventKind::Start(comm), EventKind::Exec(comm), EventKind::Rename(comm), EventKind::Exit, EventKind::UntracedFork,
            EventKind::PeerName { other_tid: 2, comm },
        ]),
    ];
    let tids = prop::sample::select(vec![1, 1, 1, 2, 2, 3, IDLE_TID, ANY_THREAD]);
    let event = (numbers, tids, 0..300_u32, kind).prop_map(|(time_ns, tid, cpu, kind)| Event {
        time_ns,
        pid: 1 + tid / 3,
        tid,
        cpu: cpu / 290 * cpu,
        kind,
    });
    prop::collection::vec(event, 0..150)
}
