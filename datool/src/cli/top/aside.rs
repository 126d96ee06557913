//! Keeps a launched command's output while the screen is in use.
//!
//! It goes to a file, which unlike a pipe outlives datool: the command is not harmed, and its output
//! is not lost, however datool ends.

use std::{
    fs::File,
    io::{self, Write as _},
    sync::mpsc::{RecvTimeoutError, channel},
    time::Duration,
};

use anyhow::{Result, anyhow};
use tempfile::NamedTempFile;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Aside(NamedTempFile);

impl Aside {
    pub(super) fn create() -> Result<Self> {
        let file = NamedTempFile::with_prefix("datool-top-").map_err(|error| {
            anyhow!("no file can be made for the command's output: {error}\nhelp: set TMPDIR to a writable directory")
        })?;
        log::info!(
            "the command gets no input from the terminal, and its output waits in {}",
            file.path().display()
        );
        Ok(Self(file))
    }

    pub(super) fn file(&self) -> &File {
        self.0.as_file()
    }

    /// Prints the output so far, and all that is added until `wait` returns. The file is removed
    /// only if all of it was printed.
    pub(super) fn show_during<T>(mut self, wait: impl FnOnce() -> T) -> T {
        let (running, ended) = channel::<()>();
        let written = self.0.reopen();
        let follow = move || {
            let mut written = written?;
            loop {
                let is_last =
                    ended.recv_timeout(FOLLOW_INTERVAL) == Err(RecvTimeoutError::Disconnected);
                io::copy(&mut written, &mut io::stdout()).and_then(|_| io::stdout().flush())?;
                if is_last {
                    return io::Result::Ok(());
                }
            }
        };
        let follower = std::thread::Builder::new().spawn(follow);
        let outcome = wait();
        drop(running);
        let is_shown = follower.is_ok_and(|follower| matches!(follower.join(), Ok(Ok(()))));
        self.0.disable_cleanup(!is_shown);
        outcome
    }
}
