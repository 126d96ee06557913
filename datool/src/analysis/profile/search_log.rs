//! What the notes of `datool why` have said so far.

use crate::event::{Note, Round, SearchStart, Throttling};

#[derive(Debug, Default)]
pub(crate) struct SearchLog {
    pub(crate) start: SearchStart,
    /// Each with its end, unless it still goes on.
    pub(crate) rounds: Vec<(Round, Option<u64>)>,
    pub(crate) throttling: Option<Throttling>,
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
            _ => {}
        }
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
