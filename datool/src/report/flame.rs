//! A profile as one tree of wall-clock time, which the flame graphs and pprof's profile are made of.
//!
//! Waits and unknown time are leaves. Samples divide a function's self time; outside every traced function each
//! stands for one period of the sampling clock.

use std::collections::BTreeMap;

use super::{View, groups, printable};
use crate::{
    analysis::{Detail, Function, Node, Profile, Wait, add_saturating},
    event::{FunctionKind, Symbol},
};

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
            FunctionKind::Region => Self::Region,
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
    match profile.sampling.hz {
        None => "Wall-clock time.",
        Some(_) if has_only_samples(profile) => "Time on the CPU, from samples.",
        Some(_) => "Wall-clock time in traced calls, and time on the CPU outside them.",
    }
}

pub(super) fn has_only_samples(profile: &Profile) -> bool {
    profile.sampling.hz.is_some() && !profile.functions.iter().any(Function::is_called)
}

/// What one sample stands for.
fn period_ns(profile: &Profile) -> u64 {
    profile.sampling.hz.and_then(|hz| 1_000_000_000_u64.checked_div(hz.into())).unwrap_or(0)
}

/// The unknown part of a node's self time. In Go code that is all of it, but for the time in which
/// samples found the function running.
fn own_unknown_ns(profile: &Profile, node: &Node) -> u64 {
    let name = &profile.functions[node.function].name;
    let is_inside = |sample| profile.sampling.stack(sample).any(|symbol| symbol.name == *name);
    let inside =
        node.own.samples.iter().filter(|(sample, _)| node.totals.is_go && is_inside(**sample));
    let sampled_ns = period_ns(profile).saturating_mul(inside.map(|(_, count)| count).sum());
    let self_ns = node.totals.self_ns;
    node.own.waits.unknown_in(self_ns).min(self_ns.saturating_sub(sampled_ns))
}

/// A printable name, and its kind.
pub(super) type Label = (String, Kind);

#[derive(Default)]
pub(super) struct Frame {
    pub(super) calls: u64,
    /// Outside its children.
    pub(super) own_ns: u64,
    pub(super) children: BTreeMap<Label, Frame>,
}

impl Frame {
    /// The root, whose children are the groups of threads.
    pub(super) fn of(profile: &Profile, view: &View) -> Self {
        let mut root = Self::default();
        let period_ns = period_ns(profile);
        for group in groups::of(&profile.threads, view.per_thread) {
            let is_named = !view.per_thread && !group.threads[0].comm.is_empty();
            let name =
                if is_named { groups::name(&group.threads) } else { groups::label(&group.threads) };
            let thread = root.child(name, Kind::Thread);
            thread.add_nodes(profile, &group.tree, view.depth);
            let outside = Detail { other_samples: 0, ..group.outside };
            let outside_ns = period_ns.saturating_mul(outside.samples.values().sum());
            thread.add_running(profile, &outside, outside_ns, None, view.depth);
        }
        root
    }

    /// The same without the level of threads, whose names may differ from run to run.
    pub(super) fn without_threads(self) -> Self {
        let mut root = Self::default();
        self.children.into_values().for_each(|thread| root.absorb(thread));
        root
    }

    fn absorb(&mut self, other: Self) {
        self.calls += other.calls;
        add_saturating(&mut self.own_ns, other.own_ns);
        for (label, child) in other.children {
            self.children.entry(label).or_default().absorb(child);
        }
    }

    fn child(&mut self, name: String, kind: Kind) -> &mut Self {
        self.children.entry((name, kind)).or_default()
    }

    fn add_nodes(&mut self, profile: &Profile, nodes: &[Node], depth: usize) {
        for node in nodes {
            let function = &profile.functions[node.function];
            let frame = self.child(printable(&function.name), Kind::of(function.kind));
            frame.calls += node.totals.calls;
            let is_last = depth <= 1;
            let waits = if is_last { node.waits } else { node.own.waits };
            let (running_ns, unknown_ns) = if is_last {
                let running_ns = node.totals.total_ns.saturating_sub(waits.total_ns());
                (running_ns, waits.unknown_in(running_ns))
            } else {
                (node.totals.self_ns, own_unknown_ns(profile, node))
            };
            let known = Wait::ALL.map(|wait| (wait, waits.ns(wait)));
            for (wait, ns) in known.into_iter().chain([(Wait::Unknown, unknown_ns)]) {
                if ns > 0 {
                    add_saturating(
                        &mut frame.child(format!("[{}]", wait.text()), Kind::OffCpu(wait)).own_ns,
                        ns,
                    );
                }
            }
            if is_last {
                add_saturating(&mut frame.own_ns, running_ns - unknown_ns);
            } else {
                frame.add_running(
                    profile,
                    &node.own,
                    running_ns - unknown_ns,
                    Some(&function.name),
                    depth - 1,
                );
                frame.add_nodes(profile, &node.children, depth - 1);
            }
        }
    }

    /// Shares out time on the CPU among the samples. Their stacks are shown from `caller` down.
    fn add_running(
        &mut self,
        profile: &Profile,
        detail: &Detail,
        mut left_ns: u64,
        caller: Option<&str>,
        depth: usize,
    ) {
        let mut left_samples = detail.samples.values().sum::<u64>() + detail.other_samples;
        for (sample, count) in &detail.samples {
            let share_ns =
                (u128::from(left_ns) * u128::from(*count) / u128::from(left_samples)) as u64;
            (left_ns, left_samples) = (left_ns - share_ns, left_samples - count);
            let stack = || profile.sampling.shown_stack(*sample);
            let is_caller = |symbol: &Symbol| Some(&*symbol.name) == caller;
            // Without the caller among them, nothing says which of the user's frames are below it.
            let below = stack().position(is_caller).unwrap_or_else(|| match caller {
                Some(_) => stack().take_while(|symbol| symbol.is_kernel).count().max(1),
                None => usize::MAX,
            });
            let frames: Vec<&Symbol> = stack().take(below).collect();
            let leaf = frames.into_iter().rev().take(depth).fold(&mut *self, |frame, symbol| {
                frame.child(
                    printable(&symbol.name),
                    if symbol.is_kernel { Kind::Kernel } else { Kind::User },
                )
            });
            add_saturating(&mut leaf.own_ns, share_ns);
        }
        add_saturating(&mut self.own_ns, left_ns);
    }

    /// Visits every frame below this one, with the labels that lead to it.
    pub(super) fn walk<'a>(&'a self, visit: &mut impl FnMut(&[&'a Label], &'a Self)) {
        self.walk_from(&mut Vec::new(), visit);
    }

    fn walk_from<'a>(
        &'a self,
        path: &mut Vec<&'a Label>,
        visit: &mut impl FnMut(&[&'a Label], &'a Self),
    ) {
        for (label, child) in &self.children {
            path.push(label);
            visit(path, child);
            child.walk_from(path, visit);
            path.pop();
        }
    }
}
