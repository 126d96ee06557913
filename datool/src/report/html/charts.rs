//! What the page's charts show, gathered in one pass and in a fixed amount of memory.

use std::io;

use crate::analysis::{
    Span, State, StateSpan, Timeline, add_saturating,
    questions::tail::{Histogram, Slowest},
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

/// Time running, asleep, blocked, waiting for a CPU, and unknown.
pub(super) type States = [u64; 5];

pub(super) struct Charts {
    pub(super) histograms: Vec<Histogram>,
    pub(super) latencies: Vec<[Column; LATENCY_COLUMNS]>,
    pub(super) states: Vec<[States; STATE_COLUMNS]>,
    pub(super) state_column_ns: u64,
}

impl Charts {
    /// Also offers each call to `slowest`, which saves that a pass.
    pub(super) fn gather(timeline: &mut Timeline<'_>, slowest: &mut Slowest) -> io::Result<Self> {
        let profile = timeline.profile;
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
        timeline.each(|span| match span {
            Span::Call(call) => {
                slowest.offer(call);
                if !call.is_complete() || call.entry.function >= CHARTED_FUNCTIONS {
                    return;
                }
                charts.histograms[call.entry.function].record(call.duration_ns);
                let index =
                    call.end_ns.saturating_sub(profile.begin_ns) / width_ns(LATENCY_COLUMNS);
                let column = &mut charts.latencies[call.entry.function]
                    [(index as usize).min(LATENCY_COLUMNS - 1)];
                column.calls += 1;
                add_saturating(&mut column.sum_ns, call.duration_ns);
                column.max_ns = column.max_ns.max(call.duration_ns);
            }
            Span::State(state) => charts.add_state(state, profile.begin_ns),
            _ => {}
        })?;
        Ok(charts)
    }

    fn add_state(&mut self, span: &StateSpan, begin_ns: u64) {
        let Some(columns) = self.states.get_mut(span.thread) else { return };
        let which = match span.state {
            State::Running { .. } => 0,
            State::Waiting { wait, .. } => 1 + wait as usize,
            State::Unknown => 4,
        };
        let [mut from_ns, to_ns] =
            [span.start_ns, span.end_ns].map(|ns| ns.saturating_sub(begin_ns));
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
