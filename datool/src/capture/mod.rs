//! Loads the eBPF programs, attaches them, and drains their records into a stream of events.
//!
//! Every probe is held by a file descriptor and nothing is pinned, so all of it goes however datool
//! ends. User probes change the target's code, and so have a process of their own to hold them.
//!
//! The `tracer` sets a trace up. Then the `collector` drains it, while the `supervisor` changes its
//! probes on another thread. They are made of:
//!
//! - `probes`: the table of links and cookies, which can change at any time;
//! - `jumps`: the probes that a launched command can get in place of breakpoints;
//! - `stream`: from the rings to events in order;
//! - `owners`: whose each process and listener is, where several targets share a trace;
//! - `calibration`: what each kind of probe costs; `pace`: how often things are looked at;
//! - `kernel`, `process` and `host`: the programs and system calls, the processes that datool starts,
//!   and what the system says of itself.

#![allow(
    unsafe_code,
    reason = "raw system calls, `fork` and generated code live here, and nowhere else"
)]

mod calibration;
mod collector;
mod doctor;
mod host;
mod jumps;
mod kernel;
mod owners;
mod pace;
mod probes;
mod process;
mod stream;
mod supervisor;
mod tracer;

pub(crate) use collector::{Collector, Observer, Progress};
pub(crate) use doctor::{repair, repair_strays, try_facilities};
pub(crate) use host::{
    Niceness, check_access,
    listeners::listeners_of,
    now_ns, origin,
    selection::{find_members, has_workers},
    threads::{check_process, debugger_of, ticks_since_boot, was_running_at},
};
pub(crate) use owners::{OwnerId, Owners, Server};
pub(crate) use process::{
    DeferredSignals, Launch, ProbeHolder, TerminalKeeper, become_worker, inherited_socket,
    sudo_user,
};
pub(crate) use supervisor::Request;
pub(crate) use tracer::Tracer;
