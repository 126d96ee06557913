//! The envelope of each chunk: a tag, two lengths and two checksums.

use bytes::{Buf as _, BufMut as _};

pub(super) type Tag = [u8; 4];

/// A JSON array of notes.
pub(super) const NOTES: Tag = *b"NOTE";
/// Events, as `codec` packs them.
pub(super) const EVENTS: Tag = *b"EVTS";

/// No chunk is larger, packed or not, so no file can ask for more memory.
pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) const HEADER_BYTES: usize = 20;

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
