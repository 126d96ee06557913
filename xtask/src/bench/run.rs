//! Runs a shell command and measures it.

use std::{
    fs::{self, File},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

pub(super) struct Run {
    pub(super) stdout: String,
    pub(super) seconds: f64,
    /// The peak of its anonymous memory, which leaves out the rings and its files.
    pub(super) megabytes: f64,
}

pub(super) fn run(command: &str) -> Result<Run> {
    let start = Instant::now();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("exec {command}")])
        .stdout(File::create("stdout")?)
        .stderr(File::create("stderr")?);
    let (mut child, mut megabytes) = (shell.spawn()?, 0.0_f64);
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        megabytes = megabytes.max(anonymous_megabytes(child.id()).unwrap_or(0.0));
        std::thread::sleep(Duration::from_millis(5));
    };
    ensure!(status.success(), "{command}: {}", fs::read_to_string("stderr")?);
    Ok(Run {
        seconds: start.elapsed().as_secs_f64(),
        stdout: fs::read_to_string("stdout")?,
        megabytes,
    })
}

/// The anonymous memory of a process; `None` once it has exited.
pub(super) fn anonymous_megabytes(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    let kibibytes: f64 = line.trim_end_matches("kB").trim().parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

impl Run {
    /// What the workload measured for itself.
    pub(super) fn ns(&self) -> Result<f64> {
        self.stdout
            .lines()
            .find_map(|line| line.strip_prefix("ns ")?.parse().ok())
            .context("the workload printed no time")
    }

    /// The word of the output that starts like this.
    pub(super) fn word(&self, start: &str) -> Result<&str> {
        self.stdout
            .split_whitespace()
            .find(|word| word.starts_with(start))
            .context("unexpected output")
    }

    /// A number from the JSON report in the output.
    pub(super) fn figure(&self, pointer: &str) -> Result<f64> {
        let report: Value =
            serde_json::from_str(&self.stdout[self.stdout.find('{').unwrap_or(0)..])?;
        report
            .pointer(pointer)
            .and_then(Value::as_f64)
            .with_context(|| format!("the report has no {pointer}"))
    }
}

pub(super) fn median(figures: impl IntoIterator<Item = f64>) -> Result<f64> {
    let mut figures = Vec::from_iter(figures.into_iter().filter(|figure| figure.is_finite()));
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().context("nothing could be measured")
}

/// The median figure of each command. They take turns, so that drift hits all alike.
pub(super) fn medians<const N: usize>(
    rounds: usize,
    commands: [&str; N],
    figure: impl Fn(&Run) -> Result<f64>,
) -> Result<[f64; N]> {
    let mut figures = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (command, figures) in commands.iter().zip(&mut figures) {
            figures.push(figure(&run(command)?)?);
        }
    }
    let mut medians = [0.0; N];
    for (slot, figures) in medians.iter_mut().zip(figures) {
        *slot = median(figures)?;
    }
    Ok(medians)
}
