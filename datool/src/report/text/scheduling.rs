//! Where each thread's time went, and where the waiting ones were left.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use crate::{
    analysis::{Peer, Profile, Scheduling, Thread, Wait},
    report::{
        groups::{Group, label},
        table::Table,
        words::{self, count, counted, duration, duration_or_blank, printable},
    },
};

pub(super) fn write(
    profile: &Profile,
    groups: &[Group<'_>],
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut table = Table::new(
        &[
            "ON-CPU",
            "OFF-CPU",
            "ASLEEP",
            "BLOCKED",
            "RUNQUEUE",
            "UNKNOWN",
            "SWITCHES",
            "MIGRATIONS",
            "BY CPU",
        ],
        "THREAD",
    );
    let mut queue = Table::new(&["WAITS", "MEAN", "P50", "P95", "P99", "MAX"], "THREAD");

    let mut waiting = Table::new(&[], "THREAD AND PLACE");
    for Group { threads, sched, .. } in groups {
        if sched.total_ns() > 0 {
            let times = [sched.on_cpu_ns, sched.off_cpu_ns()].map(duration).into_iter();
            let parts =
                Wait::ALL.map(|wait| sched.waits.ns(wait)).into_iter().chain([sched.unknown_ns]);
            let moves = [count(sched.switches), count(sched.migrations), by_cpu(sched)];
            table.row(times.chain(parts.map(duration_or_blank)).chain(moves), label(threads));
        }
        if let Some(latency) = sched.runqueue.clone().latency() {
            let [_, mean, p50, _, p95, p99, _, max] = latency.columns_ns().map(duration);
            queue.row([count(latency.calls), mean, p50, p95, p99, max], label(threads));
            for (verb, peers) in [("woken", &sched.woken_by), ("preempted", &sched.preempted_by)] {
                if !peers.is_empty() {
                    queue.row([], format!("  {verb} by {}", most_frequent(peers, profile)));
                }
            }
        }
        let mut places: BTreeMap<String, Vec<&Thread>> = BTreeMap::new();
        for thread in threads {
            if let Some(place) = place(thread, names) {
                places.entry(place).or_default().push(thread);
            }
        }
        for (place, threads) in places {
            waiting.row([], format!("{}: {place}", label(&threads)));
        }
    }
    table.write("Scheduling", out)?;
    if let unseen @ 1.. = groups.iter().map(|group| group.sched.unseen_wakeups).sum() {
        writeln!(
            out,
            "Not seen: {}. The wait for a CPU after one counts as asleep or blocked",
            counted(unseen, "wake-up")
        )?;
    }
    queue.write("Waits for a CPU", out)?;

    waiting.write("Waiting when the trace ended", out)
}

/// Each with a name and an id that can be looked up.
fn most_frequent(peers: &BTreeMap<Peer, u64>, profile: &Profile) -> String {
    const SHOWN: usize = 3;
    let mut peers: Vec<(&Peer, &u64)> = peers.iter().collect();
    peers.sort_by_key(|(peer, times)| (**peer == Peer::Others, Reverse(**times)));
    let (first, rest) = peers.split_at(if peers.len() > SHOWN + 1 { SHOWN } else { peers.len() });
    let named = first.iter().map(|(peer, times)| (words::peer(**peer, profile), **times));
    let others =
        (!rest.is_empty()).then(|| ("others".into(), rest.iter().map(|(_, times)| **times).sum()));
    let parts = named.chain(others).map(|(peer, times)| format!("{peer} ×{}", count(times)));
    parts.collect::<Vec<_>>().join(", ")
}

/// The busiest CPUs, each with its share.
fn by_cpu(sched: &Scheduling) -> String {
    const SHOWN: usize = 4;
    let mut cpus: Vec<(&u32, &u64)> = sched.ns_by_cpu.iter().collect();
    cpus.sort_by_key(|(_, ns)| Reverse(**ns));
    let share = |(cpu, ns): &(&u32, &u64)| {
        format!("{cpu}:{:.0}%", **ns as f64 * 100.0 / sched.on_cpu_ns as f64)
    };
    let more = (cpus.len() > SHOWN).then(|| format!("+{}", cpus.len() - SHOWN));
    cpus.iter().take(SHOWN).map(share).chain(more).collect::<Vec<_>>().join(" ")
}

/// Where a thread waits, if it sent nothing or is inside a traced call.
fn place(thread: &Thread, names: &[String]) -> Option<String> {
    let end = thread.at_end.as_ref().filter(|_| thread.silent || !thread.open_calls.is_empty())?;
    let mut place = String::from(match end.state {
        'R' => return None,
        'D' => "blocked",
        'T' | 't' => "stopped",
        _ => "asleep",
    });
    if thread.silent {
        place += " for the whole trace";
    }
    let innermost = &thread.open_calls[thread.open_calls.len().saturating_sub(8)..];
    let mut path: Vec<String> = innermost.iter().map(|index| names[*index].clone()).collect();
    for name in [&end.syscall, &end.wait_channel].into_iter().flatten().map(|name| printable(name))
    {
        if !path.iter().any(|call| *call == name || call.contains(&format!("{name} ["))) {
            path.push(name);
        }
    }
    Some(if path.is_empty() { place } else { format!("{place} in {}", path.join(" > ")) })
}
