//! Looks for signs that a file moves code to other pages: the constants that it passes to the
//! functions that map memory. Flags that it computes are not seen.

use rustc_hash::FxHashMap;

use super::{
    aarch64,
    constant_call::{ARGUMENTS_WITHIN_BYTES, ConstantCall},
    decode, x86,
};
use crate::{
    parallel::on_cores,
    symbols::elf::{Arch, Elf},
};

/// The code is swept in pieces, side by side.
const PIECE_BYTES: u64 = 1 << 20;

const FUNCTIONS: [&str; 6] = ["mmap", "mmap64", "mprotect", "pkey_mprotect", "mremap", "madvise"];

const MAPPERS: [&str; 6] = ["mmap", "mmap64", "mprotect", "pkey_mprotect", "shmat", "syscall"];

#[derive(Clone, Copy, Default)]
pub(in crate::symbols) struct Remapping {
    makes_code: bool,
    replaces_pages: bool,
    wants_huge_pages: bool,
    /// The file moves filled pages over others with `mremap`, which has few other uses.
    swaps_pages: bool,
}

impl Remapping {
    pub(in crate::symbols) fn of(elf: &Elf) -> Self {
        let names = targets(elf, &FUNCTIONS);
        let mut signs = Self { makes_code: elf.has_writable_code(), ..Self::default() };
        let has = |wanted: &str| names.values().any(|name| name.starts_with(wanted));
        let can_protect = has("mprotect") || has("pkey_mprotect");
        if !has("mmap") && !has("mremap") && !can_protect {
            return signs;
        }
        for (name, call) in calls_of(elf, &names) {
            if !is_in_libc(elf, call.address) {
                signs.add(name, call.arguments.map(|constant| constant.unwrap_or(0) as i32));
            }
        }
        signs.swaps_pages &= can_protect || signs.makes_code;
        signs
    }

    /// Whether the file could make executable memory at all. That takes no sweep.
    pub(in crate::symbols) fn is_possible_in(elf: &Elf) -> bool {
        let imports = |name: &&str| elf.dynamic.imports.contains(*name);
        (elf.is_program && elf.dynamic.needed.is_empty())
            || elf.has_writable_code()
            || MAPPERS.iter().any(imports)
    }

    fn add(&mut self, function: &str, [third, fourth]: [i32; 2]) {
        match function {
            "madvise" => self.wants_huge_pages |= third == libc::MADV_HUGEPAGE,
            "mremap" => self.swaps_pages |= fourth & libc::MREMAP_FIXED != 0,
            "mprotect" | "pkey_mprotect" => self.makes_code |= third & libc::PROT_EXEC != 0,
            _ => {
                self.makes_code |= third & libc::PROT_EXEC != 0;
                self.replaces_pages |= fourth & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0;
                self.wants_huge_pages |= fourth & libc::MAP_HUGETLB != 0;
            }
        }
    }

    pub(in crate::symbols) fn makes_code(self) -> bool {
        self.makes_code
    }

    pub(in crate::symbols) fn may_move_own_code(self) -> bool {
        self.swaps_pages || (self.makes_code && (self.replaces_pages || self.wants_huge_pages))
    }

    /// Many libraries generate code, so it takes every sign to suspect one of more.
    pub(in crate::symbols) fn may_move_others_code(self) -> bool {
        self.makes_code && (self.swaps_pages || (self.replaces_pages && self.wants_huge_pages))
    }
}

/// The calls and jumps that go to or through an address in `targets`, each with that address's value.
pub(super) fn calls_of<T: Copy + Send + Sync>(
    elf: &Elf,
    targets: &FxHashMap<u64, T>,
) -> Vec<(T, ConstantCall)> {
    let sweep = |start: u64| {
        // A piece reaches into the next, so that no call is cut off from its arguments.
        let end =
            elf.text.end.min(start.saturating_add(PIECE_BYTES + ARGUMENTS_WITHIN_BYTES as u64));
        let bytes = elf.read(start..end).unwrap_or_default();
        let mut calls = Vec::new();
        let mut visit = |call: ConstantCall| {
            if let Some(value) = targets.get(&call.target) {
                calls.push((*value, call));
            }
        };
        match elf.arch {
            Arch::X86_64 => {
                x86::constant_calls(&bytes, start, |to| targets.contains_key(&to), &mut visit)
            }
            Arch::Aarch64 => aarch64::constant_calls(&bytes, start, &mut visit),
        }
        calls
    };
    // A damaged header can claim any amount of code.
    let starts = elf
        .text
        .clone()
        .step_by(PIECE_BYTES as usize)
        .take_while(|&start| elf.read(start..start + 1).is_some());
    on_cores(starts.collect(), sweep).into_iter().flatten().collect()
}

/// Every address through which the file can call one of the functions.
pub(super) fn targets<'a>(elf: &Elf, functions: &[&'a str]) -> FxHashMap<u64, &'a str> {
    let is_static = elf.dynamic.needed.is_empty();
    if !is_static && !functions.iter().any(|name| elf.dynamic.imports.contains(*name)) {
        return FxHashMap::default();
    }
    let mut targets: FxHashMap<u64, &str> = elf.slots_of(functions).into_iter().collect();
    for stubs in &elf.stubs {
        // A stub is the instructions after the last use of another slot, up to the use of its own.
        let mut starts = Vec::new();
        for instruction in decode(elf, stubs.clone()).unwrap_or_default() {
            starts.push(instruction.address);
            if let Some(slot) = instruction.reference {
                if let Some(name) = targets.get(&slot).copied() {
                    for &start in &starts {
                        targets.insert(start, name);
                    }
                }
                starts.clear();
            }
        }
    }
    if is_static {
        for symbol in &elf.table().symbols {
            if let Some(name) = functions.iter().find(|name| **name == symbol.symbol) {
                targets.insert(symbol.address, *name);
            }
        }
    }
    targets
}

/// In a static program the C library maps stacks and libraries, in functions with reserved names.
pub(super) fn is_in_libc(elf: &Elf, address: u64) -> bool {
    let is_static = elf.dynamic.needed.is_empty();
    is_static
        && elf.table().function_at(address).is_some_and(|function| function.name().starts_with('_'))
}
