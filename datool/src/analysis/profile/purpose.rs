//! What the stream says of who made the trace, and what for.

use std::collections::BTreeSet;

use crate::event::{Dump, Note, Occasion, SearchStart, Tracer};

#[derive(Debug, Default)]
pub(crate) struct Purpose {
    /// The process that made the trace; `None` in recordings that do not say.
    pub(crate) tracer: Option<Tracer>,
    pub(crate) search: Option<SearchStart>,
    pub(crate) dump: Option<Dump>,
    /// What a search has measured of its own cost. Older recordings, and those that were cut short, lack it.
    pub(crate) overhead_percent: Option<f64>,
    /// The processes that make code as they run, in which a search may pick no function.
    pub(crate) code_makers: BTreeSet<u32>,
    /// Whether no other process was traced when the latest of the `code_makers` was found.
    pub(crate) has_only_code_makers: bool,
}

/// The slow call that made the watcher write a dump.
pub(in crate::analysis) struct Stall<'a> {
    pub(in crate::analysis) function: &'a str,
    pub(in crate::analysis) limit_ns: u64,
    /// Older recordings do not say when it began, so it cannot be told from their other slow calls.
    pub(in crate::analysis) start_ns: Option<u64>,
}

impl Purpose {
    pub(in crate::analysis) fn note(&mut self, note: &Note) {
        match note {
            Note::Tracer(tracer) => self.tracer = Some(tracer.clone()),
            Note::Search(search) => self.search = Some(search.clone()),
            Note::Dump(dump) => self.dump = Some(dump.clone()),
            Note::Overhead { percent } => self.overhead_percent = Some(*percent),
            Note::MakesCode { pid, is_last } => {
                self.code_makers.insert(*pid);
                self.has_only_code_makers = *is_last;
            }
            _ => {}
        }
    }

    /// `None` unless the trace is the dump of a stall.
    pub(in crate::analysis) fn stall(&self) -> Option<Stall<'_>> {
        let dump = self.dump.as_ref()?;
        match dump.occasion {
            Occasion::Stall { limit_ns, start_ns, .. } => {
                Some(Stall { function: dump.functions.first()?, limit_ns, start_ns })
            }
            Occasion::Signal => None,
        }
    }

    /// Whether the trace was made to find the cause of slow calls.
    pub(crate) fn asks_why(&self) -> bool {
        self.search.is_some() || self.dump.is_some()
    }
}
