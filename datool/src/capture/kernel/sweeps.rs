//! The programs that run on request, over all the tasks or all the open files on the host.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
};

use super::{
    programs::Programs,
    sys::{self, Hook},
};
use crate::symbols::Btf;

pub(in crate::capture) struct Sweep(OwnedFd);

impl Sweep {
    /// It sends the registers of the traced threads that are in a long wait.
    pub(in crate::capture) fn of_waits(programs: &Programs, types: &Btf) -> io::Result<Self> {
        Self::load(programs, "ongoing_waits", types.function_id("bpf_iter_task"))
    }

    /// It sends the requests that have long had no read, or whose read was withheld and has had no reply.
    pub(in crate::capture) fn of_requests(programs: &Programs, types: &Btf) -> io::Result<Self> {
        Self::load(programs, "hanging_requests", types.function_id("bpf_iter_task_file"))
    }

    fn load(programs: &Programs, name: &str, iterator: Option<u32>) -> io::Result<Self> {
        let iterator = iterator.ok_or(io::ErrorKind::Unsupported)?;
        let program = programs.instance(name, Hook::Iterator(iterator), None)?;
        sys::link_iterator(program.as_fd()).map(Self)
    }

    pub(in crate::capture) fn run(&self) -> io::Result<()> {
        sys::run_iterator(self.0.as_fd())
    }
}
