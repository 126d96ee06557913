//! The signals that end a trace.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use tokio::signal::unix::{self, SignalKind};

use super::Launch;

/// Keeps back the signals that end a trace while probes are attached, so that datool exits only
/// after they are gone again. A signal that came meanwhile takes effect when this is dropped.
pub(crate) struct DeferredSignals(SigSet);

impl DeferredSignals {
    pub(crate) fn begin() -> io::Result<Self> {
        let mut signals = Signal::SIGINT | Signal::SIGTERM;
        signals.extend((!ignores_hang_up()).then_some(Signal::SIGHUP));
        Ok(Self(signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?))
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        let _ = self.0.thread_set_mask();
    }
}

/// Whether a signal that ends a trace is being kept back.
pub(in crate::capture) fn is_stop_pending() -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised and writable.
    unsafe { libc::sigpending(&raw mut pending) };
    // SAFETY: the set is initialised.
    let pending = unsafe { SigSet::from_sigset_t_unchecked(pending) };
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().any(|stop| pending.contains(stop))
}

/// As under `nohup`.
fn ignores_hang_up() -> bool {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    status.is_ok_and(|own| own.sigign & 1 << (libc::SIGHUP - 1) != 0)
}

pub(in crate::capture) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    /// `None` under `nohup`.
    hang_up: Option<unix::Signal>,
    /// Caught so that a limit on file size is an error from `write`, and not our death.
    _file_too_large: unix::Signal,
}

impl Signals {
    /// Call it inside the runtime.
    pub(in crate::capture) fn catch(ends_on_hang_up: bool) -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: (!ignores_hang_up() && ends_on_hang_up)
                .then(|| unix::signal(SignalKind::hangup()))
                .transpose()?,
            _file_too_large: unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }

    /// Waits for a signal. A terminal sends its own to the command as well; a supervisor's
    /// SIGTERM is meant for the command but reaches only us.
    pub(in crate::capture) async fn next(&mut self, launch: Option<&Launch>) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => {}
            _ = self.terminate.recv() => launch.into_iter().for_each(|launch| launch.forward(Signal::SIGTERM)),
        }
    }
}
