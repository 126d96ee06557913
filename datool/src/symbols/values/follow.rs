//! Walks an expression from its root, through members and pointers, to a number or a string.

use std::collections::VecDeque;

use datool_common::MAX_TEXT_BYTES;

use super::{
    Failure,
    place::{At, Bits, Chain, ValuePlace},
    reads::{NumberKind, Source},
    types::{Flat, Leaf, Member, Shape, Type, Typed},
};
use crate::{
    phrases::{did_you_mean, some_of},
    session::{Access, Cast, Expression},
};

/// Of pointers to pointers.
const MAX_DEPTH: usize = 8;
/// Of base classes and their like, in one type.
const MAX_PARTS: usize = 256;

/// Something in the target that an expression has reached.
pub(super) struct Object<T> {
    place: ValuePlace,
    offset_bits: u64,
    /// For a bit field.
    bits: Option<u64>,
    kind: Type<T>,
}

/// For the roots that have no debug information.
#[derive(Clone, Copy)]
pub(in crate::symbols) enum Untyped {}

impl Typed for Untyped {
    fn describe(self) -> Type<Self> {
        match self {}
    }
}

impl<T: Typed> Object<T> {
    pub(super) fn new(place: ValuePlace, kind: Type<T>) -> Self {
        Self { place, offset_bits: 0, bits: None, kind }
    }

    /// An integer, which may also serve as an address.
    pub(super) fn integer(place: ValuePlace, bytes: u64, is_signed: bool) -> Self {
        Self::new(place, Type::nameless(bytes, Shape::Integer { is_signed }))
    }

    pub(super) fn starting_at_bit(self, offset_bits: u64) -> Self {
        Self { offset_bits, ..self }
    }

    pub(super) fn follow(mut self, expression: &Expression) -> Result<Source, Failure> {
        for access in &expression.path {
            self = match access {
                Access::Member(name) => self.member(name)?,
                Access::Index(index) => self.element((*index).into())?,
            };
        }
        if let Shape::Reference(target) = self.kind.shape
            && expression.cast != Some(Cast::Pointer)
        {
            self = self.pointed_to(target.describe(), 0)?;
        }
        match (self.text(expression.cast == Some(Cast::Text)), expression.cast) {
            (Some(text), None | Some(Cast::Text)) => text,
            (None, Some(Cast::Text)) => Err(self.is_no("string")),
            (_, cast) => self.number(cast),
        }
    }

    fn is_no(&self, what: &str) -> Failure {
        let name = if self.kind.name.is_empty() { "its type" } else { &self.kind.name };
        let remedy = match self.member_names() {
            names if names.is_empty() => "give it another type, or take another value".into(),
            names => format!("name one of its members: {}", some_of(names, 20)),
        };
        Failure::wrong(format!("{name} is no {what}"), remedy)
    }

    fn own_bits(&self) -> Result<Bits, Failure> {
        self.place.bits(self.offset_bits, self.bits.unwrap_or(self.kind.bytes.saturating_mul(8)))
    }

    fn pointed_to(&self, kind: Type<T>, index: u64) -> Result<Self, Failure> {
        let address = self.place.bits(self.offset_bits, 64)?.chain;
        Ok(Self::new(
            ValuePlace::whole(At::Memory(address.plus(index.wrapping_mul(kind.bytes) as i64))),
            kind,
        ))
    }

    fn is_address(&self) -> bool {
        self.kind.bytes == 8 && matches!(self.kind.shape, Shape::Pointer(_) | Shape::Integer { .. })
    }

    /// Without a type, memory is taken for an array of eight-byte words.
    fn element(self, index: u64) -> Result<Self, Failure> {
        match self.kind.shape {
            Shape::Array(element) => {
                let kind = element.describe();
                let offset_bits = self
                    .offset_bits
                    .saturating_add(index.saturating_mul(kind.bytes).saturating_mul(8));
                Ok(Self { offset_bits, kind, ..self })
            }
            Shape::Pointer(Some(target)) => self.pointed_to(target.describe(), index),
            _ if self.is_address() => {
                self.pointed_to(Type::nameless(8, Shape::Integer { is_signed: true }), index)
            }
            _ => Err(self.is_no("array or pointer")),
        }
    }

    fn behind_pointers(mut self) -> Result<Self, Failure> {
        for _ in 0..MAX_DEPTH {
            let (Shape::Pointer(Some(target)) | Shape::Reference(target)) = self.kind.shape else {
                break;
            };
            self = self.pointed_to(target.describe(), 0)?;
        }
        Ok(self)
    }

