//! Turns a stream of events into a [`Profile`]. No kernel: times in, figures out.
//!
//! Memory follows the number of threads and call paths, never the number of events.
//!
//! `pairing` turns events into calls and waits, `totals` adds those up into a `profile`, and
//! `questions` builds on that. A `pass` takes a stream through them, and `shards` runs a pass on
//! each core. An `inquiry` is the part of a pass that gathers evidence of why calls were slow, and
//! `runtimes` says what the frames of a stack mean.

mod inquiry;
mod pairing;
mod pass;
mod profile;
pub(crate) mod questions;
pub(crate) mod runtimes;
mod shards;
#[cfg(test)]
pub(crate) mod tests;
mod totals;

pub(crate) use pairing::analyzer::Analyzer;
pub(crate) use profile::*;
pub(crate) use questions::{tail::Questions, timeline::*};
pub(crate) use runtimes::FrameRole;

pub(crate) use self::pass::Pass;
use crate::{
    event::{ReturnRule, Sink},
    session::{CutCalls, Format, UsageError, ViewFlags},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) cut_calls: CutCalls,
    /// Counts in whole microseconds, and keeps each thread's [`Legacy`] figures.
    pub(crate) is_for_da_tool: bool,
    /// Takes the estimated cost of the probes out of the times of calls.
    pub(crate) compensate: bool,
    /// Once many threads have exited, adds each further one to an earlier one of its pool, so that
    /// memory follows the live threads. Such a profile has no [`Timeline`].
    pub(crate) folds_threads: bool,
    /// Lets several cores share the threads. Such a profile has no [`Timeline`] either.
    pub(crate) uses_all_cores: bool,
    /// What to keep of single calls.
    pub(crate) questions: Questions,
    /// Only these processes, unless empty.
    pub(crate) pids: Vec<u32>,
    /// Only these threads, unless empty.
    pub(crate) tids: Vec<u32>,
    /// Only calls of this function and the calls inside them.
    pub(crate) under: Option<String>,
    /// Only the samples whose leaf is in the file with this real path.
    pub(crate) sample_module: Option<String>,
    /// Return types that replace the recorded ones, by function name.
    pub(crate) return_rules: Vec<(String, ReturnRule)>,
}

impl Options {
    /// Puts these in the place of the format's own questions, if there are any.
    pub(crate) fn ask(&mut self, questions: Questions, format: Format) -> Result<(), UsageError> {
        if questions.is_empty() {
            return Ok(());
        }
        let only_explains =
            questions == Questions { explain: questions.explain.clone(), ..Questions::default() };
        if format == Format::Html && only_explains {
            self.questions.explain = questions.explain;
            return Ok(());
        }
        if !matches!(format, Format::Text | Format::Json) {
            return Err(UsageError("this format has no place for --slowest, --explain, --histogram or --by\nhelp: use text or json".into()));
        }
        self.questions = questions;
        self.folds_threads = false;
        Ok(())
    }

    #[inline]
    fn wants_thread(&self, pid: u32, tid: u32) -> bool {
        let allows = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
        allows(&self.pids, pid) && allows(&self.tids, tid)
    }
}

impl From<&ViewFlags> for Options {
    fn from(view: &ViewFlags) -> Self {
        Self {
            cut_calls: view.cut_calls(),
            is_for_da_tool: view.format().is_da_tool(),
            compensate: view.compensate,
            folds_threads: !view.per_thread && view.format().shows_only_pools(),
            uses_all_cores: !matches!(view.format(), Format::Perfetto | Format::Parquet),
            questions: Questions::of_format(view.format()),
            ..Self::default()
        }
    }
}

/// Analyses the stream that `replay` feeds to a sink. It may take two passes, because only the end
/// of a trace shows which calls never return, and only a return that a call was open all along.
pub(crate) fn analyse<E>(
    options: &Options,
    mut replay: impl FnMut(&mut dyn Sink) -> Result<(), E>,
) -> Result<Profile, E> {
    if let Some(profile) = shards::analyse(options, &mut replay)? {
        return Ok(profile);
    }
    let mut pass = Pass::new(Analyzer::new(options.clone()));
    replay(&mut pass)?;
    if pass.analyzer.needs_second_pass() {
        pass = Pass::new(pass.analyzer.into_second_pass());
        replay(&mut pass)?;
    }
    Ok(pass.into_profile())
}

/// Adds to a sum of times. Only a forged file can reach the limit, and it must not panic.
pub(crate) fn add_saturating(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}
