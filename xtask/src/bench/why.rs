//! What `why` costs, as a server's client sees it. `docs/performance.md` has the method.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{
    client::{Client, Span, Summary, now_s, sleep},
    row,
    run::{median, run},
    search::Search,
    servers::{Server, nginx, postgresql, redis},
};

/// Searches follow each other for so long, with a gap after each.
const SEARCHING_S: f64 = 60.0;
const GAP_S: f64 = 1.0;
/// The kernel and datool go on working for a moment after a hook has gone.
const SETTLING_S: f64 = 0.2;
/// The time on either side of a traced stretch that it is compared with.
const REFERENCE_S: f64 = 0.25;
/// Empty programs and bpftrace are each attached so often, for so long.
const SHORT_ROUNDS: usize = 10;
const SHORT_ROUND_S: f64 = 0.25;

/// bpftrace's way to the same two histograms. It does not look at a request's first bytes, or at unsent replies.
const BPFTRACE: &str = r#"
    rawtracepoint:sk_data_ready { @arrived[arg0] = nsecs; }
    rawtracepoint:sock_recv_length /comm == str($1) && (int32)arg1 > 0/ { @queue = hist(nsecs - @arrived[arg0]); }
    rawtracepoint:sock_send_length /comm == str($1) && (int32)arg1 > 0/ { @all = hist(nsecs - @arrived[arg0]); }
    BEGIN { @begin = nsecs; }
    interval:ms:500 { printf("%lu %lu\n", @begin, nsecs); clear(@arrived); exit(); }"#;
/// A newer bpftrace than the system's runs on the libraries of its own release.
const LIBRARIES: &str = "trixie/usr/lib/x86_64-linux-gnu";

/// Calls `measure` for each server and each load, with the name of the two and the client's command.
fn for_each_load(measure: impl Fn(&Server, &str, &str) -> Result<()>) -> Result<()> {
    for start in [redis, postgresql, nginx] {
        let server = start()?;
        for (load, client) in
            [("with one client", server.load("--summary")), ("flat out", server.full_load())]
        {
            measure(&server, &format!("{}, {load}", server.name), &client)?;
        }
    }
    Ok(())
}

/// The part of its requests that the client has lost in this stretch, against the time just before and after.
fn loss(summary: &Summary, traced: &Span) -> f64 {
    let after_s = traced.end + SETTLING_S;
    let references = [traced.start - REFERENCE_S..traced.start, after_s..after_s + REFERENCE_S];
    1.0 - summary.rate(std::slice::from_ref(traced)) / summary.rate(&references)
}

/// The time that the client has lost in these stretches of datool's work.
pub(super) fn lost_s(summary: &Summary, episodes: &[Span]) -> f64 {
    let mut lost_s = 0.0;
    for episode in episodes.iter().filter(|episode| episode.end - episode.start > SETTLING_S / 2.0)
    {
        // What is left to do after an episode belongs to it.
        let whole = episode.start..episode.end + SETTLING_S;
        lost_s += loss(summary, &whole) * (whole.end - whole.start);
    }
    lost_s
}

pub(super) fn cost() -> Result<()> {
    for_each_load(|server, name, client| cost_at_load(server, name, client, SEARCHING_S))
}

/// A lone client leaves the CPUs idle half the time. datool's clock keeps them awake, which can save the client more
/// than the tracing costs. On a single CPU, client and server never leave it idle.
pub(super) fn cost_on_one_cpu() -> Result<()> {
    for start in [redis, postgresql, nginx] {
        let server = start()?;
        for pid in server.pids()? {
            // A child may have ended meanwhile.
            drop(run(&format!("taskset --all-tasks --pid --cpu-list 0 {pid}")));
        }
        let client = format!("taskset --cpu-list 0 {}", server.load("--summary"));
        cost_at_load(
            &server,
            &format!("{}, with one client on its CPU", server.name),
            &client,
            SEARCHING_S / 2.0,
        )?;
    }
    Ok(())
}

