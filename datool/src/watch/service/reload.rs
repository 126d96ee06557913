//! Takes a new config whole or not at all.
//!
//! A worker first attaches with its gate closed. Only when all that a config needs are ready do they take over from
//! the old ones, all at the same moment.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{Change, HAND_OVER_LEAD_NS, Service};
use crate::watch::{
    change::{self, Target, Targets},
    http::Server,
    protocol::Running,
    tracer::Tracer,
};
use crate::{
    capture::{now_ns, ticks_since_boot},
    session::{Ids, watch_config::Settings},
};

/// A config whose workers are not all ready by then is refused.
const START_LIMIT: Duration = Duration::from_secs(300);

impl Service {
    pub(super) async fn propose(&mut self, settings: Settings) -> Result<()> {
        let Settings { listen, targets, .. } = settings;
        let with_old = |(label, new)| {
            let target = Target::new(new, self.targets.get(&label));
            (label, target)
        };
        let targets = Targets::from_iter(targets.into_iter().map(with_old));
        let commands = |targets: &Targets| {
            let own = targets.iter().filter(|(_, target)| target.has_command());
            Vec::from_iter(own.map(|(label, it)| (label.clone(), it.settings.plan.target.clone())))
        };
        if self.server.is_some() && commands(&targets) != commands(&self.targets) {
            bail!(
                "a command cannot come, go or change while datool runs\nhelp: start datool again"
            );
        }
        let server = match self.server.as_ref().map(|server| server.wanted.port()) {
            Some(port) if port == listen.port() => None,
            _ => Some(Server::start(listen, Arc::clone(&self.metrics)).await?),
        };

        let is_same = |label: &String| {
            self.targets
                .get(label)
                .is_some_and(|old| old.settings.is_like(&targets[label].settings))
        };
        let (mut kept, mut new_groups) = (Vec::new(), Vec::new());
        for group in change::groups(&targets) {
            match self.tracers.iter().find(|(_, tracer)| tracer.labels == group) {
                Some((name, _)) if group.iter().all(is_same) => kept.push(name.clone()),
                _ => new_groups.push(group),
            }
        }
        let (start_ticks, mut tracers) = (ticks_since_boot(), BTreeMap::new());
        for group in new_groups {
            let name = change::name_of(&group, |name| {
                kept.iter().any(|it| it == name)
                    || tracers.contains_key(name)
                    || targets.contains_key(name)
            });
            let worker = self.start(self.assignment(&name, &group, &targets))?;
            tracers.insert(name, Tracer::new(group, worker));
        }
        let deadline = Instant::now() + START_LIMIT;
        self.change =
            Some(Change { listen, targets, start_ticks, deadline, server, kept, tracers });
        Ok(())
    }

    pub(super) fn refuse(&mut self, error: anyhow::Error) {
        self.change = None;
        if self.server.is_none() {
            self.outcome = Err(error);
        } else {
            self.metrics.lock().is_config_valid.set(0);
            log::error!("the old config stays in force: {error:#}");
        }
    }

    pub(super) fn commit_if_ready(&mut self) {
        let is_ready = |tracer: &Tracer| tracer.next.iter().all(|worker| worker.is_ready);
        let Some(change) = self.change.take_if(|change| change.tracers.values().all(is_ready))
        else {
            return;
        };
        let Change { listen, mut targets, start_ticks, server, kept, tracers, .. } = change;
        for (label, target) in &mut targets {
            // It may have ended while the new workers were starting.
            let old = self.targets.get(label).filter(|old| old.settings.is_like(&target.settings));
            target.has_ended |= old.is_some_and(|old| old.has_ended);
            let pids = Ids::join(&target.settings.flags.trace.pid);
            target.running.get_or_insert(Running { pids, ticks_since_boot: start_ticks });
        }
        self.targets = targets;

        let old = Vec::from_iter(self.tracers.extract_if(.., |name, _| !kept.contains(name)));
        let at_ns = now_ns() + HAND_OVER_LEAD_NS;
        for (name, mut tracer) in tracers {
            let shares_target =
                |old: &&Tracer| old.labels.iter().any(|it| tracer.labels.contains(it));
            let forerunner = old
                .iter()
                .map(|(_, old)| old)
                .filter(|it| it.current.is_some())
                .find(shares_target);
            tracer.heard = forerunner.and_then(|old| old.heard);
            let from_ns = if forerunner.is_some() { at_ns } else { 0 };
            self.tracers.insert(name.clone(), tracer);
            self.begin(&name, from_ns);
        }
        for (_, tracer) in old {
            let is_taken_over = tracer.labels.iter().any(|label| self.targets.contains_key(label));
            self.retire(tracer.current.filter(|_| is_taken_over), at_ns);
        }
        self.metrics.lock().is_config_valid.set(1);
        (self.server, self.is_announced) = (server.or(self.server.take()), false);
        self.next_address = self.server.as_ref().filter(|it| it.wanted != listen).map(|_| listen);
        self.end =
            self.end.or(self.duration.and_then(|duration| Instant::now().checked_add(duration)));
        self.list_in_metrics();
    }

    pub(super) async fn move_server(&mut self) {
        let Some((address, server)) = self.next_address.take().zip(self.server.as_mut()) else {
            return;
        };
        if let Err(error) = server.move_to(address, &self.metrics).await {
            self.metrics.lock().is_config_valid.set(0);
            log::error!("the new config is in force, but for its address: {error:#}");
        }
    }
}
