//! Finds the part of a stack that lies below a traced function.
//!
//! That is plain where the stack shows the function. After a tail call it does not: the callee has taken its
//! frame. The function's other stacks then tell where that frame was.

use std::{cell::OnceCell, collections::BTreeSet};

use crate::{
    analysis::{Detail, Function, Profile, Sampling},
    event::{FunctionKind, Symbol},
};

pub(super) struct Below<'a> {
    /// With the samples and the waits in its calls. `None` stands for whole stacks.
    function: Option<(&'a Function, &'a Detail, &'a Sampling)>,
    surroundings: OnceCell<Surroundings<'a>>,
}

/// What the stacks in a function's calls say about the frames around it.
struct Surroundings<'a> {
    /// Those that were seen to call it.
    callers: BTreeSet<&'a str>,
    /// The stacks that lack the function all begin with the same outer frames. The innermost of those that
    /// belongs to the program is taken for the callee of the tail call. This many frames lie above it.
    shared_frames: usize,
}

impl<'a> Below<'a> {
    pub(super) fn nothing() -> Self {
        Self { function: None, surroundings: OnceCell::new() }
    }

    pub(super) fn function(profile: &'a Profile, index: usize, own: &'a Detail) -> Self {
        let function = Some((&profile.functions[index], own, &profile.sampling));
        Self { function, surroundings: OnceCell::new() }
    }

    /// Takes a stack leaf first, and gives the frames below the function from the outermost.
    pub(super) fn frames<'s>(
        &self,
        stack: impl Iterator<Item = &'s Symbol>,
    ) -> impl Iterator<Item = &'s Symbol> {
        let mut frames = Vec::from_iter(stack);
        frames.truncate(self.count(&frames));
        frames.into_iter().rev()
    }

    fn count(&self, frames: &[&Symbol]) -> usize {
        let Some((function, own, sampling)) = self.function else { return frames.len() };
        if let Some(at) = frames.iter().position(|symbol| symbol.name == function.name) {
            return at;
        }
        // Nothing says which of the user's frames are below anything else, and Go makes no tail calls.
        let least = frames.iter().take_while(|symbol| symbol.is_kernel).count().max(1);
        if function.kind != FunctionKind::User || function.is_go {
            return least;
        }
        let around = self.surroundings.get_or_init(|| Surroundings::of(function, own, sampling));
        let caller = frames.iter().position(|symbol| around.callers.contains(&*symbol.name));
        caller.unwrap_or(frames.len().saturating_sub(around.shared_frames).max(least))
    }
}

impl<'a> Surroundings<'a> {
    fn of(function: &Function, own: &Detail, sampling: &'a Sampling) -> Self {
        let waits = own.wait_stacks.iter().map(|(_, stack, _)| stack);
        let mut callers = BTreeSet::new();
        let mut shared: Option<Vec<&Symbol>> = None;
        for stack in own.samples.keys().copied().chain(waits) {
            let mut frames = Vec::from_iter(sampling.frames(stack).map(|(symbol, _)| symbol));
            frames.reverse();
            match frames.iter().position(|symbol| symbol.name == function.name) {
                Some(at) => callers.extend(frames[..at].last().map(|caller| &*caller.name)),
                None if sampling.is_probe_cost(stack) => {}
                None => {
                    let earlier = shared.as_ref().unwrap_or(&frames);
                    let same = earlier.iter().zip(&frames).take_while(|(a, b)| a.name == b.name);
                    frames.truncate(same.count());
                    shared = Some(frames);
                }
            }
        }
        let shared_frames = shared.unwrap_or_default().iter().rposition(|it| it.is_own());
        Self { callers, shared_frames: shared_frames.unwrap_or(0) }
    }
}
