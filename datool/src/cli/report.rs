//! `datool report`.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;

use super::{input::Input, output};
use crate::{
    analysis::{Options, Profile, Questions, questions::tail::Grouping},
    event::ReturnRule,
    event::{ALL_REQUESTS, LABEL},
    phrases::{did_you_mean, some_of},
    report::{self, View},
    session::{
        Config, DEFAULT_RECORDING, Ids, LegacyConfig, UsageError, ViewFlags, parse_return_type,
        slowest_parser,
    },
};

#[derive(Args)]
pub(super) struct Flags {
    /// A recording, or text from tracefs or `trace-cmd report`; gzipped or not; - for stdin
    #[arg(default_value = DEFAULT_RECORDING)]
    recording: PathBuf,

    /// A da-tool.conf or analysis_config, which picks the events of tracefs text
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Write the report to this file, or da-tool's result files to this directory; - for stdout
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Only these processes
    #[arg(short, long, value_parser = Ids::parse, help_heading = "Filters")]
    pid: Vec<Ids>,

    /// Only these threads
    #[arg(long, value_parser = Ids::parse, help_heading = "Filters")]
    tid: Vec<Ids>,

    /// Only calls of this function, and the calls inside them
    #[arg(long, value_name = "FUNCTION", help_heading = "Filters")]
    under: Option<String>,

    /// Only the samples in this binary; `kernel` for the kernel's
    #[arg(long, value_name = "PATH", help_heading = "Filters")]
    module: Option<PathBuf>,

    /// Show the N slowest calls, each with its values, callees and waits
    #[arg(long, value_name = "N", value_parser = slowest_parser(), help_heading = "Slow calls")]
    slowest: Option<u32>,

    /// With --slowest: only calls of this function
    #[arg(long, value_name = "FUNCTION", requires = "slowest", help_heading = "Slow calls")]
    function: Option<String>,

    /// Say why this function's slow calls were slow. With stacks, that is the answer of `datool why`
    #[arg(long, value_name = "FUNCTION", help_heading = "Slow calls")]
    explain: Option<String>,

    /// Draw the distribution of this function's latency
    #[arg(long, value_name = "FUNCTION", help_heading = "Slow calls")]
    histogram: Option<String>,

    /// Show the latency for each value of an expression that the trace recorded. With EXPR:shape, strings
    /// that differ only in numbers and quoted parts count as one
    #[arg(long, value_name = "EXPR", help_heading = "Slow calls")]
    by: Option<String>,

    /// A function's return type, as for `datool trace`
    #[arg(long, value_name = "FUNCTION=TYPE", value_parser = parse_return_type, help_heading = "Report")]
    return_type: Vec<(String, ReturnRule)>,

    #[command(flatten)]
    view: ViewFlags,
}

pub(super) fn run(flags: &Flags) -> Result<()> {
    let path = output::file_of(flags.output.as_deref());
    output::check_not_among(path, &[&flags.recording])?;
    let config = flags.config.as_deref().map(read_config).transpose()?;
    let mut chosen = flags.view.clone();
    chosen.settle_format(path);
    output::check_report(chosen.format(), path)?;
    let mut options = Options {
        pids: Ids::join(&flags.pid),
        tids: Ids::join(&flags.tid),
        under: flags.under.clone(),
        return_rules: flags.return_type.clone(),
        sample_module: flags.module.as_deref().map(real_path),
        ..Options::from(&chosen)
    };
    let mut view = View::from(&chosen);
    let questions = Questions {
        slowest: flags.slowest.map(|count| count as usize),
        slowest_of: flags.function.clone(),
        explain: flags.explain.clone(),
        histogram: flags.histogram.clone(),
        by: flags.by.clone().map(Grouping::Expression),
        ..Questions::default()
    };
    options.ask(questions, view.format)?;
    if options.is_for_da_tool && options.under.is_some() {
        bail!(UsageError("da-tool's formats show whole threads\nhelp: leave out --under".into()));
    }
    if let Some(config) = config.as_ref().filter(|_| flags.tid.is_empty()) {
        if options.is_for_da_tool { &mut view.tids } else { &mut options.tids }
            .clone_from(&config.tids);
    }
    let mut input = Input::open(&flags.recording, config.as_ref())?;
    let profile = input.analyse(&options)?;
    check_filters(&profile, &options)?;
    check_grouping(&profile)?;
    report::omitted_warnings(&profile, view.format)
        .iter()
        .for_each(|warning| log::warn!("{warning}"));
    output::write_report(&mut input.timeline(&profile), &view, path)
}

