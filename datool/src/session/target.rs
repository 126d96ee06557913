//! Which processes a trace is of.

use std::{ffi::OsString, fmt, path::PathBuf};

use super::{Ids, Pattern, TraceFlags, UsageError};

/// The processes of a trace.
#[derive(Clone, Debug)]
pub(crate) struct Members {
    pub(crate) target: Target,
    pub(crate) selection: Option<Selection>,
    /// A selection gets its selector once the running system has been asked.
    pub(crate) selector: Option<Selector>,
    /// The pids that the user has typed.
    pub(crate) named_pids: Vec<u32>,
    pub(crate) follows_forks: bool,
    pub(crate) runs_command_as_root: bool,
    /// What went amiss when the processes were looked for.
    pub(crate) warnings: Vec<String>,
}

/// A target that is chosen by more than ids, as the user has written it.
#[derive(Clone, Debug)]
pub(crate) enum Selection {
    Name(String),
    Cgroup(String),
    Unit(String),
    Container(String),
    Pods(String),
}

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
        if !flags.pid.is_empty() || Selection::of(flags).is_some() {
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

impl Selection {
    pub(super) fn of(flags: &TraceFlags) -> Option<Self> {
        let TraceFlags { name, cgroup, unit, container, pod, .. } = flags;
        (name.clone().map(Self::Name))
            .or(cgroup.clone().map(Self::Cgroup))
            .or(unit.clone().map(Self::Unit))
            .or(container.clone().map(Self::Container))
            .or(pod.clone().map(Self::Pods))
    }
}

/// Such as `unit nginx`.
impl fmt::Display for Selection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(out, "processes named {name}"),
            Self::Cgroup(path) => write!(out, "cgroup {path}"),
            Self::Unit(unit) => write!(out, "unit {unit}"),
            Self::Container(id) => write!(out, "container {id}"),
            Self::Pods(pattern) => write!(out, "pods named {pattern}"),
        }
    }
}
