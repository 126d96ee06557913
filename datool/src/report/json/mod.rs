//! The JSON report. Its fields are a contract: add to them, and rename none.

mod requests;
mod stacks;
mod tail;
mod why;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use serde::Serialize as _;
use serde_json::{Map, Value, json, ser::Formatter};

use super::{
    Answers, deaths,
    words::{error_name, is_unprintable},
};
use crate::{
    analysis::{Counts, Detail, Function, Latency, Node, Peer, Profile, Thread, Wait, Waits},
    event::{Context, Death, FunctionKind, Level},
};

/// jq 1.6 reads 256 levels, of which a call takes three, and the rest of a report some more.
pub(super) const MAX_READABLE_DEPTH: usize = 80;

/// Escapes what JSON allows raw but a terminal would act on.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        fragment.chars().try_for_each(|character| match is_unprintable(character) {
            true => write!(out, "\\u{:04x}", u32::from(character)),
            false => out.write_all(character.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }
}

pub(super) fn put(value: &Value, out: &mut dyn Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

/// An object's fields and one more key, whose value and closing brace the caller writes.
fn put_open(object: &Value, last_key: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut text = Vec::new();
    put(object, &mut text)?;
    text.pop();
    out.write_all(&text)?;
    write!(out, ",\"{last_key}\":")
}

fn death(profile: &Profile, death: &Death) -> Value {
    json!({
        "pid": death.pid,
        "comm": death.comm,
        "signal": death.signal,
        "status": death.status,
        "at_ns": death.time_ns.saturating_sub(profile.begin_ns),
    })
}

/// Trees are written node by node, since one can be larger than the memory as JSON values.
pub(super) fn write(
    profile: &Profile,
    depth: usize,
    answers: &Answers,
    out: &mut dyn Write,
) -> io::Result<()> {
    let probe_samples =
        profile.whole.samples.iter().filter(|(sample, _)| profile.sampling.is_probe_cost(**sample));
    let level = |(time_ns, level): &(u64, Level)| json!({"at_ns": time_ns.saturating_sub(profile.begin_ns), "level": level});
    let mut fields = vec![
        ("schema", json!(1)),
        ("deaths", profile.deaths.iter().map(|it| death(profile, it)).collect()),
        ("origin", json!(profile.origin)),
        ("begin_ns", json!(profile.begin_ns)),
        ("duration_ns", json!(profile.duration_ns)),
        (
            "events",
            json!({"received": profile.received, "lost": profile.lost, "lost_calls": profile.lost_calls, "missed": profile.missed}),
        ),
        ("levels", profile.coverage.levels().iter().map(level).collect()),
        ("compensated", json!(profile.is_compensated)),
        ("warnings", json!([deaths::warnings(profile), profile.warnings.clone()].concat())),
        ("notes", json!(profile.remarks)),
        ("counters", counters(profile, &profile.whole.counts)),
        ("counter_units", json!(profile.counter_units)),
        ("socket_counters", json!(profile.socket_counts)),
        ("ipc", json!(profile.ipc(&profile.whole.counts))),
        ("sample_hz", json!(profile.sampling.hz)),
        ("samples", samples(profile, &profile.whole)),
        ("probe_samples", json!(probe_samples.map(|(_, count)| count).sum::<u64>())),
        ("functions", profile.functions.iter().map(|found| function(profile, found)).collect()),
    ];
    fields.extend(answers.why.as_ref().map(|answer| ("why", why::answer(profile, answer))));
    fields.extend(stacks::fields(profile));
    fields.extend(tail::fields(profile, answers));
    for (index, (key, value)) in fields.iter().enumerate() {
        write!(out, "{}\"{key}\":", if index == 0 { "{" } else { "," })?;
        put(value, out)?;
    }
    out.write_all(b",\"threads\":[")?;
    for (index, found) in profile.threads.iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        put_open(&thread(profile, found), "tree", out)?;
        write_tree(profile, &found.tree, depth, out)?;
    }
    out.write_all(b"]}\n")
}

pub(super) fn latency(latency: Option<Latency>) -> Value {
    let Some(latency) = latency else { return Value::Null };
    let figures = Latency::KEYS.into_iter().zip(latency.columns_ns().map(Value::from));
    figures.chain([("exact", latency.exact.into())]).collect()
}

fn counters(profile: &Profile, counts: &Counts) -> Value {
    profile.counters.iter().enumerate().map(|(counter, name)| (name, counts.get(counter))).collect()
}

fn samples(profile: &Profile, detail: &Detail) -> Value {
    let mut by_name: BTreeMap<&str, u64> = BTreeMap::new();
    for (sample, count) in &detail.samples {
        if let Some(leaf) = profile.sampling.leaf(*sample) {
            *by_name.entry(&leaf.name).or_default() += count;
        }
    }
    by_name.into_iter().collect()
}

fn with_waits(mut fields: Value, waits: &Waits) -> Value {
    for wait in Wait::OFF_CPU {
        fields[format!("{}_ns", wait.key())] = waits.ns(wait).into();
    }
    fields
}

fn peer(profile: &Profile, peer: Peer) -> Value {
    let (context, tid) = match peer {
        Peer::Thread(tid) => (Some(Context::Task), Some(tid)),
        Peer::Interrupt(context) => (Some(context), None),
        Peer::Others => (None, None),
    };
    json!({"context": context.map(Context::name), "tid": tid, "comm": tid.and_then(|tid| profile.peer_names.get(&tid))})
}

