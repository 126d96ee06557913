//! The symbols and stacks that samples and waits refer to.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use rustc_hash::FxHashMap;

use crate::event::{
    CoverageChange, Note, Sample, SourceFunction, Stack, Symbol, WaitObject, WaitSource,
};

/// The most frames that are read of a stack. No real trace takes more, and a forged stack must not
/// make a tree of unbounded depth.
const MAX_FRAMES: usize = 1024;

/// Stands for the whole stack of a sample that found the CPU serving a probe.
static PROBE_COST: LazyLock<Symbol> =
    LazyLock::new(|| Symbol { name: "[cost of probes]".into(), ..Symbol::default() });

/// Prefixes of the names of the kernel functions that handle a probe's trap or enter its program.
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

/// A function in a stack, which may be an inlined one, and its source line.
pub(crate) type Located<'a> = (&'a Symbol, Option<&'a str>);

/// A code address, as the number of its symbol and an offset in bytes from that symbol.
pub(crate) type Address = (u32, u32);

/// The functions at one address, inlined ones included, innermost first and with their source lines.
type SourceFrames = Vec<(Symbol, Option<String>)>;

#[derive(Debug, Default)]
pub(crate) struct Sampling {
    /// The rate of samples; `None` if the trace was not asked for any.
    pub(crate) hz: Option<u32>,
    /// Which waits get a stack; `None` if the trace was not asked for the stacks of waits.
    pub(crate) waits: Option<WaitSource>,
    symbols: Vec<Symbol>,
    stacks: Vec<Stack>,
    /// For each stack, whether it shows the CPU serving a probe.
    is_probe_cost: Vec<bool>,
    /// What the debug information says of each address that was looked up.
    sources: FxHashMap<Address, SourceFrames>,
    objects: Vec<WaitObject>,
    /// By a thread's id and the kernel's name for it.
    thread_names: FxHashMap<(u32, String), String>,
}

impl Sampling {
    pub(in crate::analysis) fn note(&mut self, note: &Note) {
        match note {
            Note::Sources(sources) => {
                self.hz = sources.sample_hz;
                self.waits = sources.waits;
            }
            Note::Coverage { change: CoverageChange::Waits(waits), .. } if self.waits.is_some() => {
                self.waits = Some(*waits);
            }
            Note::Symbol(symbol) => self.symbols.push(symbol.clone()),
            Note::Stack(stack) => {
                let mut known =
                    stack.symbols.iter().filter_map(|id| self.symbols.get(*id as usize));
                self.is_probe_cost.push(known.any(is_probe_code));
                self.stacks.push(stack.clone());
            }
            Note::Source { symbol, offset_bytes, functions } => {
                self.add_source((*symbol, *offset_bytes), functions);
            }
            Note::WaitObject(object) => self.objects.push(object.clone()),
            Note::ThreadName { tid, comm, name } => {
                self.thread_names.insert((*tid, comm.clone()), name.clone());
            }
            _ => {}
        }
    }

    /// Keeps the functions at an address, which come innermost first. The outermost function keeps
    /// the name of its symbol, if that has one from the linker.
    fn add_source(&mut self, address: Address, functions: &[SourceFunction]) {
        let Some(outer) = self.symbols.get(address.0 as usize) else { return };
        let Some(last) = functions.len().checked_sub(1) else { return };
        let locate = |(index, SourceFunction { name, line }): (usize, &SourceFunction)| {
            let name = match name {
                Some(name) if index < last || outer.linker_name.is_none() => name,
                _ => &outer.name,
            };
            (Symbol { name: name.clone(), ..outer.clone() }, line.clone())
        };
        // An inlined function whose name is lost is left out, or it would pass for the outer one.
        let known = functions
            .iter()
            .enumerate()
            .filter(|(index, function)| *index == last || function.name.is_some());
        self.sources.insert(address, known.take(MAX_FRAMES).map(locate).collect());
    }

    /// Replaces the kernel's name of a thread with its runtime's, if that is longer.
    pub(crate) fn complete_thread_name(&self, tid: u32, comm: &mut String) {
        if let Some(name) = self.thread_names.get(&(tid, comm.clone())) {
            comm.clone_from(name);
        }
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.hz.is_some() || self.waits.is_some()
    }

    /// The time that one sample stands for; zero if there are none.
    pub(crate) fn period_ns(&self) -> u64 {
        let hz = self.hz.or(self.waits.map(|waits| waits.sample_hz));
        hz.and_then(|hz| 1_000_000_000_u64.checked_div(hz.into())).unwrap_or(0)
    }

    pub(crate) fn object(&self, object: u32) -> Option<&WaitObject> {
        self.objects.get(object as usize)
    }

    /// Whether the sample's stack reaches its thread's start; `None` if the recording does not say.
    pub(crate) fn is_whole(&self, sample: Sample) -> Option<bool> {
        self.stacks.get(sample.stack as usize)?.is_whole
    }

