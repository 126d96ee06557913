//! Reads the name, the file and the lines of a function, from the object that all its closures share.

use std::sync::Arc;

use super::{
    heap::Object,
    layout::Layout,
    positions::{self, Position},
};
use crate::{
    event::{Language, Symbol},
    symbols::names::languages::{
        frame::{self, Lines, SourceFrame},
        memo::{Memo, Witnesses},
        memory::Memory,
    },
};

/// These are the same in all the versions.
const SHARED_DATA: u64 = 8;
const SCRIPT_SOURCE: u64 = 8;
const SCRIPT_NAME: u64 = 16;
const SCRIPT_FIRST_LINE: u64 = 24;

/// A larger script has no lines.
const MAX_SOURCE_BYTES: u64 = 64 << 20;
const MAX_LINES: usize = 1 << 20;

struct Script {
    file: String,
    /// How many characters come before each line but the first; `None` if the source cannot be read.
    line_starts: Option<Vec<u32>>,
    /// Code that embeds a script can have its lines counted from another number than 1.
    first_line: i64,
}

impl Script {
    fn line_of(&self, position: Position) -> Option<i64> {
        let character = position.character()?;
        let before = self.line_starts.as_ref()?.partition_point(|start| *start <= character);
        Some(self.first_line + before as i64)
    }
}

fn line_starts(source: Object, memory: &Memory) -> Option<Vec<u32>> {
    /// The source is read in pieces, so that datool needs no copy of it. Each has whole characters.
    const PIECE_BYTES: u64 = 64 << 10;
    let characters = source.characters(memory)?;
    let (width, mut starts) = (characters.width, Vec::new());
    let length = Some(characters.count * width).filter(|bytes| *bytes <= MAX_SOURCE_BYTES)?;
    for offset in (0..length).step_by(PIECE_BYTES as usize) {
        let piece = memory.bytes(characters.address + offset, PIECE_BYTES.min(length - offset))?;
        let is_whole_character =
            |at: &usize| width == 1 || (at.is_multiple_of(2) && piece.get(at + 1) == Some(&0));
        let ends = memchr::memchr_iter(b'\n', &piece).filter(is_whole_character);
        starts.extend(ends.map(|at| ((offset + at as u64) / width + 1) as u32));
        if starts.len() > MAX_LINES {
            return None;
        }
    }
    Some(starts)
}

pub(super) struct Function {
    symbol: Arc<Symbol>,
    /// Both are `None` for a function that is built into V8.
    script: Option<Object>,
    pub(super) bytecode: Option<Object>,
    lines: Lines,
}

impl Function {
    pub(super) fn is_built_in(&self) -> bool {
        self.script.is_none() && self.bytecode.is_none()
    }

    /// `offset` is into its bytecode.
    pub(super) fn frame(&self, offset: Option<u32>) -> SourceFrame {
        let line = offset.and_then(|offset| self.lines.at(offset));
        SourceFrame { function: Arc::clone(&self.symbol), line }
    }
}

/// The functions of one process.
pub(super) struct Functions {
    layout: Arc<Layout>,
    known: Memo<Function>,
    scripts: Memo<Script>,
}

