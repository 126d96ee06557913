//! No signal, at any moment, leaves anything behind.

use crate::harness::*;

cases! {
    no_signal_leaves_a_changed_byte: &["host", "6.1", "6.12"],
    sigkill_leaves_nothing_behind: X86,
    doctor_removes_stray_breakpoints: &["6.12"],
    doctor_leaves_a_live_tracers_breakpoints: HOST,
}

/// `cargo xtask bench signals` sets `DATOOL_ROUNDS`, for the long form.
fn no_signal_leaves_a_changed_byte(machine: &Machine) {
    const ROUNDS_IN_A_SCRIPT: u32 = 10;
    let rounds = std::env::var("DATOOL_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    for first in (0..rounds).step_by(ROUNDS_IN_A_SCRIPT as usize) {
        let last = rounds.min(first + ROUNDS_IN_A_SCRIPT);
        // Classic probes take a tenth of a second each to remove.
        let output = machine.stdout(&format!(
            "functions='f_*'; datool doctor | grep -q '^yes  multi-uprobe' || functions='f_000?'
            ambush {first} {last} datool trace -q -u \"$functions\" --returns sites -t 0.2"
        ));
        assert_eq!(output, format!("{} rounds left the code as it was\n", last - first));
    }
}

/// The moments are spread over start-up, tracing and detaching, as measured on this machine.
fn sigkill_leaves_nothing_behind(machine: &Machine) {
    let kills = if machine.name == "host" { 50 } else { 5 };
    let output = machine.stdout(&format!(
        "centiseconds() {{ cut -d' ' -f1 /proc/uptime | tr -d . | sed 's/^0*//'; }}
        kill_and_note() {{
            kill -STOP $1 2>/dev/null || return 0
            for own in $1 $(cat /proc/$1/task/$1/children 2>/dev/null); do
                grep -hE '^(map|prog|link)_id' /proc/$own/fdinfo/* >>objects 2>/dev/null || true
                [ \"$(cat /proc/$own/comm 2>/dev/null)\" != probe-holder ] || echo $own >>holders
            done
            kill -KILL $1 2>/dev/null || true
        }}
        is_all_gone() {{
            for holder in $(cat holders); do ! grep -qs '^State:.[RSD]' /proc/$holder/status || return 1; done
            [ $(bpf_alive <objects) = 0 ]
        }}
        : >holders; start endless
        trace=\"datool trace -q -p $PID -u beat --syscalls -t 0.1\"
        begin=$(centiseconds); $trace; whole=$(($(centiseconds) - begin))
        seed=1 killed=0
        for round in $(seq {kills}); do
            seed=$(((seed * 1103515245 + 12345) % 2147483648)); delay=$((seed / 65536 % (whole * 10)))
            if [ $((round % 2)) = 0 ]; then $trace --returns sites & else $trace & fi
            sleep $((delay / 1000)).$(printf %03d $((delay % 1000)))
            kill_and_note $!
            wait $! || killed=$((killed + 1))
            grep -q '^State:.[RSD]' /proc/$PID/status
        done
        await is_all_gone
        touch stop; wait $PID; [ $killed -gt 0 ]; cat output

        rm stop ready; datool trace -q -u beat -- endless >output & await test -e ready
        kill_and_note $!; grep -q link_id objects; await is_all_gone; touch stop; await test -s output"
    ));
    assert_eq!(output, "intact\n");
}

/// As when a whole cgroup is killed, the process that holds the probes dies too.
fn doctor_removes_stray_breakpoints(machine: &Machine) {
    let output = machine.stdout(
        "LEAK=1 ambush 0 20 datool trace -q -u 'f_*' --returns sites -t 0.2 >output & PID=$!
        await test -e ready
        datool doctor -p $PID || echo status $?
        datool doctor -p $PID --repair; datool doctor -p $PID
        touch stop; wait $PID; cat output",
    );
    for part in
        ["in /programs/ambush: f_", "--repair` removes them\nstatus 1\n", "breakpoints removed: "]
    {
        assert!(output.contains(part), "{part}: {output}");
    }
    assert!(output.ends_with("has no breakpoints in its code\n0 bytes differ\n"), "{output}");
}

fn doctor_leaves_a_live_tracers_breakpoints(machine: &Machine) {
    let output = machine.stdout(
        "start threads 1; datool doctor -p $PID; attach -p $PID -u nap
        datool doctor -p $PID --repair || echo status $?; touch go; collect",
    );
    let (text, json) = output.split_at(output.find('{').unwrap());
    assert!(text.contains("has no breakpoints") && text.contains("removed: 0"), "{text}");
    assert!(
        text.contains("threads: nap\nhelp: a tracer that is running")
            && text.ends_with("status 1\n"),
        "{text}"
    );
    Report::parse(json).assert_tree(&[("nap", 10, 0)]);
}
