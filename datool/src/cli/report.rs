//! `datool report`.

use std::{
    fs::File,
    os::fd::AsFd as _,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use clap::Args;

use super::output;
use crate::{
    analysis::{self, Options, Profile},
    event::ReturnRule,
    recording::Source,
    session::{
        Config, DEFAULT_RECORDING, LegacyConfig, UsageError, ViewFlags, near_matches,
        parse_return_type,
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

    /// Write the report to this file, or da-tool's result files to this directory
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Only these processes
    #[arg(short, long, value_delimiter = ',', help_heading = "Filters")]
    pid: Vec<u32>,

    /// Only these threads
    #[arg(long, value_delimiter = ',', help_heading = "Filters")]
    tid: Vec<u32>,

    /// Only calls of this function, and the calls inside them
    #[arg(long, value_name = "FUNCTION", help_heading = "Filters")]
    under: Option<String>,

    /// A function's return type, as for `datool trace`
    #[arg(long, value_name = "FUNCTION=TYPE", value_parser = parse_return_type, help_heading = "Report")]
    return_type: Vec<(String, ReturnRule)>,

    #[command(flatten)]
    view: ViewFlags,
}

pub(super) fn run(flags: &Flags) -> Result<()> {
    if flags.output.as_ref().is_some_and(|path| output::is_same_file(path, &flags.recording)) {
        bail!("the report would replace its own recording\nhelp: give -o another path");
    }
    let config = flags.config.as_deref().map(read_config).transpose()?;
    let mut options = Options {
        pids: flags.pid.clone(),
        tids: flags.tid.clone(),
        under: flags.under.clone(),
        return_rules: flags.return_type.clone(),
        ..flags.view.options()
    };
    let mut view = flags.view.view();
    if options.is_for_da_tool && options.under.is_some() {
        bail!(UsageError("da-tool's formats show whole threads\nhelp: leave out --under".into()));
    }
    if let Some(config) = config.as_ref().filter(|_| flags.tid.is_empty()) {
        if options.is_for_da_tool { &mut view.tids } else { &mut options.tids }
            .clone_from(&config.tids);
    }
    let profile = analyse_file(&flags.recording, config.as_ref(), &options)?;
    check_filters(&profile, &options)?;
    view.format.omitted_warnings(&profile).iter().for_each(|warning| log::warn!("{warning}"));
    output::write_report(&profile, &view, flags.output.as_deref())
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

pub(super) fn analyse_file(
    path: &Path,
    config: Option<&LegacyConfig>,
    options: &Options,
) -> Result<Profile> {
    let name = path.display();
    let opened = if path == "-" {
        std::io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let file = opened.map_err(|error| {
        anyhow!("cannot read {name}: {error}\nhelp: name a recording, or make one with `sudo datool trace`")
    })?;
    Source::new(file, config)
        .and_then(|mut source| analysis::analyse(options, |sink| source.replay(sink)))
        .map_err(|error| anyhow!("cannot read {name}: {error}"))
}

/// A filter that matches nothing must not pass for a trace in which nothing happened.
fn check_filters(profile: &Profile, options: &Options) -> Result<()> {
    if profile.threads.is_empty() && !(options.pids.is_empty() && options.tids.is_empty()) {
        bail!("no thread in the trace has that id\nhelp: `datool report --per-thread` lists them");
    }
    let names = || profile.functions.iter().map(|function| function.name.as_str());
    for wanted in options.under.iter().chain(options.return_rules.iter().map(|(name, _)| name)) {
        if !names().any(|name| name == wanted) {
            let near =
                near_matches(wanted, names()).first().map(|near| format!("did you mean `{near}`?"));
            bail!(
                "`{wanted}` was not traced\nhelp: {}",
                near.as_deref().unwrap_or("use a name from the report")
            );
        }
    }
    Ok(())
}
