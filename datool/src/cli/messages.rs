//! All that goes to stderr: errors, warnings, diagnostics and the progress line.

use std::{
    fs::File,
    io::{IsTerminal as _, Write as _},
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use anstyle::AnsiColor;
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::report::printable;

static HAS_STATUS_LINE: AtomicBool = AtomicBool::new(false);

static COPY: OnceLock<File> = OnceLock::new();

/// The lines that wait for the terminal to be free, while it is not.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

struct Stderr;

/// From now on, messages also go to this file.
pub(super) fn copy_to(file: File) {
    let _ = COPY.set(file);
}

/// Keeps messages back until [`release`].
pub(super) fn hold() {
    *HELD.lock().unwrap_or_else(PoisonError::into_inner) = Some(Vec::new());
}

pub(super) fn release() {
    let held = HELD.lock().unwrap_or_else(PoisonError::into_inner).take();
    held.into_iter().flatten().for_each(print);
}

fn print(line: String) {
    match &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(held) => held.push(line),
        // With stderr gone there is nobody left to tell.
        None => drop(writeln!(anstream::stderr(), "{line}")),
    }
}

pub(super) fn install() {
    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

impl Log for Stderr {
    /// The libraries' own messages are only for `--verbose`.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("datool") || log::max_level() >= LevelFilter::Debug
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (label, colour) = match record.level() {
            Level::Error => ("error", AnsiColor::Red),
            Level::Warn => ("warning", AnsiColor::Yellow),
            _ if record.target().starts_with("datool_ebpf") => ("kernel", AnsiColor::Cyan),
            _ => ("datool", AnsiColor::Green),
        };
        let style = colour.on_default().bold();
        let lines: Vec<String> =
            record.args().to_string().split("\nhelp: ").map(printable).collect();
        set_status("");
        print(format!("{style}{label}:{style:#} {}", lines.join("\nhelp: ")));
        let _ = COPY.get().map(|mut file| writeln!(file, "{label}: {}", lines.join("\nhelp: ")));
    }

    fn flush(&self) {}
}

/// Replaces the last line of a terminal; empty text clears it.
pub(super) fn set_status(text: &str) {
    let mut stderr = std::io::stderr();
    if stderr.is_terminal()
        && (HAS_STATUS_LINE.swap(!text.is_empty(), Ordering::Relaxed) || !text.is_empty())
    {
        let _ = stderr.write_all(format!("\r{text}\x1b[K").as_bytes());
    }
}
