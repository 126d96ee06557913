//! Where each version of V8 keeps what datool reads.
//!
//! Node exports many offsets as `v8dbg_` constants. Those that it lacks are here by version.

use datool_common::LanguageRow;

use crate::symbols::{
    elf::{Elf, Exports, address_range},
    names::languages::detect::Unread,
};

/// The variables that hold the major and the minor version.
pub(in crate::symbols::names::languages) const VERSION: [&str; 2] =
    ["_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"];
pub(in crate::symbols::names::languages) const BYTECODE_SIZES: &str =
    "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

/// The numbers by which an object's map tells its type.
#[derive(Default)]
pub(super) struct Types {
    pub(super) shared: u64,
    pub(super) scope: u64,
    pub(super) script: u64,
    pub(super) bytecode: u64,
    pub(super) code: u64,
    /// The object that holds the instructions. In Node 18 that is the code itself.
    pub(super) instructions: u64,
}

/// What leads from the code of Maglev to its exits.
pub(super) struct MaglevLayout {
    /// The first of the kinds of relocations that describe an exit.
    pub(super) first_exit_mode: u8,
    /// The offset of the number of entries in a table of safepoints.
    pub(super) safepoint_count: u64,
    /// The instruction of the bytecode that ends a loop, in a version that gives all of a loop's body the place of that.
    pub(super) end_of_loop: Option<u8>,
}

/// All offsets are in bytes, and less than 2^16.
#[derive(Default)]
pub(in crate::symbols::names::languages) struct Layout {
    pub(super) types: Types,
    pub(super) closure_shared: u64,
    pub(super) shared_name: u64,
    pub(super) shared_script: u64,
    pub(super) scope_variable_count: u64,
    pub(super) scope_variables: u64,
    pub(super) bytecode_positions: u64,
    pub(super) bytecode_start: u64,
    /// For optimised code, what it needs to be undone. For baseline code, its bytecode.
    pub(super) code_data: u64,
    /// The places in the source for optimised code, and in the bytecode for baseline code.
    pub(super) code_positions: u64,
    pub(super) code_flags: u64,
    pub(super) baseline_kind: u64,
    /// `None` for a version that is built without Maglev.
    pub(super) maglev: Option<MaglevLayout>,
    /// These three are indexes into the data of optimised code.
    pub(super) data_literals: u64,
    pub(super) data_shared: u64,
    pub(super) data_inlinings: u64,
    /// The number that marks a frame of WebAssembly.
    pub(super) web_assembly_frame: u64,
    /// The size of each instruction of the bytecode, for narrow, wide and extra wide operands in turn.
    pub(super) bytecode_sizes: Vec<u8>,
}

impl Layout {
    pub(in crate::symbols::names::languages) fn of(
        file: &Elf,
        exports: &Exports,
    ) -> Result<Self, Unread> {
        let constant = |name: &str| {
            let address = exports.get(name)?.start;
            // A constant of zero takes no room in the file.
            let bytes = file.read(address_range(address, 4)).unwrap_or(vec![0; 4]);
            u16::try_from(u32::from_le_bytes(*bytes.first_chunk()?)).ok().map(u64::from)
        };
        let [major, minor] = VERSION.map(|name| constant(name).unwrap_or(0));
        // A field's name ends in its type, which changes more often than the rest.
        let described = |start: &str| {
            let start = format!("v8dbg_{start}");
            constant(exports.keys().filter(|name| name.starts_with(&start)).min()?)
        };
        let sizes = exports.get(BYTECODE_SIZES).and_then(|sizes| file.read(sizes.clone()));
        let layout = Self::new([major, minor], &described, sizes.unwrap_or_default());
        layout.filter(|_| cfg!(target_arch = "x86_64")).ok_or_else(|| Unread {
            runtime: format!("a Node with V8 {major}.{minor} for {}", std::env::consts::ARCH),
            readable: "Node 18, 20, 22 and 24 for x86_64",
        })
    }

    /// `described` gives the `v8dbg_` constant whose name begins with this.
    pub(in crate::symbols::names::languages) fn new(
        version: [u64; 2],
        described: &dyn Fn(&str) -> Option<u64>,
        bytecode_sizes: Vec<u8>,
    ) -> Option<Self> {
        /// With compressed pointers, as in Electron, a small integer is not in the upper half of a word.
        const FULL_POINTERS_SHIFT: u64 = 31;
        let node = [(18, [10, 2]), (20, [11, 3]), (22, [12, 4]), (24, [13, 6])];
        let (node, _) = node.into_iter().find(|(_, its_version)| *its_version == version)?;
        described("SmiShiftSize").filter(|shift| *shift == FULL_POINTERS_SHIFT)?;
        let type_of = |class: &str| described(&format!("type_{class}__"));
        let slot = |index: &str| Some(8 + 8 * described(index)?);
        Some(Self {
            types: Types {
                shared: type_of("SharedFunctionInfo")?,
                scope: type_of("ScopeInfo")?,
                script: type_of("Script")?,
                bytecode: type_of("BytecodeArray")?,
                code: type_of("Code")?,
                instructions: type_of(if node == 18 { "Code" } else { "InstructionStream" })?,
            },
            closure_shared: described("class_JSFunction__shared__")?,
            shared_name: described("class_SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: described("class_SharedFunctionInfo__script_")?,
            scope_variable_count: slot("scopeinfo_idx_ncontextlocals")?,
            scope_variables: slot("scopeinfo_idx_first_vars")?,
            bytecode_positions: if node < 22 { 32 } else { 24 },
            bytecode_start: if node < 22 { 54 } else { 64 },
            code_data: if node < 22 { 16 } else { 8 },
            code_positions: if node < 22 { 24 } else { 16 },
            code_flags: if node < 24 { 48 } else { 52 },
            baseline_kind: described("CodeKindBaseline")?,
            maglev: match node {
                22 => Some(MaglevLayout {
                    first_exit_mode: 15,
                    safepoint_count: 0,
                    end_of_loop: None,
                }),
                24 => Some(MaglevLayout {
                    first_exit_mode: 17,
                    safepoint_count: 4,
                    end_of_loop: Some(0x92),
                }),
                _ => None,
            },
            data_literals: if node < 24 { 2 } else { 3 },
            data_shared: if node < 24 { 6 } else { 7 },
            data_inlinings: if node < 24 { 7 } else { 8 },
            web_assembly_frame: described("frametype_WasmFrame")?,
            bytecode_sizes,
        })
    }

    pub(in crate::symbols::names::languages) fn kernel_row(&self) -> LanguageRow {
        LanguageRow { closure_shared: self.closure_shared as u32, ..LanguageRow::default() }
    }
}
