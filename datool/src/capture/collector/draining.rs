//! The loop that drains the rings, and what it watches meanwhile: the budget, and the processes.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    sync::mpsc::Sender,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::Result;
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::FxHashSet;
use tokio::io::{Interest, unix::AsyncFd};

use super::{GRACE, Observer, Progress, Run, TICK};
use crate::{
    capture::{kernel::sys, pace::Pace, process::Signals, stream::Change, supervisor::Order},
    event::{CoverageChange, Event, EventKind, Level, Note, SiteId},
    governor::{Action, Moment},
};

/// Few records come between bursts, and each wake-up takes a CPU from a busy server.
const TICK_BETWEEN_BURSTS: Duration = Duration::from_millis(100);

impl Run<'_> {
    pub(super) async fn until_stopped(
        &mut self,
        signals: &mut Signals,
        to_supervisor: &Sender<Order>,
        has_supervisor_failed: impl Fn() -> bool,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let watch = |ring: BorrowedFd<'_>| {
            let own = ring.try_clone_to_owned()?;
            // SAFETY: the watcher owns this descriptor, and nothing replaces it.
            anyhow::Ok(
                unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }
                    .map_err(std::io::Error::from)?,
            )
        };
        let rings: Vec<AsyncFd<OwnedFd>> =
            self.reader.ring_descriptors().map(watch).collect::<Result<_, _>>()?;
        let (start, duration) = (Instant::now(), self.spec.duration.unwrap_or(Duration::MAX));
        let may_get_more = self.traces_all() || self.spec.awaits_strangers();
        loop {
            // Before the drain, so that the supervisor hears what a process did before it forgets it.
            let exited = self.exited_processes();
            // Drains for a tick at most, so that a flood cannot keep the trace from ending.
            let (round, mut has_backlog) = (Instant::now(), true);
            while has_backlog && round.elapsed() < TICK {
                has_backlog = self.drain(observer);
            }
            self.keep_within_budget(start.elapsed(), observer);
            self.keep_level(duration.saturating_sub(start.elapsed()), observer)?;
            self.follow_changes(exited, observer);
            let is_all_read = !has_backlog && !self.reader.is_held_up();
            let mut is_over = self.processes.is_empty() && !may_get_more && is_all_read;
            if is_over {
                tokio::time::sleep(GRACE).await;
                // A process that forked and exited may have left a child to follow.
                self.drain(observer);
                self.follow_changes(BTreeSet::new(), observer);
                is_over = self.processes.is_empty();
            }
            let progress = Progress {
                elapsed: start.elapsed(),
                received: self.received,
                lost: self.gate.lost()? + self.lost_hits(),
                now_ns: self.clock.now_ns(),
                settled_ns: self.reader.settled_ns(),
                processes: self.processes.len(),
                skipped_functions: self.reader.skipped_functions,
            };
            is_over |= progress.elapsed >= duration || has_supervisor_failed();
            let requests = observer.steer(&progress, &self.governor);
            is_over |= !observer.progress(&progress);
            if observer.wants_ongoing_waits() {
                self.send_ongoing_waits(observer);
            }
            if !is_over {
                self.orders.extend(requests.into_iter().map(Order::Grant));
            }
            // Only a supervisor that has failed is gone, and joining it says why.
            self.orders.drain(..).for_each(|order| drop(to_supervisor.send(order)));
            if is_over {
                return Ok(());
            }
            let pace = Pace::of(self.spec);
            let has_calls = self
                .reader
                .events()
                .iter()
                .any(|it| matches!(it.kind, EventKind::Call(_) | EventKind::Transfer(_)));
            let tick = match &self.levels {
                Some(levels) if levels.is_rising() => pace.tick / 4,
                Some(levels) if levels.present != Level::Full => TICK_BETWEEN_BURSTS,
                _ if has_calls => pace.tick,
                _ => pace.idle_tick,
            };
            let a_ring_is_filling = poll_fn(|context| {
                let woken = rings.iter().filter_map(|ring| match ring.poll_read_ready(context) {
                    Poll::Ready(guard) => guard.ok(),
                    Poll::Pending => None,
                });
                if woken.map(|mut guard| guard.clear_ready()).count() > 0 {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            });
            tokio::select! {
                biased;
                () = signals.next(self.launch.as_ref()) => return Ok(()),
                () = tokio::task::yield_now(), if has_backlog => {}
                () = a_ring_is_filling => {}
                () = tokio::time::sleep(tick.min(duration - progress.elapsed)) => {}
            }
        }
    }

    /// Returns whether records are still waiting.
    fn drain(&mut self, observer: &mut impl Observer) -> bool {
        let preview = |events: &[Event]| self.governor.preview(events);
        let has_backlog = self.reader.drain(self.clock.now_ns(), preview, observer);
        let events = self.reader.events();
        self.received += events.len() as u64;
        self.governor.count(self.reader.sites(), events);
        has_backlog
    }

    fn keep_within_budget(&mut self, elapsed: Duration, observer: &mut impl Observer) {
        let reached_ns = self.reader.settled_ns().max(self.begin_ns);
        let moment = Moment {
            elapsed_ns: elapsed.as_nanos() as u64,
            settled_ns: reached_ns - self.begin_ns,
        };
        for action in self.governor.step(moment) {
            match action {
                Action::Detach(sites) => {
                    // Their later events are dropped, so their coverage ends where the stream is now.
                    for site in BTreeSet::from_iter(sites.iter().copied()) {
                        let change = CoverageChange::Detached { site };
                        observer.note(&Note::Coverage { time_ns: reached_ns, change });
                    }
                    self.detach(sites);
                }
                Action::AttachAgain(sites) => self.orders.push(Order::AttachAgain(sites)),
                Action::DropHelpers(sites) => self.detach(sites),
                Action::ThinWaits(waits) => self.orders.push(Order::ThinWaits(waits)),
                Action::Warn(text) => observer.note(&Note::Warning { text: text.into() }),
            }
        }
    }

    /// `left` is the time until the trace ends at the latest.
    fn keep_level(&mut self, left: Duration, observer: &impl Observer) -> Result<()> {
        let Some(readings) = &mut self.cost_readings else { return Ok(()) };
        if readings.is_due() {
            self.governor.add_usage(&readings.take()?);
        }
        let Some(levels) = &mut self.levels else { return Ok(()) };
        let now_ns = self.clock.now_ns();
        let wanted = self.governor.choose_level(levels.present, now_ns, left, observer.need());
        levels.maps.set_counted_time(observer.counted_time_ns())?;
        levels.maps.set_quick_ns(self.governor.quick_ns().min(observer.longest_counted_ns()))?;
        self.orders.extend(levels.approach(wanted, &mut self.reader)?);
        Ok(())
    }

    fn detach(&mut self, sites: FxHashSet<SiteId>) {
        self.reader.ignore(&sites);
        self.jumps.iter_mut().for_each(|jumps| jumps.switch_off(&sites));
        self.orders.push(Order::Detach(sites));
    }

    pub(super) fn watch_process(&mut self, pid: u32) {
        match sys::open_process(pid) {
            Ok(process) => drop(self.processes.insert(pid, process)),
            Err(_) => self.orders.push(Order::Forget { pid }),
        }
    }

    fn exited_processes(&self) -> BTreeSet<u32> {
        let mut polled: Vec<_> = self
            .processes
            .values()
            .map(|process| PollFd::new(process.as_fd(), PollFlags::POLLIN))
            .collect();
        let _ = poll(&mut polled, PollTimeout::ZERO);
        let all = self.processes.keys().zip(polled);
        all.filter(|(_, process)| process.any() == Some(true)).map(|(pid, _)| *pid).collect()
    }

    pub(super) fn follow_changes(
        &mut self,
        mut exited: BTreeSet<u32>,
        observer: &mut impl Observer,
    ) {
        self.kernel_log.iter_mut().for_each(EbpfLogger::flush);
        let changes = self.reader.take_changes();
        if self.traces_all() {
            return;
        }
        for change in changes {
            if let Some(death) = self.deaths.follow(change) {
                observer.note(&Note::Death(death));
            }
            self.orders.push(Order::Follow(change));
            if let Change::NewProcess { pid } = change {
                // If it has the id of one that has exited, it takes that one's place.
                exited.remove(&pid);
                self.watch_process(pid);
            }
        }
        for pid in exited {
            self.processes.remove(&pid);
            self.orders.push(Order::Forget { pid });
        }
    }
}
