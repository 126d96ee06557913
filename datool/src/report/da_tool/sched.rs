//! `process_sched_info` and `summary_sched.csv`: the intervals between a thread's switches.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::{microseconds, percent};
use crate::analysis::{Legacy, Switch, Thread};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// An interval is what its first switch says, and the last switch starts an empty one.
    V1,
    /// An interval whose two switches do not fit together is invalid.
    V2,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Running,
    Scheduling,
    Invalid,
}

fn intervals(switches: &[Switch], layout: Layout) -> impl Iterator<Item = (Switch, Switch, Kind)> {
    let last = switches.last().filter(|_| layout == Layout::V1).map(|last| (*last, *last));
    switches.windows(2).map(|pair| (pair[0], pair[1])).chain(last).map(move |(from, to)| {
        let kind = match (from.is_out, to.is_out) {
            (true, is_out) if layout == Layout::V1 || !is_out => Kind::Scheduling,
            (false, is_out) if layout == Layout::V1 || (is_out && from.cpu == to.cpu) => {
                Kind::Running
            }
            _ => Kind::Invalid,
        };
        (from, to, kind)
    })
}

#[derive(Default)]
struct Sums {
    all_us: u64,
    scheduling_us: u64,
    running_us: u64,
    running_us_by_cpu: BTreeMap<u32, u64>,
    switches: u64,
    migrations: u64,
    /// Of the intervals that are off the CPU for certain.
    valid_switches: u64,
    valid_migrations: u64,
}

impl Sums {
    fn new(switches: &[Switch], layout: Layout) -> Self {
        let mut sums = Self::default();
        for (from, to, kind) in intervals(switches, layout) {
            let us = microseconds(to.time_ns - from.time_ns);
            sums.all_us += us;
            sums.switches += u64::from(from.is_out);
            sums.migrations += u64::from(from.cpu != to.cpu);
            if kind == Kind::Scheduling {
                sums.scheduling_us += us;
                sums.valid_switches += 1;
                sums.valid_migrations += u64::from(from.cpu != to.cpu);
            } else if kind == Kind::Running && us > 0 {
                sums.running_us += us;
                *sums.running_us_by_cpu.entry(from.cpu).or_default() += us;
            }
        }
        if layout == Layout::V1 {
            let arrivals =
                || switches.iter().filter(|switch| !switch.is_out).map(|switch| switch.cpu);
            sums.migrations = arrivals()
                .zip(arrivals().skip(1))
                .filter(|(before, after)| before != after)
                .count() as u64;
            sums.valid_migrations = sums.migrations;
        }
        sums
    }
}

pub(super) fn write_summary<'a>(
    threads: impl Iterator<Item = (&'a Thread, &'a Legacy)>,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    out.write_all(match layout {
        Layout::V1 => {
            b"pid,delaySum,schedSwitchDelay,schedSwitchPercentage,schedSwitchTimes,cpuSwitchTimes\n"
        }
        Layout::V2 => {
            b"pid,validDelaySum,vaildSchedSwitchDelay,validSchedSwitchPercentage,\
              validSchedSwitchTimes,validCpuSwitchTimes\n"
        }
    })?;
    for (Thread { tid, .. }, legacy) in threads {
        let Sums { scheduling_us, running_us, valid_switches, valid_migrations, .. } =
            Sums::new(&legacy.switches, layout);
        let (valid_us, share) =
            (scheduling_us + running_us, percent(scheduling_us, scheduling_us + running_us));
        writeln!(
            out,
            "{tid},{valid_us},{scheduling_us},{share},{valid_switches},{valid_migrations},"
        )?;
    }
    Ok(())
}

pub(super) fn write_intervals<'a>(
    threads: impl Iterator<Item = (&'a Thread, &'a Legacy)>,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (Thread { tid, .. }, legacy) in threads {
        let sums = Sums::new(&legacy.switches, layout);
        let Sums {
            all_us,
            scheduling_us,
            running_us,
            switches,
            migrations,
            valid_switches,
            valid_migrations,
            ..
        } = sums;
        match layout {
            Layout::V1 => writeln!(
                out,
                "pid,{tid},delaySum,{all_us},schedSwitchDelay,{scheduling_us},runtime,{running_us},\
                 cpuSwitchTimes,{migrations},"
            ),
            Layout::V2 => writeln!(
                out,
                "pid,{tid},\ncpuSwitchTimes,{migrations},schedSwitchTimes,{switches},delaySum,{all_us},\n\
                 vaildCpuSwitchTimes,{valid_migrations},vaildSchedSwitchTimes,{valid_switches},\
                 validDelaySum,{},vaildSchedSwitchDelay,{scheduling_us},validRuntime,{running_us},",
                scheduling_us + running_us
            ),
        }?;
        for (cpu, us) in &sums.running_us_by_cpu {
            writeln!(out, " core  {cpu}, run time {us}")?;
        }
        for (from, to, kind) in intervals(&legacy.switches, layout) {
            let [(from_s, from_us), (to_s, to_us)] = [from, to].map(|switch| {
                (switch.time_ns / 1_000_000_000, microseconds(switch.time_ns) % 1_000_000)
            });
            write!(out, "startTime,{from_s}.{from_us:06},endTime,{to_s}.{to_us:06},")?;
            let name = ["running", "scheduling", "invalid"][kind as usize];
            match layout {
                Layout::V1 if kind == Kind::Running => writeln!(out, "coreIndex,{}", from.cpu),
                Layout::V1 => writeln!(out, "coreIndex,-1"),
                Layout::V2 => writeln!(
                    out,
                    "startCoreId,{},endCoreId,{},coreTraceType,{name}",
                    from.cpu, to.cpu
                ),
            }?;
        }
        writeln!(out)?;
    }
    Ok(())
}
