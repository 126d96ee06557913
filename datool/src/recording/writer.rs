//! Writes a recording, one whole chunk at a time, so that a cut file stays readable.

use std::io::{self, Write};

use zstd::stream::raw::{Encoder as Compressor, InBuffer, Operation as _, OutBuffer};

use super::{
    MAGIC, VERSION,
    chunk::{self, Header, Tag},
    codec::Encoder,
};
use crate::event::{Event, Note, Sink};

/// A run of the largest events fits a chunk many times over. An analysis on several cores holds a few chunks
/// unpacked, at about a megabyte each, and is slower if they do not fit the caches.
const EVENTS_PER_CHUNK: usize = 1 << 14;

const NOTE_BYTES_PER_CHUNK: usize = 1 << 20;

const COMPRESSION_LEVEL: i32 = 1;

pub(crate) struct Writer<W> {
    out: W,
    compressor: Compressor<'static>,
    /// The notes are written before the events.
    events: Encoder,
    notes_json: Vec<u8>,
    /// After a failure nothing more is written: the file must not have a hole.
    failure: Option<io::Error>,
    written_bytes: u64,
    /// Of the last chunk.
    checksum: u32,
}

impl<W: Write> Writer<W> {
    pub(crate) fn new(mut out: W) -> io::Result<Self> {
        let start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&start)?;
        Ok(Self {
            out,
            compressor: Compressor::new(COMPRESSION_LEVEL)?,
            events: Encoder::default(),
            notes_json: Vec::new(),
            failure: None,
            written_bytes: start.len() as u64,
            checksum: 0,
        })
    }

    pub(crate) fn out(&self) -> &W {
        &self.out
    }

    /// Fails if any write has.
    pub(super) fn finish(mut self) -> io::Result<W> {
        self.flush();
        self.failure.map_or(Ok(self.out), Err)
    }

    pub(crate) fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Hands all that it holds to the operating system.
    pub(crate) fn flush(&mut self) {
        self.flush_notes();
        if self.events.count > 0 {
            let columns = self.events.take();
            self.write_chunk(chunk::EVENTS, &columns);
        }
    }

    /// Writes one chunk however many they are, as a recording from another release may have.
    #[cfg(test)]
    pub(crate) fn write_as_one_chunk(&mut self, events: &[Event]) {
        events.iter().for_each(|event| self.events.push(event));
        self.flush();
    }

    fn flush_notes(&mut self) {
        if !self.notes_json.is_empty() {
            self.notes_json.push(b']');
            let json = std::mem::take(&mut self.notes_json);
            self.write_chunk(chunk::NOTES, &[json]);
        }
    }

    fn write_chunk(&mut self, tag: Tag, parts: &[Vec<u8>]) {
        if self.failure.is_none() {
            self.failure = self.try_write_chunk(tag, parts).err();
        }
    }

    fn try_write_chunk(&mut self, tag: Tag, parts: &[Vec<u8>]) -> io::Result<()> {
        let raw_bytes: usize = parts.iter().map(Vec::len).sum();
        let stored = [chunk::link_to(self.checksum), self.compress(parts, raw_bytes)?].concat();
        self.checksum = crc32fast::hash(&stored);
        let mut bytes = Vec::with_capacity(chunk::HEADER_BYTES + stored.len());
        let (stored_bytes, raw_bytes) = (stored.len() as u32, raw_bytes as u32);
        Header { tag, stored_bytes, raw_bytes, checksum: self.checksum }.write(&mut bytes);
        bytes.extend(stored);
        self.written_bytes += bytes.len() as u64;
        self.out.write_all(&bytes)
    }

    /// One frame, with a new block for each part so that each gets a code table that suits it.
    fn compress(&mut self, parts: &[Vec<u8>], raw_bytes: usize) -> io::Result<Vec<u8>> {
        let mut stored = Vec::with_capacity(zstd::zstd_safe::compress_bound(raw_bytes) + 256);
        let mut out = OutBuffer::around(&mut stored);
        self.compressor.reinit()?;
        self.compressor.set_pledged_src_size(Some(raw_bytes as u64))?;
        for part in parts {
            let mut input = InBuffer::around(part);
            while input.pos() < part.len() {
                self.compressor.run(&mut input, &mut out)?;
            }
            while self.compressor.flush(&mut out)? > 0 {}
        }
        while self.compressor.finish(&mut out, true)? > 0 {}
        Ok(stored)
    }
}

impl<W: Write> Sink for Writer<W> {
    fn note(&mut self, note: &Note) {
        // A chunk for each new stack would be larger than the stack.
        if self.events.count > 0 && !note.is_definition() {
            self.flush();
        }
        self.notes_json.push(if self.notes_json.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.notes_json, note).expect("notes are plain data");
        if self.notes_json.len() >= NOTE_BYTES_PER_CHUNK {
            self.flush_notes();
        }
    }

    fn events(&mut self, events: &[Event]) {
        for event in events {
            self.events.push(event);
            if self.events.count >= EVENTS_PER_CHUNK {
                self.flush();
            }
        }
    }
}
