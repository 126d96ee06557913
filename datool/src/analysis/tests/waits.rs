//! Timelines for the reasons of waits, for counters and samples, and for regions.

use super::{Step::*, *};
use crate::analysis::{Peer, Reason, Wait};

fn away(state: TaskState, from_ns: u64, to_ns: u64) -> [Event; 2] {
    let out = EventKind::SwitchOut { other_tid: 7, state, preempted: false };
    [event(from_ns, out), event(to_ns, EventKind::SwitchIn { other_tid: 0 })]
}

fn wake(time_ns: u64) -> [Event; 1] {
    [event(time_ns, EventKind::Wake { other_tid: 9, context: Context::Task })]
}

/// The times asleep, blocked and waiting for a CPU, when these events fall in a call from 0 to 100.
fn split(parts: &[&[Event]]) -> [u64; 3] {
    let profile = kept(&[&call(A, 0, 0, 100), &parts.concat()]);
    assert_eq!(profile.function("a").waits, profile.threads[0].sched.waits);
    Wait::ALL.map(|wait| profile.function("a").waits.ns(wait))
}

#[test]
fn a_wake_up_divides_a_wait() {
    assert_eq!(split(&[&sleep(10, 50), &wake(40)]), [30, 0, 10]);
    assert_eq!(split(&[&away(TaskState::Blocked, 10, 50), &wake(15)]), [0, 5, 35]);
}

#[test]
fn a_preempted_thread_only_waits_for_a_cpu() {
    let parts: [&[Event]; 2] = [&away(TaskState::Runnable, 10, 50), &wake(40)];
    assert_eq!(split(&parts), [0, 0, 40]);
    let sched = &kept(&parts).threads[0].sched;
    assert_eq!((&sched.preempted_by, sched.woken_by.len()), (&[(Peer::Thread(7), 1)].into(), 0));
}

#[test]
fn a_wake_up_before_the_switch_counts_unless_another_follows() {
    assert_eq!(split(&[&wake(9), &sleep(10, 50)]), [0, 0, 40]);
    assert_eq!(split(&[&wake(5), &sleep(10, 50), &wake(45)]), [35, 0, 5]);
}

#[test]
fn a_wait_without_its_wake_up_is_sleep_and_is_counted() {
    assert_eq!(split(&[&sleep(10, 50)]), [40, 0, 0]);
    let sched = &kept(&[&sleep(10, 50)]).threads[0].sched;
    assert_eq!((sched.unseen_wakeups, sched.runqueue.clone().latency()), (1, None));
}

#[test]
fn a_missing_switch_in_leaves_only_the_time_after_the_wake_up_unknown() {
    let profile = kept(&[&call(A, 0, 0, 100), &sleep(10, 0)[..1], &wake(40)]);
    let a = profile.at("a");
    let sched = &profile.threads[0].sched;
    assert_eq!(
        (a.off_cpu_ns, profile.function("a").own.waits.ns(Wait::Unknown), sched.unknown_ns),
        (30, 60, 60)
    );
}

#[test]
fn counts_and_samples_go_to_the_innermost_call() {
    let count = |time_ns, counter, amount| event(time_ns, EventKind::Count { counter, amount });
    let sample = |time_ns| event(time_ns, EventKind::Sample(Sample { stack: 0, offset_bytes: 0 }));
    let counts = [count(0, 0, 1), count(19, 0, 10), count(79, 0, 100), count(79, 1, 220)];
    let profile = kept(&[
        &counts,
        &call(A, 0, 1, 100),
        &call(B, 1, 20, 80),
        &[sample(30), sample(40), sample(90), sample(110)],
    ]);
    let a = profile.function("a");
    let b = profile.function("b");
    assert_eq!(
        [&a.counts, &a.own.counts, &b.counts, &profile.whole.counts].map(|counts| counts.get(0)),
        [110, 10, 100, 111]
    );
    assert_eq!(profile.ipc(&a.counts), Some(2.0));
    assert_eq!(
        [&a.own, &b.own, &profile.whole].map(|detail| detail.samples.values().sum::<u64>()),
        [1, 2, 4]
    );
}

#[test]
fn a_sample_belongs_to_the_code_under_its_own_interrupt() {
    let interrupt = |time_ns, step| {
        event(
            time_ns,
            EventKind::Call(Call { context: Context::HardIrq, ..Call::new(5, step, 0, 0) }),
        )
    };
    let sample = event(30, EventKind::Sample(Sample { stack: 0, offset_bytes: 0 }));
    let profile =
        kept(&[&call(A, 0, 0, 100), &[interrupt(20, Enter), sample, interrupt(40, Return)]]);
    assert_eq!(["a", "k"].map(|name| profile.function(name).own.samples.len()), [1, 0]);
}

#[test]
fn a_region_may_end_at_another_position_and_cannot_pile_up() {
    let profile = kept(&[
        &[step(0, Enter, REGION, 1), step(10, Enter, REGION, 1), step(40, Return, REGION, 0)],
        &call(A, 1, 20, 30),
    ]);
    assert_eq!((profile.at("r>a").calls, profile.function("r").all.unwrap().max_ns), (1, 30));
    assert_eq!(profile.function("r").incomplete, [(Reason::NotEnded, 1)].into());
}

#[test]
fn a_region_does_not_hide_that_its_function_was_unwound() {
    let profile = kept(&[&[step(0, Enter, B, 1), step(5, Enter, REGION, 2)], &call(A, 0, 20, 30)]);
    assert_eq!((profile.at("a").calls, profile.at("b>r").incomplete), (1, 1));
}

#[test]
fn a_regions_end_closes_the_beginning_at_its_own_position() {
    let profile = kept(&[&call(REGION, 1, 0, 50), &[step(10, Enter, REGION, 2)]]);
    assert_eq!((profile.function("r").all.unwrap().sum_ns, profile.at("r>r").incomplete), (50, 1));
}

#[test]
fn a_region_that_ends_inside_a_callee_spares_that_call() {
    let profile = kept(&[
        &[step(0, Enter, REGION, 1), step(20, Return, REGION, 3)],
        &call(A, 2, 10, 30),
        &call(B, 2, 40, 50),
    ]);
    assert_eq!((profile.at("r>a").calls, profile.at("b").calls), (1, 1));
    assert_eq!(profile.function("r").incomplete, [(Reason::NotNested, 1)].into());
}

#[test]
fn a_thread_that_was_running_is_not_put_to_sleep_by_an_early_wake_up() {
    let profile = analyse(&Options::default(), |sink| {
        sink.note(&Note::Begin { time_ns: 0 });
        sink.note(&Note::Thread(ThreadSnapshot {
            pid: 1,
            tid: 1,
            state: 'R',
            ..Default::default()
        }));
        feed(&sorted(&[&wake(500), &call(A, 0, 510, 520)]), sink)
    });
    let sched = &profile.unwrap().threads[0].sched;
    assert_eq!((sched.off_cpu_ns(), sched.unknown_ns), (0, 510));
}
