//! When `why` doubles the least wait that gets a stack. Of a budget of 5%, stacks may take 2.1% of a
//! thread's time, and each counts as 8 µs: so one in 381 µs.

use super::{
    simulation::{MIN_WAIT_NS, SECOND, US, first_notes},
    why::USUAL,
    *,
};
use crate::analysis::{
    Analyzer, Pass,
    questions::why::{Decision, Search},
};

const STEP_NS: u64 = SECOND / 50;
const STEPS: u64 = 200;

/// A sleep, a wait for a CPU, and the one stack that the kernel side sends for both.
fn wait(start_ns: u64, [asleep_ns, runnable_ns]: [u64; 2]) -> [Event; 4] {
    let (ready_ns, end_ns) = (start_ns + asleep_ns, start_ns + asleep_ns + runnable_ns);
    let [out, back] = sleep(start_ns, end_ns);
    let stack = Sample { stack: 0, offset_bytes: 0 };
    let own = EventKind::WaitStack { stack, object: NO_OBJECT, is_ongoing: false };
    let wake = EventKind::Wake { other_tid: 0, context: Context::Task };
    [out, event(ready_ns, wake), back, event(end_ns, own)]
}

/// One such wait after another, with hardly any work between them.
fn endless(parts_ns: [u64; 2]) -> impl Iterator<Item = Event> {
    let period_ns = parts_ns[0] + parts_ns[1] + US;
    (0..).flat_map(move |number| wait(number * period_ns, parts_ns))
}

/// The collector passes the events on `slowdown` times slower than they happen. A doubling takes effect a
/// step after its decision, and the events that are on their way still have their stacks.
fn doublings(events: impl Iterator<Item = Event>, slowdown: u64) -> u32 {
    let (mut pass, mut search) = (Pass::new(Analyzer::new(Options::default())), Search::new(USUAL));
    first_notes(None).iter().for_each(|note| pass.note(note));
    let (mut events, mut doublings) = (events.peekable(), 0);
    for elapsed_ns in (1..=STEPS).map(|step| step * STEP_NS) {
        let settled_ns = elapsed_ns / slowdown;
        let next = || events.next_if(|event| event.time_ns <= settled_ns);
        pass.events(&Vec::from_iter(std::iter::from_fn(next)));
        pass.note(&Note::MinWait { min_ns: MIN_WAIT_NS << doublings });
        let decisions = search.step(pass.case(elapsed_ns, settled_ns).unwrap());
        doublings += u32::from(decisions.contains(&Decision::DoubleMinWait));
    }
    doublings
}

#[test]
fn stacks_that_arrive_late_raise_the_least_wait_only_until_it_passes_them() {
    for slowdown in [1, 10] {
        assert_eq!(doublings(endless([300 * US, 0]), slowdown), 1, "{slowdown}");
    }
}

#[test]
fn a_wait_costs_one_stack_whether_none_or_both_of_its_parts_are_long() {
    assert_eq!(doublings(endless([200 * US, 100 * US]), 1), 1);
    assert_eq!(doublings(endless([260 * US, 260 * US]), 1), 0);
}

#[test]
fn a_burst_before_silence_is_not_a_stream_that_is_held_up() {
    // Wherever in a window it falls, it is less than 1% of that window.
    for start_ns in (0..20).map(|step| step * STEP_NS) {
        let burst = endless([300 * US, 0]).take(4 * 150);
        let moved = burst.map(|event| Event { time_ns: event.time_ns + start_ns, ..event });
        assert_eq!(doublings(moved, 1), 0, "{start_ns}");
    }
}

#[test]
fn a_calm_second_pays_for_a_short_burst_but_not_for_a_lasting_one() {
    // These take 1.5 times their share.
    let after_calm = |length_ns| {
        let burst = endless([255 * US, 0]).take_while(move |event| event.time_ns < length_ns);
        doublings(burst.map(|event| Event { time_ns: event.time_ns + SECOND, ..event }), 1)
    };
    assert_eq!([after_calm(SECOND / 2), after_calm(3 * SECOND)], [0, 1]);
}
