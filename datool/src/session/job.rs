//! A trace's place in a parallel job, and the file names that depend on it.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt as _, OsStringExt as _},
    path::{Path, PathBuf},
};

use super::UsageError;

/// The launchers' own come first: under Slurm, `mpirun` gives many ranks one Slurm task.
const RANK_VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

pub(crate) fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

/// Replaces `%h` with the host and `%r` with the rank. In such a path, `%%` is a percent sign.
pub(super) fn expand(path: &Path) -> Result<PathBuf, UsageError> {
    let mut rest = path.as_os_str().as_bytes();
    if !rest.windows(2).any(|pair| matches!(pair, b"%h" | b"%r")) {
        return Ok(path.into());
    }
    let mut expanded = Vec::new();
    while let Some(byte) = rest.split_off_first() {
        let Some(code) = rest.first().filter(|code| *byte == b'%' && b"hr%".contains(code)) else {
            expanded.push(*byte);
            continue;
        };
        expanded.extend(match code {
            b'h' => host().replace('/', "_").into_bytes(),
            b'r' => rank().ok_or_else(|| no_rank(path))?.to_string().into_bytes(),
            _ => vec![b'%'],
        });
        rest = &rest[1..];
    }
    Ok(OsString::from_vec(expanded).into())
}

/// A container has a name of its own, and is told its node's.
pub(crate) fn host() -> String {
    if let Some(name) = std::env::var("DATOOL_HOST").ok().filter(|name| !name.is_empty()) {
        return name;
    }
    let name = std::fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii()).into()
}

fn no_rank(path: &Path) -> UsageError {
    UsageError(format!(
        "{} asks for a rank, and none of {} is set\n\
         help: run it under mpirun or srun; sudo keeps those variables only with -E",
        path.display(),
        RANK_VARIABLES.join(", ")
    ))
}
