//! HotSpot, the JVM of OpenJDK, and the standard library of Java.

use super::{FrameRole, Runtime};
use crate::event::{Language, Symbol};

/// Where a thread waits to enter a `synchronized` block.
const MONITOR: [&str; 4] = [
    "ObjectMonitor::enter",
    "ObjectMonitor::EnterI",
    "ObjectMonitor::ReenterI",
    "ObjectMonitor::reenter",
];

/// The starts of the names in which a thread runs a collection, or waits for one. A collector's threads wait for
/// work outside all of these.
const COLLECTOR: [&str; 15] = [
    "JVM_GC",
    "VM_G1",
    "VM_GenCollect",
    "VM_Serial",
    "VM_Parallel",
    "VM_Shenandoah",
    "VM_Z",
    "VM_X",
    "G1CollectedHeap::attempt_allocation_slow",
    "G1CollectedHeap::do_collection_pause",
    "GenCollectedHeap::mem_allocate_work",
    "ParallelScavengeHeap::mem_allocate",
    "SerialHeap::mem_allocate",
    "ShenandoahPacer::",
    "ZPageAllocator::alloc_page_stall",
];

const LIBRARY_PACKAGES: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];

/// Where a pool's thread waits for its next task.
const IDLE: [&str; 2] = [
    "java.util.concurrent.ThreadPoolExecutor.getTask",
    "java.util.concurrent.ForkJoinPool.awaitWork",
];

/// Whether the method takes or releases a lock of `java.util.concurrent`. Conditions, queues and futures park their
/// threads through the same classes, but in other methods.
fn is_lock(method: &str) -> bool {
    const TAKERS: [&str; 5] = ["lock", "tryLock", "unlock", "readLock", "writeLock"];
    let in_locks = method.strip_prefix("java.util.concurrent.locks.");
    in_locks.and_then(|name| name.split_once('.')).is_some_and(|(class, method)| {
        (class.starts_with("Reentrant") || class.starts_with("StampedLock"))
            && TAKERS.iter().any(|start| method.starts_with(start))
    })
}

pub(super) struct HotSpot;

impl Runtime for HotSpot {
    fn language(&self) -> Option<Language> {
        Some(Language::Java)
    }

    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool {
        let starts_with_any =
            |starts: &[&str]| starts.iter().any(|start| frame.name.starts_with(start));
        if frame.language.is_some() {
            return match role {
                FrameRole::Library => starts_with_any(&LIBRARY_PACKAGES),
                FrameRole::Lock => is_lock(&frame.name),
                FrameRole::Idle => IDLE.contains(&&*frame.name),
                _ => false,
            };
        }
        let has_it = match role {
            FrameRole::Lock => starts_with_any(&MONITOR),
            // The collectors' worker threads run their tasks in functions of this name.
            FrameRole::Collection => {
                starts_with_any(&COLLECTOR) || frame.name.ends_with("Task::work")
            }
            FrameRole::Pause => frame.name.starts_with("SafepointSynchronize::"),
            FrameRole::OwnFutex => {
                frame.name.ends_with("PlatformEvent::park") || frame.name == "Parker::park"
            }
            _ => false,
        };
        has_it && frame.file_name().starts_with("libjvm.so")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_a_condition_is_none_for_a_lock() {
        let is_lock = |name: &str| {
            let name = format!("java.util.concurrent.locks.{name}");
            Symbol { name, language: Some(Language::Java), ..Symbol::default() }
                .has_role(FrameRole::Lock)
        };
        let locks =
            ["ReentrantLock.lock", "ReentrantReadWriteLock$ReadLock.lock", "StampedLock.writeLock"];
        let others = ["LockSupport.park", "AbstractQueuedSynchronizer$ConditionObject.await"];
        assert_eq!((locks.map(is_lock), others.map(is_lock)), ([true; 3], [false; 2]));
    }
}
