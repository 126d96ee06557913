//! Takes the [`Sums`] out of a finished pass, and turns sums into a [`Profile`].
//!
//! Sums number functions and threads in the order in which they appeared, while a profile has the
//! heaviest first. So making a profile renumbers both, and keeps the mapping in its [`Rerun`].

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    aggregator::Aggregator,
    functions::{Calls, FunctionId, FunctionTotals},
    sums::{Sums, TraceFacts},
    wait_sites,
    warnings::{self, Oddities},
};
use crate::{
    analysis::{
        Detail, Function, Node, Profile, Rerun, Thread, add_saturating, merge_nodes,
        pairing::thread::ThreadTracker, total_ns,
    },
    event::IDLE_TID,
};

/// Takes all figures out of the aggregator. The threads must have finished.
pub(in crate::analysis) fn sums(aggregator: &mut Aggregator, trackers: Vec<ThreadTracker>) -> Sums {
    let functions = aggregator.functions.totals.iter();
    let in_focus: Vec<bool> =
        functions.map(|function| function.is_focus || !aggregator.has_focus).collect();
    let mut threads = Vec::with_capacity(trackers.len());
    for (index, tracker) in trackers.into_iter().enumerate() {
        threads.push(take_thread(index, tracker, aggregator, &in_focus));
    }
    Sums {
        threads,
        calls: aggregator.functions.take_calls(),
        waits: std::mem::take(&mut aggregator.long_waits),
        single_calls: Vec::new(),
        evidence: None,
        folded_calls: aggregator.folded_calls,
        stray_helper_calls: aggregator.stray_helper_calls,
        untraced_forks: aggregator.untraced_forks,
    }
}

pub(in crate::analysis) fn profile(facts: TraceFacts, sums: Sums) -> Profile {
    let TraceFacts { overview, functions, options, first_pass } = facts;
    let Sums { calls, mut threads, .. } = sums;
    let (functions, function_indexes) =
        rank_functions(finish_functions(functions, calls, &threads));
    for thread in &mut threads {
        renumber_thread(thread, &function_indexes);
        overview.sampling.complete_thread_name(thread.tid, &mut thread.comm);
    }
    let (threads, thread_indexes) = rank_threads(threads);

    let mut whole = Detail::default();
    for function in &functions {
        whole.add(&function.own);
    }
    let mut peer_names = overview.peer_names;
    peer_names
        .iter_mut()
        .for_each(|(tid, comm)| overview.sampling.complete_thread_name(*tid, comm));
    for thread in &threads {
        whole.add(&thread.outside);
        if thread.tid != 0 {
            peer_names.insert(thread.tid, thread.comm.clone());
        }
    }

    let mut profile = Profile {
        origin: overview.origin,
        begin_ns: overview.begin_ns.unwrap_or(0),
        duration_ns: overview.end_ns.saturating_sub(overview.begin_ns.unwrap_or(0)),
        received: overview.received,
        lost: overview.lost,
        lost_calls: overview.lost_calls,
        missed: overview.missed,
        warnings: overview.warnings,
        remarks: overview.remarks,
        deaths: overview.deaths,
        has_values: overview.has_values,
        is_compensated: options.compensate,
        functions,
        threads,
        counters: overview.counters,
        counter_units: overview.counter_units,
        socket_counts: overview.socket_counts,
        excluded_syscalls: overview.excluded_syscalls,
        waits: wait_sites::of(&sums.waits, &overview.sampling),
        sampling: overview.sampling,
        whole,
        peer_names,
        single_calls: sums.single_calls,
        coverage: overview.coverage,
        purpose: overview.purpose,
        cpu_limits: overview.cpu_limits,
        evidence: sums.evidence,
        rerun: Rerun { options, first_pass, function_indexes, thread_indexes },
    };
    let oddities = Oddities {
        folded_calls: sums.folded_calls,
        untraced_forks: sums.untraced_forks,
        stray_helper_calls: sums.stray_helper_calls,
    };
    warnings::add_all(&mut profile, oddities);
    profile
}

/// A function with all its figures, before the functions are sorted.
struct UnrankedFunction {
    function: Function,
    is_reported: bool,
}

/// Gives each function its calls, and the times that it has in the threads' trees.
fn finish_functions(
    all_totals: Vec<FunctionTotals>,
    mut calls: BTreeMap<FunctionId, Calls>,
    threads: &[Thread],
) -> Vec<UnrankedFunction> {
    let mut functions = Vec::with_capacity(all_totals.len());
    for (id, totals) in (0..).zip(all_totals) {
        let is_reported = totals.is_reported;
        let function = totals.into_function(calls.remove(&id).unwrap_or_default());
        functions.push(UnrankedFunction { function, is_reported });
    }
    let mut open_frames = vec![0; functions.len()];
    for thread in threads {
        add_times(&thread.tree, &mut functions, &mut open_frames);
    }
    functions
}

