//! Decides whether a branch's extra time is a cause, or could be chance or the machine's noise.
//!
//! A cause stands if its extra time, less a few standard errors, is still a notable share of the slow calls'.
//! Every program is now and then interrupted, preempted or paused with its virtual machine, and that shows as
//! a wait for a CPU or as the usual code running for longer. Those two must also take more of the time than
//! such noise does.

use super::{
    record::{Tally, fraction},
    slow_rule::SlowRule,
    tree::{Branch, Estimate},
    tuning::Tuning,
};

/// A branch's time in the slow calls and in as many typical ones.
pub(super) struct Contrast {
    pub(super) slow: Estimate,
    pub(super) typical: Estimate,
}

impl Contrast {
    pub(super) fn of(branch: &Branch<'_, '_>, slow_calls: u64) -> Self {
        let typical = branch.estimate(false, 0.0);
        Self { slow: branch.estimate(true, fraction(typical.ns, slow_calls as f64)), typical }
    }

    fn extra_ns(&self) -> f64 {
        self.slow.ns - self.typical.ns
    }

    /// The standard error of the extra time that these calls had.
    pub(super) fn sampling_error_ns(&self) -> f64 {
        (self.slow.sampling_variance + self.typical.sampling_variance).sqrt()
    }

    /// The standard error of the extra time that the program has in general.
    fn call_error_ns(&self) -> f64 {
        (self.slow.call_variance + self.typical.call_variance).sqrt()
    }
}

/// What the judge must know of the two classes of calls.
#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub(super) tuning: &'a Tuning,
    pub(super) rule: SlowRule,
    pub(super) is_beyond_hump: bool,
    pub(super) slow: Tally,
    pub(super) typical: Tally,
    /// The time of all calls, slow or not.
    pub(super) total_ns: f64,
}

impl Judge<'_> {
    /// The time by which all slow calls together exceed as many typical ones.
    pub(super) fn extra_ns(&self) -> f64 {
        self.slow.ns as f64 - self.typical.mean_ns() * self.slow.count as f64
    }

    /// The least extra time of a cause.
    pub(super) fn least_ns(&self) -> f64 {
        (self.tuning.least_share * self.extra_ns()).max(1.0)
    }

    /// Whether the extra time is still notable if it is too high by a few of these standard errors.
    fn holds(&self, contrast: &Contrast, error_ns: f64) -> bool {
        contrast.extra_ns() - self.tuning.standard_errors * error_ns >= self.least_ns()
    }

    pub(super) fn is_measured(&self, branch: &Branch<'_, '_>) -> bool {
        let contrast = Contrast::of(branch, self.slow.count);
        self.holds(&contrast, contrast.sampling_error_ns())
    }

    /// `is_wait_for_cpu` is for a wait that no known limit of the program's own explains.
    pub(super) fn stands(&self, branch: &Branch<'_, '_>, is_wait_for_cpu: bool) -> bool {
        let Tuning { noise_share, least_time_share, longest_noise_ns, .. } = *self.tuning;
        let contrast = Contrast::of(branch, self.slow.count);
        let extra_ns = contrast.extra_ns();
        let is_measured = self.holds(&contrast, contrast.sampling_error_ns());
        let is_repeated = self.holds(&contrast, contrast.call_error_ns());
        match self.rule {
            SlowRule::All => return extra_ns >= self.least_ns(),
            SlowRule::Over { .. } => return is_measured,
            SlowRule::Tail => {}
        }

        let is_unlike_typical = self.is_unlike_typical(&contrast);
        if !self.is_beyond_hump && !is_unlike_typical {
            // The hump's longer calls do what its shorter ones do.
            return false;
        }
        let held_up_ns = fraction(extra_ns, contrast.slow.calls);
        let whole_held_up_ns = fraction(self.extra_ns(), self.slow.count as f64);
        if self.is_beyond_hump && held_up_ns.max(whole_held_up_ns) >= longest_noise_ns {
            return is_measured;
        }
        let exceeds_noise = extra_ns >= noise_share * self.total_ns;
        let could_be_noise = is_wait_for_cpu || !(is_unlike_typical || has_really_run(&contrast));
        if could_be_noise {
            return is_repeated && exceeds_noise;
        }
        (is_repeated && extra_ns >= least_time_share * self.total_ns)
            || (is_measured && exceeds_noise)
    }

    /// Whether the branch has a far larger part of the slow calls' time than of the typical ones'.
    fn is_unlike_typical(&self, Contrast { slow, typical }: &Contrast) -> bool {
        let stretch = fraction(self.slow.mean_ns(), self.typical.mean_ns());
        let factor = self.tuning.unlike_factor * stretch;
        let error_ns =
            (slow.sampling_variance + factor * factor * typical.sampling_variance).sqrt();
        slow.ns - factor * typical.ns > self.tuning.standard_errors * error_ns
    }
}

/// Whether the slow calls have several more stacks each than typical ones. A pause of the whole machine gets
/// one at most, however long it is.
fn has_really_run(Contrast { slow, typical }: &Contrast) -> bool {
    let one_stack_ns = fraction(slow.unscaled_ns, slow.stacks);
    slow.unscaled_ns - typical.ns >= 2.0 * one_stack_ns * slow.calls
}
