//! What datool does when it is run under the name `da-tool.sh`.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, anyhow};
use clap::Parser;

use super::{messages, trace};
use crate::{
    capture,
    session::{Plan, SYSTEM_CONFIG},
};

pub(super) const NAME: &str = "da-tool.sh";

const RESULTS: &str = "/var/da-tool/analysis_output/output";
const RUNS: &str = "/var/da-tool/tmp";

/// Each file of a run's `sysinfo` folder, with the command that fills it.
const SYSTEM_INFORMATION: [(&str, &str); 14] = [
    ("kernel", "uname -a"),
    ("os-release", "cat /etc/os-release"),
    ("glibc_v", "ldd --version"),
    ("gcc_info", "gcc -v"),
    ("openssl", "openssl version"),
    ("lscpu", "lscpu"),
    ("lspci", "lspci"),
    ("lspci_v", "lspci -v"),
    ("lspci_tv", "lspci -tv"),
    ("dmidecode", "dmidecode"),
    ("dmesg", "dmesg"),
    ("lsmod", "lsmod"),
    ("free", "free"),
    ("network_cfg", "ip address"),
];

/// Traces the functions of /etc/da-tool.conf in all processes, and writes da-tool's result files
/// to /var/da-tool/analysis_output/output
#[derive(Parser)]
#[command(name = NAME)]
struct Flags {
    /// How long to trace
    #[arg(short = 't', value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100))]
    seconds: u32,

    /// The layout of the two scheduler files
    #[arg(long, env = "DA_TOOL_LAYOUT", default_value = "v1", value_parser = ["v1", "v2"])]
    layout: String,

    #[arg(hide = true)]
    ignored: Vec<OsString>,
}

/// As the script did, it exits with 1 for every kind of failure, and for `-h`.
pub(super) fn main() -> u8 {
    let Ok(flags) = Flags::try_parse().inspect_err(|usage| drop(usage.print())) else { return 1 };
    run(&flags).unwrap_or_else(|error| {
        log::error!("{error:#}");
        1
    })
}

fn run(flags: &Flags) -> Result<u8> {
    if !flags.ignored.is_empty() {
        log::warn!("ignoring {}", flags.ignored.join(" ".as_ref()).display());
    }
    capture::check_access()?;
    let format = if flags.layout == "v2" { "da-tool-v2" } else { "da-tool" };
    let seconds = flags.seconds.to_string();
    let mut plan = Plan::from_words(&[
        "-c",
        SYSTEM_CONFIG,
        "-t",
        &seconds,
        "--format",
        format,
        "--report",
        RESULTS,
    ])?;
    let folder = create_run_folder()
        .map_err(|error| anyhow!("{error:#}\nhelp: make /var/da-tool writable"))?;
    messages::copy_to(File::create(folder.join("da-tool/sample.log"))?);
    fs::copy(SYSTEM_CONFIG, folder.join("da-tool/da-tool.conf"))?;
    log::info!("tracing for {seconds} s; this run's folder is {}", folder.display());
    plan.flags.output = folder.join("datool.data");
    let status = trace::run(&plan);
    for (name, command) in SYSTEM_INFORMATION {
        describe(command, &folder.join("sysinfo").join(name))?;
    }
    status
}

fn create_run_folder() -> Result<PathBuf> {
    // Local time, as the script had it, needs the system's time zone rules.
    let date =
        Command::new("date").arg("+%Y%m%d-%H-%M-%S").output().context("cannot run `date`")?;
    let folder = Path::new(RUNS)
        .join(format!("sample_output_{}", String::from_utf8_lossy(date.stdout.trim_ascii())));
    for directory in [folder.join("da-tool"), folder.join("sysinfo"), RESULTS.into()] {
        fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
    }
    Ok(folder)
}

/// A tool that is not installed leaves no file.
fn describe(command: &str, path: &Path) -> Result<()> {
    let mut words = command.split(' ');
    let Ok(output) =
        Command::new(words.next().unwrap_or_default()).args(words).stdin(Stdio::null()).output()
    else {
        return Ok(());
    };
    fs::write(path, [output.stdout, output.stderr].concat())
        .with_context(|| format!("cannot write {}", path.display()))
}
