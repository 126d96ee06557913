//! Says how each function changed between two traces, and which of the changes are more than noise.
//!
//! Two runs of the same program never give the same figures. So a change is *clear* only if chance
//! alone would give it less than one time in twenty, judging by the number of calls and their
//! spread. A profile does not have that spread, so both traces are analysed again for their single
//! calls.
//!
//! The statistics take calls to be independent, and know nothing of noise that affects a whole run.

use std::{cmp::Reverse, collections::BTreeMap, io};

use crate::{
    analysis::{CallInterval, Function, Interval, Timeline},
    event::FunctionKind,
};

/// Chance alone gives a difference of this many standard errors one time in twenty.
const CLEAR_ERRORS: f64 = 1.96;

/// A change of a mean or of self time needs this many calls in each trace. With fewer, their spread
/// is itself a guess.
const LEAST_CALLS: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Metric {
    Calls,
    #[value(name = "self")]
    SelfTime,
    Mean,
    P50,
    P80,
    P95,
    P99,
    #[value(alias = "p99.9")]
    P999,
}

impl Metric {
    pub(crate) const ALL: [Self; 8] = [
        Self::Calls,
        Self::SelfTime,
        Self::Mean,
        Self::P50,
        Self::P80,
        Self::P95,
        Self::P99,
        Self::P999,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["calls", "self", "mean", "p50", "p80", "p95", "p99", "p999"][self as usize]
    }

