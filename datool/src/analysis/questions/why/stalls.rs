//! Finds slow calls of a function that has no probes at the moment, because it is too hot for the budget.
//!
//! A long wait inside it is one. So is a run of a thread's samples that all show one function inside it,
//! if that function is so rare on the thread that chance would not make such a run. Their lengths are
//! estimates, so they are in no percentile.

use rustc_hash::FxHashMap;

use super::calls::{Call, Part, Tally};
use crate::analysis::{Sampling, Wait};

/// The chance of a run must be below e to the minus this: once in an hour of samples.
const LEAST_SURPRISE: f64 = 14.0;
const MAX_THREADS: usize = 256;
/// A longer run is cut into several.
const MAX_RUN_SAMPLES: usize = 5000;

/// A function that has been in every sample since the one at `first`.
struct Run {
    symbol: u32,
    first: usize,
}

#[derive(Default)]
struct ThreadRuns {
    /// How many samples it has had, and in how many each symbol was.
    samples: u64,
    by_symbol: FxHashMap<u32, u64>,
    /// Outermost first.
    runs: Vec<Run>,
    latest: Vec<Part>,
}

impl ThreadRuns {
    fn is_surprising(&self, run: &Run) -> bool {
        let share =
            self.by_symbol.get(&run.symbol).copied().unwrap_or(0) as f64 / self.samples as f64;
        let repeats = self.latest.len().saturating_sub(run.first + 1);
        // A run of what the thread does most is many calls in a row.
        share < 0.5 && repeats as f64 * -share.ln() >= LEAST_SURPRISE
    }

    /// Ends all but the first `kept` runs, and returns the stall that one of them was.
    fn end(&mut self, kept: usize) -> Option<Call> {
        let outermost = self.runs.iter().position(|run| self.is_surprising(run));
        let first = outermost.filter(|at| *at >= kept).map(|at| self.runs[at].first);
        self.runs.truncate(kept);
        let parts = self.latest.split_off(first?);
        self.runs.iter_mut().for_each(|run| run.first = 0);
        self.latest.clear();
        Some(stall_of(&parts))
    }
}

fn stall_of(parts: &[Part]) -> Call {
    let mut call = Call { start_ns: parts[0].start_ns, ..Call::default() };
    for part in parts {
        call.add_part(part);
        call.sums.calls.add(Tally { count: 0, ns: part.ns });
        if let Some(wait) = part.wait {
            call.sums.waits.record(wait, part.ns);
            call.sums.wait_counts[wait as usize] += 1;
        }
    }
    call.sums.calls.count = 1;
    call
}

#[derive(Default)]
pub(super) struct Stalls(FxHashMap<usize, ThreadRuns>);

impl Stalls {
    /// Takes every sample and long wait, and returns the stalls that have ended.
    pub(super) fn take(&mut self, part: &Part, thread: usize, sampling: &Sampling) -> Vec<Call> {
        if self.0.len() >= MAX_THREADS && !self.0.contains_key(&thread) {
            self.0.clear();
        }
        let own = self.0.entry(thread).or_default();
        match part.wait {
            Some(Wait::Runqueue) => return vec![stall_of(std::slice::from_ref(part))],
            Some(_) => {
                return own
                    .end(0)
                    .into_iter()
                    .chain([stall_of(std::slice::from_ref(part))])
                    .collect();
            }
            None => {}
        }
        let mut path = Vec::from_iter(sampling.user_places(part.stack).map(|(symbol, _)| symbol));
        path.reverse();
        let common =
            own.runs.iter().zip(&path).take_while(|(run, symbol)| run.symbol == **symbol).count();
        let kept = if own.latest.len() < MAX_RUN_SAMPLES { common } else { 0 };
        let stall = own.end(kept);
        if kept == 0 {
            own.latest.clear();
        }
        let first = own.latest.len();
        own.runs.extend(path[kept..].iter().map(|symbol| Run { symbol: *symbol, first }));
        own.latest.push(part.clone());
        own.samples += 1;
        path.sort_unstable();
        path.dedup();
        path.iter().for_each(|symbol| *own.by_symbol.entry(*symbol).or_default() += 1);
        stall.into_iter().collect()
    }
}
