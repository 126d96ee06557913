//! `summary_delay.csv`: each thread's functions, for all results, the non-negative and the negative.

use std::io::{self, Write};

use super::{microseconds, name, ratio};
use crate::analysis::{Latency, Legacy, Profile, Thread};

pub(super) fn write<'a>(
    profile: &Profile,
    threads: impl Iterator<Item = (&'a Thread, &'a Legacy)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    write!(out, "note : (r>=0) => (int)return value >=0; ave => average delay,pid,function,")?;
    for class in ["", "(r>=0)", "(r<0)"] {
        for column in ["call_times", "ave", "sum", "min", "max", "p50", "p80", "p95", "p99"] {
            write!(out, "{column}{class},")?;
        }
    }
    writeln!(out)?;
    for (thread, legacy) in threads {
        for row in &legacy.rows {
            write!(out, ",{},{},", thread.tid, name(profile, row.function))?;
            for class in row.classes {
                let Latency {
                    calls, sum_ns, min_ns, max_ns, p50_ns, p80_ns, p95_ns, p99_ns, ..
                } = class.unwrap_or_default();
                write!(out, "{calls},{:.3},", ratio(microseconds(sum_ns), calls))?;
                for ns in [sum_ns, min_ns, max_ns, p50_ns, p80_ns, p95_ns, p99_ns] {
                    write!(out, "{},", microseconds(ns))?;
                }
            }
            writeln!(out)?;
        }
    }
    Ok(())
}
