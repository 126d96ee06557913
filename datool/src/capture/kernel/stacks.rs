//! What the programs that take stacks need of the kernel: its layouts, and places to run.

use anyhow::{Context as _, Result};
use aya::maps::{HashMap, MapData};
use datool_common::{ABSENT, LanguageRow, StackOffsets};

use super::{
    hooks::Place,
    programs::Programs,
    sys::{self, Hook},
};
use crate::{
    event::Level,
    symbols::{Btf, TellKernel, kernel_symbol_of},
};

pub(super) fn offsets(types: &Btf) -> StackOffsets {
    const KERNEL_STACK_BYTES: u32 = 16 << 10;
    let at = |structure, member| types.offset_of(structure, member).unwrap_or(ABSENT);
    let thread_pointer = if cfg!(target_arch = "x86_64") { "fsbase" } else { "uw" };
    // Without the helper, the registers are known to lie at the very top of the kernel's stack.
    let stack_bytes = KERNEL_STACK_BYTES.max(procfs::page_size() as u32);
    let registers_in_stack = match types.function_id("bpf_task_pt_regs") {
        Some(_) => 0,
        None => stack_bytes - types.size_of("pt_regs").unwrap_or(0),
    };
    StackOffsets {
        registers_in_stack,
        task_stack: at("task_struct", "stack"),
        task_thread_pointer: at("task_struct", "thread")
            .saturating_add(at("thread_struct", thread_pointer)),
        task_utask: at("task_struct", "utask"),
        task_files: at("task_struct", "files"),
        mm_start_stack: at("mm_struct", "start_stack"),
        utask_returns: at("uprobe_task", "return_instances"),
        utask_active: at("uprobe_task", "active_uprobe"),
        utask_address: at("uprobe_task", "vaddr"),
        utask_copy_address: at("uprobe_task", "xol_vaddr"),
        return_position: at("return_instance", "stack"),
        return_address: at("return_instance", "orig_ret_vaddr"),
        return_next: at("return_instance", "next"),
        files_table: at("files_struct", "fdt"),
        table_size: at("fdtable", "max_fds"),
        table_files: at("fdtable", "fd"),
        file_dentry: at("file", "f_path").saturating_add(at("path", "dentry")),
        file_socket: at("file", "private_data"),
        dentry_name: at("dentry", "d_name").saturating_add(at("qstr", "name")),
        inode_mode: at("inode", "i_mode"),
        socket_sock: at("socket", "sk"),
        // A `sock` begins with its `sock_common`.
        sock_family: at("sock_common", "skc_family"),
        sock_port: at("sock_common", "skc_dport"),
        sock_ipv4: at("sock_common", "skc_daddr"),
        sock_ipv6: at("sock_common", "skc_v6_daddr"),
        sock_peer_pid: at("sock", "sk_peer_pid"),
    }
}

/// Attaches the programs that tell a disk from the clock, and who stops a thread. A kernel without such a
/// tracepoint has no such thing.
pub(in crate::capture) fn watch_hold_ups(programs: &mut Programs, types: &Btf) -> Result<()> {
    for name in ["hrtimer_expire_entry", "block_rq_complete", "signal_generate"] {
        if types.tracepoint_arguments(name).is_some() {
            programs.attach_tracepoint(name, name, Level::Full)?;
        }
    }
    Ok(())
}

/// Has a program run in each thread that gets the CPU.
pub(in crate::capture) fn watch_wait_ends(programs: &mut Programs, types: &Btf) -> Result<()> {
    const TRACEPOINT: &str = "sched_exit_tp";
    const FUNCTION: &str = "finish_task_switch";
    if types.tracepoint_arguments(TRACEPOINT).is_some() {
        return programs.attach_tracepoint(TRACEPOINT, TRACEPOINT, Level::Full);
    }
    sys::event_source("kprobe").context("this kernel has neither kprobes nor sched_exit_tp")?;
    let symbol = kernel_symbol_of(FUNCTION).context("this kernel has no finish_task_switch")?;
    let program = programs.instance(FUNCTION, Hook::PerfEvent, None)?;
    Ok(programs.hooks.add(program, Place::Kprobe(symbol), Level::Full)?)
}

/// The way by which the kernel side learns which programs run Python or JavaScript.
pub(in crate::capture) fn language_table(programs: &Programs) -> Result<TellKernel> {
    type RowBytes = [u8; size_of::<LanguageRow>()];
    let mut table: HashMap<MapData, [u64; 2], RowBytes> = programs.own_map("LANGUAGES")?;
    Ok(Box::new(move |layout, row| {
        let row: RowBytes = zerocopy::transmute!(row);
        // A row that is replaced is free for another program, although a walk may still be reading it. Without a
        // row, the frames are marked as unnamed.
        if table.get(&layout, 0).ok() != Some(row) {
            drop(table.insert(layout, row, 0));
        }
    }))
}
