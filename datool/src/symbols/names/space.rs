//! The code of the processes whose stacks are being named.

use std::{
    collections::VecDeque,
    fmt::Display,
    fs::File,
    io::Write as _,
    os::unix::fs::{FileExt as _, MetadataExt as _},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use rustc_hash::FxHashMap;

use super::{
    languages::{Detector, Presence},
    perf_map::{LateNames, PerfMap},
    raw_stack::RawStack,
};
use crate::symbols::{
    elf::{Elf, Inode},
    process::{
        files::Files,
        mappings::{self, Mapping, strip_deleted},
    },
};

/// Mappings are read again at an unknown address, but not at once: that holds up page faults.
pub(super) const AT_UNKNOWN_CODE_NS: u64 = 1_000_000;
/// A caller's address that is in no mapping may be garbage from a failed unwind, which no read can name. So once a
/// read has found the mappings unchanged, such an address causes the next one only after this long.
const AT_GARBAGE_NS: u64 = 50_000_000;
/// Mappings are read again after this long in any case, since a library can take the place of another.
pub(super) const AT_LATEST_NS: u64 = 1_000_000_000;
/// The same in a trace that runs for months, once a read has found them unchanged.
const AT_LATEST_IF_THRIFTY_NS: u64 = 10_000_000_000;
/// While a process's language runtime is still setting itself up, its mappings are read again as soon as this.
const WHILE_STARTING_NS: u64 = 20_000_000;
/// How often the processes that have exited are forgotten, if they have had no stack for as long.
const SWEEP_NS: u64 = 5_000_000_000;
const VDSO: &str = "[vdso]";
const MAX_NEW_PROGRAMS: usize = 256;

/// Where a program's stack starts, and its file's inode. A fork keeps both, and an `exec` does not.
pub(crate) type Layout = [u64; 2];

#[derive(Clone)]
pub(super) struct Code {
    pub(super) mapping: Mapping,
    pub(super) file: Option<Arc<Elf>>,
}

impl Code {
    /// Its file, and the address as that has it.
    pub(super) fn in_file(&self, address: u64) -> Option<(&Arc<Elf>, u64)> {
        let (file, Mapping { addresses, file_offset, .. }) = (self.file.as_ref()?, &self.mapping);
        Some((file, file.code_address((address - addresses.start).checked_add(*file_offset)?)?))
    }

    /// Whether the kernel keeps trampolines and displaced instructions in it.
    pub(super) fn is_probe_page(&self) -> bool {
        self.mapping.path == Path::new("[uprobes]")
    }

    pub(super) fn is_vdso(&self) -> bool {
        self.mapping.path == Path::new(VDSO)
    }
}

#[derive(Default)]
pub(super) struct Space {
    pub(super) read_ns: u64,
    /// As the kernel tells address spaces apart.
    identity: u64,
    /// Whether the last read found the mappings as they were before.
    is_settled: bool,
    pub(super) program: PathBuf,
    /// By address.
    pub(super) code: Vec<Code>,
    /// Once the process has been found in generated code.
    pub(super) perf_map: Option<PerfMap>,
    pub(super) runtime: Presence,
}

impl Space {
    pub(super) fn find(&self, address: u64) -> Option<&Code> {
        let index = self.code.partition_point(|code| code.mapping.addresses.end <= address);
        self.code.get(index).filter(|code| code.mapping.addresses.contains(&address))
    }

    /// How old its mappings may be when a caller's address is in none of them.
    pub(super) fn patience_at_unknown_caller_ns(&self) -> u64 {
        if self.is_settled { AT_GARBAGE_NS } else { AT_UNKNOWN_CODE_NS }
    }

    /// Takes code that may be incomplete, unless its own can name more.
    fn offer(&mut self, program: PathBuf, code: Vec<Code>) {
        let files = |code: &[Code]| code.iter().filter(|code| code.file.is_some()).count();
        if files(&code) >= files(&self.code) {
            (self.program, self.code) = (program, code);
        }
    }
}

#[derive(Default)]
pub(super) struct Spaces {
    files: Files,
    /// Every process has the same one as we.
    vdso: Option<Arc<Elf>>,
    by_pid: FxHashMap<u32, Space>,
    /// The latest programs with their pids, as they were when they or the trace began. A first stack can
    /// come too late to ask for its mappings, as that of `sleep` does.
    new_programs: VecDeque<(u32, Layout, Space)>,
    swept_ns: u64,
    /// What the perf maps of the forgotten processes had left to say.
    pub(super) late_names: LateNames,
    pub(super) detector: Detector,
    /// Whether a library has been found in the place of another.
    pub(super) has_replaced_code: bool,
    pub(super) is_thrifty: bool,
}

fn own_vdso() -> Option<Arc<Elf>> {
    let mappings = mappings::read("/proc/self".as_ref()).ok()?;
    let addresses = mappings.into_iter().find(|it| it.path == Path::new(VDSO))?.addresses;
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, addresses.start).ok()?;
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Elf::new(file, VDSO.as_ref(), "/".as_ref()).ok().map(Arc::new)
}

