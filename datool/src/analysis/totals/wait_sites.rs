//! Turns the sums of the long waits into the rows of a report, and tells which only wait for work.
//!
//! Nothing in a stack proves that a thread has nothing to do: PostgreSQL waits for a row lock and for
//! its client in the same `epoll_wait`. But a thread gets its work in its outermost loop, and waits for
//! anything else further down. So each thread's *shallowest* wait counts as idle, unless it is in a
//! traced call, is on something that brings no work, has a lock in its functions' names, is a minor one
//! among the thread's waits, or is where a lock's holder was while others waited.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::wait_sums::{WaitPlace, WaitSum, WaitSums};
use crate::{
    analysis::{FrameRole, LongWaits, Sampling, Wait, WaitSite, runtimes},
    event::{ObjectKind, Symbol},
};

/// The waits at one stack are shown apart for this many objects, and as one for the others.
const SHOWN_OBJECTS: usize = 3;

/// A sum, with the place that has the most of its time.
struct Row {
    place: WaitPlace,
    heaviest_ns: u64,
    sum: WaitSum,
    objects: usize,
}

impl Row {
    fn add(&mut self, other: &Self) {
        if other.heaviest_ns > self.heaviest_ns {
            (self.place, self.heaviest_ns) = (other.place, other.heaviest_ns);
        }
        self.sum.add(&other.sum);
    }
}

/// A state, and the user's frames.
type Line = (Wait, Vec<(u32, u32)>);

pub(in crate::analysis) fn of(sums: &WaitSums, sampling: &Sampling) -> LongWaits {
    let mut waits = LongWaits {
        without_stack: sums.due.saturating_sub(sums.described),
        ..LongWaits::default()
    };
    let mut lines: BTreeMap<Line, BTreeMap<u32, Row>> = BTreeMap::new();
    for (place, sum) in &sums.places {
        let is_whole = sampling.is_whole(place.stack) == Some(true);
        *(if is_whole { &mut waits.whole } else { &mut waits.cut_short }) += sum.count;
        // A thread can be preempted at any instruction.
        let keeps_lines = u32::from(place.state != Wait::Runqueue);
        let frames = sampling
            .user_places(place.stack)
            .map(|(symbol, offset)| (symbol, offset * keeps_lines));
        let row = Row { place: *place, heaviest_ns: sum.total_ns, sum: sum.clone(), objects: 1 };
        let line = lines.entry((place.state, frames.collect())).or_default();
        line.entry(place.object).and_modify(|known| known.add(&row)).or_insert(row);
    }
    let lines: Vec<Vec<Row>> =
        lines.into_values().map(|rows| few_objects(rows.into_values().collect())).collect();
    let idle = idle_lines(&lines, sampling);
    for (rows, is_idle) in lines.into_iter().zip(idle) {
        waits.sites.extend(rows.into_iter().map(|row| site(row, is_idle, sampling)));
    }
    unmark_lock_holders(&mut waits.sites, sampling);
    waits.sites.sort_by_key(|site| Reverse(site.total_ns));
    waits
}

fn few_objects(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| Reverse(row.sum.total_ns));
    while rows.len() > SHOWN_OBJECTS + 1
        && let Some(last) = rows.pop()
    {
        rows[SHOWN_OBJECTS].add(&last);
        rows[SHOWN_OBJECTS].objects += 1;
    }
    rows
}

fn site(Row { place, sum, objects, .. }: Row, is_idle: bool, sampling: &Sampling) -> WaitSite {
    let on = sampling.object(place.object).map(|object| match objects {
        1 => object.text.clone(),
        _ => format!("{} and {} others", object.text, objects - 1),
    });
    WaitSite {
        stack: place.stack,
        state: place.state,
        on,
        waited_for: sum.main_waker(),
        count: sum.count,
        ongoing: sum.ongoing,
        total_ns: sum.total_ns,
        max_ns: sum.max_ns,
        comm: sum.comm,
        tids: sum.tids.into_iter().collect(),
        is_idle,
    }
}

fn user_frames<'a>(row: &Row, sampling: &'a Sampling) -> impl Iterator<Item = &'a Symbol> {
    sampling.stack(row.place.stack).filter(|symbol| !symbol.is_kernel)
}

