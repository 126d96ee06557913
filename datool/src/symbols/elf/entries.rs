//! DWARF's entries as handles, which can follow a reference into another unit or a shared file.

#![expect(non_upper_case_globals, reason = "gimli has DWARF's own names")]

use std::{cell::OnceCell, collections::BTreeSet};

use gimli::{
    AttributeValue, DebugTypeSignature, DwAt, DwTag, Expression, RawLocListEntry, Reader as _,
    Unit, UnitOffset, UnitType, constants::*,
};
use rustc_hash::FxHashMap;

use super::dwarf::{Bytes, Dwarf};

/// From an inlined call, over the function's description, to its declaration.
const MAX_REFERENCES: usize = 4;

/// Each list is in the order of its section.
pub(super) struct Units<'a> {
    pub(super) dwarf: &'a Dwarf,
    pub(super) own: Vec<Unit<Bytes>>,
    /// Those that `dwz` has moved to a shared file.
    shared: Option<Box<Units<'a>>>,
    type_units: OnceCell<Vec<Unit<Bytes>>>,
    /// Of structs and classes, by their full names: a unit's place in `with_type_units`, and an offset in it.
    definitions: OnceCell<FxHashMap<String, (usize, UnitOffset)>>,
}

#[derive(Clone, Copy)]
pub(in crate::symbols) struct Entry<'a> {
    units: &'a Units<'a>,
    unit: &'a Unit<Bytes, usize>,
    offset: UnitOffset,
}

impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.unit, other.unit) && self.offset == other.offset
    }
}

