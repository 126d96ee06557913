//! Sweeps a whole file for everything that points into some of its functions.
//!
//! One reference too many only costs room, and one too few can kill the target. So all code is decoded,
//! and all data is taken for possible pointers and jump tables.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::x86::KEPT_BY_CALLS;
use crate::{parallel::map_on_cores, symbols::elf::Elf};

/// A stretch without symbols is decoded in parts of this size.
const MAX_STRETCH_BYTES: usize = 8 << 20;
const MAX_TABLE_ENTRIES: usize = 1 << 16;

/// All lists are sorted.
#[derive(Default)]
pub(super) struct References {
    /// The targets of direct jumps and calls, each with its source. A call's is zero.
    branches: Vec<(u64, u64)>,
    /// Addresses that the data holds, as pointers or in jump tables.
    pub(super) stored: Vec<u64>,
    /// Addresses that an instruction puts into a register or memory.
    pub(super) computed: Vec<u64>,
    /// Addresses of code that an instruction reads as data.
    pub(super) read: Vec<u64>,
    /// The addresses of code that an instruction takes, and those of data from which it loads a word. Each
    /// has that instruction's own address. This list alone is not sorted.
    pub(super) takers: Vec<(u64, u64)>,
    /// What may be the start of a jump table, with the code that uses it.
    tables: Vec<(u64, Range<u64>)>,
}

impl References {
    /// `wanted` is sorted. `None` if the file cannot be read.
    pub(super) fn sweep(file: &Elf, wanted: &[Range<u64>]) -> Option<Self> {
        // Nearly all numbers are far from any code, and need no search.
        let bounds =
            wanted.first().zip(wanted.last()).map_or(0..0, |(first, last)| first.start..last.end);
        let is_wanted = |address: u64| {
            if !bounds.contains(&address) {
                return false;
            }
            let next = wanted.partition_point(|range| range.end <= address);
            wanted.get(next).is_some_and(|range| range.contains(&address))
        };
        let mut all = Self::default();
        let sweep = |stretch: &Range<u64>| Self::in_code(file, stretch, &is_wanted);
        for found in map_on_cores(&stretches(file), sweep) {
            let Self { branches, computed, read, takers, tables, .. } = found?;
            all.takers.extend(takers);
            all.branches.extend(branches);
            all.computed.extend(computed);
            all.read.extend(read);
            all.tables.extend(tables);
        }
        all.tables.sort_unstable_by_key(|(table, _)| *table);
        all.tables.dedup();
        for segment in file.segments().filter(|segment| !segment.is_empty()) {
            let length = (segment.end - segment.start).try_into().ok()?;
            let bytes = file.read_whole(file.file_offset(segment.start)?, length)?;
            all.add_stored(file, &bytes, segment.start, &is_wanted);
        }
        all.branches.sort_unstable();
        [&mut all.stored, &mut all.computed, &mut all.read]
            .into_iter()
            .for_each(|it| it.sort_unstable());
        Some(all)
    }

    pub(super) fn branches_into(&self, range: &Range<u64>) -> &[(u64, u64)] {
        let from = &self.branches[self.branches.partition_point(|(to, _)| *to < range.start)..];
        &from[..from.partition_point(|(to, _)| *to < range.end)]
    }

    fn in_code(file: &Elf, stretch: &Range<u64>, is_wanted: &impl Fn(u64) -> bool) -> Option<Self> {
        // Only a file with a fixed place can have addresses as constants.
        let has_fixed_place = file.segments().all(|segment| segment.start != 0);
        let (bytes, mut found) = (file.read(stretch.clone())?, Self::default());
        let mut held = HeldAddresses::default();
        for instruction in Decoder::with_ip(64, &bytes, stretch.start, DecoderOptions::NONE) {
            if instruction.op0_kind() == OpKind::NearBranch64 {
                let source = if instruction.is_call_near() { 0 } else { instruction.ip() };
                let branch = (instruction.near_branch_target(), source);
                found.branches.extend(is_wanted(branch.0).then_some(branch));
            }
            let is_lea = instruction.mnemonic() == Mnemonic::Lea;
            let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
                && instruction.mnemonic() != Mnemonic::Nop;
            let operand = (instruction.is_ip_rel_memory_operand() || has_fixed_place)
                .then(|| instruction.memory_displacement64())
                .filter(|_| has_operand);
            if has_operand && !is_lea {
                let through = held.used_by(&instruction);
                found.read.extend(operand.into_iter().chain(through).filter(|at| is_wanted(*at)));
            }
            if instruction.op1_kind() == OpKind::MemorySegRSI {
                found.read.extend(held.in_rsi());
            }
            let constant = (0..instruction.op_count())
                .find_map(|index| instruction.try_immediate(index).ok())
                .filter(|_| has_fixed_place);
            let computed = if is_lea { operand } else { constant };
            found.tables.extend(computed.filter(|_| is_lea).map(|table| (table, stretch.clone())));
            let computed = computed.filter(|address| is_wanted(*address));
            found.computed.extend(computed);
            let is_load =
                instruction.mnemonic() == Mnemonic::Mov && instruction.op1_kind() == OpKind::Memory;
            let slot = operand.filter(|slot| is_load && is_wanted(*slot) && !file.is_code(*slot));
            if let Some(taken) = computed.filter(|address| file.is_code(*address)).or(slot) {
                found.takers.push((taken, instruction.ip()));
            }
            held.note(&instruction, computed);
        }
        Some(found)
    }

