//! Turns a chunk's stored bytes back into what was written. Each chunk of events stands alone, so any
//! thread can do that, in any order.

use zstd::bulk::Decompressor;

use super::codec::Decoder;
use crate::event::{Event, PackedEvents};

/// It keeps its memory from chunk to chunk. Every method gives `None` for bytes that no writer wrote.
#[derive(Default)]
pub(crate) struct Unpacker {
    decompressor: Decompressor<'static>,
    raw: Vec<u8>,
}

impl Unpacker {
    pub(super) fn bytes(&mut self, stored: &[u8], raw_bytes: usize) -> Option<&[u8]> {
        self.raw.resize(raw_bytes, 0);
        let length = self.decompressor.decompress_to_buffer(stored, &mut self.raw[..]).ok()?;
        (length == raw_bytes).then_some(&self.raw)
    }

    /// Gives `take` each event in turn.
    #[inline(never)]
    pub(crate) fn events(&mut self, packed: &PackedEvents, take: impl FnMut(Event)) -> Option<()> {
        let raw = self.bytes(&packed.stored, packed.raw_bytes)?;
        Decoder::new(raw, packed.site_count)?.for_each(take)
    }
}