/// Replaces each function id in a thread with the function's index in the profile, and sorts its tree.
fn renumber_thread(thread: &mut Thread, new_index: &[usize]) {
    renumber_nodes(&mut thread.tree, new_index);
    thread.tree = merge_nodes(std::mem::take(&mut thread.tree));
    for function in &mut thread.open_calls {
        *function = new_index[*function];
    }
    if let Some(legacy) = &mut thread.legacy {
        for row in &mut legacy.rows {
            row.function = row.function.map(|function| new_index[function]);
        }
        legacy.rows.sort_by_key(|row| row.function);
    }
}

/// Sorts the threads, heaviest first. Also returns the new index for each old one.
fn rank_threads(threads: Vec<Thread>) -> (Vec<Thread>, Vec<usize>) {
    let mut numbered: Vec<(usize, Thread)> = threads.into_iter().enumerate().collect();
    numbered.sort_by_key(|(_, thread)| {
        (Reverse((total_ns(&thread.tree), thread.sched.on_cpu_ns)), thread.pid, thread.tid)
    });
    let mut new_index = vec![0; numbered.len()];
    for (new, (old, _)) in numbered.iter().enumerate() {
        new_index[*old] = new;
    }
    (numbered.into_iter().map(|(_, thread)| thread).collect(), new_index)
}

/// Takes one thread's figures out of its tracker and the aggregator.
fn take_thread(
    index: usize,
    tracker: ThreadTracker,
    aggregator: &mut Aggregator,
    in_focus: &[bool],
) -> Thread {
    let (top_level, outside, all_nodes) = aggregator.tree.take(tracker.root);
    let is_idle = tracker.tid & IDLE_TID != 0;
    let mut nodes = Vec::new();
    collect_focus(all_nodes, in_focus, &mut nodes);
    Thread {
        folded: tracker.folded,
        pid: tracker.pid,
        tid: if is_idle { 0 } else { tracker.tid },
        comm: if is_idle { format!("idle/{}", tracker.tid & !IDLE_TID) } else { tracker.comm },
        // Idle tasks send no switches, so nothing is known about their time.
        sched: if is_idle { Default::default() } else { tracker.clock.totals },
        tree: nodes,
        outside: if aggregator.has_focus { Detail::default() } else { outside },
        silent: tracker.silent,
        at_end: tracker.at_end,
        legacy: aggregator
            .da_tool_figures(index)
            .map(|figures| std::mem::take(figures).finish(top_level)),
        open_calls: tracker.open_calls.into_iter().map(|function| function as usize).collect(),
    }
}

/// Moves the outermost nodes of functions in focus to `found`, each with all that is under it.
fn collect_focus(nodes: Vec<Node>, in_focus: &[bool], found: &mut Vec<Node>) {
    for node in nodes {
        if in_focus[node.function] {
            found.push(node);
        } else {
            collect_focus(node.children, in_focus, found);
        }
    }
}

/// Adds the figures of a tree to its functions. `open_frames` counts each function's frames on the
/// path to `nodes`, so that figures which include callees are taken only from the outermost.
fn add_times(nodes: &[Node], functions: &mut [UnrankedFunction], open_frames: &mut [u32]) {
    for node in nodes {
        let function = &mut functions[node.function].function;
        add_saturating(&mut function.self_ns, node.totals.self_ns);
        function.is_go |= node.totals.is_go;
        function.own.add(&node.own);
        if open_frames[node.function] == 0 {
            function.waits.add(&node.waits);
            function.counts.add(&node.counts);
            add_saturating(&mut function.total_ns, node.totals.total_ns);
            if let Some(cost_ns) = &mut function.cost_ns {
                add_saturating(cost_ns, node.totals.cost_ns);
            }
            add_saturating(&mut function.off_cpu_ns, node.totals.off_cpu_ns);
        }
        open_frames[node.function] += 1;
        add_times(&node.children, functions, open_frames);
        open_frames[node.function] -= 1;
    }
}

/// Sorts the reported functions, heaviest first, and drops the others. Also returns the new index for
/// each function id, which is zero for a dropped function.
fn rank_functions(functions: Vec<UnrankedFunction>) -> (Vec<Function>, Vec<usize>) {
    let mut new_index = vec![0; functions.len()];
    let mut reported: Vec<(usize, Function)> = Vec::new();
    for (id, UnrankedFunction { function, is_reported }) in functions.into_iter().enumerate() {
        if is_reported {
            reported.push((id, function));
        }
    }
    reported.sort_by(|(_, a), (_, b)| {
        (b.total_ns, &a.name, &a.module).cmp(&(a.total_ns, &b.name, &b.module))
    });
    for (new, (old, _)) in reported.iter().enumerate() {
        new_index[*old] = new;
    }
    (reported.into_iter().map(|(_, function)| function).collect(), new_index)
}

fn renumber_nodes(nodes: &mut [Node], new_index: &[usize]) {
    for node in nodes {
        node.function = new_index[node.function];
        renumber_nodes(&mut node.children, new_index);
    }
}
