//! The result of an analysis: all that any report format may show.

mod detail;
mod node;
mod sampling;
mod types;

pub(crate) use detail::*;
pub(crate) use node::*;
pub(crate) use sampling::Sampling;
pub(crate) use types::*;
