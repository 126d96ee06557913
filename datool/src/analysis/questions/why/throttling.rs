//! Decides whether waits for a CPU were the doing of a cgroup's limit.

use super::{record::fraction, tree::Branch};
use crate::analysis::CpuLimits;

/// The cgroup whose limit has held the waiting process back for half of the branch's extra time or more, if any has.
pub(super) fn limit_behind<'a>(waits: &Branch<'_, '_>, limits: &'a CpuLimits) -> Option<&'a str> {
    let heaviest = waits.in_slow_calls().max_by(|a, b| a.ns.total_cmp(&b.ns))?;
    let (cgroup, total_ns) = limits.on(heaviest.stack.pid)?;
    (total_ns as f64 >= waits.extra_ns() * wall_share(waits) / 2.0).then_some(cgroup)
}

/// The waits' time by the wall clock, as a part of their sum. One pause of a cgroup holds up all its open requests.
fn wall_share(waits: &Branch<'_, '_>) -> f64 {
    let mut stretches_ns = Vec::from_iter(
        waits.in_slow_calls().map(|seen| (seen.stack.start_ns, seen.stack.weight.ns)),
    );
    stretches_ns.sort_unstable();
    let (mut sum_ns, mut wall_ns, mut reached_ns) = (0.0, 0.0, 0);
    for (start_ns, length_ns) in stretches_ns {
        let end_ns = start_ns.saturating_add(length_ns);
        sum_ns += length_ns as f64;
        wall_ns += end_ns.saturating_sub(start_ns.max(reached_ns)) as f64;
        reached_ns = reached_ns.max(end_ns);
    }
    fraction(wall_ns, sum_ns)
}
