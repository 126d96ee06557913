//! The system calls over all threads, with their failures by error number.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use crate::{
    analysis::{Function, Wait},
    event::FunctionKind,
    report::{
        table::Table,
        words::{count, duration, error_name, percent, printable},
    },
};

pub(super) fn write(functions: &[Function], out: &mut dyn Write) -> io::Result<()> {
    let calls: Vec<&Function> = functions
        .iter()
        .filter(|function| function.kind == FunctionKind::Syscall && function.is_called())
        .collect();
    let figures = |call: &Function| {
        [
            call.total_ns,
            call.total_ns
                .saturating_sub(call.off_cpu_ns)
                .saturating_sub(call.waits.ns(Wait::Unknown)),
            call.calls(),
            call.errors.values().sum(),
        ]
    };
    let mut sums = [0_u64; 4];
    for call in &calls {
        sums.iter_mut()
            .zip(figures(call))
            .for_each(|(sum, figure)| *sum = sum.saturating_add(figure));
    }
    let row = |[total_ns, on_cpu_ns, calls, errors]: [u64; 4]| {
        let errors = if errors > 0 { count(errors) } else { String::new() };
        [percent(total_ns, sums[0]), duration(total_ns), duration(on_cpu_ns), count(calls), errors]
    };
    let mut table = Table::new(&["SHARE", "TOTAL", "ON-CPU", "CALLS", "ERRORS"], "SYSTEM CALL");
    for call in &calls {
        let mut errors: Vec<_> = call.errors.iter().collect();
        errors.sort_by_key(|(_, times)| Reverse(**times));
        let errors: Vec<_> = errors
            .iter()
            .map(|(number, times)| format!("{} {}", count(**times), error_name(**number)))
            .collect();
        let name = printable(&call.name);
        table.row(
            row(figures(call)),
            if errors.is_empty() { name } else { format!("{name}: {}", errors.join(", ")) },
        );
    }
    if calls.len() > 1 {
        table.row(row(sums), "all".into());
    }
    table.write("System calls", out)
}
