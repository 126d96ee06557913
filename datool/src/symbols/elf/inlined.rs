//! Finds the functions that the compiler has inlined, by a sweep over all of a file's DWARF.

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use gimli::{
    AttributeValue, DebuggingInformationEntry, Reader as _, Unit, UnitOffset, constants::*,
};
use rustc_hash::FxHashMap;

use super::dwarf::{Bytes, Dwarf, split_path};

/// From an inlined call, over the function's description, to its declaration.
const MAX_REFERENCES: usize = 4;

/// `split_part` finds what a unit has left in another file.
pub(super) fn among(
    dwarf: &Dwarf,
    symbols: &HashSet<String>,
    split_part: impl Fn(gimli::DwoId, &Path) -> Option<Dwarf>,
) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let units = Units::of(dwarf);
    for unit in &units.own {
        units.sweep(unit, symbols, &mut found);
        let name = unit.dwo_name().ok().flatten().and_then(|it| dwarf.attr_string(unit, it).ok());
        let path = split_path(unit.comp_dir.clone(), name);
        if let Some(part) = unit.dwo_id.and_then(|id| split_part(id, &path)) {
            let units = Units::of(&part);
            units.own.iter().for_each(|unit| units.sweep(unit, symbols, &mut found));
        }
    }
    found
}

/// Each list is in the order of its section.
struct Units<'a> {
    dwarf: &'a Dwarf,
    own: Vec<Unit<Bytes>>,
    /// Those that `dwz` has moved to a shared file.
    shared: Option<Box<Units<'a>>>,
}

impl<'a> Units<'a> {
    fn of(dwarf: &'a Dwarf) -> Self {
        let mut headers = dwarf.units();
        let own = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok()).collect();
        Self { dwarf, own, shared: dwarf.sup().map(|shared| Box::new(Self::of(shared))) }
    }

    fn sweep(&self, unit: &Unit<Bytes>, symbols: &HashSet<String>, found: &mut BTreeSet<String>) {
        let (mut entries, mut outer) = (unit.entries(), None);
        let mut wanted: FxHashMap<UnitOffset, Option<String>> = FxHashMap::default();
        while let Ok(Some(entry)) = entries.next_dfs() {
            if entry.tag() == DW_TAG_subprogram {
                outer = Some(entry.offset());
            }
            if entry.tag() != DW_TAG_inlined_subroutine {
                continue;
            }
            let name =
                || self.symbol(unit, entry, MAX_REFERENCES).filter(|it| symbols.contains(it));
            let name = match entry.attr_value(DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(origin)) => {
                    wanted.entry(origin).or_insert_with(name).clone()
                }
                _ => name(),
            };
            // A compiler splits a function and inlines the part again, and that loses no call.
            let outer = || self.symbol(unit, &unit.entry(outer?).ok()?, MAX_REFERENCES);
            found.extend(name.filter(|name| outer().as_ref() != Some(name)));
        }
    }

    /// The linker's name for the function that an entry stands for, or else its plain name.
    fn symbol(
        &self,
        unit: &Unit<Bytes>,
        entry: &DebuggingInformationEntry<Bytes>,
        references_left: usize,
    ) -> Option<String> {
        let text = |attribute| {
            let bytes = self.dwarf.attr_string(unit, entry.attr_value(attribute)?).ok()?;
            Some(bytes.to_string_lossy().ok()?.into_owned())
        };
        let referred = || {
            let reference = entry.attr_value(DW_AT_abstract_origin);
            let (units, unit, offset) = match reference.or(entry.attr_value(DW_AT_specification))? {
                AttributeValue::UnitRef(offset) => (self, unit, offset),
                AttributeValue::DebugInfoRef(offset) => self.find(offset)?,
                AttributeValue::DebugInfoRefSup(offset) => self.shared.as_ref()?.find(offset)?,
                _ => return None,
            };
            units.symbol(unit, &unit.entry(offset).ok()?, references_left.checked_sub(1)?)
        };
        text(DW_AT_linkage_name).or_else(referred).or_else(|| text(DW_AT_name))
    }

    fn find(&self, offset: gimli::DebugInfoOffset) -> Option<(&Self, &Unit<Bytes>, UnitOffset)> {
        let after =
            self.own.partition_point(|unit| unit.header.debug_info_offset() <= Some(offset));
        let unit = self.own[..after].last()?;
        Some((self, unit, offset.to_unit_offset(&unit.header)?))
    }
}

/// Takes the first byte as the length of the abbreviations, and what follows those as the entries.
/// Returns whether `f` is inlined; `None` if they are refused.
#[cfg(any(test, feature = "fuzzing"))]
pub(in crate::symbols) fn is_f_inlined(input: &[u8]) -> Option<bool> {
    use super::dwarf::{bytes, checked};
    let (length, rest) = input.split_first()?;
    let (abbreviations, entries) = rest.split_at_checked((*length).into())?;
    let section = |id| match id {
        gimli::SectionId::DebugAbbrev => anyhow::Ok(bytes(abbreviations)),
        gimli::SectionId::DebugInfo => Ok(bytes(entries)),
        _ => Ok(bytes(&[])),
    };
    let dwarf = Dwarf::load(section).and_then(checked).ok()?;
    Some(!among(&dwarf, &["f".into()].into(), |_, _| None).is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;
    use crate::analysis::tests::seeded;

    /// The function `f`, and `caller` with that many calls of `f` inlined into each other.
    fn input(caller: u8, calls: usize) -> Vec<u8> {
        // A unit, a function with a name, and an inlined call with its origin; all with children.
        let abbreviations =
            [1, 0x11, 1, 0, 0, 2, 0x2e, 1, 3, 8, 0, 0, 3, 0x1d, 1, 0x31, 0x11, 0, 0, 0];
        const F_AT: u8 = 12;
        let functions = [4, 0, 0, 0, 0, 0, 8, 1, 2, b'f', 0, 0, 2, caller, 0];
        let unit = [&functions[..], &[3, F_AT].repeat(calls), &vec![0; calls + 2]].concat();
        [
            &[abbreviations.len() as u8][..],
            &abbreviations,
            &(unit.len() as u32).to_le_bytes(),
            &unit,
        ]
        .concat()
    }

    #[test]
    fn a_function_counts_as_inlined_only_in_another() {
        let found = [(b'g', 1), (b'g', 0), (b'f', 1), (b'g', 100_000)];
        assert_eq!(
            found.map(|(caller, calls)| is_f_inlined(&input(caller, calls))),
            [Some(true), Some(false), Some(false), None]
        );
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn no_entries_panic(changes in prop::collection::vec((any::<Index>(), prop_oneof![0..0x32_u8, any::<u8>()]), 1..4)) {
            let mut bytes = input(b'g', 3);
            changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            is_f_inlined(&bytes);
        }
    }
}
