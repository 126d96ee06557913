//! Reads the rings that the recorder fills.
//!
//! There is a ring for each CPU, but any thread may write to any, and a writer can be preempted,
//! interrupted or killed at any instruction. Nobody ever waits for it:
//!
//! 1. A writer reads the head, then the clock, and *claims* a slot by advancing the head if that has not
//!    changed. So a ring is in order of time. The reader changes the head's high half before it reads,
//!    so no older time can be claimed afterwards.
//! 2. The writer fills the slot, and *commits* it by setting its first word, if that is still `FREE`.
//! 3. A claimed slot that the reader finds `FREE` becomes `CANCELLED`. Its writer then fails to commit,
//!    marks it `RELEASED`, and starts again with a new time. Until the reader has made it `FREE` again,
//!    other writers pass it by, since the old one may still be filling it.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

use datool_common::jumps::{ID_BITS, MAX_CPUS};

use super::{
    area::Area,
    backlog::{Backlog, Batch},
    clock::{Clock, Stretch},
    hit::Hit,
    layout::{HEAD_BYTES, PROBE_BITS, at, state},
};

#[derive(Clone, Default)]
struct Position {
    /// How many slots have been read.
    tail: u32,
    last_ticks: u64,
    stretch: Stretch,
}

pub(in crate::capture) struct JumpRings {
    area: Arc<Area>,
    /// The probes' cookies, in the order of the probes' numbers.
    cookies: Range<u32>,
    clock: Clock,
    positions: Vec<Position>,
    backlog: Backlog,
}

impl JumpRings {
    pub(super) fn new(area: Arc<Area>, cookies: Range<u32>, keeps_backlog: bool) -> Self {
        let positions = vec![Position::default(); area.rings as usize];
        let backlog = Backlog::new(positions.len(), keeps_backlog);
        Self { area, cookies, clock: Clock::new(), positions, backlog }
    }

    pub(in crate::capture) fn count(&self) -> usize {
        self.positions.len()
    }

    pub(in crate::capture) fn slots_per_ring(&self) -> u32 {
        self.area.slots_per_ring
    }

    /// Passes on at most so many of the ring's hits, and says whether more are waiting.
    #[inline]
    pub(in crate::capture) fn read(
        &mut self,
        ring: usize,
        most: u32,
        take: impl FnMut(Hit),
    ) -> bool {
        // The merge may ask for no other ring for a long while.
        for other in 0..self.count() {
            self.relieve(other, most);
        }
        let Some(oldest) = self.backlog.take_oldest(ring) else {
            return self.read_slots(ring, most, take);
        };
        oldest.for_each(take);
        true
    }

    /// Moves hits to the backlog, in batches of this size, until the ring is nearly empty.
    fn relieve(&mut self, ring: usize, batch_hits: u32) {
        let head = self.area.word(at::HEADS + ring as u64 * HEAD_BYTES).load(Relaxed) as u32;
        let waiting = head.wrapping_sub(self.positions[ring].tail).min(self.area.slots_per_ring);
        let surplus = waiting.saturating_sub(self.area.slots_per_ring / 16);
        for _ in 0..(surplus as usize).min(self.backlog.room_hits()) / batch_hits as usize {
            let mut batch = Batch::with_room_for(batch_hits as usize);
            self.read_slots(ring, batch_hits, |hit| batch.push(hit));
            if batch.is_empty() {
                return;
            }
            self.backlog.add(ring, batch);
        }
    }

    /// Passes on the ring's hits from at most so many slots, and says whether more are waiting.
    #[inline]
    fn read_slots(&mut self, ring: usize, most: u32, mut take: impl FnMut(Hit)) -> bool {
        let Self { area, cookies, clock, positions, .. } = self;
        let position = &mut positions[ring];
        let slots = area.slots(ring as u32);
        let head_at = at::HEADS + ring as u64 * HEAD_BYTES;
        let head = area.word(head_at).fetch_add(1 << 32, AcqRel) as u32;
        clock.keep_up();
        let waiting = head.wrapping_sub(position.tail);
        // Only a target that has written over the head can be further ahead.
        let waiting = if waiting > area.slots_per_ring { 0 } else { waiting };
        for _ in 0..waiting.min(most) {
            let [first, rest @ ..] = &slots[position.tail as usize & (slots.len() - 1)];
            position.tail = position.tail.wrapping_add(1);
            let word = match first.load(Acquire) {
                state::FREE => {
                    match first.compare_exchange(state::FREE, state::CANCELLED, Acquire, Acquire) {
                        Ok(_) => state::CANCELLED,
                        Err(committed) => committed,
                    }
                }
                word => word,
            };
            if word == state::CANCELLED {
                continue;
            }
            let [ticks, stack_pointer, value, last] =
                rest.each_ref().map(|field| field.load(Relaxed));
            first.store(state::FREE, Relaxed);
            let probe = word as u32 % (1 << PROBE_BITS);
            if word == state::RELEASED || probe >= cookies.len() as u32 {
                continue;
            }
            position.last_ticks = position.last_ticks.max(ticks);
            take(Hit {
                time_ns: clock.ns_at(&mut position.last_ticks, &mut position.stretch),
                pid: (word >> (PROBE_BITS + ID_BITS)) as u32,
                tid: (word >> PROBE_BITS) as u32 % (1 << ID_BITS),
                cpu: last as u32 % MAX_CPUS,
                cookie: cookies.start + probe,
                stack_pointer,
                value,
                lost_before: (last >> 32) as u32,
            });
        }
        area.word(head_at + HEAD_BYTES / 2).store(position.tail.into(), Release);
        waiting > most
    }
}
