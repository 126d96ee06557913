//! What compilers make of a function does not change its count.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    a_coroutines_resumptions_have_their_own_row: HOST,
    both_rust_manglings_give_the_same_names: HOST,
    thunks_stand_for_returns_and_jumps: HOST,
    a_fiber_may_live_in_its_callers_frame: &["host", "arm64"],
    split_stacks_are_skipped_with_the_reason: HOST,
    go_code_is_found_without_its_address_in_the_table: HOST,
}

fn a_coroutines_resumptions_have_their_own_row(machine: &Machine) {
    let report = machine.trace("-u count_to", "generator");
    assert_eq!(["count_to", "count_to [destroy]"].map(|name| report.function(name).calls), [5, 5]);
    assert_eq!(report.paths()["count_to [resume]"].calls, 55);
}

fn both_rust_manglings_give_the_same_names(machine: &Machine) {
    for (program, item) in [("methods", "T"), ("methods-v0", "u32")] {
        machine.trace("-u 'methods::*' -x methods::main", program).assert_tree(&[
            ("methods::Till::ring", 10, 0),
            (&format!("methods::Shelf<{item}>::stock"), 10, 0),
            ("methods::Tidy::sweep", 10, 0),
            ("methods::twice", 20, 0),
        ]);
    }
    let report = machine.trace("-u '<methods::Till>::ring,methods::Shelf::stock'", "methods-v0");
    assert_eq!(report.functions.iter().map(|function| function.calls).sum::<u64>(), 20);
}

fn thunks_stand_for_returns_and_jumps(machine: &Machine) {
    for kind in ["thunk", "thunk-inline"] {
        let report =
            machine.trace(&format!("{THREADS} --returns sites"), &format!("threads-{kind}"));
        assert_threads_tree(&report);
        assert_eq!(report.function("check").failed.calls, 12);
        let report =
            machine.trace("-u through_pointer,by_switch --returns sites", &format!("tail-{kind}"));
        report.assert_tree(&[("through_pointer", 10, 0), ("by_switch", 10, 0)]);
    }
}

fn a_fiber_may_live_in_its_callers_frame(machine: &Machine) {
    let report = machine.trace("-u host,hand_over,errand", "local_fiber");
    report.assert_tree(&[("host", 10, 0), ("host>hand_over", 10, 0), ("errand", 10, 0)]);
}

fn split_stacks_are_skipped_with_the_reason(machine: &Machine) {
    let report = machine.trace("-u outer,inner,libc:printf", "big_frames");
    report.assert_warns("skipped inner, outer: it is built with -fsplit-stack");
    report.assert_tree(&[("printf", 10, 0)]);
}

/// Debian's Go checks the field that Go 1.26 leaves at zero, so the changed program is only listed.
fn go_code_is_found_without_its_address_in_the_table(machine: &Machine) {
    machine.stdout(
        "python3 $TOOLS/clear_text_start.py $P/with_c with_c
        datool list $P/with_c 'main.*' >expected; grep -q 'exits  main.work' expected
        datool list ./with_c 'main.*' | diff expected - >&2",
    );
}