    fn of(self, function: Option<&Function>) -> Option<u64> {
        match self {
            Self::Calls => Some(function.map_or(0, Function::calls)),
            Self::SelfTime => Some(function.map_or(0, |function| function.self_ns)),
            // The columns start with the minimum, then the mean.
            latency => Some(function?.all?.columns_ns()[latency as usize - 1]),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    /// The metric in the first trace and in the second. A latency is `None` without complete calls,
    /// and so is the self time of requests, which move between threads.
    pub(crate) values: [Option<u64>; 2],
    /// False if the change is too small for the number of calls and their spread.
    pub(crate) is_clear: bool,
}

impl Change {
    /// The change as a percentage of the first value; `None` if there is nothing to compare with.
    pub(crate) fn percent(&self) -> Option<f64> {
        let [before, after] = [self.values[0].filter(|before| *before > 0)?, self.values[1]?];
        Some((after as f64 / before as f64 - 1.0) * 100.0)
    }
}

/// One function in both traces, and how each metric changed.
pub(crate) struct FunctionChanges<'a> {
    /// The function in the first trace and in the second. At least one trace has it.
    pub(crate) sides: [Option<&'a Function>; 2],
    changes: [Change; Metric::ALL.len()],
}

impl<'a> FunctionChanges<'a> {
    /// No change counts as clear yet.
    fn new(sides: [Option<&'a Function>; 2]) -> Self {
        let is_request = sides.iter().flatten().any(|side| side.kind == FunctionKind::Request);
        let change = |metric: Metric| {
            let values = match metric {
                Metric::SelfTime if is_request => [None, None],
                _ => sides.map(|side| metric.of(side)),
            };
            Change { values, is_clear: false }
        };
        Self { sides, changes: Metric::ALL.map(change) }
    }

    pub(crate) fn function(&self) -> &'a Function {
        self.sides[1].or(self.sides[0]).expect("a row comes from a function")
    }

    pub(crate) fn change(&self, metric: Metric) -> Change {
        self.changes[metric as usize]
    }

    /// The change of the time outside the function's traced callees, on the CPU and off it.
    pub(crate) fn own_change_ns(&self) -> i128 {
        let own_ns = |side: Option<&Function>| {
            side.map_or(0, |function| {
                // A request has no callees.
                if function.kind == FunctionKind::Request {
                    return function.total_ns.into();
                }
                i128::from(function.self_ns) + i128::from(function.own.waits.total_ns())
            })
        };
        own_ns(self.sides[1]) - own_ns(self.sides[0])
    }
}

/// A running mean and spread, by Welford's method.
#[derive(Clone, Copy, Default)]
struct Spread {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Spread {
    fn add(&mut self, ns: u64) {
        let step = ns as f64 - self.mean;
        self.count += 1.0;
        self.mean += step / self.count;
        self.squares += step * (ns as f64 - self.mean);
    }

    fn variance(&self) -> f64 {
        self.squares / (self.count - 1.0)
    }
}

/// What the statistical tests need to know about one trace's calls of a function.
#[derive(Clone, Default)]
struct CallStatistics {
    durations: Spread,
    self_times: Spread,
    /// For each percentile, the number of calls that are longer than the midpoint of its values in
    /// the two traces.
    above: [f64; Metric::ALL.len()],
}

impl CallStatistics {
    fn add(&mut self, call: &CallInterval, changes: &[Change]) {
        self.self_times.add(call.self_ns);
        if !call.is_complete() {
            return;
        }
        self.durations.add(call.duration_ns);
        for (above, change) in self.above.iter_mut().zip(changes).skip(Metric::P50 as usize) {
            let [before, after] = change.values.map(Option::unwrap_or_default);
            *above += f64::from(call.duration_ns > before.midpoint(after));
        }
    }
}

/// Matches the functions of two profiles, and returns each one's index in both.
///
/// A function is the same in both if its name and kind are, so that a binary may be renamed.
/// Modules count only to tell namesakes apart.
fn pair(profiles: [&[Function]; 2]) -> Vec<[Option<usize>; 2]> {
    let mut by_name: BTreeMap<(&str, &str), [Vec<usize>; 2]> = BTreeMap::new();
    for (side, functions) in profiles.into_iter().enumerate() {
        for (index, function) in functions.iter().enumerate() {
            let key = (function.name.as_str(), function.kind.name());
            by_name.entry(key).or_default()[side].push(index);
        }
    }
    let mut pairs = Vec::new();
    for sides in by_name.into_values() {
        let is_unique = sides.iter().all(|indexes| indexes.len() <= 1);
        let mut by_module: BTreeMap<&str, [Option<usize>; 2]> = BTreeMap::new();
        for (side, indexes) in sides.into_iter().enumerate() {
            for index in indexes {
                let module = if is_unique { "" } else { &profiles[side][index].module };
                by_module.entry(module).or_default()[side] = Some(index);
            }
        }
        pairs.extend(by_module.into_values());
    }
    pairs
}

/// The functions that either trace saw called, the greatest change of own time first.
pub(crate) fn difference<'a>(
    timelines: [&mut Timeline<'a>; 2],
) -> io::Result<Vec<FunctionChanges<'a>>> {
    let profiles = [0, 1].map(|side| &timelines[side].profile.functions[..]);
    let pairs = pair(profiles);
    let sides_of = |pair: &[Option<usize>; 2]| {
        [0, 1].map(|side| pair[side].map(|index| &profiles[side][index]))
    };
    let mut rows: Vec<FunctionChanges<'a>> =
        pairs.iter().map(sides_of).map(FunctionChanges::new).collect();
    let mut statistics: Vec<[CallStatistics; 2]> = vec![Default::default(); rows.len()];
    for (side, timeline) in timelines.into_iter().enumerate() {
        let mut row_of = vec![0; profiles[side].len()];
        for (row, pair) in pairs.iter().enumerate() {
            if let Some(index) = pair[side] {
                row_of[index] = row;
            }
        }
        timeline.each(|interval| {
            if let Interval::Call(call) = interval
                && !call.is_between_bursts()
            {
                let row = row_of[call.entry.function];
                statistics[row][side].add(call, &rows[row].changes);
            }
        })?;
    }
    for (row, statistics) in rows.iter_mut().zip(&statistics) {
        for (metric, change) in Metric::ALL.into_iter().zip(&mut row.changes) {
            change.is_clear = is_clear(metric, change.values, statistics);
        }
    }
    rows.retain(|row| row.sides.iter().flatten().any(|function| function.is_called()));
    rows.sort_by_key(|row| Reverse(row.own_change_ns().abs()));
    Ok(rows)
}

/// Whether the difference between a metric's two values is more than noise.
fn is_clear(metric: Metric, values: [Option<u64>; 2], [a, b]: &[CallStatistics; 2]) -> bool {
    let [Some(before), Some(after)] = values else { return values[0] != values[1] };
    let difference = before.abs_diff(after) as f64;
    let exceeds = |first: &Spread, second: &Spread, error: fn(&Spread) -> f64| {
        first.count.min(second.count) >= LEAST_CALLS
            && difference > CLEAR_ERRORS * (error(first) + error(second)).sqrt()
    };
    match metric {
        // Calls are counted, not sampled.
        Metric::Calls => difference > 0.0,
        Metric::SelfTime if a.self_times.count.min(b.self_times.count) == 0.0 => difference > 0.0,
        Metric::SelfTime => {
            exceeds(&a.self_times, &b.self_times, |spread| spread.variance() * spread.count)
        }
        Metric::Mean => {
            exceeds(&a.durations, &b.durations, |spread| spread.variance() / spread.count)
        }
        percentile => difference > 0.0 && shares_differ(a, b, percentile),
    }
}

/// Whether the traces differ clearly in their share of calls above the midpoint of a percentile's two
/// values. This is a z-test for two proportions, with a continuity correction for small counts.
fn shares_differ(a: &CallStatistics, b: &CallStatistics, percentile: Metric) -> bool {
    let [calls_a, calls_b] = [a, b].map(|side| side.durations.count);
    let [above_a, above_b] = [a, b].map(|side| side.above[percentile as usize]);
    let pooled = (above_a + above_b) / (calls_a + calls_b);
    let weight = 1.0 / calls_a + 1.0 / calls_b;
    let gap = (above_a / calls_a - above_b / calls_b).abs() - weight / 2.0;
    gap > CLEAR_ERRORS * (pooled * (1.0 - pooled) * weight).sqrt()
}
