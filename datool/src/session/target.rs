//! Which processes a trace is of.

use std::{ffi::OsString, path::PathBuf};

use super::{Ids, Pattern, TraceFlags, UsageError};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    /// With a [`Selector`], those that the trace begins with, if any.
    Pids(Vec<u32>),
    All,
    Command(Vec<OsString>),
}

/// The rule by which processes join a trace, before it begins and while it runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Selector {
    /// The descendants of those that are traced.
    Tree,
    Name(String),
    /// The processes in the cgroup with this folder, and in those below it.
    Cgroup(PathBuf),
    /// Those in the Kubernetes pods with such a name.
    Pods(Pattern),
}

impl Target {
    /// Only the running system can say which processes have a name or are in a cgroup.
    pub(super) fn of(flags: &TraceFlags, has_config: bool) -> Result<Self, UsageError> {
        if flags.tree && flags.pid.is_empty() {
            return Err(UsageError("--tree adds the descendants of --pid\nhelp: give --pid PID; for a command's children, use -f".into()));
        }
        if !flags.pid.is_empty() || flags.describe_selection().is_some() {
            let mut pids = Ids::join(&flags.pid);
            pids.sort_unstable();
            pids.dedup();
            Ok(Self::Pids(pids))
        } else if !flags.command.is_empty() {
            Ok(Self::Command(flags.command.clone()))
        } else if flags.all || has_config {
            Ok(Self::All)
        } else {
            Err(UsageError(
                "nothing to trace\nhelp: give --pid PID, --name NAME, --all, or `-- COMMAND`"
                    .into(),
            ))
        }
    }
}

impl TraceFlags {
    /// Such as `unit nginx`, if the target is chosen by more than ids.
    pub(crate) fn describe_selection(&self) -> Option<String> {
        let flags = [
            ("processes named", &self.name),
            ("cgroup", &self.cgroup),
            ("unit", &self.unit),
            ("container", &self.container),
            ("pods named", &self.pod),
        ];
        flags.into_iter().find_map(|(kind, given)| Some(format!("{kind} {}", given.as_ref()?)))
    }
}
