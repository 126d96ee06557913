//! Runs `why` on a server, and reads from its report when it observed how much.

use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::{
    client::{Span, now_s},
    servers::Server,
};

pub(super) struct Search {
    /// From datool's start to its end.
    pub(super) life: Span,
    /// Each level that the trace has had, in order.
    pub(super) levels: Vec<(String, Span)>,
    pub(super) report: Value,
}

impl Search {
    /// Unlike [`run`](super::run::run), it sleeps until datool ends, and so takes no CPU from the server.
    pub(super) fn run(server: &Server, flags: &[&str]) -> Result<Self> {
        let (pid, start_s) = (server.pid().to_string(), now_s());
        let output = Command::new("./datool")
            .args(["why", "--format", "json", "-p", &pid])
            .args(flags)
            .output()?;
        let life = start_s..now_s();
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self::of_report(serde_json::from_slice(&output.stdout)?, Some(life))
    }

    /// Without a `life`, that is the time which the report covers, as in a watcher's dump.
    pub(super) fn of_report(report: Value, life: Option<Span>) -> Result<Self> {
        let seconds = |ns: &Value| ns.as_f64().map(|ns| ns / 1e9).context("a time is missing");
        let begin_s = seconds(&report["begin_ns"])?;
        let end_s = begin_s + seconds(&report["duration_ns"])?;
        let mut levels = vec![("full".to_owned(), begin_s..end_s)];
        for change in report["levels"].as_array().context("the levels are missing")? {
            let at_s = begin_s + seconds(&change["at_ns"])?;
            levels.last_mut().into_iter().for_each(|(_, earlier)| earlier.end = at_s);
            levels.push((change["level"].as_str().unwrap_or_default().into(), at_s..end_s));
        }
        Ok(Self { life: life.unwrap_or(begin_s..end_s), levels, report })
    }

    /// A number in its answer.
    pub(super) fn figure(&self, name: &str) -> f64 {
        self.report["why"][name].as_f64().unwrap_or(f64::NAN)
    }

    pub(super) fn length_s(&self) -> f64 {
        self.life.end - self.life.start
    }

    /// The stretches in which datool was at work: its start, and all the time in which it was not off.
    pub(super) fn episodes(&self) -> Vec<Span> {
        let (mut episodes, mut start_s) = (Vec::new(), self.life.start);
        for (_, off) in self.levels.iter().filter(|(level, _)| level == "off") {
            episodes.push(start_s..off.start);
            start_s = off.end;
        }
        episodes.push(start_s..self.life.end);
        episodes
    }
}
