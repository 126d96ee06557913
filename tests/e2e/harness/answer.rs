//! The part of the JSON contract that holds the answer of `why`.

use serde::Deserialize;

use super::stacks::{Stack, Waker};

#[derive(Debug, Deserialize)]
pub(crate) struct Answer {
    pub(crate) function: Option<String>,
    pub(crate) verdict: String,
    pub(crate) overhead_percent: f64,
    pub(crate) observed_percent: f64,
    pub(crate) causes: Vec<Cause>,
    pub(crate) heaviest: Vec<Cause>,
    pub(crate) command: String,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Cause {
    pub(crate) path: Stack,
    pub(crate) kind: String,
    pub(crate) pattern: String,
    pub(crate) share: f64,
    pub(crate) source: Option<String>,
    pub(crate) on: Option<String>,
    pub(crate) waited_for: Option<Waker>,
}

impl Answer {
    /// From a whole report.
    #[track_caller]
    pub(crate) fn of(report: &serde_json::Value) -> Self {
        Self::deserialize(&report["why"]).unwrap()
    }

    /// All but a wait for a CPU: other programs on this computer can really cause one at any time.
    pub(crate) fn own_causes(&self) -> Vec<&Cause> {
        self.causes.iter().filter(|cause| cause.kind != "neighbour").collect()
    }

    /// The largest of those, which must be of this kind and have this path.
    #[track_caller]
    pub(crate) fn cause(&self, kind: &str, path: &str) -> &Cause {
        let first = self.own_causes().into_iter().next();
        let found = first.filter(|cause| cause.kind == kind && cause.path.has(path));
        found.unwrap_or_else(|| panic!("the cause is not {kind} in {path}: {self:#?}"))
    }
}
