//! The directory of dumps. A dump has its name only once it is whole and on the disk.

use std::{
    fs,
    io::{self, Write as _},
    os::unix::fs::{fchown, lchown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use nix::unistd::{AccessFlags, eaccess};

use crate::{capture::sudo_user, session::watch_flags::WatchFlags};

const MAX_BYTES: u64 = 1 << 30;
/// An exemplar has room for 128 characters.
const MAX_LABEL_CHARACTERS: usize = 60;
/// How a dump's name ends, with `0` for each digit.
const ENDING: &str = "-00000000T000000.000Z.data";
/// How that of one that is being written begins.
const UNFINISHED: &str = ".datool-unfinished-";

#[derive(Clone)]
pub(crate) struct Dumps {
    directory: PathBuf,
    label: String,
    max_bytes: u64,
}

fn is_dump(name: &str) -> bool {
    name.replace(|it: char| it.is_ascii_digit(), "0").ends_with(ENDING)
}

impl Dumps {
    /// Fails if the user expects dumps, and none could ever be written.
    pub(crate) fn new(flags: &WatchFlags, label: &str) -> Result<Self> {
        let plain =
            |it: char| if it.is_ascii_alphanumeric() || "-_".contains(it) { it } else { '_' };
        let label: String =
            label.trim_matches(['/', '-']).chars().map(plain).take(MAX_LABEL_CHARACTERS).collect();
        let max_bytes = flags.trace.max_size.unwrap_or(MAX_BYTES);
        let dumps = Self { directory: flags.dumps.clone(), label, max_bytes };
        let usable = || {
            dumps.create_directory()?;
            io::Result::Ok(eaccess(&dumps.directory, AccessFlags::W_OK)?)
        };
        match flags.expects_dumps().then(usable) {
            Some(Err(error)) if error.kind() != io::ErrorKind::StorageFull => {
                bail!(
                    "cannot write to {}: {error}\nhelp: give --dumps another directory",
                    dumps.directory.display()
                )
            }
            _ => Ok(dumps),
        }
    }

    fn create_directory(&self) -> io::Result<()> {
        if !self.directory.is_dir() {
            fs::create_dir_all(&self.directory)?;
            if let Some((uid, gid)) = sudo_user() {
                // Root can still use it.
                let _ = lchown(&self.directory, Some(uid.as_raw()), Some(gid.as_raw()));
            }
        }
        Ok(())
    }

    /// Returns its path. Older ones go only once it is there.
    pub(super) fn store(&self, recording: &[u8], time: SystemTime) -> io::Result<PathBuf> {
        if recording.len() as u64 > self.max_bytes {
            return Err(io::Error::other(format!(
                "its {} bytes are more than --max-size",
                recording.len()
            )));
        }
        self.create_directory()?;
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.directory)?;
        file.as_file_mut().write_all(recording)?;
        file.as_file().sync_all()?;
        if let Some((uid, gid)) = sudo_user() {
            let _ = fchown(&file, Some(uid.as_raw()), Some(gid.as_raw()));
        }
        let stamp = humantime::format_rfc3339_millis(time).to_string().replace(['-', ':'], "");
        let path = self.directory.join(format!("{}-{stamp}.data", self.label));
        file.persist_noclobber(&path)?;
        self.prune(&path);
        Ok(path)
    }

    /// Removes the oldest dumps beyond the size, and what a watcher that was killed has left. No other file counts.
    fn prune(&self, newest: &Path) {
        const ABANDONED: Duration = Duration::from_secs(600);
        let mut dumps = Vec::new();
        for entry in self.directory.read_dir().into_iter().flatten().flatten() {
            let (Ok(name), Ok(file)) = (entry.file_name().into_string(), entry.metadata()) else {
                continue;
            };
            let age = file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
            if file.is_file() && is_dump(&name) {
                dumps.push((entry.path() != newest, age, file.len(), entry.path()));
            } else if name.starts_with(UNFINISHED) && age > ABANDONED {
                let _ = fs::remove_file(entry.path());
            }
        }
        dumps.sort();
        let mut total_bytes = 0_u64;
        for (.., bytes, path) in dumps {
            total_bytes = total_bytes.saturating_add(bytes);
            if total_bytes > self.max_bytes {
                // Another target's worker may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_dumps_go_and_no_other_file() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("datool.data"), [0; 500]).unwrap();
        let dumps =
            Dumps { directory: directory.path().into(), label: "app".into(), max_bytes: 250 };
        for time in [1, 2, 3].map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)) {
            fs::File::open(dumps.store(&[0; 100], time).unwrap())
                .unwrap()
                .set_modified(time)
                .unwrap();
        }
        assert!(dumps.store(&[0; 251], SystemTime::now()).is_err());
        let mut names =
            Vec::from_iter(directory.path().read_dir().unwrap().map(|it| it.unwrap().file_name()));
        names.sort();
        assert_eq!(
            names,
            ["app-19700101T000002.000Z.data", "app-19700101T000003.000Z.data", "datool.data"]
        );
    }
}
