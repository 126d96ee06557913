//! A paragraph for each cause: what it is, where it is, and whom it waited for.

use super::{noun, requests};
use crate::{
    analysis::{
        Located, Profile, Stage, Wait, Waker,
        questions::why::{Answer, Cause, CauseKind, Pattern},
        runtimes,
    },
    event::Sample,
    report::{
        path_words, printable,
        stack_words::{self, path, path_of, state_on},
        value_words,
        words::{Paragraph, count, duration},
    },
};

pub(super) const SHOWN_CAUSES: usize = 4;
/// A longer path gets a line for its innermost frames, which tell the most.
const MAX_PATH_CHARS: usize = 100;
/// A smaller rest is no more than the error of the estimates.
const LEAST_SHOWN_REST: f64 = 0.1;

pub(super) fn paragraphs(answer: &Answer, profile: &Profile) -> Vec<Paragraph> {
    let (shown, further) = answer.causes.split_at(answer.causes.len().min(SHOWN_CAUSES));
    let mut paragraphs =
        Vec::from_iter(shown.iter().map(|cause| paragraph(cause, answer, profile)));
    let mut add = |share: f64, what: &str| {
        if share >= LEAST_SHOWN_REST {
            let title = format!("About {:.0}% of the extra time: {what}", share * 100.0);
            paragraphs.push(Paragraph { title, lines: Vec::new() });
        }
    };
    add(further.iter().map(|cause| cause.share).sum(), "smaller causes, which --format json lists");
    if answer.bounds.is_some_and(|bounds| bounds.is_beyond_hump) {
        add(answer.unexplained_share(), "unexplained");
    } else {
        add(
            answer.unexplained_share(),
            &format!("the usual spread of the {}s, with no cause of its own", noun(answer)),
        );
    }
    paragraphs
}

pub(super) fn what(cause: &Cause, answer: &Answer, profile: &Profile) -> String {
    if let Some(what) = requests::what(cause) {
        return what;
    }
    let sampling = &profile.sampling;
    let on =
        cause.state().and_then(|state| stack_words::on(sampling, state, cause.stack, cause.object));
    let with_object =
        |text: &str| on.map_or(text.into(), |on| format!("{text} ({})", printable(on)));
    let is_remote = cause.waited_for.as_ref().is_some_and(|waker| !is_named(waker.pid, profile));
    let mean =
        |calls: f64| if calls < 10.0 { format!("{calls:.1}") } else { count(calls.round() as u64) };
    match (cause.kind, &cause.pattern) {
        (CauseKind::Code, Pattern::OnlyWhenSlow) => {
            format!("running code that typical {}s do not", noun(answer))
        }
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
        (CauseKind::PageFaults, _) if cause.state().is_some() => "page faults that wait".into(),
        (CauseKind::PageFaults, _) => "page faults".into(),
        (CauseKind::Collection, _) => "garbage collection".into(),
        (CauseKind::Lock, _) => match runtimes::global_lock(cause.stack, sampling) {
            Some(name) => format!("waiting for a lock ({name})"),
            None => "waiting for a lock".into(),
        },
        (CauseKind::Reply, _) if is_remote => with_object("waiting for another process"),
        (CauseKind::Reply, _) => with_object("waiting for a reply"),
        (CauseKind::Thread, _) if cause.state() == Some(Wait::Parked) => {
            with_object("waiting for another goroutine")
        }
        (CauseKind::Thread, _) => "waiting for another thread".into(),
        (CauseKind::Disk, _) if cause.state().is_none() => "the kernel's work on files".into(),
        (CauseKind::Disk, _) if on.is_some_and(|on| on.starts_with("the disk")) => {
            format!("waiting for {}", printable(on.unwrap_or_default()))
        }
        (CauseKind::Disk, _) => with_object("waiting for the disk"),
        (CauseKind::Timer, _) => "sleeping".into(),
        (CauseKind::Timeout, _) => "sleeping until a timeout".into(),
        (CauseKind::Child, _) => "waiting for a child process".into(),
        (CauseKind::Stopped, _) if runtimes::is_paused(cause.stack, sampling) => {
            "stopped at a safepoint of the JVM".into()
        }
        (CauseKind::Neighbour, _) => "waiting for a CPU".into(),
        (CauseKind::Throttling, _) => "throttled by a cgroup's CPU limit".into(),
        (
            CauseKind::Stopped
            | CauseKind::Queue
            | CauseKind::Task
            | CauseKind::Network
            | CauseKind::Other,
            _,
        ) => state_on(cause.state().unwrap_or(Wait::Unknown), on),
    }
}

