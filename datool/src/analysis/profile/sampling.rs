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

/// No trace takes more; a forged stack must not make a tree of any depth.
const MAX_FRAMES: usize = 1024;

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

/// A function in a stack, which may be an inlined one, and its source line.
pub(crate) type Located<'a> = (&'a Symbol, Option<&'a str>);

/// Those at one address, innermost first, with their lines.
type Functions = Vec<(Symbol, Option<String>)>;

#[derive(Debug, Default)]
pub(crate) struct Sampling {
    /// `None` if the trace was not asked for samples.
    pub(crate) hz: Option<u32>,
    /// `None` if it was not asked for the stacks of waits.
    pub(crate) waits: Option<WaitSource>,
    symbols: Vec<Symbol>,
    stacks: Vec<Stack>,
    /// By stack.
    is_probe_cost: Vec<bool>,
    /// By symbol and offset.
    sources: FxHashMap<(u32, u32), Functions>,
    objects: Vec<WaitObject>,
}

impl Sampling {
    pub(in crate::analysis) fn note(&mut self, note: &Note) {
        match note {
            Note::Sources(sources) => (self.hz, self.waits) = (sources.sample_hz, sources.waits),
            Note::Coverage { change: CoverageChange::Waits(waits), .. } if self.waits.is_some() => {
                self.waits = Some(*waits);
            }
            Note::Symbol(symbol) => self.symbols.push(symbol.clone()),
            Note::Stack(stack) => {
                let mut known =
                    stack.symbols.iter().filter_map(|it| self.symbols.get(*it as usize));
                self.is_probe_cost.push(known.any(is_probe_code));
                self.stacks.push(stack.clone());
            }
            Note::Source { symbol, offset_bytes, functions } => {
                self.add_source((*symbol, *offset_bytes), functions);
            }
            Note::WaitObject(object) => self.objects.push(object.clone()),
            _ => {}
        }
    }

    /// The outermost function keeps the name of its symbol, if it has one.
    fn add_source(&mut self, place: (u32, u32), functions: &[SourceFunction]) -> Option<()> {
        let (outer, last) = (self.symbols.get(place.0 as usize)?, functions.len().checked_sub(1)?);
        let locate = |(index, SourceFunction { name, line }): (usize, &SourceFunction)| {
            let name = name.as_ref().filter(|_| index < last || outer.linker_name.is_none());
            (Symbol { name: name.unwrap_or(&outer.name).clone(), ..outer.clone() }, line.clone())
        };
        // An inlined function whose name is lost is left out, or it would pass for the outer one.
        let known =
            functions.iter().enumerate().filter(|(at, it)| *at == last || it.name.is_some());
        self.sources.insert(place, known.take(MAX_FRAMES).map(locate).collect());
        None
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

    /// Whether it reaches its thread's start; `None` if the recording does not say.
    pub(crate) fn is_whole(&self, sample: Sample) -> Option<bool> {
        self.stacks.get(sample.stack as usize)?.is_whole
    }

    /// Each frame's symbol and offset, leaf first.
    fn places(&self, sample: Sample) -> impl Iterator<Item = (u32, u32)> {
        self.stacks.get(sample.stack as usize).into_iter().flat_map(move |stack| {
            let offsets = stack.offsets_bytes.iter().copied().skip(1).chain(std::iter::repeat(0));
            let offsets = [sample.offset_bytes].into_iter().chain(offsets);
            stack.symbols.iter().copied().zip(offsets).take(MAX_FRAMES)
        })
    }

    /// Those of the user's frames, which tell one line of a function from another.
    pub(crate) fn user_places(&self, sample: Sample) -> impl Iterator<Item = (u32, u32)> {
        let is_kernel = |(symbol, _): &(u32, u32)| {
            self.symbols.get(*symbol as usize).is_some_and(|symbol| symbol.is_kernel)
        };
        self.places(sample).skip_while(is_kernel)
    }

    /// Leaf first, with the inlined functions in their places.
    pub(crate) fn frames(&self, sample: Sample) -> impl Iterator<Item = Located<'_>> {
        self.frames_above(sample, 0)
    }

    /// The same without so many of the innermost real frames.
    pub(crate) fn frames_above(
        &self,
        sample: Sample,
        skipped: usize,
    ) -> impl Iterator<Item = Located<'_>> {
        let at = |place: (u32, u32)| {
            let source = self.sources.get(&place);
            let plain = self.symbols.get(place.0 as usize).filter(|_| source.is_none());
            let located =
                source.into_iter().flatten().map(|(symbol, line)| (symbol, line.as_deref()));
            located.chain(plain.map(|symbol| (symbol, None)))
        };
        self.places(sample).skip(skipped).flat_map(at).take(MAX_FRAMES)
    }

    pub(crate) fn is_probe_cost(&self, sample: Sample) -> bool {
        self.is_probe_cost.get(sample.stack as usize) == Some(&true)
    }

    /// As people see it: what the probes cost is one frame.
    pub(crate) fn shown_stack(&self, sample: Sample) -> impl Iterator<Item = &Symbol> {
        let is_cost = self.is_probe_cost(sample);
        self.frames(sample)
            .map(|(symbol, _)| symbol)
            .filter(move |_| !is_cost)
            .chain(is_cost.then(|| &*PROBE_COST))
    }

    /// The real frames, leaf first.
    pub(crate) fn stack(&self, sample: Sample) -> impl Iterator<Item = &Symbol> {
        self.places(sample).filter_map(|place| match self.sources.get(&place) {
            Some(functions) => functions.last().map(|(symbol, _)| symbol),
            None => self.symbols.get(place.0 as usize),
        })
    }

    /// Whether a trace of the waker with this stack could say more. One of a kernel thread cannot, and
    /// datool is not the user's to look into.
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

    /// Sums by the shown leaf's name and module, most first.
    pub(crate) fn by_leaf(&self, samples: &BTreeMap<Sample, u64>) -> Vec<(&Symbol, u64)> {
        let mut leaves: BTreeMap<(&str, &str), (&Symbol, u64)> = BTreeMap::new();
        for (sample, count) in samples {
            let cost = self.is_probe_cost(*sample).then(|| &*PROBE_COST);
            if let Some(leaf) = cost.or_else(|| self.leaf(*sample)) {
                leaves.entry((&leaf.name, &leaf.module)).or_insert((leaf, 0)).1 += count;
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
        let is_worth_it = |(name, is_kernel): (&str, bool)| {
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
        assert_eq!(wakers.map(is_worth_it), [true, false, false]);
    }
}
