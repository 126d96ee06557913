//! Why a thread was off the CPU, and what took the CPU from under it.

use std::collections::BTreeMap;

use crate::harness::*;

cases! {
    each_wait_has_its_reason: &["host", "5.10", "6.12", "arm64"],
    interrupts_are_calls_of_their_own: &["host", "5.10", "6.12", "arm64"],
    system_calls_are_counted_as_strace_counts_them: HOST,
    system_calls_fail_by_name: &["host", "arm64"],
    hyper_vs_timer_wakes_as_an_interrupt: &["6.12"],
    a_32_bit_system_call_from_64_bit_code_is_marked: &["host", "6.1"],
}

const MS: u64 = 1_000_000;

fn each_wait_has_its_reason(machine: &Machine) {
    let report = machine.trace("-u doze,compete,stall,listen_once", "waits");
    let [doze, compete, stall, listen] =
        ["doze", "compete", "stall", "listen_once"].map(|name| &report.function(name).waits);
    assert!(doze.sleep_ns >= 280 * MS && doze.blocked_ns < 30 * MS, "{doze:?}");
    // Each rival needs 300 ms of a CPU that the other wants for as long.
    assert!(compete.runqueue_ns >= 300 * MS && compete.sleep_ns == 0, "{compete:?}");
    assert!(stall.blocked_ns >= 90 * MS && stall.sleep_ns < stall.blocked_ns, "{stall:?}");
    assert!(listen.sleep_ns >= 50 * MS, "{listen:?}");

    let rival = &report.thread("rival-0").sched;
    let by_other = rival.preempted_by.iter().find(|peer| peer.comm.as_deref() == Some("rival-1"));
    assert!(by_other.is_some_and(|peer| peer.count >= 5), "{rival:?}");
    assert!(rival.runqueue_latency_ns.is_some_and(|latency| latency.max > MS / 2), "{rival:?}");
    let woken_by = &report.thread("listener-1").sched.woken_by;
    assert!(woken_by.iter().any(|peer| peer.comm.as_deref() == Some("speaker-0")), "{woken_by:?}");
    // A kernel may hide some tasks from eBPF, and with them the interrupts on top of those.
    let sleeper = &report.thread("sleeper-2").sched;
    let (timer, unseen) =
        (&sleeper.woken_by[0], sleeper.unseen_wakeups + sleeper.unseen_switch_ins);
    assert_eq!(timer.context.as_deref(), Some("hardirq"));
    assert!((timer.count..=timer.count + unseen).contains(&10), "{sleeper:?}");
}

fn interrupts_are_calls_of_their_own(machine: &Machine) {
    let report = machine.trace("-u compete --irqs", "waits");
    let timer = if machine.name == "arm64" { "hardirq:arch_timer" } else { "hardirq:local_timer" };
    // 600 ms on a CPU, at the lowest rate of ticks that a kernel can have, less some slack.
    let path = report.paths()[&format!("compete>hardirq:{timer}")];
    assert!(path.calls >= 50 && path.incomplete == 0, "{path:?}");
    assert!(report.paths().keys().any(|path| path.starts_with("compete>softirq:softirq:")));
    let compete = report.function("compete");
    assert!(compete.calls == 2 && compete.self_ns + compete.off_cpu_ns < compete.total_ns);
}

fn system_calls_are_counted_as_strace_counts_them(machine: &Machine) {
    let output = machine.stdout(
        "strace -c -U name,calls,errors -o table errors; cat table; echo ===
        datool trace --format json -- errors",
    );
    let (table, json) = output.split_once("===").unwrap();
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let (name, calls) = (words.next()?.to_owned(), words.next()?.parse::<u64>().ok()?);
        Some((name, (calls, words.next().map_or(0, |errors| errors.parse::<u64>().unwrap()))))
    };
    let mut theirs: BTreeMap<_, _> = table.lines().filter_map(row).collect();
    // A trace begins inside the command's own `execve`.
    theirs.retain(|name, _| name != "total" && name != "execve");
    let report = Report::parse(json);
    let called = report.functions.iter().filter(|function| function.calls > 0);
    let ours: BTreeMap<_, _> =
        called.map(|call| (call.name.clone(), (call.calls, call.errors.values().sum()))).collect();
    assert_eq!(ours, theirs);
    assert_eq!(ours["mkdir"], (12, 12));
}

fn system_calls_fail_by_name(machine: &Machine) {
    let output = machine.stdout("datool trace -- errors; echo ===; datool report --format json");
    let (text, json) = output.split_once("===").unwrap();
    let mkdir = if machine.name == "arm64" { "mkdirat" } else { "mkdir" };
    assert!(text.contains(&format!("12      12  {mkdir}: 7 ENOENT, 5 EEXIST")), "{text}");
    assert_eq!(Report::parse(json).function("close").errors, [("EBADF".into(), 3)].into());
}

/// With the clock's name changed, datool does without the local timer's tracepoints, as it must there.
fn hyper_vs_timer_wakes_as_an_interrupt(machine: &Machine) {
    let report = machine.report(
        "echo Hyper-V clockevent >name; unshare -m sh -ec '
            mount --bind name /sys/devices/system/clockevents/clockevent0/current_device
            datool trace --format json -u doze --irqs -- waits'",
    );
    let timer = &report.thread("sleeper-2").sched.woken_by[0];
    assert_eq!((timer.context.as_deref(), timer.count), (Some("hardirq"), 10));
    let has = |name: &str| report.functions.iter().any(|function| function.name == name);
    assert!(has("hardirq:hrtimer") && !has("hardirq:local_timer"));
}

/// Number 20 is `getpid` in the one table, and `writev` in the other.
fn a_32_bit_system_call_from_64_bit_code_is_marked(machine: &Machine) {
    let report = machine.trace("--syscalls", "int80");
    assert_eq!(report.function("compat_syscall_20").calls, 5);
    assert!(report.functions.iter().all(|function| function.name != "writev"));
}
