//! The result of an analysis: all that any report format may show.

mod coverage;
mod detail;
mod node;
mod purpose;
mod sampling;
mod types;
mod values;
mod waits;

pub(crate) use coverage::Coverage;
pub(crate) use detail::*;
pub(crate) use node::*;
pub(crate) use purpose::Purpose;
pub(crate) use sampling::{Located, Sampling};
pub(crate) use types::*;
pub(crate) use values::*;
pub(crate) use waits::*;
