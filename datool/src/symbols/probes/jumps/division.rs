//! Finds room for the jumps of one file's probes, and refuses the sites that have none.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::Arc};

use super::{
    JumpSet,
    verdicts::{Verdicts, becomes_jump, refuse},
};
use crate::{
    event::{FunctionKind, Site, SiteId, Step},
    parallel::map_on_cores,
    symbols::{
        code::{
            Refusal,
            detours::{Detour, Planner, Spared},
        },
        elf::{Elf, address_range},
        probes::probe::UserProbe,
    },
};

const SHARED: Refusal = "it shares code with another function";

/// The probes of one file, while it is not settled which become jumps.
pub(super) struct Division<'a> {
    pub(super) file: &'a Arc<Elf>,
    pub(super) sites: &'a [Site],
    pub(super) probes: &'a [&'a UserProbe],
    pub(super) verdicts: &'a mut Verdicts,
}

/// A function or a cold piece, with the addresses and the indexes of its probes.
type Piece = (Range<u64>, Vec<(u64, u32)>);

impl Division<'_> {
    /// A site that gets no jumps leaves breakpoints, which others must then keep clear of. So this goes
    /// round until nothing changes.
    pub(super) fn settle(mut self, spared: Spared) -> Option<JumpSet> {
        let extents = Vec::from_iter(self.pieces().into_iter().map(|(extent, _)| extent));
        extents.first()?;
        let planner = Planner::new(self.file, &extents, spared);
        loop {
            let pieces = self.pieces();
            let stay = self.probes.iter().filter(|probe| !becomes_jump(probe, self.verdicts));
            let mut breakpoints =
                Vec::from_iter(stay.filter_map(|it| self.file.code_address(it.file_offset)));
            breakpoints.sort_unstable();
            let plan = |(extent, probes): &Piece| {
                planner.as_ref().ok_or("its file cannot be read")?.detour(
                    extent,
                    probes,
                    &breakpoints,
                )
            };
            let detours = map_on_cores(&pieces, plan);
            for ((_, probes), detour) in pieces.iter().zip(&detours) {
                if let Err(reason) = detour {
                    probes.iter().for_each(|(_, at)| {
                        refuse(self.probes[*at as usize], reason, self.verdicts)
                    });
                }
            }
            if let Ok(detours) = detours.into_iter().collect() {
                return Some(self.into_set(detours));
            }
        }
    }

    /// Those with probes that may still become jumps, by address.
    fn pieces(&mut self) -> Vec<Piece> {
        loop {
            let mut pieces = BTreeMap::<_, Vec<(u64, u32)>>::new();
            let mut refused = Vec::new();
            for (index, probe) in (0..).zip(self.probes) {
                let is_free = |site| self.verdicts[&site].is_ok();
                match self.place(probe) {
                    _ if !probe.meaning.sites().any(is_free) => {}
                    _ if !probe.meaning.sites().all(is_free) => refused.push((index, SHARED)),
                    Some((extent, address)) => {
                        pieces
                            .entry((extent.start, Reverse(extent.end)))
                            .or_default()
                            .push((address, index));
                    }
                    None => refused.push((index, "its function has no known size")),
                }
            }
            let mut end = 0;
            for ((start, Reverse(own_end)), probes) in &mut pieces {
                probes.sort_unstable();
                refused.extend(
                    probes.iter().filter(|_| *start < end).map(|(_, index)| (*index, SHARED)),
                );
                end = end.max(*own_end);
            }
            if refused.is_empty() {
                let piece = |((start, Reverse(end)), probes)| (start..end, probes);
                return pieces.into_iter().map(piece).collect();
            }
            refused
                .iter()
                .for_each(|(at, reason)| refuse(self.probes[*at as usize], reason, self.verdicts));
        }
    }

    /// The function around a probe, and its address as a jump probe.
    fn place(&self, probe: &UserProbe) -> Option<(Range<u64>, u64)> {
        const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
        let address = self.file.code_address(probe.file_offset)?;
        let extent = self.file.extent_of(address)?;
        let is_function =
            |(site, _): (SiteId, Step)| self.sites[site as usize].kind == FunctionKind::User;
        if address == extent.start
            || probe.meaning.exit.is_some()
            || !probe.meaning.entry.is_some_and(is_function)
        {
            return Some((extent, address));
        }
        // An entry's breakpoint was moved forward for the kernel's sake.
        let is_marked =
            self.file.read(address_range(extent.start, 4)).is_some_and(|start| start == ENDBR64);
        Some((extent.clone(), extent.start + if is_marked { 4 } else { 0 }))
    }

    fn into_set(self, mut detours: Vec<Detour>) -> JumpSet {
        let mut probes = Vec::new();
        for number in detours.iter_mut().flat_map(|it| &mut it.0).flat_map(|it| &mut it.probes) {
            probes.push(self.probes[*number as usize].clone());
            *number = probes.len() as u32 - 1;
        }
        JumpSet { file: Arc::clone(self.file), probes, detours }
    }
}
