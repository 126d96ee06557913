//! Opens whatever `datool report` is given, as something that can be replayed more than once.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read as _, Seek as _},
};

use flate2::bufread::MultiGzDecoder;

use super::{
    MAGIC, ReadError, replay,
    tracefs::{self, ImportFixups},
};
use crate::{event::Sink, session::LegacyConfig};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

const BUFFER_BYTES: usize = 256 << 10;

/// A recording. Text, and whatever cannot be read twice, has become a nameless temporary one.
pub(crate) struct Source {
    recording: File,
    fixups: Option<ImportFixups>,
    /// Every replay stops here, even if a running trace has written more since.
    length_bytes: u64,
}

impl Source {
    /// `config` picks the events of tracefs text.
    pub(crate) fn new(mut file: File, config: Option<&LegacyConfig>) -> Result<Self, ReadError> {
        let is_seekable = file.metadata()?.is_file() && file.stream_position()? == 0;
        let (start, input) = peek(BufReader::with_capacity(BUFFER_BYTES, &file))?;
        if start == MAGIC && is_seekable {
            drop(input);
            return Ok(Self {
                length_bytes: file.metadata()?.len(),
                recording: file,
                fixups: None,
            });
        }
        if start.starts_with(GZIP_MAGIC) {
            let (start, input) =
                peek(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(input)))?;
            return Self::spool(&start, input, config);
        }
        Self::spool(&start, input, config)
    }

    fn spool(
        start: &[u8],
        mut input: impl BufRead,
        config: Option<&LegacyConfig>,
    ) -> Result<Self, ReadError> {
        let mut recording = tempfile::tempfile().map_err(ReadError::Spool)?;
        let fixups = if start == MAGIC {
            io::copy(&mut input, &mut recording)?;
            None
        } else {
            Some(tracefs::import(input, config, &mut recording)?)
        };
        Ok(Self { length_bytes: recording.metadata()?.len(), recording, fixups })
    }

    pub(crate) fn replay(&mut self, sink: &mut dyn Sink) -> Result<(), ReadError> {
        self.recording.rewind()?;
        let input = BufReader::new((&self.recording).take(self.length_bytes));
        match &self.fixups {
            Some(fixups) => replay(input, &mut fixups.applied_to(sink)),
            None => replay(input, sink),
        }
    }
}

/// The first bytes, and the whole input again.
fn peek(mut input: impl BufRead) -> io::Result<(Vec<u8>, impl BufRead)> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok((start.clone(), io::Cursor::new(start).chain(input)))
}
