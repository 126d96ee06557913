//! The result of an analysis: all that any report format may show.
//!
//! `trace` has the [`Profile`] itself. It lists each `function`, with its `latency` and the
//! `reason` for each call that has none, and each `thread`, with its `scheduling`, its tree of
//! `node`s and its `legacy` figures for da-tool. `detail` says why time was spent, `waits` has the
//! long waits, and `sampling` the stacks that both refer to. `values` are those of single calls.
//! `apart` says why a turn of a connection is no request, and `limits` which cgroups were held back. `coverage` and
//! `purpose` say what the trace observed, and what for.

mod apart;
mod coverage;
mod detail;
mod function;
mod latency;
mod legacy;
mod limits;
mod node;
mod purpose;
mod reason;
mod sampling;
mod scheduling;
mod thread;
mod trace;
mod values;
mod waits;

pub(crate) use apart::Apart;
pub(crate) use coverage::Coverage;
pub(crate) use detail::*;
pub(crate) use function::Function;
pub(crate) use latency::Latency;
pub(crate) use legacy::*;
pub(crate) use limits::CpuLimits;
pub(crate) use node::*;
pub(crate) use purpose::Purpose;
pub(crate) use reason::Reason;
pub(crate) use sampling::{Address, Located, Sampling};
pub(crate) use scheduling::*;
pub(crate) use thread::*;
pub(crate) use trace::Profile;
pub(crate) use values::*;
pub(crate) use waits::*;
