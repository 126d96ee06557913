//! What to do after an answer, as a command that can be pasted.

use super::{causes::SHOWN_CAUSES, verdict::is_too_short, with_module};
use crate::{
    analysis::{
        Profile, Stage,
        questions::why::{Answer, Cause, Doubt, Verdict},
    },
    report::printable,
};

/// A check lasts as long as the trace did, and at least this long.
const LEAST_CHECK_SECONDS: u64 = 10;
/// The least length of a wait that a plain `--waits` shows.
const USUAL_MIN_WAIT_NS: u64 = 1_000_000;

pub(in crate::report) struct Advice {
    pub(in crate::report) purpose: &'static str,
    pub(in crate::report) command: String,
}

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.,:/%=".contains(&byte));
    let word = printable(word);
    if is_plain { word } else { shlex::try_quote(&word).unwrap_or_default().into() }
}

/// The words that name the trace's target: its flags, and then the command that it ran, from `--` on.
fn target_words(profile: &Profile) -> (Vec<&str>, Vec<&str>) {
    let Some(tracer) = &profile.purpose.tracer else { return (vec!["-p", "PID"], Vec::new()) };
    let mut flags = Vec::from_iter(tracer.trace_words.iter().map(String::as_str));
    let program =
        flags.split_off(flags.iter().position(|word| *word == "--").unwrap_or(flags.len()));
    (flags, program)
}

fn command(subcommand: &str, more: &[&str], profile: &Profile) -> String {
    let (flags, program) = target_words(profile);
    let words = [&["sudo", "datool", subcommand], &flags[..], more, &program].concat();
    Vec::from_iter(words.into_iter().map(quoted)).join(" ")
}

/// Whether a search has picked the function by itself.
pub(super) fn is_picked(profile: &Profile) -> bool {
    profile.purpose.search.as_ref().is_some_and(|search| search.function.is_none())
}

pub(super) fn of(answer: &Answer, profile: &Profile) -> Advice {
    // As `-u` takes it.
    let function = answer.function.as_ref().filter(|_| !answer.is_of_requests);
    let function = function.map(|name| with_module(name, ':', profile));
    let why_again = |more: &[&str]| {
        command("why", &[&Vec::from_iter(function.as_deref()), more].concat(), profile)
    };
    let without_probes = || command("trace", &["--waits", "--sample", "99", "-t", "10"], profile);
    let longer = format!("{}m", (profile.duration_ns / 15_000_000_000).max(2));
    let (purpose, command) = match answer.verdict {
        Verdict::Found if answer.is_of_requests => next_step(answer, profile),
        Verdict::Found => ("Check it", check(answer, function.clone(), profile)),
        Verdict::Unsure(Doubt::NoRequests) => ("Put it under load, and ask again", why_again(&[])),
        Verdict::Unsure(Doubt::DroppedConnections { .. }) => (
            "Raise the server's backlog, and net.core.somaxconn if that is lower. Then ask again",
            why_again(&[]),
        ),
        Verdict::Unsure(Doubt::UntimedTurns | Doubt::MayWaitForWork) => (
            "Name the function that serves one request, from this list",
            command("list", &[], profile),
        ),
        Verdict::Steady
            if answer.heaviest.iter().any(|it| it.stage.is_queue() && it.share > 0.5) =>
        {
            (
                "The requests mostly queue. Add workers or shorten their work, and ask again",
                why_again(&[]),
            )
        }
        Verdict::Unsure(Doubt::Saturated) => {
            ("Give it more CPUs or fewer requests at once, and ask again", why_again(&[]))
        }
        Verdict::Steady => ("To wait for a rarer tail", why_again(&["-t", &longer])),
        Verdict::Unsure(Doubt::NoFunction) if is_too_short(profile) => {
            ("Search for longer, with the target under load", why_again(&[]))
        }
        Verdict::Unsure(Doubt::NoFunction) => {
            ("Put it under load, or name a FUNCTION, or see where it is", without_probes())
        }
        Verdict::Unsure(Doubt::MakesCode) => (
            "Name a FUNCTION that `datool list` shows, or see without probes where it runs and waits",
            without_probes(),
        ),
        Verdict::Unsure(Doubt::HotTailCall) if is_picked(profile) => {
            ("See without probes where it runs and waits", without_probes())
        }
        Verdict::Unsure(Doubt::HotTailCall) => {
            ("Name its caller, or let datool pick a function", command("why", &[], profile))
        }
        Verdict::Unsure(Doubt::ShortTail) if answer.is_user_function => {
            let words = [
                "-u",
                function.as_deref().unwrap_or_default(),
                "--syscalls",
                "--slowest",
                "3",
                "-t",
                "10",
            ];
            ("Time what it calls, and add its callees to -u", command("trace", &words, profile))
        }
        Verdict::Unsure(Doubt::TwoHumps { .. }) => {
            let name = quoted(answer.function.as_deref().unwrap_or_default());
            ("See both sorts in this recording", format!("datool report --histogram {name}"))
        }
        Verdict::Unsure(Doubt::WaitsWithoutStacks) => {
            ("Take the stacks of all waits", why_again(&[]))
        }
        Verdict::Unsure(Doubt::UnknownState) if !answer.is_of_requests => {
            ("Allow more probes", why_again(&["--max-overhead", "25%"]))
        }
        Verdict::Unsure(doubt)
            if doubt == Doubt::BetweenBursts
                || (answer.is_partly_covered() && answer.latency.is_some()) =>
        {
            (
                "Observe it for more of the time",
                why_again(&["-t", &longer, "--max-overhead", "25%"]),
            )
        }
        Verdict::Unsure(_) => ("Give it longer", why_again(&["-t", &longer])),
    };
    Advice { purpose, command }
}

