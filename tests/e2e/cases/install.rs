//! The packages, and tracing without root.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    the_deb_traces_from_an_empty_directory: HOST,
    the_rpm_holds_the_same_files: HOST,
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

fn capabilities_do_instead_of_root(machine: &Machine) {
    let mut lines = String::new();
    for (name, mask) in [
        ("bpf+perfmon", 0xc0_0000_0000_u64),
        ("+resource", 0xc0_0100_0000),
        ("+admin", 0xc0_0020_0000),
        ("+admin+resource", 0xc0_0120_0000),
        ("admin", 0x20_0000),
    ] {
        for flags in [
            "--syscalls",
            "-u nap",
            "-u nap --user-probes classic",
            "--sample 100 --syscalls",
            "--counters task-clock",
            "-k do_nanosleep",
            "-k do_nanosleep --kernel-probes kprobe",
        ] {
            if machine.name == "host" && flags.starts_with("-k") {
                continue;
            }
            let output = machine.run(&format!(
                "ulimit -l 8192; with_caps {mask:x} datool trace -q {flags} -- threads 1 >/dev/null"
            ));
            lines += &format!(
                "{} {name} {flags}: {} {:.130}\n",
                machine.name,
                output.status,
                output.stderr.replace('\n', " ")
            );
        }
    }
    panic!("{lines}");
}
