//! The directory of dumps. A dump has its name only once it is whole and on the disk.

use std::{
    collections::BTreeMap,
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
    max_bytes: u64,
}

struct Stored {
    age: Duration,
    bytes: u64,
    path: PathBuf,
}

fn is_dump(name: &str) -> bool {
    name.replace(|it: char| it.is_ascii_digit(), "0").ends_with(ENDING)
}

impl Dumps {
    /// Fails if the user expects dumps, and none could ever be written.
    pub(crate) fn new(flags: &WatchFlags) -> Result<Self> {
        let max_bytes = flags.trace.max_size.unwrap_or(MAX_BYTES);
        let dumps = Self { directory: flags.dumps_directory().into(), max_bytes };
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

    /// Returns its path, and how many older ones have gone. They go only once it is there.
    pub(super) fn store(
        &self,
        label: &str,
        recording: &[u8],
        time: SystemTime,
    ) -> io::Result<(PathBuf, u64)> {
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
        let plain =
            |it: char| if it.is_ascii_alphanumeric() || "-_".contains(it) { it } else { '_' };
        let label = label.trim_matches(['/', '-', '(', ')']).chars().map(plain);
        let label: String = label.take(MAX_LABEL_CHARACTERS).collect();
        let path = self.directory.join(format!("{label}-{stamp}.data"));
        file.persist_noclobber(&path)?;
        let removed = self.prune(&path);
        Ok((path, removed))
    }

    /// The dumps by their labels, the oldest last. It removes what a watcher that was killed has left.
    fn list(&self) -> BTreeMap<String, Vec<Stored>> {
        const ABANDONED: Duration = Duration::from_secs(600);
        let mut by_label: BTreeMap<String, Vec<Stored>> = BTreeMap::new();
        for entry in self.directory.read_dir().into_iter().flatten().flatten() {
            let (Ok(name), Ok(file)) = (entry.file_name().into_string(), entry.metadata()) else {
                continue;
            };
            let age = file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
            if file.is_file() && is_dump(&name) {
                let own = by_label.entry(name[..name.len() - ENDING.len()].into()).or_default();
                own.push(Stored { age, bytes: file.len(), path: entry.path() });
            } else if name.starts_with(UNFINISHED) && age > ABANDONED {
                let _ = fs::remove_file(entry.path());
            }
        }
        by_label.values_mut().for_each(|own| own.sort_by_key(|dump| dump.age));
        by_label
    }

    /// Removes dumps until the rest fit the size, and returns how many. No other file counts.
    ///
    /// The label with the most bytes gives its oldest. Each keeps its last for as long as any other has two, and
    /// then the oldest go, as those of pods that are long gone.
    fn prune(&self, newest: &Path) -> u64 {
        let bytes_of =
            |own: &[Stored]| own.iter().map(|dump| dump.bytes).fold(0, u64::saturating_add);
        let mut by_label =
            Vec::from_iter(self.list().into_values().map(|own| (bytes_of(&own), own)));
        let mut total_bytes = by_label.iter().map(|(bytes, _)| *bytes).fold(0, u64::saturating_add);
        let mut removed = 0;
        while total_bytes > self.max_bytes {
            let can_give = by_label
                .iter_mut()
                .filter(|(_, own)| own.last().is_some_and(|it| it.path != newest));
            let giver = can_give.max_by_key(|(bytes, own)| {
                (if own.len() > 1 { *bytes } else { 0 }, own.last().map(|oldest| oldest.age))
            });
            let Some((bytes, Some(oldest))) = giver.map(|(bytes, own)| (bytes, own.pop())) else {
                break;
            };
            *bytes = bytes.saturating_sub(oldest.bytes);
            total_bytes = total_bytes.saturating_sub(oldest.bytes);
            // Another worker may have been quicker.
            removed += u64::from(fs::remove_file(oldest.path).is_ok());
        }
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores a dump of 100 bytes for each label, a second apart, where three fit. Returns the names that are left,
    /// and how many were removed.
    fn left_of(labels: &[&str]) -> (Vec<String>, u64) {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("datool.data"), [0; 500]).unwrap();
        let (dumps, mut removed) =
            (Dumps { directory: directory.path().into(), max_bytes: 350 }, 0);
        for (second, label) in (1..).zip(labels) {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            let (path, more) = dumps.store(label, &[0; 100], time).unwrap();
            fs::File::open(path).unwrap().set_modified(time).unwrap();
            removed += more;
        }
        assert!(dumps.store("app", &[0; 351], SystemTime::now()).is_err());
        let names = directory.path().read_dir().unwrap().map(|it| it.unwrap().file_name());
        let mut names =
            Vec::from_iter(names.map(|it| it.to_str().unwrap().replace("19700101T00000", "")));
        names.sort();
        (names, removed)
    }

    #[test]
    fn the_largest_user_gives_its_oldest_dumps_and_no_other_file_goes() {
        let (names, removed) = left_of(&["quiet", "noisy", "noisy", "noisy", "noisy"]);
        assert_eq!(
            names,
            ["datool.data", "noisy-4.000Z.data", "noisy-5.000Z.data", "quiet-1.000Z.data"]
        );
        assert_eq!(removed, 2);
        let (names, _) = left_of(&["a", "b", "c", "shop/d"]);
        assert_eq!(names, ["b-2.000Z.data", "c-3.000Z.data", "datool.data", "shop_d-4.000Z.data"]);
    }
}
