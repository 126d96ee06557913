//! Finds the functions that can call themselves through direct calls and jumps.

use std::collections::{HashMap, HashSet};

use super::{Flow, decode};
use crate::symbols::elf::Elf;

/// Tarjan's algorithm, over only as much of a file as the questions reach.
#[derive(Default)]
pub(in crate::symbols) struct CallGraph {
    /// The order of discovery of each function whose component is still open.
    open_order: HashMap<u64, usize>,
    open: Vec<u64>,
    seen: HashSet<u64>,
    recursive: HashSet<u64>,
}

struct Visit {
    function: u64,
    order: usize,
    /// The earliest open function that it can reach.
    lowest: usize,
    callees: Vec<u64>,
}

impl CallGraph {
    pub(in crate::symbols) fn is_recursive(&mut self, elf: &Elf, function: u64) -> bool {
        let mut path = Vec::new();
        if !self.seen.contains(&function) {
            path.push(self.discover(elf, function));
        }
        while let Some(visit) = path.last_mut() {
            match visit.callees.pop() {
                Some(callee) if !self.seen.contains(&callee) => {
                    path.push(self.discover(elf, callee))
                }
                Some(callee) => {
                    let order = self.open_order.get(&callee);
                    visit.lowest = order.map_or(visit.lowest, |order| visit.lowest.min(*order));
                    if callee == visit.function {
                        self.recursive.insert(callee);
                    }
                }
                None => {
                    let Visit { order, lowest, .. } = *visit;
                    path.pop();
                    match path.last_mut() {
                        Some(caller) if lowest < order => caller.lowest = caller.lowest.min(lowest),
                        _ => self.close_component(order),
                    }
                }
            }
        }
        // A library calls its own exports through stubs, where no edge is seen.
        self.recursive.contains(&function) || elf.self_imports().contains(&function)
    }

    fn discover(&mut self, elf: &Elf, function: u64) -> Visit {
        let order = self.open.len();
        self.seen.insert(function);
        self.open.push(function);
        self.open_order.insert(function, order);
        Visit { function, order, lowest: order, callees: callees(elf, function) }
    }

    fn close_component(&mut self, order: usize) {
        let component = self.open.split_off(order);
        for function in &component {
            self.open_order.remove(function);
        }
        if component.len() > 1 {
            self.recursive.extend(component);
        }
    }
}

fn callees(elf: &Elf, function: u64) -> Vec<u64> {
    // A cold piece that jumps back into its function is no recursion.
    let body = super::Body::decode(elf, function);
    let own;
    let instructions: Vec<_> = match &body {
        Ok(body) => body.instructions().collect(),
        Err(_) => {
            own = elf.extent_of(function).and_then(|extent| decode(elf, extent).ok());
            own.iter().flatten().collect()
        }
    };
    let is_inner =
        |target: u64| target != function && body.as_ref().is_ok_and(|body| body.holds(target));
    instructions
        .into_iter()
        .filter_map(|instruction| match instruction.flow {
            Flow::Call(target) => target,
            Flow::Jump(target) | Flow::Branch(target, _) => {
                Some(target).filter(|target| !is_inner(*target))
            }
            _ => None,
        })
        .filter(|target| !elf.is_stub(*target))
        .collect()
}
