//! What a branch of stacks with extra time means.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    calls::Part,
    fraction,
    paths::{Branch, Stop},
    pattern::Pattern,
};
use crate::{
    analysis::{Located, Sampling, Wait, Waker},
    event::{Device, ObjectKind, Sample, Symbol},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CauseKind {
    Code,
    PageFaults,
    Collection,
    Lock,
    /// A wait on a socket, a pipe or their like.
    Reply,
    /// One on a condition variable, a channel or their like.
    Thread,
    Disk,
    Timer,
    /// A wait for something else that lasts until its time is up.
    Timeout,
    Child,
    /// By a signal, a debugger or a cgroup's freezer.
    Stopped,
    /// A wait for a CPU that another thread has, or that a cgroup's limit withholds.
    Neighbour,
    Throttling,
    Other,
}

impl CauseKind {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::PageFaults => "page_faults",
            Self::Collection => "garbage_collection",
            Self::Lock => "lock",
            Self::Reply => "reply",
            Self::Thread => "thread",
            Self::Disk => "disk",
            Self::Timer => "sleep",
            Self::Timeout => "timeout",
            Self::Child => "child",
            Self::Stopped => "stopped",
            Self::Neighbour => "neighbour",
            Self::Throttling => "throttling",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cause {
    /// From the subject inwards, with inlined functions and source lines.
    path: Vec<(Symbol, Option<String>)>,
    /// The heaviest of the stacks that it stands for, and that one's object.
    pub(crate) stack: Sample,
    pub(crate) object: u32,
    /// `None` is on the CPU.
    pub(crate) state: Option<Wait>,
    pub(crate) kind: CauseKind,
    pub(crate) pattern: Pattern,
    /// The function on the path whose calls are most worth counting.
    pub(crate) telling: Option<String>,
    /// The mean for one slow call, and its part of that call's extra time.
    pub(crate) extra_ns: u64,
    pub(crate) share: f64,
    /// The slow calls in which it was seen, and its samples or waits in them.
    pub(crate) calls: u64,
    pub(crate) sightings: u64,
    pub(crate) waited_for: Option<Arc<Waker>>,
    /// Most of its waits are too short for stacks, so the path is that of the samples in the kernel around
    /// them, or of the few longer ones.
    pub(crate) is_place_estimated: bool,
}

impl Cause {
    /// `None` for a branch without a slow call. `extra_ns` is that of all `slow_calls` together.
    pub(super) fn of(
        branch: &Branch<'_, '_>,
        state: Option<Wait>,
        (extra_ns, slow_calls): (f64, u64),
        sampling: &Sampling,
    ) -> Option<Self> {
        let heaviest = heaviest_stop(branch)?;
        let own = |(symbol, line): &Located<'_>| ((*symbol).clone(), line.map(String::from));
        let is_place_estimated = heaviest.part.wait != state;
        let mut cause = Self {
            telling: None,
            path: heaviest.path.iter().take(branch.depth).map(own).collect(),
            stack: heaviest.part.stack,
            object: heaviest.part.object,
            state,
            kind: kind_of(branch, state, heaviest, sampling),
            pattern: if branch.is_only_when_slow() {
                Pattern::OnlyWhenSlow
            } else {
                Pattern::SlowerOrMoreCalls
            },
            extra_ns: fraction(branch.extra_ns(), slow_calls as f64) as u64,
            share: fraction(branch.extra_ns(), extra_ns).min(1.0),
            calls: branch.slow_call_count() as u64,
            sightings: branch.count(true) as u64,
            waited_for: main_waker(branch, sampling).map(|(waker, _)| waker),
            is_place_estimated,
        };
        let callees = cause.callees(sampling);
        let is_rare = |callee: &&&Symbol| {
            let mut rare = cause.path.iter().skip(branch.typical_depth);
            state.is_none() && rare.any(|(symbol, _)| symbol.name == callee.name)
        };
        // Where a thread was held up from outside says nothing.
        let is_in_code = !matches!(
            cause.kind,
            CauseKind::Neighbour | CauseKind::Collection | CauseKind::Stopped
        );
        let telling = callees.iter().find(is_rare).or(callees.last()).filter(|_| is_in_code);
        cause.telling = telling.map(|callee| callee.name.clone());
        Some(cause)
    }

    /// Leaf first.
    pub(crate) fn frames(&self) -> Vec<Located<'_>> {
        self.path.iter().rev().map(|(symbol, line)| (symbol, line.as_deref())).collect()
    }

    /// The functions below the subject that could get a probe, outermost first.
    pub(super) fn callees<'a>(&self, sampling: &'a Sampling) -> Vec<&'a Symbol> {
        let real = |(located, _): &(Symbol, _)| {
            let mut symbols = sampling.stack(self.stack);
            symbols.find(|it| it.name == located.name && it.is_own() && it.linker_name.is_some())
        };
        let inside = self.path.iter().filter(|(symbol, _)| symbol.name != self.path[0].0.name);
        inside.filter_map(real).collect()
    }

    /// Whether nothing of the program's own lies beyond them, such as an inlined function that is
    /// called only in slow calls.
    pub(super) fn ends_in_a_callee(&self, sampling: &Sampling) -> bool {
        let innermost = self.path.iter().rfind(|(symbol, _)| symbol.is_own());
        innermost.map(|(symbol, _)| &symbol.name)
            == self.callees(sampling).last().map(|it| &it.name)
    }
}

