//! The processes that datool starts, which are a command to trace and helpers of its own, and the
//! signals that it gets.

mod account;
mod helper;
mod holder;
mod launch;
mod signals;
mod terminal_keeper;
mod worker;

pub(crate) use account::sudo_user;
pub(super) use helper::Helper;
pub(crate) use holder::ProbeHolder;
pub(super) use holder::{LINKS_AT_ONCE, LinkId, Uprobes};
pub(crate) use launch::Launch;
pub(crate) use signals::DeferredSignals;
pub(super) use signals::{Signals, is_stop_pending};
pub(crate) use terminal_keeper::TerminalKeeper;
pub(crate) use worker::{become_worker, inherited_socket};
