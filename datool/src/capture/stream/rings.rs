//! Creates the ring buffers, and reads their records.

use std::os::fd::{AsFd as _, BorrowedFd};

use anyhow::{Context as _, Result, anyhow};
use aya::maps::{Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    decode::Decoder,
    merge::{Fill, Lane, Merge},
};
use crate::{
    capture::{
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
    merge: Merge,
}

impl Rings {
    pub(in crate::capture) fn create(layout: RingLayout, programs: &Programs) -> Result<Self> {
        let ring = |_| {
            let definition =
                aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, layout.bytes, 0);
            Ok(RingBuf::try_from(Map::RingBuf(MapData::create(definition, "datool_ring", None)?))?)
        };
        let rings: Vec<_> = (0..layout.count).map(ring).collect::<Result<_>>().map_err(|error| {
            anyhow!("cannot create the ring buffers: {error:#}\nhelp: lower --buffer-size or --rings")
        })?;
        let outer = programs.map_descriptor("RINGS")?;
        let inner = (0..).zip(rings.iter().map(|ring| ring.as_fd())).collect();
        let results = in_parallel(inner, |(index, ring)| sys::set_descriptor(outer, index, ring));
        results
            .into_iter()
            .collect::<Result<(), _>>()
            .context("cannot install the ring buffers")?;
        Ok(Self { merge: Merge::new(rings.len()), rings, layout })
    }

    pub(in crate::capture) fn ring_bytes(&self) -> u32 {
        self.layout.bytes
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
}
