//! Tells the short queues of a healthy server from a tail.
//!
//! Now and then two requests come together, and one waits for the other's thread or its CPU. That makes the
//! longer requests more common than one hump would, and there is nothing to mend. Such a wait is about as long as
//! an ordinary request. So where most of the extra time is of that kind, slow requests begin only beyond it. The same
//! goes for other programs that take a CPU for so short a time, unless they do so very often.

use std::sync::Arc;

use super::{
    record::{Part, Times},
    records::{CallRecords, Class, Kept, bucket_of},
    slow_rule::{Bounds, longest_ordinary_ns},
    tuning::Tuning,
};
use crate::analysis::{Stage, Wait, Waker};

/// Other programs take a server's CPU for a moment now and then. Such short waits are a cause only if they take
/// this part of the time of all requests.
pub(super) const CROWDED_SHARE: f64 = 0.08;

/// The scheduler lets a thread keep its CPU for about this long, however short the requests are that wait for it.
const TIME_SLICE_NS: f64 = 4e6;

pub(super) fn is_wait_for_turn(part: Part) -> bool {
    part.stage.is_queue() || part.stage == Stage::Waiting(Wait::Runqueue)
}

fn waits_for_turn_ns(times: &Times) -> f64 {
    times.parts().filter(|part| is_wait_for_turn(*part)).map(|part| times.ns_in(part) as f64).sum()
}

/// The time for which the calls have waited for a CPU behind threads that are neither traced nor clients.
pub(super) fn behind_strangers_ns(class: &Class<'_>, records: &CallRecords) -> f64 {
    let is_stranger =
        |holder: &Arc<Waker>| !holder.is_traced && !records.client_pids.contains(&holder.pid);
    let mut sum_ns = 0.0;
    for Kept { record, calls, .. } in &class.records {
        for stack in
            record.stacks.iter().filter(|stack| stack.stage == Stage::Waiting(Wait::Runqueue))
        {
            if !stack.is_behind_tracer && stack.waker.as_ref().is_some_and(is_stranger) {
                sum_ns += stack.weight.ns as f64 * calls;
            }
        }
    }
    sum_ns
}

/// The same bounds, or higher ones if the requests just above them have only waited for their turn.
pub(super) fn raised(bounds: Bounds, records: &CallRecords, tuning: &Tuning) -> Bounds {
    let ordinary_ns = tuning.slow_factor * longest_ordinary_ns(records, tuning);
    let waits_for_cpu_ns = |times: &Times| times.ns_in(Part::own(Some(Wait::Runqueue))) as f64;
    let bounds = raised_by(ordinary_ns, waits_for_turn_ns, bounds, records);
    raised_by(TIME_SLICE_NS, waits_for_cpu_ns, bounds, records)
}

/// Raises the bounds to this much above the median, if such waits are most of the extra time up to there.
fn raised_by(
    wait_ns: f64,
    waits_ns: impl Fn(&Times) -> f64,
    bounds: Bounds,
    records: &CallRecords,
) -> Bounds {
    let first_slow = bucket_of((records.quantile_ns(0.5) + wait_ns) as u64).saturating_add(1);
    if !bounds.is_beyond_hump || first_slow <= bounds.first_slow {
        return bounds;
    }
    let (between, typical) =
        (records.class(bounds.first_slow..first_slow), records.class(..bounds.after_typical));
    let extra_ns = between.times.calls.ns as f64
        - typical.times.calls.mean_ns() * between.times.calls.count as f64;
    let strangers_ns = behind_strangers_ns(&between, records);
    let is_crowded_out =
        strangers_ns > extra_ns / 2.0 && strangers_ns >= CROWDED_SHARE * records.total_ns();
    if waits_ns(&between.times) > extra_ns / 2.0 && !is_crowded_out {
        return Bounds { first_slow, ..bounds };
    }
    bounds
}
