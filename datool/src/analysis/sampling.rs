//! The symbols and stacks that samples refer to.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::event::{Sample, Symbol};

#[derive(Debug, Default)]
pub(crate) struct Sampling {
    /// `None` if the trace took no samples.
    pub(crate) hz: Option<u32>,
    pub(super) symbols: Vec<Symbol>,
    stacks: Vec<Vec<u32>>,
}

impl Sampling {
    pub(super) fn add_stack(&mut self, symbols: &[u32]) {
        // No trace takes more; a forged stack must not make a tree of any depth.
        const MAX_FRAMES: usize = 256;
        self.stacks.push(symbols[..symbols.len().min(MAX_FRAMES)].into());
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

    /// Sums by the leaf's name and module, most first.
    pub(crate) fn by_leaf(&self, samples: &BTreeMap<Sample, u64>) -> Vec<(&Symbol, u64)> {
        let mut leaves: BTreeMap<(&str, &str), (&Symbol, u64)> = BTreeMap::new();
        for (sample, count) in samples {
            if let Some(leaf) = self.leaf(*sample) {
                leaves.entry((&leaf.name, &leaf.module)).or_insert((leaf, 0)).1 += count;
            }
        }
        let mut leaves: Vec<_> = leaves.into_values().collect();
        leaves.sort_by_key(|(_, count)| Reverse(*count));
        leaves
    }
}
