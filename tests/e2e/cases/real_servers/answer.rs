//! The part of the JSON contract that holds an answer about requests.

use std::fmt;

use serde::Deserialize;

use crate::harness::Stack;

#[derive(Deserialize)]
pub(super) struct Report {
    pub(super) begin_ns: u64,
    pub(super) duration_ns: u64,
    pub(super) why: Answer,
}

#[derive(Deserialize)]
pub(super) struct Answer {
    pub(super) subject: Subject,
    pub(super) verdict: Verdict,
    pub(super) calls: usize,
    pub(super) latency_ns: Option<Latency>,
    /// The largest first.
    pub(super) causes: Vec<Cause>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Subject {
    Requests,
    Function,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Found,
    Steady,
    Unsure,
}

#[derive(Deserialize)]
pub(super) struct Latency {
    pub(super) p99: u64,
}

#[derive(Deserialize)]
pub(super) struct Cause {
    pub(super) kind: String,
    pub(super) share: f64,
    pub(super) path: Stack,
    pub(super) source: Option<String>,
    pub(super) on: Option<String>,
    pub(super) waited_for: Option<Waker>,
    /// For a reply, the kind of what the innermost server did.
    pub(super) ends_in: Option<String>,
    /// The upstreams, from the outermost inward.
    #[serde(default)]
    pub(super) servers: Vec<Upstream>,
}

#[derive(Deserialize)]
pub(super) struct Waker {
    pub(super) comm: String,
    pub(super) doing: Stack,
    pub(super) doing_source: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Upstream {
    pub(super) address: String,
}

/// In brief, such as `71% reply via 127.0.0.1:8081: sleep in clock_nanosleep`.
impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.0}% {}", self.share * 100.0, self.kind)?;
        for server in &self.servers {
            write!(out, " via {}", server.address)?;
        }
        if let Some(kind) = &self.ends_in {
            write!(out, ": {kind}")?;
        }
        if let Some(function) = self.path.0.last() {
            write!(out, " in {function:.40}")?;
        }
        if let Some(source) = &self.source {
            write!(out, " at {source}")?;
        }
        if let Some(on) = &self.on {
            write!(out, " on {on:.40}")?;
        }
        if let Some(waker) = &self.waited_for {
            write!(out, " for {}", waker.comm)?;
            if let Some(function) = waker.doing.0.last() {
                write!(out, " doing {function:.40}")?;
            }
            if let Some(source) = &waker.doing_source {
                write!(out, " at {source}")?;
            }
        }
        Ok(())
    }
}
