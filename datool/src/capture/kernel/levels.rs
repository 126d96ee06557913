//! The maps through which the programs are told their level, and tell what they have counted and cost.

use std::{
    ops::Range,
    os::fd::{AsFd as _, OwnedFd},
};

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData, PerCpuArray};
use datool_common::{
    COUNTED_LISTENERS, LevelRow, SocketRow, TURN_BUCKETS, level, middle_of_turn_bucket_ns, phase,
};
use rustc_hash::FxHashSet;

use super::{programs::Programs, sys};
use crate::event::{CountedTurns, Level, SiteId};

/// A [`TurnCounts`](datool_common::TurnCounts), as aya can take it.
type Counts = [[u32; TURN_BUCKETS]; 2];

/// What the programs have measured of their own time.
pub(in crate::capture) struct ProgramTimes(PerCpuArray<MapData, u64>);

impl ProgramTimes {
    pub(in crate::capture) fn of(programs: &Programs) -> Result<Self> {
        programs.own_map("SPENT_NS").map(Self)
    }

    pub(in crate::capture) fn by_cpu_ns(&self) -> Result<Vec<u64>> {
        Ok(self.0.get(&0, 0)?.to_vec())
    }
}

pub(in crate::capture) struct LevelMaps {
    row: LevelRow,
    orders: Array<MapData, [u8; size_of::<LevelRow>()]>,
    listeners: HashMap<MapData, u64, u32>,
    counts: PerCpuArray<MapData, Counts>,
    /// For each row of the counts: its site, and how much of it has been handed on.
    taken: Vec<(SiteId, Box<Counts>)>,
    known_listeners: FxHashSet<u64>,
    socket_pieces: Vec<OwnedFd>,
}

impl LevelMaps {
    pub(in crate::capture) fn of(programs: &Programs) -> Result<Self> {
        Ok(Self {
            row: LevelRow { counted_until_ns: u64::MAX, ..LevelRow::default() },
            orders: programs.own_map(".data.level")?,
            listeners: programs.own_map("LISTENERS")?,
            counts: programs.own_map("TURN_COUNTS")?,
            taken: Vec::new(),
            known_listeners: FxHashSet::default(),
            socket_pieces: programs
                .socket_pieces
                .iter()
                .map(OwnedFd::try_clone)
                .collect::<Result<_, _>>()?,
        })
    }

    /// The hooks of that level must be attached by `now_ns`.
    pub(in crate::capture) fn set_level(&mut self, level: Level, now_ns: u64) -> Result<()> {
        if (self.row.level == level::OFF && level != Level::Off) || self.row.watched_since_ns == 0 {
            self.row.watched_since_ns = now_ns;
        }
        self.row.burst += u32::from(level == Level::Full);
        self.row.level = match level {
            Level::Off => level::OFF,
            Level::Counts => level::COUNTS,
            Level::Full => level::FULL,
        };
        self.write_row()
    }

    /// A pause is about to end: the hooks come back, and all bytes that wait unread get a stamp after `now_ns`.
    pub(in crate::capture) fn distrust_stamps_before(&mut self, now_ns: u64) -> Result<()> {
        self.row.stamped_since_ns = now_ns;
        self.write_row()
    }

    pub(in crate::capture) fn set_quick_ns(&mut self, quick_ns: u64) -> Result<()> {
        if std::mem::replace(&mut self.row.quick_ns, quick_ns) == quick_ns {
            return Ok(());
        }
        self.write_row()
    }

    /// From now on the programs count only the turns that arrive in this time.
    pub(in crate::capture) fn set_counted_time(&mut self, time_ns: Range<u64>) -> Result<()> {
        if time_ns == (self.row.counted_from_ns..self.row.counted_until_ns) {
            return Ok(());
        }
        (self.row.counted_from_ns, self.row.counted_until_ns) = (time_ns.start, time_ns.end);
        self.write_row()
    }

    fn write_row(&mut self) -> Result<()> {
        let bytes: [u8; size_of::<LevelRow>()] = zerocopy::transmute!(self.row);
        Ok(self.orders.set(0, bytes, 0)?)
    }

    /// Lets the programs count this listener's turns. Without room for that, they go on sending them all.
    pub(in crate::capture) fn add_listener(&mut self, key: u64, site: SiteId) {
        let known_row = self.taken.iter().position(|(known, _)| *known == site);
        let row = known_row.unwrap_or(self.taken.len()) as u32;
        if row < COUNTED_LISTENERS
            && !self.known_listeners.contains(&key)
            && self.listeners.insert(key, row, 0).is_ok()
        {
            self.known_listeners.insert(key);
            self.taken
                .extend(known_row.is_none().then(|| (site, Box::new([[0; TURN_BUCKETS]; 2]))));
        }
    }

    /// The sockets whose turns are withheld and have no reply yet, each with its listener. A request that hangs has
    /// no further read or write, at which the programs would send it.
    pub(in crate::capture) fn unanswered_turns(&self) -> Result<Vec<(SiteId, SocketRow)>> {
        let mut unanswered = Vec::new();
        let mut visit = |row: &SocketRow| {
            let is_current = row.turn.watched_since == self.row.watched_since_ns as u32;
            if is_current && row.turn.phase == phase::WITHHELD_READ {
                let listener = self.taken.get(usize::from(row.turn.listener).wrapping_sub(1));
                unanswered.extend(listener.map(|(site, _)| (*site, *row)));
            }
        };
        for piece in &self.socket_pieces {
            sys::visit_socket_rows(piece.as_fd(), &mut visit)?;
        }
        Ok(unanswered)
    }

    /// The turns that have been counted since the last call.
    pub(in crate::capture) fn take_counts(&mut self, time_ns: u64) -> Result<Vec<CountedTurns>> {
        let mut all = Vec::new();
        for (row, (site, taken)) in (0..).zip(&mut self.taken) {
            let by_cpu = self.counts.get(&row, 0)?;
            let [durations_ns, queues_ns] = [0, 1].map(|which| {
                let sum = |bucket: usize| {
                    by_cpu.iter().fold(0, |sum, counts| counts[which][bucket].wrapping_add(sum))
                };
                take_growth(&mut taken[which], sum)
            });
            if !durations_ns.is_empty() || !queues_ns.is_empty() {
                all.push(CountedTurns { site: *site, time_ns, durations_ns, queues_ns });
            }
        }
        Ok(all)
    }
}

/// What each bucket has gained, by its duration. A count that the programs have taken back after it was handed on
/// is set against the bucket's next turn.
fn take_growth(
    taken: &mut [u32; TURN_BUCKETS],
    count_in: impl Fn(usize) -> u32,
) -> Vec<(u64, u32)> {
    let mut gains = Vec::new();
    for (bucket, taken) in taken.iter_mut().enumerate() {
        let count = count_in(bucket);
        let gain = count.wrapping_sub(*taken);
        if gain.cast_signed() > 0 {
            gains.push((middle_of_turn_bucket_ns(bucket as u32), gain));
            *taken = count;
        }
    }
    gains
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_may_wrap_around_and_be_taken_back() {
        let mut taken = [u32::MAX; TURN_BUCKETS];
        let mut gain_at = |count: u32| {
            let gains =
                take_growth(&mut taken, |bucket| if bucket == 7 { count } else { u32::MAX });
            gains.iter().map(|(_, gain)| gain).sum::<u32>()
        };
        assert_eq!([2, 1, 2, 5].map(&mut gain_at), [3, 0, 0, 3]);
    }
}
