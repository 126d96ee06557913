//! Attaches to the tracepoints around interrupts, and names the interrupts.

use anyhow::{Result, anyhow};
use datool_common::source;

use super::programs::Programs;
use crate::{
    capture::host,
    event::{Context, FunctionKind, Level, Method, ReturnRule, Site},
    symbols::Btf,
};

/// x86's own interrupts, which no driver handles: each one's vector and its tracepoints' name.
const VECTORS: [(u32, &str); 5] = [
    (0xec, "local_timer"),
    (0xfc, "call_function"),
    (0xfb, "call_function_single"),
    (0xfd, "reschedule"),
    (0xf6, "irq_work"),
];

const SOFT: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

/// Each end is attached before its beginning, so that no CPU stays marked.
pub(in crate::capture) fn track(programs: &mut Programs, types: &Btf) -> Result<()> {
    let vectors = VECTORS.map(|(_, tracepoints)| match tracepoints {
        // What matters of that interrupt is the timers that it runs.
        "local_timer" if host::has_hyper_v_timer() => ("timer", "hrtimer_expire"),
        _ => ("vector", tracepoints),
    });
    for (program, tracepoints) in
        vectors.into_iter().chain([("device", "irq_handler"), ("soft", "softirq")])
    {
        if types.tracepoint_arguments(&format!("{tracepoints}_entry")).is_none() {
            continue;
        }
        for (ending, suffix) in [("end", "exit"), ("begin", "entry")] {
            programs
                .attach_tracepoint(&format!("{program}_{ending}"), &format!("{tracepoints}_{suffix}"), Level::Full)
                .map_err(|error| anyhow!("cannot attach to {tracepoints}_{suffix}: {error:#}\nhelp: run `datool doctor`"))?;
        }
    }
    Ok(())
}

pub(in crate::capture) fn context(source: u32) -> Context {
    if source == source::SOFT { Context::SoftIrq } else { Context::HardIrq }
}

pub(in crate::capture) fn site(source: u32, number: u32) -> Site {
    let name = match source {
        source::SOFT => SOFT.get(number as usize).map(|name| name.to_string()),
        source::VECTOR => {
            VECTORS.iter().find(|(vector, _)| *vector == number).map(|(_, name)| name.to_string())
        }
        source::TIMER => Some("hrtimer".into()),
        _ => device_name(number),
    };
    let name = format!("{}:{}", context(source).name(), name.unwrap_or_else(|| number.to_string()));
    Site {
        return_rule: ReturnRule::Void,
        unseen_tail_calls: false,
        never_recurses: true,
        ..Site::new(&name, "kernel", FunctionKind::Kernel, Method::Interrupt)
    }
}

fn device_name(number: u32) -> Option<String> {
    let actions = std::fs::read_to_string(format!("/sys/kernel/irq/{number}/actions")).ok()?;
    Some(actions.trim().to_owned()).filter(|name| !name.is_empty())
}
