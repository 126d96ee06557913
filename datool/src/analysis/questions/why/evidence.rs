//! All that the engine has gathered: the records of each subject's calls, and what the trace has cost.

use super::{records::CallRecords, servers::AwaitedServers};
use crate::{analysis::totals::functions::FunctionTotals, event::FunctionKind, governor::Account};

/// No more functions get records, so that a trace of thousands takes no more memory.
const MAX_SUBJECTS: usize = 128;

/// The functions whose calls are to be compared. Requests always are.
pub(in crate::analysis) enum Subjects<'a> {
    Named(&'a [String]),
    /// All that are traced, apart from system calls and events.
    Any,
}

impl Subjects<'_> {
    pub(super) fn has(&self, function: &FunctionFacts) -> bool {
        match self {
            _ if function.kind == FunctionKind::Request => function.is_reported,
            Self::Named(names) => names.contains(&function.name),
            Self::Any => {
                function.is_reported
                    && !matches!(function.kind, FunctionKind::Syscall | FunctionKind::Event)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct FunctionFacts {
    name: String,
    pub(super) kind: FunctionKind,
    is_reported: bool,
    /// When it lost its probes for good, counted from the trace's beginning.
    pub(super) detached_at_ns: Option<u64>,
}

impl FunctionFacts {
    pub(super) fn of(function: &FunctionTotals) -> Self {
        Self {
            name: function.name.clone(),
            kind: function.kind,
            is_reported: function.is_reported,
            detached_at_ns: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct Evidence {
    /// Each function that has ever been a subject, by its name.
    pub(super) subjects: Vec<(String, CallRecords)>,
    /// In a dump, the call that it was written for. That is among its subject's records too.
    pub(super) stalled_call: CallRecords,
    /// Whether a function was wanted as a subject, and found no room.
    pub(super) is_incomplete: bool,
    /// The traced functions, by their ids.
    pub(super) functions: Vec<FunctionFacts>,
    /// What the trace has cost its target, by estimate.
    pub(in crate::analysis) cost: Account,
    pub(in crate::analysis) awaited_servers: AwaitedServers,
}

impl Evidence {
    /// `None` unless the function has been a subject, and was called meanwhile.
    pub(in crate::analysis) fn records(&self, function: &str) -> Option<&CallRecords> {
        let (_, records) = self.subjects.iter().find(|(name, _)| name == function)?;
        Some(records).filter(|records| records.entries > 0)
    }

    pub(super) fn is_listener(&self, function: &str) -> bool {
        self.namesakes(function).any(|facts| facts.kind == FunctionKind::Request)
    }

    /// The subjects that are the requests on a listener.
    pub(super) fn listeners(&self) -> impl Iterator<Item = (&str, &CallRecords)> {
        let all = self.subjects.iter().map(|(name, records)| (&**name, records));
        all.filter(|(name, records)| records.entries > 0 && self.is_listener(name))
    }

    pub(super) fn subject_names(&self) -> impl Iterator<Item = &str> {
        self.subjects.iter().map(|(name, _)| &**name)
    }

    /// The ids of the functions with this name.
    pub(super) fn ids_of(&self, function: &str) -> impl Iterator<Item = usize> {
        (0..self.functions.len()).filter(move |id| self.functions[*id].name == function)
    }

    pub(super) fn namesakes(&self, function: &str) -> impl Iterator<Item = &FunctionFacts> {
        self.functions.iter().filter(move |facts| facts.name == function)
    }

    /// Adds the evidence from the other threads of the same trace, which has the same subjects.
    pub(in crate::analysis) fn merge(&mut self, other: &Self) {
        for ((_, records), (_, more)) in self.subjects.iter_mut().zip(&other.subjects) {
            records.merge(more);
        }
        self.stalled_call.merge(&other.stalled_call);
        self.cost.merge(&other.cost);
    }

    /// The index of a subject's records, which are made if there is room.
    pub(super) fn index_of(&mut self, function: usize) -> Option<usize> {
        let name = &self.functions[function].name;
        if let Some(index) = self.subjects.iter().position(|(known, _)| known == name) {
            return Some(index);
        }
        if self.subjects.len() == MAX_SUBJECTS {
            self.is_incomplete = true;
            return None;
        }
        self.subjects.push((name.clone(), CallRecords::default()));
        Some(self.subjects.len() - 1)
    }
}
