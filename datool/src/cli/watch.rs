//! `datool watch`: the service, and the process that it starts for each target.

use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, Command};

use super::{list, tracing};
use crate::{
    capture,
    session::{
        CaptureSpec, Plan, Target, UsageError,
        watch_config::Settings,
        watch_flags::{NOT_FOR_WATCH, WatchFlags},
    },
    watch::{self, Assignment, Dumps, Handover, Link, Order, Update, Watcher},
};

pub(super) const EXAMPLES: &str = "Examples:
  sudo datool watch --name redis-server -u processCommand
  sudo datool watch --unit shop --slower-than handle_request=50ms --dumps /var/lib/datool
  sudo datool watch -c /etc/datool/watch.toml        several targets; SIGHUP reads it again";

pub(super) fn adapt_flags(watch: Command) -> Command {
    let help = |text: &'static str| move |flag: clap::Arg| flag.help(text);
    watch
        .mut_args(|flag| if NOT_FOR_WATCH.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag })
        .mut_arg("max_size", help("Remove the oldest dumps when all have more than this [default: 1G]"))
        .mut_arg("max_overhead", help("Detach the hottest probes for a while if they slow a thread by more [default: 5%]"))
        .mut_arg("sample", help("Sample the CPU this many times a second [default: 99 to 499, by --slower-than]"))
        .mut_arg("waits", help("Take the stack of each wait of MIN or more [default: 1ms to 10ms, by --slower-than]"))
}

pub(super) fn run(flags: &WatchFlags, matches: &ArgMatches) -> Result<u8> {
    if let Some(assignment) = &flags.worker {
        return run_worker(flags, matches, &serde_json::from_str(assignment)?);
    }
    let settings = Settings::read(matches)?;
    let is_dry_run =
        |settings: &Settings| settings.targets.values().any(|target| target.flags.trace.dry_run);
    if is_dry_run(&settings) {
        let mut targets = settings.targets.values();
        return targets
            .try_for_each(|target| list::dry_run(&tracing::spec_of(&target.plan)?))
            .map(|()| 0);
    }
    capture::check_access()?;
    watch::run(settings, || match Settings::read(matches)? {
        reloaded if is_dry_run(&reloaded) => Err(UsageError(
            "a running watcher cannot make a dry run\nhelp: take `dry-run` out of the config"
                .into(),
        )),
        reloaded => Ok(reloaded),
    })
}

/// The service shows its errors.
fn run_worker(flags: &WatchFlags, matches: &ArgMatches, assignment: &Assignment) -> Result<u8> {
    let link = Link::new(assignment)?;
    capture::become_worker()?;
    Ok(work(flags, matches, assignment, &link).unwrap_or_else(|error| {
        link.send(&Update::Failed {
            text: format!("{error:#}"),
            is_usage: error.is::<UsageError>(),
        });
        1
    }))
}

fn work(
    flags: &WatchFlags,
    matches: &ArgMatches,
    assignment: &Assignment,
    link: &Link,
) -> Result<u8> {
    let (mut plan, dumps) = (flags.plan(matches)?, Dumps::new(flags, &assignment.label)?);
    tracing::announce(&plan);
    if let (Target::Pids(pids), Some(ticks)) = (&mut plan.target, assignment.first_start_ticks) {
        pids.retain(|pid| capture::was_running_at(*pid, ticks));
        let Handover { pids: children, ticks_since_boot, .. } = &assignment.handover;
        pids.extend(
            children.iter().filter(|pid| capture::was_running_at(**pid, *ticks_since_boot)),
        );
        pids.sort_unstable();
        pids.dedup();
        if pids.is_empty() && !flags.is_lasting() {
            return Ok(0);
        }
    }
    let (spec, may_begin) = match tracing::spec_of(&plan) {
        Err(error) if flags.is_lasting() && flags.trace.pod.is_none() => {
            log::warn!("{}: waiting for it, as {error:#}", assignment.label);
            let Some(spec) = await_target(&plan, link) else { return Ok(0) };
            (spec, true)
        }
        found => (found?, false),
    };
    let mut collector = tracing::start(&spec, None)?;
    if !may_begin && !link.await_go() {
        return Ok(0);
    }
    let mut watcher = Watcher::new(&plan, &spec.members, flags, assignment, link, dumps);
    let collected = collector.collect(&mut watcher);
    watcher.finish();
    collected.map(|()| tracing::finish(collector))
}

/// For a unit, a cgroup or a container that is not there yet. `None` if the worker is stopped first.
fn await_target(plan: &Plan, link: &Link) -> Option<CaptureSpec> {
    link.await_go().then_some(())?;
    loop {
        link.send(&Update::Figures(Default::default()));
        if link.order(Some(Duration::from_secs(1))) == Some(Order::Stop) {
            return None;
        }
        if let Ok(spec) = tracing::spec_of(plan) {
            return Some(spec);
        }
    }
}
