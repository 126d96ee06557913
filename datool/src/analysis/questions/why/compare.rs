//! Sets one function's slow calls against its typical ones.
//!
//! Their time in each state is known exactly. Their stacks then say where in the code that time was.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    cause::Cause,
    congestion, cut_stacks,
    judge::Judge,
    kinds::CauseKind,
    paths::Paths,
    record::{Part, Times, fraction},
    records::{CallRecords, Class, Kept, edge_ns},
    servers,
    slow_rule::{Bounds, SlowRule, longest_ordinary_ns},
    throttling::limit_behind,
    tree::{Branch, Descent, Observation},
    tuning::Tuning,
};
use crate::{
    analysis::{CpuLimits, Sampling, Stage, Wait, runtimes},
    event::Symbol,
};

/// What a comparison needs beside the records.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    /// The function whose calls they are. Only its name counts.
    pub(super) subject: &'a Symbol,
    pub(super) is_of_requests: bool,
    pub(super) sampling: &'a Sampling,
    pub(super) cpu_limits: &'a CpuLimits,
    pub(super) tuning: &'a Tuning,
}

#[derive(Default)]
pub(super) struct Comparison {
    pub(super) bounds: Bounds,
    pub(super) slow: Times,
    pub(super) typical: Times,
    /// Largest first.
    pub(super) causes: Vec<Cause>,
    /// Whether the slow calls are more than the hump's upper end and the machine's noise.
    pub(super) has_tail: bool,
}

impl Comparison {
    /// How many slow calls there are for each typical one.
    fn scale(&self) -> f64 {
        fraction(self.slow.calls.count as f64, self.typical.calls.count as f64)
    }

    /// The time by which all slow calls together exceed as many typical ones.
    pub(super) fn extra_ns(&self) -> f64 {
        self.slow.calls.ns as f64 - self.typical.calls.ns as f64 * self.scale()
    }

    /// The part of the extra time that was spent in queues and in waits for a CPU.
    pub(super) fn extra_waits_for_turn_ns(&self) -> f64 {
        let waits = self.slow.parts().filter(|part| congestion::is_wait_for_turn(*part));
        waits.map(|part| self.extra_ns_in(part)).sum()
    }

    pub(super) fn extra_ns_in(&self, part: Part) -> f64 {
        self.slow.ns_in(part) as f64 - self.typical.ns_in(part) as f64 * self.scale()
    }
}

/// Without any cause, the result is about the rule's most telling bounds.
pub(super) fn compare(records: &CallRecords, rule: SlowRule, setting: Setting<'_>) -> Comparison {
    let mut first = None;
    for mut bounds in rule.bounds(records, setting.tuning) {
        if setting.is_of_requests && rule == SlowRule::Tail {
            bounds = congestion::raised(bounds, records, setting.tuning);
        }
        let comparison = Classes::new(records, rule, bounds, setting).compare();
        if !comparison.causes.is_empty() {
            return comparison;
        }
        first.get_or_insert(comparison);
    }
    first.unwrap_or_default()
}

/// Finds a tail whose calls are too short for any stack to explain. It must have more time than the samples
/// themselves can have added.
pub(super) fn short_tail(records: &CallRecords, setting: Setting<'_>) -> Option<Comparison> {
    let without_floor = Tuning { least_extra_ns: 0.0, ..*setting.tuning };
    let mut bounds = *SlowRule::Tail.bounds(records, &without_floor).first()?;
    if setting.is_of_requests {
        bounds = congestion::raised(bounds, records, setting.tuning);
    }
    let Classes { comparison, .. } = Classes::new(records, SlowRule::Tail, bounds, setting);
    let share_of_samples =
        fraction(setting.tuning.least_extra_ns, setting.sampling.period_ns() as f64);
    let least_ns = (setting.tuning.noise_share + share_of_samples) * records.total_ns();
    if bounds.is_beyond_hump && comparison.extra_ns() >= least_ns {
        return Some(Comparison { has_tail: true, ..comparison });
    }
    None
}

