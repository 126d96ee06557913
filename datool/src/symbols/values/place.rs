//! Where the bytes of an object are at a probe, and the loads that fetch them.

use datool_common::MAX_LOADS;

use super::{Failure, registers::Register, types::Flat};

pub(super) const IN_FLOAT_REGISTER: &str =
    "it is in a floating-point register, which a probe cannot read";
pub(super) const OPTIMISED_OUT: &str = "the compiler has left it out, or does not say where it is";

/// A number that the kernel side can compute.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::symbols) struct Chain {
    /// Without one it starts from zero.
    pub(super) register: Option<Register>,
    /// A second register, and what it is multiplied by before it is added to the first.
    pub(super) index: Option<(Register, u64)>,
    pub(super) loads: Vec<Load>,
    pub(super) addend: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Load {
    /// From the number so far.
    pub(super) offset: i64,
    pub(super) bytes: u8,
    /// What it gives is added to the number from before the previous load.
    pub(super) is_distance: bool,
}

impl Chain {
    pub(super) fn of(register: Register) -> Self {
        Self { register: Some(register), ..Self::default() }
    }

    pub(super) fn constant(addend: i64) -> Self {
        Self { addend, ..Self::default() }
    }

    pub(super) fn plus(self, bytes: i64) -> Self {
        Self { addend: self.addend.wrapping_add(bytes), ..self }
    }

    pub(super) fn load(mut self, bytes: u8) -> Self {
        let offset = std::mem::take(&mut self.addend);
        self.loads.push(Load { offset, bytes, is_distance: false });
        self
    }

    /// From a C++ object's address to that of a virtual base. The distance between them is stored so many
    /// bytes before the place that the object's first word points to.
    pub(super) fn virtual_base(self, slot_bytes: i64) -> Self {
        let addend = self.addend;
        let mut chain = self.load(8);
        chain.loads.push(Load { offset: slot_bytes.wrapping_neg(), bytes: 8, is_distance: true });
        chain.plus(addend)
    }
}

/// Some bits of a chain's number.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::symbols) struct Bits {
    pub(super) chain: Chain,
    pub(super) first: u32,
    /// From 1 to 64.
    pub(super) count: u32,
}

impl Bits {
    pub(super) fn all_of(chain: Chain) -> Self {
        Self { chain, first: 0, count: 64 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum At {
    /// The chain's number has the bytes themselves.
    Number(Chain),
    /// It has them from this one of its bytes on.
    Shifted(Chain, u8),
    /// It is their address.
    Memory(Chain),
    Nowhere(&'static str),
}

/// An object's pieces, each with the offset at which it begins, in order. Each lasts until the next.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::symbols) struct ValuePlace(pub(super) Vec<(u64, At)>);

impl ValuePlace {
    pub(super) fn whole(at: At) -> Self {
        Self(vec![(0, at)])
    }

    /// For an object that is the same in every call.
    pub(super) fn of_constant(bytes: &[u8]) -> Self {
        let word =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |word, byte| word << 8 | i64::from(*byte));
        let words = bytes.chunks(8).map(|bytes| At::Number(Chain::constant(word(bytes))));
        let mut pieces = Vec::from_iter((0..).step_by(8).zip(words));
        pieces.push((bytes.len() as u64, At::Nowhere(OPTIMISED_OUT)));
        Self(pieces)
    }

    /// Whether any of its bytes has a place.
    pub(super) fn is_known(&self) -> bool {
        self.0.iter().any(|(_, at)| *at != At::Nowhere(OPTIMISED_OUT))
    }

    fn piece(&self, offset_bytes: u64) -> Result<(&At, u64), Failure> {
        match self.0.iter().rfind(|(start, _)| *start <= offset_bytes) {
            Some((_, At::Nowhere(reason))) => Err(Failure::Unavailable(reason)),
            Some((start, at)) => Ok((at, offset_bytes - start)),
            None => Err(Failure::Unavailable(OPTIMISED_OUT)),
        }
    }

    pub(super) fn address(&self, offset_bytes: u64) -> Result<Chain, Failure> {
        match self.piece(offset_bytes)? {
            (At::Memory(chain), inside_bytes) => Ok(chain.clone().plus(inside_bytes as i64)),
            _ => Err(Failure::Unavailable("it is in registers, and so has no address")),
        }
    }

    /// It loads no byte beyond the last bit, since that may be on another page.
    pub(super) fn bits(&self, offset_bits: u64, count: u64) -> Result<Bits, Failure> {
        let (at, inside_bytes) = self.piece(offset_bits / 8)?;
        let skipped_bytes = match at {
            At::Number(_) => inside_bytes,
            At::Shifted(_, bytes) => inside_bytes.saturating_add((*bytes).into()),
            _ => 0,
        };
        let first = skipped_bytes.saturating_mul(8).saturating_add(offset_bits % 8);
        if first >= 64 {
            return Err(Failure::Unavailable(OPTIMISED_OUT));
        }
        let end @ 1..=64 = first.saturating_add(count) else {
            return Err(Failure::Unavailable("it is wider than 64 bits"));
        };
        let end_bytes = offset_bits.saturating_add(count).div_ceil(8);
        if self.0.iter().any(|(start, _)| (offset_bits / 8 + 1..end_bytes).contains(start)) {
            return Err(Failure::Unavailable("it is not in one piece"));
        }
        let chain = match at {
            At::Number(chain) | At::Shifted(chain, _) => chain.clone(),
            _ => self.address(offset_bits / 8)?.load(end.div_ceil(8) as u8),
        };
        if chain.loads.len() > MAX_LOADS || count == 0 {
            return Err(Failure::Unavailable("it is empty, or behind more than six pointers"));
        }
        Ok(Bits { chain, first: first as u32, count: count as u32 })
    }

    /// Whether the other has each part of such an object in the same place, as far as this one knows.
    pub(super) fn agrees_with<T>(&self, other: &Self, flat: &Flat<T>) -> bool {
        let words = flat.leaves.iter().flat_map(|leaf| {
            let bytes = if leaf.is_bit_field { 1 } else { leaf.kind.bytes.min(16) };
            (0..bytes).step_by(8).map(|inside| leaf.offset_bytes.saturating_add(inside))
        });
        words.map(|offset_bytes| offset_bytes.saturating_mul(8)).all(|offset_bits| {
            match self.bits(offset_bits, 8) {
                Err(Failure::Unavailable(IN_FLOAT_REGISTER)) => other.bits(offset_bits, 8).is_err(),
                // What is constant need not be passed.
                Err(_) | Ok(Bits { chain: Chain { register: None, .. }, .. }) => true,
                Ok(own) => other.bits(offset_bits, 8).is_ok_and(|others| others == own),
            }
        })
    }

    /// Those of its pieces that are in general registers.
    pub(super) fn registers(&self) -> impl Iterator<Item = (u64, Register)> {
        self.0.iter().filter_map(|(start, at)| match at {
            At::Number(chain) if *chain == Chain::of(chain.register?) => {
                Some((*start, chain.register?))
            }
            _ => None,
        })
    }
}
