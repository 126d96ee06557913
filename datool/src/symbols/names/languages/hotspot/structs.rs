//! The tables in which HotSpot describes its own structures, for debuggers.

use rustc_hash::FxHashMap;

use crate::symbols::{
    elf::Exports,
    names::languages::memory::{Memory, as_pointer},
};

/// A JVM has about a thousand entries in each table.
const MAX_ENTRIES: u64 = 5000;

/// All are by names such as `Method::_constMethod`, or for a size `Method`.
#[derive(Default)]
pub(super) struct Structs {
    offsets: FxHashMap<String, u64>,
    addresses: FxHashMap<String, u64>,
}

impl Structs {
    pub(super) fn read(exports: &Exports, base: u64, memory: &Memory) -> Option<Self> {
        let variable = |name: &str| {
            memory.word(base.checked_add(exports.get(&format!("gHotSpotVM{name}"))?.start)?)
        };
        let small = |name: &str| variable(name).filter(|value| *value < 1 << 16);
        // A table ends with an entry that has no name of a type.
        let entries = |table: &str| {
            let start = as_pointer(variable(&format!("{table}s"))?)?;
            let stride = small(&format!("{table}EntryArrayStride"))?;
            let type_name = small(&format!("{table}EntryTypeNameOffset"))?;
            Some((0..MAX_ENTRIES).map(move |index| start + index * stride).map_while(
                move |entry| Some((entry, memory.c_string(memory.pointer(entry + type_name)?)?)),
            ))
        };
        let mut structs = Self::default();
        let (field_name, is_static) =
            (small("StructEntryFieldNameOffset")?, small("StructEntryIsStaticOffset")?);
        let (offset, address) =
            (small("StructEntryOffsetOffset")?, small("StructEntryAddressOffset")?);
        for (entry, owner) in entries("Struct")? {
            let name =
                format!("{owner}::{}", memory.c_string(memory.pointer(entry + field_name)?)?);
            if memory.number(entry + is_static, 4)? == 0 {
                structs.offsets.insert(name, memory.number(entry + offset, 4)?);
            } else {
                structs.addresses.extend(memory.pointer(entry + address).map(|it| (name, it)));
            }
        }
        let size = small("TypeEntrySizeOffset")?;
        for (entry, name) in entries("Type")? {
            structs.offsets.insert(name, memory.number(entry + size, 4)?);
        }
        Some(structs)
    }
}

/// Says where things are. Each `names` has a field's name in each version, with bars between them.
pub(in crate::symbols::names::languages) trait Describes {
    /// That of a field, or the size of a type. It is less than 2^32.
    fn offset(&self, names: &str) -> Option<u64>;
    /// That of a static field.
    fn address(&self, names: &str) -> Option<u64>;
}

impl Describes for Structs {
    fn offset(&self, names: &str) -> Option<u64> {
        names.split('|').find_map(|name| self.offsets.get(name)).copied()
    }

    fn address(&self, names: &str) -> Option<u64> {
        names.split('|').find_map(|name| self.addresses.get(name)).copied()
    }
}
