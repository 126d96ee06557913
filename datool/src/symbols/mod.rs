//! From names to the addresses that get probes, and from sampled addresses back to names. Needs no
//! root, and attaches nothing.
//!
//! `probes` goes the first way and `names` the second. Both stand on the `process` that has the code,
//! its `elf` files and the machine `code` in them, or on the `kernel`'s symbols and types. `values`
//! says where a probe finds the arguments that are asked for.

mod code;
mod demangle;
mod elf;
mod kernel;
mod names;
mod probes;
mod process;
mod values;

pub(crate) use code::detours::{Detour, Form, JUMP_BYTES, Moved, Relative};
pub(crate) use demangle::display_name;
pub(crate) use elf::{FileId, Inode};
pub(crate) use kernel::{Btf, KernelProbe, symbol_of as kernel_symbol_of};
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use names::fuzzing;
pub(crate) use names::{
    languages::TellKernel,
    raw_stack::{HeapFrames, Occasion, RawStack},
    sources::{CodePlace, SourceFinder},
    stubs::{StubMap, StubPlace},
    symbolizer::{Named, Symbolizer},
    syscalls::syscall_name,
};
pub(crate) use probes::{
    catalog::{Catalog, Finding, SiteList},
    jumps::JumpSet,
    memory::{Absence, Breakpoints, Memory},
    probe::{ExitAction, Meaning, ProbeSet, UserProbe},
    resolution::Resolution,
    user::UserResolver,
};
pub(crate) use process::{
    image::{Image, START_UP, live_thread},
    launch::find_program,
    mappings::JUMP_CODE_NAME,
};
pub(crate) use values::reads::Reads;
