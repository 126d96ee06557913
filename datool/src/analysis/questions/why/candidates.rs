//! Picks the functions that may serve requests, from the survey alone.
//!
//! A request is served by the outermost function that is entered and left again and again, and that does
//! not wait for work. Stacks cannot show the first, so the search probes a candidate, and *passes* one that
//! is never entered; the functions that it calls then take its place.
//!
//! A thread gets its work in its outermost loop, and waits for anything else further down. So its *home*,
//! where it waits for work, is its shallowest wait of a kind that can bring any.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
};

use super::{
    Case,
    calls::{Calls, Tally},
    causes::park_object,
    survey::{Place, Threads},
};
use crate::{
    analysis::{Sampling, Wait},
    event::{ObjectKind, Sample, Symbol},
};

/// A candidate has one part in this many of its threads' working time.
const LEAST_PART: u64 = 20;
/// All that runs under this has its request already.
const GO_HANDLER: &str = "net/http.serverHandler.ServeHTTP";
const EVENT_WAITS: [&str; 5] = ["epoll_wait", "epoll_pwait", "epoll_pwait2", "select", "pselect"];

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) symbol: Symbol,
    /// The names of the functions around it.
    callers: Vec<String>,
    pub(super) busy_ns: u64,
    /// Its threads have also been seen beside it, so it does return.
    pub(super) is_known_to_return: bool,
    /// It has been seen to read or write. If such a function is called again and again with no wait in
    /// between, the server has a backlog of requests, and not one request with a tight loop.
    pub(super) does_io: bool,
    /// Its threads' home, if that is inside it: the kind of wait, and its stack.
    home: Option<(ObjectKind, u32)>,
}

impl Candidate {
    pub(super) fn name(&self) -> &str {
        self.symbol.site_name()
    }

    pub(super) fn is_inside(&self, name: &str) -> bool {
        self.callers.iter().any(|caller| caller == name)
    }

    /// Whether its calls show that it takes its work from a queue or a socket.
    pub(super) fn waits_for_work(&self, calls: &Calls) -> bool {
        let (Some((kind, stack)), all) = (self.home, calls.class(0..u64::MAX)) else {
            return false;
        };
        let (mut waiting, mut waiting_first) = (0.0, 0.0);
        for (call, weight) in all.detailed {
            let Some(wait) = call.parts.iter().find(|it| it.stack.stack == stack) else { continue };
            let (before_ns, rest_ns) = (
                wait.start_ns.saturating_sub(call.start_ns),
                call.sums.calls.ns.saturating_sub(wait.ns),
            );
            waiting += weight;
            waiting_first += if before_ns < rest_ns / 3 { weight } else { 0.0 };
        }
        match kind {
            ObjectKind::Futex => waiting >= 0.3 * all.sums.calls.count.max(1) as f64,
            ObjectKind::Stream => waiting_first > waiting / 2.0,
            _ => false,
        }
    }
}

struct Sighting<'a> {
    /// The real user frames, outermost first.
    path: Vec<&'a Symbol>,
    place: &'a Place,
    threads: Threads,
    /// The kind of its wait, if that can bring work.
    brings_work: Option<ObjectKind>,
    /// Whether its innermost frame writes or sends.
    sends: bool,
    /// How many of its frames are the program's own.
    own_depth: usize,
}

impl<'a> Sighting<'a> {
    fn new(place: &'a Place, sampling: &'a Sampling) -> Option<Self> {
        let stack = Sample { stack: place.stack, offset_bytes: 0 };
        let mut path = Vec::from_iter(sampling.stack(stack).filter(|symbol| !symbol.is_kernel));
        let is_polling = path.iter().take(2).any(|symbol| EVENT_WAITS.contains(&&*symbol.name));
        path.reverse();
        let first = path.iter().find(|symbol| symbol.is_own())?;
        let kind = match place.wait {
            None => is_polling.then_some(ObjectKind::Events),
            Some(Wait::Parked) => Some(park_object(stack, sampling)),
            Some(Wait::Sleep) => place.object,
            Some(_) => None,
        };
        let sends = path.last().is_some_and(|leaf| leaf.sends());
        let brings_work = kind.filter(|kind| {
            use ObjectKind::*;
            !matches!(kind, File | PageFault | Stopped | Other)
                && !path.iter().any(|symbol| symbol.is_about_a_lock() || symbol.collects_garbage())
                && !path.iter().any(|symbol| symbol.name == GO_HANDLER)
                && !sends
        });
        // Any thread runs any goroutine, so those count as one that began in the same function.
        let threads = match &*path[0].name {
            "runtime.goexit" => {
                1 << (BuildHasherDefault::<DefaultHasher>::default().hash_one(&first.name) % 64)
            }
            _ => place.threads,
        };
        let own_depth = path.iter().filter(|symbol| symbol.is_own()).count();
        Some(Self { path, place, threads, brings_work, sends, own_depth })
    }

