//! Reads the name, the file and the lines of a method.

use std::{ops::Range, sync::Arc};

use super::{stream::Stream, structs::Describes};
use crate::{
    event::{Language, Symbol},
    symbols::names::languages::{
        frame::{self, Lines, MAX_NAME_CHARS, SourceFrame},
        memo::{Memo, Witnesses},
        memory::Memory,
    },
};

pub(super) struct Method {
    /// `None` for the glue that the JVM makes for lambdas, which Java's own stack traces leave out too.
    function: Option<Arc<Symbol>>,
    lines: Lines,
    pub(super) bytecode: Range<u64>,
}

impl Method {
    /// `index` is the offset into its bytecode.
    pub(super) fn frame(&self, index: Option<u32>) -> Option<SourceFrame> {
        let line = index.and_then(|index| self.lines.at(index));
        Some(SourceFrame { function: Arc::clone(self.function.as_ref()?), line })
    }
}

/// Reads the strings of classes, which HotSpot calls symbols.
#[derive(Clone, Copy)]
pub(super) struct Strings {
    length: u64,
    body: u64,
    /// Where the entries of a class's pool of constants begin.
    pool_entries: u64,
}

impl Strings {
    pub(super) fn new(structs: &dyn Describes) -> Option<Self> {
        Some(Self {
            length: structs.offset("Symbol::_length")?,
            body: structs.offset("Symbol::_body")?,
            pool_entries: structs.offset("ConstantPool")?,
        })
    }

    /// The address of the pointer to a pool's string. `index` is less than 2^32.
    pub(super) fn slot(self, pool: u64, index: u64) -> u64 {
        pool + self.pool_entries + 8 * index
    }

    pub(super) fn at_slot(self, slot: u64, memory: &Memory) -> Option<String> {
        let symbol = memory.pointer(slot)?;
        let length = memory.number(symbol + self.length, 2).filter(|length| *length > 0)?;
        let bytes = memory.bytes(symbol + self.body, length.min(MAX_NAME_CHARS))?;
        // No name has a byte of zero, while most memory that is no name does.
        (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
    }
}

/// The methods of one process, and the offsets that lead from each to its names.
pub(super) struct Methods {
    major: u64,
    strings: Strings,
    constant_part: u64,
    constant_part_bytes: u64,
    flags: u64,
    bytecode_length: u64,
    name_index: u64,
    pool: u64,
    pool_class: u64,
    pool_file_index: u64,
    class_name: u64,
    known: Memo<Method>,
}

impl Methods {
    pub(super) fn new(structs: &dyn Describes, major: u64) -> Option<Self> {
        Some(Self {
            major,
            strings: Strings::new(structs)?,
            constant_part: structs.offset("Method::_constMethod")?,
            constant_part_bytes: structs.offset("ConstMethod")?,
            flags: structs.offset("ConstMethod::_flags|ConstMethod::_flags._flags")?,
            bytecode_length: structs.offset("ConstMethod::_code_size")?,
            name_index: structs.offset("ConstMethod::_name_index")?,
            pool: structs.offset("ConstMethod::_constants")?,
            pool_class: structs.offset("ConstantPool::_pool_holder")?,
            pool_file_index: structs.offset("ConstantPool::_source_file_name_index")?,
            class_name: structs.offset("Klass::_name")?,
            known: Memo::default(),
        })
    }

    pub(super) fn at(&mut self, method: u64, memory: &Memory) -> Option<Arc<Method>> {
        if let Some(known) = self.known.get(method, memory) {
            return Some(known);
        }
        let constant = memory.pointer(method + self.constant_part)?;
        let pool = memory.pointer(constant + self.pool)?;
        let class_slot = memory.pointer(pool + self.pool_class)? + self.class_name;
        let slot_of = |index_at| Some(self.strings.slot(pool, memory.number(index_at, 2)?));
        let name_slot = slot_of(constant + self.name_index)?;
        let (class, name) =
            (self.strings.at_slot(class_slot, memory)?, self.strings.at_slot(name_slot, memory)?);
        let file = self.strings.at_slot(slot_of(pool + self.pool_file_index)?, memory);
        let start = constant + self.constant_part_bytes;
        let bytecode = start..start + memory.number(constant + self.bytecode_length, 2)?;
        let has_lines = memory.number(constant + self.flags, 1)? & 1 != 0;
        let lines =
            has_lines.then(|| self.lines(bytecode.end, memory)).flatten().unwrap_or_default();
        let bytes = lines.bytes();
        let read = Method { function: function(&class, &name, file), lines, bytecode };
        let witnesses =
            Witnesses::at(&[method + self.constant_part, class_slot, name_slot], memory)?;
        Some(self.known.keep(method, (read, bytes), witnesses, memory))
    }

    /// The table follows the bytecode. Each entry has the steps in the offset and in the line, in one byte if they fit.
    fn lines(&self, table: u64, memory: &Memory) -> Option<Lines> {
        const END: u64 = 0;
        const LONG_ENTRY: u64 = 0xff;
        const MAX_ENTRIES: usize = 1 << 16;
        let mut stream = Stream::new(table, self.major, memory);
        let (mut offset, mut line, mut entries) = (0, 0, Vec::new());
        while entries.len() < MAX_ENTRIES {
            let (offset_step, line_step) = match stream.byte()? {
                END => break,
                LONG_ENTRY => (stream.signed()?, stream.signed()?),
                both => ((both >> 3).cast_signed(), (both & 7).cast_signed()),
            };
            (offset, line) = (offset + offset_step, line + line_step);
            entries.push((u32::try_from(offset).ok()?, line));
        }
        entries.sort_by_key(|(offset, _)| *offset);
        let mut lines = Lines::default();
        entries.into_iter().for_each(|(offset, line)| lines.push(offset, Some(line)));
        Some(lines)
    }
}

/// `class` is such as `java/util/Arrays`.
fn function(class: &str, name: &str, file: Option<String>) -> Option<Arc<Symbol>> {
    const GLUE: [&str; 3] =
        ["java/lang/invoke/LambdaForm$", "java/lang/invoke/Invokers$Holder", "MethodHandle$Holder"];
    if class.contains("$$Lambda") || GLUE.iter().any(|part| class.contains(part)) {
        return None;
    }
    // A class that was made at run time has its address in its name.
    let class = class.split_once("+0x").map_or(class, |(name, _)| name);
    let package = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
    let file = file.map(|file| format!("{package}{file}")).unwrap_or_default();
    Some(frame::function(Language::Java, format!("{}.{name}", class.replace('/', ".")), file))
}
