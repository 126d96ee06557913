//! The native side of HotSpot, the JVM of OpenJDK.

use super::{FrameRole, Runtime};
use crate::event::Symbol;

/// Where a thread waits to enter a `synchronized` block.
const MONITOR: [&str; 3] =
    ["ObjectMonitor::enter", "ObjectMonitor::EnterI", "ObjectMonitor::ReenterI"];

/// The starts of the names in which a thread runs a collection, or waits for one. A collector's threads wait for
/// work outside all of these.
const COLLECTOR: [&str; 14] = [
    "SafepointSynchronize::",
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
    "ShenandoahPacer::",
    "ZPageAllocator::alloc_page_stall",
];

pub(super) struct HotSpot;

impl Runtime for HotSpot {
    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool {
        let starts_with_any =
            |starts: &[&str]| starts.iter().any(|start| frame.name.starts_with(start));
        let has_it = match role {
            FrameRole::Lock => starts_with_any(&MONITOR),
            // The collectors' worker threads run their tasks in functions of this name.
            FrameRole::Collection => {
                starts_with_any(&COLLECTOR) || frame.name.ends_with("Task::work")
            }
            FrameRole::OwnFutex => frame.name.ends_with("PlatformEvent::park"),
            _ => false,
        };
        has_it && frame.file_name().starts_with("libjvm.so")
    }
}
