//! Puts datool and the traced programs where every user can run them.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

pub(super) fn setting(name: &str) -> PathBuf {
    std::env::var_os(name)
        .unwrap_or_else(|| panic!("{name} is not set: run `cargo xtask vm`"))
        .into()
}

pub(super) fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

static SCRATCH: OnceLock<PathBuf> = OnceLock::new();

/// Open to all users, since some tests drop their privileges.
pub(super) fn scratch() -> &'static Path {
    SCRATCH.get_or_init(|| {
        let directory = tempfile::tempdir().unwrap().keep();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        directory
    })
}

pub(crate) fn remove_scratch() {
    SCRATCH.get().into_iter().for_each(|directory| fs::remove_dir_all(directory).unwrap());
}

/// The directory with datool and the programs.
pub(super) fn built_for(arch: &str) -> &'static Path {
    static BUILT: [OnceLock<PathBuf>; 2] = [const { OnceLock::new() }; 2];
    BUILT[usize::from(arch == "aarch64")].get_or_init(|| {
        let directory = scratch().join(arch);
        run(Command::new("cp")
            .arg("-r")
            .args([&setting("DATOOL_PROGRAMS").join(arch), &directory]));
        fs::copy(setting(&format!("DATOOL_{}", arch.to_uppercase())), directory.join("datool"))
            .unwrap();
        directory
    })
}