/// Slow calls can also skip some of the usual work. Their causes then add up to more than their extra time, and
/// each gives up its part of the difference.
fn limit_shares(causes: &mut [Cause], most_share: f64) {
    let all_share: f64 = causes.iter().map(|cause| cause.share).sum();
    if all_share > most_share {
        let factor = most_share / all_share;
        for cause in causes {
            cause.share *= factor;
            cause.extra_ns = (cause.extra_ns as f64 * factor).round() as u64;
        }
    }
}

/// Makes one cause of all that are parts of it. A call can run a garbage collection, wait for it and lose its thread
/// to it, all at once, and a stop or a global lock strikes wherever a thread is. The cause has the path of the part
/// that shows the most of the program's own code.
fn as_one(is_part: impl Fn(&Cause) -> bool, causes: Vec<Cause>) -> Vec<Cause> {
    let (parts, mut others): (Vec<_>, Vec<_>) =
        causes.into_iter().partition(|cause| is_part(cause) && cause.servers.is_empty());
    let own_frames =
        |cause: &Cause| cause.frames().iter().filter(|(frame, _)| frame.is_own()).count();
    if let Some(shown) = parts.iter().max_by_key(|part| (own_frames(part), part.extra_ns)) {
        others.push(Cause {
            share: parts.iter().map(|part| part.share).sum(),
            extra_ns: parts.iter().fold(0, |sum_ns, part| part.extra_ns.saturating_add(sum_ns)),
            is_estimated: parts.iter().any(|part| part.is_estimated),
            ..shown.clone()
        });
    }
    others
}

struct Classes<'a> {
    setting: Setting<'a>,
    records: &'a CallRecords,
    slow: Class<'a>,
    typical: Class<'a>,
    judge: Judge<'a>,
    comparison: Comparison,
}

impl<'a> Classes<'a> {
    fn new(records: &'a CallRecords, rule: SlowRule, bounds: Bounds, setting: Setting<'a>) -> Self {
        let slow = records.class_from(bounds.first_slow);
        let typical = records.class(..bounds.after_typical);
        let judge = Judge {
            tuning: setting.tuning,
            rule,
            is_beyond_hump: bounds.is_beyond_hump,
            slow: slow.times.calls,
            typical: typical.times.calls,
            total_ns: records.total_ns(),
        };
        let comparison = Comparison {
            bounds,
            slow: slow.times.clone(),
            typical: typical.times.clone(),
            ..Comparison::default()
        };
        Self { setting, records, slow, typical, judge, comparison }
    }

    fn compare(mut self) -> Comparison {
        let all_records = self.slow.records.iter().chain(&self.typical.records);
        let stacks =
            all_records.flat_map(|kept| &kept.record.stacks).map(|weighted| weighted.stack);
        // A request has no callers, so all of each stack is its path.
        let stacks = stacks.filter(|_| !self.setting.is_of_requests);
        let mut paths = Paths::new(self.setting.subject, self.setting.sampling, stacks);
        let mut causes = Vec::new();
        for part in self.comparison.slow.parts() {
            let extra_ns = self.comparison.extra_ns_in(part);
            if extra_ns >= self.judge.least_ns() {
                let mut of_part = self.causes_in(part, &mut paths);
                limit_shares(&mut of_part, fraction(extra_ns, self.judge.extra_ns()));
                causes.append(&mut of_part);
            }
        }
        limit_shares(&mut causes, 1.0);
        servers::share_out_untraced(&mut causes);
        // A pause that is too short to show what it was for counts as a collection, if others were seen to be.
        if causes.iter().any(|cause| cause.kind == CauseKind::Collection) {
            let is_short_pause = |cause: &&mut Cause| {
                cause.kind == CauseKind::Stopped
                    && runtimes::is_paused(cause.stack, self.setting.sampling)
                    && cause.waited_for.as_ref().is_none_or(|waker| waker.doing.is_none())
            };
            causes.iter_mut().filter(is_short_pause).for_each(|it| it.kind = CauseKind::Collection);
        }
        for kind in [CauseKind::Collection, CauseKind::Stopped] {
            causes = as_one(|cause| cause.kind == kind, causes);
        }
        let is_for_global_lock = |cause: &Cause| {
            cause.kind == CauseKind::Lock
                && runtimes::global_lock(cause.stack, self.setting.sampling).is_some()
        };
        causes = as_one(is_for_global_lock, causes);
        // A runtime has several ways to wait for the lock that one line takes.
        let place_of = |cause: &Cause| cause.place_of_lock(self.setting.sampling);
        for place in BTreeSet::from_iter(causes.iter().filter_map(place_of)) {
            causes = as_one(|cause| place_of(cause).as_ref() == Some(&place), causes);
        }
        causes.sort_by_key(|cause| Reverse(cause.extra_ns));
        self.comparison.has_tail = !causes.is_empty() || self.exceeds_noise();
        self.comparison.causes = causes;
        self.comparison
    }

