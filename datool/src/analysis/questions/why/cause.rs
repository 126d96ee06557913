//! A branch that stands, in the form in which reports show it.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    judge::{Contrast, Judge},
    kinds::{CauseKind, kind_of},
    record::{WeightedStack, fraction},
    records::Kept,
    tree::{Branch, Observation},
};
use crate::{
    analysis::{Doing, Hop, Located, PackedValue, Sampling, Stage, Wait, Waker, runtimes},
    event::{Sample, Symbol},
};

/// How the slow calls differ from typical ones at a cause's path.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pattern {
    /// Stacks alone cannot tell these two apart.
    SlowerOrMoreCalls,
    Slower,
    /// A traced function on the path is called more often. The figures are means for one call of the subject.
    MoreCalls {
        function: String,
        slow: f64,
        typical: f64,
    },
    OnlyWhenSlow,
}

impl Pattern {
    pub(crate) fn key(&self) -> &'static str {
        match self {
            Self::SlowerOrMoreCalls | Self::Slower => "slower",
            Self::MoreCalls { .. } => "more_calls",
            Self::OnlyWhenSlow => "only_when_slow",
        }
    }
}

/// An upstream on the way from a request to its cause.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    /// How it was reached.
    pub(crate) hop: Hop,
    /// The thread that served. Both are zero on another host.
    pub(crate) pid: u32,
    pub(crate) tid: u32,
}

