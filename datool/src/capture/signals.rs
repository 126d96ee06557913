//! The signals that end a trace.

use std::io;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::children::Launch;

pub(super) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hang_up: unix::Signal,
    /// Caught so that a limit on file size is an error from `write`, and not our death.
    _file_too_large: unix::Signal,
}

impl Signals {
    /// Call it inside the runtime.
    pub(super) fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: unix::signal(SignalKind::hangup())?,
            _file_too_large: unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }

    /// Waits for a signal. A terminal sends its own to the command as well; a supervisor's
    /// SIGTERM is meant for the command but reaches only us.
    pub(super) async fn next(&mut self, launch: Option<&Launch>) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.hang_up.recv() => {}
            _ = self.terminate.recv() => launch.into_iter().for_each(|launch| launch.forward(Signal::SIGTERM)),
        }
    }
}