/// One of the slow calls' stops at the stack that has the most time.
fn heaviest_stop<'a, 'b>(branch: &Branch<'a, 'b>) -> Option<&'b Stop<'a>> {
    let mut by_stack: BTreeMap<u32, (f64, &Stop<'_>)> = BTreeMap::new();
    for stop in branch.of_class(true) {
        by_stack.entry(stop.part.stack.stack).or_insert((0.0, stop)).0 += stop.ns;
    }
    by_stack.into_values().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, stop)| stop)
}

/// Threads that queue for one lock wake each other in turn. The one to blame is the first, which did not wait.
fn first_holder<'a>(mut waker: &'a Arc<Waker>, object: u32, sampling: &Sampling) -> &'a Arc<Waker> {
    while let Some(doing) = waker.doing.as_ref().filter(|it| it.object == object)
        && sampling.frames(doing.stack).any(|(it, _)| is_lock(it))
        && let Some(next) = doing.waited_for.as_ref().filter(|_| doing.state == Some(Wait::Sleep))
    {
        waker = next;
    }
    waker
}

/// The thread that ended most of the slow calls' time, as it was in a typical such wait, and its share.
pub(super) fn main_waker(
    branch: &Branch<'_, '_>,
    sampling: &Sampling,
) -> Option<(Arc<Waker>, f64)> {
    let mut by_tid: BTreeMap<u32, Vec<(&Arc<Waker>, u64)>> = BTreeMap::new();
    for stop in branch.of_class(true) {
        if let Some(waker) = &stop.part.waker {
            let holder = first_holder(waker, stop.part.object, sampling);
            by_tid.entry(holder.tid).or_default().push((holder, stop.ns as u64));
        }
    }
    let sum_ns = |waits: &[(_, u64)]| waits.iter().fold(0_u64, |sum, it| sum.saturating_add(it.1));
    let waits = by_tid.into_values().max_by_key(|waits| sum_ns(waits))?;
    let telling = |(waker, ns): &&(&Arc<Waker>, u64)| {
        let doing = waker.doing.as_ref();
        (waker.is_traced, doing.map(|it| u64::from(it.share_percent).saturating_mul(*ns)), *ns)
    };
    let (waker, _) = waits.iter().max_by_key(telling)?;
    Some((Arc::clone(waker), fraction(sum_ns(&waits) as f64, branch.ns(true))))
}

fn is_lock(symbol: &Symbol) -> bool {
    !symbol.is_kernel && symbol.is_about_a_lock()
}

fn is_page_fault(symbol: &Symbol) -> bool {
    symbol.is_kernel && (symbol.name.ends_with("page_fault") || symbol.name == "do_mem_abort")
}

fn is_disk(symbol: &Symbol) -> bool {
    let parts = ["io_schedule", "fsync", "submit_bio", "filemap_", "jbd2_", "balance_dirty"];
    symbol.is_kernel && parts.iter().any(|part| symbol.name.contains(part))
}

/// Whether it is a thread of the kernel's that ends an asynchronous read or write of a file, or that
/// has waited for the disk on the waiter's behalf.
fn works_for_the_disk(waker: &Waker, sampling: &Sampling) -> bool {
    const ENDS: [&str; 5] =
        ["iomap_dio_", "dio_aio_complete", "aio_fsync_work", "bio_endio", "blk_update_request"];
    let ends_io = |symbol: &Symbol| ENDS.iter().any(|start| symbol.name.starts_with(start));
    let is_of_io_uring = sampling.stack(waker.stack).any(|it| it.name.starts_with("io_wq"));
    let has_waited =
        waker.doing.as_ref().is_some_and(|doing| sampling.stack(doing.stack).any(is_file_work));
    sampling.stack(waker.stack).any(|symbol| symbol.is_kernel && ends_io(symbol))
        || (is_of_io_uring && has_waited)
}

