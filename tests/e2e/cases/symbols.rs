//! The code that is probed is the code that was meant.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    every_layout_gives_the_same_counts: HOST,
    versions_aliases_clones_and_indirect_functions: EVERYWHERE,
    cpp_names_match_mangled_or_not: HOST,
    stripped_files_use_verified_debug_files: HOST,
    debug_files_are_found_by_build_id: &["6.12"],
    an_offset_must_be_a_functions_start: HOST,
    the_rings_are_drained_while_a_link_is_awaited: HOST,
    a_library_that_is_loaded_late: X86,
    a_function_that_is_not_there_is_named: HOST,
    listing_needs_no_root: HOST,
    an_import_counts_only_for_its_importer: X86_GUESTS,
    a_function_that_one_target_lacks_is_named: HOST,
}

fn every_layout_gives_the_same_counts(machine: &Machine) {
    for program in ["threads-no-pie", "threads-static", "threads-lld", "threads-unoptimised"] {
        assert_threads_tree(&machine.trace(THREADS, program));
        assert_threads_tree(&machine.attach(&format!("{THREADS} --returns sites"), program));
    }
}

fn versions_aliases_clones_and_indirect_functions(machine: &Machine) {
    let flags =
        "-u answer,chosen,helper,cloned,measure,strlen,libanswer:answer@V1,original,nickname";
    for report in [machine.trace(flags, "client"), machine.attach(flags, "client")] {
        let calls = |path: &str| report.paths().get(path).map(|path| path.calls);
        let paths =
            ["answer", "answer@V1", "chosen", "helper", "cloned", "measure>strlen", "nickname"];
        assert_eq!(paths.map(calls), [12, 5, 12, 17, 12, 12, 7].map(Some));
        assert_eq!(
            (&*report.function("answer").module, report.function("chosen").ok.calls),
            ("libanswer.so.1", 12)
        );
        report.assert_warns("nickname shares its code with original");
    }
    if machine.name == "host" {
        machine.stdout("nm $P/client | grep -q cloned.constprop");
        machine.refuses("datool trace -u gettimeofday -- client", 1, "vDSO");
    }
}

fn cpp_names_match_mangled_or_not(machine: &Machine) {
    let overloads =
        [("shop::Cart::add", 2, 0), ("shop::twice<int>", 1, 0), ("shop::twice<long>", 1, 0)];
    machine.trace("-u 'shop::*'", "throw").assert_tree(&overloads);
    machine.trace("-u shop::Cart::add,shop::twice", "throw").assert_tree(&overloads);
    for one in ["_ZN4shop4Cart3addEi", "'shop::Cart::add(char const*)'"] {
        machine.trace(&format!("-u {one}"), "throw").assert_tree(&[("shop::Cart::add", 1, 0)]);
    }
    machine.refuses("datool trace -u add -- throw", 1, "did you mean `shop::Cart::add`");
}

fn stripped_files_use_verified_debug_files(machine: &Machine) {
    const STRIP: &str = "objcopy --only-keep-debug $P/threads app.debug; strip $P/threads -o app";
    let trace = format!("datool trace {THREADS} --format json --report report -- ./app >/dev/null");
    for names in [
        "objcopy --add-gnu-debuglink=app.debug app",
        "objcopy -R .note.gnu.build-id --add-gnu-debuglink=app.debug app; mkdir .debug; mv app.debug .debug",
        "xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app",
    ] {
        assert_threads_tree(
            &machine.report(&format!("{STRIP}; {names}; {trace} || [ $? = 7 ]; cat report")),
        );
    }
    machine.refuses(&format!("{STRIP}; {trace}"), 1, "the file is stripped");
    for remove_id in ["", "-R .note.gnu.build-id"] {
        let stale = format!(
            "objcopy {remove_id} --add-gnu-debuglink=app.debug app; cp $P/threads-unoptimised app.debug"
        );
        machine.refuses(&format!("{STRIP}; {stale}; {trace}"), 1, "belongs to another build");
    }
}

/// In a guest, because it installs a file under `/usr/lib/debug`.
fn debug_files_are_found_by_build_id(machine: &Machine) {
    assert_threads_tree(&machine.report(&format!(
        "mkdir -p /usr/lib/debug/.build-id/01; cp $P/threads-id.debug /usr/lib/debug/.build-id/01/23456789.debug
        datool trace {THREADS} --format json --report report -- threads-id >/dev/null || [ $? = 7 ]
        rm -r /usr/lib/debug; cat report"
    )));
}

