//! Sets one function's slow calls against its typical ones.
//!
//! Their time in each state is known exactly. Long waits and samples then say where in the code that
//! time was. Every program is now and then interrupted, preempted or paused with its virtual machine. So
//! a wait for a CPU, and running time that looks just like that of typical calls, count only if they
//! take a notable part of all the function's time.

use std::cmp::Reverse;

use super::{
    Case,
    calls::{Calls, Class, Part},
    causes::{Cause, CauseKind, main_waker},
    fraction,
    paths::{Branch, Stop},
};
use crate::{
    analysis::{Located, Wait},
    event::Symbol,
};

/// A slow call takes this many times the median, and this much more: a sample alone costs several µs.
const SLOW_FACTOR: f64 = 2.2;
const LEAST_EXTRA_NS: u64 = 100_000;
/// A cause has at least this part of the extra time.
const NOTABLE_SHARE: f64 = 0.08;
/// Fewer can be chance.
const LEAST_CALLS: u64 = 3;
const LEAST_SAMPLES: u64 = 6;
/// Waits with stacks never stand for more than so many times their own length.
const MAX_GUESS_FACTOR: f64 = 10.0;

pub(super) struct Comparison<'a> {
    case: Case<'a>,
    subject: &'a Symbol,
    pub(super) slow: Class<'a>,
    pub(super) typical: Class<'a>,
    pub(super) slow_from_ns: u64,
    /// How many of the slow calls were seen without probes.
    pub(super) stalls: u64,
    /// Of all calls.
    total_ns: f64,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(case: Case<'a>, subject: &'a Symbol, calls: &'a Calls) -> Self {
        let median_ns = calls.percentile_ns(50);
        let slow_from_ns = match case.log.start.limit_ns(&subject.name) {
            // A call that is just over the limit can share its bucket with shorter ones.
            Some(limit_ns) => limit_ns / 10 * 9,
            None => ((median_ns as f64 * SLOW_FACTOR) as u64)
                .max(median_ns.saturating_add(LEAST_EXTRA_NS))
                .max(calls.percentile_ns(70)),
        };
        // Not the median itself, since the calls that got a sample are all above it.
        let typical = calls.class(0..median_ns.midpoint(slow_from_ns).min(slow_from_ns));
        let total_ns = calls.class(0..u64::MAX).sums.calls.ns as f64 + calls.unprobed_ns as f64;
        let (slow, stalls) = calls.slow_class(slow_from_ns);
        Self { case, subject, slow, typical, slow_from_ns, stalls, total_ns }
    }

    /// Sets all calls against none, which shows where the time goes.
    pub(super) fn of_all(case: Case<'a>, subject: &'a Symbol, calls: &'a Calls) -> Self {
        let (slow, typical) = (calls.class(0..u64::MAX), Class::default());
        Self {
            case,
            subject,
            total_ns: slow.sums.calls.ns as f64,
            slow,
            typical,
            slow_from_ns: 0,
            stalls: 0,
        }
    }

    /// How many slow calls there are for each typical one.
    fn scale(&self) -> f64 {
        fraction(self.slow.sums.calls.count as f64, self.typical.sums.calls.count as f64)
    }

    /// Of all slow calls together.
    pub(super) fn extra_ns(&self) -> f64 {
        self.slow.sums.calls.ns as f64 - self.typical.sums.calls.ns as f64 * self.scale()
    }

    pub(super) fn extra_ns_in(&self, state: Option<Wait>) -> f64 {
        self.slow.sums.ns_in(state) as f64 - self.typical.sums.ns_in(state) as f64 * self.scale()
    }

    pub(super) fn part_of_all_time(&self, ns: f64) -> f64 {
        fraction(ns, self.total_ns)
    }

    /// The subject, then the frames below it. A stack lacks the subject if that is a region, or has made
    /// a tail call; then those are the frames beyond its `callers`.
    fn path(&self, part: &Part, callers: &[Located<'a>]) -> Vec<Located<'a>> {
        let mut frames = self.user_frames(part);
        if let Some(at) = self.place_of_subject(&frames) {
            return frames.split_off(at);
        }
        frames.splice(..common_length(&frames, callers), [(self.subject, None)]);
        frames
    }

    fn place_of_subject(&self, frames: &[Located<'_>]) -> Option<usize> {
        frames.iter().position(|(symbol, _)| symbol.site_name() == self.subject.name)
    }

    /// Outermost first.
    fn user_frames(&self, part: &Part) -> Vec<Located<'a>> {
        let frames = self.case.sampling.frames(part.stack).filter(|(symbol, _)| !symbol.is_kernel);
        let mut frames = Vec::from_iter(frames);
        frames.reverse();
        frames
    }

    /// The frames around the subject. If no stack shows it, they end before the innermost of the program's
    /// frames that all stacks have in common.
    fn callers(&self) -> Vec<Located<'a>> {
        let calls = self.slow.detailed.iter().chain(&self.typical.detailed);
        let mut common: Option<Vec<Located<'a>>> = None;
        for mut frames in calls.flat_map(|(call, _)| &call.parts).map(|it| self.user_frames(it)) {
            if let Some(at) = self.place_of_subject(&frames) {
                frames.truncate(at);
                return frames;
            }
            frames.truncate(common.map_or(usize::MAX, |it| common_length(&it, &frames)));
            common = Some(frames);
        }
        let mut common = common.unwrap_or_default();
        common.truncate(common.iter().rposition(|(symbol, _)| symbol.is_own()).unwrap_or(0));
        common
    }

    fn stops(&self, state: Option<Wait>, callers: &[Located<'a>]) -> Vec<Stop<'a>> {
        let mut stops = Vec::new();
        for (class, is_slow, scale) in
            [(&self.slow, true, 1.0), (&self.typical, false, self.scale())]
        {
            let scale = scale * if state.is_none() { self.worth_of_samples(class) } else { 1.0 };
            for (index, &(call, weight)) in class.detailed.iter().enumerate() {
                stops.extend(call.parts.iter().filter(|part| part.wait == state).map(|part| {
                    Stop {
                        path: self.path(part, callers),
                        part,
                        call: index,
                        weight,
                        is_slow,
                        ns: part.ns as f64 * weight * scale,
                    }
                }));
            }
        }
        stops
    }

    /// The factor that makes a class's samples add up to its running time. If they fall short of it by more
    /// than chance, the rest is time in which it did not really run, and they are worth only their periods.
    fn worth_of_samples(&self, class: &Class<'_>) -> f64 {
        let sum_ns = |state| {
            let parts = class.detailed.iter().flat_map(|(call, weight)| {
                call.parts
                    .iter()
                    .filter(move |it| it.wait == state)
                    .map(move |it| it.ns as f64 * weight)
            });
            parts.sum::<f64>()
        };
        let (sampled_ns, running_ns) =
            (sum_ns(None), class.sums.ns_in(None) as f64 - sum_ns(Some(Wait::Unknown)));
        let chance_ns = 3.0 * (running_ns * self.case.sampling.period_ns() as f64).sqrt();
        // A loop that sleeps can fall in step with the clock, so that its short calls get too few.
        let is_of_short_calls =
            self.typical.sums.calls.count == 0 || std::ptr::eq(class, &self.typical);
        if is_of_short_calls || running_ns - sampled_ns <= chance_ns.max(0.2 * running_ns) {
            fraction(running_ns, sampled_ns)
        } else {
            1.0
        }
    }

    /// Waits that are too short for stacks happen in the kernel, so the samples there show where they are.
    fn stops_around_short_waits(&self, extra_ns: f64, samples: &[Stop<'a>]) -> Vec<Stop<'a>> {
        let is_in_kernel = |stop: &&Stop<'_>| {
            stop.is_slow && self.case.sampling.leaf(stop.part.stack).is_some_and(|it| it.is_kernel)
        };
        let all_ns: f64 = samples.iter().filter(is_in_kernel).map(|stop| stop.ns).sum();
        let scaled =
            |stop: &Stop<'a>| Stop { ns: extra_ns * fraction(stop.ns, all_ns), ..stop.clone() };
        samples.iter().filter(is_in_kernel).map(scaled).collect()
    }

    /// Makes the stops of one state account for all its `extra_ns`, also that of waits too short for stacks.
    /// Says whether the longer waits now stand for so much more than themselves that their places are a guess.
    fn add_short_waits(
        &self,
        stops: &mut Vec<Stop<'a>>,
        extra_ns: f64,
        notable_ns: f64,
        samples: &[Stop<'a>],
    ) -> bool {
        let root = Branch::root(stops);
        let (with_stacks_ns, of_typical_ns) = (root.extra_ns(), root.ns(false));
        let (short_ns, factor) = (extra_ns - with_stacks_ns, fraction(extra_ns, with_stacks_ns));
        if short_ns < notable_ns {
            return false;
        }
        let around = self.stops_around_short_waits(short_ns, samples);
        let are_enough = |stops: &[Stop<'_>]| {
            stops.iter().filter(|stop| stop.is_slow).map(|stop| stop.part.count).sum::<u64>()
                >= LEAST_SAMPLES
        };
        // A few samples say less than many stacks, unless typical calls have much the same ones. The waits
        // of a single stall are all that there is to know, and no fair choice of others.
        let is_guess = (2.0..MAX_GUESS_FACTOR).contains(&factor)
            && are_enough(stops)
            && !are_enough(&around)
            && of_typical_ns < with_stacks_ns / 4.0
            && self.case.log.start.limit_ns(&self.subject.name).is_none();
        if is_guess || (1.0..2.0).contains(&factor) {
            stops.iter_mut().for_each(|stop| stop.ns *= factor);
        } else {
            stops.extend(around);
        }
        is_guess
    }

    /// Largest first.
    pub(super) fn causes(&self) -> Vec<Cause> {
        let (callers, extra_ns) = (self.callers(), self.extra_ns());
        let (samples, notable_ns) =
            (self.stops(None, &callers), (extra_ns * NOTABLE_SHARE).max(1.0));
        let mut causes = Vec::new();
        for state in [None].into_iter().chain(Wait::EVERY.map(Some)) {
            let mut stops =
                if state.is_none() { samples.clone() } else { self.stops(state, &callers) };
            let is_guess = matches!(state, Some(Wait::Sleep | Wait::Blocked))
                && self.add_short_waits(&mut stops, self.extra_ns_in(state), notable_ns, &samples);
            let (root, mut branches) = (Branch::root(&stops), Vec::new());
            match state {
                // Where a thread was preempted says little, and where a collector was says nothing.
                Some(Wait::Runqueue | Wait::Unknown) => {
                    branches.extend(Some(root.clone()).filter(|it| it.extra_ns() >= notable_ns))
                }
                _ => {
                    let has_samples = stops.iter().any(|stop| stop.part.wait.is_none());
                    root.clone().descend(notable_ns, has_samples, &mut branches)
                }
            }
            for branch in branches {
                let whole = (extra_ns, self.slow.sums.calls.count);
                let cause = Cause::of(&branch, state, whole, self.case.sampling);
                if let Some(mut cause) = cause.and_then(|cause| self.vet(cause, &branch, &root)) {
                    cause.is_place_estimated |= is_guess;
                    causes.push(cause);
                }
            }
        }
        causes.sort_by_key(|cause| Reverse(cause.extra_ns));
        causes
    }

    /// `None` if chance, or the machine's usual noise, could have made it.
    fn vet(
        &self,
        mut cause: Cause,
        branch: &Branch<'_, '_>,
        root: &Branch<'_, '_>,
    ) -> Option<Cause> {
        let of_all_time = self.part_of_all_time(branch.extra_ns());
        if self.typical.sums.calls.count == 0 {
            return Some(cause);
        }
        // The user has said that one such call is too many.
        if self.case.log.start.limit_ns(&self.subject.name).is_some() {
            let rests_on_samples = cause.state.is_none() || cause.is_place_estimated;
            return (cause.sightings > u64::from(rests_on_samples)).then_some(cause);
        }
        let is_repeated = cause.calls >= LEAST_CALLS || of_all_time >= 0.2;
        let is_real = match cause.state {
            Some(Wait::Runqueue) if self.is_throttled(branch) => {
                cause.kind = CauseKind::Throttling;
                cause.waited_for = None;
                is_repeated
            }
            Some(Wait::Runqueue) => {
                let of_one_holder = main_waker(branch, self.case.sampling)
                    .map_or(0.0, |(_, share)| share * of_all_time);
                cause.calls > LEAST_CALLS && (of_one_holder >= 0.04 || of_all_time >= 0.15)
            }
            Some(_) if !cause.is_place_estimated => is_repeated && of_all_time >= 0.002,
            _ => {
                let share_in = |is_slow| fraction(branch.ns(is_slow), root.ns(is_slow));
                let is_unlike_typical = share_in(false) * 3.0 < share_in(true);
                // A pause gets one sample at most, however long it is.
                let least = match (is_unlike_typical, branch.is_dense()) {
                    (true, true) => 0.002,
                    (true, false) | (false, true) => 0.03,
                    (false, false) => 0.2,
                };
                is_repeated && cause.sightings >= LEAST_SAMPLES && of_all_time >= least
            }
        };
        is_real.then_some(cause)
    }

    fn is_throttled(&self, branch: &Branch<'_, '_>) -> bool {
        let throttling = self.case.log.throttling.as_ref();
        throttling.is_some_and(|it| it.total_ns as f64 >= branch.extra_ns() / 2.0)
    }
}

/// How many outer frames they have in common.
fn common_length(a: &[Located<'_>], b: &[Located<'_>]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a.0.name == b.0.name).count()
}
