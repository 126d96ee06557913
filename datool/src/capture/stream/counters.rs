//! Opens the counters, and turns their running totals into what each thread has added.
//!
//! eBPF cannot read a counter that threads inherit. So faults and switches come from the task's
//! own fields, and the rest from a counter on each CPU, which is also read at every switch.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
};

use anyhow::{Context as _, Result};
use datool_common::{CounterRecord, CounterSource, MAX_COUNTERS, moment};
use rustc_hash::FxHashMap;

use crate::{
    capture::kernel::{programs::Programs, sys},
    event::{EventKind, IDLE_TID},
    session::{Counter, CounterOrigin},
    symbols::{Btf, Catalog},
};

struct Open {
    name: String,
    source: CounterSource,
    /// By CPU.
    events: Vec<(u32, OwnedFd)>,
    failed_reads: u64,
}

struct Reading {
    values: [u64; MAX_COUNTERS],
    /// The CPU whose counters have counted for this thread ever since.
    cpu: Option<u16>,
    has_exited: bool,
}

#[derive(Default)]
pub(in crate::capture) struct Counters {
    open: Vec<Open>,
    latest: FxHashMap<u32, Reading>,
    /// Times on a CPU whose beginning was not seen.
    uncounted: u64,
}

fn open(counter: &Counter, types: &Btf) -> io::Result<Open> {
    let (mut source, mut events) = (CounterSource::default(), Vec::new());
    match counter.origin {
        CounterOrigin::Task(members) => {
            for (field, member) in source.task_fields.iter_mut().zip(members) {
                *field =
                    types.offset_of("task_struct", member).ok_or(io::ErrorKind::Unsupported)?;
            }
        }
        CounterOrigin::Perf(kind, config) => {
            source.is_of_cpu = 1;
            for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
                events.push((cpu, sys::open_counter(kind, config, cpu)?));
            }
        }
    }
    Ok(Open { name: counter.name.clone(), source, events, failed_reads: 0 })
}

impl Counters {
    /// One that the machine lacks is left out, with a warning.
    pub(in crate::capture) fn open(wanted: &[Counter], types: &Btf, catalog: &mut Catalog) -> Self {
        let mut counters = Self::default();
        for counter in wanted {
            match open(counter, types) {
                Ok(open) => counters.open.push(open),
                Err(error) => catalog.warn(match error.raw_os_error() {
                    None | Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV) => {
                        format!("this machine has no counter {}, so it is left out", counter.name)
                    }
                    _ => format!(
                        "the counter {} cannot be opened, so it is left out: {error}",
                        counter.name
                    ),
                }),
            }
        }
        counters
    }

    pub(in crate::capture) fn names(&self) -> Vec<String> {
        self.open.iter().map(|open| open.name.clone()).collect()
    }

    pub(in crate::capture) fn sources(&self) -> Vec<CounterSource> {
        self.open.iter().map(|open| open.source).collect()
    }

    pub(in crate::capture) fn install(&self, programs: &Programs) -> Result<()> {
        for (index, open) in self.open.iter().enumerate() {
            let map = programs.map_descriptor(&format!("EVENTS_{index}"))?;
            for (cpu, event) in &open.events {
                sys::set_descriptor(map, *cpu, event.as_fd()).with_context(|| {
                    format!("cannot hand the counter {} to eBPF\nhelp: leave it out", open.name)
                })?;
            }
        }
        Ok(())
    }

    /// A new task's own fields start at zero.
    pub(in crate::capture) fn note_start(&mut self, tid: u32) {
        if !self.open.is_empty() {
            self.latest
                .insert(tid, Reading { values: [0; MAX_COUNTERS], cpu: None, has_exited: false });
        }
    }

    pub(in crate::capture) fn note_exit(&mut self, tid: u32) {
        self.latest.entry(tid).and_modify(|reading| reading.has_exited = true);
    }

    /// After an `exec` or a last switch, the id of a thread that has exited may be another's.
    pub(in crate::capture) fn forget_exited(&mut self, tid: u32) {
        if self.latest.get(&tid).is_some_and(|reading| reading.has_exited) {
            self.latest.remove(&tid);
        }
    }

    /// The lost records may have been switches.
    pub(in crate::capture) fn note_loss(&mut self, tid: u32) {
        self.latest.entry(tid).and_modify(|reading| reading.cpu = None);
    }

    pub(in crate::capture) fn read(
        &mut self,
        record: &CounterRecord,
        mut emit: impl FnMut(EventKind),
    ) {
        let (tid, cpu) = (record.header.tid, record.header.cpu);
        // Idle tasks send no switches, so nothing tells their share of a CPU's count.
        if tid & IDLE_TID != 0 {
            return;
        }
        let first = Reading { values: record.values, cpu: Some(cpu), has_exited: false };
        let latest = self.latest.entry(tid).or_insert(first);
        let is_arriving = record.moment == moment::ARRIVING;
        let has_stayed = latest.cpu == Some(cpu) && !is_arriving;
        self.uncounted += u64::from(!has_stayed && !is_arriving);
        latest.cpu = (record.moment != moment::LEAVING).then_some(cpu);
        let pairs = record.values.into_iter().zip(&mut latest.values);
        for (counter, (open, (now, before))) in (0..).zip(self.open.iter_mut().zip(pairs)) {
            let has_failed = |value: u64| (-4095..0).contains(&(value as i64));
            open.failed_reads += u64::from(has_failed(now));
            if has_failed(now) || has_failed(*before) || (open.source.is_of_cpu != 0 && !has_stayed)
            {
                *before = now;
            } else if now > *before {
                // An interrupt's reading can overtake another, which is then the lower.
                emit(EventKind::Count { counter, amount: now - std::mem::replace(before, now) });
            }
        }
    }

    /// Warns of all that was not counted.
    pub(in crate::capture) fn finish(&self, catalog: &mut Catalog) {
        for Open { name, failed_reads, .. } in self.open.iter().filter(|open| open.failed_reads > 0)
        {
            catalog.warn(format!(
                "{name} could not be read {failed_reads} times, so its counts are too low; \
                 the CPU may have fewer counters than are in use"
            ));
        }
        let of_cpus: Vec<&str> = self
            .open
            .iter()
            .filter(|open| open.source.is_of_cpu != 0)
            .map(|open| &*open.name)
            .collect();
        if self.uncounted > 0 && !of_cpus.is_empty() {
            catalog.warn(format!(
                "{} switches to a CPU were not seen, so the counts of {} are too low",
                self.uncounted,
                of_cpus.join(", ")
            ));
        }
    }
}
