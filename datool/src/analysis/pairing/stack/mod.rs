//! Pairs entries with exits on one stack: a thread's, a fiber's or a goroutine's.
//!
//! Either half of a call can be missing: events get lost, `longjmp` and exceptions skip returns, and a
//! trace begins and ends in the middle of calls.
//!
//! So halves pair only at the same stack position, and a frame is given up as soon as code runs above
//! it. A half without a partner is counted as incomplete and kept out of the percentiles: a duration
//! is never guessed.
//!
//! - `frame` is one open call, and says what a later event proves about it.
//! - `entries` and `exits` take the two halves of a call, and `regions` takes the markers of regions.
//! - `popping` ends a frame and hands the call to the aggregator.
//! - `pending` holds the waits, counts and samples that come between two call events.
//! - `unknown_caller` deals with the calls that were open before we looked.

mod entries;
mod exits;
mod frame;
mod pending;
mod popping;
mod regions;
mod unknown_caller;

use self::{
    frame::{Frame, Level},
    pending::Pending,
    unknown_caller::UnknownCaller,
};
use crate::analysis::{
    Detail, StackId, Values,
    totals::{
        aggregator::Aggregator,
        functions::FunctionId,
        tree::{MAX_TREE_DEPTH, NodeId},
    },
};

/// A stack's clocks at one moment.
#[derive(Clone, Copy)]
struct Moment {
    time_ns: u64,
    /// All the time that the stack has spent off the CPU so far.
    off_cpu_ns: u64,
}

/// The open calls of one stack.
///
/// A frame's *height* is the number of frames up to and including it. Height 0 stands for the code
/// outside all frames.
pub(in crate::analysis) struct Stack {
    /// The open calls, outermost first.
    frames: Vec<Frame>,
    /// Identifies the stack, and names the thread whose call tree gets its calls.
    pub(super) id: StackId,
    /// The root of that thread's call tree.
    root: NodeId,
    /// Present while the stack may hold calls whose entries were not seen.
    unknown_caller: Option<UnknownCaller>,
    /// The last moment at which all frames were known to be there.
    seen: Moment,
    /// What has happened since `seen`. It belongs to whichever frames the next call event leaves
    /// standing.
    pending: Option<Pending>,
    /// The waits, counts and samples directly in the open calls, sorted by the frame's height. Most
    /// calls have none.
    details: Vec<(usize, Detail)>,
    /// The values of the open calls, sorted by the frame's height. Kept only if intervals are wanted.
    values: Vec<(usize, Values)>,
}

impl Stack {
    /// Makes a stack that is known to be empty.
    pub(in crate::analysis) fn new(id: StackId, root: NodeId, time_ns: u64) -> Self {
        let seen = Moment { time_ns, off_cpu_ns: 0 };
        Self {
            frames: Vec::new(),
            id,
            root,
            unknown_caller: None,
            seen,
            pending: None,
            details: Vec::new(),
            values: Vec::new(),
        }
    }

    pub(in crate::analysis) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether a call is open that is neither a system call nor an interrupt.
    pub(in crate::analysis) fn is_in_function(&self) -> bool {
        self.frames.iter().any(|frame| matches!(frame.level, Level::User | Level::Kernel))
    }

    /// Whether `--under` lets what happens now count.
    pub(in crate::analysis) fn is_selected(&self, aggregator: &Aggregator) -> bool {
        !aggregator.has_focus
            || self.frames.last().is_some_and(|top| top.selected)
            || self.unknown_caller.as_ref().is_some_and(UnknownCaller::is_in_focus)
    }

    /// Whether a system call is open inside the innermost user frame.
    pub(in crate::analysis) fn is_in_syscall(&self) -> bool {
        let innermost_first = self.frames.iter().rev();
        let mut in_kernel = innermost_first.take_while(|frame| frame.level != Level::User);
        in_kernel.any(|frame| frame.level == Level::Syscall)
    }

    /// The functions of the open calls, outermost first, as deep as the call tree goes.
    pub(in crate::analysis) fn open_calls(&self) -> impl Iterator<Item = FunctionId> {
        self.frames.iter().take(MAX_TREE_DEPTH).map(|frame| frame.function)
    }

    /// The tree nodes of the open calls, outermost first.
    pub(in crate::analysis) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.frames.iter().take(MAX_TREE_DEPTH).map(|frame| frame.node)
    }

    /// Whether the outermost open call lies above this position.
    pub(in crate::analysis) fn reaches_above(&self, position: u64) -> bool {
        self.frames.first().is_some_and(|outermost| outermost.position > position)
    }

    /// The last time at which all frames were known to be there.
    pub(in crate::analysis) fn seen_ns(&self) -> u64 {
        self.seen.time_ns
    }

    /// Confirms that the frames on the stack lasted until now.
    #[inline(always)]
    pub(in crate::analysis) fn advance(&mut self, time_ns: u64, aggregator: &mut Aggregator) {
        if self.pending.is_some() {
            self.settle(time_ns, aggregator);
        }
        self.seen.time_ns = self.seen.time_ns.max(time_ns);
    }
}
