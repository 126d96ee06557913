//! The modules of a process: those that a running one has mapped, or that a program will load.

use std::{
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use procfs::Current as _;

use super::{
    files::Files,
    launch::{Libraries, is_dynamic_linker},
    libraries,
    mappings::{self, Mapping, strip_deleted},
};
use crate::symbols::elf::{Elf, under};

/// A process of this age is taken to have done all that programs do only as they start.
pub(crate) const START_UP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Image {
    /// The program, then its libraries in the order in which names are looked up.
    pub(in crate::symbols) modules: Vec<Arc<Elf>>,
    /// Where the process's `/` is for us, if it is not ours.
    root: Option<PathBuf>,
    library_path: String,
    pub(in crate::symbols) has_seccomp_filter: bool,
    /// The CPU checks each return address against a second stack.
    pub(in crate::symbols) has_shadow_stack: bool,
    /// For how long it may still do what programs do only as they start.
    pub(crate) start_up_left: Duration,
    /// It has executable memory that holds no module, and so code of its own making.
    pub(in crate::symbols) has_made_code: bool,
    /// Its arguments, and the variables that add to those of Node.js and of Go's runtime.
    pub(in crate::symbols) options: String,
    /// A module that could not be read, or code made at run time.
    pub(crate) has_unchecked_code: bool,
    pub(in crate::symbols) has_jumps: bool,
}

impl Image {
    pub(in crate::symbols) fn of_process(pid: u32, files: &mut Files) -> Result<Self> {
        // Once the main thread has exited, only the others still show the address space.
        let proc = PathBuf::from(format!("/proc/{}", live_thread(pid).unwrap_or(pid)));
        let mappings = mappings::read(&proc)
            .with_context(|| format!("cannot read the mappings of process {pid}"))?;
        let root = proc.join("root");
        let environment = std::fs::read(proc.join("environ")).unwrap_or_default();
        let variable = |name: &str| {
            let mut entries = environment.split(|byte| *byte == 0);
            String::from_utf8_lossy(
                entries.find_map(|entry| entry.strip_prefix(name.as_bytes())).unwrap_or_default(),
            )
            .into_owned()
        };
        let mut image = Self {
            root: Some(root.clone()),
            library_path: variable("LD_LIBRARY_PATH="),
            has_seccomp_filter: any_thread(&proc, has_seccomp_filter),
            has_shadow_stack: any_thread(&proc, has_shadow_stack)
                || asks_for_shadow_stack(&variable("GLIBC_TUNABLES=")),
            options: String::from_utf8_lossy(
                &std::fs::read(proc.join("cmdline")).unwrap_or_default(),
            )
            .into_owned()
                + &variable("NODE_OPTIONS=")
                + &variable("GODEBUG="),
            start_up_left: START_UP.saturating_sub(Duration::from_secs(age_s(pid).unwrap_or(0))),
            has_jumps: mappings.iter().any(Mapping::is_of_jump_probes),
            ..Self::default()
        };
        let mut mapped = Vec::new();
        for mapping in mappings {
            match mapping.open(&proc, files) {
                Ok(module) => mapped.push(module),
                Err(_) => {
                    image.has_unchecked_code |= !mapping.is_the_kernels();
                    image.has_made_code |= mapping.may_hold_made_code();
                }
            }
        }
        if let Ok(path) = proc.join("exe").read_link() {
            let (path, _) = strip_deleted(path.as_os_str().as_bytes());
            let program = files.open(&proc.join("exe"), &path, &root);
            let program = program.with_context(|| format!("cannot probe {}", path.display()))?;
            // If its code has been moved already, it will not be copied again.
            if !mapped.iter().any(|module| module.id == program.id) {
                image.start_up_left = Duration::ZERO;
            }
            let run_by_linker =
                mapped.iter().find(|it| it.is_program && is_dynamic_linker(&program));
            image.add(run_by_linker.cloned().unwrap_or(program));
        }
        let find = |name: &str| {
            let name = name.rsplit('/').next().unwrap_or(name);
            mapped
                .iter()
                .find(|module| {
                    module.name == name || module.dynamic.soname.as_deref() == Some(name)
                })
                .cloned()
        };
        image.add_libraries(&variable("LD_PRELOAD="), |_, _, name| find(name));
        for module in mapped {
            image.add(module);
        }
        Ok(image)
    }

    /// The image that this file has when it is started from our environment.
    pub(in crate::symbols) fn of_file(file: Arc<Elf>, files: &mut Files) -> Self {
        Self::of_launch(file, Libraries::of_environment(), files)
    }

    pub(in crate::symbols) fn of_launch(
        file: Arc<Elf>,
        libraries: Libraries,
        files: &mut Files,
    ) -> Self {
        let tunables = std::env::var("GLIBC_TUNABLES").unwrap_or_default();
        let mut image = Self {
            modules: vec![file],
            library_path: libraries.search_path,
            has_seccomp_filter: any_thread(Path::new("/proc/self"), has_seccomp_filter),
            has_shadow_stack: asks_for_shadow_stack(&tunables),
            start_up_left: START_UP,
            ..Self::default()
        };
        image.add_libraries(&libraries.preloads, |image, asker, name| {
            image.find_library(Some(asker), name, files)
        });
        image
    }

    fn add(&mut self, module: Arc<Elf>) {
        if !self.modules.iter().any(|known| known.id == module.id) {
            self.modules.push(module);
        }
    }

    /// Adds the preloaded libraries, then the needed ones, breadth first.
    fn add_libraries(
        &mut self,
        preloads: &str,
        mut find: impl FnMut(&Self, &Elf, &str) -> Option<Arc<Elf>>,
    ) {
        let mut next = 0;
        while let Some(asker) = self.modules.get(next).cloned() {
            let preloads =
                preloads.split([':', ' ', '\n']).filter(|name| next == 0 && !name.is_empty());
            for name in preloads.chain(asker.dynamic.needed.iter().map(String::as_str)) {
                if self.modules.iter().any(|known| known.dynamic.soname.as_deref() == Some(name)) {
                    continue;
                }
                match find(self, &asker, name) {
                    Some(library) => self.add(library),
                    // A running process's modules are all added afterwards.
                    None => self.has_unchecked_code |= self.root.is_none(),
                }
            }
            next += 1;
        }
    }

    pub(crate) fn has_started_up(&self) -> bool {
        self.is_running() && self.start_up_left.is_zero()
    }

    /// Whether it is that of a process, and not of a command that is yet to start.
    pub(in crate::symbols) fn is_running(&self) -> bool {
        self.root.is_some()
    }

    pub(in crate::symbols) fn program(&self) -> Option<&Arc<Elf>> {
        self.modules.first()
    }

    /// A library that the process could load by this name.
    pub(in crate::symbols) fn find_library(
        &self,
        asker: Option<&Elf>,
        name: &str,
        files: &mut Files,
    ) -> Option<Arc<Elf>> {
        let askers: Vec<&Elf> = asker.into_iter().chain(self.program().map(Arc::as_ref)).collect();
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        libraries::candidates(name, &askers, &self.library_path, root)
            .iter()
            .filter_map(|path| self.open(path, files).ok())
            .find(|library| askers.iter().all(|asker| asker.arch == library.arch))
    }

    /// Opens a path as the process sees it, or else as we do.
    pub(in crate::symbols) fn open(&self, path: &Path, files: &mut Files) -> Result<Arc<Elf>> {
        match &self.root {
            Some(root) if path.is_absolute() && under(root, path).exists() => {
                files.open(&under(root, path), path, root)
            }
            _ => files.open_own(path),
        }
    }

    /// A digest of the files that a process has mapped, to notice when they change.
    pub(crate) fn fingerprint(pid: u32) -> Option<Vec<PathBuf>> {
        let mappings = mappings::read(format!("/proc/{}", live_thread(pid)?).as_ref()).ok()?;
        Some(mappings.into_iter().map(|mapping| mapping.path).collect())
    }
}

/// A thread of the process that has not exited: the main thread if possible.
pub(crate) fn live_thread(pid: u32) -> Option<u32> {
    let tasks = procfs::process::Process::new(pid as i32).ok()?.tasks().ok()?;
    // A thread gives up its address space early in its exit.
    let mut live = tasks.flatten().filter(|task| task.stat().is_ok_and(|stat| stat.vsize > 0));
    live.next().map(|task| task.tid as u32)
}

/// That of its program, which a forked process has from its parent.
fn age_s(pid: u32) -> Option<u64> {
    use procfs::process::{Process, Stat, StatFlags};
    let stat_of = |pid: i32| Process::new(pid).ok()?.stat().ok();
    let forked_from = |child: &Stat| {
        let has_no_exec = child.flags().is_ok_and(|flags| flags.contains(StatFlags::PF_FORKNOEXEC));
        stat_of(child.ppid).filter(|parent| has_no_exec && parent.startstack == child.startstack)
    };
    let start_ticks =
        std::iter::successors(stat_of(pid as i32), forked_from).take(64).last()?.starttime;
    let uptime_s = procfs::Uptime::current().ok()?.uptime as u64;
    uptime_s.checked_sub(start_ticks.div_ceil(procfs::ticks_per_second()))
}

/// Whether a line of any thread's status passes the test. These features belong to single threads.
fn any_thread(proc: &Path, test: fn(&[u8]) -> bool) -> bool {
    proc.join("task").read_dir().into_iter().flatten().flatten().any(|task| {
        let status = std::fs::read(task.path().join("status")).unwrap_or_default();
        status.split(|byte| *byte == b'\n').any(test)
    })
}

fn has_seccomp_filter(line: &[u8]) -> bool {
    line.strip_prefix(b"Seccomp:").is_some_and(|mode| mode.trim_ascii() != b"0")
}

fn has_shadow_stack(line: &[u8]) -> bool {
    let features = line.strip_prefix(b"x86_Thread_features:").unwrap_or_default();
    features.split(u8::is_ascii_whitespace).any(|feature| feature == b"shstk")
}

/// glibc turns one on only if a tunable says so.
fn asks_for_shadow_stack(tunables: &str) -> bool {
    ["shstk", "SHSTK", "aarch64_gcs"].iter().any(|name| tunables.contains(name))
}
