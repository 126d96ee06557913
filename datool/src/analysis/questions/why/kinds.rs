//! What kind of cause a branch is, by its state, its frames and what its waits were on.

use super::{
    record::{WeightedStack, fraction},
    tree::Branch,
    tuning::Tuning,
};
use crate::{
    analysis::{FrameRole, Sampling, Stage, Wait, Waker, runtimes},
    event::{Device, ObjectKind, Symbol},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CauseKind {
    Code,
    PageFaults,
    Collection,
    Lock,
    /// A wait on a socket, a pipe or their like.
    Reply,
    /// A wait on a condition variable, a channel or their like.
    Thread,
    Disk,
    Timer,
    /// A wait for something else that lasts until its time is up.
    Timeout,
    Child,
    /// A stop by a signal, a debugger or a cgroup's freezer, or a runtime's pause that is no collection.
    Stopped,
    /// A wait for a CPU that another thread has.
    Neighbour,
    /// A wait for a CPU that a cgroup's limit withholds.
    Throttling,
    /// A request's wait to be read, or for its thread to be done with others.
    Queue,
    /// A request's wait for other work or another task in its process.
    Task,
    /// A request's wait for its client, or for a server on another host.
    Network,
    Other,
}

impl CauseKind {
    pub(crate) const ALL: [Self; 17] = [
        Self::Code,
        Self::PageFaults,
        Self::Collection,
        Self::Lock,
        Self::Reply,
        Self::Thread,
        Self::Disk,
        Self::Timer,
        Self::Timeout,
        Self::Child,
        Self::Stopped,
        Self::Neighbour,
        Self::Throttling,
        Self::Queue,
        Self::Task,
        Self::Network,
        Self::Other,
    ];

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
            Self::Queue => "queue",
            Self::Task => "task",
            Self::Network => "network",
            Self::Other => "other",
        }
    }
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
    let is_of_io_uring = sampling.stack(waker.stack).any(|frame| frame.name.starts_with("io_wq"));
    let has_waited =
        waker.doing.as_ref().is_some_and(|doing| sampling.stack(doing.stack).any(is_file_work));
    sampling.stack(waker.stack).any(|symbol| symbol.is_kernel && ends_io(symbol))
        || (is_of_io_uring && has_waited)
}

/// The file systems' own code, which runs around their waits for the disk.
fn is_file_work(symbol: &Symbol) -> bool {
    let starts = ["ext4_", "xfs_", "btrfs_", "f2fs_", "iomap_", "generic_perform_write"];
    is_disk(symbol)
        || (symbol.is_kernel && starts.iter().any(|start| symbol.name.starts_with(start)))
}

/// A branch's stacks in the slow calls.
struct SlowStacks<'a, 'b, 'c> {
    branch: &'c Branch<'a, 'b>,
    sampling: &'c Sampling,
}

impl SlowStacks<'_, '_, '_> {
    /// The part of their time for which the test holds.
    fn share(&self, test: impl Fn(&WeightedStack) -> bool) -> f64 {
        let matching = self.branch.in_slow_calls().filter(|seen| test(seen.stack));
        fraction(matching.map(|seen| seen.ns).sum(), self.branch.slow_ns())
    }

    fn share_in(&self, is_frame: impl Fn(&Symbol) -> bool) -> f64 {
        self.share(|weighted| {
            self.sampling.frames(weighted.stack).any(|(symbol, _)| is_frame(symbol))
        })
    }

    fn are_mostly(&self, test: impl Fn(&WeightedStack) -> bool) -> bool {
        self.share(test) > 0.5
    }

    fn are_mostly_in(&self, is_frame: impl Fn(&Symbol) -> bool) -> bool {
        self.share_in(is_frame) > 0.5
    }

    /// The device whose interrupt ended a wait, unless that was the clock.
    fn device(&self, wait: &WeightedStack) -> Option<Device> {
        self.sampling.object(wait.object)?.ended_by
    }

    fn wait_for_the_disk(&self) -> bool {
        let is_ended_for_the_disk = |wait: &WeightedStack| {
            self.device(wait) == Some(Device::Disk)
                || wait.waker.as_ref().is_some_and(|waker| works_for_the_disk(waker, self.sampling))
        };
        self.are_mostly_in(is_disk) || self.are_mostly(is_ended_for_the_disk)
    }

    /// Whether they run the garbage collector, or are waits that the collector ends.
    fn are_for_collection(&self) -> bool {
        let collects = |frame: &Symbol| frame.has_role(FrameRole::Collection);
        let is_ended_by_collector = |wait: &WeightedStack| {
            wait.waker.as_ref().is_some_and(|waker| self.sampling.stack(waker.stack).any(collects))
        };
        self.are_mostly_in(collects)
            || self.are_mostly(is_ended_by_collector)
            || self.pause_for_collection()
    }

    fn are_in_pause(&self) -> bool {
        self.are_mostly(|wait| runtimes::is_paused(wait.stack, self.sampling))
    }

    /// Every pause looks the same to the threads that it stops. What tells is what the thread that ended it did
    /// meanwhile, which is known for the longer ones.
    fn pause_for_collection(&self) -> bool {
        let collected = |wait: &WeightedStack| {
            let mut frames = self.sampling.stack(wait.waker.as_ref()?.doing.as_ref()?.stack);
            Some(frames.any(|frame| frame.has_role(FrameRole::Collection)))
        };
        self.are_in_pause()
            && self.share(|wait| collected(wait) == Some(true))
                > self.share(|wait| collected(wait) == Some(false))
    }

    fn time_out(&self) -> bool {
        self.are_mostly(|wait| wait.is_ended_by_interrupt && self.device(wait).is_none())
    }
}

