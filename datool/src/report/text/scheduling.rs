//! Where each thread's time went, and where the waiting ones were left.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use super::groups::{Group, label};
use crate::{
    analysis::{Scheduling, Thread},
    report::{
        table::Table,
        words::{count, duration, printable},
    },
};

pub(super) fn write(groups: &[Group<'_>], names: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut table =
        Table::new(&["ON-CPU", "OFF-CPU", "UNKNOWN", "SWITCHES", "MIGRATIONS", "BY CPU"], "THREAD");
    let mut waiting = Table::new(&[], "THREAD AND PLACE");
    for Group { threads, sched, .. } in groups {
        if sched.span_ns() > 0 {
            let unknown =
                if sched.unknown_ns > 0 { duration(sched.unknown_ns) } else { String::new() };
            let times = [duration(sched.on_cpu_ns), duration(sched.off_cpu_ns), unknown];
            table.row(
                times.into_iter().chain([
                    count(sched.switches),
                    count(sched.migrations),
                    by_cpu(sched),
                ]),
                label(threads),
            );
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
    waiting.write("Waiting when the trace ended", out)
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
