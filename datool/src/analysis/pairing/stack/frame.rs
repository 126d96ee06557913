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

/// The kernel plants no return trampoline while a thread has this many pending.
const MAX_TRAMPOLINES: u32 = 64;

/// The layer of the system in which a call runs. Code of a higher level runs inside code of a lower
/// one, and never the other way round. Each level has a machine stack of its own.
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
                | FunctionKind::Request
                | FunctionKind::Event,
                _,
            ) => Self::User,
            (FunctionKind::Syscall, _) => Self::Syscall,
            (FunctionKind::Kernel, Context::Task) => Self::Kernel,
            (FunctionKind::Kernel, Context::SoftIrq) => Self::SoftIrq,
            (FunctionKind::Kernel, Context::HardIrq) => Self::HardIrq,
        }
    }

    /// How far apart two positions on one stack can be. Positions further apart are on different
    /// stacks, such as a signal handler's or an interrupt's, and say nothing about each other.
    fn stack_reach_bytes(self) -> u64 {
        if self <= Self::Syscall { 64 << 20 } else { 16 << 10 }
    }
}

/// A call that has been entered and has not ended yet.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) function: FunctionId,
    /// The site whose code the call is running now. A tail jump into a helper changes it.
    pub(super) site: SiteId,
    /// The call's node in the call tree.
    pub(super) node: NodeId,
    pub(super) level: Level,
    /// Keep this apart from `off_cpu_at_start_ns`. Side by side, the compiler copies both with one wide load,
    /// which must wait for the store of the time just before it. That slows all pairing by a tenth.
    pub(super) start_ns: u64,
    /// Where the call stands on its stack: lower for deeper calls, and zero if unknown.
    pub(super) position: u64,
    /// The stack's total time off the CPU when the call began.
    pub(super) off_cpu_at_start_ns: u64,
    /// The time spent in the callees that have ended.
    pub(super) in_children: Times,
    /// What the call's probes cost: inside the call, and in its caller.
    pub(super) cost_ns: [u32; 2],
    /// How many of the frames up to and including this one have a return trampoline.
    pub(super) trampolines: u32,
    /// How many of the frames around this one led to it by tail jumps, and so end when it ends.
    pub(super) chained: u8,
    /// The call has just jumped to a probed entry, so the next entry at its position continues it.
    pub(super) continuing: bool,
    /// The call's return is caught by the kernel's return trampoline.
    pub(super) has_trampoline: bool,
    /// The function may jump to another one with no probe on the jump.
    pub(super) unseen_tail_calls: bool,
    /// The call is running the function's split-off part, so another entry of that part is a new call.
    pub(super) is_part: bool,
    /// The frame is a region's. A region may end anywhere, so its position only tells whether it has
    /// begun again.
    pub(super) is_region: bool,
    /// The frame is that of a region whose end came inside one of its callees.
    pub(super) has_ended: bool,
    /// False for an unknown caller, whose frame is made only at its return.
    pub(super) was_entered: bool,
    /// Whether `--under` lets the call count.
    pub(super) selected: bool,
}

impl Frame {
    /// Whether code that runs at this level and position must be outside this call.
    #[inline]
    pub(super) fn is_left_by(&self, level: Level, position: u64) -> bool {
        let is_comparable = match (self.level, level) {
            // A system call's position is that of the user code that made it.
            (Level::User, Level::Syscall) => true,
            // System calls do not nest.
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

    /// Whether this call stands at exactly this level and position. An unknown position matches nothing.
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

    /// Where and when this call began, as intervals name it.
    pub(super) fn entry(&self, stack: StackId, depth: usize) -> Entry {
        Entry { start_ns: self.start_ns, stack, depth, function: self.function as usize }
    }

    /// The reason to report if this call turns out to have ended without an exit.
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
