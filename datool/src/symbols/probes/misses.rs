//! Keeps track of the patterns that have matched nothing, and of whether they still may.
//!
//! A pattern without a match is an error, unless the target may yet load a library or start a program
//! that has it. Then the trace goes on, and watches for new code.

use std::collections::HashSet;

use super::{catalog::Unmatched, extras::Extras, hazards, search::Miss};
use crate::{
    session::{CaptureSpec, Selector, Target, UserPattern},
    symbols::process::image::Image,
};

pub(super) struct Misses<'a> {
    spec: &'a CaptureSpec,
    /// For each pattern: whether it has matched anywhere, and else why not.
    outcomes: Vec<Result<(), Option<Miss>>>,
    /// Whether a process may yet load what the patterns name.
    may_load: bool,
    /// Each pattern, by index, with a process in which it matched nothing.
    lacking: Vec<(usize, u32)>,
    /// The patterns, by index, whose module some process does not have yet.
    absent: HashSet<(usize, Option<u32>)>,
}

impl<'a> Misses<'a> {
    pub(super) fn new(spec: &'a CaptureSpec) -> Self {
        let outcomes = spec.probes.user.iter().map(|_| Err(None)).collect();
        Self { spec, outcomes, may_load: false, lacking: Vec::new(), absent: HashSet::new() }
    }

    pub(super) fn note_image(&mut self, image: &Image) {
        self.may_load |= image.modules.iter().any(|module| {
            module.dynamic.imports.contains("dlopen") && !hazards::is_runtime_library(module)
        });
    }

    /// Takes the result of a search for the spec's pattern with this index, and returns what was found.
    pub(super) fn note_search<T>(
        &mut self,
        index: usize,
        pid: Option<u32>,
        searched: Result<T, Miss>,
    ) -> Option<T> {
        let scope = (index, pid.filter(|_| !self.spec.is_unscoped()));
        if searched.as_ref().is_err_and(|miss| miss.lacks_module) {
            self.absent.insert(scope);
        } else {
            self.absent.remove(&scope);
        }
        match searched {
            Ok(found) => {
                self.outcomes[index] = Ok(());
                Some(found)
            }
            Err(miss) => {
                if let Target::Pids(pids) = &self.spec.members.target
                    && self.lacking.len() < pids.len() * self.spec.probes.user.len()
                {
                    self.lacking.extend(pid.map(|pid| (index, pid)));
                }
                if let Err(first_miss) = &mut self.outcomes[index] {
                    first_miss.get_or_insert(miss);
                }
                None
            }
        }
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.absent.retain(|(_, own)| *own != Some(pid));
    }

    /// A warning for each process that lacks a function which another has.
    pub(super) fn partly_matched(&self) -> Vec<String> {
        let partly = self.lacking.iter().filter(|(index, _)| self.outcomes[*index].is_ok());
        partly
            .map(|(index, pid)| {
                format!("nothing matches `{}` in process {pid}", self.spec.probes.user[*index])
            })
            .collect()
    }

    /// Whether the processes must be watched for the libraries that they load.
    pub(super) fn is_watching(&self, extras: &Extras<'_>) -> bool {
        self.is_waiting(extras) || (extras.may_be_anywhere() && self.may_load)
    }

    /// Whether some pattern waits for code that is not loaded yet.
    pub(super) fn is_waiting(&self, extras: &Extras<'_>) -> bool {
        (self.may_load && !self.absent.is_empty()) || !self.unmatched(extras, true).is_empty()
    }

    /// The cause and the remedy for each pattern without a match: those that may still get one,
    /// or the others.
    pub(super) fn unmatched(&self, extras: &Extras<'_>, waiting: bool) -> Vec<Unmatched> {
        let outcomes = self.spec.probes.user.iter().zip(&self.outcomes);
        let functions = outcomes
            .filter_map(|(wanted, outcome)| Some((wanted, outcome.as_ref().err()?.as_ref()?)))
            .filter(|(wanted, miss)| self.may_come_later(wanted, miss) == waiting)
            .map(|(_, miss)| (miss.cause.clone(), miss.remedy.clone()));
        let markers_may_come = self.may_load || self.may_meet_programs();
        let markers = extras.missing_markers().into_iter().filter(|_| markers_may_come == waiting);
        let ends =
            extras.missing_ends().into_iter().filter(|_| self.may_meet_programs() == waiting);
        functions.chain(markers).chain(ends).collect()
    }

    /// A span with one end would only ever be incomplete.
    pub(super) fn broken_span(&self, extras: &Extras<'_>) -> Option<Unmatched> {
        extras.missing_ends().into_iter().find(|_| !self.may_meet_programs())
    }

    fn may_come_later(&self, wanted: &UserPattern, miss: &Miss) -> bool {
        (self.may_meet_programs() && (miss.lacks_module || wanted.module.is_none()))
            || (miss.lacks_module && self.may_load)
    }

    /// Whether processes may yet come, and bring other programs.
    fn may_meet_programs(&self) -> bool {
        self.spec.members.follows_forks
            || match self.spec.members.selector {
                // Others of that name will run the same program.
                Some(Selector::Name(_)) => self.spec.members.target == Target::Pids(Vec::new()),
                _ => self.spec.members.selector.is_some(),
            }
    }
}
