//! What the notes of `datool why` have said so far.

use std::collections::BTreeSet;

use crate::event::{Note, Round, SearchStart, Throttling};

#[derive(Debug, Default)]
pub(crate) struct SearchLog {
    pub(crate) start: SearchStart,
    /// Each with its end, unless it still goes on.
    pub(crate) rounds: Vec<(Round, Option<u64>)>,
    pub(crate) throttling: Option<Throttling>,
    /// The processes in which the search may pick no function.
    pub(crate) code_makers: BTreeSet<u32>,
    /// Whether no other process was traced, when the last of them was found.
    are_all_code_makers: bool,
}

impl SearchLog {
    /// `reached_ns` is how far the stream's events have come.
    pub(in crate::analysis) fn note(&mut self, note: &Note, reached_ns: u64) {
        match note {
            Note::ProbesChange => self.end_round(reached_ns),
            Note::Round(round) => {
                self.end_round(round.time_ns);
                self.rounds.push((round.clone(), None));
            }
            Note::Throttling(throttling) => self.throttling = Some(throttling.clone()),
            Note::MakesCode { pid, is_last } => {
                self.code_makers.insert(*pid);
                self.are_all_code_makers = *is_last;
            }
            _ => {}
        }
    }

    /// Whether there is no process left in which the search may pick a function.
    pub(crate) fn has_only_code_makers(&self) -> bool {
        self.are_all_code_makers
    }

    fn end_round(&mut self, time_ns: u64) {
        if let Some((_, end_ns)) = self.rounds.last_mut() {
            end_ns.get_or_insert(time_ns);
        }
    }

    /// Those of the last round that had any.
    pub(crate) fn last_subjects(&self) -> Option<&[String]> {
        let mut subjects = self.rounds.iter().rev().map(|(round, _)| &round.subjects[..]);
        subjects.find(|subjects| !subjects.is_empty())
    }

    /// The length of the wanted rounds, up to `now_ns`.
    pub(crate) fn time_ns(&self, now_ns: u64, is_wanted: impl Fn(&Round) -> bool) -> u64 {
        let wanted = self.rounds.iter().filter(|(round, _)| is_wanted(round));
        wanted.fold(0, |sum, (round, end_ns)| {
            sum.saturating_add(
                end_ns.map_or(now_ns, |it| it.min(now_ns)).saturating_sub(round.time_ns),
            )
        })
    }
}
