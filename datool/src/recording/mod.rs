//! A stream of events in a file, and back. `docs/recordings.md` describes the format.

mod chunk;
mod codec;
mod flight;
mod migration;
mod reader;
#[cfg(any(test, feature = "fuzzing"))]
mod sealed;
mod source;
mod spool;
#[cfg(test)]
mod tests;
mod tracefs;
mod unpacker;
pub(crate) mod varint;
mod writer;

pub(crate) use flight::{Excerpt, FlightRecorder};
pub(crate) use reader::{replay, stops_short};
pub(crate) use source::Source;
pub(crate) use spool::Spool;
pub(crate) use unpacker::Unpacker;
pub(crate) use writer::Writer;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use {sealed::sealed, tracefs::import as import_text};

/// The line ends catch a transfer in text mode.
const MAGIC: &[u8; 8] = b"DATOOL\r\n";

/// One reader serves all versions. Only the notes of earlier ones need a `migration`.
const VERSION: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(
        "it is not a datool recording, and no line of it is a tracefs event\n\
         help: give a file from `sudo datool trace`, or text from tracefs or `trace-cmd report`"
    )]
    Foreign,
    #[error(
        "it has format version {0}, and this datool reads up to {VERSION}\n\
         help: use the release that made it, or a later one"
    )]
    Newer(u32),
    #[error(
        "it is damaged at byte {offset}: {problem}\n\
         help: copy it again, or read the part before the damage: `head -c {offset} FILE > part.data`"
    )]
    Damaged { offset: u64, problem: &'static str },
    #[error("line {0} is longer than 64 KiB, which no tracefs line is\nhelp: remove it")]
    LongLine(u64),
    #[error(
        "none of its events is a wanted probe or switch\nhelp: give the config that it was made with, or none"
    )]
    NoProbeEvents,
    #[error("no temporary file can be written: {0}\nhelp: set TMPDIR to a directory with room")]
    Spool(std::io::Error),
    #[error("{0}\nhelp: check that it is a whole, readable file")]
    Io(#[from] std::io::Error),
}
