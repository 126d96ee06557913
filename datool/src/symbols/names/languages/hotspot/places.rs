//! Says what is at an address in generated code: which methods, and how large their frame is there.

use std::{ops::Range, sync::Arc};

use super::{
    code_cache::CodeCache, instructions, methods::Methods, stream::Stream, structs::Describes,
};
use crate::symbols::names::languages::{
    frame::SourceFrame,
    memo::{Memo, Witnesses},
    memory::Memory,
};

/// The compilers inline 15 levels deep, and a few more for method handles.
const MAX_INLINED: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Method,
    /// A frame returns here once its code has been given up. It has its real address at this offset.
    Deoptimizer {
        address_at: u64,
    },
    /// It moves the arguments between interpreted and compiled code.
    Adapter,
    Stub,
}

pub(super) struct Place {
    pub(super) kind: Kind,
    /// Innermost first.
    pub(super) frames: Vec<SourceFrame>,
    /// From the stack pointer to the caller's. Zero if the code does not say.
    pub(super) frame_bytes: u64,
    /// Whether a frame can return to it.
    pub(super) is_return_site: bool,
}

/// Where a compiled method has its parts. From JDK 23 on, its tables are outside the code cache.
enum Parts {
    Inside {
        code: u64,
        entry: u64,
        deoptimizers: [u64; 2],
        metadata: u64,
        records: [u64; 2],
        scopes: u64,
    },
    Outside {
        code: u64,
        entry: u64,
        deoptimizers: [u64; 2],
        changing_data: u64,
        relocations_bytes: u64,
        fixed_data: u64,
        records: [u64; 2],
    },
}

/// The addresses of one compiled method's parts.
struct Compiled {
    code: u64,
    entry: u64,
    deoptimizers: [u64; 2],
    /// Pointers to the methods that it has inlined, among other things.
    metadata: u64,
    /// Each leads from a place in the code to a scope, which is a method, its position and the scope that calls it.
    records: Range<u64>,
    scopes: u64,
}

impl Parts {
    fn new(structs: &dyn Describes, major: u64) -> Option<Self> {
        let of_method =
            |field: &str| structs.offset(&format!("nmethod::{field}|CompiledMethod::{field}"));
        Some(if major < 23 {
            Self::Inside {
                code: structs.offset("CodeBlob::_code_begin")?,
                entry: of_method("_verified_entry_point")?,
                deoptimizers: [
                    of_method("_deopt_handler_begin")?,
                    of_method("_deopt_mh_handler_begin")?,
                ],
                metadata: of_method("_metadata_offset")?,
                records: [of_method("_scopes_pcs_offset")?, of_method("_dependencies_offset")?],
                scopes: of_method("_scopes_data_begin")?,
            }
        } else {
            Self::Outside {
                code: structs.offset("CodeBlob::_code_offset")?,
                entry: of_method("_verified_entry_offset")?,
                deoptimizers: [
                    of_method("_deopt_handler_offset")?,
                    of_method("_deopt_mh_handler_offset")?,
                ],
                changing_data: structs.offset("CodeBlob::_mutable_data")?,
                relocations_bytes: structs.offset("CodeBlob::_relocation_size")?,
                fixed_data: of_method("_immutable_data")?,
                records: [of_method("_scopes_pcs_offset")?, of_method("_scopes_data_offset")?],
            }
        })
    }

    fn of(&self, blob: u64, memory: &Memory) -> Option<Compiled> {
        let pointer = |field: u64| memory.pointer(blob + field);
        let from = |start: u64, field: u64| Some(start + memory.number(blob + field, 4)?);
        Some(match *self {
            Self::Inside { code, entry, deoptimizers, metadata, records, scopes } => Compiled {
                code: pointer(code)?,
                entry: pointer(entry)?,
                deoptimizers: deoptimizers.map(|field| pointer(field).unwrap_or(0)),
                metadata: from(blob, metadata)?,
                records: from(blob, records[0])?..from(blob, records[1])?,
                scopes: pointer(scopes)?,
            },
            Self::Outside {
                code,
                entry,
                deoptimizers,
                changing_data,
                relocations_bytes,
                fixed_data,
                records,
            } => {
                let (code, fixed_data) = (from(blob, code)?, pointer(fixed_data).unwrap_or(0));
                Compiled {
                    code,
                    entry: code + memory.number(blob + entry, 2)?,
                    deoptimizers: deoptimizers.map(|field| from(blob, field).unwrap_or(0)),
                    metadata: from(pointer(changing_data).unwrap_or(0), relocations_bytes)?,
                    records: from(fixed_data, records[0])?..from(fixed_data, records[1])?,
                    scopes: from(fixed_data, records[1])?,
                }
            }
        })
    }
}

/// The places of one process, and the offsets in a blob that describe them.
pub(super) struct Places {
    major: u64,
    pub(super) cache: CodeCache,
    name: u64,
    frame_words: u64,
    frame_complete: u64,
    method: u64,
    compilation: u64,
    stubs: u64,
    original_address: u64,
    parts: Parts,
    record_bytes: u64,
    record_offset: u64,
    record_scope: u64,
    known: Memo<Place>,
}