/// The labels say which requests are slow, and the slowest show their whole paths.
fn next_step(answer: &Answer, profile: &Profile) -> (&'static str, String) {
    let (flags, _) = target_words(profile);
    let is_unfollowed =
        |cause: &&Cause| cause.stage == Stage::Upstream && profile.purpose.search.is_none();
    if answer.causes.first().filter(is_unfollowed).is_some() {
        return ("Follow it into that server", command("why", &[], profile));
    }
    let purpose = "See which requests are slow, step by step";
    if flags.contains(&"--labels") {
        return (purpose, "datool report --slowest 3".into());
    }
    (purpose, command("why", &["--labels", "--slowest", "3"], profile))
}

/// A trace that counts the calls on the causes' paths, and shows each of their waits.
fn check(answer: &Answer, function: Option<String>, profile: &Profile) -> String {
    let causes = || answer.causes.iter().take(SHOWN_CAUSES);
    let mut names = Vec::from_iter(function.filter(|_| answer.is_user_function));
    for callee in causes().filter_map(|cause| cause.telling.as_ref()) {
        if !names.contains(callee) {
            names.push(callee.clone());
        }
    }
    let mut words = Vec::new();
    if !names.is_empty() {
        words.extend(["-u".into(), names.join(",")]);
    }
    // Half of the mean lets most of a cause's waits through.
    let min_wait_ns = causes().map(|cause| cause.wait_ns / 2).filter(|ns| *ns > 0).min();
    words.push(match min_wait_ns.filter(|ns| *ns < USUAL_MIN_WAIT_NS) {
        Some(ns) => format!("--waits={}us", 10_u64.pow((ns / 1000).max(1).ilog10())),
        None => "--waits".into(),
    });
    words.extend(["--slowest".into(), "3".into()]);
    let (_, program) = target_words(profile);
    if program.is_empty() {
        let seconds = profile.duration_ns.div_ceil(1_000_000_000).max(LEAST_CHECK_SECONDS);
        words.extend(["-t".into(), seconds.to_string()]);
    }
    command("trace", &Vec::from_iter(words.iter().map(String::as_str)), profile)
}
