//! The forms in which compilers and their tools leave debug information. All must give the same answers.

use serde_json::json;

use crate::harness::*;

cases! {
    every_form_gives_the_same_names_lines_and_values: HOST,
    without_its_shared_file_no_name_is_made_up: HOST,
    a_function_with_internal_linkage_is_found_inlined: HOST,
    without_debug_information_the_report_says_what_was_not_checked: HOST,
    a_goroutine_that_calls_c_has_its_whole_stack: &["host", "5.10", "arm64"],
    generated_signatures_give_the_sources_values: HOST,
}

const BUILD: &str = "-std=c++17 -O2 -g $SOURCES/debug_info.cc -o app";
const WITH_DWZ: &str = "cp app twin; dwz -5 -m shared.sup app twin";

fn every_form_gives_the_same_names_lines_and_values(machine: &Machine) {
    let line =
        super::stacks::waiting_line("debug_info.cc", include_str!("../../programs/debug_info.cc"));
    for build in [
        format!("g++ {BUILD}"),
        format!("g++ {BUILD} -static"),
        format!("g++ {BUILD} -fno-asynchronous-unwind-tables -fno-exceptions"),
        format!("g++ {BUILD} -fdebug-types-section"),
        format!("g++ {BUILD} -fdebug-types-section -gdwarf-4"),
        format!("g++ {BUILD}; {WITH_DWZ}"),
        format!("g++ {BUILD} -gsplit-dwarf"),
        format!("clang++-22 {BUILD}"),
    ] {
        let output = machine.stdout(&format!(
            "{build}; datool trace --waits=10ms --slowest 9 --format json --usdt links:weigh \\
                 --arg 'probe=link->port,link->sent,link->host,link->hops[1][2]' --arg measure=text \\
                 --arg links:weigh=arg0 -- ./app; datool report --by arg0 | tail -n 1"
        ));
        let (json, weight) = output.trim_end().rsplit_once('\n').unwrap();
        let stacks = Report::parse(json).stacks;
        let path = "main > operator\"\"_laps > store::commit > store::(anonymous namespace)::Journal::flush";
        let wait = stacks.wait("sleep", path);
        assert!(!wait.cut_short && wait.source.as_ref() == Some(&line), "{build}: {wait:#?}");
        assert!(weight.ends_with(" 30"), "{build}: {weight}");

        let report: serde_json::Value = serde_json::from_str(json).unwrap();
        let calls = report["slowest"].as_array().unwrap();
        let arguments =
            |name: &str| &calls.iter().find(|call| call["name"] == name).unwrap()["args"];
        let link = json!({"link->port": 443, "link->sent": 2, "link->host": "shop", "link->hops[1][2]": 6});
        assert_eq!(arguments("probe"), &link, "{build}");
        // The function needs only the length, so a caller may leave the address out.
        let text = &arguments("measure")["text"];
        assert!(text.is_null() || text == "lengt", "{build}: {text}");
    }
}

fn without_its_shared_file_no_name_is_made_up(machine: &Machine) {
    let report = machine.report(&format!(
        "g++ {BUILD}; {WITH_DWZ}; rm shared.sup; datool trace --waits=10ms --format json -- ./app"
    ));
    report.stacks.wait("sleep", "main > operator\"\"_laps > usleep");
    report.assert_warns("its debug information is partly in shared.sup");
}

fn a_function_with_internal_linkage_is_found_inlined(machine: &Machine) {
    let report = machine.report(
        "echo 'namespace cart { static int add(int n) { return n + 1; } } int (*volatile call)(int) = cart::add;
               volatile int sum; int main() { sum = cart::add(sum); return call(sum) - 2; }' >app.cc
         g++ -O2 -g app.cc -o app; datool trace -u cart::add --format json -- ./app",
    );
    report.assert_warns("also inlined cart::add");
}

fn without_debug_information_the_report_says_what_was_not_checked(machine: &Machine) {
    let remark = "has no debug information, so it could not be checked for inlined calls";
    let text =
        |program: &str| machine.stdout(&format!("datool trace -u main -- {program} || true"));
    assert!(text("threads").contains(&format!("note: threads {remark}")));
    let with_dwarf = text("arguments-gcc-O2");
    assert!(with_dwarf.contains("Call tree") && !with_dwarf.contains(remark), "{with_dwarf}");
}

fn a_goroutine_that_calls_c_has_its_whole_stack(machine: &Machine) {
    let json = machine.stdout(
        "datool trace --waits=20ms --slowest 1 --arg main.save=table.size,table.id --format json -- calls_c",
    );
    let stacks = Report::parse(&json).stacks;
    let wait = stacks.wait("sleep", "flush_pages");
    assert!(wait.stack.has("main.main > main.save") && !wait.cut_short, "{wait:#?}");
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["slowest"][0]["args"], json!({"table.size": 12, "table.id": 34}));
}

/// `cargo xtask bench signatures` runs the long form. No probe can read a floating-point register.
fn generated_signatures_give_the_sources_values(machine: &Machine) {
    let is_long_form = std::env::var_os("DATOOL_ROUNDS").is_some();
    let count = if is_long_form { 100 } else { 15 };
    let totals = machine.json(&format!(
        "PATH=$PATH:$(dirname $RUSTC); python3 -B $TOOLS/check_values.py 1 {count} 'gcc -O0' 'gcc -O2' \\
             'clang-14 -O0' 'clang-14 -O2' 'clang-22 -O0' 'clang-22 -O2' 'g++ -O0' 'g++ -O2' 'clang++-22 -O0' \\
             'clang++-22 -O2' rustc 'rustc -O' 'go build' 'go build -gcflags=\"-N -l\"'"
    ));
    let count_of = |key: &str| totals[key].as_f64().unwrap();
    let share = count_of("others_in_both") / count_of("others_in_gdb");
    assert!(count_of("wrong") == 0.0 && share >= 0.95, "{totals:#}");
    if is_long_form {
        println!(
            "\n{} signatures, {} values, none wrong; of those that gdb shows, {:.1}% are shown, and {} of {} floats",
            totals["signatures"],
            totals["values"],
            100.0 * share,
            totals["floats_in_both"],
            totals["floats_in_gdb"]
        );
    }
}
