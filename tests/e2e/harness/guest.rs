//! A Debian kernel in QEMU, with busybox for its user space and its console for a connection.
//!
//! The guest `systemd` has Linux 6.1, and a disk with Debian's systemd, nginx and Python.

use std::{
    fs,
    io::{BufRead as _, BufReader, Read as _, Write as _},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, channel},
    time::Duration,
};

use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::{
    Output,
    machine::TIMEOUT,
    programs::{built_for, run, scratch, setting},
};

/// With random addresses, QEMU translates all of datool's code again for each run; the host's tests
/// keep them. Feature 112 is x86's `rep_good`, without which the kernel copies pages in plain loops.
/// QEMU gains nothing from huge pages, and clears each at length.
const FOR_SPEED: &str = "mitigations=off norandmaps init_on_alloc=0 clearcpuid=112 audit=0 nowatchdog \
                         cgroup_disable=memory transparent_hugepage=never";

/// It has only zeros, and takes 40 ms for each request.
const SLOW_DISK: &str = "-blockdev null-co,node-name=slow,size=1048576,latency-ns=40000000,read-zeroes=on \
                         -device nvme,serial=slow,drive=slow";

const MAX_STATE_LINES: usize = 5000;

pub(super) struct Guest {
    qemu: Child,
    lines: Receiver<String>,
}

