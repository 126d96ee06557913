//! The figures that only da-tool's formats show. They are exact and by thread, so unlike the
//! rest of a profile they grow with the trace, and are kept only on request.

use rustc_hash::FxHashMap;

use super::{functions::FunctionId, series::Series};
use crate::analysis::{Legacy, LegacyRow, Switch, Totals};

#[derive(Default)]
pub(in crate::analysis) struct DaToolFigures {
    /// The start of the thread's first counted call or wait, and the end of its last.
    extent_ns: Option<(u64, u64)>,
    /// By function, the durations of the calls that did not fail and of those that did. The key
    /// `None` has the waits.
    durations_ns: FxHashMap<Option<FunctionId>, [Vec<u64>; 2]>,
    pub(in crate::analysis) switches: Vec<Switch>,
}

impl DaToolFigures {
    /// Widens the thread's valid time so that it includes this stretch.
    pub(in crate::analysis) fn cover(&mut self, start_ns: u64, duration_ns: u64) {
        let (first, last) = self.extent_ns.unwrap_or((start_ns, start_ns));
        self.extent_ns = Some((first.min(start_ns), last.max(start_ns + duration_ns)));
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
        let mut rows = Vec::with_capacity(self.durations_ns.len());
        for (function, [non_negative, negative]) in self.durations_ns {
            let all = [&non_negative[..], &negative].concat();
            rows.push(LegacyRow {
                function: function.map(|function| function as usize),
                classes: [all, non_negative, negative].map(|class| Series::exact(class).latency()),
            });
        }
        Legacy {
            valid_ns: self.extent_ns.map_or(0, |(first, last)| last - first),
            top_level,
            rows,
            switches: self.switches,
        }
    }
}
