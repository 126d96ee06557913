//! Carries out what the search of `datool why` wants: other probes, and a look at other processes.

use std::collections::BTreeSet;

use anyhow::Result;
use datool_common::process;

use super::{Attached, Supervisor};
use crate::{
    capture::{
        host::selection::{is_eligible, parent_of},
        stream::News,
    },
    event::{EventKind, Note, Role, Round},
    session::{Target, UserPattern},
    symbols::{Image, ProbeSet},
};

const MAX_WAIT_DOUBLINGS: u32 = 20;

pub(crate) enum Request {
    /// Begins a round with probes on the plan's user functions and on these, or on no user function.
    Round(Round, Option<Vec<UserPattern>>),
    /// Takes this process's samples and waits from now on. It gets no probes.
    Observe { pid: u32 },
    /// Takes the stacks only of waits that are twice as long as before.
    DoubleMinWait,
}

impl Supervisor<'_> {
    pub(super) fn grant(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Round(round, patterns) => self.begin_round(round, patterns),
            Request::Observe { pid } if !self.processes.contains(&pid) && is_eligible(pid) => {
                self.observed.insert(pid);
                drop(self.news.send(News::Note(Note::Followed { pid })));
                self.tell_of_threads(pid, |comm| vec![EventKind::Rename(comm)]);
                self.attached.programs.set_process_state(pid, process::TRACED)
            }
            Request::Observe { .. } => Ok(()),
            Request::DoubleMinWait => {
                self.wait_doublings = (self.wait_doublings + 1).min(MAX_WAIT_DOUBLINGS);
                let min_ns = self
                    .plan
                    .waits()
                    .map_or(0, |it| it.min_ns.saturating_mul(1 << self.wait_doublings));
                drop(self.news.send(News::Note(Note::MinWait { min_ns })));
                self.attached.programs.set_wait_doublings(self.wait_doublings)
            }
        }
    }

    /// Such a process gets no probes either, unless the selector picks it.
    pub(super) fn is_child_of_observed(&self, pid: u32) -> bool {
        !self.observed.is_empty()
            && !self.processes.contains(&pid)
            && parent_of(pid).is_some_and(|parent| self.observed.contains(&parent))
    }

    fn begin_round(&mut self, round: Round, patterns: Option<Vec<UserPattern>>) -> Result<()> {
        let Attached { probes, resolver, catalog, programs, .. } = &mut self.attached;
        if resolver.replace_functions(patterns) {
            drop(self.news.send(News::NoteAt(self.clock.now_ns(), Note::ProbesChange)));
            let is_of_functions = |set: &ProbeSet| {
                let mut sites = set.probes.iter().flat_map(|probe| probe.meaning.sites());
                sites.any(|site| catalog.sites.lock()[site as usize].is_user_function())
            };
            probes.remove_user(is_of_functions, self.clock.now_ns());
            if self.plan.target == Target::All {
                let sets = resolver.resolve(&Image::default(), None, catalog);
                probes.attach_user(sets, programs, catalog)?;
            }
            self.running().into_iter().try_for_each(|pid| self.search(pid, true).map(drop))?;
        }
        self.tell_news();
        let round = Round { time_ns: self.clock.now_ns(), probed: self.probed_names(), ..round };
        drop(self.news.send(News::NoteAt(round.time_ns, Note::Round(round))));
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