fn servers_of(stack: &WeightedStack) -> Vec<Server> {
    let callers = stack.hops().iter().skip(1).map(|hop| (hop.caller_pid, hop.caller_tid));
    let threads = callers.chain([(stack.pid, stack.tid)]);
    stack
        .hops()
        .iter()
        .zip(threads)
        .map(|(hop, (pid, tid))| Server { hop: hop.clone(), pid, tid })
        .collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Cause {
    /// From the subject inwards, with inlined functions and source lines. Requests are no frame, so theirs begins
    /// where its thread does.
    pub(super) path: Vec<(Symbol, Option<String>)>,
    /// The heaviest of the stacks that it stands for, and that one's object.
    pub(crate) stack: Sample,
    pub(crate) object: u32,
    /// How many of that stack's user frames, from the outermost on, lead to the path's end.
    pub(crate) stack_depth: usize,
    pub(crate) stage: Stage,
    /// The upstreams that a request went through, outermost first. All else is about the last of them.
    pub(crate) servers: Vec<Server>,
    pub(crate) kind: CauseKind,
    /// For throttling: the folder of the cgroup whose limit it is.
    pub(crate) limited_cgroup: Option<String>,
    /// The label that most of its time has, and that part.
    pub(crate) label: Option<(PackedValue, f64)>,
    pub(crate) pattern: Pattern,
    /// The function on the path whose calls are most worth counting.
    pub(crate) telling: Option<String>,
    /// Means for one call: its time in a typical one, and by how much a slow one exceeds that.
    pub(crate) typical_ns: u64,
    pub(crate) extra_ns: u64,
    /// Its part of the slow calls' extra time.
    pub(crate) share: f64,
    /// The standard error of its extra time, as a part of that.
    pub(crate) relative_error: f64,
    /// Whether most of its time rests on samples.
    pub(crate) is_estimated: bool,
    /// The slow calls in which it was seen.
    pub(crate) calls: u64,
    /// The mean length of its waits.
    pub(crate) wait_ns: u64,
    pub(crate) waited_for: Option<Arc<Waker>>,
}

impl Cause {
    /// `most_ns` is the slow calls' exact extra time in the branch's state. `None` for a branch without a
    /// slow call.
    pub(super) fn of(
        branch: &Branch<'_, '_>,
        most_ns: f64,
        judge: &Judge<'_>,
        sampling: &Sampling,
    ) -> Option<Self> {
        let heaviest = heaviest(branch)?;
        let contrast = Contrast::of(branch, judge.slow.count);
        let extra_ns = branch.extra_ns().min(most_ns);
        let for_one_call = |ns: f64| fraction(ns, judge.slow.count as f64) as u64;
        let to_owned = |(symbol, line): &Located<'_>| ((*symbol).clone(), line.map(String::from));
        let (mut sampled_ns, mut waited_ns) = (0.0, 0.0);
        for seen in branch.in_slow_calls() {
            waited_ns += seen.stack.waited_ns as f64 * seen.calls;
            // A request that stands for some without a path is a sample of those.
            if seen.stack.is_sampled || seen.calls > seen.drawn_among {
                sampled_ns += seen.ns;
            }
        }
        let state = heaviest.stack.state();
        let mut cause = Self {
            path: heaviest.path.frames.iter().take(branch.depth).map(to_owned).collect(),
            stack: heaviest.stack.stack,
            object: heaviest.stack.object,
            stack_depth: (heaviest.path.outer_frames + branch.depth - 1)
                .saturating_sub(heaviest.path.is_cut().into()),
            stage: heaviest.stack.stage,
            servers: servers_of(heaviest.stack),
            label: None,
            kind: kind_of(branch, heaviest.stack, sampling, judge.tuning),
            limited_cgroup: None,
            pattern: if branch.is_only_when_slow() {
                Pattern::OnlyWhenSlow
            } else {
                Pattern::SlowerOrMoreCalls
            },
            telling: None,
            typical_ns: for_one_call(contrast.typical.ns),
            extra_ns: for_one_call(extra_ns),
            share: fraction(extra_ns, judge.extra_ns()).min(1.0),
            relative_error: fraction(contrast.sampling_error_ns(), extra_ns),
            is_estimated: sampled_ns > contrast.slow.ns / 2.0 || state == Some(Wait::Unknown),
            calls: contrast.slow.calls.round() as u64,
            wait_ns: fraction(waited_ns, contrast.slow.stacks) as u64,
            waited_for: main_waker(branch, sampling),
        };
        cause.telling = cause.telling_callee(branch.typical_depth, sampling);
        Some(cause)
    }

    /// Takes the subject out of the path, and finds the label. `slow` are the records of the branch's slow requests.
    pub(super) fn make_of_requests(&mut self, branch: &Branch<'_, '_>, slow: &[Kept<'_>]) {
        self.path.remove(0);
        self.telling = None;
        let is_held_up = self.stage.is_queue()
            || matches!(
                self.kind,
                CauseKind::Neighbour | CauseKind::Throttling | CauseKind::Stopped
            );
        let mut ns_by_label: BTreeMap<PackedValue, f64> = BTreeMap::new();
        for seen in branch.in_slow_calls().filter(|_| !is_held_up) {
            let record = slow[seen.record].record;
            if let Some((_, label)) = record.label.as_ref().and_then(|values| values.iter().next())
            {
                *ns_by_label.entry(PackedValue::new(label)).or_default() += seen.ns;
            }
        }
        let mut shares =
            ns_by_label.into_iter().map(|(label, ns)| (label, fraction(ns, branch.slow_ns())));
        self.label = shares.find(|(_, share)| *share > 0.5);
    }

    /// `None` is on the CPU.
    pub(crate) fn state(&self) -> Option<Wait> {
        self.stage.state()
    }

    /// Whether it is something that an upstream did, so that to the target it is a wait for a reply. A queue, a
    /// neighbour and the network are no server's own doing.
    pub(crate) fn is_reply_of_server(&self) -> bool {
        !self.servers.is_empty()
            && !matches!(self.kind, CauseKind::Queue | CauseKind::Neighbour | CauseKind::Network)
    }

    /// Whom the target waited for, with what that one did and waited for in turn.
    pub(crate) fn chain(&self, sampling: &Sampling) -> Option<Arc<Waker>> {
        if !self.is_reply_of_server() {
            return self.waited_for.clone();
        }
        let share_percent = 100;
        let is_inside_path = |(index, _): &(usize, &Symbol)| {
            self.path.last().is_some_and(|(last, _)| {
                sampling
                    .frames_above(self.stack, *index)
                    .next()
                    .is_some_and(|(frame, _)| frame.name == last.name)
            })
        };
        let skipped_frames = sampling
            .stack(self.stack)
            .enumerate()
            .find(is_inside_path)
            .map_or(0, |(index, _)| index);
        let mut doing = (self.stack != Sample::NONE).then(|| Doing {
            stack: self.stack,
            skipped_frames,
            state: self.state(),
            object: self.object,
            share_percent,
            waited_for: self.waited_for.clone(),
        });
        let mut waker = None;
        for Server { hop, pid, tid } in self.servers.iter().rev() {
            let is_traced = doing.is_some() || self.stage != Stage::Upstream;
            // Nothing tells which process an upstream is that has not answered.
            waker = (*pid != 0).then(|| {
                Arc::new(Waker { pid: *pid, tid: *tid, stack: Sample::NONE, is_traced, doing })
            });
            doing = Some(Doing {
                stack: hop.caller_stack,
                skipped_frames: 0,
                state: Some(Wait::Sleep),
                object: hop.caller_object,
                share_percent,
                waited_for: waker.clone(),
            });
        }
        waker
    }

    /// The outermost callee that typical calls do not run, or else the innermost of all.
    fn telling_callee(&self, typical_depth: usize, sampling: &Sampling) -> Option<String> {
        // Where a thread was held up from outside says nothing.
        if matches!(self.kind, CauseKind::Neighbour | CauseKind::Collection | CauseKind::Stopped) {
            return None;
        }
        let callees = self.callees(sampling);
        let is_rare = |callee: &&&Symbol| {
            let mut rare = self.path.iter().skip(typical_depth);
            self.stage == Stage::Running && rare.any(|(symbol, _)| symbol.name == callee.name)
        };
        callees.iter().find(is_rare).or(callees.last()).map(|callee| callee.name.clone())
    }

    /// Leaf first.
    pub(crate) fn frames(&self) -> Vec<Located<'_>> {
        self.path.iter().rev().map(|(symbol, line)| (symbol, line.as_deref())).collect()
    }

    /// For a wait for a lock in Python, Java or JavaScript: that language's functions, and their lines. Those of
    /// libraries count too, since one call of a library can take several locks. A runtime's global lock has no place.
    pub(super) fn place_of_lock(
        &self,
        sampling: &Sampling,
    ) -> Option<Vec<(String, Option<String>)>> {
        if self.kind != CauseKind::Lock || runtimes::global_lock(self.stack, sampling).is_some() {
            return None;
        }
        let in_source = self.path.iter().filter(|(symbol, _)| symbol.language.is_some());
        let place =
            Vec::from_iter(in_source.map(|(symbol, line)| (symbol.name.clone(), line.clone())));
        (!place.is_empty()).then_some(place)
    }

    /// The functions below the subject that could get a probe, outermost first.
    pub(super) fn callees<'a>(&self, sampling: &'a Sampling) -> Vec<&'a Symbol> {
        let real_frame = |(wanted, _): &(Symbol, _)| {
            sampling.stack(self.stack).find(|frame| {
                frame.name == wanted.name && frame.is_own() && frame.linker_name.is_some()
            })
        };
        let subject = self.path.first().map(|(symbol, _)| &symbol.name);
        let inside = self.path.iter().filter(|(symbol, _)| Some(&symbol.name) != subject);
        inside.filter_map(real_frame).collect()
    }

    /// Whether nothing of the program's own lies beyond those callees, such as an inlined function that is
    /// called only in slow calls.
    pub(super) fn ends_in_a_callee(&self, sampling: &Sampling) -> bool {
        let innermost = self.path.iter().rfind(|(symbol, _)| symbol.is_own());
        innermost.map(|(symbol, _)| &symbol.name)
            == self.callees(sampling).last().map(|callee| &callee.name)
    }
}

