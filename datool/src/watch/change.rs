//! Works out which tracers a new config needs, and which of the running ones will do.

use std::collections::BTreeMap;

use super::protocol::{AssignedTarget, Running, Usual};
use crate::session::watch_config::TargetSettings;

/// A target of the config that is in force.
pub(super) struct Target {
    pub(super) settings: TargetSettings,
    /// `None` until its first worker is ready.
    pub(super) running: Option<Running>,
    pub(super) usual: Vec<Usual>,
    /// Whether its processes have exited, and no others can take their place.
    pub(super) has_ended: bool,
}

pub(super) type Targets = BTreeMap<String, Target>;

impl Target {
    pub(super) fn has_command(&self) -> bool {
        !self.settings.flags.trace.command.is_empty()
    }

    /// `old` is the target with the same label in the last config. Its pids may be other processes' by now.
    pub(super) fn new(settings: TargetSettings, old: Option<&Self>) -> Self {
        let has_same_processes = |old: &&Self| {
            let [old, new] = [&old.settings, &settings].map(|it| it.plan.members());
            (old.target, old.selection, old.selector, old.follows_forks)
                == (new.target, new.selection, new.selector, new.follows_forks)
        };
        let has_same_pids = |old: &Self| old.settings.flags.trace.pid == settings.flags.trace.pid;
        let same = old.filter(|old| has_same_processes(old) || old.has_command());
        Self {
            running: same.and_then(|old| old.running.clone()),
            usual: same.map(|old| old.usual.clone()).unwrap_or_default(),
            has_ended: old.is_some_and(|old| old.has_ended && has_same_pids(old)),
            settings,
        }
    }

    pub(super) fn assigned(&self, label: &str) -> AssignedTarget {
        let TargetSettings { words, is_named, .. } = self.settings.clone();
        let (running, usual) = (self.running.clone(), self.usual.clone());
        AssignedTarget { label: label.into(), words, is_named, running, usual }
    }
}

/// The labels of each tracer's targets.
pub(super) fn groups(targets: &Targets) -> Vec<Vec<String>> {
    let (mut groups, mut shared) = (Vec::new(), BTreeMap::<_, Vec<String>>::new());
    for (label, target) in targets.iter().filter(|(_, target)| !target.has_ended) {
        match &target.settings.shared_words {
            Some(words) => shared.entry(words).or_default().push(label.clone()),
            None => groups.push(vec![label.clone()]),
        }
    }
    groups.extend(shared.into_values());
    groups
}

/// A tracer of one target has that one's label. Any other gets the first free name.
pub(super) fn name_of(group: &[String], is_taken: impl Fn(&str) -> bool) -> String {
    if let [only] = group {
        return only.clone();
    }
    let mut names = (1..).map(|number| match number {
        1 => "(shared)".into(),
        _ => format!("(shared {number})"),
    });
    names.find(|name: &String| !is_taken(name)).unwrap_or_default()
}
