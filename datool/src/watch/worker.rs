//! The service's hold on a process that traces for it.

use std::{
    io,
    os::{
        fd::AsRawFd as _,
        unix::{net::UnixStream, process::ExitStatusExt as _},
    },
    sync::atomic::{AtomicU64, Ordering},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader},
    process::{Child, Command},
    sync::mpsc::{Sender, UnboundedReceiver, UnboundedSender, unbounded_channel},
};

use super::protocol::{Assignment, Order, Update, line_of};

pub(super) type WorkerId = u64;

pub(super) enum News {
    Update(Update),
    /// With its status as a shell would give it. This is always the last.
    Exit(u8),
}

pub(super) type Message = (WorkerId, News);

enum Request {
    Line(Vec<u8>),
    Signal(Signal),
}

/// It stops when this is dropped.
pub(super) struct Worker {
    pub(super) id: WorkerId,
    pub(super) is_ready: bool,
    requests: UnboundedSender<Request>,
}

impl Worker {
    pub(super) fn start(assignment: &Assignment, news: Sender<Message>) -> io::Result<Self> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let (ours, theirs) = UnixStream::pair()?;
        // The service has one thread, so no other child can inherit it.
        fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
        ours.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(ours)?;
        // This is still our own program after an upgrade has replaced its file.
        let child = Command::new("/proc/self/exe")
            .arg0("datool")
            .args(["watch", "--worker", &theirs.as_raw_fd().to_string()])
            .spawn()?;
        let (id, (requests, inbox)) =
            (STARTED.fetch_add(1, Ordering::Relaxed), unbounded_channel());
        drop(requests.send(Request::Line(line_of(assignment))));
        tokio::spawn(attend(child, socket, inbox, (id, news)));
        Ok(Self { id, is_ready: false, requests })
    }

    pub(super) fn order(&self, order: Order) {
        // If it has exited, the news of that is on its way.
        let _ = self.requests.send(Request::Line(line_of(&order)));
    }

    /// It passes a SIGTERM on to its command.
    pub(super) fn signal(&self, signal: Signal) {
        let _ = self.requests.send(Request::Signal(signal));
    }
}

/// Passes orders and updates on until the worker has exited.
async fn attend(
    mut child: Child,
    socket: tokio::net::UnixStream,
    mut inbox: UnboundedReceiver<Request>,
    (id, news): (WorkerId, Sender<Message>),
) {
    let (updates, mut orders) = socket.into_split();
    let (mut lines, mut is_held) = (BufReader::new(updates).lines(), true);
    loop {
        tokio::select! {
            line = lines.next_line() => match line.ok().flatten().and_then(|it| serde_json::from_str(&it).ok()) {
                Some(update) => drop(news.send((id, News::Update(update))).await),
                None => break,
            },
            request = inbox.recv(), if is_held => match request {
                Some(Request::Line(line)) => drop(orders.write_all(&line).await),
                // Until it is reaped, its id cannot belong to another process.
                Some(Request::Signal(signal)) => drop(child.id().map(|pid| kill(Pid::from_raw(pid as i32), signal))),
                None => {
                    is_held = false;
                    drop(orders.shutdown().await);
                }
            },
        }
    }
    drop(orders);
    let status = child.wait().await.ok();
    let status =
        status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal))).unwrap_or(1);
    drop(news.send((id, News::Exit(status as u8))).await);
}
