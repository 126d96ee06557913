//! Stacks and waits as people read them.

use std::collections::BTreeMap;

use super::printable;
use crate::{
    analysis::{Located, Sampling, Wait, WaitSite, runtimes},
    event::{NO_OBJECT, Sample, Symbol},
    phrases::STOPPED_BY,
};

const SHOWN_FRAMES: usize = 8;
const MAX_NAME_CHARS: usize = 80;

/// The user's frames, or the kernel's if there are no others. Leaf first.
pub(super) fn user_frames(sampling: &Sampling, stack: Sample, skipped: usize) -> Vec<Located<'_>> {
    let mut frames: Vec<_> = sampling.frames_above(stack, skipped).collect();
    frames.drain(..frames.iter().position(|(symbol, _)| !symbol.is_kernel).unwrap_or(0));
    frames
}

/// The innermost line of the program's own.
pub(super) fn source<'a>(frames: &[Located<'a>]) -> Option<&'a str> {
    frames[innermost_own(frames)?].1
}

/// The innermost and the outermost of the frames that are of most interest. Where there is Python, Java or
/// JavaScript, all native code is its runtime or a library. And a program can itself be installed as a package.
pub(super) fn own_frames(frames: &[Located<'_>]) -> Option<[usize; 2]> {
    let ends = |is_wanted: fn(&Symbol) -> bool| {
        let is_wanted = |(symbol, _): &Located<'_>| is_wanted(symbol);
        Some([frames.iter().position(is_wanted)?, frames.iter().rposition(is_wanted)?])
    };
    ends(|symbol| symbol.language.is_some() && symbol.is_own())
        .or_else(|| ends(|symbol| symbol.language.is_some() && !symbol.is_mark()))
        .or_else(|| ends(Symbol::is_own))
}

/// A static program has the C library in its own file, where only the lack of lines tells that apart.
pub(super) fn innermost_own(frames: &[Located<'_>]) -> Option<usize> {
    let [first, _] = own_frames(frames)?;
    let has_line = |(symbol, line): &Located<'_>| {
        symbol.is_own() && line.is_some() && symbol.module == frames[first].0.module
    };
    Some(frames.iter().position(has_line).unwrap_or(first))
}

/// The frames that a path shows, leaf first, each with whether it has the line. `None` stands for some that are left
/// out.
fn telling_frames<'a, 'b>(frames: &'b [Located<'a>]) -> Vec<Option<(&'b Located<'a>, bool)>> {
    let Some((inner, [_, outer])) = innermost_own(frames).zip(own_frames(frames)) else {
        return frames.iter().map(|frame| Some((frame, false))).collect();
    };
    let (own, _) = frames[inner];
    // A script of Python's may do nothing but start a package, which then has all that there is to say.
    let in_source = frames.iter().position(|(symbol, _)| symbol.language.is_some());
    let innermost = in_source.filter(|_| own.name == "<module>").unwrap_or(inner);
    // A framework has many frames between those of the program.
    let is_telling = |index: usize| {
        let (symbol, _) = frames[index];
        index <= innermost
            || own.language.is_none()
            || (symbol.language.is_some() && (symbol.is_own() || !own.is_own()))
    };
    let shown = (innermost.saturating_sub(1)..=outer).map(|index| {
        is_telling(index).then_some((&frames[index], index == inner || index == innermost))
    });
    let mut shown = Vec::from_iter(shown);
    shown.dedup_by(|next, last| next.is_none() && last.is_none());
    shown
}

/// Such as `… > lookup > cache_get (cache.c:88) > pthread_mutex_lock`. Of the standard library's frames at
/// either end, it has only the one that the program called.
pub(super) fn path(frames: &[Located<'_>]) -> String {
    let name = |frame: Option<(&Located<'_>, bool)>| {
        let Some(((symbol, line), has_line)) = frame else { return Symbol::GAP.into() };
        let mut name: String = symbol.name.chars().take(MAX_NAME_CHARS).collect();
        name += if name.len() < symbol.name.len() { "…" } else { "" };
        name.extend(line.filter(|_| has_line).map(|line| format!(" ({line})")));
        printable(&name)
    };
    let mut shown = telling_frames(frames);
    if shown.len() > SHOWN_FRAMES {
        shown.truncate(SHOWN_FRAMES);
        shown.pop_if(|frame| frame.is_none());
        shown.push(None);
    }
    Vec::from_iter(shown.into_iter().rev().map(name)).join(" > ")
}

pub(super) fn path_of(sampling: &Sampling, stack: Sample) -> String {
    path(&user_frames(sampling, stack, 0))
}

/// Every frame, for the formats that have room.
pub(super) fn whole_path(sampling: &Sampling, stack: Sample) -> String {
    let name = |(symbol, line): Located<'_>| match line {
        Some(line) => printable(&format!("{} ({line})", symbol.name)),
        None => printable(&symbol.name),
    };
    let mut names: Vec<String> = sampling.frames(stack).map(name).collect();
    names.reverse();
    names.join(" > ")
}

fn park_reason(sampling: &Sampling, stack: Sample) -> Option<&'static str> {
    runtimes::park(stack, sampling).map(|park| park.text)
}

/// What a wait was on.
pub(super) fn on(sampling: &Sampling, state: Wait, stack: Sample, object: u32) -> Option<&str> {
    match state {
        Wait::Parked => park_reason(sampling, stack),
        Wait::Runqueue => None,
        _ => runtimes::global_lock(stack, sampling)
            .or_else(|| sampling.object(object).map(|object| &*object.text)),
    }
}

pub(super) fn site_on<'a>(site: &'a WaitSite, sampling: &'a Sampling) -> Option<&'a str> {
    let by_stack = on(sampling, site.state, site.stack, NO_OBJECT);
    by_stack.or(site.on.as_deref())
}

/// Such as `asleep on futex 0x55d0`.
pub(super) fn state_on(state: Wait, on: Option<&str>) -> String {
    match on {
        Some(on) if on.starts_with(STOPPED_BY) => printable(on),
        Some(on) if state == Wait::Unknown => format!("waiting on {}", printable(on)),
        Some(on) => format!("{} on {}", state.text(), printable(on)),
        None => state.text().into(),
    }
}

/// What the thread that a wait was for has done to it.
pub(super) fn verb(state: Wait) -> &'static str {
    match state {
        Wait::Runqueue => "behind",
        Wait::Parked => "readied by a goroutine on",
        _ => "woken by",
    }
}

/// With an id that can be looked up.
pub(super) fn thread(tid: u32, names: &BTreeMap<u32, String>) -> String {
    names.get(&tid).map_or(format!("tid {tid}"), |name| format!("{}/{tid}", printable(name)))
}

/// In one line, with the innermost function first, since its end may be cut off.
pub(crate) fn brief_wait(
    site: &WaitSite,
    sampling: &Sampling,
    names: &BTreeMap<u32, String>,
) -> String {
    let path = path_of(sampling, site.stack);
    let waker = site
        .waited_for
        .as_ref()
        .map(|(waker, _)| format!(", {} {}", verb(site.state), thread(waker.tid, names)));
    format!(
        "{}{}{}: {}",
        if site.is_idle { "idle, " } else { "" },
        state_on(site.state, site_on(site, sampling)),
        waker.unwrap_or_default(),
        Vec::from_iter(path.rsplit(" > ")).join(" < ")
    )
}
