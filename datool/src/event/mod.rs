//! The one stream that ring buffers, recordings and tracefs text all become.
//!
//! Events are the many small things that threads do; notes are the few that describe them.
//! Recordings keep this model for good: add to it, and change nothing.

mod coverage;
mod note;
mod purpose;
mod shape;
mod site;
mod stacks;
mod transfer;
mod values;

pub(crate) use coverage::*;
pub(crate) use datool_common::{IDLE_TID, MAX_COUNTERS};
pub(crate) use note::*;
pub(crate) use purpose::*;
pub(crate) use shape::shape_of;
pub(crate) use site::*;
pub(crate) use stacks::*;
pub(crate) use transfer::*;
pub(crate) use values::*;

/// Takes a stream. A site's note always comes before the first event that names it.
pub(crate) trait Sink {
    fn note(&mut self, note: &Note);
    /// Each thread's events come in its own order; different threads' are merged by time.
    fn events(&mut self, events: &[Event]);
    /// A recording offers its events this way first, so that a sink can have other threads unpack them.
    /// If it declines, they come through [`Self::events`]. A sink that changes events on their way to
    /// another must decline.
    fn takes_packed(&mut self, _: &PackedEvents) -> bool {
        false
    }
    /// Once this is false, a replay may end early.
    fn wants_more(&self) -> bool {
        true
    }
}

/// A chunk of events as a recording stores it. A `recording::Unpacker` reads it, and finds any damage.
#[derive(Clone)]
pub(crate) struct PackedEvents {
    pub(crate) stored: Vec<u8>,
    /// Its length once it is decompressed.
    pub(crate) raw_bytes: usize,
    /// How many site notes came before it.
    pub(crate) site_count: usize,
}

/// The position of a [`Site`] among the stream's site notes.
pub(crate) type SiteId = u32;

/// The thread id of a loss that may have hit any thread.
pub(crate) const ANY_THREAD: u32 = u32::MAX;

/// A live stream relies on no [`EventKind::PeerName`] but the last so many.
pub(crate) const LASTING_PEER_NAMES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Event {
    pub(crate) time_ns: u64,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) cpu: u32,
    pub(crate) kind: EventKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EventKind {
    Call(Call),
    SwitchOut {
        other_tid: u32,
        state: TaskState,
        preempted: bool,
    },
    SwitchIn {
        other_tid: u32,
    },
    /// A new thread, which has not run yet.
    Start(Comm),
    Exec(Comm),
    Rename(Comm),
    /// The thread will never return to user space. It may still run in the kernel.
    Exit,
    /// The thread forked a process that is not traced.
    UntracedFork,
    /// The thread's events have a gap just before this moment.
    Loss {
        count: u64,
    },
    /// Another thread, or an interrupt on top of that one, makes the thread runnable. This can
    /// come just before the thread's own switch-out, or be all that happens of a wait.
    Wake {
        other_tid: u32,
        context: Context,
    },
    /// The name of the thread that the next switch or wake-up mentions, which need not be traced.
    PeerName {
        other_tid: u32,
        comm: Comm,
    },
    /// What the thread has added to one of the [`Sources::counters`] since its last reading.
    Count {
        counter: u8,
        amount: u64,
    },
    /// For the thread's next call event or transfer.
    Values(Piece),
    Sample(Sample),
    /// Where the thread was during the wait that has just ended, or that outlasts the trace. The
    /// [`WaitSource`] says which waits get one.
    WaitStack {
        stack: Sample,
        /// The position of a [`Note::WaitObject`] among such notes, or [`NO_OBJECT`].
        object: u32,
        is_ongoing: bool,
    },
    /// Who ends the thread's long wait, and where. It follows the wake-up, and comes to nothing if
    /// the stack is [`Sample::NONE`].
    Waker {
        other_pid: u32,
        other_tid: u32,
        stack: Sample,
    },
    /// Who had the CPU for which the thread has waited long. It follows the switch-in.
    CpuHolder {
        other_pid: u32,
        other_tid: u32,
    },
    /// The thread takes up a goroutine after a long park. `since_ns` is zero if that began before the
    /// trace.
    Parked {
        stack: Sample,
        goroutine: u64,
        since_ns: u64,
    },
    /// The thread makes such a goroutine runnable.
    Readies {
        stack: Sample,
        goroutine: u64,
        since_ns: u64,
    },
    Transfer(Transfer),
}

// The speed of a report follows the size of an event.
const _: () = assert!(size_of::<EventKind>() == size_of::<Call>());

impl EventKind {
    pub(crate) fn stack_mut(&mut self) -> Option<&mut Sample> {
        match self {
            Self::Sample(stack)
            | Self::WaitStack { stack, .. }
            | Self::Waker { stack, .. }
            | Self::Parked { stack, .. }
            | Self::Readies { stack, .. } => Some(stack),
            _ => None,
        }
    }
}

/// Nothing tells what a wait was for.
pub(crate) const NO_OBJECT: u32 = u32::MAX;

/// Where a thread was: at a tick of the sampling clock, or in a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sample {
    /// The position of a [`Note::Stack`] among the stream's stack notes.
    pub(crate) stack: u32,
    /// From the start of the stack's leaf symbol.
    pub(crate) offset_bytes: u32,
}

impl Sample {
    /// It has no frames.
    pub(crate) const NONE: Self = Self { stack: u32::MAX, offset_bytes: 0 };
}

/// A step into or out of a function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) site: SiteId,
    pub(crate) step: Step,
    pub(crate) context: Context,
    /// The instruction belongs to several functions, so `site` is only one of the candidates.
    pub(crate) shared: bool,
    /// Made from the same probe hit as the event before it, as in a function of one instruction.
    pub(crate) same_hit: bool,
    /// Equal at a call's entry and its exit, and lower for deeper calls. Zero if unknown.
    pub(crate) position: u64,
    /// The raw result register at a return.
    pub(crate) value: u64,
    /// Zero outside Go code.
    pub(crate) goroutine: u64,
}

impl Call {
    pub(crate) fn new(site: SiteId, step: Step, position: u64, value: u64) -> Self {
        let context = Context::Task;
        Self { site, step, context, shared: false, same_hit: false, position, value, goroutine: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Enter,
    Return,
    /// A tail jump into code without probes: the call is timed up to here.
    Jump,
    /// A jump to the entry of a probed function, perhaps its own: the call goes on there.
    Continue,
    /// The thread leaves the stack that is at `position`, as in `swapcontext`.
    LeaveStack,
    /// The thread takes up the stack that is at `position`.
    ResumeStack,
}

/// What the CPU was doing on top of the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Context {
    Task,
    SoftIrq,
    HardIrq,
}

impl Context {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::SoftIrq => "softirq",
            Self::HardIrq => "hardirq",
        }
    }
}

/// The state in which a thread left the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskState {
    Runnable,
    Sleeping,
    /// In an uninterruptible wait.
    Blocked,
    Stopped,
    Dead,
}

/// A thread's name: any bytes, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Comm(pub(crate) [u8; 16]);

impl Comm {
    /// Takes the name up to its terminator, or as much as the kernel would keep.
    pub(crate) fn new(name: &[u8]) -> Self {
        let mut bytes = [0; 16];
        for (to, from) in bytes[..15].iter_mut().zip(name.iter().take_while(|byte| **byte != 0)) {
            *to = *from;
        }
        Self(bytes)
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim_end_matches('\0').into()
    }
}