fn an_offset_must_be_a_functions_start(machine: &Machine) {
    const FIND: &str = "offset=$(datool list threads-no-pie nap | grep -o '0x[0-9a-f]*'); strip $P/threads-no-pie -o app";
    let report = machine.report(&format!(
        "{FIND}; datool trace -u ./app:$offset --format json --report report -- ./app >/dev/null || [ $? = 7 ]; cat report"
    ));
    assert_eq!(report.functions[0].calls, 40);
    machine.refuses(
        &format!("{FIND}; datool trace -u ./app:$(printf %#x $((offset + 1))) -- ./app"),
        1,
        "no function starts",
    );
}

/// The process that makes links is stopped, so the late library's probes cannot be attached.
fn the_rings_are_drained_while_a_link_is_awaited(machine: &Machine) {
    let report = machine.report(
        "start endless; BEATING=$PID; start loader $P/private/libanswer.so.1
        attach -p $BEATING,$PID -u beat,libanswer:original
        holder=$(pgrep -P $TRACER -x probe-holder); trap 'kill -CONT $holder 2>/dev/null || true' EXIT
        kill -STOP $holder; touch go
        awaits_link() { grep -qs unix_stream /proc/$TRACER/task/*/wchan; }
        has_grown() { [ $(stat -c %s datool.data) -gt $((before + 20000)) ]; }
        await awaits_link; before=$(stat -c %s datool.data); await has_grown; awaits_link
        kill -CONT $holder; await grep -q 'probed only after' log; touch resume stop; collect",
    );
    assert_eq!((report.function("original").calls, report.events.lost), (10, 0));
}

fn a_library_that_is_loaded_late(machine: &Machine) {
    const START: &str = "start loader $P/private/libanswer.so.1";
    let report = machine.report(&format!(
        "{START}; attach -p $PID -u libanswer:original; touch go
        await grep -q 'probed only after' log; touch resume; collect"
    ));
    report.assert_tree(&[("original", 10, 0)]);
    report.assert_warns("libanswer.so.1 was probed only after");
    // Named by its path, it is probed from the moment that it is mapped.
    let by_path = "-u $P/private/libanswer.so.1:original";
    machine
        .report(&format!("{START}; attach -p $PID {by_path}; touch resume go; collect"))
        .assert_tree(&[("original", 10, 0)]);
    let report = machine
        .report(&format!("{START}; attach -p $PID -u libother:original; touch resume go; collect"));
    report.assert_warns("none was loaded during the trace");
    // One target has the library from the start, and the other only later.
    let report = machine.report(&format!(
        "export LD_PRELOAD=$P/private/libanswer.so.1; {START}; early=$PID; unset LD_PRELOAD; {START}
        attach -p $early,$PID -u libanswer:original; touch go
        await grep -q 'probed only after' log; touch resume; collect"
    ));
    report.assert_tree(&[("original", 20, 0)]);
}

fn a_function_that_is_not_there_is_named(machine: &Machine) {
    let report = machine.trace("-u measure,inlined_away,maesure,libnothing:f", "client");
    report.assert_tree(&[("measure", 12, 0)]);
    assert_eq!(report.functions.len(), 1);
    for text in [
        "`inlined_away`",
        "inlined into all its callers",
        "did you mean `measure`",
        "no module `libnothing`",
    ] {
        report.assert_warns(text);
    }
}

fn listing_needs_no_root(machine: &Machine) {
    let listing = machine.stdout(
        "as_user datool list $P/throw 'rel*'
        as_user datool trace --dry-run -u nap -- threads; [ ! -e datool.data ]
        start as_user client; as_user datool list -p $PID answer; touch go
        as_user datool list --kernel vfs_read",
    );
    for line in [
        "exits  relay  (throw may unwind its stack)",
        if machine.uses_jumps { "jump  nap" } else { "trampoline  nap" },
        "libanswer.so.1",
        "vfs_read  (returns long)",
    ] {
        assert!(listing.contains(line), "{line}: {listing}");
    }
}

fn an_import_counts_only_for_its_importer(machine: &Machine) {
    let report = machine.report(
        "cp $P/udp other; attach -a -u $P/udp:recvfrom
        udp >/dev/null; ./other >/dev/null; kill -INT $TRACER; collect",
    );
    report.assert_tree(&[("recvfrom", 20, 0)]);
    assert_eq!(report.function("recvfrom").module, "libc.so.6");
}

fn a_function_that_one_target_lacks_is_named(machine: &Machine) {
    let output = machine.stdout(
        "start threads 1; first=$PID; start paced 3 1000
        attach -p $first,$PID -u nap; touch go; echo $PID; collect",
    );
    let (pid, json) = output.split_once('\n').unwrap();
    assert_eq!(Report::parse(json).warnings, [format!("nothing matches `nap` in process {pid}")]);
}