impl<'a> Units<'a> {
    pub(super) fn of(dwarf: &'a Dwarf) -> Self {
        let mut headers = dwarf.units();
        let own = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok()).collect();
        let shared = dwarf.sup().map(|shared| Box::new(Self::of(shared)));
        Self { dwarf, own, shared, type_units: OnceCell::new(), definitions: OnceCell::new() }
    }

    /// All that may hold a type. DWARF 4 keeps the units of single types in a section of their own.
    fn with_type_units(&self) -> impl Iterator<Item = &Unit<Bytes>> {
        let read = || {
            let mut headers = self.dwarf.type_units();
            std::iter::from_fn(|| self.dwarf.unit(headers.next().ok()??).ok()).collect()
        };
        self.own.iter().chain(self.type_units.get_or_init(read))
    }

    fn type_with(&'a self, signature: DebugTypeSignature) -> Option<Entry<'a>> {
        self.with_type_units().find_map(|unit| match unit.header.type_() {
            UnitType::Type { type_signature, type_offset }
            | UnitType::SplitType { type_signature, type_offset }
                if type_signature == signature =>
            {
                Some(self.entry(unit, type_offset))
            }
            _ => None,
        })
    }

    pub(super) fn entry(&'a self, unit: &'a Unit<Bytes>, offset: UnitOffset) -> Entry<'a> {
        Entry { units: self, unit, offset }
    }

    fn find(&'a self, offset: gimli::DebugInfoOffset) -> Option<Entry<'a>> {
        let after =
            self.own.partition_point(|unit| unit.header.debug_info_offset() <= Some(offset));
        let unit = self.own[..after].last()?;
        Some(self.entry(unit, offset.to_unit_offset(&unit.header)?))
    }

    pub(super) fn has_code_at(&self, unit: &Unit<Bytes>, addresses: &BTreeSet<u64>) -> bool {
        let Ok(mut ranges) = self.dwarf.unit_ranges(unit) else { return false };
        let mut ranges = std::iter::from_fn(|| ranges.next().ok()?);
        ranges.any(|range| {
            addresses.range(range.begin..).next().is_some_and(|first| *first < range.end)
        })
    }

    /// Visits the unit's functions that start at one of these addresses.
    pub(super) fn functions_at(
        &'a self,
        unit: &'a Unit<Bytes>,
        addresses: &BTreeSet<u64>,
        visit: &mut dyn FnMut(u64, Entry<'_>),
    ) {
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            if entry.tag() == DW_TAG_subprogram
                && let Ok(mut ranges) = self.dwarf.die_ranges(unit, entry)
                && let Some(range) = std::iter::from_fn(|| ranges.next().ok()?)
                    .find(|it| addresses.contains(&it.begin))
            {
                visit(range.begin, self.entry(unit, entry.offset()));
            }
        }
    }

    /// Visits each struct and class of a unit with the scope that it is in, such as `std::`.
    fn each_struct(&'a self, unit: &'a Unit<Bytes>, mut visit: impl FnMut(&str, Entry<'a>)) {
        // The length of `scope` before each of its parts, with that part's depth.
        let (mut entries, mut scope, mut parts) = (unit.entries(), String::new(), Vec::new());
        while let Ok(Some(raw)) = entries.next_dfs() {
            while let Some((_, length)) = parts.pop_if(|(depth, _)| *depth >= raw.depth()) {
                scope.truncate(length);
            }
            let is_struct =
                matches!(raw.tag(), DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type);
            let entry = self.entry(unit, raw.offset());
            if is_struct {
                visit(&scope, entry);
            }
            if is_struct || raw.tag() == DW_TAG_namespace {
                parts.push((raw.depth(), scope.len()));
                scope.extend([&entry.text(DW_AT_name).unwrap_or_default(), "::"]);
            }
        }
    }

    fn definition(&'a self, name: &str) -> Option<Entry<'a>> {
        let definitions = self.definitions.get_or_init(|| {
            let mut all = FxHashMap::default();
            for (index, unit) in self.with_type_units().enumerate() {
                self.each_struct(unit, |scope, entry| {
                    if let Some(own) =
                        entry.text(DW_AT_name).filter(|_| !entry.has_flag(DW_AT_declaration))
                    {
                        all.entry(format!("{scope}{own}")).or_insert((index, entry.offset));
                    }
                });
            }
            all
        });
        let entry = |(index, offset): &(usize, UnitOffset)| {
            Some(self.entry(self.with_type_units().nth(*index)?, *offset))
        };
        let own = definitions.get(name).and_then(entry);
        own.or_else(|| self.shared.as_ref()?.definition(name))
    }
}

impl<'a> Entry<'a> {
    pub(in crate::symbols) fn tag(self) -> DwTag {
        self.unit.entry(self.offset).map_or(DW_TAG_null, |entry| entry.tag())
    }

    pub(in crate::symbols) fn encoding(self) -> gimli::Encoding {
        self.unit.encoding()
    }

    pub(in crate::symbols) fn attribute(self, name: DwAt) -> Option<AttributeValue<Bytes>> {
        self.unit.entry(self.offset).ok()?.attr_value(name)
    }

    pub(in crate::symbols) fn has_flag(self, name: DwAt) -> bool {
        self.attribute(name) == Some(AttributeValue::Flag(true))
    }

    /// A negative one wraps round.
    pub(in crate::symbols) fn number(self, name: DwAt) -> Option<u64> {
        let value = self.attribute(name)?;
        value.udata_value().or(value.sdata_value().map(i64::cast_unsigned))
    }

    pub(in crate::symbols) fn text(self, name: DwAt) -> Option<String> {
        let bytes = self.units.dwarf.attr_string(self.unit, self.attribute(name)?).ok()?;
        Some(bytes.to_string_lossy().ok()?.into_owned())
    }

    pub(in crate::symbols) fn referred(self, name: DwAt) -> Option<Self> {
        match self.attribute(name)? {
            AttributeValue::UnitRef(offset) => Some(Self { offset, ..self }),
            AttributeValue::DebugInfoRef(offset) => self.units.find(offset),
            AttributeValue::DebugInfoRefSup(offset) => self.units.shared.as_ref()?.find(offset),
            AttributeValue::DebugTypesRef(signature) => self.units.type_with(signature),
            _ => None,
        }
    }

    /// Another entry of the same unit.
    pub(in crate::symbols) fn sibling(self, offset: UnitOffset) -> Self {
        Self { offset, ..self }
    }

    /// The entry that has this attribute: this one, or one that it is an instance or the definition of.
    pub(in crate::symbols) fn inherited(self, name: DwAt) -> Option<Self> {
        let origin = |it: &Self| {
            it.referred(DW_AT_abstract_origin).or_else(|| it.referred(DW_AT_specification))
        };
        std::iter::successors(Some(self), origin)
            .take(MAX_REFERENCES + 1)
            .find(|it| it.attribute(name).is_some())
    }

    pub(in crate::symbols) fn unit_root(self) -> Option<Self> {
        Some(Self { offset: self.unit.entries().next_dfs().ok()??.offset(), ..self })
    }

    pub(in crate::symbols) fn children(self) -> Vec<Self> {
        let Ok(mut tree) = self.unit.entries_tree(Some(self.offset)) else { return Vec::new() };
        let Ok(mut children) = tree.root().map(gimli::EntriesTreeNode::children) else {
            return Vec::new();
        };
        let offsets = std::iter::from_fn(|| Some(children.next().ok()??.entry().offset()));
        offsets.map(|offset| self.units.entry(self.unit, offset)).collect()
    }

    /// For a struct: the namespaces and classes around it, such as `std::`.
    pub(in crate::symbols) fn scope(self) -> String {
        let mut found = String::new();
        self.units
            .each_struct(self.unit, |scope, entry| found.extend((entry == self).then_some(scope)));
        found
    }

    /// For a struct that this unit only declares.
    pub(in crate::symbols) fn definition(self) -> Option<Self> {
        self.units.definition(&(self.scope() + &self.text(DW_AT_name)?))
    }

    /// The first address at which a variable with a list of places has one.
    pub(in crate::symbols) fn first_located_address(self) -> Option<u64> {
        let location = self.attribute(DW_AT_location)?;
        let mut list = self.units.dwarf.attr_locations(self.unit, location).ok()??;
        std::iter::from_fn(|| list.next().ok()?).map(|found| found.range.begin).min()
    }

    /// Where a variable is before the instruction at this address has done anything.
    pub(in crate::symbols) fn location_at(self, address: u64) -> Option<Expression<Bytes>> {
        let location = self.attribute(DW_AT_location)?;
        let Some(mut list) = self.units.dwarf.attr_locations(self.unit, location.clone()).ok()?
        else {
            return location.exprloc_value();
        };
        while let Some(mut raw) = list.next_raw().ok()? {
            // gcc gives an empty range to a parameter that is assigned before the first instruction.
            if let RawLocListEntry::OffsetPair { begin, end, .. }
            | RawLocListEntry::AddressOrOffsetPair { begin, end, .. }
            | RawLocListEntry::StartEnd { begin, end, .. } = &mut raw
            {
                *end = begin.saturating_add(1).max(*end);
            }
            if let Some(found) = list
                .convert_raw(raw)
                .ok()?
                .filter(|it| (it.range.begin..it.range.end).contains(&address))
            {
                return Some(found.data);
            }
        }
        None
    }
}
