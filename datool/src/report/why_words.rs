//! The answer of `why` in words, for the text and for the page.

use super::{
    printable,
    stack_words::{self, path, path_of, state_on, user_frames},
    words::{count, counted, duration},
};
use crate::{
    analysis::{
        Profile, Wait, Waker,
        questions::why::{Answer, Cause, CauseKind, Doubt, EARLIEST_ANSWER_NS, Pattern, Verdict},
    },
    event::{Occasion, Sample},
    phrases::some_of,
};

const SHOWN_CAUSES: usize = 4;

/// A statement, and the lines that bear it out.
pub(super) struct Paragraph {
    pub(super) title: String,
    pub(super) lines: Vec<String>,
}

/// All of it is printable.
pub(super) struct Wording {
    pub(super) headline: String,
    pub(super) paragraphs: Vec<Paragraph>,
    /// What to do next, and the command for it.
    pub(super) next: (&'static str, String),
    pub(super) footnote: String,
}

pub(super) fn of(answer: &Answer, profile: &Profile) -> Wording {
    let name = printable(answer.function.as_deref().unwrap_or_default());
    let headline = match (&answer.function, answer.latency) {
        (None, _) => "No function was seen to serve requests".into(),
        (_, None) => format!("{name}: no complete call"),
        (_, Some(all)) => format!(
            "{name}: {}; typical {}, p99 {}, longest {}{}",
            counted(all.calls, "call"),
            duration(all.p50_ns),
            duration(all.p99_ns),
            duration(all.max_ns),
            about_probe_cost(answer, all.p50_ns, profile)
        ),
    };
    let causes = answer.causes.iter().take(SHOWN_CAUSES);
    let mut paragraphs = Vec::from_iter(causes.map(|cause| paragraph(cause, answer, profile)));
    paragraphs.extend(match answer.verdict {
        Verdict::Found => None,
        Verdict::Steady => Some(steady(answer)),
        Verdict::Unsure(doubt) => Some(unsure(doubt, answer, profile)),
    });
    Wording {
        headline,
        paragraphs,
        next: next(answer, profile),
        footnote: footnote(answer, profile),
    }
}

/// The mean of what the probes have added to a call of the function, with those inside it.
pub(super) fn probe_cost_ns(answer: &Answer, profile: &Profile) -> Option<u64> {
    let (mut cost_ns, mut calls) = (0_u64, 0);
    for function in profile.functions.iter().filter(|it| Some(&it.name) == answer.function.as_ref())
    {
        cost_ns = cost_ns.saturating_add(function.cost_ns?);
        calls += function.calls();
    }
    // The sum also has the cost of calls that were cut off, and those are in no duration.
    let most_ns = answer.latency.and_then(|all| all.sum_ns.checked_div(all.calls))?;
    Some(cost_ns.checked_div(calls)?.min(most_ns)).filter(|_| !profile.is_compensated)
}

/// The end of the headline. It is empty if the probes change the figures too little to matter.
fn about_probe_cost(answer: &Answer, typical_ns: u64, profile: &Profile) -> String {
    match probe_cost_ns(answer, profile) {
        Some(cost_ns) if cost_ns > typical_ns / 20 => {
            format!("; the probes themselves add about {} to a call", duration(cost_ns))
        }
        _ => String::new(),
    }
}

fn what(cause: &Cause, profile: &Profile) -> String {
    let sampling = &profile.sampling;
    let on =
        cause.state.and_then(|state| stack_words::on(sampling, state, cause.stack, cause.object));
    let with_object =
        |text: &str| on.map_or(text.into(), |on| format!("{text} ({})", printable(on)));
    let is_remote = cause.waited_for.as_ref().is_some_and(|waker| !is_named(waker.pid, profile));
    let mean =
        |calls: f64| if calls < 10.0 { format!("{calls:.1}") } else { count(calls.round() as u64) };
    match (cause.kind, &cause.pattern) {
        (CauseKind::Code, Pattern::OnlyWhenSlow) => "running code that typical calls do not".into(),
        (CauseKind::Code, Pattern::SlowerOrMoreCalls) => {
            "running the same code for longer, or more often".into()
        }
        (CauseKind::Code, Pattern::Slower) => "running the same code for longer".into(),
        (CauseKind::Code, Pattern::MoreCalls { function, slow, typical }) => {
            format!(
                "more calls of {}: {} in place of {}",
                printable(function),
                mean(*slow),
                mean(*typical)
            )
        }
        (CauseKind::PageFaults, _) if cause.state.is_some() => "page faults that wait".into(),
        (CauseKind::PageFaults, _) => "page faults".into(),
        (CauseKind::Collection, _) => "garbage collection".into(),
        (CauseKind::Lock, _) => "waiting for a lock".into(),
        (CauseKind::Reply, _) if is_remote => with_object("waiting for another process"),
        (CauseKind::Reply, _) => with_object("waiting for a reply"),
        (CauseKind::Thread, _) if cause.state == Some(Wait::Parked) => {
            with_object("waiting for another goroutine")
        }
        (CauseKind::Thread, _) => "waiting for another thread".into(),
        (CauseKind::Disk, _) if cause.state.is_none() => "the kernel's work on files".into(),
        (CauseKind::Disk, _) if on.is_some_and(|on| on.starts_with("the disk")) => {
            format!("waiting for {}", printable(on.unwrap_or_default()))
        }
        (CauseKind::Disk, _) => with_object("waiting for the disk"),
        (CauseKind::Timer, _) => "sleeping".into(),
        (CauseKind::Timeout, _) => "sleeping until a timeout".into(),
        (CauseKind::Child, _) => "waiting for a child process".into(),
        (CauseKind::Neighbour, _) => "waiting for a CPU".into(),
        (CauseKind::Throttling, _) => "throttled by a cgroup's CPU limit".into(),
        (CauseKind::Stopped | CauseKind::Other, _) => {
            state_on(cause.state.unwrap_or(Wait::Unknown), on)
        }
    }
}

fn is_named(pid: u32, profile: &Profile) -> bool {
    let named = profile.search.iter().flat_map(|log| &log.start.pids);
    named.chain(profile.threads.first().map(|thread| &thread.pid)).any(|it| *it == pid)
}

/// A share that rests on samples says so.
fn share(cause: &Cause) -> String {
    let about = if matches!(cause.state, None | Some(Wait::Unknown)) { "About " } else { "" };
    format!("{about}{:.0}%", cause.share * 100.0)
}

/// A long one leaves out its middle.
fn path_from_subject(cause: &Cause) -> String {
    let frames = cause.frames();
    match (path(&frames), frames.last()) {
        (text, Some((subject, _))) if text.starts_with('…') => {
            format!("{} > {text}", printable(&subject.name))
        }
        (text, _) => text,
    }
}

fn paragraph(cause: &Cause, answer: &Answer, profile: &Profile) -> Paragraph {
    let place = if cause.is_place_estimated { "probably in" } else { "in" };
    let mut lines = vec![format!("{place} {}", path_from_subject(cause))];
    if let Pattern::MoreCalls { function, slow, typical } = &cause.pattern
        && cause.kind != CauseKind::Code
    {
        lines.push(format!(
            "with {slow:.1} calls of {} in place of {typical:.1}",
            printable(function)
        ));
    }
    let throttling = profile.search.as_ref().and_then(|log| log.throttling.as_ref());
    if let Some(limit) = throttling.filter(|_| cause.kind == CauseKind::Throttling) {
        lines.push(format!(
            "the limit of {} held each slow call back for {}, on average",
            printable(&limit.cgroup),
            duration(cause.extra_ns.min(answer.extra_ns))
        ));
    }
    let mut verb = match cause.kind {
        CauseKind::Lock => "held by",
        CauseKind::Neighbour => "behind",
        CauseKind::Stopped => "resumed by",
        _ => "woken by",
    };
    let first = cause.waited_for.as_ref();
    for waker in std::iter::successors(first, |it| it.doing.as_ref()?.waited_for.as_ref()) {
        let whose = if cause.state == Some(Wait::Parked) { "a goroutine on " } else { "" };
        lines.push(format!("{verb} {whose}{}", waker_and_deed(waker, profile)));
        verb = "which in turn waited for";
    }
    Paragraph {
        title: format!("{} of the extra time: {}", share(cause), what(cause, profile)),
        lines,
    }
}

fn waker_and_deed(waker: &Waker, profile: &Profile) -> String {
    let sampling = &profile.sampling;
    let name = profile.peer_names.get(&waker.tid).map(|name| format!(" ({})", printable(name)));
    let who = match (waker.pid == waker.tid, is_named(waker.pid, profile)) {
        (_, true) => format!("thread {}{}", waker.tid, name.unwrap_or_default()),
        (true, _) => format!("process {}{}", waker.pid, name.unwrap_or_default()),
        _ => format!("thread {}{} of process {}", waker.tid, name.unwrap_or_default(), waker.pid),
    };
    let Some(doing) = &waker.doing else {
        let is_known = waker.stack != Sample::NONE;
        return if is_known {
            format!("{who}, which ended the wait in {}", path_of(sampling, waker.stack))
        } else {
            who
        };
    };
    let state = doing.state.map(|state| {
        state_on(state, stack_words::on(sampling, state, doing.stack, doing.object)) + " "
    });
    let at = path(&user_frames(sampling, doing.stack, doing.skipped_frames));
    format!("{who}, which was {}in {at}", state.unwrap_or_default())
}

fn where_time_goes(answer: &Answer) -> impl Iterator<Item = String> {
    answer.heaviest.iter().take(SHOWN_CAUSES).map(|part| {
        let state = part.state.map_or("running", Wait::text);
        let place = if part.is_place_estimated { ", probably in" } else { " in" };
        format!("{} {state}{place} {}", share(part).to_lowercase(), path_from_subject(part))
    })
}

fn steady(answer: &Answer) -> Paragraph {
    let lead = if answer.heaviest.is_empty() { "" } else { " Their time goes to:" };
    let title = match answer.slow_calls {
        0 => format!("Steady: no call was much slower than the others.{lead}"),
        _ => format!(
            "Steady: the few slower calls have no cause beyond the machine's usual noise.{lead}"
        ),
    };
    Paragraph { title, lines: where_time_goes(answer).collect() }
}

/// Whether the search may have ended before it could pick a candidate.
fn is_too_short(profile: &Profile) -> bool {
    let is_dump = profile.search.as_ref().is_some_and(|log| log.start.dump.is_some());
    profile.duration_ns < EARLIEST_ANSWER_NS && !is_dump
}

fn unsure(doubt: Doubt, answer: &Answer, profile: &Profile) -> Paragraph {
    let reason = match doubt {
        Doubt::NoFunction if is_too_short(profile) => {
            "the search ended early, or the target was idle"
        }
        Doubt::NoFunction => {
            "the target was idle, or does its work in one function, or in generated code"
        }
        Doubt::MakesCode => {
            "the target makes code as it runs, and a probe in code that it copies would kill it, \
             so datool picks no function there"
        }
        Doubt::HotTailCall => {
            "it ends by jumping to a function that is called too often to probe, so datool took its \
             probes away"
        }
        Doubt::FewCalls => "there were too few calls to tell what is typical",
        Doubt::FewSlowCalls => "some calls were slow, but too little was seen of them",
        Doubt::UnknownState => "the slow calls' goroutines were not running, and nothing shows why",
        Doubt::ShortWaits => "the slow calls wait, each time too briefly to leave a stack",
    };
    let mut lines = Vec::from_iter(where_time_goes(answer));
    if doubt == Doubt::MakesCode {
        let samples = profile.whole.samples.values().sum::<u64>() as f64;
        for (leaf, count) in profile.sampling.by_leaf(&profile.whole.samples).into_iter().take(3) {
            let percent = 100.0 * count as f64 / samples;
            lines.push(format!(
                "about {percent:.0}% of its running time is in {}",
                printable(&leaf.name)
            ));
        }
    }
    let longest =
        profile.waits.sites.iter().find(|site| !site.is_idle && site.state != Wait::Runqueue);
    if let Some(site) = longest.filter(|_| lines.is_empty()) {
        let state = state_on(site.state, stack_words::site_on(site, &profile.sampling));
        let place = path_of(&profile.sampling, site.stack);
        lines.push(format!("the largest wait: {} {state} in {place}", duration(site.total_ns)));
    }
    Paragraph { title: format!("Unsure: {reason}."), lines }
}

/// `more` goes before a command's own words.
fn command(subcommand: &str, more: &[&str], profile: &Profile) -> String {
    let words = profile.search.as_ref().map_or(&[][..], |log| &log.start.trace_words);
    let (flags, program) =
        words.split_at(words.iter().position(|it| it == "--").unwrap_or(words.len()));
    let all = flags
        .iter()
        .map(String::as_str)
        .chain(more.iter().copied())
        .chain(program.iter().map(String::as_str));
    let quote = |word: &str| {
        let is_plain = !word.is_empty()
            && word.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.,:/%=".contains(&it));
        let word = printable(word);
        if is_plain { word } else { shlex::try_quote(&word).unwrap_or_default().into() }
    };
    all.map(quote).fold(format!("sudo datool {subcommand}"), |line, word| line + " " + &word)
}

/// As `-u` takes it.
fn pattern(name: &str, module: &str) -> String {
    if name.starts_with("0x") { format!("{module}:{name}") } else { name.into() }
}

fn next(answer: &Answer, profile: &Profile) -> (&'static str, String) {
    let own = profile.functions.iter().find(|it| Some(&it.name) == answer.function.as_ref());
    let function =
        answer.function.as_ref().map(|name| pattern(name, own.map_or("", |it| &it.module)));
    let again = |more: &[&str]| {
        command("why", &[Vec::from_iter(function.as_deref()), more.to_vec()].concat(), profile)
    };
    let longer = format!("{}m", (profile.duration_ns / 15_000_000_000).max(2));
    let is_rationed = answer.compared_ns < profile.duration_ns / 2
        && answer.latency.is_some_and(|it| it.calls > 1000);
    match answer.verdict {
        Verdict::Found => {}
        Verdict::Unsure(Doubt::NoFunction) if is_too_short(profile) => {
            return ("Search for longer, with the target under load", again(&[]));
        }
        Verdict::Unsure(Doubt::NoFunction) => {
            return (
                "Put it under load, or name a FUNCTION, or see where it is",
                command("trace", &["--waits", "--sample", "99"], profile),
            );
        }
        Verdict::Unsure(Doubt::MakesCode) => {
            return (
                "Name a FUNCTION that `datool list` shows, or see without probes where it runs and waits",
                command("trace", &["--waits", "--sample", "99", "-t", "10"], profile),
            );
        }
        Verdict::Unsure(Doubt::HotTailCall) => {
            return (
                "Name its caller, or let datool pick a function",
                command("why", &[], profile),
            );
        }
        Verdict::Unsure(Doubt::ShortWaits) => {
            return ("Take shorter waits", again(&["--waits=20us"]));
        }
        Verdict::Unsure(Doubt::UnknownState) => {
            return ("Allow more probes", again(&["--max-overhead", "25%"]));
        }
        _ if is_rationed => {
            return (
                "Probe it for more of the time",
                again(&["-t", &longer, "--max-overhead", "25%"]),
            );
        }
        Verdict::Unsure(_) => return ("Give it longer", again(&["-t", &longer])),
        Verdict::Steady => return ("To wait for a rarer stall", again(&["-t", &longer])),
    }
    let mut names = Vec::from_iter(function.filter(|_| answer.is_user_function));
    for callee in answer.causes.iter().take(SHOWN_CAUSES).filter_map(|it| it.telling.as_ref()) {
        if !names.contains(callee) {
            names.push(callee.clone());
        }
    }
    let list = names.join(",");
    let mut more = if names.is_empty() { Vec::new() } else { vec!["-u", &list] };
    more.extend(["--waits", "--slowest", "3"]);
    ("Check it", command("trace", &more, profile))
}

/// Such as `a call of serve took 310 ms, over its limit of 50 ms`.
pub(crate) fn occasion_of_dump(occasion: Occasion, function: &str) -> String {
    match occasion {
        Occasion::Signal => "SIGUSR1 came".into(),
        Occasion::Stall { limit_ns, duration_ns, has_ended } => format!(
            "a call of {} {} {}, over its limit of {}",
            printable(function),
            if has_ended { "took" } else { "was still running after" },
            duration(duration_ns),
            duration(limit_ns)
        ),
    }
}

fn footnote(answer: &Answer, profile: &Profile) -> String {
    if let Some(occasion) = profile.search.as_ref().and_then(|log| log.start.dump) {
        let name = answer.function.as_deref().unwrap_or_default();
        return format!(
            "This dump holds the last {}. It was written because {}.",
            duration(profile.duration_ns),
            occasion_of_dump(occasion, name)
        );
    }
    let mut sentences = Vec::new();
    if answer.verdict == Verdict::Found {
        sentences.push(format!(
            "{} took {} or more, on average {} longer than a typical one.",
            counted(answer.slow_calls, "slow call"),
            duration(answer.slow_from_ns),
            duration(answer.extra_ns)
        ));
    }
    if answer.unprobed_slow_calls > 0 && answer.verdict == Verdict::Found {
        sentences.push(format!(
            "The probes paused to keep within the budget, so {} of those are estimated from stacks, and in no percentile.",
            count(answer.unprobed_slow_calls)
        ));
    }
    let probed = answer
        .function
        .as_ref()
        .map(|_| format!(", and compared calls for {}", duration(answer.compared_ns)));
    sentences.push(format!(
        "The search took {}{}; it slowed the target by an estimated {:.1}%.",
        duration(profile.duration_ns),
        probed.unwrap_or_default(),
        answer.overhead_percent
    ));
    if profile.search.as_ref().is_some_and(|log| answer.overhead_percent > log.start.budget_percent)
    {
        sentences.push(
            "That is above --max-overhead: samples and context switches cannot pause.".into(),
        );
    }
    let others = answer.others.iter().map(|(name, all)| {
        format!(
            "{} (typical {}, p99 {})",
            printable(name),
            duration(all.p50_ns),
            duration(all.p99_ns)
        )
    });
    sentences.extend(
        (!answer.others.is_empty()).then(|| format!("Also compared: {}.", some_of(others, 3))),
    );
    sentences.join("\n")
}
