//! What the frames of a stack mean: which are locks, idling or garbage collection, and which are no part
//! of the program's own code.
//!
//! Each language runtime has a module that implements [`Runtime`]. The rest of the analysis asks the
//! functions here, and knows no runtime's names.

mod cpython;
mod go;
mod hotspot;
mod native;
mod v8;

use std::sync::Arc;

use crate::{
    analysis::{Doing, Sampling, Wait, Waker},
    event::{Language, ObjectKind, Sample, Symbol},
};

/// The job of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameRole {
    /// It belongs to the runtime or its standard library, or to a package that the program has installed.
    Library,
    /// It takes or releases a lock.
    Lock,
    /// A thread waits in it on a futex of its own, whatever it waits for.
    OwnFutex,
    Collection,
    /// The runtime has stopped all its threads in it, for a collection or for other work.
    Pause,
    /// A thread that waits in it has nothing to do.
    Idle,
    /// It writes or sends. A wait in it brings no work.
    Send,
    /// It reads or receives.
    Receive,
    /// All that runs inside it has its request already.
    Handler,
    /// The program starts in it, so it never returns.
    Main,
}

/// Why a runtime has parked one of its tasks, such as a goroutine.
#[derive(Clone, Copy)]
pub(crate) struct Park {
    /// What a thread would have waited on for the same purpose.
    pub(crate) kind: ObjectKind,
    /// Such as `a sync.Mutex`.
    pub(crate) text: &'static str,
}

/// A runtime is asked about the frames of every program, so it must say nothing of those that it does
/// not know. Stacks come as the names of their frames, leaf first.
trait Runtime: Sync {
    /// Only this runtime is asked about the frames of that language.
    fn language(&self) -> Option<Language> {
        None
    }

    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool;

    /// The name of the runtime's one lock for all threads, if a thread with these frames waits for that.
    fn global_lock(&self, _frames: &[&Symbol]) -> Option<&'static str> {
        None
    }

    /// Why the task with this stack is parked. Only a runtime that schedules tasks of its own can say.
    fn park(&self, _stack: &[&str]) -> Option<Park> {
        None
    }

    /// Whether the task that is parked with this stack only waits for work.
    fn is_idle_task(&self, _stack: &[&str]) -> bool {
        false
    }

    /// The function in which the task with this stack began; `None` if it is no stack of a task.
    fn first_function<'a>(&self, _stack: &[&'a str]) -> Option<&'a str> {
        None
    }
}

static RUNTIMES: [&dyn Runtime; 5] =
    [&cpython::CPython, &go::Go, &hotspot::HotSpot, &native::Native, &v8::V8];

impl Symbol {
    /// No frame of the kernel has a role.
    pub(crate) fn has_role(&self, role: FrameRole) -> bool {
        let mut asked =
            RUNTIMES.iter().filter(|it| self.language.is_none() || it.language() == self.language);
        !self.is_kernel && asked.any(|runtime| runtime.has_role(self, role))
    }

    /// Whether the program's authors wrote it, or chose a native library for it beyond the standard one.
    pub(crate) fn is_own(&self) -> bool {
        !self.is_kernel
            && !self.has_role(FrameRole::Library)
            && self.name != Self::GAP
            && !self.is_mark()
    }
}

fn real_names(stack: Sample, sampling: &Sampling) -> Vec<&str> {
    let user_frames = sampling.stack(stack).filter(|symbol| !symbol.is_kernel);
    user_frames.map(|symbol| &*symbol.name).collect()
}

pub(crate) fn park(stack: Sample, sampling: &Sampling) -> Option<Park> {
    // The function through which a task parks may have been inlined.
    let names = Vec::from_iter(sampling.frames(stack).map(|(symbol, _)| &*symbol.name));
    RUNTIMES.iter().find_map(|runtime| runtime.park(&names))
}

pub(crate) fn global_lock(stack: Sample, sampling: &Sampling) -> Option<&'static str> {
    let frames = Vec::from_iter(sampling.stack(stack).filter(|symbol| !symbol.is_kernel));
    RUNTIMES.iter().find_map(|runtime| runtime.global_lock(&frames))
}

