//! da-tool's terminal tree and its four result files, byte for byte but for the order.
//!
//! Its "pid" is a thread id, its times are whole microseconds, and time off the CPU is a call of
//! `sched_switch`. The trailing commas and the spelling `vaild` are its own.

mod delays;
mod sched;
mod tree;

use std::io::{self, Write};

use super::{Format, View, words::cell};
use crate::analysis::{Legacy, Profile, Thread, Wait};

pub(crate) const FILE_NAMES: [&str; 4] =
    ["func_delay_stack", "summary_delay.csv", "process_sched_info", "summary_sched.csv"];

/// What da-tool prints.
pub(super) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "analysis start...\nanalysis resolve...\ntrace delay :{}",
        microseconds(profile.duration_ns)
    )?;
    writeln!(out, "Display the function delay of each pid ")?;
    for (thread, legacy) in threads(profile, &view.tids) {
        tree::Root::new(profile, thread, legacy).write_tree(view.depth, out)?;
    }
    writeln!(out, "\nanalysis finish")
}

/// One of [`FILE_NAMES`].
pub(crate) fn write_file(
    profile: &Profile,
    view: &View,
    name: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let layout =
        if view.format == Format::DaToolV2 { sched::Layout::V2 } else { sched::Layout::V1 };
    let switching = threads(profile, &[]).filter(|(_, legacy)| !legacy.switches.is_empty());
    let mut chosen = threads(profile, &view.tids);
    match name {
        "func_delay_stack" => chosen.try_for_each(|(thread, legacy)| {
            tree::Root::new(profile, thread, legacy).write_stacks(out)
        }),
        "summary_delay.csv" => delays::write(profile, chosen, out),
        "process_sched_info" => sched::write_intervals(switching, layout, out),
        _ => sched::write_summary(switching, layout, out),
    }
}

/// The calls that the figures leave out, and the local delays that may be too long.
pub(super) fn caveats(profile: &Profile) -> Vec<String> {
    let mut caveats = Vec::new();
    for (index, function) in
        profile.functions.iter().enumerate().filter(|(_, function)| !function.incomplete.is_empty())
    {
        let reasons: Vec<String> = function
            .incomplete
            .iter()
            .map(|(reason, count)| format!("{count} {}", reason.text()))
            .collect();
        caveats.push(format!(
            "calls of {} that are not counted: {}",
            name(profile, Some(index)),
            reasons.join(", ")
        ));
    }
    let uncertain = profile
        .functions
        .iter()
        .enumerate()
        .filter(|(_, function)| function.own.waits.ns(Wait::Unknown) > 0);
    let names: Vec<String> = uncertain.map(|(index, _)| name(profile, Some(index))).collect();
    if !names.is_empty() {
        caveats.push(format!(
            "the local delay of {} is uncertain: it may include waiting",
            names.join(", ")
        ));
    }
    caveats
}

/// All but the idle tasks and those that sent nothing; only `tids`, unless that is empty.
fn threads<'a>(
    profile: &'a Profile,
    tids: &'a [u32],
) -> impl Iterator<Item = (&'a Thread, &'a Legacy)> {
    let is_shown = |thread: &&Thread| {
        thread.tid != 0 && !thread.silent && (tids.is_empty() || tids.contains(&thread.tid))
    };
    profile
        .threads
        .iter()
        .filter(is_shown)
        .filter_map(|thread| Some((thread, thread.legacy.as_ref()?)))
}

/// `None` is waiting. The files have no quoting, so their separators cannot stay in a name.
fn name(profile: &Profile, function: Option<usize>) -> String {
    let Some(function) = function.map(|index| &profile.functions[index]) else {
        return "sched_switch".into();
    };
    cell(function.legacy_name.as_ref().unwrap_or(&function.name)).replace([',', ';', ' ', '"'], "_")
}

fn microseconds(ns: u64) -> u64 {
    ns / 1000
}

/// Zero if there is nothing to divide by.
fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.3}%", ratio(part, whole) * 100.0)
}
