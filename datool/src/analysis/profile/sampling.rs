//! The symbols and stacks that samples refer to.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use crate::event::{Sample, Symbol};

/// Stands for the whole stack of a sample that found the CPU serving a probe.
static PROBE_COST: LazyLock<Symbol> =
    LazyLock::new(|| Symbol { name: "[cost of probes]".into(), ..Symbol::default() });

/// The starts of the kernel's names for the traps of probes, and for the ways into their programs.
const PROBE_CODE: [&str; 18] = [
    "asm_exc_int3",
    "asm_exc_debug",
    "exc_int3",
    "exc_debug",
    "noist_exc_debug",
    "el0_dbg",
    "el0_brk64",
    "el0_softstp",
    "do_debug_exception",
    "uprobe_notify_resume",
    "__x64_sys_uretprobe",
    "__do_sys_uretprobe",
    "bpf_trace_run",
    "__bpf_trace_",
    "__bpf_prog_enter",
    "__bpf_prog_exit",
    "kprobe_ftrace_handler",
    "kretprobe_dispatcher",
];

fn is_probe_code(symbol: &Symbol) -> bool {
    let is_named = || {
        PROBE_CODE.iter().any(|start| symbol.name.starts_with(start))
            || (symbol.name.starts_with("bpf_prog_") && symbol.name.ends_with("_datool_probe"))
    };
    if symbol.is_kernel { is_named() } else { symbol.module.starts_with("[uprobes") }
}

#[derive(Debug, Default)]
pub(crate) struct Sampling {
    /// `None` if the trace took no samples.
    pub(crate) hz: Option<u32>,
    pub(in crate::analysis) symbols: Vec<Symbol>,
    stacks: Vec<Vec<u32>>,
    /// By stack.
    is_probe_cost: Vec<bool>,
}

impl Sampling {
    pub(in crate::analysis) fn add_stack(&mut self, symbols: &[u32]) {
        // No trace takes more; a forged stack must not make a tree of any depth.
        const MAX_FRAMES: usize = 256;
        self.stacks.push(symbols[..symbols.len().min(MAX_FRAMES)].into());
        let mut known = symbols.iter().filter_map(|symbol| self.symbols.get(*symbol as usize));
        self.is_probe_cost.push(known.any(is_probe_code));
    }

    pub(crate) fn is_probe_cost(&self, sample: Sample) -> bool {
        self.is_probe_cost.get(sample.stack as usize) == Some(&true)
    }

    /// As people see it: what the probes cost is one frame.
    pub(crate) fn shown_stack(&self, sample: Sample) -> impl Iterator<Item = &Symbol> {
        let is_cost = self.is_probe_cost(sample);
        self.stack(sample).filter(move |_| !is_cost).chain(is_cost.then(|| &*PROBE_COST))
    }

    /// Leaf first.
    pub(crate) fn stack(&self, sample: Sample) -> impl DoubleEndedIterator<Item = &Symbol> {
        let symbols = self.stacks.get(sample.stack as usize).into_iter().flatten();
        symbols.filter_map(|symbol| self.symbols.get(*symbol as usize))
    }

    pub(crate) fn leaf(&self, sample: Sample) -> Option<&Symbol> {
        self.stack(sample).next()
    }

    /// The files and kernel modules in which the CPU was found.
    pub(crate) fn modules(&self) -> BTreeSet<&str> {
        let leaves =
            self.stacks.iter().filter_map(|stack| self.symbols.get(*stack.first()? as usize));
        leaves.map(|leaf| leaf.module.as_str()).collect()
    }

    /// Sums by the shown leaf's name and module, most first.
    pub(crate) fn by_leaf(&self, samples: &BTreeMap<Sample, u64>) -> Vec<(&Symbol, u64)> {
        let mut leaves: BTreeMap<(&str, &str), (&Symbol, u64)> = BTreeMap::new();
        for (sample, count) in samples {
            if let Some(leaf) = self.shown_stack(*sample).next() {
                leaves.entry((&leaf.name, &leaf.module)).or_insert((leaf, 0)).1 += count;
            }
        }
        let mut leaves: Vec<_> = leaves.into_values().collect();
        leaves.sort_by_key(|(_, count)| Reverse(*count));
        leaves
    }
}
