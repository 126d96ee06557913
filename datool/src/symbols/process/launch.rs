//! Finds the program that a command line ends up running.

use std::{
    ffi::{OsStr, OsString},
    io::Read as _,
    os::unix::{ffi::OsStrExt as _, fs::PermissionsExt as _},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail};

use crate::symbols::elf::{Elf, open_regular};

/// Those of the dynamic linker's options that take the next word.
const LINKER_OPTIONS: [&str; 7] = [
    "--argv0",
    "--audit",
    "--glibc-hwcaps-mask",
    "--glibc-hwcaps-prepend",
    "--inhibit-rpath",
    "--library-path",
    "--preload",
];

/// Where a program's libraries come from, beside its own needs.
pub(in crate::symbols) struct Libraries {
    pub(in crate::symbols) search_path: String,
    pub(in crate::symbols) preloads: String,
}

impl Libraries {
    pub(in crate::symbols) fn of_environment() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let listed = std::fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
        Self {
            search_path: variable("LD_LIBRARY_PATH"),
            preloads: variable("LD_PRELOAD") + " " + &listed,
        }
    }
}

pub(in crate::symbols) fn is_dynamic_linker(file: &Elf) -> bool {
    file.dynamic.soname.as_ref().is_some_and(|name| name.starts_with("ld-"))
        || file.name.starts_with("ld-musl-")
}

/// The program among the arguments of a dynamic linker that is run as a command.
pub(in crate::symbols) fn linkers_program<'a>(
    arguments: &'a [OsString],
    libraries: &mut Libraries,
) -> Option<&'a Path> {
    let mut words = arguments.iter();
    loop {
        let word = words.next()?;
        if !word.as_bytes().starts_with(b"--") {
            return Some(word.as_ref());
        }
        if LINKER_OPTIONS.iter().any(|option| word == option) {
            let value = words.next()?.to_string_lossy();
            match word.as_bytes() {
                b"--library-path" => libraries.search_path = value.into(),
                b"--preload" => libraries.preloads += &format!(" {value}"),
                _ => {}
            }
        }
    }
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
pub(in crate::symbols) fn interpreter_of(program: &Path) -> PathBuf {
    let mut start = Vec::new();
    let read = open_regular(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let words = read
        .ok()
        .and(start.strip_prefix(b"#!"))
        .and_then(|line| line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty()));
    words.map_or_else(|| program.into(), |word| OsStr::from_bytes(word).into())
}
