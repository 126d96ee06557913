//! Replays a recording. Nothing in the file is trusted.

use std::io::{self, Read, Seek};

use super::{
    MAGIC, ReadError, Unpacker, VERSION,
    chunk::{self, Chain, Header},
    migration::{LAST_OLD_VERSION, Migration},
};
use crate::event::{Event, Note, PackedEvents, Sink};

/// Small enough to stay in the CPU's cache between decoding and analysis.
const BATCH_EVENTS: usize = 128;

/// Feeds the whole recording to `sink`. One that stops short gets a warning, not an error.
pub(crate) fn replay(mut input: impl Read, sink: &mut dyn Sink) -> Result<(), ReadError> {
    let mut bytes = Vec::new();
    if !read_fully(&mut input, MAGIC.len() + 4, &mut bytes)? || !bytes.starts_with(MAGIC) {
        return Err(ReadError::Foreign);
    }
    let migration = match u32::from_le_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]) {
        0 => return Err(ReadError::Foreign),
        1..=LAST_OLD_VERSION => Some(Migration::default()),
        VERSION => None,
        newer => return Err(ReadError::Newer(newer)),
    };
    let mut offset = bytes.len() as u64;
    let (unpacker, batch) = Default::default();
    let mut player = Player { sink, migration, site_count: 0, has_ended: false, unpacker, batch };
    let mut chain = Chain::default();
    while read_fully(&mut input, chunk::HEADER_BYTES, &mut bytes)? {
        let damaged = |problem| ReadError::Damaged { offset, problem };
        let header = bytes[..].try_into().expect("as many bytes were read");
        let header = Header::parse(header).map_err(damaged)?;
        if !read_fully(&mut input, header.stored_bytes as usize, &mut bytes)? {
            bytes.push(0);
            break;
        }
        if crc32fast::hash(&bytes) != header.checksum {
            return Err(damaged("a chunk has the wrong checksum"));
        }
        chain.follow(&header, &bytes).map_err(damaged)?;
        let played = match header.tag {
            chunk::NOTES => player.notes(&bytes, header.raw_bytes as usize),
            chunk::EVENTS => player.events(std::mem::take(&mut bytes), header.raw_bytes as usize),
            // It comes from a later release, which promises that it can be skipped.
            _ => Some(()),
        };
        played.ok_or_else(|| damaged("a chunk's content makes no sense"))?;
        if !player.sink.wants_more() {
            return Ok(());
        }
        offset += chunk::HEADER_BYTES as u64 + u64::from(header.stored_bytes);
    }
    if !player.has_ended || !bytes.is_empty() {
        let text = "the recording stops short (datool was killed, or the disk was full): \
                    its last moments are missing, and so may be losses";
        sink.note(&Note::Warning { text: text.into() });
    }
    Ok(())
}

/// Whether it is a recording, or the start of one, that lacks its end. It reads no events.
pub(crate) fn stops_short(mut file: impl Read + Seek) -> io::Result<bool> {
    let mut bytes = Vec::new();
    read_fully(&mut file, MAGIC.len() + 4, &mut bytes)?;
    if !bytes.starts_with(MAGIC) {
        return Ok(MAGIC.starts_with(&bytes));
    }
    let mut last_notes = Vec::new();
    while read_fully(&mut file, chunk::HEADER_BYTES, &mut bytes)?
        && let Some(Ok(header)) = bytes.first_chunk().map(Header::parse)
    {
        match header.tag {
            chunk::NOTES => last_notes.push((file.stream_position()?, header.stored_bytes)),
            chunk::EVENTS => last_notes.clear(),
            _ => {}
        }
        file.seek_relative(header.stored_bytes.into())?;
    }
    for (offset, stored_bytes) in last_notes.into_iter().rev() {
        file.seek(io::SeekFrom::Start(offset))?;
        read_fully(&mut file, stored_bytes as usize, &mut bytes)?;
        let json = zstd::bulk::decompress(&bytes, chunk::MAX_BYTES).unwrap_or_default();
        let notes: Vec<Note> = serde_json::from_slice(&json).unwrap_or_default();
        if notes.iter().any(|note| matches!(note, Note::End { .. })) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether there were that many bytes. Memory grows only with what the file really holds.
fn read_fully(input: &mut impl Read, count: usize, bytes: &mut Vec<u8>) -> io::Result<bool> {
    bytes.clear();
    Ok(input.take(count as u64).read_to_end(bytes)? == count)
}

struct Player<'a> {
    sink: &'a mut dyn Sink,
    migration: Option<Migration>,
    site_count: usize,
    has_ended: bool,
    unpacker: Unpacker,
    batch: Vec<Event>,
}

impl Player<'_> {
    fn notes(&mut self, stored: &[u8], raw_bytes: usize) -> Option<()> {
        let json = self.unpacker.bytes(stored, raw_bytes)?;
        let notes = match &mut self.migration {
            Some(migration) => migration.notes(json),
            None => serde_json::from_slice(json),
        };
        for note in notes.ok()? {
            self.site_count += usize::from(matches!(note, Note::Site(_)));
            self.has_ended |= matches!(note, Note::End { .. });
            self.sink.note(&note);
        }
        Some(())
    }

    fn events(&mut self, stored: Vec<u8>, raw_bytes: usize) -> Option<()> {
        let Self { sink, unpacker, batch, site_count, .. } = self;
        let packed = PackedEvents { stored, raw_bytes, site_count: *site_count };
        if sink.takes_packed(&packed) {
            return Some(());
        }
        batch.clear();
        unpacker.events(
            &packed,
            #[inline(always)]
            |event| {
                batch.push(event);
                if batch.len() == BATCH_EVENTS {
                    sink.events(batch);
                    batch.clear();
                }
            },
        )?;
        sink.events(batch);
        Some(())
    }
}
