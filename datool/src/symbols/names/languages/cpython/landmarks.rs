//! Finds the evaluation loop and the garbage collector in an interpreter's file, which is often stripped.

use std::ops::Range;

use crate::symbols::{
    code::Body,
    elf::{Elf, Origin},
};

/// All addresses are as the file has them.
pub(super) struct Landmarks {
    /// A compiler splits the loop into a hot and a cold piece.
    evaluation_loop: Vec<Range<u64>>,
    /// The interpreter's private functions within two calls of `PyGC_Collect`. One of them does every collection.
    /// Others may have more uses, so these count only while the interpreter says that it collects.
    collector: Vec<Range<u64>>,
}

fn pieces_of(file: &Elf, function: u64) -> Vec<Range<u64>> {
    match Body::decode(file, function) {
        Ok(body) => body.extents().collect(),
        Err(_) => file.extent_of(function).into_iter().collect(),
    }
}

fn private_callees(file: &Elf, function: u64) -> Vec<u64> {
    let is_private = |callee: &u64| {
        !file.is_stub(*callee)
            && file.table().at(*callee).iter().all(|name| name.origin != Origin::Exported)
    };
    let Ok(body) = Body::decode(file, function) else { return Vec::new() };
    let mut callees = Vec::from_iter(body.callees().filter(is_private));
    callees.sort_unstable();
    callees.dedup();
    callees
}

impl Landmarks {
    /// Takes the addresses of `_PyEval_EvalFrameDefault` and `PyGC_Collect`.
    pub(super) fn find(file: &Elf, evaluate: u64, collect: u64) -> Self {
        /// More than any build has, so that a forged file takes no long search.
        const MAX_CALLEES: usize = 64;
        let mut near = private_callees(file, collect);
        near.truncate(MAX_CALLEES);
        let further = near.iter().flat_map(|callee| private_callees(file, *callee));
        let collector = near.iter().copied().chain(further).take(MAX_CALLEES);
        Self {
            evaluation_loop: pieces_of(file, evaluate),
            collector: collector.flat_map(|function| pieces_of(file, function)).collect(),
        }
    }

    pub(super) fn is_in_evaluation_loop(&self, address: u64) -> bool {
        self.evaluation_loop.iter().any(|piece| piece.contains(&address))
    }

    pub(super) fn is_in_collector(&self, address: u64) -> bool {
        self.collector.iter().any(|piece| piece.contains(&address))
    }
}
