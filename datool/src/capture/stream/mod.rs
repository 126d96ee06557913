//! From the `rings` of the kernel and of jump probes, through `decode`, to one `merge` of all events by time. The `reader` runs
//! that, and adds the notes that the events need.
//!
//! A ring that is not drained loses records, so nothing here reads a file or waits for a link. Stacks
//! need files, and get their names on the thread in `naming`.

mod counters;
mod decode;
mod labels;
mod merge;
mod naming;
mod protocols;
mod reader;
mod rings;
mod socket_counters;
mod stacks;
mod timed_notes;
mod transfers;
mod values;
mod young_programs;

pub(super) use counters::Counters;
pub(super) use decode::{Change, Decoder, Failure};
pub(super) use naming::Naming;
pub(super) use reader::{Reader, Update};
pub(super) use rings::Rings;
pub(super) use socket_counters::SocketCounters;
