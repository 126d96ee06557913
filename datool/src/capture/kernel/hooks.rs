//! The places in the kernel at which programs run that are no function's probe.
//!
//! A hook costs something each time that the kernel passes it, even if its program does nothing. So each is attached
//! only at the levels that need it.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
};

use super::sys::{self, AttachPoint};
use crate::event::Level;

pub(in crate::capture) enum Place {
    Tracepoint(String),
    /// The function that the program was loaded for.
    Trampoline,
    Kprobe(String),
}

struct Hook {
    program: OwnedFd,
    place: Place,
    /// The lowest level that needs it.
    level: Level,
    link: Option<OwnedFd>,
}

impl Hook {
    fn attach(&mut self) -> io::Result<()> {
        let program = self.program.as_fd();
        self.link = Some(match &self.place {
            Place::Tracepoint(name) => sys::link_tracepoint(program, name),
            Place::Trampoline => sys::link_trampoline(program),
            Place::Kprobe(symbol) => {
                sys::attach_probe(program, &AttachPoint::KernelSymbol(symbol), false, None)
            }
        }?);
        Ok(())
    }
}

/// They are attached in the order in which they were added, and detached in the opposite one.
#[derive(Default)]
pub(in crate::capture) struct Hooks(Vec<Hook>);

impl Hooks {
    /// Attaches it at once, since every trace begins at the full level.
    pub(super) fn add(&mut self, program: OwnedFd, place: Place, level: Level) -> io::Result<()> {
        let mut hook = Hook { program, place, level, link: None };
        hook.attach().map(|()| self.0.push(hook))
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// Removes all but the first so many.
    pub(super) fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    pub(in crate::capture) fn set_level(&mut self, level: Level) -> io::Result<()> {
        for hook in self.0.iter_mut().rev().filter(|hook| hook.level > level) {
            hook.link = None;
        }
        let mut missing =
            self.0.iter_mut().filter(|hook| hook.level <= level && hook.link.is_none());
        missing.try_for_each(Hook::attach)
    }

    /// Each hook goes when its link is dropped.
    pub(in crate::capture) fn into_links(self) -> impl Iterator<Item = OwnedFd> {
        self.0.into_iter().filter_map(|hook| hook.link)
    }
}
