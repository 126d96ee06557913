//! The live view, in tmux.

use crate::harness::*;

cases! {
    keys_change_the_view: HOST,
    waits_have_a_page: HOST,
    the_terminal_is_restored_however_it_ends: HOST,
    a_hang_up_ends_the_trace_and_spares_the_command: HOST,
    top_needs_a_terminal_and_writes_no_file: HOST,
    all_that_a_command_writes_can_be_read: HOST,
    ctrl_c_interrupts_the_command: HOST,
    a_stopped_top_gives_the_terminal_to_the_shell: HOST,
    a_killed_top_spares_the_command_and_its_output: HOST,
    a_full_disk_spares_the_command: HOST,
    a_hang_up_leaves_no_empty_file: HOST,
}

/// `open SCRIPT` runs it in a terminal of its own, and `see` and `miss` wait for the screen.
pub(super) const TMUX: &str = r#"export LANG=C.UTF-8
    mux() { tmux -S ./socket -f /dev/null "$@"; }
    trap 'touch stop; mux capture-pane -p >&2; mux kill-server' EXIT
    open() { printf '%s\nsleep 300\n' "$1" >pane.sh; mux new-session -d -x 110 -y 24 'sh pane.sh'; }
    shows() { mux capture-pane -p | tr '\n' '|' | grep -qE -- "$1"; }
    lacks() { ! shows "$1"; }
    see() { await shows "$1"; }
    miss() { await lacks "$1"; }
    press() { mux send-keys "$@"; }
"#;

fn waits_have_a_page(machine: &Machine) {
    machine.stdout(&format!(
        r#"{TMUX}
        start stacks; open "datool top --interval 0.2 -p $PID --waits"; mux resize-window -x 200
        see 'Waits of the last'; touch go
        see 'woken by janitor/[0-9]+: pthread_mutex_lock < cache_get .* < lookup < handle_request'"#
    ));
}

