//! The counters: for each function, and for the whole run.

use std::io::{self, Write};

use crate::{
    analysis::{Counts, Profile},
    report::{
        table::Table,
        words::{count, printable},
    },
};

pub(super) fn write(profile: &Profile, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    if profile.counters.is_empty() {
        return Ok(());
    }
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
    for (counter, name) in counters.into_iter().enumerate() {
        let total = profile.whole.counts.get(counter);
        let rate =
            if on_cpu_s > 0.0 { count((total as f64 / on_cpu_s) as u64) } else { String::new() };
        whole.row([count(total), rate], name);
    }
    if profile.ipc(&profile.whole.counts).is_some() {
        whole.row([ipc(&profile.whole.counts)], "instructions per cycle".into());
    }
    whole.write("Counters of the whole run", out)
}