/// One of the slow calls' observations: at the stack that has the most time, and with the caller of an upstream
/// and the object that have most of that.
fn heaviest<'a, 'b>(branch: &Branch<'a, 'b>) -> Option<&'b Observation<'a>> {
    let stack_of = |seen: &Observation<'_>| seen.stack.stack.stack;
    let stack = stack_of(one_of_heaviest_group(branch.in_slow_calls(), stack_of)?);
    let at_stack = || branch.in_slow_calls().filter(|seen| stack_of(seen) == stack);
    let caller_of = |seen: &Observation<'_>| seen.stack.caller_stack();
    let caller = caller_of(one_of_heaviest_group(at_stack(), caller_of)?);
    one_of_heaviest_group(at_stack().filter(|seen| caller_of(seen) == caller), |seen| {
        seen.stack.object
    })
}

fn one_of_heaviest_group<'a, 'b>(
    observations: impl Iterator<Item = &'b Observation<'a>>,
    group_of: impl Fn(&Observation<'_>) -> u32,
) -> Option<&'b Observation<'a>> {
    let mut groups: BTreeMap<u32, (f64, &Observation<'_>)> = BTreeMap::new();
    for seen in observations {
        groups.entry(group_of(seen)).or_insert((0.0, seen)).0 += seen.ns;
    }
    groups.into_values().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, seen)| seen)
}

