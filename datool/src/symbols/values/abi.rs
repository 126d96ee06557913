//! Where a calling convention puts each parameter.
//!
//! Unoptimised code has debug information only for the copies that its prologue makes, and the kernel has
//! none of places at all. So the parameters are dealt out to registers and the stack as a caller does.
//! One of a type that the rules here do not cover ends that: all later ones are unknown.

use super::{
    place::{At, Chain, IN_FLOAT_REGISTER, ValuePlace},
    registers::{C_ARGUMENTS, CALLERS_FRAME_BYTES, GO_ARGUMENTS, IS_X86, Register, STACK_POINTER},
    types::{Flat, Leaf, Shape, Typed},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::symbols) enum Convention {
    /// System V's on x86-64, and the AAPCS64 on arm64. Also C++'s.
    C,
    /// It is not specified, so only what has held for many releases is used.
    Rust,
    Go,
}

/// What is still free.
#[derive(Clone)]
pub(super) struct Dealer {
    registers: &'static [Register],
    float_registers: usize,
    stack_bytes: u64,
}

/// A piece that wants a register: its offset, and whether a floating-point one.
type Wish = (u64, bool);

/// One for each parameter, as far as they are known.
pub(super) fn places<T: Typed>(
    convention: Convention,
    parameters: &[T],
    result: Option<T>,
) -> Vec<ValuePlace> {
    let mut dealer = Dealer::new(convention);
    if IS_X86 && convention != Convention::Go {
        match result
            .map_or(Some(false), |result| is_returned_in_memory(convention, &Flat::of(result)))
        {
            Some(true) => drop(dealer.word()),
            Some(false) => {}
            None => return Vec::new(),
        }
    }
    let deal = |kind: &T| {
        let flat = Flat::of(*kind);
        match convention {
            Convention::C if flat.stays_in_memory => Some(dealer.pointed_to()),
            _ if flat.has_unknown_part => None,
            // Before LLVM 18, clang splits such a number between the last register and the stack, and does
            // not align it there.
            Convention::C if IS_X86 && is_wide_integer(&flat) && dealer.registers.len() < 2 => None,
            Convention::C if IS_X86 => Some(dealer.system_v(&flat)),
            Convention::C => Some(dealer.aapcs(&flat)),
            Convention::Rust => dealer.rust(&flat),
            Convention::Go => Some(dealer.go(&flat)),
        }
    };
    parameters.iter().map_while(deal).collect()
}

/// Whether the caller passes a place for the result before all parameters.
fn is_returned_in_memory<T: Typed>(convention: Convention, flat: &Flat<T>) -> Option<bool> {
    match convention {
        Convention::C if flat.stays_in_memory => Some(true),
        _ if flat.has_unknown_part => None,
        _ if is_scalar_pair(flat) && convention == Convention::Rust => Some(false),
        Convention::Rust if flat.bytes <= 8 => Some(false),
        // Two 128-bit numbers can still be a pair.
        Convention::Rust => {
            (flat.bytes > 16 && (flat.bytes > 32 || flat.alignment_bytes < 16)).then_some(true)
        }
        _ => Some(flat.bytes > 16 || flat.leaves.iter().any(is_misaligned)),
    }
}

fn is_wide_integer<T>(flat: &Flat<T>) -> bool {
    matches!(&flat.leaves[..], [only] if only.kind.bytes == 16 && matches!(only.kind.shape, Shape::Integer { .. }))
}

fn is_misaligned<T>(leaf: &Leaf<T>) -> bool {
    !leaf.is_bit_field && !leaf.offset_bytes.is_multiple_of(leaf.kind.bytes)
}

/// One or two plain members, each of which Rust passes by itself. Those of a union overlap.
fn is_scalar_pair<T>(flat: &Flat<T>) -> bool {
    let is_plain = |leaf: &Leaf<T>| !leaf.is_in_array && leaf.kind.bytes <= 8;
    let are_apart = !matches!(&flat.leaves[..], [a, b] if a.offset_bytes == b.offset_bytes);
    !flat.has_variants
        && flat.leaves.len() <= 2
        && flat.bytes <= 16
        && are_apart
        && flat.leaves.iter().all(is_plain)
}

fn wishes_of_leaves<T: Typed>(flat: &Flat<T>) -> Vec<Wish> {
    let mut wishes =
        Vec::from_iter(flat.leaves.iter().map(|leaf| (leaf.offset_bytes, leaf.kind.is_float())));
    wishes.sort_unstable();
    wishes
}

impl Dealer {
    pub(super) fn new(convention: Convention) -> Self {
        match convention {
            // On arm64, Go keeps the word at the stack pointer for the return address.
            Convention::Go if IS_X86 => {
                Self { registers: GO_ARGUMENTS, float_registers: 15, stack_bytes: 0 }
            }
            Convention::Go => Self { registers: GO_ARGUMENTS, float_registers: 16, stack_bytes: 8 },
            _ => Self { registers: C_ARGUMENTS, float_registers: 8, stack_bytes: 0 },
        }
    }

    /// How many general registers are left.
    pub(super) fn free_registers(&self) -> usize {
        self.registers.len()
    }

