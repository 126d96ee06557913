//! Which processes a trace is of.

use std::{collections::BTreeMap, ffi::OsString, fmt};

use super::{Ids, Pattern, TraceFlags, UsageError};

/// The processes of a trace.
#[derive(Clone, Debug)]
pub(crate) struct Members {
    pub(crate) target: Target,
    pub(crate) selection: Option<Selection>,
    /// A selection gets its selector once the running system has been asked.
    pub(crate) selector: Option<Selector>,
    /// Whose each of the first processes is, once the running system has been asked.
    pub(crate) owners: BTreeMap<u32, Owner>,
    /// Whether a unit, a cgroup or a container that is not there yet is waited for.
    pub(crate) may_come_later: bool,
    /// The pids that the user has typed.
    pub(crate) named_pids: Vec<u32>,
    pub(crate) follows_forks: bool,
    pub(crate) runs_command_as_root: bool,
    /// What went amiss when the processes were looked for.
    pub(crate) warnings: Vec<String>,
}

/// A target that is chosen by more than ids, as the user has written it.
#[derive(Clone, Debug, PartialEq)]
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
    /// The processes in the cgroup with this path, and in those below it.
    Cgroup(String),
    Unit(String),
    Container(String),
    /// Those in the Kubernetes pods with such a name.
    Pods(Pattern),
    /// Those of all these targets, which share the trace. Each process has an [`Owner`].
    Parts(Vec<Part>),
}

/// One of the targets that share a trace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) label: String,
    pub(crate) selector: Selector,
    pub(crate) follows_forks: bool,
}

/// Whose a process is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    /// The indexes of the parts that have picked it, in order.
    pub(crate) parts: Vec<usize>,
    /// As `NAMESPACE/NAME`, if one of those has picked it by its pod.
    pub(crate) pod: Option<String>,
}

impl Owner {
    /// That of every process in a trace with one target.
    pub(crate) fn only() -> Self {
        Self { parts: vec![0], pod: None }
    }

    pub(crate) fn add(&mut self, part: usize, pod: Option<&str>) {
        if let Err(place) = self.parts.binary_search(&part) {
            self.parts.insert(place, part);
        }
        self.pod = self.pod.take().or(pod.map(String::from));
    }
}

impl Selector {
    pub(crate) fn is_of_cgroups(&self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Unit(_) | Self::Container(_) | Self::Pods(_))
    }
}

impl Members {
    /// Joins the members of several targets, each with its label. The running system has been asked about each.
    pub(crate) fn of_all(targets: Vec<(String, Self)>) -> Self {
        let (mut parts, mut owners) = (Vec::new(), BTreeMap::<u32, Owner>::new());
        let (mut named_pids, mut warnings) = (Vec::new(), Vec::new());
        for (index, (label, members)) in targets.into_iter().enumerate() {
            for (pid, own) in members.owners {
                owners.entry(pid).or_default().add(index, own.pod.as_deref());
            }
            named_pids.extend(members.named_pids);
            warnings.extend(members.warnings);
            let selector = members.selector.unwrap_or(Selector::Tree);
            parts.push(Part { label, selector, follows_forks: members.follows_forks });
        }
        Self {
            target: Target::Pids(owners.keys().copied().collect()),
            selection: None,
            selector: Some(Selector::Parts(parts)),
            owners,
            may_come_later: true,
            named_pids,
            follows_forks: false,
            runs_command_as_root: false,
            warnings,
        }
    }

    pub(crate) fn has_owners(&self) -> bool {
        matches!(self.selector, Some(Selector::Parts(_)))
    }

    /// A trace with one target has one part, unless nothing can join it.
    pub(crate) fn parts(&self) -> Vec<Part> {
        match self.selector.clone() {
            Some(Selector::Parts(parts)) => parts,
            Some(selector) => {
                vec![Part { label: String::new(), selector, follows_forks: self.follows_forks }]
            }
            None => Vec::new(),
        }
    }

    /// The names under which processes are wanted.
    pub(crate) fn names(&self) -> Vec<String> {
        let name = |part: Part| match part.selector {
            Selector::Name(name) => Some(name),
            _ => None,
        };
        self.parts().into_iter().filter_map(name).collect()
    }

    pub(crate) fn are_in_cgroups(&self) -> bool {
        self.parts().iter().any(|part| part.selector.is_of_cgroups())
    }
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
