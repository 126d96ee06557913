//! Stacks and waits as people read them.

use std::collections::BTreeMap;

use super::printable;
use crate::{
    analysis::{Located, Sampling, Wait, WaitSite, runtimes},
    event::{Sample, Symbol},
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
fn innermost_own(frames: &[Located<'_>]) -> Option<usize> {
    let [first, _] = own_frames(frames)?;
    let has_line = |(symbol, line): &Located<'_>| {
        symbol.is_own() && line.is_some() && symbol.module == frames[first].0.module
    };
    Some(frames.iter().position(has_line).unwrap_or(first))
}

/// Such as `… > lookup > cache_get (cache.c:88) > pthread_mutex_lock`. Of the standard library's frames at
/// either end, it has only the one that the program called.
pub(super) fn path(mut frames: &[Located<'_>]) -> String {
    if let Some((inner, [_, outer])) = innermost_own(frames).zip(own_frames(frames)) {
        frames = &frames[inner.saturating_sub(1)..=outer];
    }
    let with_line = innermost_own(frames);
    let name = |(index, (symbol, line)): (usize, &Located<'_>)| {
        let mut name: String = symbol.name.chars().take(MAX_NAME_CHARS).collect();
        name += if name.len() < symbol.name.len() { "…" } else { "" };
        name.extend(line.filter(|_| Some(index) == with_line).map(|line| format!(" ({line})")));
        printable(&name)
    };
    let more = (frames.len() > SHOWN_FRAMES).then(|| "…".into());
    let shown = frames.iter().enumerate().take(SHOWN_FRAMES).rev().map(name);
    Vec::from_iter(more.into_iter().chain(shown)).join(" > ")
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
        _ => sampling.object(object).map(|object| &*object.text),
    }
}

pub(super) fn site_on<'a>(site: &'a WaitSite, sampling: &Sampling) -> Option<&'a str> {
    site.on
        .as_deref()
        .or_else(|| park_reason(sampling, site.stack).filter(|_| site.state == Wait::Parked))
}

/// Such as `asleep on futex 0x55d0`.
pub(super) fn state_on(state: Wait, on: Option<&str>) -> String {
    match on {
        Some(on) if on.starts_with(STOPPED_BY) => printable(on),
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
