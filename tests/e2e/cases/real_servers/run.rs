//! Asks `why` about one server once, and compares its figures with the client's.

use std::{path, time::Duration};

use serde::Deserialize;

use super::{
    answer::{Answer, Report},
    expected::{Judgement, Server},
};
use crate::harness::Machine;

const COUNT_TOLERANCE_PERCENT: usize = 1;
const P99_TOLERANCE_PERCENT: u64 = 10;
/// A p99 this close to the client's always fits: the client also counts the time that it takes to wake up.
const P99_TOLERANCE_NS: u64 = 500_000;
const CAUSES_IN_A_ROW: usize = 3;

/// What `ask.sh` prints.
#[derive(Deserialize)]
struct Output {
    /// The standard output of `why`.
    report: String,
    /// The standard error of `why`.
    messages: String,
    wall_ms: u64,
    /// The client's whole log, which begins before the trace and ends after it.
    requests: Vec<Request>,
    /// Signs of probes that appeared in the server's memory.
    changed_code: Vec<String>,
}

#[derive(Deserialize)]
struct Request {
    start_ns: u64,
    end_ns: u64,
}

#[derive(Default)]
struct Figures {
    count: usize,
    p99_ns: u64,
}

pub(super) struct Run {
    name: &'static str,
    pub(super) judgement: Judgement,
    /// What is amiss apart from the causes, such as a count that differs from the client's.
    pub(super) flaws: Vec<String>,
    pub(super) wall_time: Duration,
    brief_answer: String,
    datool: Figures,
    client: Figures,
}

impl Run {
    pub(super) const HEADER: &str = "\
        | Case | Judgement | Answer | Count | Client's | p99, ms | Client's | Seconds | Flaws |\n\
        |---|---|---|---|---|---|---|---|---|";

    pub(super) fn new(machine: &Machine, server: &Server, round: usize) -> Self {
        let output = ask(machine, server.name, round);
        let mut run = Self {
            name: server.name,
            judgement: Judgement::Wrong,
            flaws: Vec::new(),
            wall_time: Duration::from_millis(output.wall_ms),
            brief_answer: String::new(),
            datool: Figures::default(),
            client: Figures::default(),
        };
        match serde_json::from_str::<Report>(&output.report) {
            Ok(report) => {
                run.judgement = server.judge(&report.why);
                run.brief_answer = in_brief(&report.why);
                run.datool = Figures::of_datool(&report.why);
                run.client = Figures::of_client(&output.requests, &report);
                run.flaws = run.datool.differences_from(&run.client);
            }
            Err(error) => {
                let messages = output.messages.replace('\n', " ");
                run.brief_answer = format!("no answer ({error}): {messages}");
            }
        }
        for sign in &output.changed_code {
            run.flaws.push(format!("code changed in pid {sign}"));
        }
        run
    }

    pub(super) fn is_perfect(&self) -> bool {
        self.judgement == Judgement::Right && self.flaws.is_empty()
    }

    /// A line of a Markdown table, to go under `HEADER`.
    pub(super) fn row(&self) -> String {
        format!(
            "| {} | {} | {} | {} | {} | {:.2} | {:.2} | {:.1} | {} |",
            self.name,
            format!("{:?}", self.judgement).to_uppercase(),
            self.brief_answer,
            self.datool.count,
            self.client.count,
            self.datool.p99_ns as f64 / 1e6,
            self.client.p99_ns as f64 / 1e6,
            self.wall_time.as_secs_f64(),
            self.flaws.join(", ")
        )
    }
}

fn ask(machine: &Machine, name: &str, round: usize) -> Output {
    let mut script = format!(r#"unshare --net sh "$SERVERS/ask.sh" {name}"#);
    if let Some(keep) = std::env::var_os("DATOOL_KEEP") {
        let directory = path::absolute(keep).unwrap().join(format!("{name}-{round}"));
        let quoted = directory.to_str().unwrap().replace('\'', r"'\''");
        script = format!("{script} '{quoted}'");
    }
    serde_json::from_value(machine.json(&script)).unwrap()
}

fn in_brief(answer: &Answer) -> String {
    let mut parts = vec![format!("{:?}, {:?}", answer.subject, answer.verdict).to_lowercase()];
    parts.extend(answer.causes.iter().take(CAUSES_IN_A_ROW).map(ToString::to_string));
    parts.join("; ")
}

impl Figures {
    fn of_datool(answer: &Answer) -> Self {
        let p99_ns = answer.latency_ns.as_ref().map_or(0, |latency| latency.p99);
        Self { count: answer.calls, p99_ns }
    }

    /// Counts only the requests that began and ended during the trace.
    fn of_client(requests: &[Request], report: &Report) -> Self {
        let end_ns = report.begin_ns + report.duration_ns;
        let mut latencies_ns: Vec<u64> = requests
            .iter()
            .filter(|request| request.start_ns >= report.begin_ns && request.end_ns <= end_ns)
            .map(|request| request.end_ns - request.start_ns)
            .collect();
        if latencies_ns.is_empty() {
            return Self::default();
        }
        latencies_ns.sort_unstable();
        let count = latencies_ns.len();
        Self { count, p99_ns: latencies_ns[(count * 99).div_ceil(100) - 1] }
    }

    fn differences_from(&self, client: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        if self.count.abs_diff(client.count) * 100 > client.count * COUNT_TOLERANCE_PERCENT {
            differences.push("count differs".to_owned());
        }
        let tolerance_ns = P99_TOLERANCE_NS.max(client.p99_ns * P99_TOLERANCE_PERCENT / 100);
        if self.p99_ns.abs_diff(client.p99_ns) > tolerance_ns {
            differences.push("p99 differs".to_owned());
        }
        differences
    }
}
