//! Kernel functions, which only the guests can probe.

use crate::harness::*;

cases! {
    a_blocking_receiver_waits_in_the_kernel: GUESTS,
    a_polling_receiver_fails_in_the_kernel: GUESTS,
    many_sleepers_are_counted_or_reported: X86_GUESTS,
    interrupts_are_labelled_and_idle_tasks_kept_apart: GUESTS,
    dangerous_patterns_are_held_back: X86_GUESTS,
    module_functions_have_their_types: X86_GUESTS,
    split_functions_are_named: &["6.1"],
    doctor_tells_each_kernel_apart: EVERYWHERE,
}

const UDP: &str = "-u send_one,receive_one -k udp_sendmsg,udp_recvmsg,__skb_recv_udp,udp_rcv";

const RECEIVING: [&str; 3] =
    ["receive_one", "receive_one>udp_recvmsg", "receive_one>udp_recvmsg>__skb_recv_udp"];

/// With kprobes, and with whatever this kernel does best.
fn trace_udp(machine: &Machine, mode: &str, check: impl Fn(&Report, u64)) {
    for method in ["kprobe", "auto"] {
        let output = machine.stdout(&format!(
            "datool trace --format json {UDP} --kernel-probes {method} -- udp {mode}"
        ));
        let (failures, json) = output.split_once('\n').unwrap();
        let (report, failures) = (Report::parse(json), failures.parse::<u64>().unwrap());
        let paths = report.paths();
        let found = paths.iter().filter(|(name, _)| !name.ends_with("udp_rcv"));
        let found: Vec<_> =
            found.map(|(name, path)| (&**name, path.calls, path.incomplete)).collect();
        let sending = ["send_one", "send_one>udp_sendmsg"].map(|path| (path, 20, 0));
        assert_eq!(found, [&RECEIVING.map(|path| (path, 20 + failures, 0))[..], &sending].concat());
        // A busy kernel leaves some soft interrupts to a thread of its own, which is not traced.
        assert!((1..=20).contains(&paths["send_one>udp_sendmsg>softirq:udp_rcv"].calls));
        check(&report, failures);
    }
}

fn a_blocking_receiver_waits_in_the_kernel(machine: &Machine) {
    trace_udp(machine, "block", |report, failures| {
        let [outer, _, inner] = RECEIVING.map(|path| report.paths()[path]);
        assert_eq!(failures, 0);
        // The sender sleeps for 100 ms in all.
        assert!(
            inner.own_off_cpu_ns > 50_000_000 && outer.off_cpu_ns >= inner.own_off_cpu_ns,
            "{inner:?}"
        );
    });
}

fn a_polling_receiver_fails_in_the_kernel(machine: &Machine) {
    trace_udp(machine, "poll", |report, failures| {
        assert!(failures > 0);
        for (name, rule) in
            [("receive_one", "assumed int"), ("udp_recvmsg", "int"), ("__skb_recv_udp", "pointer")]
        {
            let function = report.function(name);
            assert_eq!(
                (function.ok.calls, function.failed.calls, &*function.return_rule),
                (20, failures, rule)
            );
        }
    });
}

fn many_sleepers_are_counted_or_reported(machine: &Machine) {
    let report = machine.trace("-k pipe_read --kernel-probes kprobe", "sleepers");
    let function = report.function("pipe_read");
    assert_eq!(function.calls + function.incomplete, 200);
    assert!(function.incomplete > 100);
    report.assert_warns(&format!("{} returns of pipe_read were missed", function.incomplete));
    assert_eq!(
        report.events.missed.is_some_and(|missed| missed >= function.incomplete),
        machine.name == "6.12"
    );
    if machine.name == "5.10" {
        machine.refuses(
            "datool trace -k pipe_read --kernel-probes fentry -- true",
            1,
            "does not load fentry",
        );
    } else {
        machine.trace("-k pipe_read", "sleepers").assert_tree(&[("pipe_read", 200, 0)]);
    }
}

