//! The two ends of a trace: the notes that open its stream, and the counts that close it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use aya_log::EbpfLogger;

use super::{GRACE, Observer, Run};
use crate::{
    capture::{
        host::threads, jumps::Jumps, kernel::settings::excluded_syscalls, process::Launch,
        supervisor::Supervisor,
    },
    event::{Level, Note, Sources},
};

impl Run<'_> {
    pub(super) fn snapshots(&self) -> Vec<Note> {
        let pids: Vec<u32> = self.processes.keys().copied().collect();
        threads::snapshots((!self.traces_all()).then_some(&pids))
            .into_iter()
            .filter(|thread| Some(thread.pid) != self.holder_pid)
            .map(Note::Thread)
            .collect()
    }

    /// The notes that come before the trace begins.
    pub(super) fn announce(&mut self, observer: &mut impl Observer) {
        self.costs.iter().for_each(|cost| observer.note(&Note::Cost(*cost)));
        observer.note(&Note::Sources(Sources {
            counters: self.reader.counters().names(),
            counter_units: self.reader.counters().units(),
            sample_hz: self.spec.sample_hz,
            excluded_syscalls: excluded_syscalls(self.spec),
            lacks_switches: false,
            waits: self.spec.waits(),
            has_values: self.spec.reads_values() || self.spec.probes.requests.has_labels,
            has_requests: self.spec.probes.requests.are_wanted(),
        }));
        self.reader.announce(observer);
    }

    pub(super) fn begin(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        observer: &mut impl Observer,
    ) -> Result<()> {
        if let Some(readings) = &mut self.cost_readings {
            self.governor.begin(&readings.take()?, self.spec.duration.unwrap_or(Duration::MAX));
        }
        if let Some(levels) = &mut self.levels {
            levels.maps.set_counted_time(observer.counted_time_ns())?;
            levels.maps.set_level(Level::Full, self.clock.now_ns())?;
        }
        self.socket_counters.begin();
        // Whatever happens between this moment and the opening of the gates is missed, so nothing else is done in
        // between. The observer still hears of it before any event, since this thread drains the rings.
        self.begin_ns = self.clock.now_ns();
        self.set_gates(true)?;
        observer.note(&Note::Begin { time_ns: self.begin_ns });
        match (&mut self.launch, &self.jumps) {
            (Some(launch), Some(jumps)) => {
                let warnings = jumps.start(launch, supervisor.programs())?;
                warnings.into_iter().for_each(|text| observer.note(&Note::Warning { text }));
            }
            (Some(launch), None) => launch.release(),
            // Read behind the open gate, so that no thread can start unseen in between.
            (None, _) => self.snapshots().iter().for_each(|snapshot| observer.note(snapshot)),
        }
        Ok(())
    }

    /// Debug information can take minutes to fetch and to read, so a signal ends the wait for it.
    fn await_debug_information(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        mut is_interrupted: impl FnMut(Option<&Launch>) -> bool,
        observer: &mut impl Observer,
    ) {
        const PATIENCE: Duration = Duration::from_secs(2);
        let mut start = Some(Instant::now());
        while self.reader.has_notes_to_come(observer) | supervisor.is_checking() {
            if start.take_if(|start| start.elapsed() > PATIENCE).is_some() {
                log::info!("reading debug information; Ctrl-C goes on without it");
            }
            if is_interrupted(self.launch.as_ref()) {
                let text = "not all debug information was read, so lines and inlined functions may be missing";
                return observer.note(&Note::Warning { text: text.into() });
            }
        }
    }

    /// The gate was closed at `time_ns`. `is_interrupted` waits a moment for a signal.
    pub(super) fn end(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        time_ns: u64,
        is_interrupted: impl FnMut(Option<&Launch>) -> bool,
        observer: &mut impl Observer,
    ) -> Result<()> {
        std::thread::sleep(GRACE);
        supervisor.check_at_end();
        while self.reader.drain(u64::MAX, |_| (), observer) {}
        if let Some(readings) = &mut self.cost_readings {
            self.governor.add_usage(&readings.take()?);
            observer.note(&Note::Overhead { percent: self.governor.overhead_percent() });
        }
        self.follow_changes(BTreeSet::new(), observer);
        if self.spec.conduct.awaits_source_lines {
            self.await_debug_information(supervisor, is_interrupted, observer);
        }
        let losses = supervisor.finish_stream(&mut self.reader, time_ns)?;
        self.reader.announce(observer);
        self.kernel_log.iter_mut().for_each(EbpfLogger::flush);
        observer.events(&losses);
        if let parks @ 1.. = self.gate.missed_parks()? {
            let text = format!(
                "too many goroutines waited at once, so {parks} of their waits or readiers are missing"
            );
            observer.note(&Note::Warning { text });
        }
        if let Some(text) = self.jumps.as_ref().and_then(Jumps::warning_at_end) {
            observer.note(&Note::Warning { text: text.into() });
        }
        let hits = self.lost_hits();
        let (lost, lost_calls) = (self.gate.lost()? + hits, Some(self.gate.lost_calls()? + hits));
        observer.note(&Note::End { time_ns, lost, lost_calls, missed: supervisor.misses() });
        Ok(())
    }
}
