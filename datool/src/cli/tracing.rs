//! The start and the end of a trace, which `trace` and `top` share.

use std::{
    collections::BTreeSet,
    io::PipeWriter,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::messages;
use crate::{
    capture::{self, Collector, DeferredSignals, Launch, ProbeHolder, Tracer},
    phrases::some_of,
    report,
    session::{CaptureSpec, Members, Plan, RequestProbes, ServerAddress, Target},
    symbols::Resolution,
};

/// After this long, the removal of the probes shows its progress.
const PATIENCE: Duration = Duration::from_millis(250);

/// Looks for the processes of a plan's target, and settles what is to be captured.
pub(super) fn spec_of(plan: &Plan) -> Result<CaptureSpec> {
    Ok(plan.spec(capture::find_members(plan.members())?))
}

/// Where the processes listen that a trace begins with.
pub(super) fn listeners(members: &Members) -> BTreeSet<ServerAddress> {
    match &members.target {
        Target::Pids(pids) => capture::listeners_of(pids),
        Target::Command(_) | Target::All => BTreeSet::new(),
    }
}

/// A server may begin to listen later, but more likely the address or the target is mistaken.
pub(super) fn warn_of_missing_listeners(
    subject: &str,
    requests: &RequestProbes,
    members: &Members,
) {
    let has_processes = matches!(&members.target, Target::Pids(pids) if !pids.is_empty());
    if !requests.are_wanted() || requests.is_optional || !has_processes {
        return;
    }
    let own = listeners(members);
    for wanted in
        requests.listeners.iter().filter(|wanted| !own.iter().any(|it| wanted.matches(it)))
    {
        if own.is_empty() {
            let remedy = match members.selector {
                None => "if its children do, add --tree",
                Some(_) => "if it is no server, name its functions with -u",
            };
            return log::warn!("{subject} listens on no socket so far; {remedy}");
        }
        let own = report::printable(&some_of(own.iter().map(ServerAddress::to_string), 6));
        log::warn!("{subject} does not listen on {wanted} so far, but on {own}");
    }
}

pub(super) fn announce(plan: &Plan) {
    if plan.flags.verbose {
        log::set_max_level(log::LevelFilter::Debug);
    }
    if let Some(path) = &plan.implicit_config {
        log::info!("using {}; for system calls instead, give --syscalls", path.display());
    }
}

/// Attaches everything, with the gate closed. `captured` takes a command's output.
pub(super) fn start(spec: &CaptureSpec, captured: Option<PipeWriter>) -> Result<Collector<'_>> {
    if !spec.members.has_owners() {
        warn_of_missing_listeners("the target", &spec.probes.requests, &spec.members);
    }
    let launch = match &spec.members.target {
        Target::Pids(_) => None,
        Target::Command(words) => {
            Some(Launch::prepare(words, spec.members.runs_command_as_root, captured)?)
        }
        Target::All => None,
    };
    let holder = spec.may_probe_user_code().then(ProbeHolder::start).transpose()?;
    let resolution =
        Resolution::new(spec, launch.as_ref().map(|launch| (&*launch.program, launch.pid())))?;
    let _until_the_collector_listens = DeferredSignals::begin()?;
    let tracer = Tracer::attach(spec, resolution, launch.as_ref().map(Launch::pid), holder)?;
    Collector::new(tracer, launch)
}

/// Detaches, waits for a command, and returns the exit status.
pub(super) fn finish(collector: Collector<'_>) -> u8 {
    hand_over(collector, false)
}

/// The same. `is_watched_on` is true if another trace has the command by now.
pub(super) fn hand_over(collector: Collector<'_>, is_watched_on: bool) -> u8 {
    let start = Instant::now();
    let exit_status = collector.finish(is_watched_on, |gone, total| {
        let is_slow = gone < total && start.elapsed() > PATIENCE;
        messages::set_status(&if is_slow {
            format!("removing probes: {gone} of {total}")
        } else {
            String::new()
        });
    });
    exit_status.unwrap_or(0)
}
