//! A profile as one tree of wall-clock time, which the flame graphs and pprof's profile are made of.
//!
//! Waits and unknown time are leaves, the long waits at the ends of their stacks. Samples divide a
//! function's self time; outside every traced function each stands for one period of the sampling clock.

use std::collections::{BTreeMap, BTreeSet};

use super::{View, below::Below, groups, heaviest::Heaviest, printable};
use crate::{
    analysis::{Detail, Function, Merged, Node, Profile, Wait, add_saturating},
    event::{FunctionKind, Sample, Symbol},
};

/// The frame under a thread that has all its waits for work.
pub(super) const IDLE: &str = "[waiting for work]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Thread,
    User,
    Region,
    Kernel,
    OffCpu(Wait),
}

impl Kind {
    pub(super) fn of(kind: FunctionKind) -> Self {
        match kind {
            FunctionKind::User => Self::User,
            FunctionKind::Region
            | FunctionKind::Span
            | FunctionKind::Request
            | FunctionKind::Event => Self::Region,
            FunctionKind::Kernel | FunctionKind::Syscall => Self::Kernel,
        }
    }

    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::User => "user",
            Self::Region => "region",
            Self::Kernel => "kernel",
            Self::OffCpu(wait) => wait.key(),
        }
    }
}

/// What the widths stand for.
pub(super) fn caption(profile: &Profile) -> &'static str {
    let has_calls = profile.functions.iter().any(Function::is_called);
    match (has_calls, profile.sampling.hz.is_some(), profile.sampling.waits.is_some()) {
        (_, false, false) => "Wall-clock time.",
        (false, true, false) => "Time on the CPU, estimated from samples.",
        (false, false, true) => "Time off the CPU, in long waits.",
        (false, true, true) => "Time in long waits, and time on the CPU as estimated from samples.",
        (true, true, false) => {
            "Wall-clock time in traced calls, and estimated time on the CPU outside them."
        }
        (true, false, true) => "Wall-clock time in traced calls, and long waits outside them.",
        (true, true, true) => {
            "Wall-clock time in traced calls; outside them, long waits and estimated time on the CPU."
        }
    }
}

pub(super) fn has_only_samples(profile: &Profile) -> bool {
    let sampling = &profile.sampling;
    sampling.hz.is_some()
        && sampling.waits.is_none()
        && !profile.functions.iter().any(Function::is_called)
}

/// The unknown part of a node's self time. In Go code that is all of it, but for the time in which
/// samples found the function running.
fn own_unknown_ns(profile: &Profile, node: &Node) -> u64 {
    let name = &profile.functions[node.function].name;
    let is_inside = |sample| profile.sampling.stack(sample).any(|symbol| symbol.name == *name);
    let inside =
        node.own.samples.iter().filter(|(sample, _)| node.totals.is_go && is_inside(**sample));
    let sampled_ns =
        profile.sampling.period_ns().saturating_mul(inside.map(|(_, count)| count).sum());
    let self_ns = node.totals.self_ns;
    node.own.waits.unknown_in(self_ns).min(self_ns.saturating_sub(sampled_ns))
}

/// A printable name, and its kind.
pub(super) type Label = (String, Kind);

/// What a walk shows of a frame.
pub(super) struct Figures {
    pub(super) calls: u64,
    /// Outside its children.
    pub(super) own_ns: u64,
    pub(super) total_ns: u64,
    /// The samples from which its time is estimated; none if any of that time is measured.
    pub(super) samples: u64,
}

/// The tree is built as it is walked, so that it is never in memory as a whole.
pub(super) struct Frame<'a> {
    profile: &'a Profile,
    calls: u64,
    own_ns: u64,
    /// How many samples were at or below it, and the time that they stand for.
    samples: u64,
    sampled_ns: u64,
    children: BTreeMap<Label, Self>,
    /// The paths that it stands for and has not taken in yet, each with the levels left to show.
    unread: Vec<(Merged<'a>, usize)>,
}

