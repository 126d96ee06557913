//! Gives whole names to the C++ functions that have no symbol in DWARF.
//!
//! g++ leaves out the linker's name of a function that only its own file can call. What remains is the last
//! part of the name, such as `operator()`. The rest is in the entries around its declaration.

#![expect(non_upper_case_globals, reason = "gimli has DWARF's own names")]

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Reader as _, UnitHeader,
    UnitOffset, UnitRef, UnitSectionOffset, constants::*,
};
use rustc_hash::FxHashMap;

use super::dwarf::{Bytes, Dwarf};

/// From an inlined call, over the function's description, to its declaration.
const MAX_REFERENCES: usize = 4;
/// A forged file could make each name contain all earlier ones.
const MAX_SCOPE_BYTES: usize = 1024;

/// Tells a file's DWARF from the parts that it has in other files, whose offsets start anew. It is the
/// address of the `Dwarf`, each of which outlives `Scopes`.
type PartId = usize;

fn id_of(part: &Dwarf) -> PartId {
    std::ptr::from_ref(part).addr()
}

#[derive(Default)]
pub(super) struct Scopes {
    /// For each unit that has been asked about: the whole names of its functions, by their declarations.
    names: FxHashMap<(PartId, UnitSectionOffset), FxHashMap<UnitOffset, String>>,
    /// In the order of their section.
    headers: FxHashMap<PartId, Vec<UnitHeader<Bytes>>>,
}

impl Scopes {
    /// Takes a function's entry, or an inlined call's. `None` if it has a symbol, or is not from g++.
    pub(super) fn whole_name(
        &mut self,
        unit: UnitRef<'_, Bytes>,
        offset: UnitOffset,
    ) -> Option<String> {
        let producer = unit.entries().next_dfs().ok()??.attr_value(DW_AT_producer)?;
        if !unit.attr_string(producer).ok()?.starts_with(b"GNU C++") {
            return None;
        }
        self.follow(unit, offset, MAX_REFERENCES)
    }

    /// Goes from an entry to its declaration, which `dwz` may have moved to another unit or file.
    fn follow(
        &mut self,
        unit: UnitRef<'_, Bytes>,
        offset: UnitOffset,
        references_left: usize,
    ) -> Option<String> {
        let entry = unit.entry(offset).ok()?;
        if entry.has_attr(DW_AT_linkage_name) || entry.has_attr(DW_AT_MIPS_linkage_name) {
            return None;
        }
        let origin =
            entry.attr_value(DW_AT_abstract_origin).or(entry.attr_value(DW_AT_specification));
        let Some(origin) = origin else {
            let names = self.names.entry((id_of(unit.dwarf), unit.header.offset()));
            return names.or_insert_with(|| whole_names(unit)).get(&offset).cloned();
        };
        let references_left = references_left.checked_sub(1)?;
        let (part, origin) = match origin {
            AttributeValue::UnitRef(origin) => return self.follow(unit, origin, references_left),
            AttributeValue::DebugInfoRef(origin) => (unit.dwarf, origin),
            AttributeValue::DebugInfoRefSup(origin) => (unit.dwarf.sup()?, origin),
            _ => return None,
        };
        let other = part.unit(self.header_around(part, origin)?).ok()?;
        self.follow(other.unit_ref(part), origin.to_unit_offset(&other.header)?, references_left)
    }

    fn header_around(&mut self, part: &Dwarf, entry: DebugInfoOffset) -> Option<UnitHeader<Bytes>> {
        let headers = self.headers.entry(id_of(part)).or_insert_with(|| {
            let mut headers = part.units();
            std::iter::from_fn(|| headers.next().ok()?).collect()
        });
        let after = headers.partition_point(|header| header.debug_info_offset() <= Some(entry));
        headers[..after].last().cloned()
    }
}

fn name_of(unit: UnitRef<'_, Bytes>, entry: &DebuggingInformationEntry<Bytes>) -> Option<String> {
    let name = unit.attr_string(entry.attr_value(DW_AT_name)?).ok()?;
    Some(name.to_string_lossy().ok()?.into_owned())
}

fn whole_names(unit: UnitRef<'_, Bytes>) -> FxHashMap<UnitOffset, String> {
    let mut names = FxHashMap::default();
    let mut entries = unit.entries();
    // The whole name of each entry around the present one, with its depth.
    let mut around: Vec<(isize, String)> = Vec::new();
    while let Ok(Some(entry)) = entries.next_dfs() {
        while around.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
        let nameless = match entry.tag() {
            DW_TAG_namespace => "(anonymous namespace)",
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => "{unnamed type}",
            DW_TAG_subprogram => "",
            _ => continue,
        };
        let declared = match entry.attr_value(DW_AT_specification) {
            Some(AttributeValue::UnitRef(declaration)) => names.get(&declaration).cloned(),
            _ => None,
        };
        let own = name_of(unit, entry).unwrap_or(nameless.into());
        // What `extern "C"` declares has no scope, wherever it stands.
        let is_c = entry.tag() == DW_TAG_subprogram
            && entry.has_attr(DW_AT_external)
            && !entry.has_attr(DW_AT_linkage_name)
            && !entry.has_attr(DW_AT_object_pointer)
            && around.last().is_none_or(|(_, scope)| !scope.contains("(anonymous"));
        let whole = declared.unwrap_or_else(|| match around.last() {
            Some((_, scope)) if !is_c && !scope.is_empty() && scope.len() < MAX_SCOPE_BYTES => {
                format!("{scope}::{own}")
            }
            _ => own,
        });
        if entry.tag() == DW_TAG_subprogram && !whole.is_empty() {
            names.insert(entry.offset(), whole.clone());
        }
        around.push((entry.depth(), whole));
    }
    names
}
