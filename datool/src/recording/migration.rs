//! Turns the notes of format versions 1 to 3 into today's.
//!
//! Those versions had a note of its own for each change of coverage, and made a dump pass for a search.

use serde::Deserialize;

use crate::event::{
    CoverageChange, Dump, Newcomer, Note, Occasion, Round, SearchStart, SiteId, Tracer, WaitSource,
};

/// The last version that needs this.
pub(super) const LAST_OLD_VERSION: u32 = 3;

#[derive(Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
enum OldNote {
    Search {
        function: Option<String>,
        pids: Vec<u32>,
        datool_pid: u32,
        budget_percent: f64,
        trace_words: Vec<String>,
        #[serde(default)]
        dump: Option<Occasion>,
    },
    Round {
        time_ns: u64,
        subjects: Vec<String>,
        #[serde(default)]
        suspects: Vec<String>,
        probed: Vec<String>,
        #[serde(default)]
        passed: Vec<String>,
    },
    ProbesChange,
    Detach {
        site: SiteId,
        time_ns: u64,
    },
    Followed {
        pid: u32,
    },
    MinWait {
        min_ns: u64,
    },
    #[serde(other)]
    Unchanged,
}

#[derive(Default)]
pub(super) struct Migration {
    /// Set in a dump. Its only round names all its functions, and so makes its note once more.
    occasion: Option<Occasion>,
    waits: Option<WaitSource>,
}

/// For a change that had no time of its own. Its place in the stream stands for that.
fn untimed(change: CoverageChange) -> Note {
    Note::Coverage { time_ns: 0, change }
}

impl Migration {
    /// Reads a chunk of notes.
    pub(super) fn notes(&mut self, json: &[u8]) -> serde_json::Result<Vec<Note>> {
        let old_notes: Vec<OldNote> = serde_json::from_slice(json)?;
        let as_read_today: Vec<Note> = serde_json::from_slice(json)?;
        let mut notes = Vec::new();
        for (old, note) in old_notes.into_iter().zip(as_read_today) {
            self.add(old, note, &mut notes);
        }
        Ok(notes)
    }

    fn add(&mut self, old: OldNote, note: Note, notes: &mut Vec<Note>) {
        match old {
            OldNote::Search { function, pids, datool_pid, budget_percent, trace_words, dump } => {
                notes.push(Note::Tracer(Tracer { pid: datool_pid, trace_words }));
                self.occasion = dump;
                notes.push(match dump {
                    Some(occasion) => {
                        Note::Dump(Dump { occasion, functions: Vec::from_iter(function) })
                    }
                    None => Note::Search(SearchStart {
                        function,
                        pids,
                        budget_percent,
                        ..SearchStart::default()
                    }),
                });
            }
            OldNote::Round { time_ns, subjects, suspects, probed, passed } => {
                if let Some(occasion) = self.occasion {
                    notes.push(Note::Dump(Dump { occasion, functions: subjects }));
                    return;
                }
                // The probes on suspects slowed the subject's calls, which are then unfit to compare.
                let subjects = if suspects.is_empty() { subjects } else { Vec::new() };
                let round = Round { subjects, probed, rejected: passed, ..Round::default() };
                notes.push(Note::Coverage { time_ns, change: CoverageChange::Round(round) });
            }
            OldNote::ProbesChange => notes.push(untimed(CoverageChange::ProbesChanging)),
            OldNote::Detach { site, time_ns } => {
                notes.push(Note::Coverage { time_ns, change: CoverageChange::Detached { site } });
            }
            OldNote::Followed { pid } => {
                let newcomer = Newcomer { pid, is_bystander: true, threads: Vec::new() };
                notes.push(untimed(CoverageChange::Joined(newcomer)));
            }
            OldNote::MinWait { min_ns } => {
                if let Some(waits) = self.waits {
                    notes.push(untimed(CoverageChange::Waits(WaitSource { min_ns, ..waits })));
                }
            }
            OldNote::Unchanged => {
                if let Note::Sources(sources) = &note {
                    self.waits = sources.waits;
                }
                notes.push(note);
            }
        }
    }
}
