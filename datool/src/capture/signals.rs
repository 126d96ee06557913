//! The signals that end a trace.

use std::io;

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::children::Launch;

pub(super) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    /// `None` under `nohup`.
    hang_up: Option<unix::Signal>,
    /// Caught so that a limit on file size is an error from `write`, and not our death.
    _file_too_large: unix::Signal,
}

impl Signals {
    /// Call it inside the runtime.
    pub(super) fn catch() -> io::Result<Self> {
        let status = procfs::process::Process::myself().and_then(|own| own.status());
        let ignores_hang_up = status.is_ok_and(|own| own.sigign & 1 << (libc::SIGHUP - 1) != 0);
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: (!ignores_hang_up).then(|| unix::signal(SignalKind::hangup())).transpose()?,
            _file_too_large: unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }

    /// Waits for a signal. A terminal sends its own to the command as well; a supervisor's
    /// SIGTERM is meant for the command but reaches only us.
    pub(super) async fn next(&mut self, launch: Option<&Launch>) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => {}
            _ = self.terminate.recv() => launch.into_iter().for_each(|launch| launch.forward(Signal::SIGTERM)),
        }
    }
}
