//! Says what a profile's figures leave out, or cannot vouch for.

use super::tree::MAX_TREE_DEPTH;
use crate::{
    analysis::{Function, Options, Profile, Reason, Wait, pairing::spans::MAX_OPEN_SPANS},
    event::{FunctionKind, Method},
    phrases::{
        about_tables::{DEAR_PROBES, FEW_SAMPLES, INCOMPLETE, PARTLY_PROBED, STRAY_CALLS},
        some_of,
    },
};

pub(in crate::analysis) fn warn(profile: &mut Profile, folded_calls: u64, untraced_forks: u64) {
    let Profile { warnings, functions, lost, missed, .. } = profile;
    if *lost > 0 {
        warnings.push(format!(
            "{lost} events were lost, so counts and totals are too low; \
             trace fewer functions, or with a larger --buffer-size"
        ));
    }
    if let Some(missed @ 1..) = missed {
        warnings
            .push(format!("the kernel skipped {missed} probe hits, so some counts are too low"));
    }
    for function in functions.iter().filter(|function| function.method == Method::Kprobe) {
        // A missed return shows only at the thread's next event, which may be its exit.
        let reasons = [Reason::ReturnMissed, Reason::ThreadExited];
        let count: u64 = reasons.iter().filter_map(|reason| function.incomplete.get(reason)).sum();
        if count > 0 {
            warnings.push(format!(
                "{count} returns of {} were missed: unless it ends its thread, more threads were \
                 in it than a kretprobe has slots; --kernel-probes fentry has no such limit",
                function.name
            ));
        }
    }
    // A wait for work is often the call that is open at the end, and is no news.
    let hides_its_longest = |function: &&Function| {
        let max_ns = function.all.map_or(u64::MAX, |all| all.max_ns);
        function.kind != FunctionKind::Syscall
            && function.longest_incomplete_ns().is_some_and(|ns| ns / 2 > max_ns)
    };
    let hiding: Vec<&Function> = functions.iter().filter(hides_its_longest).collect();
    if !hiding.is_empty() {
        warnings.push(format!(
            "the longest call of {} {INCOMPLETE}; \
             `datool report --slowest 5` shows it",
            some_names(&hiding)
        ));
    }
    let jumping: Vec<&Function> =
        functions.iter().filter(|function| function.tail_jumps > 0).collect();
    if !jumping.is_empty() {
        warnings.push(format!(
            "{} calls of {} end by jumping into code without probes, \
             and are timed only up to the jump",
            jumping.iter().map(|function| function.tail_jumps).sum::<u64>(),
            some_names(&jumping),
        ));
    }
    if folded_calls > 0 {
        warnings.push(format!(
            "{folded_calls} calls were nested more than {MAX_TREE_DEPTH} deep; \
             the tree shows them side by side at that depth"
        ));
    }
    let mut user_functions =
        functions.iter().filter(|function| function.kind == FunctionKind::User).peekable();
    let only_children_worked =
        user_functions.peek().is_some() && user_functions.all(|function| function.calls() == 0);
    if untraced_forks > 0 && (only_children_worked || is_waiting_for_children(functions)) {
        warnings.push(format!(
            "the target started {untraced_forks} processes that were not traced; \
             if they do the work, add --follow-forks"
        ));
    }
}

/// A span whose ends seldom meet is most likely matched by the wrong value.
pub(in crate::analysis) fn warn_of_spans(profile: &mut Profile) {
    const NOTABLE_CALLS: u64 = 10;
    for span in profile.functions.iter().filter(|function| function.kind == FunctionKind::Span) {
        let (name, count) =
            (&span.name, |reason| span.incomplete.get(&reason).copied().unwrap_or(0));
        let unmatched =
            [Reason::EntryNotSeen, Reason::StillRunning, Reason::ThreadExited, Reason::NoKey]
                .map(count)
                .iter()
                .sum::<u64>();
        if !profile.rerun.options.tids.is_empty() {
            profile.warnings.push(format!(
                "the span {name} is left out, since it crosses threads; use --pid in place of --tid"
            ));
        } else if let again @ 1.. = count(Reason::NotEnded) {
            profile.warnings.push(format!(
                "the span {name} started again before its end {again} times, and is timed from its last start; \
                 if its first function is called several times for one request, choose another"
            ));
        } else if unmatched >= NOTABLE_CALLS && unmatched > span.calls() {
            profile.warnings.push(format!(
                "most starts and ends of the span {name} found no partner; check that both read the same value, and give an int as EXPR:int"
            ));
        }
        if let dropped @ 1.. = count(Reason::TooManyOpen) {
            profile.warnings.push(format!(
                "{dropped} requests of the span {name} were given up, since more than {MAX_OPEN_SPANS} were open; they may be its slowest"
            ));
        }
    }
}