/// `process` is a name in `/proc`.
pub(super) fn program_of(process: impl Display) -> Option<Inode> {
    std::fs::metadata(format!("/proc/{process}/exe")).ok().map(|it| (it.dev(), it.ino()))
}

pub(super) fn layout_of(pid: u32) -> Option<Layout> {
    let stack_start = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?.startstack;
    Some([stack_start, program_of(pid)?.1])
}

impl Spaces {
    pub(super) fn new() -> Self {
        Self { vdso: own_vdso(), ..Self::default() }
    }

    pub(super) fn forget(&mut self, pid: u32) {
        if let Some(map) = self.by_pid.remove(&pid).and_then(|space| space.perf_map) {
            map.finish(&mut self.late_names);
        }
    }

    pub(super) fn note_program(&mut self, pid: u32) {
        let Some(layout) = layout_of(pid) else { return };
        let mut space = Space::default();
        if self.read(pid, &mut space) {
            self.detector.announce(pid, &space, layout);
            self.new_programs.retain(|(own, its, _)| (*own, *its) != (pid, layout));
            self.new_programs.truncate(MAX_NEW_PROGRAMS - 1);
            self.new_programs.push_front((pid, layout, space));
        }
    }

    /// Each is kept from one sweep to the next at least, and a live one for as long as there is room.
    fn forget_old_programs(&mut self, now_ns: u64) {
        self.new_programs.retain_mut(|(pid, layout, space)| {
            std::mem::replace(&mut space.read_ns, now_ns) == 0 || layout_of(*pid) == Some(*layout)
        });
        self.files.close_obsolete();
    }

    pub(super) fn forget_those(&mut self, is_gone: impl Fn(u32, &Space) -> bool) {
        let gone = self.by_pid.iter().filter(|(pid, space)| is_gone(**pid, space));
        Vec::from_iter(gone.map(|(pid, _)| *pid)).into_iter().for_each(|pid| self.forget(pid));
    }

    /// That of the stack's process, read again if it is older than `patience_ns`.
    pub(super) fn of(&mut self, stack: &RawStack, patience_ns: u64) -> &mut Space {
        let (owner, time_ns) = (stack.record.owner, stack.record.header.time_ns);
        let identity = stack.record.address_space;
        if self.by_pid.get(&owner.pid).is_none_or(|space| space.identity != identity) {
            self.forget(owner.pid);
        }
        if time_ns.saturating_sub(self.swept_ns) > SWEEP_NS {
            self.swept_ns = time_ns;
            self.forget_those(|pid, space| {
                time_ns.saturating_sub(space.read_ns) > SWEEP_NS
                    && !Path::new(&format!("/proc/{pid}")).exists()
            });
            self.forget_old_programs(time_ns);
        }
        let is_fresh = |space: &Space| {
            let patience_ns = match space.runtime {
                // The pauses grow, since a program can load a runtime and never start it.
                Presence::Starting { since_ns } if patience_ns == AT_LATEST_NS => {
                    (time_ns.saturating_sub(since_ns) / 8).clamp(WHILE_STARTING_NS, AT_LATEST_NS)
                }
                _ if patience_ns == AT_LATEST_NS && self.is_thrifty && space.is_settled => {
                    AT_LATEST_IF_THRIFTY_NS
                }
                _ => patience_ns,
            };
            time_ns.saturating_sub(space.read_ns) < patience_ns
        };
        if !self.by_pid.get(&owner.pid).is_some_and(is_fresh) {
            let mut space = self.by_pid.remove(&owner.pid).unwrap_or_default();
            (space.read_ns, space.identity) = (time_ns, identity);
            self.refresh(stack, &mut space);
            self.detector.announce(owner.pid, &space, stack.record.layout);
            if matches!(space.runtime, Presence::None | Presence::Starting { .. }) {
                space.runtime = self.detector.open([owner.pid, owner.tid], &space);
            }
            self.by_pid.insert(owner.pid, space);
        }
        self.by_pid.entry(owner.pid).or_default()
    }

