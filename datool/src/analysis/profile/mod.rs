//! The result of an analysis: all that any report format may show.

mod detail;
mod node;
mod sampling;
mod types;
mod waits;

pub(crate) use detail::*;
pub(crate) use node::*;
pub(crate) use sampling::{Located, Sampling};
pub(crate) use types::*;
pub(crate) use waits::*;
mod values;
pub(crate) use values::*;