/// The file systems' own code, which runs around their waits for the disk.
fn is_file_work(symbol: &Symbol) -> bool {
    let starts = ["ext4_", "xfs_", "btrfs_", "f2fs_", "iomap_", "generic_perform_write"];
    is_disk(symbol) || (symbol.is_kernel && starts.iter().any(|it| symbol.name.starts_with(it)))
}

/// What Go parks a goroutine for, in the kernel's terms.
pub(super) fn park_object(stack: Sample, sampling: &Sampling) -> ObjectKind {
    let has = |name: &str| sampling.stack(stack).any(|symbol| symbol.name == name);
    match (has("time.Sleep"), has("runtime.netpollblock")) {
        (true, _) => ObjectKind::Timer,
        (_, true) => ObjectKind::Stream,
        _ => ObjectKind::Futex,
    }
}

fn kind_of(
    branch: &Branch<'_, '_>,
    state: Option<Wait>,
    heaviest: &Stop<'_>,
    sampling: &Sampling,
) -> CauseKind {
    let share = |is_it: fn(&Symbol) -> bool| {
        let shows = |stop: &&Stop<'_>| sampling.frames(stop.part.stack).any(|(it, _)| is_it(it));
        fraction(branch.of_class(true).filter(shows).map(|stop| stop.ns).sum(), branch.ns(true))
    };
    let has_samples = branch.of_class(true).any(|stop| stop.part.wait.is_none());
    let is_mostly = |is_it: &dyn Fn(&Part) -> bool| {
        let stops = branch.of_class(true).filter(|stop| is_it(stop.part));
        stops.map(|stop| stop.ns).sum::<f64>() > branch.ns(true) / 2.0
    };
    let device = |part: &Part| sampling.object(part.object)?.ended_by;
    let times_out = is_mostly(&|part| part.is_ended_by_interrupt && device(part).is_none());
    let is_ended_for_the_disk = is_mostly(&|part| {
        device(part) == Some(Device::Disk)
            || part.waker.as_ref().is_some_and(|waker| works_for_the_disk(waker, sampling))
    });
    let object = match state {
        Some(Wait::Parked) => Some(park_object(heaviest.part.stack, sampling)),
        _ => sampling.object(heaviest.part.object).map(|object| object.kind),
    };
    match (state, object) {
        (Some(Wait::Runqueue), _) => CauseKind::Neighbour,
        (_, Some(ObjectKind::Stopped)) => CauseKind::Stopped,
        _ if share(Symbol::collects_garbage) >= 0.5 => CauseKind::Collection,
        // A fault's cost goes on after it: fresh pages are cold, and must be freed.
        (None, _) if share(is_page_fault) >= 0.3 => CauseKind::PageFaults,
        (None, _) if share(is_file_work) >= 0.5 => CauseKind::Disk,
        (None, _) => CauseKind::Code,
        (_, Some(ObjectKind::PageFault)) => CauseKind::PageFaults,
        // Short waits are known only by the samples around them, which are mostly of other work.
        (Some(Wait::Blocked), None) if share(is_disk) >= 0.1 => CauseKind::Disk,
        (Some(Wait::Sleep), None | Some(ObjectKind::Futex))
            if has_samples && share(is_lock) >= 0.25 =>
        {
            CauseKind::Lock
        }
        _ if share(is_disk) >= 0.5 || is_ended_for_the_disk => CauseKind::Disk,
        (_, Some(ObjectKind::Timer)) => CauseKind::Timer,
        _ if share(is_lock) >= 0.5 => CauseKind::Lock,
        (_, Some(ObjectKind::Futex | ObjectKind::Events)) if times_out => CauseKind::Timeout,
        (_, Some(ObjectKind::File)) => CauseKind::Disk,
        (_, Some(ObjectKind::Futex)) => CauseKind::Thread,
        (_, Some(ObjectKind::Stream | ObjectKind::Events)) => CauseKind::Reply,
        (_, Some(ObjectKind::Child)) => CauseKind::Child,
        (_, Some(ObjectKind::Other) | None) => CauseKind::Other,
    }
}
