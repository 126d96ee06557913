//! Where the samples found the CPU: over all, by stack, and in each traced function's self time.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use crate::{
    analysis::{Detail, Profile},
    event::Symbol,
    report::{
        style::KERNEL,
        table::Table,
        words::{count, percent, printable},
    },
};

const SHOWN_SYMBOLS: usize = 20;
const SHOWN_IN_FUNCTION: usize = 5;
const SHOWN_STACKS: usize = 10;
const SHOWN_FRAMES: usize = 6;

pub(super) fn write(profile: &Profile, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    let Some(hz) = profile.sampling.hz else { return Ok(()) };
    if profile.whole.samples.is_empty() {
        return writeln!(out, "\nNo samples: the threads hardly ran");
    }
    let mut all = Table::new(&["SAMPLES", "SHARE"], "SYMBOL");
    for (figures, name) in leaves(profile, &profile.whole, SHOWN_SYMBOLS) {
        all.row(figures, name);
    }
    all.write(&format!("Samples at {hz} Hz"), out)?;
    stacks(profile).write("Hottest stacks", out)?;
    if let [whole, cut_short @ (1..)] = profile.whole_and_cut_samples() {
        let all = count(whole + cut_short);
        writeln!(
            out,
            "The stacks of {} of {all} samples were cut short, and lack their outer frames",
            count(cut_short)
        )?;
    }

    let mut inside = Table::new(&["SAMPLES", "SHARE"], "FUNCTION AND SYMBOL");
    for (function, name) in
        profile.functions.iter().zip(names).filter(|(function, _)| !function.own.samples.is_empty())
    {
        inside.row([count(function.own.samples.values().sum())], name.clone());
        let rows = leaves(profile, &function.own, SHOWN_IN_FUNCTION);
        let last = rows.len();
        for (number, (figures, name)) in (1..).zip(rows) {
            inside.row(figures, format!("{} {name}", if number == last { "└─" } else { "├─" }));
        }
    }
    inside.write("Samples in self time", out)
}

fn name(symbol: &Symbol) -> String {
    let (name, file) =
        (printable(&symbol.name), printable(symbol.module.rsplit('/').next().unwrap_or_default()));
    match symbol {
        Symbol { language: Some(_), .. } if !file.is_empty() => format!("{name} [{file}]"),
        Symbol { linker_name: None, .. } | Symbol { is_program: true, .. } => name,
        Symbol { is_kernel: true, .. } => format!("{KERNEL}{name} [{file}]{KERNEL:#}"),
        _ => format!("{name} [{file}]"),
    }
}

fn leaves(profile: &Profile, detail: &Detail, shown: usize) -> Vec<([String; 2], String)> {
    let (leaves, all) = (profile.sampling.by_leaf(&detail.samples), detail.samples.values().sum());
    let figures = |samples| [count(samples), percent(samples, all)];
    let (first, rest) = leaves.split_at(leaves.len().min(shown));
    let others = (!rest.is_empty()).then(|| {
        (figures(rest.iter().map(|(_, samples)| samples).sum()), format!("{} more", rest.len()))
    });
    first.iter().map(|(leaf, samples)| (figures(*samples), name(leaf))).chain(others).collect()
}

fn stacks(profile: &Profile) -> Table {
    let mut by_text: BTreeMap<String, u64> = BTreeMap::new();
    for (sample, samples) in &profile.whole.samples {
        let frames: Vec<String> = profile
            .sampling
            .shown_stack(*sample)
            .map(|symbol| printable(&symbol.name))
            .take(SHOWN_FRAMES + 1)
            .collect();
        if !frames.is_empty() {
            let more = if frames.len() > SHOWN_FRAMES { " < …" } else { "" };
            *by_text
                .entry(frames[..frames.len().min(SHOWN_FRAMES)].join(" < ") + more)
                .or_default() += samples;
        }
    }
    let mut stacks: Vec<_> = by_text.into_iter().collect();
    stacks.sort_by_key(|(_, samples)| Reverse(*samples));
    let (mut table, all) = (
        Table::new(&["SAMPLES", "SHARE"], "SYMBOL < CALLERS"),
        profile.whole.samples.values().sum(),
    );
    for (text, samples) in stacks.into_iter().take(SHOWN_STACKS) {
        table.row([count(samples), percent(samples, all)], text);
    }
    table
}