/// The thread that ended most of the slow calls' waiting, as it was in the wait that tells the most. Only waits
/// count in which the waker was in its usual state, since one wait stands for all.
fn main_waker(branch: &Branch<'_, '_>, sampling: &Sampling) -> Option<Arc<Waker>> {
    let (mut all, mut passers) = (Vec::new(), Vec::new());
    for seen in branch.in_slow_calls() {
        if let Some(waker) = &seen.stack.waker {
            let (stack, object) = (seen.stack.stack, seen.stack.object);
            let holder = runtimes::first_holder(waker, stack, object, sampling);
            let is_passer = runtimes::has_only_passed_on(holder, stack, object, sampling);
            let group = if is_passer { &mut passers } else { &mut all };
            group.push((holder, seen.ns as u64));
        }
    }
    // If every waker has only passed the lock on, its holder is unknown. The answer then names one of them, but not
    // what that did meanwhile, which was not the reason for the wait.
    if all.is_empty() {
        let (passer, _) = passers.into_iter().max_by_key(|(_, ns)| *ns)?;
        return Some(Arc::new(Waker { doing: None, ..Waker::clone(passer) }));
    }
    let mut ns_by_state: BTreeMap<Option<Wait>, f64> = BTreeMap::new();
    for (holder, ns) in &all {
        if let Some(doing) = &holder.doing {
            *ns_by_state.entry(doing.state).or_default() += *ns as f64;
        }
    }
    let usual = ns_by_state.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(state, _)| state);
    let mut waits_by_tid: BTreeMap<u32, Vec<(&Arc<Waker>, u64)>> = BTreeMap::new();
    for (holder, ns) in all {
        if holder.doing.as_ref().is_none_or(|doing| Some(doing.state) == usual) {
            waits_by_tid.entry(holder.tid).or_default().push((holder, ns));
        }
    }
    let waits = waits_by_tid.into_values().max_by_key(|waits| {
        waits.iter().fold(0_u64, |sum_ns, (_, ns)| sum_ns.saturating_add(*ns))
    })?;
    let (waker, _) = waits.into_iter().max_by_key(|(waker, ns)| {
        let known_ns =
            waker.doing.as_ref().map(|doing| u64::from(doing.share_percent).saturating_mul(*ns));
        (waker.is_traced, known_ns, *ns)
    })?;
    Some(Arc::clone(waker))
}
