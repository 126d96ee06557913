//! The probes on functions. The `table` owns their links and `cookies`, and makes links through
//! `user` and `kernel`.

mod cookies;
mod handover;
mod kernel;
mod table;
mod user;

pub(super) use cookies::Cookies;
pub(super) use kernel::{KernelAttacher, try_fentry, try_kprobes};
pub(super) use table::ProbeTable;
pub(super) use user::{Linked, Scope, UserAttacher, multi_program};