    fn member(self, name: &str) -> Result<Self, Failure> {
        let mut object = self.behind_pointers()?;
        let Shape::Struct(_) = object.kind.shape else {
            return Err(Failure::wrong(
                format!("no debug information describes what has the member `{name}`"),
                "install the program's debug symbols, or take the word N at that address with [N]",
            ));
        };
        let Some((_, steps)) = members_of(&object.kind).into_iter().find(|(own, _)| own == name)
        else {
            let names = object.member_names();
            let remedy = did_you_mean(name, names.iter().map(String::as_str));
            let remedy =
                remedy.unwrap_or_else(|| format!("its members are {}", some_of(&names, 20)));
            return Err(Failure::wrong(
                format!("{} has no member `{name}`", object.kind.name),
                remedy,
            ));
        };
        for step in steps {
            object = object.behind_pointers()?.part(step)?;
        }
        Ok(object)
    }

    fn part(self, step: Step<T>) -> Result<Self, Failure> {
        let kind = step.kind.describe();
        if let Some(slot_bytes) = step.virtual_slot_bytes {
            let base = self.place.address(self.offset_bits / 8)?.virtual_base(slot_bytes);
            return Ok(Self::new(ValuePlace::whole(At::Memory(base)), kind));
        }
        let offset_bits = self.offset_bits.saturating_add(step.offset_bits);
        Ok(Self { place: self.place, offset_bits, bits: step.bits, kind })
    }

    fn member_names(&self) -> Vec<String> {
        members_of(&self.kind).into_iter().map(|(name, _)| name).collect()
    }

    /// `None` if it is no string. With `is_told`, any bytes will do.
    fn text(&self, is_told: bool) -> Option<Result<Source, Failure>> {
        let is_letter = |kind: &Type<T>| kind.is_character() || (is_told && kind.is_byte());
        let terminated = |address: Chain, most_bytes: u64| {
            let length = Bits::all_of(Chain::constant(most_bytes as i64));
            Source::Text { address, length, is_counted: false }
        };
        let pointed_to = || Ok(terminated(self.own_bits()?.chain, MAX_TEXT_BYTES as u64 + 1));
        match &self.kind.shape {
            Shape::Array(element) if is_letter(&element.describe()) => {
                // An array of one byte or none is the tail of its struct.
                let most_bytes = if self.kind.bytes <= 1 { u64::MAX } else { self.kind.bytes };
                Some(
                    self.place
                        .address(self.offset_bits / 8)
                        .map(|address| terminated(address, most_bytes)),
                )
            }
            Shape::Pointer(Some(target)) => {
                let kind = target.describe();
                match counted_parts(&kind, is_told) {
                    Some(parts) => Some(self.pointed_to(kind, 0).and_then(|it| it.counted(parts))),
                    None => (is_letter(&kind)
                        || (is_told && !matches!(kind.shape, Shape::Struct(_))))
                    .then(pointed_to),
                }
            }
            _ if self.is_address() => is_told.then(pointed_to),
            _ => counted_parts(&self.kind, is_told).map(|parts| self.counted(parts)),
        }
    }

    fn counted(&self, [address_at, length_at, length_bytes]: [u64; 3]) -> Result<Source, Failure> {
        let bits = |at: u64, bytes: u64| {
            self.place.bits(
                self.offset_bits.saturating_add(at.saturating_mul(8)),
                bytes.saturating_mul(8),
            )
        };
        let (address, length) = (bits(address_at, 8)?.chain, bits(length_at, length_bytes)?);
        Ok(Source::Text { address, length, is_counted: true })
    }

