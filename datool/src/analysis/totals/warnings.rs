//! Says what a profile's figures leave out, or cannot vouch for.

use super::tree::MAX_TREE_DEPTH;
use crate::{
    analysis::{
        Apart, Function, Options, Profile, Reason, Wait,
        pairing::{requests::MAX_OPEN_TURNS, spans::MAX_OPEN_SPANS},
    },
    event::{FunctionKind, Level, Method},
    phrases::{
        about_tables::{
            COSTLY_PROBES, FEW_SAMPLES, IN_BURSTS, INCOMPLETE, PARTLY_PROBED, STRAY_CALLS,
        },
        some_of,
    },
};

/// The most functions that one warning names.
const SHOWN_NAMES: usize = 6;

/// Adds every warning that a finished profile calls for.
pub(super) fn add_all(profile: &mut Profile, oddities: Oddities) {
    warn_of_losses(profile);
    warn_of_missed_returns(profile);
    warn_of_long_incomplete_calls(profile);
    warn_of_tail_jumps(profile);
    warn_of_folded_calls(profile, oddities.folded_calls);
    warn_of_untraced_forks(profile, oddities.untraced_forks);
    warn_of_detached_functions(profile);
    warn_of_costly_probes(profile);
    warn_of_stray_calls(profile, oddities.stray_helper_calls);
    warn_of_compensation(profile);
    warn_of_samples(profile);
    warn_of_spans(profile);
    warn_of_requests(profile);
    warn_of_focus(profile);
    warn_of_rounds(profile);
    warn_of_bursts(profile);
}

/// The counts that only warnings mention, and that a profile therefore does not keep.
pub(super) struct Oddities {
    pub(super) folded_calls: u64,
    pub(super) untraced_forks: u64,
    pub(super) stray_helper_calls: u64,
}

fn warn_of_losses(profile: &mut Profile) {
    let Profile { warnings, lost, missed, .. } = profile;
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
}

fn warn_of_missed_returns(profile: &mut Profile) {
    let Profile { warnings, functions, .. } = profile;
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
}

/// Warns of functions with an incomplete call that lasted over twice as long as any complete one.
fn warn_of_long_incomplete_calls(profile: &mut Profile) {
    let Profile { warnings, functions, .. } = profile;
    // System calls are left out: the one that is open at the end is often just an idle wait.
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
}

fn warn_of_tail_jumps(profile: &mut Profile) {
    let Profile { warnings, functions, .. } = profile;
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
}

fn warn_of_folded_calls(profile: &mut Profile, folded_calls: u64) {
    if folded_calls > 0 {
        profile.warnings.push(format!(
            "{folded_calls} calls were nested more than {MAX_TREE_DEPTH} deep; \
             the tree shows them side by side at that depth"
        ));
    }
}

/// Warns of untraced children only if the traced processes seem to have left the work to them.
fn warn_of_untraced_forks(profile: &mut Profile, untraced_forks: u64) {
    let Profile { warnings, functions, .. } = profile;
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

/// Warns of spans whose starts and ends did not pair up. If they seldom meet, the span is most
/// likely matched by the wrong value.
fn warn_of_spans(profile: &mut Profile) {
    const NOTABLE_CALLS: u64 = 10;
    for span in profile.functions.iter().filter(|function| function.kind == FunctionKind::Span) {
        let name = &span.name;
        let count = |reason| span.incomplete.get(&reason).copied().unwrap_or(0);
        let without_partner =
            [Reason::EntryNotSeen, Reason::StillRunning, Reason::ThreadExited, Reason::NoKey];
        let unmatched: u64 = without_partner.into_iter().map(count).sum();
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
                "{dropped} instances of the span {name} were given up, since more than {MAX_OPEN_SPANS} were open; they may be its slowest"
            ));
        }
    }
}

/// Warns of the requests that are in no figure.
fn warn_of_requests(profile: &mut Profile) {
    let Profile { warnings, functions, rerun, .. } = profile;
    for listener in functions.iter().filter(|function| function.kind == FunctionKind::Request) {
        let name = &listener.name;
        if !rerun.options.tids.is_empty() {
            warnings.push(format!(
                "the {name} are left out, since they cross threads; use --pid in place of --tid"
            ));
        }
        for (apart, turns) in listener.apart.iter().filter(|(apart, _)| apart.hides_requests()) {
            if *turns > listener.calls() / 100 {
                warnings.push(format!(
                    "the {name} lack {turns} turns of their connections, which were {}; to time those, trace the function that serves one",
                    apart.text()
                ));
            }
        }
        if let Some(attempts) = listener.apart.get(&Apart::Dropped) {
            warnings.push(format!(
                "the kernel dropped {attempts} attempts to connect, since the accept queue was full; their clients waited a second or more, and the {name} lack that time; raise the server's backlog"
            ));
        }
        if let Some(dropped) = listener.incomplete.get(&Reason::TooManyOpen) {
            warnings.push(format!(
                "{dropped} {name} were given up, since more than {MAX_OPEN_TURNS} were open; they may be the slowest"
            ));
        }
    }
}

/// Warns if `--under` names a function that was not called, since the empty report must not pass
/// for a trace in which nothing happened.
fn warn_of_focus(profile: &mut Profile) {
    if let Some(name) = &profile.rerun.options.under
        && !profile.functions.iter().any(Function::is_called)
    {
        profile.warnings.push(format!(
            "no call of {name} was seen, so nothing is under it; one that began before the trace \
             shows only if it returns, and only under --returns sites"
        ));
    }
}

