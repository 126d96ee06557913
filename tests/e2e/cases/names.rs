//! The names in stacks: from debug information wherever it is kept, and from perf maps.

use super::stacks::waiting_line;
use crate::harness::*;

cases! {
    debug_information_is_found_wherever_it_is_kept: HOST,
    debug_files_come_from_debuginfod: HOST,
    a_stripped_frame_is_a_module_and_an_offset: HOST,
    a_perf_map_is_read_inside_the_container: &["6.1"],
}

const BUILD: &str = "gcc -O2 -g -pthread $SOURCES/inlined.c";

#[track_caller]
fn assert_has_lines(report: &Report) {
    let line = waiting_line("inlined.c", include_str!("../../programs/inlined.c"));
    assert_eq!(report.stacks.wait("sleep", "main > walk > step").source, Some(line));
}

fn debug_information_is_found_wherever_it_is_kept(machine: &Machine) {
    let apart = "objcopy --only-keep-debug --compress-debug-sections app app.debug; strip app
                 objcopy --add-gnu-debuglink=app.debug app";
    for build in [
        format!("{BUILD} -o app"),
        format!("{BUILD} -gdwarf-4 -gz -o app"),
        format!("{BUILD} -o app; objcopy --compress-debug-sections=zstd app"),
        format!("{BUILD} -gsplit-dwarf -o app"),
        format!("{BUILD} -gdwarf-4 -gsplit-dwarf -o app; dwp -e app; rm *.dwo"),
        format!(
            "{BUILD} -o app; cp app twin; dwz -m shared.debug -M $PWD/shared.debug app twin; {apart}"
        ),
    ] {
        let report = machine
            .report(&format!("{build}; datool trace --waits -u step,walk --format json -- ./app"));
        assert_has_lines(&report);
        assert_eq!(report.function("step").calls, 1);
        report.assert_warns("also inlined step into other functions of app");
    }
}

fn debug_files_come_from_debuginfod(machine: &Machine) {
    let trace = |served: &str, server: &str| {
        machine.report(&format!(
            "{BUILD} -Wl,--build-id=0xabcdef -o app; {BUILD} -O1 -o other; mkdir -p buildid/abcdef
             objcopy --only-keep-debug {served} buildid/abcdef/debuginfo; strip app
             {server}
             datool trace --waits --format json -- ./app"
        ))
    };
    let plain = |scheme: &str| {
        format!(
            "python3 -u -m http.server --bind 127.0.0.1 0 >server 2>/dev/null & await grep -q port server
             export DEBUGINFOD_URLS={scheme}$(grep -o '127.0.0.1:[0-9]*' server)"
        )
    };
    assert_has_lines(&trace("app", &plain("http://")));
    assert_has_lines(&trace("app", &plain("")));
    trace("other", &plain("http://")).assert_warns("it belongs to another build");

    let of_company = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
        $new -subj /CN=company -keyout company.key -out company.pem 2>/dev/null
        $new -subj /CN=server -keyout server.key -out server.pem -CA company.pem -CAkey company.key \\
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 2>/dev/null
        python3 $TOOLS/serve_tls.py server.pem server.key >port 2>/dev/null & await test -s port
        export DEBUGINFOD_URLS=https://127.0.0.1:$(cat port)";
    assert_has_lines(&trace("app", &format!("{of_company} SSL_CERT_FILE=$PWD/company.pem")));
    trace("app", of_company).assert_warns("no more debug files are fetched");
}

fn a_stripped_frame_is_a_module_and_an_offset(machine: &Machine) {
    let output = machine.stdout(&format!(
        "{BUILD} -o app; nm app | sed -n 's/^0*\\(.*\\) T walk/\\1/p'; strip app
         datool trace --waits --format json -- ./app"
    ));
    let (offset, json) = output.split_once('\n').unwrap();
    assert!(!Report::parse(json).stacks.wait("sleep", &format!("app+0x{offset}")).cut_short);
}

/// Outside, the same pid has a map with another name.
fn a_perf_map_is_read_inside_the_container(machine: &Machine) {
    let trace = |when: &str| {
        machine.report(&format!(
            "echo '0 ffffffffffff outside' >/tmp/perf-1.map; rm -f done
             start unshare -pfm sh -c 'mount -t tmpfs own /tmp; exec generated {when}'
             INSIDE=$(pidof generated); attach -p $INSIDE --sample 400; touch go; await test -e done
             kill -INT $TRACER; collect; kill -KILL $INSIDE; rm /tmp/perf-1.map"
        ))
    };
    for when in ["early", "late"] {
        let stacks = trace(when).stacks;
        assert!(stacks.share(|it| it.stack.has("main > hot_loop")) > 0.5, "{stacks:#?}");
    }
    let linked = trace("link");
    linked.assert_warns("/tmp/perf-1.map of process");
    assert!(linked.stacks.share(|it| it.stack.has("[generated code]")) > 0.5, "{linked:#?}");
}
