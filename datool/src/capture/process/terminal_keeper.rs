//! A small process that puts the terminal right if datool dies without doing so, as by `kill -9`.

use std::io::{self, PipeReader, Read as _};

use anyhow::{Context as _, Result};
use nix::{
    sys::{
        signal::SigSet,
        termios::{LocalFlags, SetArg, tcgetattr, tcsetattr},
    },
    unistd::write,
};

use super::Helper;

/// Leaves the alternate screen, and resets the colours and the cursor.
const RESTORE: &[u8] = b"\x1b[?1049l\x1b[0m\x1b[?25h";

pub(crate) struct TerminalKeeper(Helper);

impl TerminalKeeper {
    /// Call it before anything is opened that must go away with datool.
    pub(crate) fn start() -> Result<Self> {
        let terminal = io::stdout();
        let saved = tcgetattr(&terminal).context("cannot read the terminal's settings")?;
        let serve = |mut orders: PipeReader| {
            // It must outlive a signal to the whole job, and then write from the background.
            let _ = SigSet::all().thread_block();
            let mut is_armed = [0];
            while orders.read(&mut is_armed).is_ok_and(|bytes| bytes > 0) {}
            if is_armed[0] != 0 {
                // A shell may have set up the terminal for its prompt already, and that keeps signals on.
                if tcgetattr(&terminal).is_ok_and(|now| !now.local_flags.contains(LocalFlags::ISIG))
                {
                    let _ = tcsetattr(&terminal, SetArg::TCSANOW, &saved);
                }
                let _ = write(&terminal, RESTORE);
            }
        };
        // SAFETY: `serve` only makes system calls.
        Ok(Self(unsafe { Helper::start(serve) }?))
    }

    /// Says whether the terminal needs restoring from now on.
    pub(crate) fn arm(&self, is_armed: bool) {
        let _ = self.0.order(&[is_armed.into()]);
    }
}
