//! What datool and its eBPF programs exchange: ring records one way, map contents the other.
//!
//! These layouts never reach a file, so they may change freely between releases.

#![no_std]

pub mod jumps;
mod languages;
mod levels;
mod maps;
mod records;
mod sockets;
mod stacks;
mod values;

pub use languages::*;
pub use levels::*;
pub use maps::*;
pub use records::*;
pub use sockets::*;
pub use stacks::*;
pub use values::*;
