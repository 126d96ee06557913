//! A log of when each complete call ended and how long it took, and of the states of the threads.
//!
//! A record is three numbers: a head that says what it is about, its end as a difference from the
//! last record's end, and its duration. The head has the kind of record in its lowest bits, and a
//! function or a thread above them. A record of calls that were only counted also has their number.

use std::io;

use super::single_calls::SingleCalls;
use crate::{
    analysis::{CallInterval, Profile, State, StateInterval, Wait},
    event::CountedTurns,
    parallel::on_cores,
    recording::{Spool, varint},
};

/// How many of a head's bits hold the kind of record.
const KIND_BITS: u32 = 3;

/// The kind of record for a running thread. Each lower kind is the number of a [`Wait`].
const RUNNING: usize = Wait::EVERY.len();

/// The kind of record for a complete call.
const CALL: usize = RUNNING + 1;

/// The kind of record for several calls of one duration.
const COUNTED: usize = CALL + 1;

/// A record as it is read back, with the profile's numbers for functions and threads.
pub(crate) enum Logged {
    Call {
        function: usize,
        end_ns: u64,
        duration_ns: u64,
        calls: u64,
    },
    /// A stretch of a thread's life. Without `wait`, the thread was running.
    State {
        thread: usize,
        wait: Option<Wait>,
        start_ns: u64,
        end_ns: u64,
    },
}

#[derive(Default)]
pub(super) struct CallLog {
    spool: Spool,
    last_ns: u64,
}

impl CallLog {
    #[inline(always)]
    fn put(&mut self, kind: usize, subject: usize, end_ns: u64, duration_ns: u64) {
        let head = subject << KIND_BITS | kind;
        let end = varint::difference(&mut self.last_ns, end_ns);
        varint::put_all(self.spool.record(), [head as u64, end, duration_ns]);
    }

    #[inline(always)]
    pub(super) fn call(&mut self, call: &CallInterval) {
        self.put(CALL, call.entry.function, call.end_ns, call.duration_ns);
    }

    pub(super) fn counted(&mut self, function: usize, turns: &CountedTurns) {
        for &(duration_ns, calls) in &turns.durations_ns {
            let head = function << KIND_BITS | COUNTED;
            let end = varint::difference(&mut self.last_ns, turns.time_ns);
            varint::put_all(self.spool.record(), [head as u64, end, duration_ns, calls.into()]);
        }
    }

    pub(super) fn state(&mut self, interval: &StateInterval) {
        let kind = match interval.state {
            State::Running { .. } => RUNNING,
            State::Waiting { wait, .. } => wait as usize,
            State::Unknown => Wait::Unknown as usize,
        };
        self.put(kind, interval.thread, interval.end_ns, interval.end_ns - interval.start_ns);
    }

    pub(super) fn finish(self) -> Spool {
        self.spool
    }
}

/// Passes every record that the profile has logged to `add`.
///
/// The logs of the shards are read side by side, each into its own copy of `empty`. The copies are
/// returned, for the caller to merge.
pub(crate) fn fold_log<T: Clone + Send + Sync>(
    profile: &Profile,
    empty: &T,
    add: impl Fn(&mut T, Logged) + Sync,
) -> io::Result<Vec<T>> {
    let rerun = &profile.rerun;
    let fold = |part: &SingleCalls| {
        let mut folded = empty.clone();
        let mut last_ns = 0;
        part.log.read(|record| {
            let head = record.number()? as usize;
            let kind = head % (1 << KIND_BITS);
            let subject = head >> KIND_BITS;
            let end_ns = varint::apply(&mut last_ns, record.number()?);
            let duration_ns = record.number()?;
            let logged = match kind {
                CALL | COUNTED => Logged::Call {
                    function: *rerun.function_indexes.get(subject)?,
                    end_ns,
                    duration_ns,
                    calls: if kind == COUNTED { record.number()? } else { 1 },
                },
                _ => Logged::State {
                    thread: *rerun.thread_indexes.get(part.first_thread + subject)?,
                    wait: Wait::EVERY.get(kind).copied(),
                    start_ns: end_ns - duration_ns,
                    end_ns,
                },
            };
            add(&mut folded, logged);
            Some(())
        })?;
        Ok(folded)
    };
    on_cores(profile.single_calls.iter().collect(), fold).into_iter().collect()
}