/// What the rule needs to know of the rows of one line.
struct LineFacts {
    state: Wait,
    kind: Option<ObjectKind>,
    may_be_idle: bool,
    /// That of a stack which is cut short is the greatest.
    depth: usize,
    tids: BTreeSet<u32>,
    /// The number of its waits, and their time.
    amounts: [u64; 2],
}

impl LineFacts {
    fn of(rows: &[Row], sampling: &Sampling) -> Self {
        let (place, frames) = (rows[0].place, || user_frames(&rows[0], sampling));
        let sum = |amount: fn(&WaitSum) -> u64| {
            rows.iter().fold(0_u64, |sum, row| sum.saturating_add(amount(&row.sum)))
        };
        let kind = sampling.object(place.object).map(|object| object.kind);
        Self {
            state: place.state,
            kind,
            // A stack of which only the leaf is known could be any.
            may_be_idle: frames().count() > 1
                && runtimes::may_bring_work(
                    kind.unwrap_or(ObjectKind::Futex),
                    place.stack,
                    sampling,
                )
                && !rows.iter().any(|row| row.sum.is_in_call),
            depth: if sampling.is_whole(place.stack) == Some(true) {
                frames().count()
            } else {
                usize::MAX
            },
            tids: rows.iter().flat_map(|row| row.sum.tids.iter().copied()).collect(),
            amounts: [sum(|it| it.count), sum(|it| it.total_ns)],
        }
    }
}

/// The line at which a thread waits for work, among those at which it sleeps.
fn idle_line(own: &[usize], lines: &[LineFacts]) -> Option<usize> {
    /// It has one part in this many of the thread's waits, or of their time.
    const LEAST_PART: u64 = 4;
    // A thread that sleeps only on a timer does its work periodically.
    let brings_work = |line: &LineFacts| {
        line.may_be_idle && (line.kind != Some(ObjectKind::Timer) || own.len() == 1)
    };
    let candidates = own.iter().copied().filter(|at| brings_work(&lines[*at]));
    let all = |which: usize| {
        own.iter().fold(0_u64, |sum, at| sum.saturating_add(lines[*at].amounts[which]))
    };
    let is_major = |at: &usize| {
        [0, 1].into_iter().any(|which| lines[*at].amounts[which] >= all(which).div_ceil(LEAST_PART))
    };
    candidates.min_by_key(|at| lines[*at].depth).filter(is_major)
}

/// For each line, whether it is idle.
fn idle_lines(rows: &[Vec<Row>], sampling: &Sampling) -> Vec<bool> {
    let lines: Vec<LineFacts> = rows.iter().map(|rows| LineFacts::of(rows, sampling)).collect();
    let mut by_thread: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.state == Wait::Sleep) {
        line.tids.iter().for_each(|tid| by_thread.entry(*tid).or_default().push(index));
    }
    let mut residents = vec![0; lines.len()];
    by_thread
        .values()
        .filter_map(|own| idle_line(own, &lines))
        .for_each(|index| residents[index] += 1);
    let is_idle = |(index, line): (usize, &LineFacts)| match line.state {
        Wait::Parked => {
            line.may_be_idle && runtimes::is_idle_task(rows[index][0].place.stack, sampling)
        }
        _ => 2 * residents[index] > line.tids.len(),
    };
    lines.iter().enumerate().map(is_idle).collect()
}

/// Whatever a thread waits for while it holds a lock, others wait for too.
fn unmark_lock_holders(sites: &mut [WaitSite], sampling: &Sampling) {
    let places = |stack| Vec::from_iter(sampling.user_places(stack));
    let locks = sites
        .iter()
        .filter(|site| sampling.stack(site.stack).any(|frame| frame.has_role(FrameRole::Lock)));
    let held =
        locks.filter_map(|site| Some(places(site.waited_for.as_ref()?.0.doing.as_ref()?.stack)));
    let held: BTreeSet<_> = held.collect();
    sites.iter_mut().for_each(|site| site.is_idle &= !held.contains(&places(site.stack)));
}