    fn number(&self, cast: Option<Cast>) -> Result<Source, Failure> {
        let own = match self.kind.shape {
            Shape::Integer { is_signed: true } => NumberKind::Signed,
            Shape::Integer { is_signed: false } => NumberKind::Unsigned,
            Shape::Bool => NumberKind::Bool,
            Shape::Float if cast.is_none() && matches!(self.kind.bytes, 4 | 8) => NumberKind::Float,
            Shape::Pointer(_) | Shape::Reference(_) => NumberKind::Pointer,
            _ => return Err(self.is_no("number or string")),
        };
        if let (Shape::Integer { is_signed }, 16, None) =
            (&self.kind.shape, self.kind.bytes, self.bits)
        {
            let half = |first_bit| self.place.bits(self.offset_bits.saturating_add(first_bit), 64);
            let is_signed = *is_signed && cast != Some(Cast::Unsigned);
            return Ok(Source::Wide { low: half(0)?, high: half(64)?, is_signed });
        }
        let mut bits = self.own_bits()?;
        if cast == Some(Cast::Int) {
            bits.count = bits.count.min(32);
        }
        let kind = match cast {
            // A narrower number keeps its own sign, as in C.
            Some(Cast::Int) if bits.count == 32 => NumberKind::Signed,
            Some(Cast::Long) if bits.count == 64 => NumberKind::Signed,
            Some(Cast::Unsigned) => NumberKind::Unsigned,
            Some(Cast::Pointer) => NumberKind::Pointer,
            _ => own,
        };
        Ok(Source::Number { bits, kind })
    }
}

/// From an object to one of its direct members.
#[derive(Clone, Copy)]
struct Step<T> {
    offset_bits: u64,
    bits: Option<u64>,
    virtual_slot_bytes: Option<i64>,
    kind: T,
}

/// Each by its name, with the steps that lead to it. Those of base classes, of nameless members and of
/// embedded fields come after the type's own.
fn members_of<T: Typed>(kind: &Type<T>) -> Vec<(String, Vec<Step<T>>)> {
    let (mut members, mut parts) = (Vec::new(), VecDeque::new());
    let mut add = |kind: &Type<T>, way: &[Step<T>], parts: &mut VecDeque<Vec<Step<T>>>| {
        let Shape::Struct(found) = &kind.shape else { return };
        for member in &found.members {
            let Member { offset_bits, bits, virtual_slot_bytes, kind, .. } = *member;
            let steps = [way, &[Step { offset_bits, bits, virtual_slot_bytes, kind }]].concat();
            if member.name.is_empty() || member.is_embedded {
                parts.push_back(steps.clone());
            }
            if !member.name.is_empty() {
                members.push((member.name.clone(), steps));
            }
        }
    };
    add(kind, &[], &mut parts);
    for _ in 0..MAX_PARTS {
        let Some(way) = parts.pop_front() else { break };
        let part = way[way.len() - 1].kind.describe();
        match part.shape {
            Shape::Pointer(Some(target)) => add(&target.describe(), &way, &mut parts),
            _ => add(&part, &way, &mut parts),
        }
    }
    members
}

/// For a string that is a pointer and a length: the offsets of the two, and the size of the length.
fn counted_parts<T: Typed>(kind: &Type<T>, is_told: bool) -> Option<[u64; 3]> {
    const STRINGS: [&str; 5] =
        ["string", "&str", "&mut str", "String", "alloc::boxed::Box<str, alloc::alloc::Global>"];
    const LENGTHS: [&str; 6] = ["len", "length", "size", "_M_len", "__size_", "iov_len"];
    let is_known = STRINGS.contains(&&*kind.name)
        || ["basic_string<char,", "basic_string_view<char,"]
            .iter()
            .any(|start| kind.name.starts_with(start));
    let members = match &kind.shape {
        Shape::GnuString => return Some([0, 8, 8]),
        Shape::Struct(it)
            if is_known && it.members.iter().any(|it| it.name == "_M_string_length") =>
        {
            return Some([0, 8, 8]);
        }
        Shape::Struct(it) if (is_known || is_told) && !it.has_variants => &it.members,
        _ => return None,
    };
    let (mut pointers, mut lengths) = (Vec::new(), Vec::new());
    for member in members {
        for Leaf { name, offset_bytes, kind, .. } in Flat::of(member.kind).leaves {
            let at = (member.offset_bits / 8).saturating_add(offset_bytes);
            let name = if name.is_empty() { &member.name } else { &name };
            match kind.shape {
                Shape::Pointer(target) if target.is_none_or(|it| it.describe().is_byte()) => {
                    pointers.push(at)
                }
                Shape::Integer { .. } if LENGTHS.contains(&&**name) => {
                    lengths.push((at, kind.bytes))
                }
                _ => {}
            }
        }
    }
    // With more, as in libc++'s strings, which of them count depends on the state.
    let (&[address_at], &[(length_at, length_bytes)]) = (&pointers[..], &lengths[..]) else {
        return None;
    };
    let is_libcxx = members.iter().any(|member| member.name == "__r_" || member.name == "__rep_");
    (!is_libcxx).then_some([address_at, length_at, length_bytes])
}