    fn exceeds_noise(&self) -> bool {
        let Tuning { noise_share, longest_noise_ns, .. } = *self.setting.tuning;
        let bounds = self.comparison.bounds;
        let longest_ns = self.records.last_bucket().map_or(0.0, edge_ns);
        let has_long_call = longest_ns >= bounds.slow_from_ns() as f64 + longest_noise_ns;
        let extra_ns = self.comparison.extra_ns() - self.behind_tracer_ns();
        bounds.is_beyond_hump && (has_long_call || extra_ns >= noise_share * self.judge.total_ns)
    }

    /// The slow calls' short waits for a CPU that datool had. The long ones are out of the durations already.
    fn behind_tracer_ns(&self) -> f64 {
        let mut sum_ns = 0.0;
        for Kept { record, calls, .. } in &self.slow.records {
            for stack in record.stacks.iter().filter(|stack| stack.is_behind_tracer) {
                sum_ns += stack.weight.ns as f64 * calls;
            }
        }
        sum_ns
    }

    /// The longer requests of a hump are, among others, those that had to wait for their turn.
    fn is_ordinary_congestion(&self, part: Part) -> bool {
        let least_ns = congestion::CROWDED_SHARE * self.judge.total_ns;
        let held_back_ns = congestion::behind_strangers_ns(&self.slow, self.records)
            .max(self.setting.cpu_limits.most_ns() as f64);
        let is_crowded_out = !part.stage.is_queue() && held_back_ns >= least_ns;
        !self.judge.is_beyond_hump && !is_crowded_out
    }

    /// A server's requests are of many sorts, so the longer ones of a hump may well do other things. That is a cause
    /// only if it would by itself make a typical request an unusual one.
    fn is_ordinary_variety(&self, cause: &Cause) -> bool {
        let all_ns = cause.extra_ns as f64 * self.judge.slow.count as f64;
        let with_it_ns = self.records.quantile_ns(0.5) + fraction(all_ns, cause.calls as f64);
        !self.judge.is_beyond_hump
            && with_it_ns < longest_ordinary_ns(self.records, self.setting.tuning)
    }

