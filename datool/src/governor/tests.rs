//! What the governor does about streams whose cost is known.

use super::{account::WINDOW_NS, *};
use crate::event::{
    Call, Context, EventKind, FunctionKind, Method, NO_OBJECT, Role, Sample, Step, TaskState,
};

const US: u64 = 1000;
const SECOND: u64 = 1_000_000_000;
const REMOVING: Budget = Budget {
    percent: Some(5.0),
    pauses_functions: false,
    retries: false,
    may_raise_min_wait: false,
    is_measured: false,
};
const SEARCHING: Budget = Budget { pauses_functions: true, may_raise_min_wait: true, ..REMOVING };
const WAITS: WaitSource = WaitSource { min_ns: 250 * US, period_ns: 0, sample_hz: 499 };

const SENTINEL: SiteId = 3;

/// Sites 0 and 1 are functions, 2 is a system call, and 3 a sentinel in `longjmp`.
fn sites() -> [Site; 4] {
    let site = |method| Site::new("f", "app", FunctionKind::User, method);
    let sentinel = Site { abandons_calls: true, ..site(Method::Marker) };
    [site(Method::Exits), site(Method::Exits), site(Method::Tracepoint), sentinel]
}

/// A call of a function or a system call costs 1 µs.
fn governor(budget: Budget, waits: Option<WaitSource>) -> Governor {
    let cost = |method| Cost { method, is_entry_stepped: false, inside_ns: 600, outside_ns: 400 };
    Governor::new(budget, waits, &[Method::Exits, Method::Tracepoint].map(cost), 1)
}

fn event(time_ns: u64, kind: EventKind) -> Event {
    Event { time_ns, pid: 1, tid: 1, cpu: 0, kind }
}

/// `calls` has a thread, a site and a count in each row.
fn after_calls(
    governor: &mut Governor,
    calls: &[(u32, SiteId, usize)],
    now_ns: u64,
) -> Vec<Action> {
    for &(tid, site, count) in calls {
        let call = event(now_ns, EventKind::Call(Call::new(site, Step::Enter, 0, 0)));
        governor.count(&sites(), &vec![Event { tid, ..call }; count]);
    }
    governor.step(Moment { elapsed_ns: now_ns, settled_ns: now_ns })
}

#[test]
fn only_the_hottest_probes_go_and_only_once() {
    let governor = &mut governor(REMOVING, None);
    let calls = [(1, 0, 20_000), (1, 1, 1000)];
    assert_eq!(after_calls(governor, &calls, WINDOW_NS - 1), []);
    assert_eq!(after_calls(governor, &[], WINDOW_NS), [Action::Detach(FxHashSet::from_iter([0]))]);
    assert_eq!(after_calls(governor, &calls, 2 * WINDOW_NS), []);
}

#[test]
fn each_thread_has_a_budget_of_its_own() {
    let calls = [1, 2, 3].map(|tid| (tid, 0, 4000));
    assert_eq!(after_calls(&mut governor(REMOVING, None), &calls, WINDOW_NS), []);
}

#[test]
fn system_calls_stay_with_one_warning() {
    let governor = &mut governor(REMOVING, None);
    let first = after_calls(governor, &[(1, 2, 20_000)], WINDOW_NS);
    assert!(matches!(first[..], [Action::Warn(_)]), "{first:?}");
    assert_eq!(after_calls(governor, &[(1, 2, 20_000)], 2 * WINDOW_NS), []);
}

#[test]
fn only_a_sentinel_with_many_hits_in_one_second_goes() {
    let governor = &mut governor(Budget { percent: None, ..REMOVING }, None);
    let rounds = [
        (0, 5000, 0),
        (SENTINEL, 900, 0),
        (SENTINEL, 900, 1),
        (SENTINEL, 900, 1),
        (SENTINEL, 5000, 1),
    ];
    let is_dropped = rounds.map(|(site, hits, second)| {
        after_calls(governor, &[(1, site, hits)], second * SECOND)
            .contains(&Action::DropHelpers(FxHashSet::from_iter([SENTINEL])))
    });
    assert_eq!(is_dropped, [false, false, false, true, false]);
}

/// A sleep, a wait for a CPU, and the stack that the kernel side sends for both, if the rule has one.
fn wait(start_ns: u64, [asleep_ns, runnable_ns]: [u64; 2], rule: WaitSource) -> Vec<Event> {
    let ready_ns = start_ns + asleep_ns;
    let end_ns = ready_ns + runnable_ns;
    let out = EventKind::SwitchOut { other_tid: 0, state: TaskState::Sleeping, preempted: false };
    let mut events = vec![
        event(start_ns, out),
        event(ready_ns, EventKind::Wake { other_tid: 0, context: Context::Task }),
        event(end_ns, EventKind::SwitchIn { other_tid: 0 }),
    ];
    if rule.weight_ns(start_ns, end_ns).is_some() {
        let stack = Sample { stack: 0, offset_bytes: 0 };
        events.push(event(
            end_ns,
            EventKind::WaitStack { stack, object: NO_OBJECT, is_ongoing: false },
        ));
    }
    events
}

