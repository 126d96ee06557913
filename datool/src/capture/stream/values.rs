//! Turns the end of a record with values into the events that go before those of its hit.

use std::{collections::BTreeMap, sync::Arc};

use datool_common::ValueRecord;
use zerocopy::FromBytes as _;

use crate::{
    event::{EventKind, Piece},
    symbols::Reads,
};

#[derive(Default)]
pub(super) struct ValueDecoder {
    /// By the numbers of the system calls.
    pub(super) of_syscalls: BTreeMap<u32, Arc<Reads>>,
    packed: Vec<u8>,
}

impl ValueDecoder {
    /// Nothing for a record without values.
    #[inline(never)]
    pub(super) fn decode(&mut self, reads: &Reads, record: &[u8], emit: impl FnMut(EventKind)) {
        let Ok((record, slots)) = ValueRecord::ref_from_prefix(record) else { return };
        self.packed.clear();
        reads.pack(record, slots, &mut self.packed);
        Piece::all_of(&self.packed).map(EventKind::Values).for_each(emit);
    }
}
