//! `datool watch`: traces that run for months, with metrics and a flight recorder.
//!
//! ```text
//!   Prometheus -> http -> metrics <- service <-- protocol --> observer (one process for each target)
//!                                                               |- tallies -> the service
//!                                                               '- trigger -> flight recorder -> dumps
//! ```
//!
//! The `service` traces nothing, so no client can hold a trace up. It starts a `worker` process for each
//! target, and replaces it when the config changes, when it fails, or when it asks for `renewal`. The
//! metrics outlive the workers.

mod dumps;
mod http;
mod metrics;
mod observer;
mod protocol;
mod renewal;
mod service;
mod tallies;
mod target;
mod trigger;
mod worker;

pub(crate) use dumps::Dumps;
pub(crate) use observer::Watcher;
pub(crate) use protocol::{Assignment, Handover, Link, Order, Update};
pub(crate) use service::run;