    fn name(&self, depth: usize) -> Option<&'a str> {
        self.path.get(depth).map(|symbol| &*symbol.name)
    }

    fn does_io(&self) -> bool {
        self.sends || self.path.last().is_some_and(|leaf| leaf.receives())
    }

    fn has_path_of(&self, other: &Self, frames: usize) -> bool {
        (0..frames).all(|depth| self.name(depth) == other.name(depth))
    }
}

/// All that the survey has seen, in the order of their paths.
pub(super) struct Sightings<'a>(Vec<Sighting<'a>>);

/// What they say of one function, on one path.
struct Share<'a, 'b> {
    threads: Threads,
    /// The work in it, and all that those threads do.
    busy: Tally,
    all_busy: Tally,
    /// Their home, if that is inside it.
    home: Option<&'b Sighting<'a>>,
    /// Whether that makes it the way to the next request, or a loop over them all.
    only_waits: bool,
}

impl<'a> Sightings<'a> {
    pub(super) fn of(case: Case<'a>) -> Self {
        let places = case.evidence.survey.places();
        let mut all =
            Vec::from_iter(places.filter_map(|place| Sighting::new(place, case.sampling)));
        // A stack that is cut short begins with some inner function.
        let is_whole = |it: &Sighting<'_>| {
            case.sampling.is_whole(Sample { stack: it.place.stack, offset_bytes: 0 }) != Some(false)
        };
        if 2 * all.iter().filter(|it| is_whole(it)).count() >= all.len() {
            all.retain(is_whole);
        }
        all.sort_by(|a, b| a.path.iter().map(|it| &it.name).cmp(b.path.iter().map(|it| &it.name)));
        Self(all)
    }

    /// The heaviest first. `passed` are known to be too far out.
    pub(super) fn candidates(&self, passed: &BTreeSet<String>) -> Vec<Candidate> {
        let mut found = Walk { all: self, passed }.below(&self.0, 0);
        found.sort_by_key(|candidate| Reverse(candidate.busy_ns));
        let mut names = BTreeSet::new();
        found.retain(|candidate| names.insert(candidate.name().to_owned()));
        found
    }

    /// Whether an earlier candidate spends most of its time waiting for work. A busy server can go on for a
    /// while before any such wait is long enough for a stack.
    pub(super) fn show_it_idle(&self, candidate: &Candidate) -> bool {
        let depth = candidate.callers.len();
        let is_in_it = |sighting: &Sighting<'_>| {
            let own = candidate.callers.iter().map(String::as_str).chain([candidate.name()]);
            sighting.path.iter().take(depth + 1).map(|it| it.site_name()).eq(own)
        };
        let mut branches = self.0.chunk_by(|a, b| a.has_path_of(b, depth + 1));
        let share = branches.find(|branch| is_in_it(&branch[0])).map(|it| self.share(it, depth));
        share.is_some_and(|share| {
            share.only_waits && share.home.is_some_and(|home| home.place.tally.ns > share.busy.ns)
        })
    }

    /// `branch` has the sightings inside the function at `depth`.
    fn share(&self, branch: &[Sighting<'a>], depth: usize) -> Share<'a, '_> {
        let threads = branch.iter().fold(0, |threads, it| threads | it.threads);
        let of_threads = || self.0.iter().filter(|it| it.threads & threads != 0);
        let home = of_threads()
            .filter(|it| it.brings_work.is_some())
            .min_by_key(|it| (it.own_depth, Reverse(it.place.tally.count)));
        let [(busy, samples), (all_busy, all_samples)] =
            [work(branch.iter(), home), work(of_threads(), home)];
        let home = home.filter(|home| home.has_path_of(&branch[0], depth + 1));
        let only_waits = home.is_some_and(|home| {
            let asks =
                branch.iter().any(|it| it.sends) && home.brings_work == Some(ObjectKind::Stream);
            // The first function of a connection's thread lasts for all its requests.
            let is_connection = home.brings_work == Some(ObjectKind::Stream)
                && !home.path[..depth].iter().any(|outer| outer.is_own());
            is_connection
                || home.brings_work == Some(ObjectKind::Events)
                || (samples < all_samples / 4 && !asks)
        });
        Share { threads, busy, all_busy, home, only_waits }
    }
}

