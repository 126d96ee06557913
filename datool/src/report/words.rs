//! Numbers and names as people read them.

use super::stack_words;
use crate::{
    analysis::{CallInterval, Options, Outcome, Peer, Profile, WaitInterval},
    event::{Context, Origin, ReturnRule},
    phrases::some_of,
};

/// A statement, and the lines that bear it out.
pub(super) struct Paragraph {
    pub(super) title: String,
    pub(super) lines: Vec<String>,
}

/// Characters that a terminal would act on, that would reorder the text around them, or that XML
/// forbids.
pub(super) fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Text from a traced program, made harmless by escaping.
pub(crate) fn printable(text: &str) -> String {
    // Without an early exit, the compiler checks many bytes at once.
    if text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// A spreadsheet would run a cell that starts like a formula.
pub(super) fn cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

/// With thousands separators.
pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Nothing for zero, so that a column of zeros is left out.
pub(super) fn duration_or_blank(ns: u64) -> String {
    if ns == 0 { String::new() } else { duration(ns) }
}

pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// The numbers are the same on both architectures.
pub(super) fn error_name(number: u16) -> String {
    syscalls::Errno::new(number.into())
        .name()
        .map_or_else(|| format!("errno {number}"), String::from)
}

/// Says what the `?` behind a result means.
pub(super) const GUESSED_TYPE: &str = "? takes the result for an int, which it may not be; state its type with --return-type NAME=TYPE";

/// An incomplete call lasted at least that long.
pub(super) fn call_duration(call: &CallInterval) -> String {
    format!("{}{}", if call.is_complete() { "" } else { "≥ " }, duration(call.duration_ns))
}

/// How a call ended, as its function's type reads the result.
pub(super) fn outcome(outcome: Outcome, rule: ReturnRule) -> String {
    match (outcome, rule) {
        (Outcome::Incomplete(reason), _) => reason.text().into(),
        (Outcome::Jumped, _) => "tail jump".into(),
        (Outcome::Returned(value), ReturnRule::Errno) if rule.is_failure(value) == Some(true) => {
            error_name(value.wrapping_neg() as u16)
        }
        (Outcome::Returned(0), ReturnRule::Reply) => "closed without a reply".into(),
        (Outcome::Returned(value), ReturnRule::Pointer) => format!("{value:#x}"),
        (Outcome::Returned(value), ReturnRule::AssumedInt) => format!("{}?", value as i32),
        (Outcome::Returned(value), _) => {
            rule.read(value).map(|value| value.to_string()).unwrap_or_default()
        }
    }
}

pub(super) fn peer(peer: Peer, profile: &Profile) -> String {
    match peer {
        Peer::Thread(0) => "an idle or unseen task".into(),
        Peer::Thread(tid) => stack_words::thread(tid, &profile.peer_names),
        Peer::Interrupt(Context::SoftIrq) => "a soft interrupt".into(),
        Peer::Interrupt(_) => "a hard interrupt".into(),
        Peer::Others => "others".into(),
    }
}

/// Why a thread waited, and who ended that.
pub(super) fn wait(interval: &WaitInterval, profile: &Profile) -> String {
    let sampling = &profile.sampling;
    let state = interval.wait;
    let waker = match interval.stacks.and_then(|stacks| stacks.waker) {
        Some((tid, _)) => {
            Some(format!(", {} {}", stack_words::verb(state), peer(Peer::Thread(tid), profile)))
        }
        None => interval.waker.map(|waker| format!(", woken by {}", peer(waker, profile))),
    };
    let on = interval
        .stacks
        .and_then(|stacks| stack_words::on(sampling, state, stacks.own, stacks.object));
    stack_words::state_on(state, on) + &waker.unwrap_or_default()
}

/// What was traced, and the filters that leave some of it out.
pub(super) fn subject(profile: &Profile) -> String {
    let Options { pids, tids, under, sample_module, .. } = profile.options();
    let ids = |kind, ids: &[u32]| {
        (!ids.is_empty())
            .then(|| format!(", only {kind} {}", some_of(ids.iter().map(u32::to_string), 6)))
    };
    let filters = [
        ids("pid", pids),
        ids("tid", tids),
        under.as_ref().map(|name| format!(", only under {name}")),
        sample_module.as_ref().map(|path| format!(", only samples in {path}")),
    ];
    filters
        .into_iter()
        .flatten()
        .fold(short_target(&profile.origin.target), |text, filter| text + &filter)
}

/// For a title: a long list of processes, or a long command, is cut.
pub(super) fn short_target(target: &str) -> String {
    const MAX_CHARS: usize = 120;
    let Some(pids) = target.strip_prefix("pid ") else {
        let end = target.char_indices().nth(MAX_CHARS);
        return end.map_or_else(|| target.into(), |(end, _)| format!("{}…", &target[..end]));
    };
    some_of(pids.split(", pid ").map(|process| format!("pid {process}")), 3)
}

/// When and where a trace was made, which tracefs text does not say.
pub(super) fn system(Origin { started_at, host, kernel, arch, .. }: &Origin) -> Option<String> {
    (!kernel.is_empty()).then(|| format!("{started_at} on {host}, Linux {kernel} {arch}"))
}

/// Three significant digits, in the largest unit that fits.
pub(super) fn duration(ns: u64) -> String {
    let (unit_ns, unit) = match ns {
        0 => return "0".into(),
        1..1000 => return format!("{ns} ns"),
        1000..999_500 => (1e3, "µs"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let value = ns as f64 / unit_ns;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_into_the_next_unit() {
        let shown = [999, 1000, 9_996, 99_960, 999_499, 999_500, 3_600_000_000_000].map(duration);
        assert_eq!(
            shown,
            ["999 ns", "1.00 µs", "10.0 µs", "100 µs", "999 µs", "1.00 ms", "3600 s"]
        );
    }

    #[test]
    fn terminal_escapes_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}é"), "a\\u{1b}[2J\\n\\u{9b}é");
    }
}
