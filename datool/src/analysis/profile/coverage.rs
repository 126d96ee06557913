//! The one timeline of what a trace has observed: which functions had probes when, at which level requests were
//! observed, and which processes were only bystanders. Every rate and every verdict is about covered time.

use std::collections::BTreeSet;

use crate::event::{CoverageChange, Level, Note, Round};

#[derive(Debug)]
struct TimedRound {
    round: Round,
    start_ns: u64,
    /// When the round ended; `None` while it goes on.
    end_ns: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Coverage {
    /// Whether the probes change from round to round. This is false for a trace whose probes are
    /// there from its beginning to its end.
    has_rounds: bool,
    rounds: Vec<TimedRound>,
    /// The subjects of all rounds so far.
    subjects: BTreeSet<String>,
    bystanders: BTreeSet<u32>,
    /// Each change of the level, with its time.
    levels: Vec<(u64, Level)>,
}

impl Coverage {
    /// Follows the notes that change the coverage. `reached_ns` is how far the stream's events have
    /// come.
    pub(in crate::analysis) fn note(&mut self, note: &Note, reached_ns: u64) {
        match note {
            Note::Search(_) => self.has_rounds = true,
            Note::Coverage { time_ns, change } => self.change(change, *time_ns, reached_ns),
            _ => {}
        }
    }

    fn change(&mut self, change: &CoverageChange, time_ns: u64, reached_ns: u64) {
        match change {
            CoverageChange::ProbesChanging => self.end_round(time_ns.max(reached_ns)),
            CoverageChange::Round(round) => {
                self.end_round(time_ns);
                self.has_rounds = true;
                self.subjects.extend(round.subjects.iter().cloned());
                self.rounds.push(TimedRound {
                    round: round.clone(),
                    start_ns: time_ns,
                    end_ns: None,
                });
            }
            CoverageChange::Level { level } => self.levels.push((time_ns, *level)),
            CoverageChange::Joined(newcomer) if newcomer.is_bystander => {
                self.bystanders.insert(newcomer.pid);
            }
            CoverageChange::Joined(newcomer) => drop(self.bystanders.remove(&newcomer.pid)),
            _ => {}
        }
    }

    fn end_round(&mut self, time_ns: u64) {
        if let Some(last) = self.rounds.last_mut() {
            last.end_ns.get_or_insert(time_ns);
        }
    }

    /// Each change of the level, with its time. A trace without any has had the full level throughout.
    pub(crate) fn levels(&self) -> &[(u64, Level)] {
        &self.levels
    }

    /// When the requests were last observed, if they no longer are.
    pub(in crate::analysis) fn off_since_ns(&self) -> Option<u64> {
        self.levels.last().filter(|(_, level)| *level == Level::Off).map(|(time_ns, _)| *time_ns)
    }

    /// For how long the trace has had a lower level than this one, up to `until_ns`.
    pub(crate) fn ns_below(&self, level: Level, until_ns: u64) -> u64 {
        let ends_ns = self.levels.iter().skip(1).map(|(time_ns, _)| *time_ns).chain([until_ns]);
        let lower = self.levels.iter().zip(ends_ns).filter(|((_, its), _)| *its < level);
        let lengths_ns =
            lower.map(|((start_ns, _), end_ns)| end_ns.min(until_ns).saturating_sub(*start_ns));
        lengths_ns.fold(0, u64::saturating_add)
    }

    pub(crate) fn has_rounds(&self) -> bool {
        self.has_rounds
    }

    /// All rounds so far, oldest first.
    pub(crate) fn rounds(&self) -> impl DoubleEndedIterator<Item = &Round> + ExactSizeIterator {
        self.rounds.iter().map(|timed| &timed.round)
    }

    /// The round that is going on; `None` while the probes change.
    pub(in crate::analysis) fn present_round(&self) -> Option<&Round> {
        self.rounds.last().filter(|last| last.end_ns.is_none()).map(|last| &last.round)
    }

    /// The subjects of the last round that had any.
    pub(in crate::analysis) fn last_subjects(&self) -> Option<&[String]> {
        self.rounds().rev().map(|round| &round.subjects[..]).find(|subjects| !subjects.is_empty())
    }

    pub(in crate::analysis) fn has_been_subject(&self, function: &str) -> bool {
        self.subjects.contains(function)
    }

    /// Whether the process is traced only because a target waits for it.
    pub(in crate::analysis) fn is_bystander(&self, pid: u32) -> bool {
        self.bystanders.contains(&pid)
    }

    /// When the first of the wanted rounds began.
    pub(in crate::analysis) fn first_start_ns(
        &self,
        is_wanted: impl Fn(&Round) -> bool,
    ) -> Option<u64> {
        self.rounds.iter().find(|timed| is_wanted(&timed.round)).map(|timed| timed.start_ns)
    }

    /// The length of the wanted rounds together, up to `until_ns`.
    pub(in crate::analysis) fn length_ns(
        &self,
        until_ns: u64,
        is_wanted: impl Fn(&Round) -> bool,
    ) -> u64 {
        let mut length_ns: u64 = 0;
        for timed in self.rounds.iter().filter(|timed| is_wanted(&timed.round)) {
            let end_ns = timed.end_ns.unwrap_or(u64::MAX).min(until_ns);
            length_ns = length_ns.saturating_add(end_ns.saturating_sub(timed.start_ns));
        }
        length_ns
    }
}
