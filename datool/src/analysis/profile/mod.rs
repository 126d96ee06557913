//! The result of an analysis: all that any report format may show.

mod code_kinds;
mod detail;
mod node;
mod sampling;
mod search_log;
mod types;
mod values;
mod waits;

pub(crate) use detail::*;
pub(crate) use node::*;
pub(crate) use sampling::{Located, Sampling};
pub(crate) use search_log::SearchLog;
pub(crate) use types::*;
pub(crate) use values::*;
pub(crate) use waits::*;
