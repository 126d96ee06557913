//! Drains the ring buffers and merges them by time.
//!
//! A thread always uses the same ring, so its events stay in order whatever happens to the merge.

use std::{cmp::Reverse, collections::BinaryHeap, os::fd::AsFd as _};

use anyhow::{Context as _, Result};
use aya::maps::{Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use datool_common::MAX_RINGS;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{decode::Decoder, host, parallel::in_parallel, programs::Programs, sys};
use crate::{event::Event, session::TraceFlags};

/// How long after its stamp a record can be expected in its ring.
const WATERMARK_LAG_NS: u64 = 2_000_000;

/// How long the merge waits for a blocked ring. Goroutines and fibers move between threads, so
/// their calls need the order across rings too.
const MAX_BLOCK_NS: u64 = 500_000_000;

/// Keeps a round's events in the CPU's cache, and the collector responsive.
const RECORDS_PER_ROUND: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct RingLayout {
    pub(super) count: u32,
    pub(super) bytes: u32,
}

impl RingLayout {
    pub(super) fn new(flags: &TraceFlags) -> Self {
        const ALL_RINGS_BYTES: u32 = 128 << 20;
        let count = flags.rings.unwrap_or_else(host::cpu_count).next_power_of_two().min(MAX_RINGS);
        let page_bytes = procfs::page_size() as u32;
        let bytes = flags.buffer_size.unwrap_or((ALL_RINGS_BYTES / count).clamp(4 << 20, 16 << 20));
        Self { count, bytes: bytes.max(page_bytes) }
    }
}

struct Lane {
    ring: RingBuf<MapData>,
    /// Decoded and sorted. Those before `merged` have been handed on.
    events: Vec<Event>,
    merged: usize,
    /// Whether the last drain left records behind.
    has_backlog: bool,
    /// Whether it stopped at the slot of a probe that was preempted before it could submit.
    is_blocked: bool,
    /// No record from before this is still in the ring.
    complete_until_ns: u64,
}

pub(super) struct Rings {
    lanes: Vec<Lane>,
    pub(super) ring_bytes: u32,
}

impl Rings {
    pub(super) fn create(layout: RingLayout, programs: &Programs) -> Result<Self> {
        let lane = |_| {
            let definition =
                aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, layout.bytes, 0);
            let ring =
                RingBuf::try_from(Map::RingBuf(MapData::create(definition, "datool_ring", None)?))?;
            Ok(Lane {
                ring,
                events: Vec::new(),
                merged: 0,
                has_backlog: false,
                is_blocked: false,
                complete_until_ns: 0,
            })
        };
        let lanes: Vec<Lane> = (0..layout.count).map(lane).collect::<Result<_>>().map_err(|error| {
            anyhow::anyhow!("cannot create the ring buffers: {error:#}\nhelp: lower --buffer-size or --rings")
        })?;
        let outer = programs.map_descriptor("RINGS")?;
        let inner = (0..).zip(lanes.iter().map(|lane| lane.ring.as_fd())).collect();
        let results = in_parallel(inner, |(index, ring)| sys::set_descriptor(outer, index, ring));
        results
            .into_iter()
            .collect::<Result<(), _>>()
            .context("cannot install the ring buffers")?;
        Ok(Self { lanes, ring_bytes: layout.bytes })
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = std::os::fd::BorrowedFd<'_>> {
        self.lanes.iter().map(|lane| lane.ring.as_fd())
    }

    /// Appends the events whose place in time is settled, and says whether more are waiting.
    /// `now_ns` was read before this call; `u64::MAX` settles everything.
    pub(super) fn drain(
        &mut self,
        decoder: &mut Decoder,
        now_ns: u64,
        out: &mut Vec<Event>,
    ) -> bool {
        let mut watermark_ns = now_ns.saturating_sub(WATERMARK_LAG_NS);
        // Only the lane that is furthest behind is read while there is a backlog, so the others
        // keep theirs in their rings and not in our memory.
        let behind_ns =
            self.lanes.iter().filter(|lane| lane.has_backlog).map(Lane::latest_ns).min();
        for lane in &mut self.lanes {
            if behind_ns.is_none_or(|behind_ns| !lane.has_backlog || lane.latest_ns() <= behind_ns)
            {
                lane.fill(decoder);
            }
            if lane.has_backlog {
                watermark_ns = watermark_ns.min(lane.settled_ns());
            } else if lane.is_blocked {
                watermark_ns = watermark_ns
                    .min(lane.complete_until_ns.max(now_ns.saturating_sub(MAX_BLOCK_NS)));
            } else {
                // The last drain of a calibration must not speak for the trace after it.
                lane.complete_until_ns =
                    if now_ns == u64::MAX { 0 } else { now_ns.saturating_sub(WATERMARK_LAG_NS) };
            }
        }
        self.merge(watermark_ns, out);
        self.lanes.iter().any(|lane| lane.has_backlog)
    }

    fn merge(&mut self, watermark_ns: u64, out: &mut Vec<Event>) {
        let head = |(index, lane): (usize, &Lane)| {
            let time_ns = lane.events.get(lane.merged)?.time_ns;
            (time_ns <= watermark_ns).then_some(Reverse((time_ns, index)))
        };
        let mut heads: BinaryHeap<_> = self.lanes.iter().enumerate().filter_map(head).collect();
        while let Some(Reverse((_, index))) = heads.pop() {
            let until_ns = heads.peek().map_or(watermark_ns, |Reverse((time_ns, _))| *time_ns);
            let lane = &mut self.lanes[index];
            let waiting = &lane.events[lane.merged..];
            let count = waiting.iter().take_while(|event| event.time_ns <= until_ns).count();
            out.extend_from_slice(&waiting[..count]);
            lane.merged += count;
            heads.extend(head((index, lane)));
        }
    }
}

impl Lane {
    fn latest_ns(&self) -> u64 {
        self.events.last().map_or(0, |event| event.time_ns)
    }

    /// With a backlog, records a little older than the latest may still follow.
    fn settled_ns(&self) -> u64 {
        self.latest_ns().saturating_sub(WATERMARK_LAG_NS / 20)
    }

    fn fill(&mut self, decoder: &mut Decoder) {
        if self.merged * 2 >= self.events.len() {
            self.events.drain(..std::mem::take(&mut self.merged));
        }
        let (events, merged) = (&mut self.events, self.merged);
        self.has_backlog = true;
        for _ in 0..RECORDS_PER_ROUND {
            let Some(record) = self.ring.next() else {
                self.has_backlog = false;
                break;
            };
            // A ring is sorted but for probes that ran at once, or one inside another.
            decoder.decode(&record, |event| {
                let later = events[merged..]
                    .iter()
                    .rev()
                    .take_while(|other| other.time_ns > event.time_ns)
                    .count();
                if later == 0 {
                    events.push(event)
                } else {
                    events.insert(events.len() - later, event)
                }
            });
        }
        let mut ring = [PollFd::new(self.ring.as_fd(), PollFlags::POLLIN)];
        self.is_blocked = !self.has_backlog && poll(&mut ring, PollTimeout::ZERO) == Ok(1);
        self.complete_until_ns = self.complete_until_ns.max(self.settled_ns());
    }
}