fn cost_at_load(server: &Server, name: &str, client: &str, searching_s: f64) -> Result<()> {
    let (client, mut searches) = (Client::start("client", client)?, Vec::new());
    let end_s = now_s() + searching_s;
    sleep(GAP_S);
    while now_s() < end_s {
        searches.push(Search::run(server, &[])?);
        sleep(GAP_S);
    }
    let summary = client.into_summary()?;

    let episodes = Vec::from_iter(searches.iter().flat_map(Search::episodes));
    let lost_s = lost_s(&summary, &episodes);
    let all_s: f64 = searches.iter().map(Search::length_s).sum();
    let mean =
        |name: &str| searches.iter().map(|it| it.figure(name) * it.length_s()).sum::<f64>() / all_s;
    let gaps =
        Vec::from_iter(searches.iter().map(|it| it.life.end + SETTLING_S..it.life.end + GAP_S));
    let result = format!(
        "{:.1}% of {:.0} requests a second, in {} episodes; it printed {:.1}%. It timed {:.0}% of the time, and had bursts in {:.0}%",
        100.0 * lost_s / all_s,
        summary.rate(&gaps),
        episodes.len(),
        mean("overhead_percent"),
        mean("observed_percent"),
        mean("burst_percent"),
    );
    row(&format!("What `why` costs {name}"), &result);
    Ok(())
}

/// The stretches in which a search with too small a budget only counts. The first has its start's work in it.
fn counting_spans(server: &Server, budget: &str) -> Result<Vec<Span>> {
    let search = Search::run(server, &["--max-overhead", budget, "-t", "20"])?;
    let spans =
        search.levels.windows(3).filter(|levels| levels[0].0 == "off" && levels[1].0 == "counts");
    Ok(spans.map(|levels| levels[1].1.clone()).collect())
}

fn floor_spans() -> Result<Vec<Span>> {
    let round = |_| {
        let start_s = now_s();
        let length = SHORT_ROUND_S.to_string();
        ensure!(
            Command::new("./floor").args(["sockets", "/bin/sleep", &length]).status()?.success()
        );
        let span = start_s..now_s();
        sleep(SETTLING_S + REFERENCE_S);
        Ok(span)
    };
    (0..SHORT_ROUNDS).map(round).collect()
}

/// Only the time just before a stretch is free of any tracer, since a burst follows each stretch of counting.
fn loss_against_before(summary: &Summary, traced: &Span, before_s: f64) -> f64 {
    let reference = before_s - REFERENCE_S..before_s;
    1.0 - summary.rate(std::slice::from_ref(traced)) / summary.rate(&[reference])
}

/// When each run of bpftrace started, and when its programs were attached.
fn bpftrace_spans(server: &Server) -> Result<Vec<(f64, Span)>> {
    let round = |_| {
        let start_s = now_s();
        let output = Command::new(format!("{LIBRARIES}/ld-linux-x86-64.so.2"))
            .args([
                "--library-path",
                LIBRARIES,
                "trixie/usr/bin/bpftrace",
                "-q",
                "-e",
                BPFTRACE,
                server.comm,
            ])
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout)?;
        let mut times_s = text.split_whitespace().map(|ns| ns.parse().unwrap_or(f64::NAN) / 1e9);
        let [begin_s, end_s] = [(); 2].map(|()| times_s.next().unwrap_or(f64::NAN));
        sleep(SETTLING_S + REFERENCE_S);
        Ok((start_s, begin_s + SETTLING_S..end_s))
    };
    (0..SHORT_ROUNDS).map(round).collect()
}

pub(super) fn counting() -> Result<()> {
    for_each_load(|server, name, client| {
        // Each is too small for counting all the time, and large enough for some stretches of it.
        let budget = if client == server.full_load() { "5%" } else { "1%" };
        let client = Client::start("client", client)?;
        sleep(GAP_S);
        let (floors, counts) = (floor_spans()?, counting_spans(server, budget)?);
        let bpftrace_runs = bpftrace_spans(server)?;
        let summary = client.into_summary()?;

        let percent = |spans: &[Span]| {
            median(spans.iter().map(|span| 100.0 * loss_against_before(&summary, span, span.start)))
        };
        let of_bpftrace = bpftrace_runs
            .iter()
            .map(|(start_s, span)| loss_against_before(&summary, span, *start_s));
        let result = format!(
            "{:.1}% in {} stretches (the floor: {:.1}%; bpftrace: {:.1}%)",
            percent(&counts).unwrap_or(f64::NAN),
            counts.len(),
            percent(&floors)?,
            100.0 * median(of_bpftrace)?
        );
        row(&format!("Counting alone, on {name}"), &result);
        Ok(())
    })
}
