//! What the page's charts show, added up in a fixed amount of memory.

use std::io;

use crate::analysis::{
    Profile, Wait, add_saturating,
    questions::tail::{Histogram, Logged, fold_log},
};

/// Only the heaviest functions and threads get charts.
pub(super) const CHARTED_FUNCTIONS: usize = 200;
pub(super) const CHARTED_THREADS: usize = 100;

const LATENCY_COLUMNS: usize = 120;
const STATE_COLUMNS: usize = 240;

/// The complete calls that ended in one stretch of the trace.
#[derive(Clone, Copy, Default)]
pub(super) struct Column {
    pub(super) calls: u64,
    pub(super) sum_ns: u64,
    pub(super) max_ns: u64,
}

impl Column {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        add_saturating(&mut self.sum_ns, other.sum_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}

/// Time running, asleep, blocked, waiting for a CPU, and unknown.
pub(super) type States = [u64; 5];

#[derive(Clone)]
pub(super) struct Charts {
    pub(super) histograms: Vec<Histogram>,
    pub(super) latencies: Vec<[Column; LATENCY_COLUMNS]>,
    pub(super) states: Vec<[States; STATE_COLUMNS]>,
    pub(super) state_column_ns: u64,
}

impl Charts {
    pub(super) fn gather(profile: &Profile) -> io::Result<Self> {
        let functions = profile.functions.iter().take(CHARTED_FUNCTIONS);
        let width_ns = |columns: usize| profile.duration_ns / columns as u64 + 1;
        let mut charts = Self {
            latencies: vec![[Column::default(); LATENCY_COLUMNS]; functions.len()],
            histograms: functions.map(|function| Histogram::for_calls(function.all)).collect(),
            states: vec![
                [States::default(); STATE_COLUMNS];
                profile.threads.len().min(CHARTED_THREADS)
            ],
            state_column_ns: width_ns(STATE_COLUMNS),
        };
        let column_ns = width_ns(LATENCY_COLUMNS);
        let since_begin = |time_ns: u64| time_ns.saturating_sub(profile.begin_ns);
        let parts = fold_log(profile, &charts, |part, logged| match logged {
            Logged::Call { function, end_ns, duration_ns, calls }
                if function < CHARTED_FUNCTIONS =>
            {
                part.histograms[function].record(duration_ns, calls);
                let index = ((since_begin(end_ns) / column_ns) as usize).min(LATENCY_COLUMNS - 1);
                let call = Column {
                    calls,
                    sum_ns: duration_ns.saturating_mul(calls),
                    max_ns: duration_ns,
                };
                part.latencies[function][index].add(call);
            }
            Logged::Call { .. } => {}
            Logged::State { thread, wait, start_ns, end_ns } => {
                part.add_state(thread, wait, [start_ns, end_ns].map(since_begin));
            }
        })?;
        parts.iter().for_each(|part| charts.add(part));
        Ok(charts)
    }

    fn add(&mut self, other: &Self) {
        self.histograms.iter_mut().zip(&other.histograms).for_each(|(own, more)| own.add(more));
        for (own, more) in self.latencies.iter_mut().flatten().zip(other.latencies.as_flattened()) {
            own.add(*more);
        }
        let states = self.states.iter_mut().flatten().flatten();
        for (own_ns, more_ns) in states.zip(other.states.iter().flatten().flatten()) {
            add_saturating(own_ns, *more_ns);
        }
    }

    fn add_state(&mut self, thread: usize, wait: Option<Wait>, [mut from_ns, to_ns]: [u64; 2]) {
        let Some(columns) = self.states.get_mut(thread) else { return };
        let which = wait.map_or(0, |wait| 1 + wait as usize);
        while from_ns < to_ns
            && let Some(column) = columns.get_mut((from_ns / self.state_column_ns) as usize)
        {
            let step_ns =
                (self.state_column_ns - from_ns % self.state_column_ns).min(to_ns - from_ns);
            add_saturating(&mut column[which], step_ns);
            from_ns += step_ns;
        }
    }
}
