//! `datool list`, and `datool trace --dry-run`.

use std::{ffi::OsString, path::Path};

use anyhow::Result;
use clap::Args;

use super::{output, tracing::spec_of};
use crate::{
    report::write_listing,
    session::{CaptureSpec, Pattern, Plan, Target, UsageError, UsdtPattern, UserPattern},
    symbols::{Resolution, find_program},
};

#[derive(Args)]
#[command(override_usage = "datool list (BINARY | -p PID | --kernel) [PATTERN]")]
pub(super) struct Flags {
    /// A program or a library, then a pattern [default: all its functions and USDT probes]
    #[arg(value_name = "BINARY] [PATTERN", num_args = 0..=2)]
    words: Vec<OsString>,

    /// The functions of a running process
    #[arg(short, long, conflicts_with = "kernel")]
    pid: Option<String>,

    /// The kernel's functions
    #[arg(short, long)]
    kernel: bool,
}

pub(super) fn run(flags: &Flags) -> Result<()> {
    let names_binary = flags.pid.is_none() && !flags.kernel;
    let (binary, pattern) = match (&flags.words[..], names_binary) {
        ([binary, rest @ ..], true) => (Some(binary), rest.first()),
        ([] | [_], false) => (None, flags.words.first()),
        _ => return Err(UsageError("nothing to list, or too much\nhelp: give a BINARY, -p PID or --kernel, then one PATTERN".into()).into()),
    };
    let probes = OsString::from_iter([
        if flags.kernel { "--kernel=" } else { "--user=" }.into(),
        pattern.cloned().unwrap_or("*".into()),
    ]);
    let target = flags.pid.as_ref().map_or("--all".into(), |pid| format!("--pid={pid}").into());
    let Some(binary) = binary else {
        let plan = Plan::from_words(&["--dry-run".into(), probes, target])?;
        let plan = if flags.kernel { plan } else { with_usdt(plan, None) };
        return show(&spec_of(&plan)?, None);
    };
    let file = if Path::new(binary).exists() { binary.into() } else { find_program(binary)? };
    let plan = Plan::from_words(&["--dry-run".into(), probes, "--".into(), binary.clone()])?;
    show(&spec_of(&with_usdt(plan, Some(&file)))?, Some(&file))
}

/// A pattern for functions also lists the USDT probes of that name: in this file, or else in all.
fn with_usdt(mut plan: Plan, file: Option<&Path>) -> Plan {
    plan.is_usdt_optional = plan.usdt.is_empty();
    for UserPattern { module, pattern, .. } in &plan.user {
        let module = module
            .clone()
            .or_else(|| Some(std::path::absolute(file?).ok()?.to_string_lossy().into()));
        plan.usdt.push(UsdtPattern { module, provider: Pattern::new("*"), name: pattern.clone() });
    }
    plan
}

pub(super) fn dry_run(spec: &CaptureSpec) -> Result<()> {
    match &spec.members.target {
        Target::Command(words) => show(spec, Some(&find_program(&words[0])?))?,
        _ => show(spec, None)?,
    }
    log::info!(
        "the scheduler{} would be traced",
        if spec.probes.syscalls { " and system calls" } else { "" }
    );
    if spec.probes.requests.are_wanted() {
        log::info!("requests would be timed at the target's sockets");
    }
    Ok(())
}

fn show(spec: &CaptureSpec, file: Option<&Path>) -> Result<()> {
    let Resolution { mut catalog, resolver, .. } =
        Resolution::new(spec, file.map(|file| (file, 0)))?;
    output::write_to(None, |out| write_listing(&catalog.findings, out))?;
    for (cause, _) in resolver.unmatched(true) {
        log::warn!("{cause}; a trace would wait for it to be loaded");
    }
    catalog.forget_skipped();
    catalog.take_warnings().iter().for_each(|text| log::warn!("{text}"));
    // datool is about to exit, and freeing a large file's symbols one by one takes long.
    std::mem::forget((catalog, resolver));
    Ok(())
}