    /// All of them or none.
    fn in_registers(&mut self, wishes: &[Wish]) -> Option<ValuePlace> {
        let floats = wishes.iter().filter(|(_, is_float)| *is_float).count();
        let floats_left = self.float_registers.checked_sub(floats)?;
        let mut taken = self.registers.split_off(..wishes.len() - floats)?.iter();
        self.float_registers = floats_left;
        let piece = |&(offset_bytes, is_float): &Wish| {
            let register = if is_float { None } else { taken.next() };
            (
                offset_bytes,
                register.map_or(At::Nowhere(IN_FLOAT_REGISTER), |it| At::Number(Chain::of(*it))),
            )
        };
        Some(ValuePlace(wishes.iter().map(piece).collect()))
    }

    fn on_stack(&mut self, bytes: u64, alignment_bytes: u64) -> ValuePlace {
        let start = self.stack_bytes.checked_next_multiple_of(alignment_bytes).unwrap_or(u64::MAX);
        self.stack_bytes = start.saturating_add(bytes);
        ValuePlace::whole(At::Memory(
            Chain::of(STACK_POINTER).plus(CALLERS_FRAME_BYTES).plus(start as i64),
        ))
    }

    /// For an integer or a pointer.
    pub(super) fn word(&mut self) -> ValuePlace {
        self.in_registers(&[(0, false)]).unwrap_or_else(|| self.on_stack(8, 8))
    }

    /// For an object whose address is passed.
    fn pointed_to(&mut self) -> ValuePlace {
        self.word()
            .bits(0, 64)
            .map_or(ValuePlace(Vec::new()), |address| ValuePlace::whole(At::Memory(address.chain)))
    }

    /// Each eight bytes of a small object get a register: a general one, unless they hold only floats.
    fn system_v<T: Typed>(&mut self, flat: &Flat<T>) -> ValuePlace {
        let is_x87 = |leaf: &Leaf<T>| leaf.kind.name == "long double";
        let fits =
            flat.bytes <= 16 && !flat.leaves.iter().any(|leaf| is_misaligned(leaf) || is_x87(leaf));
        let wish = |start: u64| {
            let is_inside = |leaf: &&Leaf<T>| {
                let size =
                    if leaf.is_bit_field || leaf.kind.is_float() { 1 } else { leaf.kind.bytes };
                leaf.offset_bytes < start + 8 && leaf.offset_bytes.saturating_add(size) > start
            };
            let is_float = flat.leaves.iter().filter(is_inside).map(|leaf| leaf.kind.is_float());
            is_float.reduce(|all, next| all && next).map(|is_float| (start, is_float))
        };
        let wishes = Vec::from_iter([0, 8].into_iter().filter_map(wish));
        let place = if fits { self.in_registers(&wishes) } else { None };
        place.unwrap_or_else(|| self.on_stack(flat.bytes, flat.alignment_bytes.max(8)))
    }

    /// Up to four like floats get a register each. Another large object is passed by its address.
    fn aapcs<T: Typed>(&mut self, flat: &Flat<T>) -> ValuePlace {
        let mut floats = wishes_of_leaves(flat);
        floats.dedup();
        let is_like = |leaf: &Leaf<T>| {
            leaf.kind.is_float()
                && leaf.kind.bytes.checked_mul(floats.len() as u64) == Some(flat.bytes)
        };
        let alignment_bytes = flat.alignment_bytes.clamp(8, 16);
        if (1..=4).contains(&floats.len()) && flat.leaves.iter().all(is_like) {
            return self.in_registers(&floats).unwrap_or_else(|| {
                self.float_registers = 0;
                self.on_stack(flat.bytes, alignment_bytes)
            });
        }
        if flat.bytes > 16 {
            return self.pointed_to();
        }
        if alignment_bytes == 16 {
            self.registers = &self.registers[self.registers.len() % 2..];
        }
        let words = Vec::from_iter((0..flat.bytes).step_by(8).map(|start| (start, false)));
        self.in_registers(&words).unwrap_or_else(|| {
            self.registers = &[];
            self.on_stack(flat.bytes, alignment_bytes)
        })
    }

    fn rust<T: Typed>(&mut self, flat: &Flat<T>) -> Option<ValuePlace> {
        if !is_scalar_pair(flat) {
            return (flat.bytes > 16 && flat.alignment_bytes < 16).then(|| self.pointed_to());
        }
        let mut pieces = Vec::new();
        for (offset_bytes, is_float) in wishes_of_leaves(flat) {
            let ValuePlace(piece) =
                self.in_registers(&[(0, is_float)]).unwrap_or_else(|| self.on_stack(8, 8));
            pieces.extend(piece.into_iter().map(|(_, at)| (offset_bytes, at)));
        }
        Some(ValuePlace(pieces))
    }

    /// Each member gets a register, if all fit and none is in an array.
    pub(super) fn go<T: Typed>(&mut self, flat: &Flat<T>) -> ValuePlace {
        let is_plain =
            |leaf: &Leaf<T>| !leaf.is_in_array && !matches!(leaf.kind.shape, Shape::Unknown);
        let place = if flat.leaves.iter().all(is_plain) {
            self.in_registers(&wishes_of_leaves(flat))
        } else {
            None
        };
        place.unwrap_or_else(|| self.on_stack(flat.bytes, flat.alignment_bytes.min(8)))
    }
}
