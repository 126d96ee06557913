//! When each complete call ended and how long it took, and the states of the threads.
//!
//! A record is three numbers: what it is about, its end as a difference from the last one, and its
//! duration. The first has the kind of record in its lowest bits, and a function or a thread above.

use std::io;

use super::gather::SingleCalls;
use crate::{
    analysis::{CallInterval, Profile, State, StateInterval, Wait},
    parallel::on_cores,
    recording::{Spool, varint},
};

const KIND_BITS: u32 = 3;

/// The kinds below these are the waits.
const RUNNING: usize = Wait::EVERY.len();
const CALL: usize = RUNNING + 1;

/// With the profile's numbers for functions and threads.
pub(crate) enum Logged {
    Call {
        function: usize,
        end_ns: u64,
        duration_ns: u64,
    },
    /// Without `wait`, the thread was running.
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
        let (head, end) =
            (subject << KIND_BITS | kind, varint::difference(&mut self.last_ns, end_ns));
        varint::put_all(self.spool.record(), [head as u64, end, duration_ns]);
    }

    #[inline(always)]
    pub(super) fn call(&mut self, call: &CallInterval) {
        self.put(CALL, call.entry.function, call.end_ns, call.duration_ns);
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

/// Has `add` take all that the profile has logged. Its parts are read side by side, each into a copy of
/// `empty`, and those are returned.
pub(crate) fn fold_log<T: Clone + Send + Sync>(
    profile: &Profile,
    empty: &T,
    add: impl Fn(&mut T, Logged) + Sync,
) -> io::Result<Vec<T>> {
    let rerun = &profile.rerun;
    let fold = |part: &SingleCalls| {
        let (mut folded, mut last_ns) = (empty.clone(), 0);
        part.log.read(|record| {
            let head = record.number()? as usize;
            let (kind, subject) = (head % (1 << KIND_BITS), head >> KIND_BITS);
            let end_ns = varint::apply(&mut last_ns, record.number()?);
            let duration_ns = record.number()?;
            let logged = match kind {
                CALL => Logged::Call {
                    function: *rerun.function_indexes.get(subject)?,
                    end_ns,
                    duration_ns,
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
