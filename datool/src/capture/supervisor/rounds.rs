//! Carries out what a trace's observer asks for: other probes, and a look at other processes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use datool_common::process;

use super::{Attached, Supervisor};
use crate::{
    capture::host::{
        listeners,
        selection::{is_eligible, master_of},
    },
    event::{CoverageChange, Role, Round},
    session::{Target, UserPattern},
    symbols::{Image, ProbeSet},
};

/// An upstream's listener is looked for again after this long, since it may have been restarted.
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) enum Request {
    /// Begins a round with probes on the spec's user functions and on these, or on no user function.
    Round(Round, Option<Vec<UserPattern>>),
    /// Takes this process's samples and waits from now on. It gets no probes.
    Observe { pid: u32 },
    /// The same for a process of an upstream, and for those that its master starts from now on. Such a one may
    /// serve a single connection, and be gone by now. Its master is then whoever listens on the `address` that the
    /// caller has used.
    ObserveServer { pid: u32, address: String, caller_pid: u32 },
    /// Brings the stream up to date on CPU limits and on the requests that hang.
    LookForHoldUps,
}

impl Supervisor<'_> {
    pub(super) fn grant(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Round(round, patterns) => self.begin_round(round, patterns),
            Request::LookForHoldUps => {
                self.look_for_hold_ups(true);
                Ok(())
            }
            Request::Observe { pid } => self.observe(pid, process::BYSTANDER),
            Request::ObserveServer { pid, address, caller_pid } => {
                let is_gone = !is_eligible(pid);
                // The search for a listener's owner reads the descriptors of all processes.
                let now = Instant::now();
                self.looked_up_addresses.retain(|_, then| now - *then < LOOK_UP_INTERVAL);
                let master = if is_gone && !self.looked_up_addresses.contains_key(&address) {
                    self.looked_up_addresses.insert(address.clone(), now);
                    listeners::owner_of(&address, caller_pid)
                } else {
                    master_of(pid)
                };
                if let Some(master) = master {
                    self.observe(master, process::PARENT_OF_BYSTANDERS)?;
                }
                self.observe(pid, process::BYSTANDER)
            }
        }
    }

    fn observe(&mut self, pid: u32, state: u8) -> Result<()> {
        let is_target = self.processes.contains(&pid) || self.spec.members.target == Target::All;
        if is_target || !is_eligible(pid) {
            return Ok(());
        }
        if self.observed.insert(pid) {
            self.announce_newcomer(pid, true);
            self.get_to_know(&[pid]);
        } else if state == process::BYSTANDER {
            // It may be a master, and must stay one.
            return Ok(());
        }
        self.attached.programs.set_process_state(pid, state)
    }

    fn begin_round(&mut self, round: Round, patterns: Option<Vec<UserPattern>>) -> Result<()> {
        if self.attached.resolver.replace_functions(patterns) {
            self.announce(CoverageChange::ProbesChanging);
            let Attached { probes, resolver, catalog, programs, .. } = &mut self.attached;
            let is_of_functions = |set: &ProbeSet| {
                let mut sites = set.probes.iter().flat_map(|probe| probe.meaning.sites());
                sites.any(|site| catalog.sites.lock()[site as usize].is_user_function())
            };
            probes.remove_user(is_of_functions, self.clock.now_ns());
            if self.spec.members.target == Target::All {
                let sets = resolver.resolve(&Image::default(), None, catalog);
                probes.attach_user(sets, programs, catalog)?;
            }
            self.running().into_iter().try_for_each(|pid| self.search(pid, true).map(drop))?;
        }
        self.send_new_notes();
        self.announce(CoverageChange::Round(Round { probed: self.probed_names(), ..round }));
        Ok(())
    }

    fn probed_names(&self) -> Vec<String> {
        let Attached { probes, catalog, .. } = &self.attached;
        let (live, sites) = (probes.user_sites(), catalog.sites.lock());
        let probed = (0..).zip(sites.iter()).filter(|(id, site)| {
            site.role != Role::Helper && (live.contains(id) || !site.is_user_function())
        });
        BTreeSet::from_iter(probed.map(|(_, site)| site.name.clone())).into_iter().collect()
    }
}