impl Guest {
    /// Panics if it does not come up.
    pub(super) fn boot(name: &str) -> Self {
        let has_systemd = name == "systemd";
        let files = setting("DATOOL_GUESTS").join(if has_systemd { "6.1" } else { name });
        let disk = files.with_file_name("systemd.ext4");
        let disk = format!("if=none,id=root,format=raw,snapshot=on,file={}", disk.display());
        let (arch, board, console) = match name {
            "arm64" => ("aarch64", "-M virt -cpu cortex-a72", "ttyAMA0"),
            // QEMU runs `rep movsb` a byte at a time, and walks a fifth level of page tables slowly.
            _ => ("x86_64", "-cpu max,erms=off,fsrm=off,la57=off", "ttyS0"),
        };
        // Jump probes need a time-stamp counter that the kernel trusts, but not as its clock.
        let clock = if name == "6.12" { "tsc=reliable" } else { "tsc=reliable clocksource=hpet" };
        let clock = if arch == "x86_64" { clock } else { "" };
        let mut qemu = Command::new(format!("qemu-system-{arch}"))
            .args(board.split(' '))
            // With a thread for each CPU, QEMU can run a stale copy of code that the kernel has just
            // patched. Linux 6.12 then dies in `text_poke_bp`, of a breakpoint that is no longer there.
            .args("-accel tcg,thread=single -smp 2 -m 1024 -nic none -no-reboot".split(' '))
            .args(SLOW_DISK.split(' ').filter(|_| name == "6.12"))
            .args(["-drive", &disk, "-device", "nvme,serial=root,drive=root"].iter().filter(|_| has_systemd))
            .args("-display none -monitor none -serial mon:stdio".split(' '))
            .args([
                "-append",
                &format!(
                    "console={console} loglevel=1 panic=-1 no_timer_check sysrq_always_enabled {clock} {FOR_SPEED}"
                ),
            ])
            .args(["-kernel".as_ref(), files.join("vmlinuz").as_os_str()])
            .args(["-initrd".as_ref(), initramfs(name, arch, &files).as_os_str()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("QEMU starts");
        let (sender, lines) = channel();
        let console = BufReader::new(qemu.stdout.take().unwrap());
        std::thread::spawn(move || {
            let mut lines = console.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        let guest = Self { qemu, lines };
        assert_eq!(guest.answer(), "ready");
        guest
    }

    fn answer(&self) -> String {
        let mut console = String::new();
        loop {
            let line = self.lines.recv_timeout(TIMEOUT);
            let line = line.unwrap_or_else(|error| {
                panic!("the guest does not answer ({error}):\n{console}{}", self.kernels_state())
            });
            match line.split_once("@@ ") {
                Some((_, answer)) => return answer.trim().into(),
                None => console.extend([&line, "\n"]),
            }
        }
    }

    /// Its tasks, CPUs and timers. The kernel lists them from an interrupt, so even if nothing else runs.
    fn kernels_state(&self) -> String {
        // QEMU takes Ctrl-A B for a break, and the kernel the next key for a SysRq. `8` shows all messages.
        for key in ['8', 't', 'l', 'q'] {
            let _ = write!(self.qemu.stdin.as_ref().unwrap(), "\x01b{key}");
            std::thread::sleep(Duration::from_secs(1));
        }
        let lines = std::iter::from_fn(|| self.lines.recv_timeout(Duration::from_secs(5)).ok());
        Vec::from_iter(lines.take(MAX_STATE_LINES)).join("\n")
    }

    pub(super) fn run(&mut self, script: &str) -> Output {
        writeln!(self.qemu.stdin.as_ref().unwrap(), "{}", BASE64_STANDARD.encode(script)).unwrap();
        let answer = self.answer();
        let [status, stdout, stderr] = answer.split(' ').collect::<Vec<_>>()[..] else {
            panic!("the guest answered {answer}");
        };
        let unpack = |packed: &str| {
            if packed == "-" {
                return String::new();
            }
            let mut bytes = Vec::new();
            flate2::read::GzDecoder::new(&BASE64_STANDARD.decode(packed).unwrap()[..])
                .read_to_end(&mut bytes)
                .unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Output { status: status.parse().unwrap(), stdout: unpack(stdout), stderr: unpack(stderr) }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}

fn initramfs(name: &str, arch: &str, files: &Path) -> PathBuf {
    const PACK: &str = r#"
        set -eu
        rm -rf "$ROOT"; mkdir "$ROOT"; cd "$ROOT"
        mkdir -p bin dev etc proc sys tmp lib64 "lib/$ARCH-linux-gnu"; chmod 1777 tmp
        cp "$FILES/busybox" bin; cp "$FILES/dummy.ko" .; cp "$HARNESS/init.sh" init; cp "$HARNESS/prelude.sh" .
        chmod 755 init bin/busybox
        cp -a "$PROGRAMS" programs
        for library in libc.so.6 libm.so.6 libgcc_s.so.1 libstdc++.so.6; do
            cp "$LIBRARIES/$library" "lib/$ARCH-linux-gnu"
        done
        python=$FILES/../python-$ARCH
        mkdir -p usr/bin usr/lib/python3.11/lib-dynload; cp "$python/usr/bin/python3.11" usr/bin
        cp -r "$python/usr/lib/python3.11/encodings" "$python/usr/lib/python3.11/os.py" usr/lib/python3.11
        cp "$python/lib/$ARCH-linux-gnu/libz.so.1" "$python/lib/$ARCH-linux-gnu/libexpat.so.1" "lib/$ARCH-linux-gnu"
        if [ $ARCH = x86_64 ]; then
            cp /usr/bin/trace-cmd /usr/sbin/runc bin; cp "$LIBRARIES"/libseccomp.so.2 lib
            cp "$LIBRARIES"/libtraceevent.so.1 "$LIBRARIES"/libtracefs.so.1 "$LIBRARIES"/libzstd.so.1 lib
            cp --parents /usr/lib/x86_64-linux-gnu/traceevent/plugins/plugin_sched_switch.so .
        fi
        if [ $NAME = systemd ]; then
            mkdir packages; cp "$DATOOL_PACKAGES"/*.deb packages; cp "$HARNESS/boot_systemd.sh" .
        fi
        cp "$LIBRARIES"/ld-linux-* lib; cp lib/ld-linux-* lib64
        find . | cpio --quiet -o -H newc >"$ROOT.cpio""#;
    let root = scratch().join(format!("guest-{name}"));
    let libraries =
        if arch == "x86_64" { "/lib/x86_64-linux-gnu" } else { "/usr/aarch64-linux-gnu/lib" };
    let harness = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/harness");
    run(Command::new("sh")
        .args(["-c", PACK])
        .envs([("NAME", name), ("ARCH", arch), ("LIBRARIES", libraries), ("HARNESS", harness)])
        .envs([("ROOT", &*root), ("FILES", files), ("PROGRAMS", built_for(arch))]));
    fs::remove_dir_all(&root).unwrap();
    root.with_added_extension("cpio")
}