struct Walk<'a, 'b> {
    all: &'b Sightings<'a>,
    passed: &'b BTreeSet<String>,
}

impl<'a> Walk<'a, '_> {
    /// For sightings that have their first `depth` frames in common.
    fn below(&self, outer: &[Sighting<'a>], depth: usize) -> Vec<Candidate> {
        let branches = outer.chunk_by(|a, b| a.name(depth) == b.name(depth));
        let inner = branches.filter(|branch| branch[0].path.len() > depth);
        inner.flat_map(|branch| self.at(branch, outer, depth)).collect()
    }

    fn at(&self, branch: &[Sighting<'a>], outer: &[Sighting<'a>], depth: usize) -> Vec<Candidate> {
        let symbol = branch[0].path[depth];
        let Share { threads, busy, all_busy, home, only_waits } = self.all.share(branch, depth);
        let least_part = if symbol.is_own() { LEAST_PART } else { 4 };
        if busy.count < 2 || busy.ns < all_busy.ns / least_part {
            return Vec::new();
        }
        let candidate = Candidate {
            symbol: symbol.clone(),
            callers: branch[0].path[..depth].iter().map(|it| it.site_name().into()).collect(),
            busy_ns: busy.ns,
            is_known_to_return: depth > 0
                && branch[0].path[depth - 1].is_own()
                && outer
                    .iter()
                    .any(|it| it.threads & threads != 0 && it.name(depth) != Some(&symbol.name)),
            does_io: branch.iter().any(Sighting::does_io),
            home: home
                .filter(|home| !is_reply(home, branch, depth))
                .and_then(|home| Some((home.brings_work?, home.place.stack))),
        };
        let can_be_probed = symbol.module.starts_with('/')
            && (symbol.linker_name.is_some() || symbol.bare_offset().is_some());
        let is_outer = !symbol.is_own() || matches!(&*symbol.name, "main" | "main.main");
        if is_outer || only_waits || !can_be_probed || self.passed.contains(candidate.name()) {
            return self.below(branch, depth + 1);
        }
        // A name says more to the reader, if little of the work lies outside it.
        let mut named =
            if symbol.bare_offset().is_some() { self.below(branch, depth + 1) } else { Vec::new() };
        named.retain(|inner| inner.symbol.bare_offset().is_none());
        let named_ns = named.iter().fold(0_u64, |sum, it| sum.saturating_add(it.busy_ns));
        if named_ns >= busy.ns / 2 && !named.is_empty() { named } else { vec![candidate] }
    }
}

/// All but the waits for work, and the number of samples among that.
fn work<'a, 'b: 'a>(
    sightings: impl Iterator<Item = &'a Sighting<'b>>,
    home: Option<&Sighting<'b>>,
) -> (Tally, u64) {
    let (mut busy, mut samples) = (Tally::default(), 0);
    for sighting in sightings {
        // Threads can also queue for the right to take the next request.
        let is_in_queue = |home: &Sighting<'_>| {
            sighting.place.object == Some(ObjectKind::Futex) && sighting.own_depth <= home.own_depth
        };
        let is_home = home.is_some_and(|home| {
            sighting.has_path_of(home, home.path.len() + 1) || is_in_queue(home)
        });
        if sighting.place.wait.is_none() {
            samples += sighting.place.tally.count;
        }
        if sighting.place.wait.is_none() || !is_home {
            busy.add(sighting.place.tally);
        }
    }
    (busy, samples)
}

/// Whether a wait on a socket, inside the function at `depth`, is for an answer and not for work: it lies
/// deep inside, or in a callee that also sends.
fn is_reply(wait: &Sighting<'_>, branch: &[Sighting<'_>], depth: usize) -> bool {
    let own_below = wait.path.iter().skip(depth + 1).filter(|symbol| symbol.is_own()).count();
    wait.brings_work == Some(ObjectKind::Stream)
        && (own_below > 2 || branch.iter().any(|it| it.sends && it.has_path_of(wait, depth + 2)))
}
