//! Where reports and recordings go.
//!
//! datool writes as root into directories that other users may own. So it never opens an existing
//! file for writing, where a link could be waiting: it moves or removes the name, and creates anew.

use std::{
    fs::{self, File},
    io::{self, BufWriter, IsTerminal as _, Write},
    os::{
        fd::AsFd as _,
        unix::fs::{FileTypeExt as _, OpenOptionsExt as _, fchown, lchown},
    },
    path::Path,
};

use anstream::{AutoStream, ColorChoice, adapter::StripBytes};
use anyhow::{Result, anyhow, bail};
use nix::unistd::{AccessFlags, dup2_stdout, eaccess};

use crate::{
    analysis::Timeline,
    capture::sudo_user,
    recording,
    report::{self, View},
    session::{Format, UsageError},
};

const BUFFER_BYTES: usize = 64 << 10;

pub(super) fn unwritable(path: &Path, error: impl Into<io::Error>) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {}\nhelp: choose another path, or make room",
        path.display(),
        error.into()
    )
}

/// `None` for stdout, which `-` stands for too.
pub(super) fn file_of(path: Option<&Path>) -> Option<&Path> {
    path.filter(|path| *path != "-")
}

/// Takes stdout for a recording. All else that would go there, a command's output too, goes to
/// stderr from now on.
pub(super) fn take_stdout() -> Result<File> {
    if io::stdout().is_terminal() {
        bail!(UsageError("a recording is binary, and the output is a terminal\nhelp: give -o a file, or redirect it".into()));
    }
    let own = io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdout(io::stderr())?;
    Ok(own.into())
}

/// Fails as [`create`] would, but changes nothing.
pub(super) fn check(path: &Path) -> Result<()> {
    match path.symlink_metadata().map(|existing| existing.file_type()) {
        Ok(kind) if kind.is_char_device() => return Ok(()),
        Ok(kind) if kind.is_symlink() && path.starts_with("/dev") => bail!(
            "cannot write {}: it is a symbolic link, which datool does not follow\nhelp: give a report no path, and it goes to stdout",
            path.display()
        ),
        Ok(kind) if !kind.is_file() => bail!(
            "cannot write {}: it is {}\nhelp: remove it, or choose another path",
            path.display(),
            if kind.is_symlink() {
                "a symbolic link, which datool does not follow"
            } else {
                "not a regular file"
            }
        ),
        _ => {}
    }
    let directory =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    eaccess(&directory.join("."), AccessFlags::W_OK).map_err(|error| unwritable(path, error))
}

/// A new file that belongs to the user who ran sudo, and can be read back. A device such as
/// `/dev/null` is just opened.
fn create(path: &Path, mode: u32, displace: impl FnOnce() -> io::Result<()>) -> Result<File> {
    check(path)?;
    let mut options = File::options();
    options.write(true).mode(mode).custom_flags(libc::O_NOFOLLOW);
    let created = match path.symlink_metadata() {
        Ok(existing) if existing.file_type().is_char_device() => {
            let device = options.open(path).map_err(|error| unwritable(path, error))?;
            let is_still_device = device.metadata()?.file_type().is_char_device();
            return if is_still_device {
                Ok(device)
            } else {
                Err(unwritable(path, io::ErrorKind::AlreadyExists))
            };
        }
        Ok(_) => displace().and_then(|()| options.read(true).create_new(true).open(path)),
        Err(_) => options.read(true).create_new(true).open(path),
    };
    let file = created.map_err(|error| unwritable(path, error))?;
    if let Some((uid, gid)) = sudo_user()
        && let Err(error) = fchown(&file, Some(uid.as_raw()), Some(gid.as_raw()))
    {
        log::warn!("{} stays root's: {error}", path.display());
    }
    Ok(file)
}

pub(super) fn is_device(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|existing| existing.file_type().is_char_device())
}

/// The previous one becomes `FILE.old`. If that would put one that stops short in the place of a
/// whole one, it becomes `FILE.cut`: traces that fail again and again must not cost the last good one.
pub(super) fn create_recording(path: &Path) -> Result<File> {
    let stops_short = |path: &Path| {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        options.open(path).and_then(recording::stops_short).ok()
    };
    create(path, 0o600, || {
        let old = path.with_added_extension("old");
        let spares_old = stops_short(path) == Some(true) && stops_short(&old) == Some(false);
        fs::rename(path, if spares_old { path.with_added_extension("cut") } else { old })
    })
}

/// Where a report goes. One that can show the values of arguments is as private as its recording.
#[derive(Clone, Copy)]
struct ReportFile<'a> {
    path: &'a Path,
    is_private: bool,
}

impl ReportFile<'_> {
    fn create(self) -> Result<File> {
        let mode = if self.is_private { 0o600 } else { 0o666 };
        create(self.path, mode, || fs::remove_file(self.path))
    }
}

fn public(path: Option<&Path>) -> Option<ReportFile<'_>> {
    path.map(|path| ReportFile { path, is_private: false })
}

/// Runs `write` on a file, or on stdout. Colours reach only a terminal.
pub(super) fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    write_text(public(path), write)
}