/// `heaviest` is the one of the branch's stacks that has the most time.
pub(super) fn kind_of(
    branch: &Branch<'_, '_>,
    heaviest: &WeightedStack,
    sampling: &Sampling,
    tuning: &Tuning,
) -> CauseKind {
    let stacks = SlowStacks { branch, sampling };
    match heaviest.stage {
        Stage::Running | Stage::Waiting(_) => {}
        Stage::AcceptQueue | Stage::ReceiveQueue | Stage::BusyLoop => return CauseKind::Queue,
        Stage::IdleLoop if stacks.time_out() => return CauseKind::Timer,
        Stage::IdleLoop | Stage::OtherWork => return CauseKind::Task,
        Stage::Collection => return CauseKind::Collection,
        Stage::Upstream | Stage::OtherProcess => return CauseKind::Reply,
        Stage::Remote | Stage::ClientSends | Stage::ClientReads | Stage::Nagle => {
            return CauseKind::Network;
        }
    }
    let object = match heaviest.state() {
        Some(Wait::Parked) => Some(runtimes::park_kind(heaviest.stack, sampling)),
        _ => sampling.object(heaviest.object).map(|object| object.kind),
    };
    match (heaviest.state(), object) {
        (Some(Wait::Runqueue), _) => CauseKind::Neighbour,
        (_, Some(ObjectKind::Stopped)) => CauseKind::Stopped,
        _ if stacks.are_for_collection() => CauseKind::Collection,
        (Some(_), _) if stacks.are_in_pause() => CauseKind::Stopped,
        (None, _) if stacks.share_in(is_page_fault) >= tuning.page_fault_share => {
            CauseKind::PageFaults
        }
        (None, _) if stacks.are_mostly_in(is_file_work) => CauseKind::Disk,
        (None, _) => CauseKind::Code,
        (_, Some(ObjectKind::PageFault)) => CauseKind::PageFaults,
        _ if stacks.wait_for_the_disk() => CauseKind::Disk,
        (_, Some(ObjectKind::Timer)) => CauseKind::Timer,
        _ if stacks.are_mostly_in(|frame| frame.has_role(FrameRole::Lock)) => CauseKind::Lock,
        _ if stacks.are_mostly(|wait| runtimes::global_lock(wait.stack, sampling).is_some()) => {
            CauseKind::Lock
        }
        (_, Some(ObjectKind::Futex | ObjectKind::Events)) if stacks.time_out() => {
            CauseKind::Timeout
        }
        (_, Some(ObjectKind::File)) => CauseKind::Disk,
        (_, Some(ObjectKind::Futex)) => CauseKind::Thread,
        (_, Some(ObjectKind::Stream | ObjectKind::Events)) => CauseKind::Reply,
        (_, Some(ObjectKind::Child)) => CauseKind::Child,
        (_, Some(ObjectKind::Other) | None) => CauseKind::Other,
    }
}
