//! A small process that puts the terminal right if datool dies without doing so, as by `kill -9`.

use std::io::{self, PipeWriter, Read as _, Write as _};

use anyhow::{Context as _, Result};
use nix::{
    sys::{
        signal::SigSet,
        termios::{LocalFlags, SetArg, tcgetattr, tcsetattr},
        wait::waitpid,
    },
    unistd::{ForkResult, Pid, fork, write},
};

/// Leaves the alternate screen, and resets the colours and the cursor.
const RESTORE: &[u8] = b"\x1b[?1049l\x1b[0m\x1b[?25h";

pub(crate) struct TerminalKeeper {
    pid: Pid,
    orders: Option<PipeWriter>,
}

impl TerminalKeeper {
    /// Call it before anything is opened that must go away with datool.
    pub(crate) fn start() -> Result<Self> {
        let (terminal, (mut their_orders, orders)) = (io::stdout(), io::pipe()?);
        let saved = tcgetattr(&terminal).context("cannot read the terminal's settings")?;
        // SAFETY: the child allocates nothing and takes no lock; it only makes system calls.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, orders: Some(orders) });
        }
        drop(orders);
        // It must outlive a signal to the whole job, and then write from the background.
        let _ = SigSet::all().thread_block();
        let mut is_armed = [0];
        while their_orders.read(&mut is_armed).is_ok_and(|bytes| bytes > 0) {}
        if is_armed[0] != 0 {
            // A shell may have set up the terminal for its prompt already, and that keeps signals on.
            if tcgetattr(&terminal).is_ok_and(|now| !now.local_flags.contains(LocalFlags::ISIG)) {
                let _ = tcsetattr(&terminal, SetArg::TCSANOW, &saved);
            }
            let _ = write(&terminal, RESTORE);
        }
        // SAFETY: it only ends the process, without the parent's clean-up.
        unsafe { libc::_exit(0) }
    }

    /// Says whether the terminal needs restoring from now on.
    pub(crate) fn arm(&self, is_armed: bool) {
        let _ = self.orders.as_ref().map(|mut pipe| pipe.write_all(&[is_armed.into()]));
    }
}

impl Drop for TerminalKeeper {
    fn drop(&mut self) {
        self.orders = None;
        let _ = waitpid(self.pid, None);
    }
}
