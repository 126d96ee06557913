//! Picks the untraced processes that user space should look at when they start a program.
//!
//! User space also looks for new members now and then. These hints let it trace a restarted server from its first
//! request.

use aya_ebpf::{
    helpers::generated::bpf_get_current_cgroup_id,
    macros::map,
    maps::{HashMap, LruHashMap},
};
use datool_common::MAX_WANTED_NAMES;

use crate::{maps::setting, task, waits};

/// A service's start runs a few programs. A build runs hundreds a second, and each hint wakes user space.
const MOST_HINTS_PER_SPAN: u64 = 16;
const SPAN_NS: u64 = 2_000_000_000;

/// The keys are names of tasks, as the kernel keeps them.
#[map]
static WANTED_NAMES: HashMap<[u64; 2], u8> = HashMap::with_max_entries(MAX_WANTED_NAMES, 0);

/// By the id of a cgroup: when its present span began, and how many hints it has had since.
#[map]
static HINTS: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(1024, 0);

/// For the running process.
#[inline(always)]
pub fn may_be_wanted() -> bool {
    (setting!(awaits_names) != 0 && has_wanted_name())
        || (setting!(awaits_cgroups) != 0 && is_its_cgroup_due())
}

#[inline(always)]
fn has_wanted_name() -> bool {
    let comm: [u64; 2] = task::field(task::current_task(), setting!(offsets.task_comm));
    WANTED_NAMES.get_ptr(comm).is_some()
}

#[inline(always)]
fn is_its_cgroup_due() -> bool {
    // SAFETY: the helper has no preconditions.
    let (cgroup, now_ns) = (unsafe { bpf_get_current_cgroup_id() }, waits::now_ns());
    // SAFETY: the map's memory is never freed, and a race can only lose one count.
    match HINTS.get_ptr_mut(cgroup).map(|row| unsafe { &mut *row }) {
        Some([since_ns, hints]) if now_ns.wrapping_sub(*since_ns) < SPAN_NS => {
            *hints += 1;
            *hints <= MOST_HINTS_PER_SPAN
        }
        _ => {
            let _ = HINTS.insert(cgroup, [now_ns, 1], 0);
            true
        }
    }
}
