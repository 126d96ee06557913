//! The processes that datool starts: a command to trace, and small helpers of its own.

mod account;
mod helper;
mod holder;
mod keeper;
mod launch;

pub(crate) use account::sudo_user;
pub(super) use helper::Helper;
pub(crate) use holder::ProbeHolder;
pub(super) use holder::{LINKS_AT_ONCE, LinkId, Uprobes};
pub(crate) use keeper::TerminalKeeper;
pub(crate) use launch::Launch;
