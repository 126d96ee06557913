//! Turns the sums of the long waits into the rows of a report, and marks the idle waits: those in
//! which a thread only waits for work.
//!
//! Nothing in a stack proves that a thread has nothing to do: PostgreSQL waits for a row lock and
//! for its client in the same `epoll_wait`. But a thread gets its work in its outermost loop, and
//! waits for anything else further down. So each thread's *shallowest* wait counts as idle, unless
//! it
//!
//! - is in a traced call,
//! - is on something that brings no work,
//! - has a lock in its functions' names,
//! - is a minor one among the thread's waits, or
//! - is where a lock's holder was while others waited.
//!
//! The rule is applied to *lines*. A line is all the waits with the same state and the same addresses in
//! user space, whatever objects they were on.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::wait_sums::{WaitPlace, WaitSum, WaitSums};
use crate::{
    analysis::{Address, FrameRole, LongWaits, Sampling, Wait, WaitSite, runtimes},
    event::{ObjectKind, Symbol},
};

/// The waits at one stack are shown apart for this many objects, and as one for the others.
const SHOWN_OBJECTS: usize = 3;

/// The waits at one line that were on the same object, or on any of several minor ones.
struct ObjectWaits {
    /// The place of the heaviest sum that was added here.
    place: WaitPlace,
    /// The time in the heaviest sum.
    heaviest_ns: u64,
    sum: WaitSum,
    /// How many objects the waits were on.
    objects: usize,
}

impl ObjectWaits {
    fn add(&mut self, other: &Self) {
        if other.heaviest_ns > self.heaviest_ns {
            self.place = other.place;
            self.heaviest_ns = other.heaviest_ns;
        }
        self.sum.add(&other.sum);
    }
}

/// What the waits of one line share: a state, and the addresses of the frames in user space.
type Line = (Wait, Vec<Address>);

pub(in crate::analysis) fn of(sums: &WaitSums, sampling: &Sampling) -> LongWaits {
    let mut waits = LongWaits {
        without_stack: sums.due.saturating_sub(sums.described),
        ..LongWaits::default()
    };
    for (place, sum) in &sums.places {
        if sampling.is_whole(place.stack) == Some(true) {
            waits.whole += sum.count;
        } else {
            waits.cut_short += sum.count;
        }
    }
    let lines = group_by_line(sums, sampling);
    let idle = idle_lines(&lines, sampling);
    for (rows, is_idle) in lines.into_iter().zip(idle) {
        waits.sites.extend(rows.into_iter().map(|row| site(row, is_idle, sampling)));
    }
    unmark_lock_holders(&mut waits.sites, sampling);
    waits.sites.sort_by_key(|site| Reverse(site.total_ns));
    waits
}

/// The rows of each line. No line is without rows.
fn group_by_line(sums: &WaitSums, sampling: &Sampling) -> Vec<Vec<ObjectWaits>> {
    let mut lines: BTreeMap<Line, BTreeMap<u32, ObjectWaits>> = BTreeMap::new();
    for (place, sum) in &sums.places {
        // A thread can be preempted at any instruction, so only the symbols count in a wait for a CPU.
        let keeps_offsets = place.state != Wait::Runqueue;
        let addresses = sampling
            .user_places(place.stack)
            .map(|(symbol, offset)| (symbol, if keeps_offsets { offset } else { 0 }));
        let line = lines.entry((place.state, addresses.collect())).or_default();
        let row =
            ObjectWaits { place: *place, heaviest_ns: sum.total_ns, sum: sum.clone(), objects: 1 };
        line.entry(place.object).and_modify(|known| known.add(&row)).or_insert(row);
    }
    lines.into_values().map(|rows| merge_minor_objects(rows.into_values().collect())).collect()
}

/// Sorts a line's rows by their time, and merges all after the first [`SHOWN_OBJECTS`] into one.
fn merge_minor_objects(mut rows: Vec<ObjectWaits>) -> Vec<ObjectWaits> {
    rows.sort_by_key(|row| Reverse(row.sum.total_ns));
    while rows.len() > SHOWN_OBJECTS + 1
        && let Some(last) = rows.pop()
    {
        rows[SHOWN_OBJECTS].add(&last);
        rows[SHOWN_OBJECTS].objects += 1;
    }
    rows
}

fn site(
    ObjectWaits { place, sum, objects, .. }: ObjectWaits,
    is_idle: bool,
    sampling: &Sampling,
) -> WaitSite {
    let on = sampling.object(place.object).map(|object| match objects {
        1 => object.text.clone(),
        _ => format!("{} and {} others", object.text, objects - 1),
    });
    let mut comm = sum.comm.clone();
    sum.tids.iter().for_each(|tid| sampling.complete_thread_name(*tid, &mut comm));
    WaitSite {
        stack: place.stack,
        state: place.state,
        on,
        waited_for: sum.main_waker(),
        count: sum.count,
        ongoing: sum.ongoing,
        total_ns: sum.total_ns,
        max_ns: sum.max_ns,
        comm,
        tids: sum.tids.into_iter().collect(),
        is_idle,
    }
}

