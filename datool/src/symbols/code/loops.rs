//! Finds the functions that are called in a loop, and so may be called very often in a moment.

use std::collections::BTreeSet;

use super::{Flow, decode};
use crate::symbols::elf::Elf;

/// Their addresses. Only direct calls are seen, and it takes a sweep over the whole file.
pub(in crate::symbols) fn called_in_loops(file: &Elf) -> BTreeSet<u64> {
    let symbols = file.table().symbols.iter().map(|symbol| symbol.address);
    let starts = BTreeSet::from_iter(symbols.chain(file.frames().starts()));
    let mut callees = BTreeSet::new();
    for caller in starts.into_iter().filter_map(|start| file.extent_of(start)) {
        // Going backwards: the lowest address to which a later instruction of the caller leads.
        let mut loop_start = caller.end;
        for instruction in decode(file, caller.clone()).unwrap_or_default().iter().rev() {
            match instruction.flow {
                Flow::Jump(to) | Flow::Branch(to, _) if caller.contains(&to) => {
                    loop_start = loop_start.min(to);
                }
                Flow::Call(Some(callee)) if loop_start <= instruction.address => {
                    callees.insert(callee);
                }
                _ => {}
            }
        }
    }
    callees
}
