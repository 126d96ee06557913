//! A copy of datool that takes orders through a pipe. The pipe closes however datool ends, which
//! tells the helper to end too.

use std::io::{self, PipeReader, PipeWriter, Write as _};

use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, Pid, fork},
};

pub(in crate::capture) struct Helper {
    pid: Pid,
    /// `None` only while it is dropped.
    orders: Option<PipeWriter>,
}

impl Helper {
    /// # Safety
    ///
    /// `serve` runs after a `fork`, so it must allocate nothing and take no lock.
    pub(in crate::capture) unsafe fn start(serve: impl FnOnce(PipeReader)) -> io::Result<Self> {
        let (their_orders, orders) = io::pipe()?;
        // SAFETY: the caller vouches for all that the child runs.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, orders: Some(orders) });
        }
        drop(orders);
        serve(their_orders);
        // SAFETY: it only ends the process, without the parent's clean-up.
        unsafe { libc::_exit(0) }
    }

    pub(in crate::capture) fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub(in crate::capture) fn order(&self, bytes: &[u8]) -> io::Result<()> {
        self.orders.iter().try_for_each(|mut pipe| pipe.write_all(bytes))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.orders = None;
        let _ = waitpid(self.pid, None);
    }
}