/// An empty report must not pass for a trace in which nothing happened.
pub(in crate::analysis) fn warn_of_focus(profile: &mut Profile) {
    if let Some(name) = &profile.rerun.options.under
        && !profile.functions.iter().any(Function::is_called)
    {
        profile.warnings.push(format!(
            "no call of {name} was seen, so nothing is under it; one that began before the trace \
             shows only if it returns, and only under --returns sites"
        ));
    }
}

pub(in crate::analysis) fn warn_of_rounds(profile: &mut Profile) {
    let part = |function: &Function| {
        let ns = profile.observed_ns(function).filter(|ns| *ns < profile.duration_ns / 20 * 19)?;
        Some(format!("{} ({:.1} s)", function.name, ns as f64 / 1e9))
    };
    let parts = some_of(profile.functions.iter().filter(|it| it.is_called()).filter_map(part), 6);
    profile.warnings.extend((!parts.is_empty()).then(|| {
        format!(
            "some functions {PARTLY_PROBED}, so their counts and totals cover only that: {parts}"
        )
    }));
}

fn is_waiting_for_children(functions: &[Function]) -> bool {
    functions.first().is_some_and(|heaviest| {
        heaviest.kind == FunctionKind::Syscall && heaviest.name.starts_with("wait")
    })
}

fn some_names(functions: &[&Function]) -> String {
    some_of(functions.iter().map(|function| &function.name), 6)
}

/// The kernel throttles a clock that is too fast, and takes it from a set-user-id program.
pub(in crate::analysis) fn warn_of_samples(profile: &mut Profile) {
    const NOTABLE_SAMPLES: f64 = 50.0;
    let Options { under, sample_module, .. } = &profile.rerun.options;
    let Some(hz) = profile.sampling.hz.filter(|_| under.is_none() && sample_module.is_none())
    else {
        return;
    };
    let (taken, due) =
        (profile.whole.samples.values().sum::<u64>(), profile.on_cpu_s() * f64::from(hz));
    if due >= NOTABLE_SAMPLES && (taken as f64) < due * 0.75 {
        profile.warnings.push(format!(
            "only {taken} of about {due:.0} {FEW_SAMPLES}: the kernel may limit the rate, \
             or threads may end before their first sample"
        ));
    }
}

pub(in crate::analysis) fn warn_of_cost(profile: &mut Profile, stray_helper_calls: u64) {
    /// With fewer calls it is no surprise, and of no weight.
    const NOTABLE_CALLS: u64 = 100;
    let Profile { warnings, functions, is_compensated, .. } = profile;
    for function in functions.iter() {
        if let Some(ns) = function.detached_at_ns {
            warnings.push(format!(
                "{} was detached {:.2} s into the trace, to keep within --max-overhead; \
                 from then on its time counts as its callers' own",
                function.name,
                ns as f64 / 1e9
            ));
        }
    }
    let is_dominated = |function: &&Function| {
        let Some(latency) = function.all.filter(|latency| latency.calls >= NOTABLE_CALLS) else {
            return false;
        };
        let all_cost_ns = function.cost_ns.unwrap_or(0);
        let work_ns =
            |ns: u64, cost_ns| ns.saturating_sub(if *is_compensated { 0 } else { cost_ns });
        // The median, because one preemption would outweigh thousands of short calls. But if the
        // other calls wait or work for long, those times say a lot.
        let cost_ns = all_cost_ns / latency.calls;
        let busy_ns = function.total_ns.saturating_sub(function.waits.ns(Wait::Runqueue));
        let waits_ns = function.off_cpu_ns.saturating_sub(function.waits.ns(Wait::Runqueue));
        cost_ns > work_ns(latency.p50_ns, cost_ns)
            && all_cost_ns > waits_ns.max(work_ns(busy_ns, all_cost_ns) / 3)
    };
    let dominated: Vec<&Function> = functions.iter().filter(is_dominated).collect();
    if !dominated.is_empty() {
        warnings.push(format!(
            "{DEAR_PROBES} in {}, so those times say little; \
             leave out the shortest functions with -x",
            some_names(&dominated)
        ));
    }
    if stray_helper_calls
        > functions.iter().map(Function::calls).sum::<u64>().max(100 * NOTABLE_CALLS)
    {
        warnings.push(format!(
            "{stray_helper_calls} {STRAY_CALLS}, because probed functions may \
             jump to them; probe fewer functions, or set --max-overhead"
        ));
    }
    if *is_compensated {
        warnings.push(
            "times of calls are an estimate, less the probes' measured cost: \
             cache effects are not removed, and the cost of exit probes drifts"
                .into(),
        );
        let unmeasured: Vec<&Function> =
            functions.iter().filter(|function| function.cost_ns.is_none()).collect();
        if !unmeasured.is_empty() {
            warnings.push(format!(
                "no cost was measured for {}, so none is taken out",
                some_names(&unmeasured)
            ));
        }
    }
}