fn keys_change_the_view(machine: &Machine) {
    let screen = machine.stdout(&format!(
        r#"{TMUX}
        open 'datool top --interval 0.2 --window 2 --sample 500 -u run,fixed,pause_for -- paced 100000 10000; echo status $?'
        see 'last 2.. s.*▾ run .still running.*  pause_for.*  fixed'; mux capture-pane -p
        press Enter; see '▸ run'; miss fixed; press Right; see fixed
        press r; see 'TOTAL▴.*fixed.*pause_for'; press r
        press s; see 'SELF▾'
        press t; see 'Functions of.*P99.*pause_for'; miss 'still running'
        press / f i x Enter; see 'filter: fix'; miss pause_for; press Escape; see pause_for
        press t; see 'Samples of.*SHARE.*fixed'; press t
        press p; see PAUSED; before=$(mux capture-pane -p | sed 1,2d); sleep 0.7
        [ "$before" = "$(mux capture-pane -p | sed 1,2d)" ]; press p; miss PAUSED
        press '?'; see 'fold or unfold'; press x; miss 'fold or unfold'
        press M-[; mux resize-window -x 40 -y 12; see 'CALLS/S +SELF▾ FUNCTION.* fixed'; mux resize-window -x 8 -y 2; sleep 0.7
        mux resize-window -x 110 -y 24; see 'datool top.*fixed'
        press q; see 'waiting for the command'; touch stop; see 'paced is done.*status 0'; [ ! -e datool.data ]"#
    ));
    // Each round takes 10 ms at least.
    let row = screen
        .lines()
        .find(|line| line.contains("pause_for") && line.contains(" ms"))
        .expect(&screen);
    let rate: u64 = row.split_whitespace().next().unwrap().parse().unwrap();
    assert!((10..=101).contains(&rate), "{screen}");
}

fn the_terminal_is_restored_however_it_ends(machine: &Machine) {
    for ending in [
        "press q",
        "press C-c",
        "kill -TERM $TOP",
        "kill -QUIT $TOP",
        "kill -KILL $TOP",
        "touch stop",
    ] {
        machine.stdout(&format!(
            r#"{TMUX}
            start paced 100000 10000; touch go
            open "ulimit -c 0; stty -g >before; sh -c 'echo \$\$ >pid; exec datool top --interval 0.2 -p $PID -u fixed'; touch ended"
            see ' fixed'; TOP=$(cat pid); [ $(mux display -p '#{{alternate_on}}') = 1 ]
            {ending}; await test -e ended
            is_restored() {{
                [ "$(mux display -p '#{{alternate_on}} #{{cursor_flag}}')" = '0 1' ] &&
                    [ "$(stty -g -F $(mux display -p '#{{pane_tty}}'))" = "$(cat before)" ]
            }}
            await is_restored; touch stop; wait $PID"#
        ));
    }
}

/// The shell outlives the hang-up, so datool gets no signal and must notice by itself.
fn a_hang_up_ends_the_trace_and_spares_the_command(machine: &Machine) {
    let output = machine.stdout(&format!(
        r#"{TMUX}
        open "trap '' HUP; TMPDIR=. datool top --interval 0.2 -u pause_for -- paced 1 3000000; echo \$? >status; exit"
        see 'pause_for .still running'; mux kill-server; trap - EXIT
        await test -s status; cat status datool-top-*"#
    ));
    assert_eq!(output, "0\npaced is done\n");
}

fn top_needs_a_terminal_and_writes_no_file(machine: &Machine) {
    machine.refuses("datool top -- true", 2, "needs a terminal");
    machine.refuses("datool top -o file -- true", 2, "no --output");
}

/// The command is the sudo user's. It opens its output anew, and leaves a child behind.
fn all_that_a_command_writes_can_be_read(machine: &Machine) {
    let output = machine.stdout(&format!(
        r#"{TMUX}
        echo 'echo first; echo early >/dev/stderr; {{ until [ -e go ]; do sleep 0.1; done; echo late; touch written; }} &' >job
        open 'SUDO_UID=12345 SUDO_GID=12345 TMPDIR=. datool top -- sh -e job; echo status $?'
        see 'first.early.*status 0'; see 'can still write'; touch go; await test -e written
        as_user cat datool-top-*"#
    ));
    assert_eq!(output, "first\nearly\nlate\n");
}

/// The config is one that `trace` would refuse, for keys that `top` has no use for.
fn ctrl_c_interrupts_the_command(machine: &Machine) {
    machine.stdout(&format!(
        r#"{TMUX}
        printf '%s\n' 'no-record = true' 'report = "%r.html"' >config
        open "trap : INT; TMPDIR=. datool top -c config --interval 0.2 -u fixed -- paced 100000 10000; echo status \$?"
        see ' fixed'; press C-c; see 'status 130'; [ -z "$(find . -name 'datool-top-*')" ]"#
    ));
}

fn a_stopped_top_gives_the_terminal_to_the_shell(machine: &Machine) {
    machine.stdout(&format!(
        r#"{TMUX}
        is_alternate() {{ [ $(mux display -p '#{{alternate_on}}') = $1 ]; }}
        start paced 100000 10000; touch go
        open 'HISTFILE= bash --norc -i'
        press "sh -c 'echo \$\$ >pid; exec datool top --interval 0.2 -p $PID -u fixed'" Enter
        see 'CALLS/S.* fixed.*q quit'; TOP=$(cat pid)
        for stop in 'press C-z' "kill -TSTP $TOP" "kill -STOP $TOP"; do
            $stop; see Stopped; [ "$stop" = "kill -STOP $TOP" ] || is_alternate 0
            press clear Enter; miss Stopped; press fg Enter
            see '^datool top.*CALLS/S.* fixed.*q quit'; is_alternate 1
            press '?'; see 'fold or unfold'; press x; miss 'fold or unfold'
        done
        press C-z; see Stopped; press bg Enter; await grep -q '^State:.[RS]' /proc/$TOP/status
        press fg Enter; await is_alternate 1
        press C-z; await is_alternate 0; await grep -q '^State:.T' /proc/$TOP/status
        press 'kill %1' Enter; await test ! -e /proc/$TOP/fd/0; touch stop; wait $PID"#
    ));
}

fn a_killed_top_spares_the_command_and_its_output(machine: &Machine) {
    machine.stdout(&format!(
        r#"{TMUX}
        open "sh -c 'echo \$\$ >pid; TMPDIR=. exec datool top --interval 0.2 -u fixed -- paced 100000 10000'"
        see ' fixed'; kill -KILL $(cat pid); touch stop; await grep -q 'paced is done' datool-top-*"#
    ));
}

fn a_full_disk_spares_the_command(machine: &Machine) {
    machine.stdout(&format!(
        r#"{TMUX}
        mkdir small; echo 'mount -t tmpfs -o size=4k none small; TMPDIR=small datool top -- head -c 2M /dev/zero' >job
        open 'unshare -m sh -e job; echo status $?'; see 'output is lost.*status 0'"#
    ));
}

fn a_hang_up_leaves_no_empty_file(machine: &Machine) {
    let output = machine.stdout(&format!(
        r#"{TMUX}
        open "trap '' HUP; TMPDIR=. datool top --interval 0.2 --syscalls -- sleep 3; echo \$? >status; exit"
        see 'nanosleep .still running'; mux kill-server; trap - EXIT
        await test -s status; cat status; find . -name 'datool-top-*'"#
    ));
    assert_eq!(output, "0\n");
}
