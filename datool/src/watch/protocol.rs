//! What the service and a worker say to each other, over a pair of sockets.
//!
//! An order is one byte, and an update a line of JSON. The end of the orders stops a worker, so none
//! outlives the service, however that ends.

use std::{
    io::{self, Read as _, Write as _},
    os::{
        fd::{AsFd as _, RawFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};

use super::tallies::Tally;
use crate::event::Occasion;

/// A worker says something at least this often.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);

/// On a worker's command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) socket: RawFd,
    pub(crate) label: String,
    /// For all but a target's first worker: when that one started. A pid may be another process's by now.
    pub(crate) first_start_ticks: Option<u64>,
    pub(crate) handover: Handover,
}

/// What a worker passes on to the successor that it asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Handover {
    /// How long to leave a detached function alone, if longer than at first.
    pub(super) patience: Duration,
    /// When the dumps so far will have been paid for.
    pub(super) paid_ns: u64,
    /// The children that it follows, and when those had these ids.
    pub(crate) pids: Vec<u32>,
    pub(crate) ticks_since_boot: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    /// Open the gate.
    Go,
    Dump,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Update {
    /// It has its probes, or waits for its target, and awaits [`Order::Go`].
    Ready,
    Failed {
        text: String,
        is_usage: bool,
    },
    Figures(Figures),
    Dumped(Dumped),
    /// It wants a successor.
    Renew(Handover),
    /// Its gate is closed. Its last figures are yet to come, and its probes yet to go.
    Stopped,
}

/// The amounts are those since the last ones.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub(super) functions: Vec<(String, Tally)>,
    pub(super) events: u64,
    pub(super) lost: u64,
    pub(super) probe_cost_ns: u64,
    pub(super) cpu_ns: u64,
    pub(super) skipped_dumps: u64,
    /// The rest is the present state.
    pub(super) memory_bytes: u64,
    pub(super) processes: usize,
    pub(super) detached_functions: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dumped {
    pub(super) occasion: Occasion,
    pub(super) function: String,
    /// That of the stalled call, if it is complete. No tally has it, so that its bucket can get an exemplar.
    pub(super) uncounted_ns: Option<u64>,
    /// Its path, or why there is none.
    pub(super) file: Result<String, String>,
}

/// A worker's end.
pub(crate) struct Link(UnixStream);

impl Link {
    pub(crate) fn new(assignment: &Assignment) -> io::Result<Self> {
        crate::capture::inherited_socket(assignment.socket).map(Self)
    }

    pub(crate) fn send(&self, update: &Update) {
        let mut line = serde_json::to_vec(update).expect("updates are plain data");
        line.push(b'\n');
        // If the service is gone, the next order says so.
        let _ = (&self.0).write_all(&line);
    }

    /// Waits this long for one; without a time, until one comes.
    pub(crate) fn order(&self, patience: Option<Duration>) -> Option<Order> {
        let timeout = patience.and_then(|it| it.try_into().ok()).unwrap_or(PollTimeout::NONE);
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout)
            .ok()
            .filter(|ready| *ready > 0)?;
        let mut byte = [Order::Stop as u8];
        let _ = (&self.0).read_exact(&mut byte);
        [Order::Go, Order::Dump]
            .into_iter()
            .find(|order| *order as u8 == byte[0])
            .or(Some(Order::Stop))
    }

    /// Says that it is ready, and then whether it may begin.
    pub(crate) fn await_go(&self) -> bool {
        self.send(&Update::Ready);
        let mut orders = std::iter::repeat_with(|| self.order(None)).flatten();
        orders.find(|order| *order != Order::Dump) == Some(Order::Go)
    }
}
