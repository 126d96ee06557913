//! The figures of the last few seconds of a running trace.
//!
//! Calls pair as in any analysis. At each refresh, all that has been counted is taken out of the
//! sums as a *slice*, and a snapshot merges the last slices. A call counts wholly in the slice in
//! which it ends.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashSet;

use crate::{
    analysis::{
        Analyzer, Counts, Latency, Node, Options, Profile, Sampling, Thread, Wait, WaitSite, Waits,
        add_saturating, merge_nodes,
        totals::{
            functions::{Calls, FunctionTotals},
            summary,
            sums::Sums,
            tree::NodeId,
            wait_sites,
        },
    },
    event::{Event, EventKind, FunctionKind, Note, ReturnRule, Sample, Sink},
};

#[derive(Default)]
struct Slice {
    duration_ns: u64,
    /// The slice's figures, with one thread that stands for all.
    sums: Sums,
    samples: BTreeMap<Sample, u64>,
}

/// One function's figures in a snapshot. Those that include callees count only the function's
/// outermost frames, so that recursion counts once.
#[derive(Clone, Debug)]
pub(crate) struct RecentFunction {
    pub(crate) name: String,
    pub(crate) kind: FunctionKind,
    pub(crate) latency: Option<Latency>,
    pub(crate) failed: u64,
    pub(crate) incomplete: u64,
    /// The time in which the thread's state is unknown, callees included.
    pub(crate) unknown_ns: u64,
    pub(crate) total_ns: u64,
    /// The time off the CPU, callees included.
    pub(crate) off_cpu_ns: u64,
    /// What the counters counted, callees included.
    pub(crate) counts: Counts,
    pub(crate) self_ns: u64,
    /// The waits outside traced callees.
    pub(crate) own_waits: Waits,
    pub(crate) return_rule: ReturnRule,
}

impl RecentFunction {
    /// The times that come from the call tree are left at zero.
    fn new(totals: &FunctionTotals, calls: &Calls) -> Self {
        let latency = calls.latency();
        // A span or a request is in no tree, so its total comes from its durations.
        let total_ns = match latency {
            Some(latency) if totals.kind.crosses_threads() => latency.sum_ns,
            _ => 0,
        };
        Self {
            name: totals.name.clone(),
            kind: totals.kind,
            latency,
            failed: calls.failed.calls(),
            incomplete: calls.incomplete.values().sum(),
            unknown_ns: 0,
            total_ns,
            off_cpu_ns: 0,
            counts: Counts::default(),
            self_ns: 0,
            own_waits: Waits::default(),
            return_rule: totals.return_rule,
        }
    }
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) duration_ns: u64,
    pub(crate) functions: Vec<RecentFunction>,
    /// The call tree of all threads together. A call that is still open has a node without figures.
    pub(crate) tree: Vec<Node>,
    pub(crate) counters: Vec<String>,
    /// Each sampled leaf, named with its usual callers, and its count. `None` if the trace takes no
    /// samples.
    pub(crate) samples: Option<Vec<(String, u64)>>,
    /// The sites of long waits, each with its description. `None` if the trace has no stacks of
    /// waits.
    pub(crate) waits: Option<Vec<(String, WaitSite)>>,
}

pub(crate) struct Recent {
    analyzer: Analyzer,
    /// The slices in the window, oldest first.
    slices: VecDeque<Slice>,
    /// The calls and long waits of all slices so far, for the profile at the end.
    past: Sums,
    /// The samples of the slice that has not ended yet.
    samples: BTreeMap<Sample, u64>,
}

