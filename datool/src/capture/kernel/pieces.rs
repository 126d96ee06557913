//! Creates the [`PIECES`] of a large hash table, and puts them into their map.

use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::MapData;
use aya_obj::generated::bpf_map_type;
use datool_common::PIECES;

use super::sys;
use crate::parallel::in_parallel;

/// The table has room for so many `rows` in all.
pub(super) fn create<Key, Value>(
    outer: BorrowedFd<'_>,
    kind: bpf_map_type,
    rows: u32,
) -> Result<Vec<OwnedFd>> {
    let [key_bytes, value_bytes] = [size_of::<Key>() as u32, size_of::<Value>() as u32];
    let piece = |_| {
        let definition =
            aya_obj::Map::new_from_params(kind as u32, key_bytes, value_bytes, rows / PIECES, 0);
        let created = MapData::create(definition, "datool_piece", None)?;
        Ok(created.fd().as_fd().try_clone_to_owned()?)
    };
    let pieces: Vec<OwnedFd> = (0..PIECES).map(piece).collect::<Result<_>>()?;
    // Each of these waits for the kernel.
    let numbered = (0..).zip(pieces.iter().map(OwnedFd::as_fd)).collect();
    let results = in_parallel(numbered, |(index, piece)| sys::set_descriptor(outer, index, piece));
    results.into_iter().collect::<Result<(), _>>()?;
    Ok(pieces)
}
