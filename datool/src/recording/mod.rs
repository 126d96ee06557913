//! A stream of events in a file, and back. `docs/recordings.md` describes the format.

mod chunk;
mod codec;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use reader::replay;
pub(crate) use writer::Writer;

/// The line ends catch a transfer in text mode.
const MAGIC: &[u8; 8] = b"DATOOL\r\n";

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it is not a datool recording\nhelp: make one with `sudo datool trace -o FILE`")]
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
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