fn user_frames<'a>(row: &ObjectWaits, sampling: &'a Sampling) -> impl Iterator<Item = &'a Symbol> {
    sampling.stack(row.place.stack).filter(|symbol| !symbol.is_kernel)
}

/// What the rule for idle waits needs to know about one line.
struct LineFacts {
    state: Wait,
    kind: Option<ObjectKind>,
    may_be_idle: bool,
    /// The number of frames in user space. A stack that is cut short counts as the deepest of all.
    depth: usize,
    tids: BTreeSet<u32>,
    count: u64,
    total_ns: u64,
}

impl LineFacts {
    fn of(rows: &[ObjectWaits], sampling: &Sampling) -> Self {
        let place = rows[0].place;
        let frame_count = user_frames(&rows[0], sampling).count();
        let is_whole = sampling.is_whole(place.stack) == Some(true);
        let kind = sampling.object(place.object).map(|object| object.kind);
        // A stack of which only the leaf is known could be any.
        let may_be_idle = frame_count > 1
            && runtimes::may_bring_work(kind.unwrap_or(ObjectKind::Futex), place.stack, sampling)
            && !rows.iter().any(|row| row.sum.is_in_call);
        Self {
            state: place.state,
            kind,
            may_be_idle,
            depth: if is_whole { frame_count } else { usize::MAX },
            tids: rows.iter().flat_map(|row| row.sum.tids.iter().copied()).collect(),
            count: rows.iter().map(|row| row.sum.count).fold(0, u64::saturating_add),
            total_ns: rows.iter().map(|row| row.sum.total_ns).fold(0, u64::saturating_add),
        }
    }
}

/// The line at which a thread waits for work, if any. `own` are the lines at which it sleeps, as
/// indexes into `lines`.
fn idle_line(own: &[usize], lines: &[LineFacts]) -> Option<usize> {
    /// An idle wait has at least one part in this many of the thread's waits, or of their time.
    const LEAST_PART: u64 = 4;
    // A thread that sleeps only on a timer does its work periodically.
    let brings_work = |line: &LineFacts| {
        line.may_be_idle && (line.kind != Some(ObjectKind::Timer) || own.len() == 1)
    };
    let candidates = own.iter().copied().filter(|index| brings_work(&lines[*index]));
    let shallowest = candidates.min_by_key(|index| lines[*index].depth)?;
    let is_major_by = |amount: fn(&LineFacts) -> u64| {
        let all = own.iter().map(|index| amount(&lines[*index])).fold(0, u64::saturating_add);
        amount(&lines[shallowest]) >= all.div_ceil(LEAST_PART)
    };
    let is_major = is_major_by(|line| line.count) || is_major_by(|line| line.total_ns);
    is_major.then_some(shallowest)
}

/// For each line, whether it is an idle wait. A line at which threads sleep is one if it is the
/// [`idle_line`] of more than half of them.
fn idle_lines(rows: &[Vec<ObjectWaits>], sampling: &Sampling) -> Vec<bool> {
    let lines: Vec<LineFacts> = rows.iter().map(|rows| LineFacts::of(rows, sampling)).collect();
    let mut by_thread: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    // The state is unknown for a thread that has not run since the trace began to watch it.
    let is_asleep = |line: &LineFacts| matches!(line.state, Wait::Sleep | Wait::Unknown);
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| is_asleep(line)) {
        for tid in &line.tids {
            by_thread.entry(*tid).or_default().push(index);
        }
    }
    let mut idle_threads = vec![0; lines.len()];
    for own in by_thread.values() {
        if let Some(index) = idle_line(own, &lines) {
            idle_threads[index] += 1;
        }
    }
    let is_idle = |(index, line): (usize, &LineFacts)| match line.state {
        Wait::Parked => {
            line.may_be_idle && runtimes::is_idle_task(rows[index][0].place.stack, sampling)
        }
        _ => 2 * idle_threads[index] > line.tids.len(),
    };
    lines.iter().enumerate().map(is_idle).collect()
}

/// Takes the idle mark off the sites at which a thread was holding a lock that others wanted.
/// Whatever it waited for there, they waited for too.
fn unmark_lock_holders(sites: &mut [WaitSite], sampling: &Sampling) {
    let addresses = |stack| Vec::from_iter(sampling.user_places(stack));
    let mut holders_stacks = BTreeSet::new();
    for site in sites.iter() {
        let is_lock = sampling.stack(site.stack).any(|frame| frame.has_role(FrameRole::Lock));
        if is_lock
            && let Some((holder, _)) = &site.waited_for
            && let Some(doing) = &holder.doing
        {
            holders_stacks.insert(addresses(doing.stack));
        }
    }
    for site in sites {
        if holders_stacks.contains(&addresses(site.stack)) {
            site.is_idle = false;
        }
    }
}
