//! The counters that `--counters` knows, under perf's names.

use crate::phrases::did_you_mean;

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const RAW: u32 = 4;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Counter {
    pub(crate) name: String,
    pub(crate) origin: CounterOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CounterOrigin {
    /// The sum of these members of the kernel's `task_struct`, which needs no counting of our own.
    Task(&'static [&'static str]),
    /// A perf event's type and config.
    Perf(u32, u64),
    /// Its name is `PMU/EVENT/`, and sysfs has the rest.
    Listed,
}

use CounterOrigin::{Perf, Task};

const KNOWN: [(&str, CounterOrigin); 19] = [
    ("page-faults", Task(&["min_flt", "maj_flt"])),
    ("faults", Task(&["min_flt", "maj_flt"])),
    ("minor-faults", Task(&["min_flt"])),
    ("major-faults", Task(&["maj_flt"])),
    ("context-switches", Task(&["nvcsw", "nivcsw"])),
    ("cs", Task(&["nvcsw", "nivcsw"])),
    // The CPU's own clock counts for whichever thread is on it.
    ("task-clock", Perf(SOFTWARE, 0)),
    ("cpu-clock", Perf(SOFTWARE, 0)),
    ("cycles", Perf(HARDWARE, 0)),
    ("cpu-cycles", Perf(HARDWARE, 0)),
    ("instructions", Perf(HARDWARE, 1)),
    ("cache-references", Perf(HARDWARE, 2)),
    ("cache-misses", Perf(HARDWARE, 3)),
    ("branches", Perf(HARDWARE, 4)),
    ("branch-misses", Perf(HARDWARE, 5)),
    ("bus-cycles", Perf(HARDWARE, 6)),
    ("stalled-cycles-frontend", Perf(HARDWARE, 7)),
    ("stalled-cycles-backend", Perf(HARDWARE, 8)),
    ("ref-cycles", Perf(HARDWARE, 9)),
];

impl Counter {
    /// How often a thread's counters are read at least, while it runs.
    pub(crate) const READ_HZ: u32 = 100;

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let known = KNOWN.iter().find(|(known, _)| *known == name).map(|(_, origin)| *origin);
        let raw = || Some(Perf(RAW, u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
        let parts = Vec::from_iter(name.strip_suffix('/').unwrap_or(name).split('/'));
        let is_word =
            |part: &&str| !part.is_empty() && !part.starts_with('.') && !part.contains('=');
        if let ([pmu, event], true) = (&parts[..], parts.iter().all(is_word)) {
            return Ok(Self { name: format!("{pmu}/{event}/"), origin: CounterOrigin::Listed });
        }
        known.or_else(raw).map(|origin| Self { name: name.into(), origin }).ok_or_else(|| {
            let names = KNOWN.map(|(name, _)| name);
            did_you_mean(name, names).unwrap_or_else(|| {
                format!("expected PMU/EVENT/ as `perf list pmu` shows it, a raw event such as r01c2, or one of {}", names.join(", "))
            })
        })
    }
}
