//! `datool watch`: traces that run for months, with metrics and a flight recorder.
//!
//! ```text
//!   Prometheus -> http -> metrics <- service <-- protocol --> observer (one process for each tracer)
//!                                                               |- tallies, requests -> the service
//!                                                               |- upstreams
//!                                                               '- stalls -> flight recorder -> dumping
//! ```
//!
//! The `service` traces nothing, so no client can hold a trace up. A `tracer` is a trace of one target with
//! functions, or of all those that have only requests. It has a `worker` process, which the service replaces when
//! the config changes, when it fails, or when it asks for `renewal`. The metrics outlive the workers.
//!
//! `subjects` says whose each function or listener is. A stall is over a limit that the user has set, or that comes
//! from a `baseline`. The `trigger` says when its dump is due, and `dumps` is the directory for that.

mod baseline;
mod change;
mod dumping;
mod dumps;
mod http;
mod metrics;
mod observer;
mod protocol;
mod renewal;
mod requests;
mod service;
mod stalls;
mod subjects;
mod tallies;
mod tracer;
mod trigger;
mod upstreams;
mod worker;

pub(crate) use dumps::Dumps;
pub(crate) use observer::Watcher;
pub(crate) use protocol::{AssignedTarget, Assignment, Link, Update};
pub(crate) use service::run;
pub(crate) use subjects::WatchedTarget;