    /// `bytes` are a segment, which starts at `start`.
    fn add_stored(
        &mut self,
        file: &Elf,
        bytes: &[u8],
        start: u64,
        is_wanted: &impl Fn(u64) -> bool,
    ) {
        let aligned = bytes.get(start.wrapping_neg() as usize % 8..).unwrap_or_default();
        let pointers = aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        self.stored.extend(pointers.filter(|pointer| is_wanted(*pointer)));

        // Position-independent code has tables of distances from the table's own start.
        let targets = |table: u64| {
            let entries = bytes.get(table.wrapping_sub(start) as usize..).unwrap_or_default();
            let distances = entries.as_chunks().0.iter().map(|entry| i32::from_le_bytes(*entry));
            distances.map(move |distance| table.wrapping_add_signed(distance.into()))
        };
        let certain: Vec<&(u64, Range<u64>)> = (self.tables.iter())
            .filter(|(table, user)| targets(*table).next().is_some_and(|to| user.contains(&to)))
            .collect();
        for (table, user) in &self.tables {
            // Nothing says how long one is, but it ends where another function's begins.
            let later = &certain[certain.partition_point(|(other, _)| other <= table)..];
            let next = later.iter().find(|(_, other)| other != user);
            let most = next.map_or(usize::MAX, |(next, _)| (next - table).div_ceil(4) as usize);
            let targets = targets(*table).take(most.min(MAX_TABLE_ENTRIES));
            let targets = targets.take_while(|target| file.is_code(*target) && target != table);
            self.stored.extend(targets.filter(|target| is_wanted(*target)));
        }
    }
}

/// The part of a sorted list that lies in this range.
pub(super) fn within<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let from = &sorted[sorted.partition_point(|address| *address < range.start)..];
    &from[..from.partition_point(|address| *address < range.end)]
}

/// All code, cut wherever a function is known to start or to end, so that decoding is in step there.
fn stretches(file: &Elf) -> Vec<Range<u64>> {
    let code = || file.segments().filter(|segment| file.is_code(segment.start));
    let symbols = file.table().symbols.iter().map(|symbol| symbol.address);
    let starts = symbols.chain(file.frames().starts());
    let mut cuts: Vec<u64> = starts
        .flat_map(|start| [start, file.extent_of(start).map_or(start, |extent| extent.end)])
        .chain(code().flat_map(|segment| [segment.start, segment.end]))
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let parts = |pair: &[u64]| {
        let (starts, end) = ((pair[0]..pair[1]).step_by(MAX_STRETCH_BYTES), pair[1]);
        starts.map(move |start| start..end.min(start.saturating_add(MAX_STRETCH_BYTES as u64)))
    };
    cuts.windows(2).filter(|pair| file.is_code(pair[0])).flat_map(parts).collect()
}

/// The addresses of wanted code that the registers hold, as far as straight reading shows.
#[derive(Default)]
struct HeldAddresses([Option<u64>; 16]);

impl HeldAddresses {
    fn index(register: Register) -> Option<usize> {
        register.is_gpr().then(|| register.full_register().number())
    }

    /// A string instruction such as `movsb` reads from the address in `rsi`.
    fn in_rsi(&self) -> Option<u64> {
        self.0[Register::RSI.number()]
    }

    fn used_by(&self, instruction: &Instruction) -> Option<u64> {
        let registers = [instruction.memory_base(), instruction.memory_index()];
        registers.into_iter().find_map(|register| self.0[Self::index(register)?])
    }

    fn note(&mut self, instruction: &Instruction, computed: Option<u64>) {
        match instruction.flow_control() {
            FlowControl::Next
                if matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test) => {}
            FlowControl::Next => {
                let moved = Self::index(instruction.op1_register())
                    .filter(|_| instruction.mnemonic() == Mnemonic::Mov)
                    .and_then(|source| self.0[source]);
                if let Some(index) = Self::index(instruction.op0_register()) {
                    self.0[index] = computed.or(moved);
                }
            }
            FlowControl::ConditionalBranch => {}
            FlowControl::Call | FlowControl::IndirectCall => {
                let before = std::mem::take(self);
                for register in KEPT_BY_CALLS {
                    self.0[register.number()] = before.0[register.number()];
                }
            }
            _ => *self = Self::default(),
        }
    }
}
