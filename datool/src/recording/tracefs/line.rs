//! One line of tracefs text, or of `trace-cmd report`.
//!
//! ```text
//! COMM-TID [(TGID)] [CPU] [FLAGS] SECONDS.FRACTION: EVENT: DETAILS
//! ```
//!
//! A thread's name can hold anything, so lines are bytes and every `[` is tried as the CPU's.

use memchr::{memchr, memchr_iter, memmem};

use crate::event::{Context, IDLE_TID, TaskState};

#[derive(Debug, PartialEq)]
pub(super) enum Line<'a> {
    Event(Head<'a>, Body<'a>),
    /// Events are missing just before this line.
    Gap {
        count: u64,
    },
    /// The header's count of events that were overwritten before the buffer was read.
    Overwritten {
        count: u64,
    },
    /// A comment, a header or an empty line.
    Remark,
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) struct Head<'a> {
    pub(super) comm: &'a [u8],
    pub(super) tid: u32,
    pub(super) pid: Option<u32>,
    pub(super) cpu: u32,
    /// Meaningless for a uprobe.
    pub(super) context: Context,
    pub(super) time_ns: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Body<'a> {
    Entry {
        name: &'a [u8],
        address: &'a [u8],
    },
    Return {
        name: &'a [u8],
        address: &'a [u8],
        caller: &'a [u8],
        value: u64,
    },
    Switch {
        comm: &'a [u8],
        state: TaskState,
        preempted: bool,
        next_comm: &'a [u8],
        next_tid: u32,
    },
    /// Some other tracepoint.
    Other,
}

pub(super) fn parse(line: &[u8]) -> Line<'_> {
    let line = line.trim_ascii();
    if let Some(event) = memchr_iter(b'[', line).take(20).find_map(|bracket| event(line, bracket)) {
        return event;
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let mut numbers = line.split(|byte| !byte.is_ascii_digit()).filter_map(decimal);
    if line.starts_with(b"CPU:") && memmem::find(line, b"EVENTS").is_some() {
        Line::Gap { count: numbers.nth(1).unwrap_or(0) }
    } else if line.starts_with(b"#####") && line.ends_with(b"buffer started ####") {
        Line::Gap { count: 0 }
    } else if line.starts_with(b"# entries-in-buffer") {
        let (kept, written) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Line::Overwritten { count: written.saturating_sub(kept) }
    } else if line.is_empty()
        || [&b"#"[..], b"cpus=", b"version =", b"CPU "].iter().any(|start| line.starts_with(start))
    {
        Line::Remark
    } else {
        Line::Unknown
    }
}

fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |number: u64, digit: &u8| {
        digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'))
    };
    // Nineteen digits always fit.
    Some(digits).filter(|digits| (1..20).contains(&digits.len()))?.iter().try_fold(0, add)
}

fn id(digits: &[u8]) -> Option<u32> {
    decimal(digits).filter(|id| *id < u64::from(IDLE_TID) - 1).map(|id| id as u32)
}

/// The top bit of each byte that equals `wanted`. The fields are too short for a vector search to
/// pay, and too long for a search byte by byte.
#[inline(always)]
fn matches(word: &[u8; 8], wanted: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([wanted; 8]);
    !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS)
}

#[inline(always)]
fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let mut rest = text;
    let at = loop {
        let Some((word, after)) = rest.split_first_chunk() else {
            break rest.iter().position(|byte| *byte == separator)?;
        };
        match matches(word, separator) {
            0 => rest = after,
            found => break found.trailing_zeros() as usize / 8,
        }
    } + (text.len() - rest.len());
    Some((&text[..at], &text[at + 1..]))
}

#[inline(always)]
fn split_last(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let mut rest = text;
    let at = loop {
        let Some((before, word)) = rest.split_last_chunk() else {
            break rest.iter().rposition(|byte| *byte == separator)?;
        };
        match matches(word, separator) {
            0 => rest = before,
            found => break rest.len() - 1 - found.leading_zeros() as usize / 8,
        }
    };
    Some((&text[..at], &text[at + 1..]))
}

/// Takes the last word off the end.
fn pop_word<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (rest, word) = split_last(text, b' ')?;
    *text = rest;
    Some(word)
}

