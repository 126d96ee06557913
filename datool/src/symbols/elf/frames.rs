//! The unwind tables: where unnamed functions lie, and how much stack each instruction has.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow, Vendor,
};
use object::{Object as _, ObjectSection as _};

use super::{Arch, Parsed, Rules, address_range};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Description<'a> = FrameDescriptionEntry<Bytes<'a>>;

#[derive(Default)]
pub(in crate::symbols) struct Frames {
    data: Vec<u8>,
    bases: BaseAddresses,
    is_arm: bool,
    /// The data is a `.debug_frame`, and not an `.eh_frame`. Only [`Self::rules_at`] reads such a one.
    is_of_debuggers: bool,
    /// By address, each with the offset of its description.
    extents: Vec<(Range<u64>, usize)>,
}

/// gimli's usual room for the rules of a row, but not on the heap, where it is slow to get.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 192];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// Where a frame begins: a DWARF register plus an offset.
type FrameBase = (u16, i64);

/// What the tables say about one stretch of code.
#[derive(Default)]
pub(in crate::symbols) struct FrameRows {
    /// `None` where the base is computed.
    rows: Vec<(Range<u64>, Option<FrameBase>)>,
    at_entry: FrameBase,
    /// Exceptions can enter it at places that no branch leads to.
    pub(in crate::symbols) has_landing_pads: bool,
    pub(in crate::symbols) is_signal_trampoline: bool,
}

impl FrameRows {
    /// Whether the stack is as it was at the call; `None` if the tables do not say.
    pub(in crate::symbols) fn is_empty_at(&self, address: u64) -> Option<bool> {
        Some(self.row(address)? == Some(self.at_entry))
    }

    /// Whether `register + offset` is the slot of the return address, on x86.
    pub(in crate::symbols) fn is_return_slot(
        &self,
        address: u64,
        register: u16,
        offset: i64,
    ) -> bool {
        self.row(address) == Some(Some((register, offset.wrapping_add(8))))
    }

    /// How far `register + offset` is from the stack pointer as it was at the entry, if the tables tell.
    pub(in crate::symbols) fn offset_from_entry(
        &self,
        address: u64,
        register: u16,
        offset: i64,
    ) -> Option<i64> {
        let (_, base_offset) = self.row(address)?.filter(|(base, _)| *base == register)?;
        Some(offset.wrapping_sub(base_offset).wrapping_add(self.at_entry.1))
    }

    fn row(&self, address: u64) -> Option<Option<FrameBase>> {
        let after = self.rows.partition_point(|(addresses, _)| addresses.start <= address);
        let (addresses, rule) = self.rows[..after].last()?;
        addresses.contains(&address).then_some(*rule)
    }
}

/// By address, each with the offset of its description.
fn extents_in<'a, S: UnwindSection<Bytes<'a>>>(
    frames: &S,
    bases: &BaseAddresses,
) -> Vec<(Range<u64>, usize)> {
    let mut extents = Vec::new();
    let mut entries = frames.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
        {
            extents.push((address_range(fde.initial_address(), fde.len()), fde.offset()));
        }
    }
    extents.sort_by_key(|(addresses, _)| addresses.start);
    extents
}

impl Frames {
    pub(super) fn read(elf: &Parsed<'_>, arch: Arch) -> Option<Self> {
        let section = elf.section_by_name(".eh_frame")?;
        Some(Self::new(section.data().ok()?.to_vec(), section.address(), arch))
    }

