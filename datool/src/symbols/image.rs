//! The modules of a process: those that a running one has mapped, or that a program will load.

use std::{
    collections::HashMap,
    ffi::OsStr,
    io::Read as _,
    os::unix::{ffi::OsStrExt as _, fs::PermissionsExt as _},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context as _, Result, bail};

use super::{
    elf::{Elf, FileId, file_id, open_regular, under},
    libraries,
    mappings::{self, strip_deleted},
};

/// Every file is opened and parsed once.
#[derive(Default)]
pub(crate) struct Files(HashMap<FileId, Rc<Elf>>);

impl Files {
    /// Opens `location`, which the target knows as `path`.
    pub(super) fn open(&mut self, location: &Path, path: &Path, root: &Path) -> Result<Rc<Elf>> {
        let file = open_regular(location)?;
        let id = file_id(&file)?;
        if let Some(known) = self.0.get(&id) {
            return Ok(Rc::clone(known));
        }
        let elf = Rc::new(Elf::new(file, path, root)?);
        self.0.insert(id, Rc::clone(&elf));
        Ok(elf)
    }

    /// Opens a path of ours, under the name that its links lead to.
    pub(super) fn open_own(&mut self, path: &Path) -> Result<Rc<Elf>> {
        self.open(path, &path.canonicalize()?, Path::new("/"))
    }
}

#[derive(Default)]
pub(crate) struct Image {
    /// The program, then its libraries in the order in which names are looked up.
    pub(super) modules: Vec<Rc<Elf>>,
    /// Where the process's `/` is for us, if it is not ours.
    root: Option<PathBuf>,
    library_path: String,
    pub(super) has_seccomp_filter: bool,
    /// A module that could not be read, or code made at run time.
    pub(super) has_unchecked_code: bool,
}

impl Image {
    pub(super) fn of_process(pid: u32, files: &mut Files) -> Result<Self> {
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
            has_seccomp_filter: has_seccomp_filter(&proc),
            ..Self::default()
        };
        let mut mapped = Vec::new();
        for mapping in mappings {
            match mapping.open(&proc, files) {
                Ok(module) => mapped.push(module),
                Err(_) => {
                    image.has_unchecked_code |=
                        !mapping.path.as_os_str().as_bytes().starts_with(b"[v")
                }
            }
        }
        if let Ok(path) = proc.join("exe").read_link() {
            let (path, _) = strip_deleted(path.as_os_str().as_bytes());
            let program = files.open(&proc.join("exe"), &path, &root);
            image.add(program.with_context(|| format!("cannot probe {}", path.display()))?);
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
    pub(super) fn of_file(file: Rc<Elf>, files: &mut Files) -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let mut image = Self {
            modules: vec![file],
            library_path: variable("LD_LIBRARY_PATH"),
            has_seccomp_filter: has_seccomp_filter(Path::new("/proc/self")),
            ..Self::default()
        };
        let preloads = variable("LD_PRELOAD")
            + " "
            + &std::fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
        image.add_libraries(&preloads, |image, asker, name| {
            image.find_library(Some(asker), name, files)
        });
        image
    }

    fn add(&mut self, module: Rc<Elf>) {
        if !self.modules.iter().any(|known| known.id == module.id) {
            self.modules.push(module);
        }
    }

    /// Adds the preloaded libraries, then the needed ones, breadth first.
    fn add_libraries(
        &mut self,
        preloads: &str,
        mut find: impl FnMut(&Self, &Elf, &str) -> Option<Rc<Elf>>,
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

    pub(super) fn program(&self) -> Option<&Rc<Elf>> {
        self.modules.first()
    }

    /// A library that the process could load by this name.
    pub(super) fn find_library(
        &self,
        asker: Option<&Elf>,
        name: &str,
        files: &mut Files,
    ) -> Option<Rc<Elf>> {
        let askers: Vec<&Elf> = asker.into_iter().chain(self.program().map(Rc::as_ref)).collect();
        let root = self.root.as_deref().unwrap_or(Path::new("/"));
        libraries::candidates(name, &askers, &self.library_path, root)
            .iter()
            .filter_map(|path| self.open(path, files).ok())
            .find(|library| askers.iter().all(|asker| asker.arch == library.arch))
    }

    /// Opens a path as the process sees it, or else as we do.
    pub(super) fn open(&self, path: &Path, files: &mut Files) -> Result<Rc<Elf>> {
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

/// A filter can belong to a single thread.
fn has_seccomp_filter(proc: &Path) -> bool {
    proc.join("task").read_dir().into_iter().flatten().flatten().any(|task| {
        let status = std::fs::read(task.path().join("status")).unwrap_or_default();
        let mut modes =
            status.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"Seccomp:"));
        modes.any(|mode| mode.trim_ascii() != b"0")
    })
}

/// The file that `execvp` would run for this word.
pub(crate) fn find_program(word: &OsStr) -> Result<PathBuf> {
    let is_runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if word.as_bytes().contains(&b'/') {
        let path = PathBuf::from(word);
        if !is_runnable(&path) {
            bail!(
                "cannot run {}: it is not an executable file\nhelp: check its path and its mode",
                path.display()
            );
        }
        return Ok(path);
    }
    let directories = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    std::env::split_paths(&directories)
        .map(|directory| directory.join(word))
        .find(is_runnable)
        .with_context(|| {
            format!(
                "cannot run {}: it is not in PATH\nhelp: give its path; sudo has a PATH of its own",
                word.display()
            )
        })
}

/// The ELF file that ends up running when this one is started: itself, or a script's interpreter.
pub(super) fn interpreter_of(program: &Path) -> PathBuf {
    let mut start = Vec::new();
    let read = open_regular(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let words = read
        .ok()
        .and(start.strip_prefix(b"#!"))
        .and_then(|line| line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty()));
    words.map_or_else(|| program.into(), |word| OsStr::from_bytes(word).into())
}
