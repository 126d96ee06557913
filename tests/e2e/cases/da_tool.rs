//! datool in da-tool's place, on a live system.

use crate::harness::*;

cases! {
    the_script_traces_the_shipped_config: &["5.10", "6.1"],
    the_script_fails_as_da_tool_does: &["6.1"],
    tracefs_and_datool_see_the_same_calls: &["6.1", "6.12"],
    dotted_symbols_and_dashed_binaries_are_traced: HOST,
}

const INSTALL: &str =
    "ln -s $P/datool da-tool.sh; trap 'rm -rf /etc/da-tool.conf /var/da-tool' EXIT";

/// Someone else's kprobe must survive, and a second server's `recvfrom` must not count.
fn the_script_traces_the_shipped_config(machine: &Machine) {
    let output = machine.stdout(&format!(
        "{INSTALL}; cp $P/udp_server other
        printf '%s\\n' k,udp_recvmsg,udp_sendmsg,dev_queue_xmit,udp_send_skb,sock_recvmsg,__skb_recv_udp,udp_rcv \
            s,sched_switch u,$P/,udp_server,recvfrom >/etc/da-tool.conf
        mkdir tracing; mount -t tracefs none tracing; echo p:theirs vfs_read >tracing/kprobe_events
        state() {{ cat tracing/kprobe_events tracing/uprobe_events tracing/buffer_size_kb tracing/tracing_on; }}
        state >before
        start udp_server; server=$PID; start ./other
        : >log; ./da-tool.sh -t 2 >tree 2>log & TRACER=$!
        await is_tracing; touch go; wait $TRACER
        state | diff before - >&2; echo -:theirs >>tracing/kprobe_events; umount tracing
        cd /var/da-tool/tmp/sample_output_*-*-*-*; grep -q Linux sysinfo/kernel; datool report >/dev/null
        cat da-tool/sample.log; cd - >/dev/null
        grep -q ─u0_recvfrom tree; cd /var/da-tool/analysis_output/output
        for file in summary_delay.csv summary_sched.csv process_sched_info; do grep -q \"$server,\" $file; done
        sed -n \"s/^pid_$server;/server;/p; s/^pid_$PID;/other;/p\" func_delay_stack | sed 's/ .*times ,  */ /; s/,.*//'"
    ));
    let lines: Vec<&str> = output.lines().collect();
    assert!(lines.contains(&"server;u0_recvfrom;sock_recvmsg;udp_recvmsg 20"), "{output}");
    assert!(
        lines.contains(&"other;sock_recvmsg;udp_recvmsg 20") && !output.contains("other;u0_"),
        "{output}"
    );
    // After Linux 5.10 that function became an inline one.
    let warning = "warning: skipped dev_queue_xmit: the kernel refused to probe it";
    assert_eq!(output.contains(warning), machine.name != "5.10", "{output}");
}

fn the_script_fails_as_da_tool_does(machine: &Machine) {
    machine.refuses(&format!("{INSTALL}; ./da-tool.sh -t 1"), 1, "cannot read /etc/da-tool.conf");
    for arguments in ["-t 0", "-t 101", "-t x", "-z", "-h"] {
        assert_eq!(
            machine
                .run(&format!(
                    "{INSTALL}; echo s,sched_switch >/etc/da-tool.conf; ./da-tool.sh {arguments}"
                ))
                .status,
            1
        );
    }
    let heading = machine.stdout(&format!(
        "{INSTALL}; printf 's,sched_switch\\r' >/etc/da-tool.conf; DA_TOOL_LAYOUT=v2 ./da-tool.sh -t 1 >/dev/null
        cat /var/da-tool/analysis_output/output/summary_sched.csv"
    ));
    assert!(heading.starts_with("pid,validDelaySum,") && heading.lines().count() > 1, "{heading}");
}

fn tracefs_and_datool_see_the_same_calls(machine: &Machine) {
    let output = machine.stdout(
        "mkdir tracing; mount -t tracefs none tracing; cd tracing
        for name in udp_sendmsg udp_recvmsg __skb_recv_udp udp_rcv; do
            printf '%s\\n' \"p:probe/$name $name\" \"r:probe/${name}__return $name \\$retval\" >>kprobe_events
        done
        for name in send_one receive_one; do
            place=$P/udp:$(datool list udp $name | grep -o '0x[0-9a-f]*')
            printf '%s\\n' \"p:probe/u0_$name $place\" \"r:probe/u0_${name}__return $place \\$retval\" >>uprobe_events
        done
        echo 1 | tee options/record-tgid events/probe/enable >events/sched/sched_switch/enable; cd ..
        datool trace -q -u send_one,receive_one -k udp_sendmsg,udp_recvmsg,__skb_recv_udp,udp_rcv -- udp poll >/dev/null
        echo 0 >tracing/events/enable; cat tracing/trace >text
        for file in kprobe_events uprobe_events trace; do : >tracing/$file; done; umount tracing
        datool report --format json; echo ---; gzip <text | datool report - --format json",
    );
    let (live, text) = output
        .split_once("---")
        .map(|(live, text)| (Report::parse(live), Report::parse(text)))
        .unwrap();
    // tracefs also sees the soft interrupts that a busy kernel leaves to other threads.
    let [seen_live, seen_in_text] = [&live, &text].map(|report| {
        let paths = report.paths().into_iter().filter(|(name, _)| name.contains("_one"));
        paths.map(|(name, path)| (name, path.calls, path.incomplete)).collect::<Vec<_>>()
    });
    assert!(seen_live.len() >= 6 && live.function("udp_sendmsg").calls == 20, "{seen_live:?}");
    assert_eq!(seen_live, seen_in_text);
    assert_eq!(
        text.function("udp_recvmsg").failed.calls,
        live.function("udp_recvmsg").failed.calls
    );
}

fn dotted_symbols_and_dashed_binaries_are_traced(machine: &Machine) {
    let stacks = machine.stdout(
        "cp $P/threads app; cp $P/client app-v2; cp -r $P/private .
        printf '%s\\n' u,.,app,nap u,.,app-v2,cloned.constprop.0,measure >conf
        datool trace -c conf --format da-tool --report out -- ./app-v2 >/dev/null
        datool report --format da-tool -o again >/dev/null; diff -r out again; cat out/func_delay_stack",
    );
    for name in [";u1_cloned.constprop.0 ", ";u1_measure "] {
        assert!(
            stacks.lines().any(|line| line.contains(name) && line.contains("times ,   12,")),
            "{stacks}"
        );
    }
}