fn read_config(path: &Path) -> Result<LegacyConfig, UsageError> {
    match Config::read(path)? {
        Config::Legacy(config) => Ok(config),
        Config::Toml(_) => Err(UsageError(format!(
            "{} sets flags of `datool trace`\nhelp: `report` takes only da-tool's configs, and needs none",
            path.display()
        ))),
    }
}

/// As a recording has it. The file may be gone, or be on another machine.
fn real_path(module: &Path) -> String {
    let lexical = || {
        let mut path = PathBuf::new();
        for part in std::path::absolute(module).ok()?.components() {
            if part == Component::ParentDir {
                path.pop();
            } else {
                path.push(part)
            }
        }
        Some(path)
    };
    let is_bare = module.components().count() == 1 && !module.is_file();
    let path = if is_bare { None } else { module.canonicalize().ok().or_else(lexical) };
    path.as_deref().unwrap_or(module).to_string_lossy().into()
}

pub(super) fn check_grouping(profile: &Profile) -> Result<()> {
    let Some(grouping @ Grouping::Expression(wanted)) = &profile.options().questions.by else {
        return Ok(());
    };
    let recorded = std::collections::BTreeSet::from_iter(
        profile.functions.iter().flat_map(|function| &function.expressions),
    );
    match recorded.iter().any(|expression| grouping.names(expression)) {
        true => Ok(()),
        false if wanted == LABEL => {
            bail!(
                "the trace has no labels\nhelp: trace with --labels, while the target is under load"
            )
        }
        false if recorded.is_empty() => bail!(
            "the trace has no values\nhelp: trace with --arg 'FUNCTION={wanted}', or with --args"
        ),
        false => bail!("the trace has no value `{wanted}`\nhelp: it has {}", some_of(recorded, 12)),
    }
}

/// A filter that matches nothing must not pass for a trace in which nothing happened.
fn check_filters(profile: &Profile, options: &Options) -> Result<()> {
    let questions = &options.questions;
    if let Some(module) =
        options.sample_module.as_ref().filter(|_| profile.whole.samples.is_empty())
    {
        match Vec::from_iter(profile.sampling.modules())[..] {
            [] => bail!("the recording has no samples\nhelp: trace again with --sample HZ"),
            ref modules => bail!(
                "no sample is in {module}\nhelp: the recording has samples in {}",
                modules.join(", ")
            ),
        }
    }
    if profile.threads.is_empty() && !(options.pids.is_empty() && options.tids.is_empty()) {
        bail!("no thread in the trace has that id\nhelp: `datool report --per-thread` lists them");
    }
    let names = || profile.functions.iter().map(|function| function.name.as_str());
    for wanted in options
        .under
        .iter()
        .chain(questions.functions())
        .chain(options.return_rules.iter().map(|(name, _)| name))
    {
        if wanted == ALL_REQUESTS && !profile.functions.iter().any(|it| it.is_named(wanted)) {
            bail!(
                "the recording has no requests\nhelp: trace with --requests, while the target is under load"
            );
        }
        if !profile.functions.iter().any(|function| function.is_named(wanted)) {
            let near = did_you_mean(wanted, names());
            bail!(
                "`{wanted}` was not traced\nhelp: {}",
                near.as_deref().unwrap_or("use a name from the report")
            );
        }
    }
    for wanted in questions.functions() {
        if !profile.functions.iter().filter(|function| function.is_named(wanted)).any(|function| {
            let needs_complete =
                [&questions.explain, &questions.histogram].contains(&&Some(wanted.clone()));
            function.all.is_some()
                || (!needs_complete && function.longest_incomplete_ns().is_some())
        }) {
            bail!(
                "no call of `{wanted}` is complete\nhelp: choose a function from the report's latency table"
            );
        }
    }
    Ok(())
}