/// One such wait after another, with hardly any work between them.
fn endless(parts_ns: [u64; 2], rule: WaitSource) -> impl Iterator<Item = Event> {
    let period_ns = parts_ns[0] + parts_ns[1] + US;
    (0..).flat_map(move |number| wait(number * period_ns, parts_ns, rule))
}

fn later_by(delay_ns: u64, events: impl Iterator<Item = Event>) -> impl Iterator<Item = Event> {
    events.map(move |event| Event { time_ns: event.time_ns + delay_ns, ..event })
}

const STEP_NS: u64 = SECOND / 50;

/// The rules that the governor asks for in four seconds. It gets the events `slowdown` times slower than
/// they happen, and all of them still have the stacks of the first rule.
fn thinner_rules(
    mut governor: Governor,
    events: impl Iterator<Item = Event>,
    slowdown: u64,
) -> Vec<WaitSource> {
    let mut events = events.peekable();
    let mut rules = Vec::new();
    for elapsed_ns in (1..=200).map(|step| step * STEP_NS) {
        let settled_ns = elapsed_ns / slowdown;
        while let Some(event) = events.next_if(|event| event.time_ns <= settled_ns) {
            governor.count(&[], &[event]);
        }
        for action in governor.step(Moment { elapsed_ns, settled_ns }) {
            if let Action::ThinWaits(rule) = action {
                rules.push(rule);
            }
        }
    }
    rules
}

/// Of a budget of 5%, stacks may take 2.1% of a thread's time, and each counts as 8 µs: so one in 381 µs.
fn doublings(events: impl Iterator<Item = Event>, slowdown: u64) -> usize {
    thinner_rules(governor(SEARCHING, Some(WAITS)), events, slowdown).len()
}

#[test]
fn stacks_that_arrive_late_raise_the_least_wait_only_until_it_passes_them() {
    for slowdown in [1, 10] {
        assert_eq!(doublings(endless([300 * US, 0], WAITS), slowdown), 1, "{slowdown}");
    }
}

#[test]
fn a_wait_costs_one_stack_whether_none_or_both_of_its_parts_are_long() {
    assert_eq!(doublings(endless([200 * US, 100 * US], WAITS), 1), 1);
    assert_eq!(doublings(endless([260 * US, 260 * US], WAITS), 1), 0);
}

#[test]
fn a_burst_before_silence_is_not_a_stream_that_is_held_up() {
    // Wherever in a window it falls, it is less than 1% of that window.
    for start_ns in (0..20).map(|step| step * STEP_NS) {
        let burst = endless([300 * US, 0], WAITS).take(4 * 150);
        assert_eq!(doublings(later_by(start_ns, burst), 1), 0, "{start_ns}");
    }
}

#[test]
fn a_calm_second_pays_for_a_short_burst_but_not_for_a_lasting_one() {
    // These take 1.5 times their share.
    let after_calm = |length_ns| {
        let burst =
            endless([255 * US, 0], WAITS).take_while(move |event| event.time_ns < length_ns);
        doublings(later_by(SECOND, burst), 1)
    };
    assert_eq!([after_calm(SECOND / 2), after_calm(3 * SECOND)], [0, 1]);
}

#[test]
fn a_table_of_waits_keeps_its_least_length_and_only_short_waits_are_thinned() {
    let rule = WaitSource { min_ns: 100 * US, period_ns: 100 * US, ..WAITS };
    let after =
        |wait_ns| thinner_rules(governor(REMOVING, Some(rule)), endless([wait_ns, 0], rule), 1);
    let periods = [200 * US, 400 * US].map(|period_ns| WaitSource { period_ns, ..rule });
    assert_eq!(after(50 * US), periods);
    assert_eq!(after(150 * US), []);
}

/// A governor that has seen the sites with these numbers called in turn, with no wait in between.
/// Site 0 is `hash`, a helper. Site 1 is `handle`, whose tail calls lead to it; those of `tidy` do not.
fn after_a_run_of(called: &[SiteId]) -> Governor {
    let site = |name: &str, role: Role, tail_callees: &[&str]| Site {
        role,
        tail_callees: tail_callees.iter().map(|callee| callee.to_string()).collect(),
        ..Site::new(name, "app", FunctionKind::User, Method::Exits)
    };
    let sites = [
        site("hash", Role::Helper, &[]),
        site("handle", Role::Function, &["reply"]),
        site("reply", Role::Helper, &["hash", "reply"]),
        site("tidy", Role::Function, &["release"]),
        site("release", Role::Helper, &[]),
    ];
    let mut governor = governor(SEARCHING, None);
    for (number, site) in (0..1000).zip(called.iter().cycle()) {
        let call = EventKind::Call(Call::new(*site, Step::Enter, 0, 0));
        governor.count(&sites, &[event(number * US, call)]);
    }
    governor
}

/// The probes go live while a request is in its loop, so no call of `handle` shows its jump.
#[test]
fn a_flood_is_laid_to_the_function_whose_tail_calls_lead_to_it() {
    let governor = after_a_run_of(&[0]);
    assert!(governor.has_flooding_tail("handle") && !governor.has_flooding_tail("tidy"));
}

#[test]
fn a_helper_that_is_called_once_for_each_request_is_no_flood() {
    let governor = after_a_run_of(&[1, 0]);
    assert!(governor.is_flooding("handle") && !governor.has_flooding_tail("handle"));
}
