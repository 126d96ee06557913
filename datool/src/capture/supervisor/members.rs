//! Lets processes join and leave a trace that has a selector.
//!
//! The kernel side traces a member's children from their first instruction, and announces other
//! processes that start under the wanted name. The rest is found by looking now and then. Each process
//! gets probes of its own, after its own check for hazards, so its first calls can be missed.

use std::time::Duration;

use anyhow::Result;
use datool_common::process;

use super::{Attached, Supervisor};
use crate::{
    capture::{
        host::{
            selection::{has_name, is_eligible, picked_by},
            threads,
        },
        pace::{Pace, PeriodicTask},
        stream::Update,
    },
    event::{CoverageChange, Newcomer, SiteId},
    phrases::about_tables::LATECOMERS,
    session::{Selector, Target},
};

#[derive(Default)]
pub(super) struct Members {
    looks: PeriodicTask,
    /// Those that were running before they were traced or probed.
    latecomers: usize,
    /// How many there were when a watcher last looked for its functions in them.
    checked: usize,
    /// Whether one has joined or left since the clocks were last started.
    have_changed: bool,
    clock_moves: PeriodicTask,
}

impl Supervisor<'_> {
    pub(super) fn look_for_members(&mut self) -> Result<()> {
        let Some((selector, start)) =
            self.spec.members.selector.as_ref().zip(self.members.looks.start())
        else {
            return Ok(());
        };
        let picked = picked_by(selector, &self.processes);
        // Nothing announces a move into a cgroup. For the others this is only a safety net.
        let is_cgroup = matches!(selector, Selector::Cgroup(_) | Selector::Pods(_));
        let pause = if is_cgroup { Duration::ZERO } else { Duration::from_millis(250) };
        self.members.looks.end(start, pause, self.pace);
        let may_leave = is_cgroup && !self.spec.members.follows_forks;
        let moved_out = Vec::from_iter(
            self.processes
                .difference(&picked)
                .copied()
                // It would lose its probes, so it stays until a debugger has left.
                .filter(|pid| {
                    may_leave && is_eligible(*pid) && threads::debugger_of(*pid).is_none()
                }),
        );
        moved_out.into_iter().try_for_each(|pid| self.leave(pid))?;
        picked.into_iter().try_for_each(|pid| self.join(pid))
    }

    /// Gives clocks to those that have joined, and takes them from those that have left.
    pub(super) fn move_clocks(&mut self) {
        let Attached { clocks: Some(clocks), catalog, .. } = &mut self.attached else { return };
        let Some(selector) =
            self.spec.members.selector.as_ref().filter(|_| self.members.have_changed)
        else {
            return;
        };
        let Some(start) = self.members.clock_moves.start() else { return };
        // There may be children that the stream has yet to bring.
        let pids = Vec::from_iter(&self.processes | &picked_by(selector, &self.processes));
        if let Err(error) = clocks.move_to(&pids) {
            catalog.warn(format!("samples are missing, as the clock did not start again: {error}"));
        }
        self.members.have_changed = false;
        self.members.clock_moves.end(start, Duration::ZERO, Pace::BRISK);
    }

    /// For a process that is not traced, and seems to have the wanted name.
    pub(super) fn consider(&mut self, pid: u32) -> Result<()> {
        if self.lacks_name(pid) { Ok(()) } else { self.join(pid) }
    }

    fn lacks_name(&self, pid: u32) -> bool {
        matches!(&self.spec.members.selector, Some(Selector::Name(name)) if !has_name(pid, name))
    }

    /// Lets a process go that now runs some other program, and says whether it has.
    pub(super) fn dismiss_if_renamed(&mut self, pid: u32) -> Result<bool> {
        let leaves = !self.spec.members.follows_forks && self.lacks_name(pid) && is_eligible(pid);
        if leaves { self.leave(pid).map(|()| true) } else { Ok(false) }
    }

    /// For a traced process's child, or one that has joined.
    pub(super) fn welcome(&mut self, pid: u32) -> Result<()> {
        if self.attached.resolver.has_replaced_jumps() {
            return self.search(pid, true).map(drop);
        }
        if self.spec.members.selector.is_none()
            || self.dismiss_if_renamed(pid)?
            || !self.spec.may_probe_user_code()
            || self.spec.is_unscoped()
        {
            return Ok(());
        }
        self.members.latecomers += usize::from(self.spec.has_user_probes());
        self.search(pid, true).map(drop)
    }

    fn join(&mut self, pid: u32) -> Result<()> {
        if self.processes.contains(&pid) || !is_eligible(pid) {
            return Ok(());
        }
        self.announce_newcomer(pid, false);
        self.attached.programs.set_process_state(pid, process::TRACED)?;
        self.processes.insert(pid);
        drop(self.updates.send(Update::Joined { pid }));
        self.members.latecomers += 1;
        self.members.have_changed = true;
        if self.spec.may_probe_user_code() {
            self.new_code.note_exec(pid, self.clock.now_ns());
        }
        Ok(())
    }

    fn leave(&mut self, pid: u32) -> Result<()> {
        self.attached.programs.set_process_state(pid, process::UNLISTED)?;
        self.announce(CoverageChange::Left { pid });
        self.forget(pid);
        self.members.have_changed = true;
        Ok(())
    }

    /// Call it before the process is traced, so that the stream knows its threads' names in time.
    pub(super) fn announce_newcomer(&self, pid: u32, is_bystander: bool) {
        let snapshots = threads::snapshots(Some(&[pid]));
        let threads = snapshots.into_iter().map(|thread| (thread.tid, thread.comm)).collect();
        self.announce(CoverageChange::Joined(Newcomer { pid, is_bystander, threads }));
    }

    /// A watcher has no end at which to say that its target has come without its functions.
    pub(super) fn check_newcomers(&mut self) {
        let (members, Attached { probes, resolver, catalog, .. }) =
            (&mut self.members, &mut self.attached);
        if self.new_code.has_new_programs()
            || std::mem::replace(&mut members.checked, members.latecomers) == members.latecomers
            || self.processes.is_empty()
        {
            return;
        }
        let unmatched = [resolver.unmatched(true), resolver.unmatched(false)].concat();
        let is_wanted = |site: SiteId| !catalog.sites.lock()[site as usize].parks;
        if unmatched.is_empty()
            && self.spec.has_user_probes()
            && !probes.has_detached()
            && !probes.user_sites().into_iter().any(is_wanted)
        {
            catalog.warn("the processes that run now have none of the functions; `datool list -p PID` shows theirs".into());
        }
        unmatched
            .into_iter()
            .for_each(|(cause, remedy)| catalog.warn(format!("so far {cause}; {remedy}")));
    }

    /// When the trace has ended.
    pub(super) fn warning_of_members(&self) -> Option<String> {
        let remedy = if self.spec.has_user_probes() && !self.spec.is_unscoped() {
            "; with -f, a new child has probes from its start, and so has every other process of that program"
        } else {
            ""
        };
        match self.members.latecomers {
            0 if self.spec.members.target == Target::Pids(Vec::new()) => {
                Some("no process matched during the trace".into())
            }
            0 => None,
            _ if self.spec.conduct.outlives_restarts => None,
            1 => Some(format!(
                "1 process {LATECOMERS}, and the calls of its first moments are missing{remedy}"
            )),
            count => Some(format!(
                "{count} processes {LATECOMERS}, and the calls of their first moments are missing{remedy}"
            )),
        }
    }
}
