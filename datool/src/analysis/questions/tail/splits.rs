//! Splits the time of each call of the explained functions, while a pass runs.
//!
//! Every nanosecond of a call belongs to exactly one *activity*: the innermost traced function, and what
//! the thread was doing there.
//!
//! Each complete call's split is spooled as it ends: its function, its duration, the number of its parts,
//! and each part's activity and time.

use std::io;

use crate::analysis::questions::per_stack::PerStack;
use crate::{
    analysis::{CallInterval, Entry, Wait, WaitInterval, add_saturating},
    recording::{Spool, varint},
};

/// An open call adds up its parts when it has this many beyond twice what was left the last time.
const MAX_LOOSE_PARTS: usize = 64;

/// A function, by the pairing's number, and what the thread did there: run, or wait in some state.
/// Both are packed into one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Activity(u64);

impl Activity {
    /// Being on the CPU, and each kind of wait.
    const STATES: u64 = 1 + Wait::EVERY.len() as u64;

    /// A `wait` of `None` means on the CPU.
    fn new(function: usize, wait: Option<Wait>) -> Self {
        Self(function as u64 * Self::STATES + wait.map_or(0, |wait| 1 + wait as u64))
    }

    pub(super) fn function(self) -> usize {
        (self.0 / Self::STATES) as usize
    }

    pub(super) fn wait(self) -> Option<Wait> {
        (self.0 % Self::STATES).checked_sub(1).map(|index| Wait::EVERY[index as usize])
    }
}

/// A part of a call's time: an activity, and the nanoseconds that were spent in it.
pub(super) type Part = (Activity, u64);

/// An open call whose time is being split.
struct OpenCall {
    /// Where the call's parts begin in its stack's list.
    first_part: usize,
    /// When the list grows longer than this, the call adds up its parts.
    max_parts: usize,
    depth: usize,
}

/// The parts of a stack's open calls, in one list. A call leaves its own to its caller when it ends.
#[derive(Default)]
struct OpenSplits {
    /// The open calls, outermost first.
    calls: Vec<OpenCall>,
    parts: Vec<Part>,
}

impl OpenSplits {
    /// Gives time to the innermost open call.
    #[inline(always)]
    fn add(&mut self, activity: Activity, duration_ns: u64) {
        let Some(call) = self.calls.last_mut() else { return };
        if duration_ns == 0 {
            return;
        }
        match self.parts[call.first_part..].last_mut() {
            Some((last, ns)) if *last == activity => add_saturating(ns, duration_ns),
            _ => self.parts.push((activity, duration_ns)),
        }
        if self.parts.len() > call.max_parts {
            add_up(&mut self.parts, call.first_part);
            call.max_parts = 2 * self.parts.len() - call.first_part + MAX_LOOSE_PARTS;
        }
    }
}

/// Adds up the parts from index `first` on, so that one is left for each activity.
#[inline(never)]
fn add_up(parts: &mut Vec<Part>, first: usize) {
    parts[first..].sort_unstable_by_key(|(activity, _)| *activity);
    let mut kept = first;
    for index in first..parts.len() {
        let (activity, ns) = parts[index];
        if kept > first && parts[kept - 1].0 == activity {
            add_saturating(&mut parts[kept - 1].1, ns);
        } else {
            parts[kept] = (activity, ns);
            kept += 1;
        }
    }
    parts.truncate(kept);
}

/// Splits the time of each call of the explained functions.
#[derive(Default)]
pub(super) struct Splits {
    open: PerStack<OpenSplits>,
    spool: Spool,
}

impl Splits {
    /// Starts to split a call of an explained function.
    #[inline(always)]
    pub(super) fn enter(&mut self, entry: &Entry) {
        let open = self.open.open(entry.stack);
        let first_part = open.parts.len();
        open.calls.push(OpenCall {
            first_part,
            max_parts: first_part + MAX_LOOSE_PARTS,
            depth: entry.depth,
        });
    }

    /// Takes a wait. Unknown time is skipped here, since it comes with the call as a part of its
    /// self time.
    pub(super) fn wait(&mut self, &WaitInterval { inside, wait, duration_ns, .. }: &WaitInterval) {
        if wait != Wait::Unknown
            && let Some(open) = self.open.get(inside.stack)
        {
            open.add(Activity::new(inside.function, Some(wait)), duration_ns);
        }
    }

    /// Takes any call that has ended. Its self time goes to the innermost call that is being split.
    /// If it is that call, and complete, its split is spooled.
    #[inline(always)]
    pub(super) fn call(&mut self, call: &CallInterval) {
        let Entry { function, stack, depth, .. } = call.entry;
        let Some(open) = self.open.get(stack) else { return };
        open.add(Activity::new(function, None), call.self_ns - call.unknown_ns);
        open.add(Activity::new(function, Some(Wait::Unknown)), call.unknown_ns);
        let Some(ended) = open.calls.pop_if(|innermost| innermost.depth == depth) else { return };
        let first = ended.first_part;
        if open.parts.len() > first + 1 {
            add_up(&mut open.parts, first);
        }
        if call.is_complete() && !call.is_between_bursts() {
            spool_split(&mut self.spool, function, call.duration_ns, &open.parts[first..]);
        }
        if open.calls.is_empty() {
            open.parts.clear();
            self.open.close(stack);
        }
    }

    pub(super) fn finish(self) -> Spool {
        self.spool
    }
}

#[inline(always)]
pub(super) fn spool_split(spool: &mut Spool, function: usize, duration_ns: u64, parts: &[Part]) {
    let record = spool.record();
    varint::put_all(record, [function as u64, duration_ns, parts.len() as u64]);
    for (activity, ns) in parts {
        varint::put_all(record, [activity.0, *ns]);
    }
}

/// Visits each call's function, duration and parts.
pub(super) fn read_splits(
    spool: &Spool,
    mut visit: impl FnMut(usize, u64, &[Part]),
) -> io::Result<()> {
    let mut parts = Vec::new();
    spool.read(|record| {
        let function = record.number()? as usize;
        let duration_ns = record.number()?;
        parts.clear();
        for _ in 0..record.number()? {
            parts.push((Activity(record.number()?), record.number()?));
        }
        visit(function, duration_ns, &parts);
        Some(())
    })
}
