//! Finds the functions that the compiler has inlined, by a sweep over all of a file's DWARF.

use std::collections::{BTreeSet, HashSet};

use gimli::{AttributeValue, Unit, UnitOffset, constants::*};
use rustc_hash::FxHashMap;

use super::{
    dwarf::Bytes,
    entries::{Entry, Units},
    scopes::Scopes,
};
use crate::symbols::display_name;

/// The symbols that are looked for.
pub(super) struct Wanted<'a> {
    symbols: &'a HashSet<String>,
    /// Those of C++, by their shown names.
    by_name: FxHashMap<String, &'a str>,
}

impl<'a> Wanted<'a> {
    pub(super) fn new(symbols: &'a HashSet<String>) -> Self {
        let mangled = symbols.iter().filter(|symbol| symbol.starts_with("_Z"));
        Self { symbols, by_name: mangled.map(|it| (display_name(it), it.as_str())).collect() }
    }
}

/// Adds those of the symbols that this unit has inlined into another function.
pub(super) fn sweep(
    units: &Units<'_>,
    unit: &Unit<Bytes>,
    Wanted { symbols, by_name }: &Wanted<'_>,
    found: &mut BTreeSet<String>,
) {
    let mut scopes = Scopes::default();
    let mut symbol = |offset: UnitOffset| {
        let name = if by_name.is_empty() {
            None
        } else {
            scopes.whole_name(unit.unit_ref(units.dwarf), offset)
        };
        match name.and_then(|name| by_name.get(&name)) {
            Some(symbol) => Some(symbol.to_string()),
            None => symbol(units.entry(unit, offset)),
        }
    };
    let (mut entries, mut outer) = (unit.entries(), None);
    let mut wanted: FxHashMap<UnitOffset, Option<String>> = FxHashMap::default();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.tag() == DW_TAG_subprogram {
            outer = Some(entry.offset());
        }
        if entry.tag() != DW_TAG_inlined_subroutine {
            continue;
        }
        let mut name = || symbol(entry.offset()).filter(|it| symbols.contains(it));
        let name = match entry.attr_value(DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(origin)) => {
                wanted.entry(origin).or_insert_with(name).clone()
            }
            _ => name(),
        };
        // A compiler splits a function and inlines the part again, and that loses no call.
        let mut outer = || symbol(outer?);
        found.extend(name.filter(|name| outer().as_ref() != Some(name)));
    }
}

/// The linker's name for the function that an entry stands for, or else its plain name.
fn symbol(entry: Entry<'_>) -> Option<String> {
    [DW_AT_linkage_name, DW_AT_name].into_iter().find_map(|name| entry.inherited(name)?.text(name))
}

/// Takes the first byte as the length of the abbreviations, and what follows those as the entries.
/// Returns whether `f` is inlined; `None` if they are refused.
#[cfg(any(test, feature = "fuzzing"))]
pub(in crate::symbols) fn is_f_inlined(input: &[u8]) -> Option<bool> {
    use super::dwarf::{Dwarf, bytes, checked};
    let (length, rest) = input.split_first()?;
    let (abbreviations, entries) = rest.split_at_checked((*length).into())?;
    let section = |id| match id {
        gimli::SectionId::DebugAbbrev => anyhow::Ok(bytes(abbreviations)),
        gimli::SectionId::DebugInfo => Ok(bytes(entries)),
        _ => Ok(bytes(&[])),
    };
    let dwarf = Dwarf::load(section).and_then(checked).ok()?;
    let (units, mut found) = (Units::of(&dwarf), BTreeSet::new());
    for unit in &units.own {
        sweep(&units, unit, &Wanted::new(&["f".into()].into()), &mut found);
        // The same bytes serve to try the reader of parameters.
        let mut entries = unit.entries();
        for _ in 0..100 {
            let Ok(Some(entry)) = entries.next_dfs() else { break };
            crate::symbols::values::dwarf::try_out(units.entry(unit, entry.offset()));
        }
    }
    Some(!found.is_empty())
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
