//! From the kernel's `rings`, through `decode`, to one `merge` of all events by time.

mod counters;
mod decode;
mod merge;
mod rings;

pub(super) use counters::Counters;
pub(super) use decode::{Change, Decoder};
pub(super) use rings::Rings;