impl<'a> Frame<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            calls: 0,
            own_ns: 0,
            samples: 0,
            sampled_ns: 0,
            children: BTreeMap::new(),
            unread: Vec::new(),
        }
    }

    /// The root, whose children are the groups of threads.
    pub(super) fn of(profile: &'a Profile, view: &View) -> Self {
        let mut root = Self::new(profile);
        let (sampling, period_ns) = (&profile.sampling, profile.sampling.period_ns());
        let places = |stack| Vec::from_iter(sampling.user_places(stack));
        let idle = profile.waits.sites.iter().filter(|site| site.is_idle);
        let idle: BTreeSet<_> = idle.map(|site| (site.state, places(site.stack))).collect();
        for group in groups::of(&profile.threads, view.per_thread) {
            let is_named = !view.per_thread && !group.threads[0].comm.is_empty();
            let name =
                if is_named { groups::name(&group.threads) } else { groups::label(&group.threads) };
            let thread = root.child(name, Kind::Thread);
            thread.add_nodes(group.tree(), view.depth);
            let outside = Detail { other_samples: 0, ..group.outside };
            let samples = outside.samples.values().sum();
            let outside_ns = period_ns.saturating_mul(samples);
            thread.samples += samples;
            add_saturating(&mut thread.sampled_ns, outside_ns);
            let whole = Below::nothing();
            thread.add_running(profile, &outside, outside_ns, &whole, view.depth);
            for (wait, stack, ns) in outside.wait_stacks.iter() {
                let parent = match idle.contains(&(wait, places(stack))) {
                    true => thread.child(IDLE.into(), Kind::OffCpu(wait)),
                    false => &mut *thread,
                };
                parent.at_stack(stack, &whole, view.depth).add_wait(wait, ns);
            }
        }
        root
    }

    /// Takes out the waits for work, which would dwarf all else, and returns their time. It leaves them in if
    /// there is nothing else.
    pub(super) fn remove_idle(&mut self) -> u64 {
        let is_idle = |(name, kind): &Label| name == IDLE && matches!(kind, Kind::OffCpu(_));
        let frames = self.children.values().flat_map(|thread| &thread.children);
        let idle = frames.filter(|(label, _)| is_idle(label));
        let idle_ns =
            idle.fold(0_u64, |sum_ns, (_, frame)| sum_ns.saturating_add(frame.total_ns()));
        if idle_ns == self.total_ns() {
            return 0;
        }
        for thread in self.children.values_mut() {
            thread.children.retain(|label, _| !is_idle(label));
        }
        idle_ns
    }

    /// The same without the level of threads, whose names may differ from run to run.
    pub(super) fn without_threads(self) -> Self {
        let mut root = Self::new(self.profile);
        self.children.into_values().for_each(|thread| root.absorb(thread));
        root
    }

    fn absorb(&mut self, other: Self) {
        self.calls += other.calls;
        self.samples += other.samples;
        add_saturating(&mut self.sampled_ns, other.sampled_ns);
        add_saturating(&mut self.own_ns, other.own_ns);
        self.unread.extend(other.unread);
        for ((name, kind), child) in other.children {
            self.child(name, kind).absorb(child);
        }
    }

    fn child(&mut self, name: String, kind: Kind) -> &mut Self {
        self.children.entry((name, kind)).or_insert_with(|| Self::new(self.profile))
    }

    fn descend<'s>(
        &mut self,
        frames: impl Iterator<Item = &'s Symbol>,
        samples: u64,
        sampled_ns: u64,
    ) -> &mut Self {
        frames.fold(self, |frame, symbol| {
            let kind = if symbol.is_kernel { Kind::Kernel } else { Kind::User };
            let child = frame.child(printable(&symbol.name), kind);
            child.samples += samples;
            add_saturating(&mut child.sampled_ns, sampled_ns);
            child
        })
    }

    /// The frame at which a wait's stack ends.
    fn at_stack(&mut self, stack: Sample, below: &Below<'_>, depth: usize) -> &mut Self {
        let frames = self.profile.sampling.frames(stack).map(|(symbol, _)| symbol);
        self.descend(below.frames(frames).take(depth), 0, 0)
    }

    fn add_wait(&mut self, wait: Wait, ns: u64) {
        add_saturating(
            &mut self.child(format!("[{}]", wait.text()), Kind::OffCpu(wait)).own_ns,
            ns,
        );
    }

    fn add_nodes(&mut self, nodes: Vec<Merged<'a>>, depth: usize) {
        for node in nodes {
            let function = &self.profile.functions[node.function];
            self.child(printable(&function.name), Kind::of(function.kind))
                .unread
                .push((node, depth));
        }
    }

    /// Takes in a path's own figures, and hands its callees to the children.
    fn read(&mut self, node: &Merged<'a>, depth: usize) {
        let (profile, is_last) = (self.profile, depth <= 1);
        self.calls += node.totals.calls;
        let waits = if is_last { node.waits } else { node.own.waits };
        let (running_ns, unknown_ns) = if is_last {
            let running_ns = node.totals.total_ns.saturating_sub(waits.total_ns());
            (running_ns, waits.unknown_in(running_ns))
        } else {
            (node.totals.self_ns, own_unknown_ns(profile, node))
        };
        let below = Below::function(profile, node.function, &node.own);
        let known = Wait::OFF_CPU.map(|wait| (wait, waits.ns(wait)));
        for (wait, mut left_ns) in known.into_iter().chain([(Wait::Unknown, unknown_ns)]) {
            for (_, stack, ns) in node.own.wait_stacks.iter().filter(|(its, ..)| *its == wait) {
                let ns @ 1.. = ns.min(left_ns) else { continue };
                self.at_stack(stack, &below, depth.saturating_sub(1)).add_wait(wait, ns);
                left_ns -= ns;
            }
            if left_ns > 0 {
                self.add_wait(wait, left_ns);
            }
        }
        if is_last {
            return add_saturating(&mut self.own_ns, running_ns - unknown_ns);
        }
        self.add_running(profile, &node.own, running_ns - unknown_ns, &below, depth - 1);
        self.add_nodes(node.callees(), depth - 1);
    }

    fn total_ns(&self) -> u64 {
        let unread = self.unread.iter().map(|(node, _)| node.totals.total_ns);
        unread
            .chain(self.children.values().map(Self::total_ns))
            .fold(self.own_ns, u64::saturating_add)
    }

    /// Shares out time on the CPU among the samples.
    fn add_running(
        &mut self,
        profile: &Profile,
        detail: &Detail,
        mut left_ns: u64,
        below: &Below<'_>,
        depth: usize,
    ) {
        let mut left_samples = detail.samples.values().sum::<u64>() + detail.other_samples;
        for (sample, count) in &detail.samples {
            let share_ns =
                (u128::from(left_ns) * u128::from(*count) / u128::from(left_samples)) as u64;
            (left_ns, left_samples) = (left_ns - share_ns, left_samples - count);
            let leaf = self.descend(
                below.frames(profile.sampling.shown_stack(*sample)).take(depth),
                *count,
                share_ns,
            );
            add_saturating(&mut leaf.own_ns, share_ns);
        }
        add_saturating(&mut self.own_ns, left_ns);
    }

    /// Picks among the frames that have any time.
    pub(super) fn heaviest(self, most_frames: usize) -> Heaviest {
        let mut weights_ns = Vec::new();
        self.walk(&mut |_, figures| {
            weights_ns.extend(Some(figures.total_ns).filter(|ns| *ns > 0));
            true
        });
        Heaviest::of(weights_ns, most_frames)
    }

    /// Visits the frames below this one, each with the labels that lead to it. `visit` says whether to
    /// go on below that frame.
    pub(super) fn walk(self, visit: &mut impl FnMut(&[Label], &Figures) -> bool) {
        self.walk_from(&mut Vec::new(), visit);
    }

    fn walk_from(self, path: &mut Vec<Label>, visit: &mut impl FnMut(&[Label], &Figures) -> bool) {
        for (label, mut child) in self.children {
            let total_ns = child.total_ns();
            for (node, depth) in std::mem::take(&mut child.unread) {
                child.read(&node, depth);
            }
            path.push(label);
            let Self { calls, own_ns, .. } = child;
            let samples = if child.sampled_ns == total_ns { child.samples } else { 0 };
            if visit(path, &Figures { calls, own_ns, total_ns, samples }) {
                child.walk_from(path, visit);
            }
            path.pop();
        }
    }
}
