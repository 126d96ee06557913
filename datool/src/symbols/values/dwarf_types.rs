//! Types, from DWARF.

#![expect(non_upper_case_globals, reason = "gimli has DWARF's own names")]

use gimli::{AttributeValue, DwAt, Operation, constants::*};

use super::types::{Member, Shape, Struct, Type, Typed};
use crate::symbols::elf::Entry;

/// Of typedefs and qualifiers in a row, and of arrays of arrays.
const MAX_DEPTH: usize = 32;

const GO_EMBEDDED_FIELD: DwAt = DwAt(0x2903);

#[derive(Clone, Copy)]
pub(in crate::symbols) struct DwarfType<'a> {
    pub(super) entry: Entry<'a>,
    /// How many arrays or such are around it, since one can be made to contain itself.
    depth: usize,
    /// For a row of an array with several dimensions: how many of those are used up.
    dimension: usize,
}

impl Typed for DwarfType<'_> {
    fn describe(self) -> Type<Self> {
        let (mut entry, mut name) = (self.entry, None);
        for _ in 0..MAX_DEPTH {
            // Under `-fdebug-types-section` this only stands for a type in a unit of its own.
            entry = entry.referred(DW_AT_signature).unwrap_or(entry);
            let is_alias = matches!(
                entry.tag(),
                DW_TAG_typedef
                    | DW_TAG_const_type
                    | DW_TAG_volatile_type
                    | DW_TAG_restrict_type
                    | DW_TAG_atomic_type
            );
            if !is_alias {
                let mut found = self.plain(entry);
                let own_name = entry.inherited(DW_AT_name).and_then(|it| it.text(DW_AT_name));
                found.name = own_name.or(name).unwrap_or_default();
                return found;
            }
            name = entry.text(DW_AT_name).or(name);
            match entry.referred(DW_AT_type) {
                Some(inner) => entry = inner,
                None if entry.attribute(DW_AT_type).is_none() => {
                    return Type::nameless(0, Shape::Void);
                }
                None => break,
            }
        }
        Type::nameless(0, Shape::Unknown)
    }
}

impl<'a> DwarfType<'a> {
    pub(super) fn new(entry: Entry<'a>) -> Self {
        Self { entry, depth: 0, dimension: 0 }
    }

    pub(super) fn of(owner: Entry<'a>) -> Option<Self> {
        owner.inherited(DW_AT_type)?.referred(DW_AT_type).map(Self::new)
    }

    fn plain(self, entry: Entry<'a>) -> Type<Self> {
        let inner = entry
            .referred(DW_AT_type)
            .map(|inner| Self { depth: self.depth + 1, ..Self::new(inner) })
            .filter(|_| self.depth < MAX_DEPTH);
        let bytes = entry.number(DW_AT_byte_size).unwrap_or(0);
        let (bytes, shape) = match (entry.tag(), inner) {
            (DW_TAG_base_type, _) => (bytes, base_shape(entry)),
            (DW_TAG_enumeration_type, Some(inner)) => return inner.describe(),
            (DW_TAG_enumeration_type, None) => (bytes, Shape::Integer { is_signed: true }),
            (DW_TAG_pointer_type, _) => (8, Shape::Pointer(Self::of(entry))),
            // Go's functions, and C++'s `nullptr_t`.
            (DW_TAG_subroutine_type | DW_TAG_unspecified_type, _) if bytes == 8 => {
                (8, Shape::Pointer(None))
            }
            (DW_TAG_reference_type | DW_TAG_rvalue_reference_type, Some(inner)) => {
                (8, Shape::Reference(inner))
            }
            (DW_TAG_array_type, Some(element)) if !entry.has_flag(DW_AT_GNU_vector) => {
                let count = |range: Entry<'_>| {
                    range
                        .number(DW_AT_count)
                        .or(range.number(DW_AT_upper_bound).map(|it| it.wrapping_add(1)))
                };
                let (range, element) = match entry.children().get(self.dimension..) {
                    Some(&[last]) => (last, element),
                    Some(&[range, ..]) => {
                        (range, Self { entry, dimension: self.dimension + 1, ..element })
                    }
                    _ => return Type::nameless(bytes, Shape::Unknown),
                };
                let element_bytes = element.describe().bytes;
                (count(range).unwrap_or(0).saturating_mul(element_bytes), Shape::Array(element))
            }
            (DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type, _) => {
                return structure(entry);
            }
            _ => (bytes, Shape::Unknown),
        };
        Type::nameless(bytes, shape)
    }
}

fn base_shape<T>(entry: Entry<'_>) -> Shape<T> {
    match entry.attribute(DW_AT_encoding) {
        Some(AttributeValue::Encoding(DW_ATE_signed | DW_ATE_signed_char)) => {
            Shape::Integer { is_signed: true }
        }
        Some(AttributeValue::Encoding(DW_ATE_unsigned | DW_ATE_unsigned_char | DW_ATE_UTF)) => {
            Shape::Integer { is_signed: false }
        }
        Some(AttributeValue::Encoding(DW_ATE_boolean)) => Shape::Bool,
        Some(AttributeValue::Encoding(DW_ATE_float)) => Shape::Float,
        _ => Shape::Unknown,
    }
}