fn event(line: &[u8], bracket: usize) -> Option<Line<'_>> {
    let mut task = line[..bracket].strip_suffix(b" ")?.trim_ascii_end();
    let mut pid = None;
    if let Some(with_tgid) = task.strip_suffix(b")") {
        let (before, tgid) = split_last(with_tgid, b'(')?;
        (task, pid) = (before.trim_ascii_end(), id(tgid.trim_ascii()));
    }
    let (comm, tid) = split_last(task, b'-')?;
    let (cpu, rest) = split(&line[bracket + 1..], b']')?;
    let (stamp, rest) = split(rest, b':')?;
    let (flags, stamp) = split_last(stamp, b' ')?;
    let context = match flags.trim_ascii().get(2) {
        Some(b's') => Context::SoftIrq,
        Some(b'h' | b'H' | b'z' | b'Z') => Context::HardIrq,
        _ => Context::Task,
    };
    let head =
        Head { comm, tid: id(tid)?, pid, cpu: id(cpu)?, context, time_ns: nanoseconds(stamp)? };
    let (name, details) = split(rest.trim_ascii_start(), b':').unwrap_or_default();
    Some(Line::Event(head, body(name, details.trim_ascii_start())?))
}

fn nanoseconds(stamp: &[u8]) -> Option<u64> {
    let (seconds, fraction) = split(stamp, b'.')?;
    const SCALES: [u64; 10] =
        [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let scale = SCALES.get(fraction.len())?;
    decimal(seconds)?.checked_mul(1_000_000_000)?.checked_add(decimal(fraction)? * scale)
}

fn body<'a>(name: &'a [u8], details: &'a [u8]) -> Option<Body<'a>> {
    if name == b"sched_switch" {
        return kernel_switch(details).or_else(|| trace_cmd_switch(details));
    }
    let Some(inside) = details.strip_prefix(b"(") else { return Some(Body::Other) };
    let (place, arguments) = inside.split_at(memchr(b')', inside)?);
    let Some((caller, address)) = memchr(b'<', place).map(|at| place.split_at(at)) else {
        return Some(Body::Entry { name, address: place });
    };
    let value =
        match arguments.split(|byte| *byte == b' ').find_map(|word| word.strip_prefix(b"arg1=")) {
            None => 0,
            Some([b'0', b'x', hex @ ..]) => hex.iter().try_fold(0, |value: u64, digit| {
                Some(value << 4 | u64::from(char::from(*digit).to_digit(16)?))
            })?,
            Some(signed) => str::from_utf8(signed).ok()?.parse::<i128>().ok()? as u64,
        };
    let name = name.strip_suffix(b"__return").unwrap_or(name);
    Some(Body::Return { name, address: address.strip_prefix(b"<- ")?, caller, value })
}

fn switch<'a>(
    comm: &'a [u8],
    letters: &[u8],
    next_comm: &'a [u8],
    next_tid: &[u8],
) -> Option<Body<'a>> {
    let state = match letters.first()? {
        b'R' => TaskState::Runnable,
        b'D' => TaskState::Blocked,
        b'T' | b't' => TaskState::Stopped,
        b'X' | b'x' | b'Z' => TaskState::Dead,
        _ => TaskState::Sleeping,
    };
    Some(Body::Switch {
        comm,
        state,
        preempted: letters.ends_with(b"+"),
        next_comm,
        next_tid: id(next_tid)?,
    })
}

/// `prev_comm=C prev_pid=P prev_prio=N prev_state=S ==> next_comm=C next_pid=P next_prio=N`
fn kernel_switch(details: &[u8]) -> Option<Body<'_>> {
    /// An arrow before this is part of the first name.
    const LONGEST_COMM: usize = 16;
    let mut details = details.strip_prefix(b"prev_comm=")?;
    pop_word(&mut details)?.strip_prefix(b"next_prio=")?;
    let next_tid = pop_word(&mut details)?.strip_prefix(b"next_pid=")?;
    let arrow = LONGEST_COMM + memchr(b'>', details.get(LONGEST_COMM..)?)?;
    let next_comm = details[arrow..].strip_prefix(b"> next_comm=")?;
    let mut previous = details[..arrow].strip_suffix(b" ==")?;
    let state = pop_word(&mut previous)?.strip_prefix(b"prev_state=")?;
    pop_word(&mut previous)?;
    pop_word(&mut previous)?;
    switch(previous, state, next_comm, next_tid)
}

/// `C:P [N] S ==> C:P [N]`
fn trace_cmd_switch(details: &[u8]) -> Option<Body<'_>> {
    memmem::find_iter(details, b" ==> ").find_map(|arrow| {
        let (mut previous, mut next) = (&details[..arrow], &details[arrow + 5..]);
        let state = pop_word(&mut previous)?;
        for side in [&mut previous, &mut next] {
            pop_word(side)?.strip_prefix(b"[")?.strip_suffix(b"]")?;
        }
        let (next_comm, next_tid) = split_last(next, b':')?;
        switch(split_last(previous, b':')?.0, state, next_comm, next_tid)
    })
}

#[cfg(test)]
mod tests;