fn interrupts_are_labelled_and_idle_tasks_kept_apart(machine: &Machine) {
    let report = machine.report(
        "attach -a -k hrtimer_interrupt,hrtimer_wakeup
        for mask in 1 2; do taskset $mask threads 1 >/dev/null || true; done
        echo $TRACER >tracer; kill -INT $TRACER; collect",
    );
    let paths = report.paths();
    assert!(paths["hardirq:hrtimer_interrupt>hardirq:hrtimer_wakeup"].calls >= 10, "{paths:?}");
    assert!(paths.keys().all(|path| path.starts_with("hardirq:")), "{paths:?}");
    let mut idle: Vec<&str> = report
        .threads
        .iter()
        .filter(|thread| thread.tid == 0)
        .map(|thread| &*thread.comm)
        .collect();
    idle.sort_unstable();
    assert_eq!(idle, ["idle/0", "idle/1"]);
    assert!(!report.threads.iter().any(|thread| thread.comm == "datool"));
}

fn dangerous_patterns_are_held_back(machine: &Machine) {
    machine.refuses("datool trace -k '*' -- true", 1, "--max-kernel-probes");
    machine.refuses("datool trace -k '_raw_spin_lock*' -- true", 1, "lock primitive");
    machine.refuses("datool trace -k udp_sendmgs -- true", 1, "did you mean `udp_sendmsg`");
    let report = machine.trace(
        "-k '*udp_send*,rcu_note_context_switch,bpf_ringbuf_reserve,do_int3_missing'",
        "udp",
    );
    assert_eq!(report.function("udp_sendmsg").calls, 20);
    ["part of RCU", "the tracer's own path", "no kernel function matches"]
        .into_iter()
        .for_each(|text| report.assert_warns(text));
}

fn module_functions_have_their_types(machine: &Machine) {
    let report = machine.report(
        "insmod /dummy.ko numdummies=1
        datool trace --format json -k dummy:dummy_get_stats64 -- sh -c 'exec cat /proc/net/dev >/dev/null'
        rmmod dummy",
    );
    let function = report.function("dummy_get_stats64");
    assert_eq!((function.calls, &*function.module, &*function.kind), (1, "dummy", "kernel"));
    // Modules have BTF of their own from Linux 5.11.
    assert_eq!(function.return_rule, if machine.name == "5.10" { "assumed int" } else { "void" });
}

fn doctor_tells_each_kernel_apart(machine: &Machine) {
    let output = machine.stdout("datool doctor");
    let mut missing: Vec<&str> =
        output.lines().filter_map(|line| line.strip_prefix("no   ")?.split(':').next()).collect();
    assert!(output.contains("yes  uprobes\n"), "{output}");
    assert_eq!(output.matches("help: ").count(), missing.len());
    // Whether QEMU emulates counters depends on its version.
    missing.retain(|name| *name != "hardware counters");
    let (multi, misses) = ("multi-uprobe links", "counts of missed probes");
    match machine.name {
        "5.10" => assert_eq!(missing, [multi, "probe cookies", "fentry and fexit", misses]),
        "6.1" => assert_eq!(missing, [multi, misses]),
        "6.12" => assert!(missing.is_empty(), "{output}"),
        "arm64" => assert_eq!(
            missing,
            [multi, "fentry and fexit", "frames of Java and JavaScript", misses]
        ),
        _ if missing.contains(&"kprobes") && missing.contains(&"fentry and fexit") => {
            machine.refuses("datool trace -k vfs_read -- true", 1, "this kernel has no kprobes");
        }
        _ => {}
    }
}

fn split_functions_are_named(machine: &Machine) {
    let Output { stderr, .. } = machine.run(
        r"datool list --kernel $(sed -n 's/.* t \(tcp_[a-z_]*\)\.part\.0$/\1/p' /proc/kallsyms | head -n 1)",
    );
    assert!(stderr.contains("warning: the compiler split tcp_"), "{stderr}");
}
