//! Configs, and one clear message for each kind of bad input.

use super::assert_threads_tree;
use crate::harness::*;

cases! {
    a_toml_config_says_everything_and_flags_win: HOST,
    a_da_tool_config_names_its_binaries: HOST,
    a_config_without_a_target_traces_all_processes: &["6.1"],
    bad_input_gets_a_cause_and_a_remedy: HOST,
    a_kernel_that_refuses_gets_a_cause_and_a_remedy: &["6.1"],
}

fn a_toml_config_says_everything_and_flags_win(machine: &Machine) {
    const CONFIG: &str = "cat >session.toml <<END
command = ['threads', '4']
user = ['round_trip,descend', 'n*', 'check']
exclude = 'never_called'
duration = 60
output = 'from-config.data'
format = 'json'
report = 'report'
END
";
    let trace = |flags| {
        machine.report(&format!("{CONFIG} datool trace -c session.toml {flags} >/dev/null || [ $? = 7 ]; [ -e from-config.data ]; cat report"))
    };
    let report = trace("");
    assert_threads_tree(&report);
    assert_eq!(report.functions.len(), 4);
    trace("-u nap -- threads 1").assert_tree(&[("nap", 10, 0)]);
}

fn a_da_tool_config_names_its_binaries(machine: &Machine) {
    assert_threads_tree(&machine.report(
        "printf '%s\\n' '# comment' s,sched_switch u,$P/,threads,round_trip,descend,nap,check >da-tool.conf
        start threads; attach -p $PID -c da-tool.conf; touch go; collect",
    ));
}

fn a_config_without_a_target_traces_all_processes(machine: &Machine) {
    let report = machine.report(
        "echo k,udp_sendmsg >conf; attach -c conf; udp >/dev/null; kill -INT $TRACER; collect",
    );
    report.assert_tree(&[("udp_sendmsg", 20, 0)]);
    let Output { stdout, stderr, .. } = machine
        .run("echo k,udp_sendmsg >/etc/da-tool.conf; datool trace -- udp; rm /etc/da-tool.conf");
    assert!(
        stderr.contains("using /etc/da-tool.conf") && stdout.contains("udp_sendmsg [kernel]"),
        "{stderr}"
    );
}

fn bad_input_gets_a_cause_and_a_remedy(machine: &Machine) {
    for (script, status, cause) in [
        ("as_user datool trace -- true", 1, "tracing needs root"),
        ("datool trace -p 4194304", 1, "there is no process 4194304"),
        (
            "start endless; datool trace -p $(ls /proc/$PID/task | grep -vx $PID)",
            1,
            "is a thread of process",
        ),
        ("datool trace -u nop -- threads", 1, "did you mean `nap`"),
        ("datool trace -u _start -- threads", 1, "not entered by a call"),
        ("datool trace -u nap -x 'n*' -- threads", 1, "excluded"),
        ("datool trace -- no-such-program", 1, "not in PATH"),
        ("datool trace -o missing/file -- threads", 1, "cannot write missing/file"),
        ("datool trace --report /dev/stdout -- true", 1, "it goes to stdout"),
        ("datool trace -o a --report ./a -- true", 1, "would replace the recording"),
        ("datool trace -u main", 2, "nothing to trace"),
        ("datool trace -c missing.toml", 2, "cannot read missing.toml"),
        (
            "printf 'pid = 1\\nusre = \"f\"' >c; datool trace -c c",
            2,
            "c:2: unknown key `usre`\nhelp: did you mean `user`?",
        ),
        (
            "printf 'k,vfs_read\\nu,/bin/ls' >c; datool trace -c c",
            2,
            "c:2: cannot understand `u,/bin/ls`",
        ),
        ("datool list /etc/passwd", 1, "not an ELF file"),
        ("head -c 3000 $P/threads >cut; datool list cut", 1, "damaged"),
        ("datool report", 1, "cannot read datool.data"),
    ] {
        // The command must not have run, and the last recording must not have moved.
        machine.refuses(
            &format!("trap '[ ! -e datool.data ] || exit 77' EXIT; {script}"),
            status,
            cause,
        );
    }
}

fn a_kernel_that_refuses_gets_a_cause_and_a_remedy(machine: &Machine) {
    let without = |path| {
        format!(
            "unshare -m sh -c 'mount -t tmpfs none {path}; exec datool trace -k vfs_read --kernel-probes kprobe -- true'"
        )
    };
    machine.refuses(&without("/sys/kernel/btf"), 1, "CONFIG_DEBUG_INFO_BTF");
    machine.refuses(&without("/sys/bus/event_source/devices"), 1, "this kernel has no kprobes");
    // Lockdown lasts until the next boot, so it gets a guest of its own.
    let locked = Machine::new(machine.name);
    locked.refuses(
        "mount -t securityfs none /sys/kernel/security; echo confidentiality >/sys/kernel/security/lockdown
        datool trace --syscalls -- true",
        1,
        "locked down",
    );
}