impl Functions {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        Self { layout, known: Memo::default(), scripts: Memo::default() }
    }

    pub(super) fn at(&mut self, shared: Object, memory: &Memory) -> Option<Arc<Function>> {
        if let Some(known) = self.known.get(shared.0, memory) {
            return Some(known);
        }
        let Layout { ref types, shared_name, shared_script, bytecode_positions, .. } = *self.layout;
        if !shared.is(types.shared, memory) {
            return None;
        }
        let script_object =
            shared.field(shared_script, memory).filter(|it| it.is(types.script, memory));
        let (bytecode, mut name) = (self.bytecode(shared, memory), self.name(shared, memory)?);
        let script = match script_object {
            Some(object) => Some(self.script(object, memory)?),
            None => None,
        };
        let table = bytecode.and_then(|it| it.field(bytecode_positions, memory)?.bytes(memory));
        let (table, mut lines) = (table.unwrap_or_default(), Lines::default());
        let line_of = |position| script.as_ref()?.line_of(position);
        for (offset, position) in positions::entries(&table) {
            lines.push(u32::try_from(offset).unwrap_or(0), line_of(position));
        }
        let file = script.as_ref().map(|script| script.file.clone()).unwrap_or_default();
        if name.is_empty() {
            let start =
                positions::entries(&table).next().and_then(|(_, position)| line_of(position));
            name = name_of_anonymous(&file, start);
        }
        let fields = [0, SHARED_DATA, shared_name, shared_script].map(|offset| shared.0 + offset);
        let (symbol, bytes) = (frame::function(Language::JavaScript, name, file), lines.bytes());
        let function = Function { symbol, script: script_object, bytecode, lines };
        Some(self.known.keep(shared.0, (function, bytes), Witnesses::at(&fields, memory)?, memory))
    }

    /// The frame of a function that is at this place in its script.
    pub(super) fn frame_at(
        &mut self,
        shared: Object,
        position: Option<Position>,
        memory: &Memory,
    ) -> Option<SourceFrame> {
        let function = self.at(shared, memory)?;
        let script = function.script.and_then(|script| self.script(script, memory));
        let line = script.zip(position).and_then(|(script, position)| script.line_of(position));
        Some(SourceFrame { line: line.and_then(|it| it.try_into().ok()), ..function.frame(None) })
    }

    /// Whether the function has this instruction of the bytecode at this place in its script.
    pub(super) fn has_instruction(
        &self,
        shared: Object,
        (instruction, place): (u8, Position),
        memory: &Memory,
    ) -> Option<bool> {
        /// The first two instructions are prefixes that make the next one's operands wider.
        const PREFIXES: u8 = 2;
        let bytecode = self.bytecode(shared, memory)?;
        let table = bytecode.field(self.layout.bytecode_positions, memory)?.bytes(memory)?;
        let is_wanted = |offset: i64| {
            let offset = u64::from(u32::try_from(offset).ok()?);
            let bytes = memory.bytes(bytecode.0 + self.layout.bytecode_start + offset, 2)?;
            Some(bytes[usize::from(bytes[0] < PREFIXES)] == instruction)
        };
        let mut entries =
            positions::entries(&table).filter(|(_, it)| it.character() == place.character());
        Some(entries.any(|(offset, _)| is_wanted(offset) == Some(true)))
    }

    /// Baseline code takes the place of the bytecode, and then points to it.
    fn bytecode(&self, shared: Object, memory: &Memory) -> Option<Object> {
        let (types, data) = (&self.layout.types, shared.field(SHARED_DATA, memory)?);
        let is_code = data.is(types.code, memory);
        let data = if is_code { data.field(self.layout.code_data, memory)? } else { data };
        Some(data).filter(|data| data.is(types.bytecode, memory))
    }

    /// Once a function has been compiled, its name is in its scope: after the names and the kinds of its variables.
    /// Two slots on is the name that V8 has inferred from an assignment.
    fn name(&self, shared: Object, memory: &Memory) -> Option<String> {
        /// From so many on, the names are in a table of their own.
        const MANY_VARIABLES: u64 = 75;
        let Some(name) = shared.field(self.layout.shared_name, memory) else {
            return Some(String::new());
        };
        if !name.is(self.layout.types.scope, memory) {
            return name.text(memory);
        }
        let variables =
            u64::try_from(name.integer(self.layout.scope_variable_count, memory)?).ok()?;
        let slots = variables + if variables < MANY_VARIABLES { variables } else { 1 };
        let text =
            |slot: u64| name.field(self.layout.scope_variables + 8 * slot, memory)?.text(memory);
        let mut names = [slots, slots + 2].into_iter().filter_map(text);
        Some(names.find(|name| !name.is_empty()).unwrap_or_default())
    }

    fn script(&mut self, script: Object, memory: &Memory) -> Option<Arc<Script>> {
        if let Some(known) = self.scripts.get(script.0, memory) {
            return Some(known);
        }
        let file = script.field(SCRIPT_NAME, memory).and_then(|name| name.text(memory));
        let read = Script {
            file: file
                .filter(|file| !file.is_empty())
                .map(frame::shortened)
                .unwrap_or_else(|| "[eval]".into()),
            line_starts: script.field(SCRIPT_SOURCE, memory).and_then(|it| line_starts(it, memory)),
            first_line: 1 + script.integer(SCRIPT_FIRST_LINE, memory)?,
        };
        let bytes = size_of_val(read.line_starts.as_deref().unwrap_or_default());
        let fields = [0, SCRIPT_SOURCE, SCRIPT_NAME].map(|offset| script.0 + offset);
        Some(self.scripts.keep(script.0, (read, bytes), Witnesses::at(&fields, memory)?, memory))
    }
}

/// Reports tell functions apart by their names, so this one says where the function begins.
fn name_of_anonymous(file: &str, line: Option<i64>) -> String {
    let file = file.rsplit('/').next().unwrap_or_default();
    match line {
        Some(line) => format!("(anonymous at {file}:{line})"),
        None if file.is_empty() => "(anonymous)".into(),
        None => format!("(anonymous in {file})"),
    }
}
