//! How each function changed between two traces, and which changes their calls can vouch for.

use std::{cmp::Reverse, collections::BTreeMap, io};

use crate::{
    analysis::{Function, Interval, Timeline},
    event::FunctionKind,
};

/// Chance alone gives a difference of this many standard errors one time in twenty.
const CLEAR_ERRORS: f64 = 1.96;

/// With fewer calls, their spread is itself a guess.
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
    /// `None` without complete calls.
    pub(crate) values: [Option<u64>; 2],
    /// False if it is too small for the number of calls and their spread.
    pub(crate) is_clear: bool,
}

impl Change {
    /// `None` if there is nothing to compare with.
    pub(crate) fn percent(&self) -> Option<f64> {
        let [before, after] = [self.values[0].filter(|before| *before > 0)?, self.values[1]?];
        Some((after as f64 / before as f64 - 1.0) * 100.0)
    }
}

pub(crate) struct Row<'a> {
    /// In the first trace and in the second; at least one has it.
    pub(crate) sides: [Option<&'a Function>; 2],
    changes: [Change; Metric::ALL.len()],
}

impl<'a> Row<'a> {
    pub(crate) fn function(&self) -> &'a Function {
        self.sides[1].or(self.sides[0]).expect("a row comes from a function")
    }

    pub(crate) fn change(&self, metric: Metric) -> Change {
        self.changes[metric as usize]
    }

    /// The change of the time outside its traced callees, on the CPU and off it.
    pub(crate) fn own_change_ns(&self) -> i128 {
        let own_ns = |side: Option<&Function>| {
            side.map_or(0, |function| {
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

/// What one trace's calls of a function say.
#[derive(Clone, Default)]
struct Evidence {
    durations: Spread,
    self_times: Spread,
    /// For each percentile: the calls that are longer than the middle of its two values.
    above: [f64; Metric::ALL.len()],
}

/// A function is the same in both traces if its name is, so that a binary may be renamed. Modules
/// tell namesakes apart.
fn pair(profiles: [&[Function]; 2]) -> Vec<[Option<usize>; 2]> {
    let mut by_name: BTreeMap<(&str, &str), [Vec<usize>; 2]> = BTreeMap::new();
    for (side, functions) in profiles.into_iter().enumerate() {
        for (index, function) in functions.iter().enumerate() {
            by_name.entry((&function.name, FunctionKind::name(function.kind))).or_default()[side]
                .push(index);
        }
    }
    let mut pairs = Vec::new();
    for sides in by_name.into_values() {
        let is_unique = sides.iter().all(|indexes| indexes.len() <= 1);
        let mut by_module: BTreeMap<&str, [Option<usize>; 2]> = BTreeMap::new();
        for (side, indexes) in sides.into_iter().enumerate() {
            for index in indexes {
                by_module
                    .entry(if is_unique { "" } else { &profiles[side][index].module })
                    .or_default()[side] = Some(index);
            }
        }
        pairs.extend(by_module.into_values());
    }
    pairs
}

/// The functions that either trace saw called, the greatest change of own time first.
pub(crate) fn difference<'a>(timelines: [&mut Timeline<'a>; 2]) -> io::Result<Vec<Row<'a>>> {
    let profiles = [0, 1].map(|side| &timelines[side].profile.functions[..]);
    let pairs = pair(profiles);
    let row = |pair: &[Option<usize>; 2]| {
        let sides = [0, 1].map(|side| pair[side].map(|index| &profiles[side][index]));
        Row {
            sides,
            changes: Metric::ALL.map(|metric| Change {
                values: sides.map(|side| metric.of(side)),
                is_clear: false,
            }),
        }
    };
    let mut rows: Vec<Row<'a>> = pairs.iter().map(row).collect();
    let mut evidence: Vec<[Evidence; 2]> = vec![Default::default(); rows.len()];
    for (side, timeline) in timelines.into_iter().enumerate() {
        let mut row_of = vec![0; profiles[side].len()];
        pairs
            .iter()
            .enumerate()
            .for_each(|(row, pair)| pair[side].into_iter().for_each(|index| row_of[index] = row));
        timeline.each(|interval| {
            let Interval::Call(call) = interval else { return };
            let row = row_of[call.entry.function];
            let seen = &mut evidence[row][side];
            seen.self_times.add(call.self_ns);
            if call.is_complete() {
                seen.durations.add(call.duration_ns);
                for (above, change) in
                    seen.above.iter_mut().zip(&rows[row].changes).skip(Metric::P50 as usize)
                {
                    let [before, after] = change.values.map(Option::unwrap_or_default);
                    *above += f64::from(call.duration_ns > before.midpoint(after));
                }
            }
        })?;
    }
    for (row, evidence) in rows.iter_mut().zip(&evidence) {
        for (metric, change) in Metric::ALL.into_iter().zip(&mut row.changes) {
            change.is_clear = is_clear(metric, change.values, evidence);
        }
    }
    rows.retain(|row| row.sides.iter().flatten().any(|function| function.is_called()));
    rows.sort_by_key(|row| Reverse(row.own_change_ns().abs()));
    Ok(rows)
}

fn is_clear(metric: Metric, values: [Option<u64>; 2], [a, b]: &[Evidence; 2]) -> bool {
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
        // Two shares of calls, compared with a correction for small counts.
        percentile => {
            let ([calls_a, calls_b], [above_a, above_b]) = (
                [a, b].map(|side| side.durations.count),
                [a, b].map(|side| side.above[percentile as usize]),
            );
            let (pooled, weight) =
                ((above_a + above_b) / (calls_a + calls_b), 1.0 / calls_a + 1.0 / calls_b);
            let gap = (above_a / calls_a - above_b / calls_b).abs() - weight / 2.0;
            difference > 0.0 && gap > CLEAR_ERRORS * (pooled * (1.0 - pooled) * weight).sqrt()
        }
    }
}