/// Whether a thread with this stack is held in a pause of its runtime.
pub(crate) fn is_paused(stack: Sample, sampling: &Sampling) -> bool {
    sampling.stack(stack).any(|frame| frame.has_role(FrameRole::Pause))
}

/// What a parked task waits on, in the kernel's terms. Most parks are waits for another task.
pub(super) fn park_kind(stack: Sample, sampling: &Sampling) -> ObjectKind {
    park(stack, sampling).map_or(ObjectKind::Futex, |park| park.kind)
}

pub(super) fn is_idle_task(stack: Sample, sampling: &Sampling) -> bool {
    let names = real_names(stack, sampling);
    RUNTIMES.iter().any(|runtime| runtime.is_idle_task(&names))
}

pub(super) fn first_function_of_task(stack: Sample, sampling: &Sampling) -> Option<&str> {
    let names = real_names(stack, sampling);
    RUNTIMES.iter().find_map(|runtime| runtime.first_function(&names))
}

/// Whether a thread was asleep for the very lock for which another waits at this stack and on this object.
fn wants_same_lock(doing: &Doing, stack: Sample, object: u32, sampling: &Sampling) -> bool {
    let has = |stack: Sample, role| sampling.frames(stack).any(|(symbol, _)| symbol.has_role(role));
    let is_on_own_futex = |stack| has(stack, FrameRole::OwnFutex) && has(stack, FrameRole::Lock);
    let is_for_global_lock = |stack| global_lock(stack, sampling).is_some();
    doing.state == Some(Wait::Sleep)
        && ((doing.object == object && has(doing.stack, FrameRole::Lock))
            || (is_on_own_futex(stack) && is_on_own_futex(doing.stack))
            || (is_for_global_lock(stack) && is_for_global_lock(doing.stack)))
}

/// Threads that queue for one lock wake each other in turn. The one to blame for a wait at this stack and on this
/// object is the first of them, which did not wait.
pub(super) fn first_holder<'a>(
    mut waker: &'a Arc<Waker>,
    stack: Sample,
    object: u32,
    sampling: &Sampling,
) -> &'a Arc<Waker> {
    while let Some(doing) = &waker.doing
        && let Some(next) = &doing.waited_for
        && wants_same_lock(doing, stack, object, sampling)
    {
        waker = next;
    }
    waker
}

/// Whether the waker has had the lock of this wait only for a moment at its end. Before that it wanted the lock too,
/// or it was idle and has then taken the lock ahead of the queue.
pub(super) fn has_only_passed_on(
    waker: &Waker,
    stack: Sample,
    object: u32,
    sampling: &Sampling,
) -> bool {
    let has = |stack: Sample, role| sampling.stack(stack).any(|frame| frame.has_role(role));
    waker.doing.as_ref().is_some_and(|doing| {
        wants_same_lock(doing, stack, object, sampling)
            || (has(stack, FrameRole::Lock) && has(doing.stack, FrameRole::Idle))
    })
}

/// Whether a wait on this kind of object, at this stack, can be one for work. Among such waits, a thread's
/// shallowest is its *idle wait*, since it gets its work in its outermost loop.
pub(super) fn may_bring_work(kind: ObjectKind, stack: Sample, sampling: &Sampling) -> bool {
    use ObjectKind::{Child, Events, Futex, Stream, Timer};
    let is_busy = |frame: &Symbol| {
        let roles = [FrameRole::Lock, FrameRole::Collection, FrameRole::Pause, FrameRole::Handler];
        roles.into_iter().any(|role| frame.has_role(role))
    };
    let leaf = sampling.stack(stack).find(|frame| !frame.is_kernel);
    matches!(kind, Futex | Stream | Events | Child | Timer)
        && !sampling.stack(stack).any(is_busy)
        && global_lock(stack, sampling).is_none()
        && !leaf.is_some_and(|leaf| leaf.has_role(FrameRole::Send))
}
