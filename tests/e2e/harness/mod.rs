//! Runs shell scripts on this machine or in a guest, and reads the reports that they print.

mod answer;
mod guest;
mod machine;
mod programs;
mod queue;
mod report;
mod stacks;

pub(crate) use answer::{Answer, Cause};
pub(crate) use machine::{Machine, Output};
pub(crate) use programs::remove_scratch;
pub(crate) use queue::{Job, run_all};
pub(crate) use report::{Report, groups};
pub(crate) use stacks::{Sampled, Stack, Stacks, WaitSite};

pub(crate) const HOST: &[&str] = &["host"];
pub(crate) const EVERYWHERE: &[&str] = &["host", "5.10", "6.1", "6.12", "arm64"];
/// The last is only for the tests that name it.
pub(crate) const MACHINES: &[&str] = &["host", "5.10", "6.1", "6.12", "arm64", "systemd"];
pub(crate) const X86: &[&str] = &["host", "5.10", "6.1", "6.12"];
/// Kernel functions, all processes and unscoped probes on libraries are traced only in guests.
pub(crate) const GUESTS: &[&str] = &["5.10", "6.1", "6.12", "arm64"];
pub(crate) const X86_GUESTS: &[&str] = &["5.10", "6.1", "6.12"];

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) machines: &'static [&'static str],
    pub(crate) run: fn(&Machine),
    /// It compares times, so nothing may run beside it.
    pub(crate) is_timed: bool,
}

/// Lists a module's test functions as its `CASES`, each with the machines that it runs on. `=> timed`
/// marks one that compares times.
macro_rules! cases {
    ($($name:ident: $machines:expr $(=> $timed:ident)?,)+) => {
        pub(crate) const CASES: &[Case] = &[$(Case {
            name: stringify!($name),
            machines: $machines,
            run: $name,
            is_timed: !stringify!($($timed)?).is_empty(),
        }),+];
    };
}
pub(crate) use cases;
