//! Every number by which the engine is tuned.
//!
//! None is fitted to a program. `cargo xtask bench tuning` halves and doubles each on simulated servers, and
//! shows what that changes.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// A slow call takes at least this many times the median. Less than that is no tail to a client.
    pub(crate) slow_factor: f64,
    /// In a trace with stacks, a slow call also takes this much longer than the median. A sample alone
    /// delays a call by tens of microseconds, and would make a short one look slow.
    pub(crate) least_extra_ns: f64,
    /// Durations are beyond the hump where they are this many times as common as its spread would make
    /// them. Most slow calls are then of another sort than the typical ones.
    pub(crate) beyond_hump_factor: f64,
    /// The hump's upper side counts as at most this many times as wide as its lower side. A wider one has
    /// a frequent tail in it.
    pub(crate) most_skew: f64,

    /// An estimate must hold even if it is too high by this many standard errors.
    pub(crate) standard_errors: f64,
    /// A cause has at least this part of the slow calls' extra time. Smaller ones would crowd the answer.
    pub(crate) least_share: f64,
    /// A cause has at least this part of the time of all calls. Every program has smaller blips.
    pub(crate) least_time_share: f64,
    /// Interrupts, kernel threads and a hypervisor can take up to this part of the time of all calls.
    /// What looks like their doing must take more.
    pub(crate) noise_share: f64,
    /// No such noise holds one call up for this long, so a single call of that kind counts.
    pub(crate) longest_noise_ns: f64,
    /// Slow calls do something else than typical ones where a path's part of their time is this many times
    /// as large. Calls that are only stretched have the same parts.
    pub(crate) unlike_factor: f64,
    /// A callee with this part of its caller's extra time stands for all of it.
    pub(crate) main_share: f64,
    /// Running time with this part in page faults is laid to them. Their cost goes on after the fault, as
    /// fresh pages are cold and must be freed, so it takes less than half.
    pub(crate) page_fault_share: f64,

    /// A median needs this many calls. It also takes this many whole stacks to speak for those that were cut short.
    pub(crate) least_calls: f64,
    /// Saying `steady` needs this many calls.
    pub(crate) least_steady_calls: f64,
    /// Saying `steady` needs this much covered time, so that a slow call once a second would have shown.
    pub(crate) least_steady_ns: f64,
    /// Saying `steady` needs this part of the time to be covered, or the slow calls may have fallen in between.
    pub(crate) least_covered_share: f64,
}

pub(crate) const TUNING: Tuning = Tuning {
    slow_factor: 2.0,
    least_extra_ns: 100e3,
    beyond_hump_factor: 4.0,
    most_skew: 1.5,
    standard_errors: 2.0,
    least_share: 0.05,
    least_time_share: 0.002,
    noise_share: 0.015,
    longest_noise_ns: 50e6,
    unlike_factor: 2.0,
    main_share: 0.8,
    page_fault_share: 0.3,
    least_calls: 5.0,
    least_steady_calls: 50.0,
    least_steady_ns: 3e9,
    least_covered_share: 0.8,
};

#[cfg(test)]
impl Tuning {
    /// Each number with its name.
    pub(crate) fn numbers(&mut self) -> [(&'static str, &mut f64); size_of::<Self>() / 8] {
        [
            ("slow_factor", &mut self.slow_factor),
            ("least_extra_ns", &mut self.least_extra_ns),
            ("beyond_hump_factor", &mut self.beyond_hump_factor),
            ("most_skew", &mut self.most_skew),
            ("standard_errors", &mut self.standard_errors),
            ("least_share", &mut self.least_share),
            ("least_time_share", &mut self.least_time_share),
            ("noise_share", &mut self.noise_share),
            ("longest_noise_ns", &mut self.longest_noise_ns),
            ("unlike_factor", &mut self.unlike_factor),
            ("main_share", &mut self.main_share),
            ("page_fault_share", &mut self.page_fault_share),
            ("least_calls", &mut self.least_calls),
            ("least_steady_calls", &mut self.least_steady_calls),
            ("least_steady_ns", &mut self.least_steady_ns),
            ("least_covered_share", &mut self.least_covered_share),
        ]
    }
}
