//! Turns the finished sums into a [`Profile`].

use std::cmp::Reverse;

use super::{
    aggregator::Aggregator,
    functions::FunctionTotals,
    sums::{Sums, TraceFacts},
    wait_sites,
    warnings::{warn, warn_of_cost, warn_of_focus, warn_of_rounds, warn_of_samples, warn_of_spans},
};
use crate::{
    analysis::{
        Detail, Function, Node, Profile, Rerun, Thread, add_saturating, merge_nodes,
        pairing::thread::ThreadTracker, total_ns,
    },
    event::IDLE_TID,
};

/// Takes all figures out of the aggregator. The threads have finished.
pub(in crate::analysis) fn sums(aggregator: &mut Aggregator, trackers: Vec<ThreadTracker>) -> Sums {
    let totals = aggregator.functions.totals.iter();
    let in_focus: Vec<bool> = totals.map(|it| it.is_focus || !aggregator.has_focus).collect();
    let threads = trackers.into_iter().enumerate();
    Sums {
        threads: threads.map(|(index, it)| thread(index, it, aggregator, &in_focus)).collect(),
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
    let Sums { mut calls, mut threads, .. } = sums;
    let with_calls = |(id, totals): (_, FunctionTotals)| {
        (totals.is_reported, totals.into_function(calls.remove(&id).unwrap_or_default()))
    };
    let mut functions: Vec<(bool, Function)> = (0..).zip(functions).map(with_calls).collect();
    let mut open_frames = vec![0; functions.len()];
    for thread in &threads {
        add_times(&thread.tree, &mut functions, &mut open_frames);
    }
    let (functions, new_index) = rank(functions);
    for thread in &mut threads {
        renumber(&mut thread.tree, &new_index);
        thread.tree = merge_nodes(std::mem::take(&mut thread.tree));
        thread.open_calls.iter_mut().for_each(|function| *function = new_index[*function]);
        if let Some(legacy) = &mut thread.legacy {
            for row in &mut legacy.rows {
                row.function = row.function.map(|function| new_index[function]);
            }
            legacy.rows.sort_by_key(|row| row.function);
        }
    }
    let (threads, thread_indexes) = rank_threads(threads);
    let mut whole = Detail::default();
    functions.iter().for_each(|function| whole.add(&function.own));
    threads.iter().for_each(|thread| whole.add(&thread.outside));
    let mut peer_names = overview.peer_names;
    peer_names.extend(
        threads
            .iter()
            .filter(|thread| thread.tid != 0)
            .map(|thread| (thread.tid, thread.comm.clone())),
    );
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
        throttling: overview.throttling,
        evidence: sums.evidence,
        rerun: Rerun { options, first_pass, function_indexes: new_index, thread_indexes },
    };
    warn(&mut profile, sums.folded_calls, sums.untraced_forks);
    warn_of_cost(&mut profile, sums.stray_helper_calls);
    warn_of_samples(&mut profile);
    warn_of_spans(&mut profile);
    warn_of_focus(&mut profile);
    warn_of_rounds(&mut profile);
    profile
}

/// Sorts the threads, and tells where each one went.
fn rank_threads(threads: Vec<Thread>) -> (Vec<Thread>, Vec<usize>) {
    let mut numbered: Vec<(usize, Thread)> = threads.into_iter().enumerate().collect();
    numbered.sort_by_key(|(_, thread)| {
        (Reverse((total_ns(&thread.tree), thread.sched.on_cpu_ns)), thread.pid, thread.tid)
    });
    let mut new_index = vec![0; numbered.len()];
    numbered.iter().enumerate().for_each(|(new, (old, _))| new_index[*old] = new);
    (numbered.into_iter().map(|(_, thread)| thread).collect(), new_index)
}

fn thread(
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
        legacy: aggregator.da_tool_figures(index).map(|it| std::mem::take(it).finish(top_level)),
        open_calls: tracker.open_calls.into_iter().map(|function| function as usize).collect(),
    }
}

fn collect_focus(nodes: Vec<Node>, in_focus: &[bool], found: &mut Vec<Node>) {
    for node in nodes {
        if in_focus[node.function] {
            found.push(node);
        } else {
            collect_focus(node.children, in_focus, found);
        }
    }
}

fn add_times(nodes: &[Node], functions: &mut [(bool, Function)], open_frames: &mut [u32]) {
    for node in nodes {
        let function = &mut functions[node.function].1;
        add_saturating(&mut function.self_ns, node.totals.self_ns);
        function.is_go |= node.totals.is_go;
        function.own.add(&node.own);
        if open_frames[node.function] == 0 {
            function.waits.add(&node.waits);
            function.counts.add(&node.counts);
            add_saturating(&mut function.total_ns, node.totals.total_ns);
            function
                .cost_ns
                .iter_mut()
                .for_each(|cost_ns| add_saturating(cost_ns, node.totals.cost_ns));
            add_saturating(&mut function.off_cpu_ns, node.totals.off_cpu_ns);
        }
        open_frames[node.function] += 1;
        add_times(&node.children, functions, open_frames);
        open_frames[node.function] -= 1;
    }
}

/// Sorts the reported functions, and tells where each one went.
fn rank(functions: Vec<(bool, Function)>) -> (Vec<Function>, Vec<usize>) {
    let mut new_index = vec![0; functions.len()];
    let mut reported: Vec<(usize, Function)> = functions
        .into_iter()
        .enumerate()
        .filter_map(|(index, (is_reported, function))| is_reported.then_some((index, function)))
        .collect();
    reported.sort_by(|(_, a), (_, b)| {
        (b.total_ns, &a.name, &a.module).cmp(&(a.total_ns, &b.name, &b.module))
    });
    for (new, (old, _)) in reported.iter().enumerate() {
        new_index[*old] = new;
    }
    (reported.into_iter().map(|(_, function)| function).collect(), new_index)
}

fn renumber(nodes: &mut [Node], new_index: &[usize]) {
    for node in nodes {
        node.function = new_index[node.function];
        renumber(&mut node.children, new_index);
    }
}
