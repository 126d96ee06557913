//! Where the bytes of an object are at a probe, and the loads that fetch them.

use datool_common::MAX_LOADS;

use super::{Failure, registers::Register};

pub(super) const IN_FLOAT_REGISTER: &str =
    "it is in a floating-point register, which a probe cannot read";
pub(super) const OPTIMISED_OUT: &str = "the compiler has left it out, or does not say where it is";

/// A number that the kernel side can compute.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::symbols) struct Chain {
    /// Without one it starts from zero.
    pub(super) register: Option<Register>,
    /// Each with its offset from the number so far, and its size in bytes.
    pub(super) loads: Vec<(i64, u8)>,
    pub(super) addend: i64,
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
        self.loads.push((std::mem::take(&mut self.addend), bytes));
        self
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
    /// It is their address.
    Memory(Chain),
    Nowhere(&'static str),
}

/// An object's pieces, each with the offset at which it begins, in order. Each lasts until the next.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::symbols) struct Place(pub(super) Vec<(u64, At)>);

impl Place {
    pub(super) fn whole(at: At) -> Self {
        Self(vec![(0, at)])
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
        let first =
            offset_bits % 8 + if matches!(at, At::Number(_)) { inside_bytes * 8 } else { 0 };
        let end @ 1..=64 = first.saturating_add(count) else {
            return Err(Failure::Unavailable("it is wider than 64 bits"));
        };
        let chain = match at {
            At::Number(chain) => chain.clone(),
            _ => self.address(offset_bits / 8)?.load(end.div_ceil(8) as u8),
        };
        if chain.loads.len() > MAX_LOADS || count == 0 {
            return Err(Failure::Unavailable("it is empty, or behind more than six pointers"));
        }
        Ok(Bits { chain, first: first as u32, count: count as u32 })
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
