//! The constants that the eBPF programs are loaded with.

use std::os::unix::fs::MetadataExt as _;

use anyhow::{Context as _, Result};
use datool_common::{
    CounterSource, EXCLUDABLE_SYSCALLS, KernelOffsets, MAX_RINGS, Settings, StackOffsets,
};

use super::{clocks, sockets, stacks};
use crate::{
    capture::host,
    session::{Buffers, CaptureSpec, Target},
    symbols::{Btf, syscall_name},
};

#[derive(Clone, Copy)]
pub(in crate::capture) struct RingLayout {
    pub(in crate::capture) count: u32,
    pub(in crate::capture) bytes: u32,
}

impl RingLayout {
    pub(in crate::capture) fn new(buffers: Buffers) -> Self {
        const ALL_RINGS_BYTES: u32 = 128 << 20;
        let count =
            buffers.count.unwrap_or_else(host::cpu_count).next_power_of_two().min(MAX_RINGS);
        let page_bytes = procfs::page_size() as u32;
        let bytes =
            buffers.bytes_each.unwrap_or((ALL_RINGS_BYTES / count).clamp(4 << 20, 16 << 20));
        Self { count, bytes: bytes.max(page_bytes) }
    }
}

pub(in crate::capture) fn settings(
    spec: &CaptureSpec,
    types: &Btf,
    rings: RingLayout,
    counters: &[CounterSource],
    syscall_reads: [u16; EXCLUDABLE_SYSCALLS],
) -> Result<Settings> {
    const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
    let offset = |structure: &str, member: &str| {
        types.offset_of(structure, member).with_context(|| {
            format!("this kernel has no {structure}.{member}\nhelp: use a later release of datool")
        })
    };
    let namespace =
        std::fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |file| file.ino());
    // Probes make these two themselves.
    let is_own = |number| cfg!(target_arch = "x86_64") && matches!(number, 335 | 336);
    let is_excluded =
        |number: usize| is_own(number) || spec.is_excluded(&syscall_name(number as u32));
    let times_requests = spec.probes.requests.are_wanted();
    let reads_tasks = times_requests || spec.stack_hz().is_some();
    Ok(Settings {
        min_wait_ns: spec.waits().map_or(0, |waits| waits.min_ns),
        stack_offsets: if reads_tasks { stacks::offsets(types) } else { StackOffsets::default() },
        // If a field is missing, attaching to the sockets says so.
        socket_offsets: times_requests
            .then(|| sockets::offsets(types).ok())
            .flatten()
            .unwrap_or_default(),
        times_requests: times_requests.into(),
        reads_values: spec.reads_values().into(),
        syscall_reads,
        hurries_new_processes: spec.members.selector.is_some().into(),
        has_jumps: spec.wants_jumps().into(),
        // The loader finds out.
        word_type: 0,
        has_levels: spec.has_levels().into(),
        is_metered: spec.budget.is_measured.into(),
        tick_ns: if spec.budget.is_measured { clocks::measure_interrupt_ns() } else { 0 },
        awaits_names: (!spec.members.names().is_empty()).into(),
        awaits_cgroups: spec.members.are_in_cgroups().into(),
        has_owners: spec.members.has_owners().into(),
        // Over months, the descendants of an upstream such as systemd would be all processes.
        follows_bystanders: (!spec.conduct.outlives_restarts).into(),
        // Each request of a local client would take a stack, and a request's path needs none of them.
        takes_senders: (!(spec.has_levels() && spec.conduct.outlives_restarts)).into(),
        padding: 0,
        offsets: KernelOffsets {
            task_pid: offset("task_struct", "pid")?,
            task_tgid: offset("task_struct", "tgid")?,
            task_state: offset("task_struct", "__state")
                .or_else(|_| offset("task_struct", "state"))?,
            task_mm: offset("task_struct", "mm")?,
            task_comm: offset("task_struct", "comm")?,
            task_exit_code: offset("task_struct", "exit_code")?,
            task_group_leader: offset("task_struct", "group_leader")?,
            task_thread_pid: offset("task_struct", "thread_pid")?,
            pid_level: offset("pid", "level")?,
            pid_numbers: offset("pid", "numbers")?,
            pid_namespace_inum: offset("pid_namespace", "ns")? + offset("ns_common", "inum")?,
            mm_exe_file: offset("mm_struct", "exe_file")?,
            file_inode: offset("file", "f_inode")?,
            inode_number: offset("inode", "i_ino")?,
            task_status: if cfg!(target_arch = "x86_64") {
                offset("task_struct", "thread_info")? + offset("thread_info", "status")?
            } else {
                0
            },
        },
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        all_processes: (spec.members.target == Target::All).into(),
        follow_forks: (spec.members.follows_forks || spec.members.selector.is_some()).into(),
        switch_has_state: (types.tracepoint_arguments("sched_switch") == Some(4)).into(),
        ring_mask: rings.count - 1,
        wake_mark_bytes: rings.bytes / 4,
        traces_interrupts: spec.probes.interrupts.into(),
        samples: spec.stack_hz().is_some().into(),
        surplus_ticks: spec.stack_hz().map_or(0, clocks::surplus_ticks),
        counter_count: counters.len() as u32,
        counters: std::array::from_fn(|index| counters.get(index).copied().unwrap_or_default()),
        excluded_syscalls: std::array::from_fn::<_, EXCLUDABLE_SYSCALLS, _>(|number| {
            is_excluded(number).into()
        }),
    })
}

pub(in crate::capture) fn excluded_syscalls(spec: &CaptureSpec) -> Vec<String> {
    let names = (0..EXCLUDABLE_SYSCALLS as u32).filter(|_| spec.probes.syscalls).map(syscall_name);
    names.filter(|name| spec.is_excluded(name)).collect()
}
