//! `datool watch`: the service, and the process that it starts for each tracer.

use std::os::fd::RawFd;

use anyhow::{Context as _, Result};
use clap::{ArgMatches, Command};

use super::{list, tracing};
use crate::{
    capture,
    report::printable,
    session::{
        CaptureSpec, Members, Target, UsageError,
        watch_config::{Settings, TargetSettings},
        watch_flags::{NOT_FOR_WATCH, WatchFlags},
    },
    watch::{self, AssignedTarget, Assignment, Dumps, Link, Update, WatchedTarget, Watcher},
};

pub(super) const EXAMPLES: &str = "Examples:
  sudo datool watch --unit nginx                     the latency of its requests, for Prometheus
  sudo datool watch --unit nginx --dumps /var/lib/datool        and a dump of each stall, with its cause
  sudo datool watch --name redis-server --slower-than processCommand=20ms
  sudo datool watch -c /etc/datool/watch.toml        several targets; SIGHUP reads it again";

pub(super) fn adapt_flags(watch: Command) -> Command {
    let help = |text: &'static str| move |flag: clap::Arg| flag.help(text);
    watch
        .mut_args(|flag| if NOT_FOR_WATCH.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag })
        .mut_arg("max_size", help("Remove old dumps when all have more than this [default: 1G]"))
        .mut_arg("max_overhead", help("Observe less, or detach the hottest probes for a while, to slow the target by no more [default: 5%]"))
        .mut_arg("sample", help("Sample the CPU this many times a second [default: 99 to 499, by --slower-than]"))
        .mut_arg("waits", help("Take the stack of each wait of MIN or more [default: 1ms to 10ms, by --slower-than]"))
        .mut_arg("syscalls", help("Time every system call. That hooks those of all processes"))
}

pub(super) fn run(flags: &WatchFlags, matches: &ArgMatches) -> Result<u8> {
    if let Some(socket) = flags.worker {
        return run_worker(socket);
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
fn run_worker(socket: RawFd) -> Result<u8> {
    let link = Link::new(socket)?;
    capture::become_worker()?;
    let Some(assignment) = link.assignment() else { return Ok(0) };
    Ok(work(&assignment, &link).unwrap_or_else(|error| {
        link.send(&Update::Failed {
            text: format!("{error:#}"),
            is_usage: error.is::<UsageError>(),
        });
        1
    }))
}

fn work(assignment: &Assignment, link: &Link) -> Result<u8> {
    let (mut targets, mut members) = (Vec::new(), Vec::new());
    for assigned in &assignment.targets {
        let found = find_target(assigned);
        let has_others = assignment.targets.len() > 1;
        let (target, own) =
            if has_others { found.context(assigned.label.clone())? } else { found? };
        targets.push(target);
        members.push(own);
    }
    let Some(spec) = spec_of(&targets, members) else { return Ok(0) };
    if !assignment.has_forerunner && spec.has_user_probes() {
        repair_strays(&assignment.name, &spec.members);
    }
    let mut collector = tracing::start(&spec, None)?;
    let Some(from_ns) = link.await_go() else { return Ok(0) };
    let mut watcher =
        Watcher::new(&spec, (assignment, &targets), link, collector.owners(), from_ns);
    let collected = collector.collect(&mut watcher);
    let has_handed_over = watcher.finish();
    collected.map(|()| tracing::hand_over(collector, has_handed_over))
}

fn find_target(assigned: &AssignedTarget) -> Result<(WatchedTarget, Members)> {
    let (flags, plan) = TargetSettings::parse(&assigned.words)?;
    tracing::announce(&plan);
    let mut members = plan.members();
    if let Some(running) = assigned.running.as_ref().filter(|_| members.target != Target::All) {
        let is_same = |pid: &u32| capture::was_running_at(*pid, running.ticks_since_boot);
        members.target = Target::Pids(running.pids.iter().copied().filter(is_same).collect());
    }
    let (label, is_named, dumps) = (assigned.label.clone(), assigned.is_named, Dumps::new(&flags)?);
    let usual = assigned.usual.clone();
    Ok((
        WatchedTarget { label, is_named, flags, plan, dumps, usual },
        capture::find_members(members)?,
    ))
}

/// `members` are those of each target. `None` if all have exited for good.
fn spec_of(targets: &[WatchedTarget], mut members: Vec<Members>) -> Option<CaptureSpec> {
    let is_gone = |(target, own): (&WatchedTarget, &Members)| {
        own.target == Target::Pids(Vec::new()) && !target.flags.is_lasting()
    };
    let first = targets.first().filter(|_| !targets.iter().zip(&members).all(is_gone))?;
    if !first.plan.is_only_of_requests() || !matches!(members.first()?.target, Target::Pids(_)) {
        return Some(first.plan.spec(members.pop()?));
    }
    // Many pods serve nothing.
    for (target, own) in targets.iter().zip(&members).filter(|(it, _)| it.flags.trace.pod.is_none())
    {
        tracing::warn_of_missing_listeners(&printable(&target.label), &target.plan.requests, own);
    }
    let mut plan = first.plan.clone();
    let all = || targets.iter().map(|target| &target.plan);
    plan.requests.listeners = Vec::from_iter(all().flat_map(|it| it.requests.listeners.clone()));
    plan.flags.sample = all().filter_map(|it| it.flags.sample).max();
    plan.flags.waits = all().filter_map(|it| it.flags.waits).min();
    let labels = targets.iter().map(|target| target.label.clone());
    Some(plan.spec(Members::of_all(labels.zip(members).collect())))
}

/// A watcher that was killed together with its helpers, as by the end of its cgroup, can have left breakpoints.
fn repair_strays(name: &str, members: &Members) {
    let Target::Pids(pids) = &members.target else { return };
    for pid in pids {
        match capture::repair_strays(*pid) {
            Ok(0) => {}
            Ok(count) => {
                log::warn!("{name}: stray breakpoints removed from process {pid}: {count}")
            }
            Err(error) => log::warn!("{name}: process {pid} may have stray breakpoints: {error:#}"),
        }
    }
}