fn structure<'a>(declared: Entry<'a>) -> Type<DwarfType<'a>> {
    let name =
        declared.inherited(DW_AT_name).and_then(|it| it.text(DW_AT_name)).unwrap_or_default();
    let entry = match declared.has_flag(DW_AT_declaration) {
        false => declared,
        true if name.starts_with("basic_string<char,")
            && declared.scope().ends_with("__cxx11::") =>
        {
            return Type::nameless(32, Shape::GnuString);
        }
        true => match declared.definition() {
            Some(definition) => definition,
            None => return Type::nameless(0, Shape::Unknown),
        },
    };
    let children = entry.children();
    let stays_in_memory = match entry.attribute(DW_AT_calling_convention) {
        Some(AttributeValue::CallingConvention(convention)) => {
            convention == DW_CC_pass_by_reference
        }
        _ => must_stay_in_memory(entry, &children, &name),
    };
    let has_variants = children.iter().any(|child| child.tag() == DW_TAG_variant_part);
    let members = children.into_iter().filter_map(|child| member(child, entry)).collect();
    Type {
        alignment_bytes: entry.number(DW_AT_alignment).unwrap_or(0),
        ..Type::nameless(
            entry.number(DW_AT_byte_size).unwrap_or(0),
            Shape::Struct(Struct { members, stays_in_memory, has_variants }),
        )
    }
}

/// gcc does not say how a class is passed: it goes by its virtual parts, its destructor and its copies.
fn must_stay_in_memory(class: Entry<'_>, children: &[Entry<'_>], class_name: &str) -> bool {
    let takes_its_like = |parameter: &Entry<'_>| {
        let reference = parameter.referred(DW_AT_type);
        let target = reference
            .filter(|it| matches!(it.tag(), DW_TAG_reference_type | DW_TAG_rvalue_reference_type));
        let chain = std::iter::successors(target, |outer| outer.referred(DW_AT_type));
        chain.take(4).any(|it| it == class)
    };
    let methods = || children.iter().filter(|child| child.tag() == DW_TAG_subprogram);
    let copies = Vec::from_iter(methods().filter(|method| {
        method.text(DW_AT_name).as_deref() == class_name.split('<').next()
            && matches!(&method.children()[..], [_, only] if takes_its_like(only))
    }));
    let destructors =
        methods().filter(|it| it.text(DW_AT_name).is_some_and(|name| name.starts_with('~')));
    let runs_code = |method: &Entry<'_>| {
        !method.has_flag(DW_AT_deleted)
            && method.number(DW_AT_defaulted) != Some(DW_DEFAULTED_in_class.0.into())
    };
    children.iter().any(|child| child.attribute(DW_AT_virtuality).is_some())
        || destructors.chain(copies.iter().copied()).any(runs_code)
        || (!copies.is_empty() && copies.iter().all(|copy| copy.has_flag(DW_AT_deleted)))
}

/// `None` for all that is not a part of each object.
fn member<'a>(entry: Entry<'a>, owner: Entry<'a>) -> Option<Member<DwarfType<'a>>> {
    if !matches!(entry.tag(), DW_TAG_member | DW_TAG_inheritance)
        || entry.has_flag(DW_AT_declaration)
    {
        return None;
    }
    let (kind, bits) = (DwarfType::of(entry)?, entry.number(DW_AT_bit_size));
    let mut virtual_slot_bytes = None;
    let start_bits = match entry.attribute(DW_AT_data_member_location) {
        Some(AttributeValue::Exprloc(expression)) => {
            use Operation::{Deref, Minus, Pick, Plus, PlusConstant, UnsignedConstant};
            let mut operations = expression.operations(owner.encoding());
            match Vec::from_iter(std::iter::from_fn(|| operations.next().ok()?).take(7))[..] {
                [PlusConstant { value }] => value,
                [
                    Pick { index: 0 },
                    Deref { .. },
                    UnsignedConstant { value },
                    Minus,
                    Deref { .. },
                    Plus,
                ] => {
                    virtual_slot_bytes = Some(value.cast_signed());
                    0
                }
                _ => return None,
            }
        }
        location => location.map_or(Some(0), |it| it.udata_value())?,
    }
    .checked_mul(8)?;
    let inside_bits = match entry.number(DW_AT_bit_offset) {
        // The older form counts from the top of the storage unit.
        Some(above) => {
            entry.number(DW_AT_byte_size)?.checked_mul(8)?.wrapping_sub(above).wrapping_sub(bits?)
        }
        None => entry.number(DW_AT_data_bit_offset).unwrap_or(0),
    };
    Some(Member {
        name: entry.text(DW_AT_name).unwrap_or_default(),
        offset_bits: start_bits.wrapping_add(inside_bits),
        bits,
        kind,
        is_embedded: entry.has_flag(GO_EMBEDDED_FIELD),
        virtual_slot_bytes,
    })
}
