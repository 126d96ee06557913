//! The figures that only da-tool's formats show. They are exact and by thread, so unlike the
//! rest of a profile they grow with the trace, and are kept only on request.

use rustc_hash::FxHashMap;

use super::{functions::FunctionId, series::Series};
use crate::analysis::{Latency, Legacy, LegacyRow, Switch, Totals};

#[derive(Default)]
pub(in crate::analysis) struct DaToolFigures {
    span_ns: Option<(u64, u64)>,
    /// Durations of the calls that did not fail and of those that did. `None` is waiting.
    durations_ns: FxHashMap<Option<FunctionId>, [Vec<u64>; 2]>,
    pub(in crate::analysis) switches: Vec<Switch>,
}

impl DaToolFigures {
    /// Widens the thread's valid time.
    pub(in crate::analysis) fn cover(&mut self, start_ns: u64, duration_ns: u64) {
        let (first, last) = self.span_ns.unwrap_or((start_ns, start_ns));
        self.span_ns = Some((first.min(start_ns), last.max(start_ns + duration_ns)));
    }

    pub(in crate::analysis) fn record(
        &mut self,
        function: Option<FunctionId>,
        duration_ns: u64,
        is_negative: bool,
    ) {
        self.durations_ns.entry(function).or_default()[usize::from(is_negative)].push(duration_ns);
    }

    pub(in crate::analysis) fn finish(self, top_level: Totals) -> Legacy {
        let exact =
            |durations_ns: Vec<u64>| -> Option<Latency> { Series::exact(durations_ns).latency() };
        let row =
            |(function, [non_negative, negative]): (Option<FunctionId>, [Vec<u64>; 2])| LegacyRow {
                function: function.map(|function| function as usize),
                classes: [[&non_negative[..], &negative].concat(), non_negative, negative]
                    .map(exact),
            };
        Legacy {
            valid_ns: self.span_ns.map_or(0, |(first, last)| last - first),
            top_level,
            rows: self.durations_ns.into_iter().map(row).collect(),
            switches: self.switches,
        }
    }
}
