//! A client that runs all through a measurement, and what it has seen in each hundredth of a second.

use std::{
    fs::{self, File},
    ops::Range,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Result, ensure};
use nix::time::ClockId;

use super::run::run;

/// A stretch of time, in seconds of the clock that the client and datool both use.
pub(super) type Span = Range<f64>;

const SLOT_S: f64 = 0.01;

pub(super) fn now_s() -> f64 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock"))
        .as_secs_f64()
}

pub(super) fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// It is ended when it is dropped.
pub(super) struct Client {
    process: Child,
    output: String,
}

impl Client {
    /// `command` runs `load_client`. Clients that run together need different names.
    pub(super) fn start(name: &str, command: &str) -> Result<Self> {
        let output = format!("{name}.log");
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {command}")]).stdout(File::create(&output)?);
        Ok(Self { process: shell.spawn()?, output })
    }

    /// Ends it, and returns the numbers on each of its lines.
    fn finish(mut self) -> Result<Vec<Vec<f64>>> {
        run(&format!("kill {}", self.process.id()))?;
        ensure!(self.process.wait()?.success(), "the client has failed");
        let numbers = |line: &str| line.split(' ').map(|word| Ok(word.parse()?)).collect();
        fs::read_to_string(&self.output)?.lines().map(numbers).collect()
    }

    /// For a client with `--summary`.
    pub(super) fn into_summary(self) -> Result<Summary> {
        let slot = |line: Vec<f64>| Slot {
            start_s: line[0] / 1e9,
            requests: line[1],
            longest_s: line[2] / 1e9,
        };
        Ok(Summary(self.finish()?.into_iter().map(slot).collect()))
    }

    /// For any other.
    pub(super) fn into_requests(self) -> Result<Vec<Span>> {
        Ok(self.finish()?.into_iter().map(|line| line[0] / 1e9..line[1] / 1e9).collect())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}

struct Slot {
    start_s: f64,
    requests: f64,
    longest_s: f64,
}

pub(super) struct Summary(Vec<Slot>);

impl Summary {
    fn within<'a>(&'a self, spans: &'a [Span]) -> impl Iterator<Item = &'a Slot> {
        spans.iter().flat_map(|span| {
            let first = self.0.partition_point(|slot| slot.start_s < span.start);
            self.0[first..].iter().take_while(|slot| slot.start_s + SLOT_S <= span.end)
        })
    }

    /// Requests a second.
    pub(super) fn rate(&self, spans: &[Span]) -> f64 {
        let requests: f64 = self.within(spans).map(|slot| slot.requests).sum();
        requests / (self.within(spans).count() as f64 * SLOT_S)
    }

    pub(super) fn longest_s(&self, spans: &[Span]) -> f64 {
        self.within(spans).map(|slot| slot.longest_s).fold(0.0, f64::max)
    }
}
