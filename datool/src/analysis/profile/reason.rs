//! The reasons for which a call can be incomplete.

/// Why a call has no duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    EntryNotSeen,
    StillRunning,
    EventsLost,
    /// The call was left by an exception, a panic, a cancellation or `longjmp`.
    Unwound,
    /// The call was nested beyond the depth at which the kernel stops planting return trampolines.
    TooDeep,
    ReturnMissed,
    /// A region that was left without passing its end, or a span that started again.
    NotEnded,
    /// A region that ended inside a call that began inside it.
    NotNested,
    ThreadExited,
    Exec,
    /// The function's probes were removed while the call ran.
    Detached,
    /// Only the function's entry has a probe.
    NoReturnProbe,
    /// A span whose start or end could not read the value that matches them.
    NoKey,
    /// A request whose connection was closed without a reply.
    NoReply,
    /// A span or a request that had to make room for later ones.
    TooManyOpen,
    /// A request that was open when the timing of requests paused, to keep within the budget.
    Paused,
    /// The call was seen whole, but `--cut-calls drop` leaves it out.
    CutOff,
}

impl Reason {
    /// Whether a call with this reason was surely open for all the time in which it was seen. With
    /// the other reasons, the call may have returned earlier without being seen to.
    pub(crate) fn gives_lower_bound(self) -> bool {
        use Reason::*;
        matches!(
            self,
            EntryNotSeen
                | StillRunning
                | EventsLost
                | Unwound
                | ThreadExited
                | Exec
                | NoReply
                | Paused
        )
    }

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::EntryNotSeen => "entry not seen",
            Self::StillRunning => "still running",
            Self::EventsLost => "events lost",
            Self::Unwound => "unwound",
            Self::TooDeep => "too deep",
            Self::ReturnMissed => "return missed",
            Self::NotEnded => "end not reached",
            Self::NotNested => "not nested",
            Self::ThreadExited => "thread exited",
            Self::Exec => "exec",
            Self::Detached => "probes removed",
            Self::NoReturnProbe => "no return probe",
            Self::NoKey => "value not read",
            Self::NoReply => "no reply",
            Self::TooManyOpen => "too many open",
            Self::Paused => "timing paused",
            Self::CutOff => "cut off",
        }
    }
}
