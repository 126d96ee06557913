//! Keeps every core busy, although a machine runs one script at a time.

use std::{
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, mpsc::Sender},
    time::{Duration, Instant},
};

use libtest_mimic::Failed;

use super::{Case, MACHINES, Machine};

/// A test that takes longer says so, since the whole run must stay quick.
const SLOW: Duration = Duration::from_secs(20);

pub(crate) struct Job<'a> {
    pub(crate) case: &'a Case,
    pub(crate) machine: &'a Machine,
    pub(crate) outcome: Sender<Result<(), Failed>>,
}

impl Job<'_> {
    fn run(self) {
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.case.run)(self.machine)));
        if start.elapsed() > SLOW {
            eprintln!("{} on {} took {:.0?}", self.case.name, self.machine.name, start.elapsed());
        }
        let _ = self.outcome.send(outcome.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").into()
        }));
    }
}

struct Queue<'a> {
    waiting: Vec<Job<'a>>,
    busy: Vec<&'static str>,
}

impl<'a> Queue<'a> {
    /// The next job of the free machine that has the most left, so that all finish together.
    fn take(&mut self) -> Option<Job<'a>> {
        let names = || self.waiting.iter().map(|job| job.machine.name);
        let free = MACHINES.iter().filter(|name| !self.busy.contains(name));
        let machine = free.max_by_key(|name| names().filter(|other| other == *name).count())?;
        let index = names().position(|name| name == *machine)?;
        self.busy.push(self.waiting[index].machine.name);
        Some(self.waiting.remove(index))
    }
}

/// The tests that compare times come last, and each has the computer to itself.
pub(crate) fn run_all(jobs: Vec<Job<'_>>, workers: Option<usize>) {
    let (timed, waiting): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.case.is_timed);
    let (queue, freed) = (Mutex::new(Queue { waiting, busy: Vec::new() }), Condvar::new());
    let work = || {
        let mut state = queue.lock().unwrap();
        while !state.waiting.is_empty() {
            let Some(job) = state.take() else {
                state = freed.wait(state).unwrap();
                continue;
            };
            drop(state);
            let machine = job.machine.name;
            job.run();
            state = queue.lock().unwrap();
            state.busy.retain(|other| *other != machine);
            freed.notify_all();
        }
    };
    // One more than there are cores, since tests also sleep.
    let usual = std::thread::available_parallelism().map_or(1, NonZero::get) + 1;
    std::thread::scope(|scope| (0..workers.unwrap_or(usual)).for_each(|_| drop(scope.spawn(work))));
    timed.into_iter().for_each(Job::run);
}
