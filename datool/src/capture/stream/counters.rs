//! Opens the counters, and turns their running totals into what each thread has added.
//!
//! eBPF cannot read a counter that threads inherit. So faults and switches come from the task's
//! own fields, and the rest from a counter on each CPU, which is also read at every switch.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd as _, OwnedFd},
};

use anyhow::{Context as _, Result};
use datool_common::{CounterRecord, CounterSource, MAX_COUNTERS, moment};
use rustc_hash::FxHashMap;

use super::SocketCounters;
use crate::{
    capture::{
        host::events::{self, ListedEvent},
        kernel::{programs::Programs, sys},
    },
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
    /// Each count is multiplied by this, and then stands for that.
    factor: u64,
    unit: Option<String>,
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

impl Open {
    fn new(name: &str) -> Self {
        let (source, events, failed_reads, unit) = Default::default();
        Self { name: name.into(), source, events, failed_reads, factor: 1, unit }
    }

    fn in_task(name: &str, members: &[&str], types: &Btf) -> io::Result<Self> {
        let mut open = Self::new(name);
        for (field, member) in open.source.task_fields.iter_mut().zip(members) {
            *field = types.offset_of("task_struct", member).ok_or(io::ErrorKind::Unsupported)?;
        }
        Ok(open)
    }

    fn on_cpus(name: &str, kind: u32, configs: [u64; 3]) -> io::Result<Self> {
        let mut open = Self::new(name);
        open.source.is_of_cpu = 1;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            open.events.push((cpu, sys::open_counter(kind, configs, cpu)?));
        }
        Ok(open)
    }

    /// Counts are whole numbers, so a scale that is not one becomes a part of the unit.
    fn listed(name: &str, ListedEvent { parts, scale, unit }: ListedEvent) -> io::Result<Self> {
        let [(event, _)] = parts[..] else { return Err(io::ErrorKind::Unsupported.into()) };
        let open = Self::on_cpus(name, event.kind, event.configs)?;
        Ok(if scale >= 1.0 && scale.fract() == 0.0 {
            Self { factor: scale as u64, unit, ..open }
        } else {
            Self {
                unit: Some(format!("{scale:e} {}", unit.unwrap_or_default()).trim().into()),
                ..open
            }
        })
    }
}

impl Counters {
    /// One that the machine lacks is left out, with a warning.
    pub(in crate::capture) fn open(
        wanted: &[Counter],
        types: &Btf,
        catalog: &mut Catalog,
    ) -> (Self, SocketCounters) {
        let (mut counters, mut of_sockets) = (Self::default(), SocketCounters::default());
        for Counter { name, origin } in wanted {
            let opened = match *origin {
                CounterOrigin::Task(members) => Open::in_task(name, members, types).map(Some),
                CounterOrigin::Perf(kind, config) => {
                    Open::on_cpus(name, kind, [config, 0, 0]).map(Some)
                }
                CounterOrigin::Listed => match events::find(events::DEVICES.as_ref(), name) {
                    Ok(listed) if listed.parts.iter().any(|(_, cpus)| cpus.is_some()) => {
                        of_sockets.open(name, listed).map(|()| None)
                    }
                    Ok(listed) => Open::listed(name, listed).map(Some),
                    Err(warning) => {
                        catalog.warn(warning);
                        continue;
                    }
                },
            };
            match opened {
                Ok(open) => counters.open.extend(open),
                Err(error) => catalog.warn(match error.raw_os_error() {
                    None | Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV) => {
                        format!("this machine has no counter {name}, so it is left out")
                    }
                    _ => format!("the counter {name} cannot be opened, so it is left out: {error}"),
                }),
            }
        }
        (counters, of_sockets)
    }

    pub(in crate::capture) fn units(&self) -> BTreeMap<String, String> {
        self.open.iter().filter_map(|open| Some((open.name.clone(), open.unit.clone()?))).collect()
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
                let amount = (now - std::mem::replace(before, now)).saturating_mul(open.factor);
                emit(EventKind::Count { counter, amount });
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