impl Recent {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            analyzer: Analyzer::new(options),
            slices: VecDeque::new(),
            past: Sums::default(),
            samples: BTreeMap::new(),
        }
    }

    /// Says that all events up to this moment have come.
    pub(crate) fn pass_time(&mut self, settled_ns: u64) {
        self.analyzer.pass_time(settled_ns);
    }

    /// Ends a slice of this length, and forgets those that the window no longer needs.
    pub(crate) fn end_slice(&mut self, duration_ns: u64, window_ns: u64) {
        let open: FxHashSet<NodeId> = self.analyzer.open_nodes().collect();
        let is_busy = |id, node: &Node| {
            node.totals.calls + node.totals.incomplete > 0
                || !node.children.is_empty()
                || open.contains(&id)
        };
        let aggregator = &mut self.analyzer.aggregator;
        let mut sums = Sums {
            calls: aggregator.functions.take_calls(),
            waits: std::mem::take(&mut aggregator.long_waits),
            ..Sums::default()
        };
        self.past.merge(sums.clone());
        let roots = aggregator.tree.roots();
        let tree = roots.flat_map(|root| aggregator.tree.nodes_under(root, &is_busy)).collect();
        aggregator.tree.set_figures_aside();
        sums.threads.push(Thread { tree: merge_nodes(tree), ..Thread::default() });
        self.slices.push_back(Slice {
            duration_ns,
            sums,
            samples: std::mem::take(&mut self.samples),
        });
        // Half a slice of slack, since slices are never quite as long as they were meant to be.
        while self.slices.len() > 1
            && self.duration_ns() > window_ns.saturating_add(duration_ns / 2)
        {
            self.slices.pop_front();
        }
    }

    /// Makes the profile of the whole trace.
    pub(crate) fn finish(mut self) -> Profile {
        self.analyzer.aggregator.tree.restore_figures();
        let (facts, mut sums) = self.analyzer.into_sums();
        sums.merge(self.past);
        summary::profile(facts, sums)
    }

    fn duration_ns(&self) -> u64 {
        self.slices.iter().map(|slice| slice.duration_ns).sum()
    }

    /// Merges the slices in the window. `describe` puts a wait into words, given the stacks and the
    /// names of threads.
    pub(crate) fn snapshot(
        &self,
        describe: impl Fn(&WaitSite, &Sampling, &BTreeMap<u32, String>) -> String,
    ) -> Snapshot {
        let mut window = Sums::default();
        let mut samples: BTreeMap<Sample, u64> = BTreeMap::new();
        for slice in &self.slices {
            window.merge(slice.sums.clone());
            for (sample, count) in &slice.samples {
                *samples.entry(*sample).or_default() += count;
            }
        }

        let mut functions = Vec::new();
        for (id, totals) in (0..).zip(&self.analyzer.aggregator.functions.totals) {
            let calls = window.calls.remove(&id).unwrap_or_default();
            functions.push(RecentFunction::new(totals, &calls));
        }
        let tree = merge_nodes(window.threads.into_iter().flat_map(|thread| thread.tree).collect());
        add_times(&tree, &mut functions, &mut Vec::new());

        let overview = &self.analyzer.overview;
        let sampling = &overview.sampling;
        let waits = || {
            let sites = wait_sites::of(&window.waits, sampling).sites.into_iter();
            sites.map(|site| (describe(&site, sampling, &overview.peer_names), site)).collect()
        };
        Snapshot {
            waits: sampling.waits.map(|_| waits()),
            duration_ns: self.duration_ns(),
            functions,
            tree,
            counters: overview.counters.clone(),
            samples: sampling.hz.map(|_| leaves(&samples, sampling)),
        }
    }
}

/// Counts the samples by leaf. Each leaf's name is followed by the callers that it has in its most
/// frequent sample.
fn leaves(samples: &BTreeMap<Sample, u64>, sampling: &Sampling) -> Vec<(String, u64)> {
    const SHOWN_CALLERS: usize = 6;
    let mut usual: BTreeMap<&str, (u64, Sample)> = BTreeMap::new();
    for (sample, count) in samples.iter().filter(|(sample, _)| !sampling.is_probe_cost(**sample)) {
        if let Some(leaf) = sampling.leaf(*sample) {
            let best = usual.entry(&leaf.name).or_insert((*count, *sample));
            *best = (*count, *sample).max(*best);
        }
    }
    let with_callers = |name: &str| {
        let mut text = name.to_owned();
        if let Some((_, sample)) = usual.get(name) {
            for (caller, _) in sampling.frames_above(*sample, 1).take(SHOWN_CALLERS) {
                text += " < ";
                text += &caller.name;
            }
        }
        text
    };
    sampling
        .by_leaf(samples)
        .into_iter()
        .map(|(leaf, count)| (with_callers(&leaf.name), count))
        .collect()
}

/// Adds the figures of a tree to its functions.
///
/// `around` holds the functions of the nodes above, so that recursion counts once. A node without
/// time, such as that of a call that is still open, is not put there: the calls inside it must
/// count.
fn add_times(nodes: &[Node], functions: &mut [RecentFunction], around: &mut Vec<usize>) {
    for node in nodes {
        let function = &mut functions[node.function];
        let depth = around.len();
        add_saturating(&mut function.self_ns, node.totals.self_ns);
        function.own_waits.add(&node.own.waits);
        if node.totals.total_ns > 0 && !around.contains(&node.function) {
            add_saturating(&mut function.total_ns, node.totals.total_ns);
            add_saturating(&mut function.off_cpu_ns, node.totals.off_cpu_ns);
            add_saturating(&mut function.unknown_ns, node.waits.ns(Wait::Unknown));
            function.counts.add(&node.counts);
            around.push(node.function);
        }
        add_times(&node.children, functions, around);
        around.truncate(depth);
    }
}

impl Sink for Recent {
    fn note(&mut self, note: &Note) {
        self.analyzer.note(note);
    }

    fn events(&mut self, events: &[Event]) {
        self.analyzer.events(events);
        if self.analyzer.overview.sampling.hz.is_none() {
            return;
        }
        for event in events {
            if let EventKind::Sample(sample) = event.kind {
                *self.samples.entry(sample).or_default() += 1;
            }
        }
    }
}
