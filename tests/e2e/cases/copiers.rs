//! Programs that copy or check their own code. A probe of datool's choosing must never be in that.
//! `cargo xtask bench harm` runs the long form.

use super::watch::{UNBOUNDED, watch};
use crate::harness::*;

cases! {
    why_picks_nothing_in_a_process_that_makes_code: HOST,
    a_function_that_is_copied_is_refused: &["host", "arm64"],
    a_copy_is_seen_through_helpers_and_libraries: HOST,
    the_builtins_of_v8_get_no_probe: HOST,
    a_program_that_bolt_has_hugified_is_spared_at_its_start: HOST,
    a_self_test_passes_and_its_program_is_probed_afterwards: HOST,
}

/// It runs from a file that is gone, as after an upgrade.
const NODE: &str = "cp $(command -v node) node; start ./node $SOURCES/workers.js; rm node";

fn why_picks_nothing_in_a_process_that_makes_code(machine: &Machine) {
    let is_long_form = std::env::var_os("DATOOL_ROUNDS").is_some();
    for start in ["start templates", "start templates-briefly", NODE] {
        for _ in 0..if is_long_form { 50 } else { 1 } {
            let report =
                machine.json(&format!("{start}; datool why -p $PID --format json; kill $PID"));
            let answer = Answer::of(&report);
            assert!(
                report["functions"] == serde_json::json!([]),
                "{start}: {}",
                report["functions"]
            );
            assert!(report["deaths"] == serde_json::json!([]), "{start}: {}", report["deaths"]);
            assert!(
                answer.verdict == "unsure" && answer.command.contains("--sample"),
                "{answer:#?}"
            );
        }
    }
    let text = machine.stdout(
        "start templates; datool why -p $PID >answer; cat answer
         $(sed -n 's/.*: sudo \\(.*\\) -t 10$/\\1/p' answer) -t 0.5 | grep -q sum_squares",
    );
    assert!(text.contains("makes code as it runs") && text.contains("is in sum_squares"), "{text}");
}

fn a_function_that_is_copied_is_refused(machine: &Machine) {
    let programs = if machine.name == "host" {
        &["templates", "templates-briefly"][..]
    } else {
        &["templates"]
    };
    for program in programs {
        let attached = format!("start {program}; trap 'touch stop' EXIT; datool trace -p $PID");
        for command in [
            format!("{attached} -u sum_squares"),
            format!("datool trace -u sum_squares -- {program}"),
        ] {
            machine.refuses(&command, 1, "seems to read this code as data");
        }
        let report = machine
            .report(&format!("{attached} -u compile_and_run -t 2 --format json; kill -0 $PID"));
        assert!(report.function("compile_and_run").calls > 0);
    }
}

fn a_copy_is_seen_through_helpers_and_libraries(machine: &Machine) {
    for layout in ["WRAPPED", "LIBRARY_COPIES", "LIBRARY_HAS_IT"] {
        for (level, linking) in [("-O0", "-pie"), ("-O2", "-pie"), ("-O2", "-fno-pie -no-pie")] {
            // There, a library's function has the address of the program's own stub.
            if layout == "LIBRARY_HAS_IT" && linking != "-pie" {
                continue;
            }
            let compile = format!("gcc {level} -D{layout} $SOURCES/quiet_copier.c");
            let script = format!(
                "{compile} -DLIBRARY -shared -fPIC -o libpart.so; {compile} {linking} $PWD/libpart.so -o app
                 ./app; datool trace -u sum_squares -- ./app"
            );
            machine.refuses(&script, 1, "seems to read this code as data");
        }
    }
    // This one maps memory too, and only calls through its pointers.
    let listing = machine.stdout("datool list /usr/lib/postgresql/15/bin/postgres");
    assert!(listing.lines().count() > 9000 && !listing.contains("as data"));
}

fn the_builtins_of_v8_get_no_probe(machine: &Machine) {
    // Debian's Node.js has them in a stripped library, where they have no names to ask for.
    let listing = machine.stdout(
        "echo 'void Builtins_MapPrototypeHas(void) {} int main(void) { Builtins_MapPrototypeHas(); }' >v8.c
         gcc v8.c -o v8; datool trace --dry-run --force -u '*' -- ./v8",
    );
    assert!(listing.contains("skipped  Builtins_MapPrototypeHas  (it is one of V8's"), "{listing}");
    let report = machine.report(&format!(
        "{NODE}; datool trace -p $PID -u 'Builtins_*,uv_hrtime' -t 2 --format json; kill $PID"
    ));
    assert!(report.functions.iter().all(|it| !it.name.starts_with("Builtins_")));
}

fn a_program_that_bolt_has_hugified_is_spared_at_its_start(machine: &Machine) {
    machine.stdout(
        "gcc -O2 -pthread -Wl,--emit-relocs $SOURCES/threads.c -o plain
         /usr/lib/llvm-22/bin/llvm-bolt plain -o bolted --hugify \\
             --runtime-hugify-lib=$(find /usr/lib/llvm-22 -name libbolt_rt_hugify.a) >/dev/null 2>&1
         datool trace -q -u nap -- ./bolted 2>log || [ $? = 7 ]    # its own status
         grep 'skipped nap: bolted may copy that code' log",
    );
}

fn a_self_test_passes_and_its_program_is_probed_afterwards(machine: &Machine) {
    let log = watch(
        machine,
        &format!(
            "cp $P/self_test $NAME; watch --name $NAME -u encrypt_block {UNBOUNDED}; start ./$NAME
             has_calls() {{ [ $(metric call_duration_seconds_count) != 0 ]; }}
             await is functions_skipped 1; await has_calls; await is functions_skipped 0; touch stop; wait $PID; stop"
        ),
    );
    assert!(log.contains("may check its own code as it starts"), "{log}");
}