    /// Each frame's address, leaf first.
    fn addresses(&self, sample: Sample) -> impl Iterator<Item = Address> {
        self.stacks.get(sample.stack as usize).into_iter().flat_map(move |stack| {
            let offsets = stack.offsets_bytes.iter().copied().skip(1).chain(std::iter::repeat(0));
            let offsets = [sample.offset_bytes].into_iter().chain(offsets);
            stack.symbols.iter().copied().zip(offsets).take(MAX_FRAMES)
        })
    }

    /// The addresses of the frames in user space, leaf first. Unlike symbols, they tell one line of
    /// a function from another.
    pub(crate) fn user_places(&self, sample: Sample) -> impl Iterator<Item = Address> {
        let is_kernel = |(symbol, _): &Address| {
            self.symbols.get(*symbol as usize).is_some_and(|symbol| symbol.is_kernel)
        };
        self.addresses(sample).skip_while(is_kernel)
    }

    /// The sample's frames, leaf first, with a frame for each inlined function too.
    pub(crate) fn frames(&self, sample: Sample) -> impl Iterator<Item = Located<'_>> {
        self.frames_above(sample, 0)
    }

    /// The frames of [`Self::frames`], without the `skipped` innermost real frames and the
    /// functions that are inlined in those.
    pub(crate) fn frames_above(
        &self,
        sample: Sample,
        skipped: usize,
    ) -> impl Iterator<Item = Located<'_>> {
        let frames_at = |address: Address| {
            let source = self.sources.get(&address);
            let with_lines =
                source.into_iter().flatten().map(|(symbol, line)| (symbol, line.as_deref()));
            // An address without debug information has only its symbol.
            let bare = self.symbols.get(address.0 as usize).filter(|_| source.is_none());
            with_lines.chain(bare.map(|symbol| (symbol, None)))
        };
        self.addresses(sample).skip(skipped).flat_map(frames_at).take(MAX_FRAMES)
    }

    pub(crate) fn is_probe_cost(&self, sample: Sample) -> bool {
        self.is_probe_cost.get(sample.stack as usize) == Some(&true)
    }

    /// The stack as reports show it. If the CPU was serving a probe, one frame stands for all of
    /// it.
    pub(crate) fn shown_stack(&self, sample: Sample) -> impl Iterator<Item = &Symbol> {
        let is_cost = self.is_probe_cost(sample);
        self.frames(sample)
            .map(|(symbol, _)| symbol)
            .filter(move |_| !is_cost)
            .chain(is_cost.then(|| &*PROBE_COST))
    }

    /// The real frames, leaf first and without inlined functions.
    pub(crate) fn stack(&self, sample: Sample) -> impl Iterator<Item = &Symbol> {
        self.addresses(sample).filter_map(|address| match self.sources.get(&address) {
            Some(functions) => functions.last().map(|(symbol, _)| symbol),
            None => self.symbols.get(address.0 as usize),
        })
    }

    /// Whether tracing the waker that has this stack could say more. Tracing a kernel thread
    /// cannot, and datool itself is not the user's to look into.
    pub(crate) fn is_worth_tracing(&self, waker: Sample) -> bool {
        self.stack(waker).any(|symbol| !symbol.is_kernel && symbol.name != Symbol::DATOOL)
    }

    pub(crate) fn leaf(&self, sample: Sample) -> Option<&Symbol> {
        self.stack(sample).next()
    }

    /// The files and kernel modules in which the CPU was found.
    pub(crate) fn modules(&self) -> BTreeSet<&str> {
        let leaves = self
            .stacks
            .iter()
            .filter_map(|stack| self.symbols.get(*stack.symbols.first()? as usize));
        leaves.map(|leaf| leaf.module.as_str()).collect()
    }

    /// Sums the samples by the name and module of their shown leaf, the most frequent leaf first.
    pub(crate) fn by_leaf(&self, samples: &BTreeMap<Sample, u64>) -> Vec<(&Symbol, u64)> {
        let mut leaves: BTreeMap<(&str, &str), (&Symbol, u64)> = BTreeMap::new();
        for (sample, count) in samples {
            let cost = self.is_probe_cost(*sample).then(|| &*PROBE_COST);
            if let Some(leaf) = cost.or_else(|| self.leaf(*sample)) {
                let (_, sum) = leaves.entry((&leaf.name, &leaf.module)).or_insert((leaf, 0));
                *sum += count;
            }
        }
        let mut leaves: Vec<_> = leaves.into_values().collect();
        leaves.sort_by_key(|(_, count)| Reverse(*count));
        leaves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_waker_in_the_users_own_code_is_worth_tracing() {
        let is_worth_tracing = |(name, is_kernel): (&str, bool)| {
            let mut sampling = Sampling::default();
            sampling.note(&Note::Symbol(Symbol {
                name: name.into(),
                is_kernel,
                ..Symbol::default()
            }));
            sampling.note(&Note::Stack(Stack { symbols: vec![0], ..Stack::default() }));
            sampling.is_worth_tracing(Sample { stack: 0, offset_bytes: 0 })
        };
        let wakers = [("unlock", false), ("worker_thread", true), (Symbol::DATOOL, false)];
        assert_eq!(wakers.map(is_worth_tracing), [true, false, false]);
    }
}
