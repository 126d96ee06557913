//! The kernel's table of the code that has jumps, in which it marks the code that a process discards.
//!
//! A look at the process's memory shows the loss too, but a process may end before the next look.
//! The rows are numbered like the trace's sets of jumps.

use std::ops::Range;

use anyhow::Result;
use datool_common::jumps::{MAX_PATCHED_FILES, PatchedRow};

use super::programs::Programs;

type RowBytes = [u8; size_of::<PatchedRow>()];

impl Programs {
    /// Has the kernel watch these addresses, if the table has room for that set.
    pub(in crate::capture) fn watch_patched_code(
        &mut self,
        set: usize,
        addresses: Range<u64>,
    ) -> Result<()> {
        if set >= MAX_PATCHED_FILES as usize {
            return Ok(());
        }
        let row = PatchedRow { start: addresses.start, end: addresses.end, discarding_pid: 0 };
        let bytes: RowBytes = zerocopy::transmute!(row);
        Ok(self.array::<RowBytes>("PATCHED")?.set(set as u32, bytes, 0)?)
    }

    /// A process that has discarded some of this set's code, if any has.
    pub(in crate::capture) fn discarding_pid(&mut self, set: usize) -> Option<u32> {
        let bytes = self.array::<RowBytes>("PATCHED").ok()?.get(&(set as u32), 0).ok()?;
        let row: PatchedRow = zerocopy::transmute!(bytes);
        (row.discarding_pid != 0).then_some(row.discarding_pid as u32)
    }
}