    fn causes_in(&self, part: Part, paths: &mut Paths<'a>) -> Vec<Cause> {
        let is_in_queue = congestion::is_wait_for_turn(part);
        if self.setting.is_of_requests && is_in_queue && self.is_ordinary_congestion(part) {
            return Vec::new();
        }
        let observations = self.observations(part, paths);
        let root = Branch::root(&observations);
        let is_for_cpu = part == Part::own(Some(Wait::Runqueue));
        let limited_cgroup =
            is_for_cpu.then(|| limit_behind(&root, self.setting.cpu_limits)).flatten();
        let is_throttled = limited_cgroup.is_some();
        let stands =
            |branch: &Branch<'_, '_>| self.judge.stands(branch, is_in_queue && !is_throttled);
        let branches = match part.stage {
            Stage::Running | Stage::Waiting(Wait::Sleep | Wait::Blocked | Wait::Parked) => {
                let descent = Descent {
                    least_ns: self.judge.least_ns(),
                    main_share: self.setting.tuning.main_share,
                    is_measured: &|branch| self.judge.is_measured(branch),
                    stands: &stands,
                };
                descent.causes(root)
            }
            // Where a thread was preempted says little, and where a collector was says nothing.
            _ => Vec::from_iter(stands(&root).then_some(root)),
        };
        let most_ns = self.comparison.extra_ns_in(part);
        let mut causes = Vec::new();
        for branch in &branches {
            let Some(mut cause) = Cause::of(branch, most_ns, &self.judge, self.setting.sampling)
            else {
                continue;
            };
            if let Some(cgroup) = limited_cgroup {
                cause.kind = CauseKind::Throttling;
                cause.limited_cgroup = Some(cgroup.into());
                cause.waited_for = None;
            }
            if self.setting.is_of_requests {
                if !is_in_queue && self.is_ordinary_variety(&cause) {
                    continue;
                }
                cause.make_of_requests(branch, &self.slow.records);
            }
            causes.push(cause);
        }
        causes
    }

    fn observations(&self, part: Part, paths: &mut Paths<'a>) -> Vec<Observation<'a>> {
        let mut observations = Vec::new();
        for (class, is_slow) in [(&self.slow, true), (&self.typical, false)] {
            let class_scale = if is_slow { 1.0 } else { self.comparison.scale() };
            // Typical calls are never taken to have less time than they had, so that no extra time is invented.
            let must_add_up = !is_slow || self.judge.rule == SlowRule::All;
            let sample_scale = self.scale_of_samples(class, part, must_add_up);
            for (index, &Kept { record, calls, drawn_among }) in class.records.iter().enumerate() {
                for stack in &record.stacks {
                    if stack.part() != part || stack.is_behind_tracer {
                        continue;
                    }
                    let scale =
                        if stack.is_sampled { class_scale * sample_scale } else { class_scale };
                    observations.push(Observation {
                        path: paths.of(stack.stack),
                        stack,
                        is_slow,
                        record: index,
                        calls,
                        drawn_among,
                        ns: stack.weight.ns as f64 * calls * scale,
                    });
                }
            }
        }
        cut_stacks::share_out(observations, self.setting.tuning)
    }

    /// The factor that makes a class's sampled stacks add up to its exact time in a part. If they fall short
    /// by more than chance, the rest was time that no clock saw, such as a pause of a virtual machine. Unless
    /// they `must_add_up`, that time is left unexplained.
    fn scale_of_samples(&self, class: &Class<'_>, part: Part, must_add_up: bool) -> f64 {
        let mut left_ns = class.times.ns_in(part) as f64;
        let mut sampled_ns = 0.0;
        let mut period_ns: f64 = 0.0;
        for Kept { record, calls, .. } in &class.records {
            for stack in &record.stacks {
                let ns = stack.weight.ns as f64 * calls;
                if stack.part() == part && stack.is_sampled {
                    sampled_ns += ns;
                    period_ns = period_ns.max(stack.weight.mean_ns());
                } else if stack.part() == part
                    || [part, stack.part()] == [None, Some(Wait::Unknown)].map(Part::own)
                {
                    // Unknown time counts as running, unless a stack accounts for it.
                    left_ns -= ns;
                }
            }
        }
        let left_ns = left_ns.max(0.0);
        let by_chance_ns = self.setting.tuning.standard_errors * (left_ns * period_ns).sqrt();
        let due_ns = if must_add_up { left_ns } else { left_ns.min(sampled_ns + by_chance_ns) };
        fraction(due_ns, sampled_ns)
    }
}
