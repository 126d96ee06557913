//! Turns expressions such as `request->url` into the table of reads that a probe follows.
//!
//! A root is found first: a parameter's `place` at its function's entry, which comes from the `locations` in
//! `dwarf` and from the rules of an `abi` or of `go`; or an argument of a `usdt` probe or of one of the `syscalls`. Then
//! `follow` walks the expression through the `types`, and `reads` packs the results of one probe.
//! Whatever is in doubt gives a reason in place of a value.

pub(super) mod abi;
pub(super) mod dwarf;
pub(super) mod dwarf_types;
pub(super) mod follow;
pub(super) mod function;
mod go;
mod locations;
mod pieces;
pub(super) mod place;
pub(super) mod reads;
pub(super) mod registers;
pub(super) mod requests;
pub(super) mod syscalls;
pub(super) mod types;
pub(super) mod usdt;

/// Why an expression has no value.
#[derive(Clone, Debug)]
pub(in crate::symbols) enum Failure {
    /// It makes no sense there, and the user can mend that.
    Wrong { cause: String, remedy: String },
    /// It makes sense, but no probe can get at it. A clause about the value: "it ...".
    Unavailable(&'static str),
}

impl Failure {
    fn wrong(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Wrong { cause: cause.into(), remedy: remedy.into() }
    }
}
