//! Lets processes join and leave a trace that has a selector.
//!
//! The kernel side traces a member's children from their first instruction, and announces other
//! processes that start a program and may be wanted. The rest is found by looking now and then. Each process
//! gets probes of its own, after its own check for hazards, so its first calls can be missed.

use std::time::Duration;

use anyhow::Result;
use datool_common::process;

use super::{Attached, Supervisor};
use crate::{
    capture::{
        host::{picking::Picker, selection::is_eligible, threads},
        pace::{Pace, PeriodicTask},
        stream::Update,
    },
    event::{CoverageChange, Newcomer, SiteId},
    phrases::about_tables::LATECOMERS,
    session::{self, Owner, Target},
};

/// Processes come in groups, as when a container or a server with workers starts, and each has no samples until the
/// clocks have moved. So one move may follow another at once, until the pauses that they have skipped add up to this.
const CLOCK_MOVES_CREDIT: Duration = Duration::from_secs(60);

pub(super) struct Members {
    picker: Picker,
    looks: PeriodicTask,
    /// Whether a process that starts a program may then be another's, or nobody's.
    can_change_at_exec: bool,
    /// Those that were running before they were traced or probed.
    latecomers: usize,
    /// How many there were when a watcher last looked for its functions in them.
    checked: usize,
    /// Whether one has joined or left since the clocks were last started.
    have_changed: bool,
    clock_moves: PeriodicTask,
}

impl Members {
    pub(super) fn new(members: &session::Members) -> Self {
        Self {
            picker: Picker::new(members.parts()),
            looks: PeriodicTask::default(),
            can_change_at_exec: members.has_owners() || !members.names().is_empty(),
            latecomers: 0,
            checked: 0,
            have_changed: false,
            clock_moves: PeriodicTask::with_credit(CLOCK_MOVES_CREDIT),
        }
    }
}

impl Supervisor<'_> {
    pub(super) fn look_for_members(&mut self) -> Result<()> {
        let Some(start) = self.spec.members.selector.as_ref().and(self.members.looks.start())
        else {
            return Ok(());
        };
        let traced = self.attached.owners.by_pid();
        let picked = self.members.picker.all(&traced);
        // Nothing announces a move into a cgroup. For the others this is only a safety net.
        let has_cgroups = self.spec.members.are_in_cgroups();
        let pause = if has_cgroups { Duration::ZERO } else { Duration::from_millis(250) };
        self.members.looks.end(start, pause, self.pace);
        for &pid in traced.keys().filter(|pid| !picked.contains_key(pid)) {
            // It would lose its probes, so it stays until a debugger has left.
            if is_eligible(pid) && threads::debugger_of(pid).is_none() {
                self.leave(pid)?;
            }
        }
        let mut changed = picked.into_iter().filter(|(pid, owner)| traced.get(pid) != Some(owner));
        changed.try_for_each(|(pid, owner)| self.join(pid, &owner))
    }

    /// Gives clocks to those that have joined, and takes them from those that have left.
    pub(super) fn move_clocks(&mut self) {
        let Attached { clocks: Some(clocks), catalog, owners, .. } = &mut self.attached else {
            return;
        };
        if !self.members.have_changed || clocks.are_of_cpus {
            return;
        }
        let Some(start) = self.members.clock_moves.start() else { return };
        let list_pids = || {
            // There may be children that the stream has yet to bring.
            let picked = self.members.picker.all(&owners.by_pid()).into_keys().collect();
            Vec::from_iter(&self.processes | &picked)
        };
        if let Err(error) = clocks.move_to(list_pids) {
            catalog.warn(format!("samples are missing, as the clock did not start again: {error}"));
        }
        self.members.have_changed = false;
        self.members.clock_moves.end(start, Duration::ZERO, Pace::BRISK);
    }

    /// For a process that is no target, and has started a program.
    pub(super) fn consider(&mut self, pid: u32) -> Result<()> {
        let owner = self.members.picker.one(pid, self.attached.owners.of(pid).as_ref());
        if owner.parts.is_empty() { Ok(()) } else { self.join(pid, &owner) }
    }

    /// Lets a process go that now runs some other program, and says whether it has. It may also be another's now.
    pub(super) fn dismiss_if_renamed(&mut self, pid: u32) -> Result<bool> {
        let earlier = self.attached.owners.of(pid).filter(|_| self.members.can_change_at_exec);
        let Some(earlier) = earlier else { return Ok(false) };
        let owner = self.members.picker.one(pid, Some(&earlier));
        if owner == earlier || !is_eligible(pid) {
            Ok(false)
        } else if owner.parts.is_empty() {
            self.leave(pid).map(|()| true)
        } else {
            self.join(pid, &owner).map(|()| false)
        }
    }

    /// For a traced process's child.
    pub(super) fn welcome(&mut self, pid: u32) -> Result<()> {
        let Attached { programs, owners, resolver, .. } = &mut self.attached;
        owners.set(pid, if self.spec.members.has_owners() { programs.owner_of(pid)? } else { 0 });
        if resolver.has_replaced_jumps() {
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

    /// One that is traced already only gets its new owner.
    fn join(&mut self, pid: u32, owner: &Owner) -> Result<()> {
        let is_traced = self.processes.contains(&pid);
        let has_owners = self.spec.members.has_owners();
        if (is_traced && !has_owners) || !is_eligible(pid) {
            return Ok(());
        }
        let Attached { programs, owners, .. } = &mut self.attached;
        let Some(id) = (if has_owners { owners.id_of(owner) } else { Some(0) }) else {
            return Ok(());
        };
        owners.set(pid, id);
        if has_owners {
            programs.set_owner(pid, id)?;
        }
        if !is_traced {
            self.announce_newcomer(pid, false);
            self.attached.programs.set_process_state(pid, process::TRACED)?;
            self.processes.insert(pid);
            self.observed.remove(&pid);
            drop(self.updates.send(Update::Joined { pid }));
            self.members.latecomers += 1;
            self.members.have_changed = true;
            if self.spec.may_probe_user_code() {
                self.new_code.note_exec(pid, self.clock.now_ns());
            }
        }
        self.get_to_know(&[pid]);
        Ok(())
    }

    /// For processes that no traced one has started.
    pub(super) fn get_to_know(&mut self, pids: &[u32]) {
        self.cpu_limits.iter_mut().for_each(|limits| limits.add(pids));
        let needs_mappings = self.spec.has_user_probes() || self.spec.stack_hz().is_some();
        if let Some(text) =
            pids.iter().filter(|_| needs_mappings).find_map(|pid| threads::denial_of(*pid))
        {
            self.attached.catalog.warn(text);
        }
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
