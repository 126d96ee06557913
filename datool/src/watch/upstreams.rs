//! Picks the local servers that the targets ask on behalf of their requests, so that a dump can see into them.
//!
//! A stall comes without warning, so an upstream is followed from its first answer on, however quick that was.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::questions::meter::Meter,
    capture::Request,
    event::{Event, EventKind, SiteId, SocketStep, Transfer},
};

/// All is forgotten this often, since a pid can come to be another process's.
const MEMORY_NS: u64 = 60_000_000_000;
/// Within that time, so many processes of one upstream are asked for. Its master's new workers follow by themselves.
const MAX_PROCESSES: usize = 128;

#[derive(Default)]
pub(super) struct Upstreams {
    /// The processes that have read a request since they last wrote a reply.
    serving: FxHashSet<u32>,
    asked: FxHashMap<SiteId, FxHashSet<u32>>,
    forgotten_ns: u64,
    pub(super) requests: Vec<Request>,
}

impl Upstreams {
    pub(super) fn take(&mut self, events: &[Event], meter: &Meter) {
        if let Some(last) = events.last().filter(|it| it.time_ns > self.forgotten_ns + MEMORY_NS) {
            (self.serving, self.asked) = Default::default();
            self.forgotten_ns = last.time_ns;
        }
        for event in events {
            let EventKind::Transfer(transfer) = event.kind else { continue };
            let Transfer { site, sender_pid, step, .. } = transfer;
            match (transfer.has(Transfer::ACCEPTED), step) {
                (true, SocketStep::Read(_)) => drop(self.serving.insert(event.pid)),
                (true, SocketStep::Write) => drop(self.serving.remove(&event.pid)),
                (false, SocketStep::Read(_))
                    if sender_pid != 0 && self.serving.contains(&event.pid) =>
                {
                    let asked = self.asked.entry(site).or_default();
                    if asked.len() < MAX_PROCESSES && asked.insert(sender_pid) {
                        let address = meter.name_of_site(site).into();
                        let request = Request::ObserveServer {
                            pid: sender_pid,
                            address,
                            caller_pid: event.pid,
                        };
                        self.requests.push(request);
                    }
                }
                _ => {}
            }
        }
    }
}
