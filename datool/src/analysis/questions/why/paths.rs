//! Cuts a stack down to its path: the subject, and then the user's frames inside it.

use std::{rc::Rc, sync::LazyLock};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Located, Sampling},
    event::{Sample, Symbol},
};

/// Stands between the subject and the frames of a stack that does not reach it.
static GAP: LazyLock<Symbol> =
    LazyLock::new(|| Symbol { name: Symbol::GAP.into(), ..Symbol::default() });

pub(super) struct Path<'a> {
    /// Outermost first, with inlined functions and source lines.
    pub(super) frames: Vec<Located<'a>>,
    /// How many of the stack's user frames lie outside the subject's callees.
    pub(super) outer_frames: usize,
}

impl<'a> Path<'a> {
    pub(super) fn is_cut(&self) -> bool {
        self.name(1) == Some(Symbol::GAP)
    }

    pub(super) fn names_after_gap(&self) -> Vec<&'a str> {
        self.frames.iter().skip(2).map(|(symbol, _)| &*symbol.name).collect()
    }

    pub(super) fn leaf_name(&self) -> &'a str {
        self.frames.last().map_or("", |(symbol, _)| &symbol.name)
    }

    pub(super) fn ends_with(&self, names: &[&str]) -> bool {
        let start = self.frames.len().saturating_sub(names.len());
        self.names().skip(start).eq(names.iter().copied())
    }

    pub(super) fn name(&self, depth: usize) -> Option<&str> {
        self.frames.get(depth).map(|(symbol, _)| &*symbol.name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.frames.iter().map(|(symbol, _)| &*symbol.name)
    }
}

pub(super) struct Paths<'a> {
    subject: &'a Symbol,
    sampling: &'a Sampling,
    /// The frames around the subject, outermost first.
    callers: Vec<Located<'a>>,
    known: FxHashMap<Sample, Rc<Path<'a>>>,
}

impl<'a> Paths<'a> {
    /// `stacks` are those that were taken inside the subject's calls.
    pub(super) fn new(
        subject: &'a Symbol,
        sampling: &'a Sampling,
        stacks: impl Iterator<Item = Sample>,
    ) -> Self {
        let mut paths =
            Self { subject, sampling, callers: Vec::new(), known: FxHashMap::default() };
        paths.callers = paths.find_callers(stacks);
        paths
    }

    /// If no stack shows the subject, its callers end before the innermost of the program's frames that all
    /// stacks have in common.
    fn find_callers(&self, stacks: impl Iterator<Item = Sample>) -> Vec<Located<'a>> {
        let mut common: Option<Vec<Located<'a>>> = None;
        for stack in stacks {
            let mut frames = self.user_frames(stack);
            if let Some(depth) = self.depth_of_subject(&frames) {
                frames.truncate(depth);
                return frames;
            }
            if let Some(earlier) = &common {
                frames.truncate(common_length(earlier, &frames));
            }
            common = Some(frames);
        }
        let mut common = common.unwrap_or_default();
        common.truncate(common.iter().rposition(|(symbol, _)| symbol.is_own()).unwrap_or(0));
        common
    }

    pub(super) fn of(&mut self, stack: Sample) -> Rc<Path<'a>> {
        if let Some(path) = self.known.get(&stack) {
            return Rc::clone(path);
        }
        let path = Rc::new(self.cut(stack));
        self.known.insert(stack, Rc::clone(&path));
        path
    }

    fn cut(&self, stack: Sample) -> Path<'a> {
        let mut frames = self.user_frames(stack);
        if let Some(depth) = self.depth_of_subject(&frames) {
            return Path { frames: frames.split_off(depth), outer_frames: depth + 1 };
        }
        // A stack lacks the subject if that is a region, or has made a tail call.
        let outer_frames = common_length(&frames, &self.callers);
        let is_cut = outer_frames == 0 && self.sampling.is_whole(stack) == Some(false);
        let gap = is_cut.then(|| (&*GAP, None));
        frames.splice(..outer_frames, [(self.subject, None)].into_iter().chain(gap));
        Path { frames, outer_frames }
    }

    fn depth_of_subject(&self, frames: &[Located<'_>]) -> Option<usize> {
        frames.iter().position(|(symbol, _)| symbol.site_name() == self.subject.name)
    }

    /// Outermost first.
    fn user_frames(&self, stack: Sample) -> Vec<Located<'a>> {
        let mut frames =
            Vec::from_iter(self.sampling.frames(stack).filter(|(symbol, _)| !symbol.is_kernel));
        frames.reverse();
        frames
    }
}

/// How many outer frames two stacks have in common.
fn common_length(a: &[Located<'_>], b: &[Located<'_>]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a.0.name == b.0.name).count()
}
