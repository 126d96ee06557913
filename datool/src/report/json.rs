//! The JSON report. Its fields are a contract: add to them, and rename none.

use std::io::{self, Write};

use serde::Serialize as _;
use serde_json::{Map, Value, json, ser::Formatter};

use super::words::is_unprintable;
use crate::{
    analysis::{Function, Latency, Node, Profile, Thread},
    event::Context,
};

pub(super) const LATENCY_KEYS: [&str; 8] =
    ["min", "mean", "p50", "p80", "p95", "p99", "p999", "max"];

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

fn put(value: &Value, out: &mut dyn Write) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

/// The threads are written one by one, since all their trees at once could fill the memory.
pub(super) fn write(profile: &Profile, depth: usize, out: &mut dyn Write) -> io::Result<()> {
    let fields = [
        ("schema", json!(1)),
        ("origin", json!(profile.origin)),
        ("duration_ns", json!(profile.duration_ns)),
        (
            "events",
            json!({"received": profile.received, "lost": profile.lost, "missed": profile.missed}),
        ),
        ("compensated", json!(profile.is_compensated)),
        ("warnings", json!(profile.warnings)),
        ("functions", profile.functions.iter().map(function).collect()),
    ];
    for (index, (key, value)) in fields.iter().enumerate() {
        write!(out, "{}\"{key}\":", if index == 0 { "{" } else { "," })?;
        put(value, out)?;
    }
    out.write_all(b",\"threads\":[")?;
    for (index, found) in profile.threads.iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        put(&thread(profile, found, depth), out)?;
    }
    out.write_all(b"]}\n")
}

fn latency(latency: Option<Latency>) -> Value {
    let Some(latency) = latency else { return Value::Null };
    let figures = LATENCY_KEYS.into_iter().zip(latency.columns_ns().map(Value::from));
    figures.chain([("exact", latency.exact.into())]).collect()
}

fn function(function: &Function) -> Value {
    let class = |class| json!({"calls": Latency::calls_of(class), "latency_ns": latency(class)});
    let reasons: Map<_, _> = function
        .incomplete
        .iter()
        .map(|(reason, count)| (reason.text().into(), json!(count)))
        .collect();
    json!({
        "name": function.name,
        "module": function.module,
        "kind": function.kind,
        "calls": function.calls(),
        "incomplete": function.incomplete_calls(),
        "incomplete_reasons": reasons,
        "tail_jumps": function.tail_jumps,
        "total_ns": function.total_ns,
        "self_ns": function.self_ns,
        "tracing_cost_ns": function.cost_ns,
        "detached_at_ns": function.detached_at_ns,
        "off_cpu_ns": function.off_cpu_ns,
        "return_rule": function.return_rule.name(),
        "latency_ns": latency(function.all),
        "ok": class(function.ok),
        "failed": class(function.failed),
    })
}

fn thread(profile: &Profile, thread: &Thread, depth: usize) -> Value {
    let sched = &thread.sched;
    let cpus: Vec<_> =
        sched.ns_by_cpu.iter().map(|(cpu, ns)| json!({"cpu": cpu, "on_cpu_ns": ns})).collect();
    let open_calls: Vec<_> =
        thread.open_calls.iter().map(|index| &profile.functions[*index].name).collect();
    let at_end = thread.at_end.as_ref().map(|end| {
        json!({"state": end.state, "wait_channel": end.wait_channel, "syscall": end.syscall, "open_calls": open_calls})
    });
    let mut fields = json!({
        "pid": thread.pid,
        "tid": thread.tid,
        "comm": thread.comm,
        "span_ns": sched.span_ns(),
        "sched": {
            "on_cpu_ns": sched.on_cpu_ns,
            "off_cpu_ns": sched.off_cpu_ns,
            "unknown_ns": sched.unknown_ns,
            "switches": sched.switches,
            "migrations": sched.migrations,
            "cpus": cpus,
        },
        "silent": thread.silent,
        "at_end": at_end,
    });
    fields["tree"] = tree(profile, &thread.tree, depth);
    fields
}

/// Subtrees are moved in afterwards, because `json!` would copy them at every level.
fn tree(profile: &Profile, nodes: &[Node], depth: usize) -> Value {
    let node = |node: &Node| {
        let (function, totals) = (&profile.functions[node.function], &node.totals);
        let mut fields = json!({
            "name": function.name,
            "module": function.module,
            "kind": function.kind,
            "context": match node.context {
                Context::Task => "task",
                Context::SoftIrq => "softirq",
                Context::HardIrq => "hardirq",
            },
            "calls": totals.calls,
            "incomplete": totals.incomplete,
            "incomplete_ns": totals.incomplete_ns,
            "total_ns": totals.total_ns,
            "self_ns": totals.self_ns,
            "off_cpu_ns": totals.off_cpu_ns,
            "tracing_cost_ns": function.cost_ns.map(|_| totals.cost_ns),
            "uncertain": totals.uncertain,
        });
        fields["children"] = tree(profile, &node.children, depth - 1);
        fields
    };
    nodes.iter().filter(|_| depth > 0).map(node).collect()
}
