//! Keeps a launched command's output while the screen is in use.
//!
//! The command writes into a pipe, and `cat` copies that to a file. Given the file itself, it would
//! empty it with `>/dev/stderr`; and a pipe that datool read would kill it if datool died.

use std::{
    fs::File,
    io::{self, PipeWriter, Write as _},
    os::{
        fd::AsFd,
        unix::{fs::fchown, process::CommandExt as _},
    },
    process::{Child, Command, Stdio},
    sync::mpsc::{RecvTimeoutError, channel},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tempfile::NamedTempFile;

use crate::{capture::sudo_user, symbols::find_program};

/// If the file takes no more, the rest is dropped: a pipe without a reader would kill the command.
const COPY: &str = "cat || { cat >/dev/null; exit 1; }";
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// If `cat` goes on for this long after the command, some other process has the pipe.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct CapturedOutput {
    file: NamedTempFile,
    /// With an offset of its own.
    reader: File,
    cat: Child,
}

impl CapturedOutput {
    /// Also returns the end for the command, which nobody else must keep.
    pub(super) fn create() -> Result<(Self, PipeWriter)> {
        find_program("cat".as_ref())?;
        let (file, reader) = NamedTempFile::with_prefix("datool-top-")
            .and_then(|file| file.reopen().map(|reader| (file, reader)))
            .map_err(|error| {
                anyhow!("no file can be made for the command's output: {error}\nhelp: set TMPDIR to a writable directory")
            })?;
        let (output, input) = io::pipe()?;
        // The command may open its output anew, and the file may outlive datool.
        if let Some((uid, gid)) = sudo_user() {
            for owned in [input.as_fd(), file.as_fd()] {
                let _ = fchown(owned, Some(uid.as_raw()), Some(gid.as_raw()));
            }
        }
        // In a group of its own, it outlives a signal to the whole job.
        let cat = Command::new("/bin/sh")
            .args(["-c", COPY])
            .stdin(output)
            .stdout(file.as_file().try_clone()?)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|error| {
                anyhow!(
                    "cannot run /bin/sh for the command's output: {error}\n\
                     help: start the command yourself, and give --pid"
                )
            })?;
        log::info!(
            "the command gets no input from the terminal, and its output waits in {}",
            file.path().display()
        );
        Ok((Self { file, reader, cat }, input))
    }

    /// Prints the output so far, and all that is added until `wait` returns. The file is removed
    /// only if it holds nothing that was not printed, and no more can come.
    pub(super) fn show_during<T>(self, wait: impl FnOnce() -> T) -> T {
        let Self { mut file, mut reader, mut cat } = self;
        let (running, ended) = channel::<()>();
        let follow = move || loop {
            let is_last =
                ended.recv_timeout(FOLLOW_INTERVAL) == Err(RecvTimeoutError::Disconnected);
            io::copy(&mut reader, &mut io::stdout()).and_then(|_| io::stdout().flush())?;
            if is_last {
                return io::Result::Ok(());
            }
        };
        let follower = std::thread::Builder::new().spawn(follow);
        let (outcome, start) = (wait(), Instant::now());
        while matches!(cat.try_wait(), Ok(None)) && start.elapsed() < PATIENCE {
            std::thread::sleep(FOLLOW_INTERVAL / 10);
        }
        let copied = cat.try_wait().ok().flatten();
        drop(running);
        let is_shown = follower.is_ok_and(|follower| matches!(follower.join(), Ok(Ok(()))));
        match copied {
            None => {
                log::info!("the command's children can still write to {}", file.path().display())
            }
            Some(status) if !status.success() => {
                log::warn!("the end of the command's output is lost; is TMPDIR full?")
            }
            Some(_) => {}
        }
        let is_empty = file.as_file().metadata().is_ok_and(|status| status.len() == 0);
        file.disable_cleanup(copied.is_none() || !(is_shown || is_empty));
        outcome
    }
}
