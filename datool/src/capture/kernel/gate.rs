//! The switch without which no probe sends a record, and the count of the records that were lost.

use anyhow::Result;
use aya::maps::{Array, MapData};
use datool_common::counter;

use super::programs::Programs;

/// It has descriptors of its own, so it works while another thread is busy with the programs.
pub(in crate::capture) struct Gate {
    switch: Array<MapData, u32>,
    counters: Array<MapData, u64>,
}

impl Gate {
    pub(in crate::capture) fn of(programs: &Programs) -> Result<Self> {
        Ok(Self { switch: programs.own_map("GATE")?, counters: programs.own_map("COUNTERS")? })
    }

    pub(in crate::capture) fn set(&mut self, is_open: bool) -> Result<()> {
        Ok(self.switch.set(0, u32::from(is_open), 0)?)
    }

    pub(in crate::capture) fn lost(&self) -> Result<u64> {
        Ok(self.counters.get(&counter::LOST, 0)?)
    }

    /// How often a goroutine's wait or its readier found no room.
    pub(in crate::capture) fn missed_parks(&self) -> Result<u64> {
        Ok(self.counters.get(&counter::UNTIMED_PARKS, 0)?
            + self.counters.get(&counter::SKIPPED_PARKS, 0)?)
    }

    /// How many of the lost records were entries or returns.
    pub(in crate::capture) fn lost_calls(&self) -> Result<u64> {
        Ok(self.counters.get(&counter::LOST_CALLS, 0)?)
    }
}