    /// `address` is that of the section.
    pub(in crate::symbols) fn new(data: Vec<u8>, address: u64, arch: Arch) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let extents = extents_in(&EhFrame::new(&data, LittleEndian), &bases);
        Self { data, bases, is_arm: arch == Arch::Aarch64, is_of_debuggers: false, extents }
    }

    pub(super) fn of_debuggers(data: Vec<u8>, arch: Arch) -> Self {
        let bases = BaseAddresses::default();
        let mut extents = extents_in(&DebugFrame::new(&data, LittleEndian), &bases);
        // The linker leaves the descriptions of the functions that it has dropped at zero.
        extents.retain(|(addresses, _)| addresses.start != 0);
        Self { data, bases, is_arm: arch == Arch::Aarch64, is_of_debuggers: true, extents }
    }

    fn vendor(&self) -> Vendor {
        if self.is_arm { Vendor::AArch64 } else { Vendor::Default }
    }

    fn find(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self.extents.partition_point(|(addresses, _)| addresses.start <= address);
        self.extents[..after].last().filter(|(addresses, _)| addresses.contains(&address))
    }

    pub(in crate::symbols) fn starts(&self) -> impl Iterator<Item = u64> {
        self.extents.iter().map(|(addresses, _)| addresses.start)
    }

    pub(in crate::symbols) fn extent_of(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).map(|(addresses, _)| addresses.clone())
    }

    /// The rows of the code around this address; none if the tables do not cover it.
    pub(in crate::symbols) fn rows_of(&self, address: u64) -> FrameRows {
        self.try_rows_of(address).unwrap_or_default()
    }

    /// For each function among these addresses that handles exceptions: its start, and its table's address.
    pub(super) fn exception_tables(&self, addresses: Range<u64>) -> Option<Vec<(u64, u64)>> {
        let first = self.extents.partition_point(|(extent, _)| extent.end <= addresses.start);
        let starts = self.extents[first..].iter().map(|(extent, _)| extent.start);
        let mut tables = Vec::new();
        for start in starts.take_while(|start| *start < addresses.end) {
            if let Some(table) = self.description_of(start)?.1.lsda() {
                tables.push((start, table.direct().ok()?));
            }
        }
        Some(tables)
    }

    pub(in crate::symbols) fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// How to find the caller of the code at this address.
    pub(in crate::symbols) fn rules_at(&self, address: u64) -> Option<Rules> {
        if self.is_of_debuggers {
            let mut frames = DebugFrame::new(&self.data, LittleEndian);
            frames.set_vendor(self.vendor());
            return self.rules_in(&frames, address);
        }
        self.rules_in(&self.eh_frame(), address)
    }

    fn rules_in<'a, S: UnwindSection<Bytes<'a>>>(&self, frames: &S, address: u64) -> Option<Rules> {
        let offset = self.find(address)?.1.into();
        let fde = frames.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = fde.unwind_info_for_address(frames, &self.bases, &mut context, address).ok()?;
        Some(Rules {
            base: row.cfa().clone(),
            registers: row.registers().cloned().collect(),
            return_register: fde.cie().return_address_register(),
            encoding: fde.cie().encoding(),
            is_signal_frame: fde.is_signal_trampoline(),
        })
    }

    fn eh_frame(&self) -> EhFrame<Bytes<'_>> {
        let mut frames = EhFrame::new(&self.data, LittleEndian);
        frames.set_vendor(self.vendor());
        frames
    }

    fn description_of(&self, address: u64) -> Option<(EhFrame<Bytes<'_>>, Description<'_>)> {
        let frames = self.eh_frame();
        let offset = EhFrameOffset(self.find(address)?.1);
        let fde = frames.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        Some((frames, fde))
    }

    fn try_rows_of(&self, address: u64) -> Option<FrameRows> {
        let (frames, fde) = self.description_of(address)?;
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let mut table = fde.rows(&frames, &self.bases, &mut context).ok()?;
        let mut rows = Vec::new();
        while let Some(row) = table.next_row().ok()? {
            let rule = match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Some((register.0, *offset)),
                CfaRule::Expression(_) => None,
            };
            rows.push((row.start_address()..row.end_address(), rule));
        }
        Some(FrameRows {
            rows,
            at_entry: if self.is_arm {
                (gimli::AArch64::SP.0, 0)
            } else {
                (gimli::X86_64::RSP.0, 8)
            },
            has_landing_pads: fde.lsda().is_some(),
            is_signal_trampoline: fde.is_signal_trampoline(),
        })
    }
}
