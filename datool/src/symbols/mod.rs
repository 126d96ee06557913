//! Turns a plan's patterns into probe sites. Needs no root, and attaches nothing.
//!
//! `resolution` is the way in. `kernel` resolves its patterns alone. For the others, `user` takes a
//! process's `image` of `elf` files, and `search` finds the functions in it. `selection` gives each
//! its `probe`s, as far as its machine `code` and the process's `hazards` allow. What is found or
//! skipped goes into the `catalog`.
//!
//! `addresses` goes the other way, and names what samples have met. `memory` finds the breakpoints
//! that a process really has.

mod addresses;
mod catalog;
mod code;
mod elf;
mod hazards;
mod image;
mod kernel;
mod launch;
mod libraries;
mod mappings;
mod markers;
mod memory;
mod names;
mod probe;
mod regions;
mod resolution;
mod search;
mod selection;
mod syscalls;
mod user;

pub(crate) use addresses::Symbolizer;
pub(crate) use catalog::{Catalog, Finding};
pub(crate) use image::{Image, live_thread};
pub(crate) use kernel::{Btf, KernelProbe};
pub(crate) use launch::find_program;
pub(crate) use memory::{Absence, Breakpoints, Memory};
pub(crate) use names::display_name;
pub(crate) use probe::{ExitAction, Meaning, ProbeSet};
pub(crate) use resolution::Resolution;
pub(crate) use syscalls::syscall_name;
pub(crate) use user::UserResolver;
