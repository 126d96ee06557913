//! The counters: for each function, and for the whole run.

use std::io::{self, Write};

use crate::{
    analysis::{Counts, Profile},
    event::SocketCount,
    report::{
        table::Table,
        words::{count, printable},
    },
};

pub(super) fn write(profile: &Profile, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    if !profile.counters.is_empty() {
        of_threads(profile, names, out)?;
    }
    if !profile.socket_counts.is_empty() {
        of_sockets(profile, out)?;
    }
    Ok(())
}

fn with_unit(name: &str, unit: Option<&String>) -> String {
    printable(&unit.map_or(name.into(), |unit| format!("{name} ({unit})")))
}

fn of_sockets(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let shown =
        |amount: f64| if amount < 1000.0 { format!("{amount:.3}") } else { count(amount as u64) };
    let mut table = Table::new(&["AMOUNT", "PER SECOND"], "COUNTER");
    for SocketCount { name, amount, unit } in &profile.socket_counts {
        let rate = amount * 1e9 / profile.duration_ns.max(1) as f64;
        table.row([shown(*amount), shown(rate)], with_unit(name, unit.as_ref()));
    }
    table.write("Counters of whole sockets, for all programs together", out)
}

fn of_threads(profile: &Profile, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    let ipc =
        |counts: &Counts| profile.ipc(counts).map(|ipc| format!("{ipc:.2}")).unwrap_or_default();
    let counters: Vec<String> = profile.counters.iter().map(|name| printable(name)).collect();
    let upper: Vec<String> = counters.iter().map(|name| name.to_uppercase()).collect();
    let headings: Vec<&str> = upper.iter().flat_map(|name| [name, "SELF"]).chain(["IPC"]).collect();
    let mut table = Table::new(&headings, "FUNCTION");
    for (function, name) in
        profile.functions.iter().zip(names).filter(|(function, _)| function.is_called())
    {
        let pairs = (0..counters.len())
            .flat_map(|counter| [function.counts.get(counter), function.own.counts.get(counter)]);
        table.row(pairs.map(count).chain([ipc(&function.counts)]), name.clone());
    }
    table.write("Counters", out)?;

    let on_cpu_s = profile.on_cpu_s();
    let mut whole = Table::new(&["COUNT", "PER SECOND ON A CPU"], "COUNTER");
    for (counter, name) in profile.counters.iter().enumerate() {
        let total = profile.whole.counts.get(counter);
        let rate =
            if on_cpu_s > 0.0 { count((total as f64 / on_cpu_s) as u64) } else { String::new() };
        whole.row([count(total), rate], with_unit(name, profile.counter_units.get(name)));
    }
    if profile.ipc(&profile.whole.counts).is_some() {
        whole.row([ipc(&profile.whole.counts)], "instructions per cycle".into());
    }
    whole.write("Counters of the whole run", out)
}
