//! Serves the metrics and the health check, and nothing else.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use hyper::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, ALLOW, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use tokio::{net::TcpListener, task::JoinHandle};

use super::metrics::Metrics;

/// With more, the oldest is closed, so that idle clients cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// It serves until it is dropped.
pub(super) struct Server {
    /// As it was asked for, and with the port that the system chose.
    pub(super) wanted: SocketAddr,
    pub(super) address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    pub(super) async fn start(wanted: SocketAddr, metrics: Arc<Mutex<Metrics>>) -> Result<Self> {
        let listener = TcpListener::bind(wanted).await;
        let listener = listener.map_err(|error| {
            anyhow!("cannot listen on {wanted}: {error}\nhelp: give --listen another address")
        })?;
        Ok(Self {
            wanted,
            address: listener.local_addr()?,
            task: tokio::spawn(accept(listener, metrics)),
        })
    }

    /// For an address with the same port, which two listeners cannot have at once. If that fails, it stays.
    pub(super) async fn move_to(
        &mut self,
        wanted: SocketAddr,
        metrics: &Arc<Mutex<Metrics>>,
    ) -> Result<()> {
        self.task.abort();
        while !self.task.is_finished() {
            tokio::task::yield_now().await;
        }
        let moved = Self::start(wanted, Arc::clone(metrics)).await.map(|server| *self = server);
        if moved.is_err() {
            *self = Self::start(self.wanted, Arc::clone(metrics)).await?;
        }
        moved
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, metrics: Arc<Mutex<Metrics>>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors may have run out.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().iter().for_each(JoinHandle::abort);
        }
        let metrics = Arc::clone(&metrics);
        let respond = move |request| {
            std::future::ready(Ok::<_, Infallible>(response(&request, &metrics.lock())))
        };
        let mut options = http1::Builder::new();
        options.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        let served = options.serve_connection(TokioIo::new(stream), service_fn(respond));
        connections.push_back(tokio::spawn(tokio::time::timeout(CONNECTION_TIME, served)));
        // Its request is read before a flood of others can push it out.
        tokio::task::yield_now().await;
    }
}

fn response<B>(request: &Request<B>, metrics: &Metrics) -> Response<String> {
    let reply = |status, kind, body: String| {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    };
    let plain =
        |status, text: &str| reply(status, "text/plain; charset=utf-8", format!("{text}\n"));
    let accepted =
        request.headers().get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            plain(StatusCode::METHOD_NOT_ALLOWED, "this server is read-only")
        }
        "/metrics" if accepted.contains("application/openmetrics-text") => {
            reply(StatusCode::OK, OPEN_METRICS, metrics.encode(true))
        }
        "/metrics" => reply(StatusCode::OK, prometheus_text::CONTENT_TYPE, metrics.encode(false)),
        "/healthz" | "/health" => match &metrics.targets_down()[..] {
            [] if metrics.has_targets() => plain(StatusCode::OK, "ok"),
            [] => plain(StatusCode::SERVICE_UNAVAILABLE, "starting"),
            down => plain(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("not traced: {}; see the log", down.join(", ")),
            ),
        },
        _ => plain(StatusCode::NOT_FOUND, "there are only /metrics and /healthz"),
    }
}
