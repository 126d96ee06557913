//! What a worker process of `datool watch` has from its parent, the service.

use std::{
    io,
    os::{
        fd::{BorrowedFd, RawFd},
        unix::net::UnixStream,
    },
};

use tokio::signal::unix::{SignalKind, signal};

use crate::capture::host::selection;

/// From now on SIGHUP and SIGUSR1 do nothing, as they are for the service, and none of its processes is traced.
pub(crate) fn become_worker() -> io::Result<()> {
    nix::sys::prctl::set_name(c"datool-worker")?;
    selection::count_parent_as_ours();
    // A handler outlives its runtime. Unlike an ignored signal, it is not passed on to a command.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    [SignalKind::hangup(), SignalKind::user_defined1()]
        .into_iter()
        .try_for_each(|kind| signal(kind).map(drop))
}

/// Takes it over, so that no command inherits it. Call it before any file is opened.
pub(crate) fn inherited_socket(descriptor: RawFd) -> io::Result<UnixStream> {
    // A descriptor that is not open has no such link.
    std::fs::read_link(format!("/proc/self/fd/{descriptor}"))?;
    // SAFETY: it is open, and nothing closes it before the copy has been made.
    let copy = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
    let socket = UnixStream::from(copy);
    socket.peer_addr()?;
    nix::unistd::close(descriptor)?;
    Ok(socket)
}