    /// A thread that has exited shows no mappings, and the old ones are then the best there are.
    fn refresh(&mut self, stack: &RawStack, space: &mut Space) {
        let (owner, layout) = (stack.record.owner, stack.record.layout);
        let has_old_code = !space.code.is_empty();
        if self.read(owner.pid, space) || self.read(owner.tid, space) || has_old_code {
            return;
        }
        // A waker may have been forked from the same parent as the waiter.
        let waiter = stack.record.header.pid;
        if layout_of(waiter) == Some(layout) && self.read(waiter, space) {
            return;
        }
        if let Some((.., early)) = self.new_programs.iter().find(|(_, its, _)| *its == layout) {
            space.offer(early.program.clone(), early.code.clone());
        }
    }

    /// Says whether the process or thread with this id still has mappings.
    fn read(&mut self, id: u32, space: &mut Space) -> bool {
        self.read_from(format!("/proc/{id}").as_ref(), space)
    }

    fn read_from(&mut self, proc: &Path, space: &mut Space) -> bool {
        let Ok(program) = proc.join("exe").read_link() else { return false };
        let program = strip_deleted(program.as_os_str().as_encoded_bytes()).0;
        let mappings = mappings::read(proc).unwrap_or_default();
        if mappings.is_empty() {
            return false;
        }
        let known = space.code.iter().map(|code| &code.mapping.addresses);
        space.is_settled = known.eq(mappings.iter().map(|mapping| &mapping.addresses));
        let with_file = |mapping: Mapping| {
            let old = space.find(mapping.addresses.start);
            self.has_replaced_code |= old.is_some_and(|old| old.mapping.path != mapping.path);
            let is_same = |old: &&Code| {
                (&old.mapping.path, old.mapping.inode) == (&mapping.path, mapping.inode)
            };
            let file = match old.filter(is_same).and_then(|old| old.file.clone()) {
                None if mapping.path == Path::new(VDSO) => self.vdso.clone(),
                None if mapping.inode != 0 => mapping.open(proc, &mut self.files).ok(),
                known => known,
            };
            Code { mapping, file }
        };
        let code = mappings.into_iter().map(with_file).collect();
        // An exit meanwhile cuts the list short, and leaves no way to the files.
        let is_alive = proc.join("exe").read_link().is_ok();
        if is_alive {
            (space.program, space.code) = (program, code);
        } else {
            space.offer(program, code);
        }
        is_alive
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use nix::{sys::stat::Mode, unistd::mkfifo};

    use super::*;

    /// Reads a process that exits after its list of mappings has been opened.
    fn read_during_exit(spaces: &mut Spaces, space: &mut Space) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let (exe, maps) = (folder.path().join("exe"), folder.path().join("maps"));
        symlink("/bin/app", &exe).unwrap();
        mkfifo(&maps, Mode::S_IRWXU).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut list = File::create(&maps).unwrap();
                fs::remove_file(&exe).unwrap();
                list.write_all(b"1000-2000 r-xp 00000000 08:01 7 /bin/app\n").unwrap();
            });
            spaces.read_from(folder.path(), space)
        })
    }

    /// A program's first stack can come before its libraries are loaded.
    #[test]
    fn an_unknown_caller_is_garbage_only_once_the_mappings_have_settled() {
        let folder = tempfile::tempdir().unwrap();
        symlink("/bin/app", folder.path().join("exe")).unwrap();
        let (mut spaces, mut space) = (Spaces::new(), Space::default());
        let mut patience_after = |maps: &str| {
            fs::write(folder.path().join("maps"), maps).unwrap();
            assert!(spaces.read_from(folder.path(), &mut space));
            space.patience_at_unknown_caller_ns()
        };
        let program = "1000-2000 r-xp 00000000 08:01 7 /bin/app\n";
        let with_library = format!("{program}5000-6000 r-xp 00000000 08:01 8 /lib/libc.so\n");
        assert_eq!(patience_after(program), AT_UNKNOWN_CODE_NS);
        assert_eq!(patience_after(&with_library), AT_UNKNOWN_CODE_NS);
        assert_eq!(patience_after(&with_library), AT_GARBAGE_NS);
    }

    #[test]
    fn an_exit_during_the_read_keeps_the_best_code_that_is_known() {
        let (mut spaces, mut space) = (Spaces::new(), Space::default());
        assert!(!read_during_exit(&mut spaces, &mut space));
        assert!(space.find(0x1000).is_some_and(|code| code.file.is_none()));

        let own_address = own_vdso as *const () as u64;
        assert!(spaces.read(std::process::id(), &mut space));
        assert!(!read_during_exit(&mut spaces, &mut space));
        assert!(space.find(own_address).is_some_and(|code| code.file.is_some()));
    }
}