impl Places {
    pub(super) fn new(structs: &dyn Describes, major: u64, cache: CodeCache) -> Option<Self> {
        Some(Self {
            major,
            cache,
            name: structs.offset("CodeBlob::_name")?,
            frame_words: structs.offset("CodeBlob::_frame_size")?,
            frame_complete: structs.offset("CodeBlob::_frame_complete_offset")?,
            method: structs.offset("nmethod::_method|CompiledMethod::_method")?,
            compilation: structs.offset("nmethod::_compile_id")?,
            stubs: structs.offset("nmethod::_stub_offset")?,
            original_address: structs.offset("nmethod::_orig_pc_offset")?,
            parts: Parts::new(structs, major)?,
            record_bytes: structs.offset("PcDesc").filter(|bytes| *bytes > 0)?,
            record_offset: structs.offset("PcDesc::_pc_offset")?,
            record_scope: structs.offset("PcDesc::_scope_decode_offset")?,
            known: Memo::default(),
        })
    }

    /// `is_exact` says that the thread was interrupted at the address, and does not return to it.
    pub(super) fn at(
        &mut self,
        address: u64,
        is_exact: bool,
        methods: &mut Methods,
        memory: &Memory,
    ) -> Option<Arc<Place>> {
        let key = address << 1 | u64::from(is_exact);
        if let Some(known) = self.known.get(key, memory) {
            return Some(known);
        }
        let blob = self.cache.blob_at(address, memory)?;
        let name = memory.c_string(memory.pointer(blob.address + self.name)?)?;
        let frame_words = (memory.number(blob.address + self.frame_words, 4)? as u32).cast_signed();
        let mut place = Place {
            kind: if name.contains("C2I") { Kind::Adapter } else { Kind::Stub },
            frames: Vec::new(),
            frame_bytes: 8 * u64::try_from(frame_words).unwrap_or(0),
            is_return_site: !is_exact && instructions::follows_call(address, memory),
        };
        if name.ends_with("nmethod") {
            self.fill_in_method(&mut place, blob.address, (address, is_exact), methods, memory)?;
        }
        let identity = [blob.used_flag, blob.address + self.name, blob.address + self.compilation];
        let bytes = size_of_val(&place.frames[..]);
        Some(self.known.keep(key, (place, bytes), Witnesses::at(&identity, memory)?, memory))
    }

    fn fill_in_method(
        &self,
        place: &mut Place,
        blob: u64,
        (address, is_exact): (u64, bool),
        methods: &mut Methods,
        memory: &Memory,
    ) -> Option<()> {
        let compiled = self.parts.of(blob, memory)?;
        if compiled.deoptimizers.contains(&address) {
            let address_at = memory.number(blob + self.original_address, 4)?;
            (place.kind, place.is_return_site) = (Kind::Deoptimizer { address_at }, true);
            return Some(());
        }
        let method = methods.at(memory.pointer(blob + self.method)?, memory)?;
        let has_records = !compiled.records.is_empty();
        // Small stubs follow the method's own code. It calls them, so they have no frame yet.
        if is_exact && has_records && address >= blob + memory.number(blob + self.stubs, 4)? {
            place.frame_bytes = 0;
            return Some(());
        }
        place.kind = Kind::Method;
        let complete = compiled.code + memory.number(blob + self.frame_complete, 2)?;
        if is_exact && address < complete {
            place.frame_bytes =
                instructions::bytes_after_prologue(compiled.entry..address, memory)?;
            place.frames.extend(method.frame(Some(0)));
            return Some(());
        }
        if is_exact && let Some(bytes) = instructions::bytes_in_epilogue(address, memory) {
            place.frame_bytes = bytes;
            place.frames.extend(method.frame(None));
            return Some(());
        }
        // A call has its record at its return address. Other instructions get the next record after them.
        let offset = address.checked_sub(compiled.code)?;
        let record = self.first_record_from(offset + u64::from(is_exact), &compiled, memory);
        place.is_return_site |= record.is_some_and(|(its_offset, _)| its_offset == offset);
        place.frames = match record {
            Some((_, scope @ 1..)) => self.inlined(scope, &compiled, methods, memory)?,
            _ => method.frame(None).into_iter().collect(),
        };
        Some(())
    }

    /// Its offset in the code, and that of its scope. The records are in the order of the former.
    fn first_record_from(
        &self,
        offset: u64,
        compiled: &Compiled,
        memory: &Memory,
    ) -> Option<(u64, u64)> {
        let count = compiled.records.end.checked_sub(compiled.records.start)? / self.record_bytes;
        let field = |index: u64, field: u64| {
            memory.number(compiled.records.start + index * self.record_bytes + field, 4)
        };
        // The first record only marks the start, with an offset of -1.
        let (mut low, mut high) = (1, count);
        while low < high {
            let middle = low.midpoint(high);
            if field(middle, self.record_offset)? < offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        (low < count).then(|| field(low, self.record_offset).zip(field(low, self.record_scope)))?
    }

    /// The frames of a scope and of those that call it.
    fn inlined(
        &self,
        mut scope: u64,
        compiled: &Compiled,
        methods: &mut Methods,
        memory: &Memory,
    ) -> Option<Vec<SourceFrame>> {
        let mut frames = Vec::new();
        for _ in 0..MAX_INLINED {
            let mut stream = Stream::new(compiled.scopes + scope, self.major, memory);
            // The last two count from 1. A position of 0 is before the first instruction.
            let (caller, method, position) =
                (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
            let method =
                memory.pointer(compiled.metadata + 8 * u64::from(method.checked_sub(1)?))?;
            frames.extend(methods.at(method, memory)?.frame(Some(position.saturating_sub(1))));
            scope = caller.into();
            if scope == 0 {
                return Some(frames);
            }
        }
        None
    }
}
