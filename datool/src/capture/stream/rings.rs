//! Creates the ring buffers, and reads their records.

use std::os::fd::{AsFd as _, BorrowedFd};

use anyhow::{Context as _, Result, anyhow};
use aya::maps::{Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    decode::{Decoder, decode_hit},
    merge::{Fill, Lane, Merge},
};
use crate::{
    capture::{
        host,
        jumps::JumpRings,
        kernel::{programs::Programs, settings::RingLayout, sys},
        probes::Cookies,
    },
    event::Event,
    parallel::in_parallel,
};

/// Keeps a round's events in the CPU's cache, and the collector responsive.
const RECORDS_PER_ROUND: usize = 4096;

pub(in crate::capture) struct Rings {
    rings: Vec<RingBuf<MapData>>,
    layout: RingLayout,
    /// Their lanes come after those of the kernel's rings.
    jumps: Option<JumpRings>,
    merge: Merge,
}

impl Rings {
    pub(in crate::capture) fn create(layout: RingLayout, programs: &Programs) -> Result<Self> {
        let ring = |_| {
            let definition =
                aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, layout.bytes, 0);
            Ok(RingBuf::try_from(Map::RingBuf(MapData::create(definition, "datool_ring", None)?))?)
        };
        let rings: Vec<_> =
            (0..layout.count).map(ring).collect::<Result<_>>().map_err(|error| {
                let cause = format!("{error:#}");
                let remedy = host::remedy(&cause, "lower --buffer-size or --rings");
                anyhow!("cannot create the ring buffers: {cause}\nhelp: {remedy}")
            })?;
        let outer = programs.map_descriptor("RINGS")?;
        let inner = (0..).zip(rings.iter().map(|ring| ring.as_fd())).collect();
        let results = in_parallel(inner, |(index, ring)| sys::set_descriptor(outer, index, ring));
        results
            .into_iter()
            .collect::<Result<(), _>>()
            .context("cannot install the ring buffers")?;
        Ok(Self { merge: Merge::new(rings.len()), rings, layout, jumps: None })
    }

    /// Call it while no event is waiting in the merge.
    pub(in crate::capture) fn add_jumps(&mut self, jumps: JumpRings) {
        self.merge = Merge::new(self.rings.len() + jumps.count());
        self.jumps = Some(jumps);
    }

    /// How many calls fit into any ring with plenty to spare.
    pub(in crate::capture) fn room_for_calls(&self) -> u32 {
        let in_kernel = self.layout.bytes / 512;
        self.jumps.as_ref().map_or(in_kernel, |jumps| in_kernel.min(jumps.slots_per_ring() / 4))
    }

    pub(in crate::capture) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.as_fd())
    }

    /// As [`Merge::advance`].
    pub(in crate::capture) fn drain(
        &mut self,
        decoder: &mut Decoder,
        cookies: &mut Cookies,
        now_ns: u64,
        out: &mut Vec<Event>,
    ) -> bool {
        let read = |index: usize, lane: &mut Lane| {
            if let Some((jumps, ring)) =
                self.jumps.as_mut().zip(index.checked_sub(self.rings.len()))
            {
                let take = |hit| decode_hit(hit, cookies, |event| lane.push(event));
                let has_more = jumps.read(ring, RECORDS_PER_ROUND as u32, take);
                return if has_more { Fill::Backlog } else { Fill::Empty };
            }
            let ring = &mut self.rings[index];
            for _ in 0..RECORDS_PER_ROUND {
                if let Some(record) = ring.next() {
                    decoder.decode(&record, cookies, |event| lane.push(event));
                    continue;
                }
                let has_more =
                    poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO);
                return if has_more == Ok(1) { Fill::Blocked } else { Fill::Empty };
            }
            Fill::Backlog
        };
        self.merge.advance(now_ns, read, out)
    }

    /// Takes an event that has come through no ring.
    pub(super) fn add(&mut self, event: Event) {
        self.merge.add(event);
    }

    /// The moment up to which the last drain has given all events.
    pub(super) fn settled_ns(&self) -> u64 {
        self.merge.settled_ns
    }
}