/// Warns of functions that a search probed for less than 95% of the trace.
fn warn_of_rounds(profile: &mut Profile) {
    let describe_if_partly_probed = |function: &Function| {
        let ns = profile.observed_ns(function).filter(|ns| *ns < profile.duration_ns / 20 * 19)?;
        Some(format!("{} ({:.1} s)", function.name, ns as f64 / 1e9))
    };
    let called = profile
        .functions
        .iter()
        .filter(|function| function.is_called() && function.kind != FunctionKind::Request);
    let parts = some_of(called.filter_map(describe_if_partly_probed), SHOWN_NAMES);
    if !parts.is_empty() {
        profile.warnings.push(format!(
            "some functions {PARTLY_PROBED}, so their counts and totals cover only that: {parts}"
        ));
    }
}

fn warn_of_bursts(profile: &mut Profile) {
    let [timed_s, full_s] =
        [Level::Counts, Level::Full].map(|level| profile.ns_at_or_above(level) as f64 / 1e9);
    if !profile.coverage.levels().is_empty() {
        profile.warnings.push(format!(
            "{IN_BURSTS} timed requests for {timed_s:.1} s and saw what their threads did for only {full_s:.1} s; \
             samples, waits, paths and labels are from that time, and between those bursts only the slow requests \
             were recorded one by one; for more, raise --max-overhead"
        ));
    }
}

fn is_waiting_for_children(functions: &[Function]) -> bool {
    functions.first().is_some_and(|heaviest| {
        heaviest.kind == FunctionKind::Syscall && heaviest.name.starts_with("wait")
    })
}

fn some_names(functions: &[&Function]) -> String {
    some_of(functions.iter().map(|function| &function.name), SHOWN_NAMES)
}

/// Warns if far fewer samples arrived than the time on the CPU calls for. The kernel throttles a
/// sampling clock that is too fast, and takes it away from a set-user-id program.
fn warn_of_samples(profile: &mut Profile) {
    const NOTABLE_SAMPLES: f64 = 50.0;
    let Options { under, sample_module, .. } = &profile.rerun.options;
    let Some(hz) = profile.sampling.hz.filter(|_| under.is_none() && sample_module.is_none())
    else {
        return;
    };
    let taken: u64 = profile.whole.samples.values().sum();
    let due = profile.on_cpu_s() * f64::from(hz);
    if due >= NOTABLE_SAMPLES && (taken as f64) < due * 0.75 {
        profile.warnings.push(format!(
            "only {taken} of about {due:.0} {FEW_SAMPLES}: the kernel may limit the rate, \
             or threads may end before their first sample"
        ));
    }
}

fn warn_of_detached_functions(profile: &mut Profile) {
    let Profile { warnings, functions, .. } = profile;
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
}

/// Whether the probes cost more than the function's own work, so that its times say little.
fn is_dominated_by_probes(function: &Function, is_compensated: bool) -> bool {
    /// With fewer calls, a high cost is no surprise and of no weight.
    const NOTABLE_CALLS: u64 = 100;
    let Some(latency) = function.all.filter(|latency| latency.calls >= NOTABLE_CALLS) else {
        return false;
    };
    let work_ns = |ns: u64, cost_ns| if is_compensated { ns } else { ns.saturating_sub(cost_ns) };
    let all_cost_ns = function.cost_ns.unwrap_or(0);

    // The cost is set against the median, because one preemption would outweigh thousands of short calls.
    let call_cost_ns = all_cost_ns / latency.calls;
    let dominates_median = call_cost_ns > work_ns(latency.p50_ns, call_cost_ns);

    // But if the other calls wait or work for long, their times still say a lot.
    let runqueue_ns = function.waits.ns(Wait::Runqueue);
    let busy_ns = function.total_ns.saturating_sub(runqueue_ns);
    let waits_ns = function.off_cpu_ns.saturating_sub(runqueue_ns);
    dominates_median && all_cost_ns > waits_ns.max(work_ns(busy_ns, all_cost_ns) / 3)
}

fn warn_of_costly_probes(profile: &mut Profile) {
    let Profile { warnings, functions, is_compensated, .. } = profile;
    let dominated: Vec<&Function> = functions
        .iter()
        .filter(|function| is_dominated_by_probes(function, *is_compensated))
        .collect();
    if !dominated.is_empty() {
        warnings.push(format!(
            "{COSTLY_PROBES} in {}, so those times say little; \
             leave out the shortest functions with -x",
            some_names(&dominated)
        ));
    }
}

/// Warns if the probes that only follow tail calls were hit by more calls than the trace reports.
fn warn_of_stray_calls(profile: &mut Profile, stray_helper_calls: u64) {
    const NOTABLE_CALLS: u64 = 10_000;
    let reported_calls: u64 = profile.functions.iter().map(Function::calls).sum();
    if stray_helper_calls > reported_calls.max(NOTABLE_CALLS) {
        profile.warnings.push(format!(
            "{stray_helper_calls} {STRAY_CALLS}, because probed functions may \
             jump to them; probe fewer functions, or set --max-overhead"
        ));
    }
}

fn warn_of_compensation(profile: &mut Profile) {
    let Profile { warnings, functions, is_compensated, .. } = profile;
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
