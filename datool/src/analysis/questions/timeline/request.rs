//! A request's critical path: what it was waiting for at each moment, from its arrival to its reply.

use std::sync::Arc;

use crate::{
    analysis::{Wait, Waker},
    event::{Sample, SiteId},
};

/// What a request has beyond a call's times.
#[derive(Debug, Default)]
pub(crate) struct Request {
    /// From its arrival to the server's first read.
    pub(crate) queue_ns: u64,
    /// Whether another traced server has sent it, to serve a request of its own.
    pub(crate) is_from_server: bool,
    /// The process on this host that has sent it, or zero.
    pub(crate) client_pid: u32,
    /// True unless a burst has seen the whole of it. Its path is then one segment of unknown time.
    pub(crate) is_between_bursts: bool,
    /// In order, and without gaps.
    pub(crate) path: Vec<Segment>,
}

/// A request that has not been counted yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenRequest {
    /// An index into the profile's functions.
    pub(crate) function: usize,
    pub(crate) start_ns: u64,
    /// It is known to have lasted until this moment.
    pub(crate) reached_ns: u64,
    pub(crate) progress: RequestProgress,
    /// Whether it is of an unknown protocol and has no reply yet, so that perhaps nobody waits for one.
    pub(crate) may_be_one_way: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RequestProgress {
    Unread,
    Unanswered,
    /// Its reply has paused or filled its socket, and may turn out to be a stream.
    Answering,
    /// It has most likely ended. That is certain only once its connection goes on, closes or stays silent.
    Answered,
}

/// What a request was doing, or waiting for, in a segment of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Stage {
    /// A thread ran for it.
    Running,
    /// A thread waited for it, or was held up while the request waited for that thread.
    Waiting(Wait),
    /// Nobody had accepted its connection yet.
    AcceptQueue,
    /// Nobody had read it yet.
    ReceiveQueue,
    /// It had begun, and the thread that went on with it was busy with other requests.
    BusyLoop,
    /// It waited for a thread that was busy with work from before it came.
    OtherWork,
    /// Its thread had gone back to its loop or its pool, and no upstream was awaited.
    IdleLoop,
    /// The same, until a process brought it back that is no client and no upstream, as a child does.
    OtherProcess,
    /// The process was collecting garbage, while the request waited for a thread, a task or a CPU.
    Collection,
    /// It waited for a server on this host, and the trace does not show what that did.
    Upstream,
    /// It waited for a server on another host.
    Remote,
    /// The client had not sent all of it yet.
    ClientSends,
    /// The client had not read enough of the reply to make room for more.
    ClientReads,
    /// The reply's end was written, and Nagle's algorithm held it back until the client acknowledged its start.
    Nagle,
}

impl Stage {
    /// The stage of a thread in this state; `None` is on the CPU.
    pub(crate) fn of_state(state: Option<Wait>) -> Self {
        state.map_or(Self::Running, Self::Waiting)
    }

    /// The same the other way round. A request that is on no thread counts as asleep.
    pub(crate) fn state(self) -> Option<Wait> {
        match self {
            Self::Running => None,
            Self::Waiting(wait) => Some(wait),
            _ => Some(Wait::Sleep),
        }
    }

    /// Whether the segment's thread was working for this very request.
    pub(crate) fn is_on_thread(self) -> bool {
        matches!(self, Self::Running | Self::Waiting(_))
    }

    pub(crate) fn is_queue(self) -> bool {
        matches!(self, Self::AcceptQueue | Self::ReceiveQueue | Self::BusyLoop)
    }

    /// The stage's name in machine-readable output.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Running => "on_cpu",
            Self::Waiting(wait) => wait.key(),
            Self::AcceptQueue => "accept_queue",
            Self::ReceiveQueue => "receive_queue",
            Self::BusyLoop => "busy_loop",
            Self::OtherWork => "other_work",
            Self::IdleLoop => "idle_loop",
            Self::OtherProcess => "other_process",
            Self::Collection => "garbage_collection",
            Self::Upstream => "upstream",
            Self::Remote => "remote_upstream",
            Self::ClientSends => "client_sends",
            Self::ClientReads => "client_reads",
            Self::Nagle => "nagle",
        }
    }
}

/// One step of a path into an upstream.
#[derive(Clone, Debug)]
pub(crate) struct Hop {
    pub(crate) site: SiteId,
    pub(crate) address: Arc<str>,
    /// The thread that asked the upstream.
    pub(crate) caller_pid: u32,
    pub(crate) caller_tid: u32,
    /// Where that thread waited, and on what. An event loop does not wait, and has [`Sample::NONE`].
    pub(crate) caller_stack: Sample,
    pub(crate) caller_object: u32,
}

/// The upstreams that a path has gone into, outermost first; `None` in the target itself.
pub(crate) type Hops = Option<Arc<[Hop]>>;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) stage: Stage,
    /// The thread that it is about. For an upstream that is not traced, both are its process, or zero.
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    /// False if the thread had left the request, so that only the order of events ties this time to it.
    pub(crate) is_exact: bool,
    pub(crate) hops: Hops,
    /// For [`Stage::Running`]: the samples in it, with their times.
    pub(crate) samples: Vec<(u64, Sample)>,
    /// For any other stage, unless it is a short wait that got no stack.
    pub(crate) wait: Option<SegmentWait>,
}

#[derive(Clone, Debug)]
pub(crate) struct SegmentWait {
    pub(crate) stack: Sample,
    pub(crate) object: u32,
    /// Who ended the wait or had the CPU; in a queue, the thread that was busy.
    pub(crate) waker: Option<Arc<Waker>>,
    /// The time that its stack stands for, for each nanosecond of it. That is 1 unless a tick has picked it.
    pub(crate) weight: f64,
    pub(crate) is_ended_by_interrupt: bool,
}

impl Segment {
    pub(crate) fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub(crate) fn hops(&self) -> &[Hop] {
        self.hops.as_deref().unwrap_or_default()
    }
}
