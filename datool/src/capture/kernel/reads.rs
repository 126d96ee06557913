//! The kernel side's table of reads. Probes that read the same share a row, and a row is never reused.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use datool_common::{MAX_READ_LISTS, ReadList};
use zerocopy::IntoBytes as _;

pub(super) type ReadListBytes = [u8; size_of::<ReadList>()];

#[derive(Default)]
pub(in crate::capture) struct ReadTable {
    rows: HashMap<Vec<u8>, u16>,
    /// Those that the kernel does not have yet.
    unwritten: Vec<(u16, ReadListBytes)>,
}

impl ReadTable {
    pub(in crate::capture) fn row_of(&mut self, list: &ReadList) -> Result<u16> {
        if let Some(row) = self.rows.get(list.as_bytes()) {
            return Ok(*row);
        }
        let row = self.rows.len() as u16 + 1;
        ensure!(
            u32::from(row) < MAX_READ_LISTS,
            "the functions have more than {MAX_READ_LISTS} different lists of parameters\n\
             help: narrow the patterns, or use --arg in place of --args"
        );
        self.rows.insert(list.as_bytes().into(), row);
        self.unwritten.push((row, zerocopy::transmute!(*list)));
        Ok(row)
    }

    pub(super) fn take_unwritten(&mut self) -> Vec<(u16, ReadListBytes)> {
        std::mem::take(&mut self.unwritten)
    }
}
