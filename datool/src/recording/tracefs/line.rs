//! One line of tracefs text, or of `trace-cmd report`.
//!
//! ```text
//! [BUFFER:] COMM-TID [(TGID)] [CPU] [FLAGS] SECONDS.FRACTION: [(+DELTA)] EVENT: DETAILS
//! [BUFFER:] COMM-TID CPUFLAGS STAMP: EVENT: DETAILS                  the latency layout
//! ```
//!
//! A thread's name can hold anything, so lines are bytes, and every `[` is tried as the CPU's and
//! every `:` as the stamp's.

use memchr::{memchr_iter, memmem};

use super::{
    body::{self, Body},
    fields::{decimal, hexadecimal, id, pop_word, split, split_last},
};
use crate::event::Context;

/// The room that each layout gives a thread's name.
const COMM_WIDTH: usize = 16;
const LATENCY_COMM_WIDTH: usize = 8;

/// The starts of headers, and of the summary of `trace-cmd report -w`.
const REMARKS: [&[u8]; 8] = [
    b"#",
    b"cpus=",
    b"version =",
    b"CPU ",
    b"Average wakeup latency",
    b"Maximum Latency",
    b"Minimum Latency",
    b"RT task timings",
];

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
    /// The name fills its column in the latency layout, and may go on.
    pub(super) is_comm_cut: bool,
    pub(super) tid: u32,
    pub(super) pid: Option<u32>,
    pub(super) cpu: u32,
    /// `None` without flags. Meaningless for a uprobe.
    pub(super) context: Option<Context>,
    pub(super) time_ns: u64,
}

pub(super) fn parse(line: &[u8]) -> Line<'_> {
    let line = line.trim_ascii();
    if let Some(event) = memchr_iter(b'[', line).take(20).find_map(|bracket| event(line, bracket)) {
        return event;
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    if let Some(event) = memchr_iter(b':', line).take(20).find_map(|at| latency_event(line, at)) {
        return event;
    }
    // With several buffers or files, each line starts with the name of its own.
    let is_behind_name = |rest: &&[u8]| rest.starts_with(b"CPU") || rest.starts_with(b"cpus=");
    let behind_name = split(line, b':').map(|(_, rest)| rest.trim_ascii_start());
    let line = behind_name.filter(is_behind_name).unwrap_or(line);
    let mut numbers = line.split(|byte| !byte.is_ascii_digit()).filter_map(decimal);
    if line.starts_with(b"CPU:") && memmem::find(line, b"EVENTS").is_some() {
        Line::Gap { count: numbers.nth(1).unwrap_or(0) }
    } else if line.starts_with(b"#####") && line.ends_with(b"buffer started ####") {
        Line::Gap { count: 0 }
    } else if line.starts_with(b"# entries-in-buffer") {
        let (kept, written) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Line::Overwritten { count: written.saturating_sub(kept) }
    } else if line.is_empty() || REMARKS.iter().any(|start| line.starts_with(start)) {
        Line::Remark
    } else {
        Line::Unknown
    }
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
    let head = Head {
        comm: without_buffer(comm, COMM_WIDTH),
        is_comm_cut: false,
        tid: id(tid)?,
        pid,
        cpu: id(cpu)?,
        context: context(flags.trim_ascii()),
        time_ns: nanoseconds(stamp)?,
    };
    Some(Line::Event(head, body::parse(rest)?))
}

fn latency_event(line: &[u8], colon: usize) -> Option<Line<'_>> {
    let mut start = line[..colon].trim_ascii_end();
    let stamp = pop_word(&mut start)?;
    start = start.trim_ascii_end();
    let place = pop_word(&mut start)?;
    let (cpu, flags) = place.split_at(place.iter().position(|byte| !byte.is_ascii_digit())?);
    let (comm, tid) = split_last(start.trim_ascii_end(), b'-')?;
    // The kernel's own are microseconds, with a mark for the delay until the next line.
    let time_ns = match split(stamp, b'u') {
        Some((microseconds, [b's'] | [b's', _])) => decimal(microseconds)?.checked_mul(1000)?,
        _ => nanoseconds(stamp)?,
    };
    let comm = without_buffer(comm, LATENCY_COMM_WIDTH);
    let (is_comm_cut, context) = (comm.len() == LATENCY_COMM_WIDTH, context(flags));
    let head =
        Head { comm, is_comm_cut, tid: id(tid)?, pid: None, cpu: id(cpu)?, context, time_ns };
    Some(Line::Event(head, body::parse(&line[colon + 1..])?))
}

#[inline]
fn without_buffer(comm: &[u8], width: usize) -> &[u8] {
    let (before, own) = comm.split_at(comm.len().saturating_sub(width));
    if before.trim_ascii_end().ends_with(b":") { own.trim_ascii_start() } else { comm }
}

/// The flags are letters, or with `trace-cmd report -l -R` the kernel's bits.
#[inline]
fn context(flags: &[u8]) -> Option<Context> {
    const HARD_OR_NMI: u64 = 0x48;
    const SOFT: u64 = 0x10;
    Some(match flags.strip_prefix(b"-0x").and_then(hexadecimal) {
        Some(bits) if bits & HARD_OR_NMI != 0 => Context::HardIrq,
        Some(bits) if bits & SOFT != 0 => Context::SoftIrq,
        Some(_) => Context::Task,
        None => match flags.get(2)? {
            b's' => Context::SoftIrq,
            b'h' | b'H' | b'z' | b'Z' => Context::HardIrq,
            _ => Context::Task,
        },
    })
}

fn nanoseconds(stamp: &[u8]) -> Option<u64> {
    let (seconds, fraction) = split(stamp, b'.')?;
    const SCALES: [u64; 10] =
        [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let scale = SCALES.get(fraction.len())?;
    decimal(seconds)?.checked_mul(1_000_000_000)?.checked_add(decimal(fraction)? * scale)
}
