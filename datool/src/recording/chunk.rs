//! The envelope of each chunk: a tag, two lengths and two checksums, and a link to the chunk before.

use bytes::{Buf as _, BufMut as _};
use rustc_hash::FxHashSet;

pub(super) type Tag = [u8; 4];

/// A JSON array of notes.
pub(super) const NOTES: Tag = *b"NOTE";
/// Events, as `codec` packs them.
pub(super) const EVENTS: Tag = *b"EVTS";

/// No chunk is larger, packed or not, so no file can ask for more memory.
pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) const HEADER_BYTES: usize = 20;

/// A zstd frame of four bytes that decoders skip. Readers that know no links skip it too.
const LINK_FRAME: [u8; 8] = [0x5d, 0x2a, 0x4d, 0x18, 4, 0, 0, 0];

/// The stored bytes start with this, so that a chunk that is missing, repeated or moved shows.
pub(super) fn link_to(previous_checksum: u32) -> Vec<u8> {
    [&LINK_FRAME[..], &previous_checksum.to_le_bytes()].concat()
}

/// Checks that chunks come in the order in which they were written.
#[derive(Default)]
pub(super) struct Chain {
    /// Of the last chunk that had a link.
    checksum: u32,
    /// Without links only repeats can be told. Events carry their times, so no two runs are alike.
    seen: FxHashSet<(u32, u32, u32)>,
    previous: (u32, u32, u32),
}

impl Chain {
    pub(super) fn follow(&mut self, header: &Header, stored: &[u8]) -> Result<(), &'static str> {
        let identity = (header.checksum, header.stored_bytes, header.raw_bytes);
        let has_link = stored.starts_with(&LINK_FRAME);
        if std::mem::replace(&mut self.previous, identity) == identity
            || (!has_link && header.tag == EVENTS && !self.seen.insert(identity))
        {
            return Err("a chunk is repeated");
        }
        if has_link
            && !stored.starts_with(&link_to(std::mem::replace(&mut self.checksum, header.checksum)))
        {
            return Err("a chunk is missing, repeated or out of place");
        }
        Ok(())
    }
}

pub(super) struct Header {
    pub(super) tag: Tag,
    pub(super) stored_bytes: u32,
    pub(super) raw_bytes: u32,
    pub(super) checksum: u32,
}

impl Header {
    /// The header has a checksum of its own, or a damaged length would pass for a cut file.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_slice(&self.tag);
        out.put_u32_le(self.stored_bytes);
        out.put_u32_le(self.raw_bytes);
        out.put_u32_le(self.checksum);
        out.put_u32_le(crc32fast::hash(&out[start..]));
    }

    pub(super) fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self, &'static str> {
        let mut rest = &bytes[..];
        let header = Self {
            tag: rest.get_u32_le().to_le_bytes(),
            stored_bytes: rest.get_u32_le(),
            raw_bytes: rest.get_u32_le(),
            checksum: rest.get_u32_le(),
        };
        if rest.get_u32_le() != crc32fast::hash(&bytes[..HEADER_BYTES - 4]) {
            return Err("a chunk's header has the wrong checksum");
        }
        if header.stored_bytes.max(header.raw_bytes) as usize > MAX_BYTES {
            return Err("a chunk is larger than the format allows");
        }
        Ok(header)
    }
}