fn write_text(
    file: Option<ReportFile<'_>>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let has_colour = file.is_none() && AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    write_bytes(file, |out| {
        if has_colour {
            return write(out);
        }
        let mut plain = StripBytes::new();
        let mut coloured = Vec::new();
        write(&mut coloured)?;
        plain.strip_next(&coloured).try_for_each(|part| out.write_all(part))
    })
}

/// Passes every byte on as it is. A closed pipe is no error.
pub(super) fn write_bytes_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    write_bytes(public(path), write)
}

fn write_bytes(
    file: Option<ReportFile<'_>>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::with_capacity(
        BUFFER_BYTES,
        match file {
            Some(file) => Box::new(file.create()?),
            None => Box::new(io::stdout().lock()),
        },
    );
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(unwritable(file.map_or(Path::new("the output"), |file| file.path), error))
        }
        _ => Ok(()),
    }
}

/// What the extension asks for, among the few formats of a command that otherwise writes text.
pub(super) fn format_of<T: Copy>(path: Option<&Path>, known: &[(Format, T)]) -> Option<T> {
    let (path, wanted) = (path?, Format::of_path(path?)?);
    let found = known.iter().find(|(format, _)| *format == wanted);
    if found.is_none() {
        log::warn!(
            "{} gets plain text, since this command has no such format; see --help",
            path.display()
        );
    }
    found.map(|(_, own)| *own)
}

/// Fails as [`write_report`] would, but changes nothing.
pub(super) fn check_report(format: Format, path: Option<&Path>) -> Result<()> {
    let Some(path) = path else {
        if format == Format::Parquet {
            bail!(UsageError("this format is a directory of tables\nhelp: name one, as in `datool report --format parquet -o tables`".into()));
        }
        if format.is_binary() && io::stdout().is_terminal() {
            bail!(UsageError("this format is binary, and the output is a terminal\nhelp: name a file for the report, or redirect it".into()));
        }
        return Ok(());
    };
    let names: &[&str] = match format {
        Format::Parquet => &report::PARQUET_FILES,
        _ if format.is_da_tool() => &report::DA_TOOL_FILES,
        _ => &[],
    };
    // The folders above a data set's are made too.
    let first_missing =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).last();
    match first_missing.filter(|_| format == Format::Parquet) {
        Some(missing) => check(missing.components().as_path()),
        None if names.is_empty() || path.symlink_metadata().is_err() => {
            check(path.components().as_path())
        }
        None => names.iter().try_for_each(|name| check(&path.join(name))),
    }
}

fn create_directory(directory: &Path) -> Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(directory).map_err(|error| unwritable(directory, error))?;
    let Some((uid, gid)) = sudo_user() else { return Ok(()) };
    lchown(directory, Some(uid.as_raw()), Some(gid.as_raw()))
        .map_err(|error| unwritable(directory, error))
}

/// For Parquet `path` is a directory. So it is for da-tool's result files, whose tree goes to stdout.
pub(super) fn write_report(
    timeline: &mut Timeline<'_>,
    view: &View,
    path: Option<&Path>,
) -> Result<()> {
    let profile = timeline.profile;
    report::check(profile, view.format).map_err(anyhow::Error::msg)?;
    if let Some(warning) = report::warning_of_depth(profile, view) {
        log::warn!("{warning}");
    }
    let is_private = profile.has_values;
    let create_report = |path: &Path| ReportFile { path, is_private }.create();
    if let Some(directory) = path.filter(|_| view.format == Format::Parquet) {
        create_directory(directory)?;
        let files = report::PARQUET_FILES.iter().map(|name| create_report(&directory.join(name)));
        let files = files.collect::<Result<_>>()?;
        return report::write_parquet(timeline, files)
            .map_err(|error| unwritable(directory, error));
    }
    let Some(directory) = path.filter(|_| view.format.is_da_tool()) else {
        let write = |out: &mut dyn Write| report::write(timeline, view, out);
        let file = path.map(|path| ReportFile { path, is_private });
        return if view.format == Format::Text {
            write_text(file, write)
        } else {
            write_bytes(file, write)
        };
    };
    create_directory(directory)?;
    for name in report::DA_TOOL_FILES {
        // These have no colours to strip, and can be large.
        let path = directory.join(name);
        let mut out = BufWriter::new(create_report(&path)?);
        let written = report::write_da_tool_file(profile, view, name, &mut out);
        written.and_then(|()| out.flush()).map_err(|error| unwritable(&path, error))?;
    }
    write_report(timeline, view, None)
}

pub(super) fn check_not_among(
    report: Option<&Path>,
    recordings: &[impl AsRef<Path>],
) -> Result<()> {
    if report
        .is_some_and(|report| recordings.iter().any(|path| is_same_file(report, path.as_ref())))
    {
        bail!("the report would replace its own recording\nhelp: give -o another path");
    }
    Ok(())
}

/// Whether two paths name one file, which need not exist yet.
pub(super) fn is_same_file(first: &Path, second: &Path) -> bool {
    let resolve = |path: &Path| {
        let directory = || {
            Some(
                std::path::absolute(path)
                    .ok()?
                    .parent()?
                    .canonicalize()
                    .ok()?
                    .join(path.file_name()?),
            )
        };
        path.canonicalize().ok().or_else(directory)
    };
    resolve(first)
        .is_some_and(|first| Some(&first) == resolve(second).as_ref() && !first.starts_with("/dev"))
}