/// The most frequent first.
fn peers(profile: &Profile, peers: &BTreeMap<Peer, u64>) -> Value {
    let mut peers: Vec<_> = peers.iter().collect();
    peers.sort_by_key(|(_, count)| Reverse(**count));
    let counted = |(found, count): (&Peer, &u64)| {
        let mut fields = peer(profile, *found);
        fields["count"] = json!(count);
        fields
    };
    peers.into_iter().map(counted).collect()
}

fn function(profile: &Profile, function: &Function) -> Value {
    let class = |class| json!({"calls": Latency::calls_of(class), "latency_ns": latency(class)});
    let reasons: Map<_, _> = function
        .incomplete
        .iter()
        .map(|(reason, count)| (reason.text().into(), json!(count)))
        .collect();
    let errors: Value =
        function.errors.iter().map(|(number, count)| (error_name(*number), *count)).collect();
    let mut fields = json!({
        "name": function.name,
        "module": function.module,
        "kind": function.kind,
        "calls": function.calls(),
        "incomplete": function.incomplete_calls(),
        "incomplete_reasons": reasons,
        "longest_incomplete_ns": function.longest_incomplete_ns(),
        "unknown_ns": function.waits.ns(Wait::Unknown),
        "self_unknown_ns": function.own.waits.unknown_in(function.self_ns),
        "tail_jumps": function.tail_jumps,
        "total_ns": function.total_ns,
        "self_ns": function.self_ns,
        "tracing_cost_ns": function.cost_ns,
        "detached_at_ns": function.detached_at_ns,
        "observed_ns": profile.observed_ns(function),
        "off_cpu_ns": function.off_cpu_ns,
        "return_rule": function.return_rule.name(),
        "latency_ns": latency(function.all),
        "ok": class(function.ok),
        "failed": class(function.failed),
        "errors": errors,
        "counters": counters(profile, &function.counts),
        "self_counters": counters(profile, &function.own.counts),
        "ipc": profile.ipc(&function.counts),
        "samples": samples(profile, &function.own),
    });
    if function.kind == FunctionKind::Request {
        requests::add_to_row(&mut fields, function);
    }
    with_waits(fields, &function.waits)
}

fn thread(profile: &Profile, thread: &Thread) -> Value {
    let sched = &thread.sched;
    let cpus: Vec<_> =
        sched.ns_by_cpu.iter().map(|(cpu, ns)| json!({"cpu": cpu, "on_cpu_ns": ns})).collect();
    let open_calls: Vec<_> =
        thread.open_calls.iter().map(|index| &profile.functions[*index].name).collect();
    let at_end = thread.at_end.as_ref().map(|end| {
        json!({"state": end.state, "wait_channel": end.wait_channel, "syscall": end.syscall, "open_calls": open_calls})
    });
    let times = json!({
        "on_cpu_ns": sched.on_cpu_ns,
        "off_cpu_ns": sched.off_cpu_ns(),
        "unknown_ns": sched.unknown_ns,
        "switches": sched.switches,
        "migrations": sched.migrations,
        "cpus": cpus,
        "runqueue_latency_ns": latency(sched.runqueue.clone().latency()),
        "unseen_wakeups": sched.unseen_wakeups,
        "unseen_switch_ins": sched.unseen_switch_ins,
        "unseen_switch_outs": sched.unseen_switch_outs,
        "woken_by": peers(profile, &sched.woken_by),
        "preempted_by": peers(profile, &sched.preempted_by),
    });
    json!({
        "pid": thread.pid,
        "tid": thread.tid,
        "comm": thread.comm,
        "span_ns": sched.total_ns(),
        "sched": with_waits(times, &sched.waits),
        "silent": thread.silent,
        "at_end": at_end,
    })
}

/// Also closes the object that holds the nodes.
fn write_tree(
    profile: &Profile,
    nodes: &[Node],
    depth: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let fields = |node: &Node| {
        let (function, totals) = (&profile.functions[node.function], &node.totals);
        let mut fields = json!({
            "name": function.name,
            "module": function.module,
            "kind": function.kind,
            "context": node.context.name(),
            "calls": totals.calls,
            "incomplete": totals.incomplete,
            "incomplete_ns": totals.incomplete_ns,
            "total_ns": totals.total_ns,
            "self_ns": totals.self_ns,
            "off_cpu_ns": totals.off_cpu_ns,
            "tracing_cost_ns": function.cost_ns.map(|_| totals.cost_ns),
            "uncertain": totals.is_go || node.own.waits.ns(Wait::Unknown) > 0,
            "unknown_ns": node.waits.ns(Wait::Unknown),
        });

        if !profile.counters.is_empty() {
            fields["counters"] = counters(profile, &node.counts);
        }
        if profile.sampling.hz.is_some() {
            fields["samples"] = samples(profile, &node.own);
        }
        with_waits(fields, &node.waits)
    };
    out.write_all(b"[")?;
    for (index, node) in nodes.iter().filter(|_| depth > 0).enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        put_open(&fields(node), "children", out)?;
        write_tree(profile, &node.children, depth - 1, out)?;
    }
    out.write_all(b"]}")
}
