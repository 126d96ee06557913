//! The packages, and tracing without root.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    the_deb_traces_from_an_empty_directory: HOST,
    the_rpm_holds_the_same_files: HOST,
    the_rpm_installs_and_traces: HOST,
    capabilities_do_instead_of_root: EVERYWHERE,
}

/// The package is installed under a root of its own, so the machine stays as it is.
fn the_deb_traces_from_an_empty_directory(machine: &Machine) {
    assert_threads_tree(&machine.report(&format!(
        r#"mkdir -p root/var/lib/dpkg empty; root=$PWD/root
        dpkg --root=$root --log=/dev/null --path-include='*' --install $PACKAGES/datool_*.deb >&2
        cd empty; PATH=$root/usr/bin:$PATH
        [ $(command -v datool) = $root/usr/bin/datool ]
        da-tool.sh -h | grep -q 'Usage: da-tool.sh'
        zcat $root/usr/share/man/man1/datool-trace.1.gz | grep -q 'follow.*forks'
        bash -c ". $root/usr/share/bash-completion/completions/datool; complete -p datool" >&2
        grep -c 'no-record' $root/usr/share/fish/vendor_completions.d/datool.fish | grep -qx 2
        datool trace -c $root/usr/share/doc/datool/examples/session.toml --dry-run -- threads >&2
        datool trace {THREADS} --report report.json -- threads >/dev/null || [ $? = 7 ]
        cat report.json
        dpkg --root=$root --log=/dev/null --purge datool >&2; [ ! -e $root/usr ]"#
    )));
}

fn the_rpm_holds_the_same_files(machine: &Machine) {
    let files = machine.stdout(
        r"dpkg-deb --fsys-tarfile $PACKAGES/datool_*.deb | tar -t | sed -n 's/^\.\(.*[^/]\)$/\1/p' | sort >deb
        HOME=$PWD rpm -qp --queryformat '[%{FILEMODES:perms} %{FILENAMES}\n]' $PACKAGES/datool-*.rpm | sed -n 's/^[^d][^ ]* //p' | sort >rpm
        cmp deb rpm >&2; cat rpm",
    );
    for file in
        ["/usr/bin/da-tool.sh", "/usr/include/datool.h", "/usr/share/doc/datool/THIRD-PARTY"]
    {
        assert!(files.lines().any(|line| line == file), "{file}: {files}");
    }
}

fn the_rpm_installs_and_traces(machine: &Machine) {
    assert_threads_tree(&machine.report(&format!(
        r#"mkdir root; export HOME=$PWD; rpm="rpm --root $PWD/root --dbpath /database"
        $rpm --install $PACKAGES/datool-*.rpm >&2; $rpm --verify datool >&2
        root/usr/bin/datool trace {THREADS} --report report.json -- threads >/dev/null || [ $? = 7 ]
        cat report.json
        $rpm --erase datool >&2; [ -z "$(find root/usr ! -type d)" ]"#
    )));
}

const BPF_AND_PERFMON: u64 = 0b11 << 38;
const SYS_ADMIN: u64 = 1 << 21;
const SYS_RESOURCE: u64 = 1 << 24;

fn capabilities_do_instead_of_root(machine: &Machine) {
    let trace = |mask: u64, flags: &str| {
        format!(
            "ulimit -l 8192; with_caps {mask:x} datool trace --format json --report report {flags} -- threads 1 >/dev/null || [ $? = 7 ]; cat report"
        )
    };
    let mut least = BPF_AND_PERFMON;
    if machine.name == "5.10" {
        machine.refuses(&trace(least, ""), 1, "CAP_SYS_RESOURCE");
        least |= SYS_RESOURCE;
    }
    let (flags, name) = match machine.name {
        "host" => ("-u nap", "nap"),
        "6.12" => ("-u nap -k do_nanosleep", "do_nanosleep"),
        "6.1" => ("-k do_nanosleep", "do_nanosleep"),
        _ => ("", "clock_nanosleep"),
    };
    assert_eq!(machine.report(&trace(least, flags)).function(name).calls, 10);
    // What goes through perf events needs more on Debian's kernels.
    let classic = "-u nap --user-probes classic --sample 100";
    if machine.name != "host" {
        machine.refuses(&trace(least, classic), 1, "CAP_SYS_ADMIN");
    }
    assert_eq!(machine.report(&trace(least | SYS_ADMIN, classic)).function("nap").calls, 10);
}
