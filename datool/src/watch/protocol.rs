//! What the service and a worker say to each other, in lines of JSON over a pair of sockets.
//!
//! The first line is the worker's assignment. The end of the orders stops a worker, so none outlives the service,
//! however that ends.
//!
//! A worker and its successor trace side by side for a moment. The service names a time, and each counts only what
//! began on its own side of that. So a change of workers loses no request and doubles none.

use std::{
    cell::RefCell,
    ffi::OsString,
    io::{self, BufRead as _, BufReader, Write as _},
    os::{
        fd::{AsFd as _, RawFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{requests::RequestTally, tallies::Tally};
use crate::{event::Occasion, report::BriefCause};

/// A worker says something at least this often.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// The tracer's name in the log and in the metrics.
    pub(crate) name: String,
    pub(crate) targets: Vec<AssignedTarget>,
    /// When the dumps of its forerunner will have been paid for.
    pub(super) paid_ns: u64,
    /// Whether another worker has the targets meanwhile. If not, any breakpoints in them may be stray.
    pub(crate) has_forerunner: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AssignedTarget {
    pub(crate) label: String,
    pub(crate) words: Vec<OsString>,
    pub(crate) is_named: bool,
    /// For all but a target's first worker. These take the place of the words' pids or command.
    pub(crate) running: Option<Running>,
    pub(crate) usual: Vec<Usual>,
}

/// What the slower requests of a listener usually take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Usual {
    pub(super) pod: Option<String>,
    pub(super) address: String,
    pub(super) ns: u64,
}

/// The processes that no selector would find again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Running {
    pub(crate) pids: Vec<u32>,
    /// When those had these ids. They may be others' by now.
    pub(crate) ticks_since_boot: u64,
}

/// Its times are on the clock of the events.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Order {
    /// Open the gate, and count what begins from this moment on.
    Go {
        from_ns: u64,
    },
    /// Count only what begins before this moment, and stop when that has ended.
    HandOver {
        at_ns: u64,
    },
    Dump,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Update {
    /// It has its probes, and awaits [`Order::Go`].
    Ready,
    Failed {
        text: String,
        is_usage: bool,
    },
    Figures(Box<Figures>),
    Dumped(Box<Dumped>),
    /// It wants a successor.
    Renew {
        paid_ns: u64,
    },
}

/// What the series of requests and of stalls are about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ServerName {
    /// The label of its target.
    pub(super) target: String,
    /// Its `NAMESPACE/NAME`, if the target's pods have series of their own.
    pub(super) pod: Option<String>,
}

impl ServerName {
    pub(super) fn label(&self) -> &str {
        self.pod.as_deref().unwrap_or(&self.target)
    }
}

/// The amounts are those since the last ones.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub(super) functions: Vec<(String, Tally)>,
    /// Each with its address.
    pub(super) requests: Vec<(ServerName, String, RequestTally)>,
    pub(super) skipped_stalls: Vec<(ServerName, u64)>,
    pub(super) events: u64,
    pub(super) lost: u64,
    pub(super) probe_cost_ns: u64,
    pub(super) cpu_ns: u64,
    /// The time for which the requests are estimates.
    pub(super) unobserved_ns: u64,
    /// Only now and then.
    pub(super) state: Option<State>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) memory_bytes: u64,
    pub(super) detached_functions: usize,
    pub(super) skipped_functions: usize,
    pub(super) targets: Vec<TargetState>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TargetState {
    pub(super) usual: Vec<Usual>,
    pub(super) label: String,
    /// `None` if it has all.
    pub(super) processes: Option<usize>,
    pub(super) pods: Vec<String>,
    pub(super) running: Running,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dumped {
    /// A dump of several targets has their tracer's name.
    pub(super) server: ServerName,
    pub(super) occasion: Occasion,
    pub(super) function: String,
    /// False for a signal's, even if that shows a stall again.
    pub(super) is_new_stall: bool,
    /// That of the stalled call, if it is complete. No tally has it, so that its bucket can get an exemplar.
    pub(super) uncounted_ns: Option<u64>,
    /// Its path, or why there is none.
    pub(super) file: Result<String, String>,
    /// How many older dumps have made room for it.
    pub(super) removed: u64,
    /// Only for a stall.
    pub(super) cause: Option<BriefCause>,
}

pub(super) fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages are plain data");
    line.push(b'\n');
    line
}

/// A worker's end.
pub(crate) struct Link(RefCell<BufReader<UnixStream>>);

impl Link {
    pub(crate) fn new(socket: RawFd) -> io::Result<Self> {
        Ok(Self(RefCell::new(BufReader::new(crate::capture::inherited_socket(socket)?))))
    }

    pub(crate) fn send(&self, update: &Update) {
        // If the service is gone, the next order says so.
        let _ = self.0.borrow().get_ref().write_all(&line_of(update));
    }

    /// `None` if the service is gone.
    fn receive<Message: DeserializeOwned>(&self) -> Option<Message> {
        let mut line = String::new();
        self.0.borrow_mut().read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    pub(crate) fn assignment(&self) -> Option<Assignment> {
        self.receive()
    }

    /// The next one, if it has come already.
    pub(super) fn order(&self) -> Option<Order> {
        let has_come = {
            let input = self.0.borrow();
            let socket = PollFd::new(input.get_ref().as_fd(), PollFlags::POLLIN);
            !input.buffer().is_empty() || poll(&mut [socket], PollTimeout::ZERO) == Ok(1)
        };
        has_come.then(|| self.receive().unwrap_or(Order::Stop))
    }

    /// Says that it is ready. Returns the moment from which it is to count, or `None` if it is not to begin.
    pub(crate) fn await_go(&self) -> Option<u64> {
        self.send(&Update::Ready);
        loop {
            match self.receive()? {
                Order::Go { from_ns } => return Some(from_ns),
                Order::Dump => {}
                Order::HandOver { .. } | Order::Stop => return None,
            }
        }
    }
}