/// Whether the process is one that the user has asked about.
fn is_named(pid: u32, profile: &Profile) -> bool {
    let named = profile.purpose.search.iter().flat_map(|search| &search.pids);
    named.chain(profile.threads.first().map(|thread| &thread.pid)).any(|named| *named == pid)
}

/// A share that rests on samples says so.
pub(super) fn share(cause: &Cause) -> String {
    let about = if cause.is_estimated { "About " } else { "" };
    format!("{about}{:.0}%", cause.share * 100.0)
}

/// Takes frames leaf first. A long path leaves out its middle.
fn path_from_subject(frames: &[Located<'_>], answer: &Answer) -> String {
    match (path(frames), frames.last()) {
        (text, Some((subject, _))) if text.starts_with('…') && !answer.is_of_requests => {
            format!("{} > {text}", printable(&subject.name))
        }
        (text, _) => text,
    }
}

pub(super) fn path_of_cause(cause: &Cause, answer: &Answer) -> String {
    path_from_subject(&cause.frames(), answer)
}

fn place(cause: &Cause, answer: &Answer) -> Vec<String> {
    let frames = cause.frames();
    if frames.is_empty() {
        return Vec::from_iter(requests::hint(cause).map(String::from));
    }
    let whole = path_from_subject(&frames, answer);
    let innermost_own = stack_words::own_frames(&frames).map_or(0, |[innermost, _]| innermost);
    let (inner, outer) = frames.split_at(frames.len().min(innermost_own + 1));
    if whole.chars().count() <= MAX_PATH_CHARS || outer.is_empty() {
        return vec![format!("in {whole}")];
    }
    vec![
        format!("in {}", path(inner)),
        format!("called through {}", path_from_subject(outer, answer)),
    ]
}

fn paragraph(cause: &Cause, answer: &Answer, profile: &Profile) -> Paragraph {
    let what = what(cause, answer, profile);
    let (what, mut lines) =
        requests::through_servers(cause, &what, profile).unwrap_or((what, Vec::new()));
    lines.extend(place(cause, answer));
    if let Pattern::MoreCalls { function, slow, typical } = &cause.pattern
        && cause.kind != CauseKind::Code
    {
        lines.push(format!(
            "with {slow:.1} calls of {} in place of {typical:.1}",
            printable(function)
        ));
    }
    if let Some(cgroup) = &cause.limited_cgroup {
        lines.push(format!(
            "the limit of {} held each slow {} back for {}, on average",
            printable(cgroup),
            noun(answer),
            duration(cause.extra_ns.min(answer.extra_ns))
        ));
    }
    let mut verb = match cause.kind {
        CauseKind::Lock => "held by",
        CauseKind::Neighbour | CauseKind::Queue | CauseKind::Task => "behind",
        CauseKind::Stopped => "resumed by",
        _ => "woken by",
    };
    let first = cause.waited_for.as_ref();
    for waker in std::iter::successors(first, |waker| waker.doing.as_ref()?.waited_for.as_ref()) {
        let whose =
            if cause.stage == Stage::Waiting(Wait::Parked) { "a goroutine on " } else { "" };
        lines.push(format!("{verb} {whose}{}", waker_and_deed(waker, profile)));
        verb = "which in turn waited for";
    }
    if let Some((label, share)) = &cause.label {
        lines.push(format!(
            "{:.0}% of that is in requests for {}",
            share * 100.0,
            value_words::text(label.get())
        ));
    }
    Paragraph { title: format!("{} of the extra time: {what}", share(cause)), lines }
}

fn waker_and_deed(waker: &Waker, profile: &Profile) -> String {
    let sampling = &profile.sampling;
    let name = profile.peer_names.get(&waker.tid).map(|name| format!(" ({})", printable(name)));
    let who = match (waker.pid == waker.tid, is_named(waker.pid, profile)) {
        (_, true) => format!("thread {}{}", waker.tid, name.unwrap_or_default()),
        (true, _) => format!("process {}{}", waker.pid, name.unwrap_or_default()),
        _ => format!("thread {}{} of process {}", waker.tid, name.unwrap_or_default(), waker.pid),
    };
    let Some(deed) = path_words::deed(waker, profile) else {
        let is_known = waker.stack != Sample::NONE;
        return if is_known {
            format!("{who}, which ended the wait in {}", path_of(sampling, waker.stack))
        } else {
            who
        };
    };
    format!("{who}, which was {deed}")
}
