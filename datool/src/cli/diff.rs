//! `datool diff`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::{input::Input, output};
use crate::{
    analysis::{
        Function, Options,
        questions::difference::{FunctionChanges, Metric, difference},
    },
    phrases::some_of,
    report::{self, change_text},
    session::{Format, Pattern, parse_percent},
};

#[derive(Clone, Copy, ValueEnum)]
enum DiffFormat {
    /// For people
    Text,
    /// For programs (.json)
    Json,
    /// A differential flame graph (.svg)
    Flamegraph,
}

#[derive(Args)]
pub(super) struct Flags {
    /// The recording to compare with
    a: PathBuf,

    /// The recording whose changes are shown
    b: PathBuf,

    /// Exit with 1 if a function clearly grew by more than this, such as p99=10%. The metrics are
    /// calls, self, mean, p50, p80, p95, p99 and p999
    #[arg(long, value_name = "METRIC=PERCENT", value_delimiter = ',', value_parser = parse_limit)]
    fail_over: Vec<(Metric, f64)>,

    /// Also exit with 1 if --fail-over cannot judge a function, because only one trace has it
    #[arg(long, requires = "fail_over")]
    fail_missing: bool,

    /// Only these functions, in the table and for --fail-over: names or globs
    #[arg(long, value_name = "PATTERN")]
    function: Vec<String>,

    /// Take the probes' own cost out of the times of calls
    #[arg(long)]
    compensate: bool,

    /// The report's format [default: by the extension of its file, or text]
    #[arg(long)]
    format: Option<DiffFormat>,

    /// Write the report to this file; - for stdout
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

fn parse_limit(text: &str) -> Result<(Metric, f64), String> {
    let expected = || {
        format!("expected METRIC=PERCENT, with one of {}", Metric::ALL.map(Metric::name).join(", "))
    };
    let (metric, percent) = text.split_once('=').ok_or_else(expected)?;
    let is_zero = percent.trim_end_matches('%').parse() == Ok(0.0);
    Ok((
        Metric::from_str(metric.trim(), true).map_err(|_| expected())?,
        if is_zero { 0.0 } else { parse_percent(percent)? },
    ))
}

pub(super) fn run(flags: &Flags) -> Result<u8> {
    let path = output::file_of(flags.output.as_deref());
    output::check_not_among(path, &[&flags.a, &flags.b])?;
    let options = Options { compensate: flags.compensate, ..Options::default() };
    let (mut first, mut second) = (Input::open(&flags.a, None)?, Input::open(&flags.b, None)?);
    let profiles = [&first.analyse(&options)?, &second.analyse(&options)?];
    let mut rows =
        difference([&mut first.timeline(profiles[0]), &mut second.timeline(profiles[1])])?;
    let patterns = Pattern::parse_all(&flags.function);
    if let Some(unmatched) = patterns
        .iter()
        .find(|pattern| !rows.iter().any(|row| pattern.matches(&row.function().name)))
    {
        bail!(
            "no function that was called matches `{}`\nhelp: use a name from the report",
            unmatched.text()
        );
    }
    rows.retain(|row| {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(&row.function().name))
    });
    let known = [(Format::Json, DiffFormat::Json), (Format::Flamegraph, DiffFormat::Flamegraph)];
    match flags.format.or_else(|| output::format_of(path, &known)).unwrap_or(DiffFormat::Text) {
        DiffFormat::Text => {
            output::write_to(path, |out| report::write_difference_text(profiles, &rows, out))
        }
        DiffFormat::Json => {
            output::write_bytes_to(path, |out| report::write_difference_json(profiles, &rows, out))
        }
        DiffFormat::Flamegraph => {
            report::difference_warnings(profiles, &rows)
                .iter()
                .for_each(|warning| log::warn!("{warning}"));
            output::write_bytes_to(path, |out| report::write_differential(profiles, out))
        }
    }?;
    judge(&rows, flags)
}

/// Names each change that is over its limit, and returns the exit status.
fn judge(rows: &[FunctionChanges<'_>], flags: &Flags) -> Result<u8> {
    let limits = &flags.fail_over;
    if !limits.is_empty()
        && !rows.iter().any(|row| {
            row.sides.iter().all(|side| side.is_some_and(|function| function.calls() > 0))
        })
    {
        bail!(
            "no function has complete calls in both recordings, so --fail-over has nothing to judge\nhelp: trace the same functions in both"
        );
    }
    let is_in_one_trace = |row: &&FunctionChanges<'_>| {
        row.sides[0].is_none() || !row.sides[1].is_some_and(Function::is_called)
    };
    let unjudged = some_of(rows.iter().filter(is_in_one_trace).map(|row| &row.function().name), 6);
    let mut has_failed = flags.fail_missing && !unjudged.is_empty();
    let text = format!("--fail-over cannot judge {unjudged}: only one of the traces has calls");
    if has_failed {
        log::error!("{text}");
    } else if !limits.is_empty() && !unjudged.is_empty() {
        log::warn!("{text}; --fail-missing makes that a failure");
    }
    for (row, &(metric, limit)) in
        rows.iter().flat_map(|row| limits.iter().map(move |limit| (row, limit)))
    {
        let change = row.change(metric);
        let (name, values) = (&row.function().name, change_text(metric, change));
        let what = match (change.percent(), change.values, row.sides) {
            (Some(percent), ..) if percent > limit => format!("grew by {percent:.1}%"),
            (None, [Some(0), Some(1..)], [Some(_), _]) => "grew from nothing".into(),
            (None, [Some(_), None], [_, Some(after)]) if after.is_called() => {
                "has no complete call any more".into()
            }
            _ => continue,
        };
        let text =
            format!("{} of {name} {what} ({values}), over the limit of {limit}%", metric.name());
        if change.is_clear {
            log::error!("{text}")
        } else {
            log::warn!("{text}, but there are too few calls to be sure")
        }
        has_failed |= change.is_clear;
    }
    Ok(has_failed.into())
}
