//! `datool report`.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use clap::Args;

use super::output;
use crate::{
    analysis::{self, Options, Profile},
    event::ReturnRule,
    recording,
    session::{DEFAULT_RECORDING, ViewFlags, near_matches, parse_return_type},
};

#[derive(Args)]
pub(super) struct Flags {
    /// A recording that `datool trace` wrote
    #[arg(default_value = DEFAULT_RECORDING)]
    recording: PathBuf,

    /// Write the report to this file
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
    let options = Options {
        cut_calls: flags.view.cut_calls.unwrap_or_default(),
        pids: flags.pid.clone(),
        tids: flags.tid.clone(),
        under: flags.under.clone(),
        return_rules: flags.return_type.clone(),
    };
    let profile = analyse_recording(&flags.recording, &options)?;
    check_filters(&profile, &options)?;
    if flags.view.format.omits_warnings() {
        profile.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    }
    output::write_report(&profile, &flags.view, flags.output.as_deref())
}

pub(super) fn analyse_recording(path: &Path, options: &Options) -> Result<Profile> {
    let name = path.display();
    analysis::analyse(options, |sink| {
        let file = File::open(path).map_err(|error| {
            anyhow!("cannot read {name}: {error}\nhelp: name a recording, or make one with `sudo datool trace`")
        })?;
        recording::replay(BufReader::new(file), sink)
            .map_err(|error| anyhow!("cannot read {name}: {error}"))
    })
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
