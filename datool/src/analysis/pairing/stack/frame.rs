//! An open call, and what a later event proves about it.

use crate::{
    analysis::{
        Entry, Reason, StackId,
        totals::{
            aggregator::Times,
            functions::{FunctionId, SiteFacts},
            tree::NodeId,
        },
    },
    event::{Call, Context, FunctionKind, SiteId},
};

/// Code of one level can only run inside code of a lower one. Each has a stack of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    User,
    Syscall,
    Kernel,
    SoftIrq,
    HardIrq,
}

impl Level {
    #[inline]
    pub(super) fn of(site: SiteFacts, call: &Call) -> Self {
        match (site.kind, call.context) {
            (
                FunctionKind::User
                | FunctionKind::Region
                | FunctionKind::Span
                | FunctionKind::Event,
                _,
            ) => Self::User,
            (FunctionKind::Syscall, _) => Self::Syscall,
            (FunctionKind::Kernel, Context::Task) => Self::Kernel,
            (FunctionKind::Kernel, Context::SoftIrq) => Self::SoftIrq,
            (FunctionKind::Kernel, Context::HardIrq) => Self::HardIrq,
        }
    }

    /// Positions further apart than this are on different stacks, such as a signal handler's or
    /// an interrupt's, and say nothing about each other.
    fn stack_reach_bytes(self) -> u64 {
        if self <= Self::Syscall { 64 << 20 } else { 16 << 10 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) function: FunctionId,
    /// The code that it is running now, which a tail jump into a helper changes.
    pub(super) site: SiteId,
    pub(super) node: NodeId,
    pub(super) level: Level,
    pub(super) position: u64,
    pub(super) start_ns: u64,
    pub(super) off_cpu_at_start_ns: u64,
    pub(super) in_children: Times,
    pub(super) cost_ns: [u32; 2],
    /// How many of the frames up to this one have a return trampoline.
    pub(super) trampolines: u32,
    /// How many frames below it reached it by tail jumps, and so end when it ends.
    pub(super) chained: u8,
    /// It has just jumped to an entry, so the next one at its position is part of it.
    pub(super) continuing: bool,
    pub(super) has_trampoline: bool,
    pub(super) unseen_tail_calls: bool,
    /// It is running its split-off part, so another entry of that is a new call.
    pub(super) is_part: bool,
    /// A region may end anywhere, so its position only tells whether it has begun again.
    pub(super) is_region: bool,
    /// A region whose end came inside one of its callees.
    pub(super) has_ended: bool,
    pub(super) was_entered: bool,

    pub(super) selected: bool,
}

/// The kernel plants no trampoline while a thread has this many pending.
const MAX_TRAMPOLINES: u32 = 64;

impl Frame {
    /// Whether code that runs at this level and position must be outside this call.
    #[inline]
    pub(super) fn is_left_by(&self, level: Level, position: u64) -> bool {
        // A system call's position is that of the user code that made it.
        let is_comparable = match (self.level, level) {
            (Level::User, Level::Syscall) => true,
            (Level::Syscall, Level::Syscall) => return true,
            _ if self.level > level => return true,
            _ => self.level == level,
        };
        is_comparable
            && self.position != 0
            && position > self.position
            && position - self.position < level.stack_reach_bytes()
            && !self.is_region
    }

    /// Whether a new call has taken this one's very place on the stack.
    #[inline]
    pub(super) fn is_replaced_by(&self, level: Level, call: &Call) -> bool {
        let may_be_tail_call = self.continuing
            || ((self.unseen_tail_calls || self.is_region) && self.site != call.site);
        self.is_at(level, call.position) && !may_be_tail_call
    }

    #[inline]
    pub(super) fn is_at(&self, level: Level, position: u64) -> bool {
        self.level == level && position != 0 && self.position == position
    }

    /// Whether this exit belongs to this call.
    #[inline]
    pub(super) fn is_ended_by(&self, level: Level, call: &Call) -> bool {
        // A thread is in one system call at most, and `rt_sigreturn` ends under another number.
        self.level == level
            && (level == Level::Syscall
                || (self.position == call.position && (self.site == call.site || call.shared)))
    }

    pub(super) fn entry(&self, stack: StackId, depth: usize) -> Entry {
        Entry { start_ns: self.start_ns, stack, depth, function: self.function as usize }
    }

    /// Why it ended without an exit.
    pub(super) fn vanishing_reason(&self) -> Reason {
        match self.level {
            _ if self.has_ended => Reason::NotNested,
            _ if self.is_region => Reason::NotEnded,
            Level::User if self.has_trampoline && self.trampolines > MAX_TRAMPOLINES => {
                Reason::TooDeep
            }
            Level::User if self.position != 0 => Reason::Unwound,
            _ => Reason::ReturnMissed,
        }
    }
}
