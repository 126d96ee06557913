//! A function's parameters and their types, from DWARF.
//!
//! A probe is at the entry, and DWARF often describes only what holds after the prologue. So a location
//! is believed only if it is a register that carries arguments, or in the caller's frame. The calling
//! convention fills in the rest, but only where nothing suggests that the optimiser has departed from it.

#![expect(non_upper_case_globals, reason = "gimli has DWARF's own names")]

use gimli::{AttributeValue, Operation, Reader as _, constants::*};

use super::{
    abi::{self, Convention},
    function::{Function, Parameter},
    place::{At, Chain, IN_FLOAT_REGISTER, OPTIMISED_OUT, Place},
    registers::{self, C_ARGUMENTS, CALLERS_FRAME_BYTES, IS_X86, STACK_POINTER},
    types::{Member, Shape, Struct, Type, Typed},
};
use crate::{event::ReturnRule, symbols::elf::Entry};

/// Of typedefs and qualifiers in a row, and of arrays of arrays.
const MAX_DEPTH: usize = 32;
const MAX_PARAMETERS: usize = 256;

/// An entry for a type, with how many arrays or such are around it, since one can be made to contain itself.
#[derive(Clone, Copy)]
pub(in crate::symbols) struct DwarfType<'a>(Entry<'a>, usize);

impl Typed for DwarfType<'_> {
    fn describe(self) -> Type<Self> {
        let (mut entry, mut name) = (self.0, None);
        for _ in 0..MAX_DEPTH {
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
                found.name = entry.text(DW_AT_name).or(name).unwrap_or_default();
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
    fn of(owner: Entry<'a>) -> Option<Self> {
        Some(Self(owner.inherited(DW_AT_type)?.referred(DW_AT_type)?, 0))
    }

    fn plain(self, entry: Entry<'a>) -> Type<Self> {
        let inner = entry
            .referred(DW_AT_type)
            .map(|inner| Self(inner, self.1 + 1))
            .filter(|_| self.1 < MAX_DEPTH);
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
                match entry.children()[..] {
                    [range] => (
                        count(range).unwrap_or(0).saturating_mul(element.describe().bytes),
                        Shape::Array(element),
                    ),
                    _ => (bytes, Shape::Unknown),
                }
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
    let name = declared.text(DW_AT_name).unwrap_or_default();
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

/// `None` for all that is not at a fixed place in each object.
fn member<'a>(entry: Entry<'a>, owner: Entry<'a>) -> Option<Member<DwarfType<'a>>> {
    if !matches!(entry.tag(), DW_TAG_member | DW_TAG_inheritance)
        || entry.has_flag(DW_AT_declaration)
    {
        return None;
    }
    let (kind, bits) = (DwarfType::of(entry)?, entry.number(DW_AT_bit_size));
    let start_bits = match entry.attribute(DW_AT_data_member_location) {
        Some(AttributeValue::Exprloc(expression)) => {
            match expression.operations(owner.encoding()).next() {
                Ok(Some(Operation::PlusConstant { value })) => value,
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
    let name = entry.text(DW_AT_name).unwrap_or_default();
    Some(Member { name, offset_bits: start_bits.wrapping_add(inside_bits), bits, kind })
}

fn convention_of(function: Entry<'_>) -> Option<Convention> {
    const C_LANGUAGES: [u16; 13] =
        [0x1, 0x2, 0xc, 0x1d, 0x2c, 0x3e, 0x4, 0x19, 0x1a, 0x21, 0x2a, 0x2b, 0x3a];
    let AttributeValue::Language(language) = function.unit_root()?.attribute(DW_AT_language)?
    else {
        return None;
    };
    match language {
        DW_LANG_Go => Some(Convention::Go),
        DW_LANG_Rust => Some(Convention::Rust),
        _ => C_LANGUAGES.contains(&language.0).then_some(Convention::C),
    }
}

/// LLVM marks the functions whose parameters or result it has dropped.
fn has_other_convention(function: Entry<'_>) -> bool {
    let stated = function
        .inherited(DW_AT_calling_convention)
        .and_then(|it| it.attribute(DW_AT_calling_convention));
    stated.is_some_and(|it| it != AttributeValue::CallingConvention(DW_CC_normal))
}

fn formal_parameters(function: Entry<'_>) -> Vec<Entry<'_>> {
    let unpacked = function.children().into_iter().flat_map(|child| match child.tag() {
        DW_TAG_GNU_formal_parameter_pack => child.children(),
        _ => vec![child],
    });
    unpacked.filter(|child| child.tag() == DW_TAG_formal_parameter).take(MAX_PARAMETERS).collect()
}

/// Go lists the results among the parameters.
fn is_result(parameter: &Entry<'_>) -> bool {
    parameter
        .inherited(DW_AT_variable_parameter)
        .is_some_and(|it| it.has_flag(DW_AT_variable_parameter))
}

/// In the source's order. A function that is also inlined has that in its abstract entry, and in its own
/// entry only those parameters that are left.
fn parameters_of(function: Entry<'_>, convention: Option<Convention>) -> Vec<Entry<'_>> {
    let own = formal_parameters(function);
    let origin =
        function.referred(DW_AT_abstract_origin).filter(|_| convention != Some(Convention::Go));
    let Some(origin) = origin else { return own.into_iter().filter(|it| !is_result(it)).collect() };
    let instance = |listed| {
        let found = own.iter().find(|it| it.referred(DW_AT_abstract_origin) == Some(listed));
        // Only some variants of a constructor have its hidden parameters.
        let is_hidden = listed.has_flag(DW_AT_artificial)
            && listed.text(DW_AT_name).is_some_and(|it| it != "this");
        found.copied().or((!is_hidden).then_some(listed))
    };
    formal_parameters(origin).into_iter().filter_map(instance).collect()
}

/// `None` unless DWARF says something that holds at the entry.
fn stated_place(function: Entry<'_>, parameter: Entry<'_>, address: u64) -> Option<Place> {
    if let Some(constant) = parameter.number(DW_AT_const_value) {
        return Some(Place::whole(At::Number(Chain::constant(constant.cast_signed()))));
    }
    let base = function.attribute(DW_AT_frame_base).and_then(|it| it.exprloc_value());
    let is_base_fixed = base
        .is_some_and(|it| it.0.to_slice().is_ok_and(|bytes| *bytes == [DW_OP_call_frame_cfa.0]));
    let argument = |register| {
        registers::of_dwarf(register).filter(|it| C_ARGUMENTS.contains(it)).map(Chain::of)
    };
    let first_float = if IS_X86 { gimli::X86_64::XMM0 } else { gimli::AArch64::V0 }.0;
    let mut operations = parameter.location_at(address)?.operations(parameter.encoding());
    let (mut pieces, mut at, mut offset_bytes) = (Vec::new(), None, 0_u64);
    while let Some(operation) = operations.next().ok()? {
        at = Some(match (operation, at.take()) {
            (Operation::Piece { size_in_bits, bit_offset: None }, at) => {
                pieces.push((offset_bytes, at.unwrap_or(At::Nowhere(OPTIMISED_OUT))));
                offset_bytes = offset_bytes.checked_add(size_in_bits / 8)?;
                continue;
            }
            (Operation::Register { register }, None)
                if (first_float..first_float + 8).contains(&register.0) =>
            {
                At::Nowhere(IN_FLOAT_REGISTER)
            }
            (Operation::Register { register }, None) => At::Number(argument(register)?),
            (Operation::RegisterOffset { register, offset, .. }, None) => {
                At::Memory(argument(register)?.plus(offset))
            }
            (Operation::FrameOffset { offset: offset @ 0.. }, None) if is_base_fixed => {
                At::Memory(Chain::of(STACK_POINTER).plus(CALLERS_FRAME_BYTES).plus(offset))
            }
            (Operation::Deref { size: 8, .. }, Some(At::Memory(chain))) => {
                At::Memory(chain.load(8))
            }
            _ => return None,
        });
    }
    pieces.push((offset_bytes, at.unwrap_or(At::Nowhere(OPTIMISED_OUT))));
    pieces.iter().any(|(_, at)| *at != At::Nowhere(OPTIMISED_OUT)).then_some(Place(pieces))
}

fn agree(stated: &Place, dealt: &Place) -> bool {
    let first_byte =
        |place: &Place, offset_bytes: u64| place.bits(offset_bytes.saturating_mul(8), 8).ok();
    stated.0.iter().all(|(start, at)| match at {
        At::Number(Chain { register: None, .. }) | At::Nowhere(OPTIMISED_OUT) => true,
        _ => first_byte(stated, *start) == first_byte(dealt, *start),
    })
}

/// For the function that starts at `address`. `is_clone` says whether its symbol shows a rewritten copy.
pub(in crate::symbols) fn function(
    entry: Entry<'_>,
    address: u64,
    is_clone: bool,
) -> Option<Function<DwarfType<'_>>> {
    let convention = convention_of(entry);
    let entries = parameters_of(entry, convention);
    let kinds: Vec<DwarfType<'_>> =
        entries.iter().map(|it| DwarfType::of(*it)).collect::<Option<_>>()?;
    let name = |it: &Entry<'_>| {
        it.inherited(DW_AT_name).and_then(|it| it.text(DW_AT_name)).unwrap_or_default()
    };
    // Go keeps to its convention, and has room in the caller's frame that is empty at the entry.
    let is_go = convention == Some(Convention::Go);
    let stated = Vec::from_iter(
        entries.iter().map(|it| stated_place(entry, *it, address).filter(|_| !is_go)),
    );
    let is_rewritten = is_clone || has_other_convention(entry);
    let deal = |convention| abi::places(convention, &kinds, DwarfType::of(entry));
    let mut dealt = convention.map(deal).unwrap_or_default();
    // A Rust function with a plain symbol is most likely `extern "C"`, but nothing says so.
    if convention == Some(Convention::Rust) && entry.inherited(DW_AT_linkage_name).is_none() {
        dealt.truncate(deal(Convention::C).iter().zip(&dealt).take_while(|(a, b)| a == b).count());
    }
    let may_lack_one = |(it, kind): (&Entry<'_>, &DwarfType<'_>)| {
        it.attribute(DW_AT_location).is_none() && kind.describe().bytes > 0
    };
    let is_external =
        convention == Some(Convention::C) && entry.inherited(DW_AT_external).is_some();
    let hides_dictionary = is_go
        && name(&entry).ends_with(']') != entries.iter().any(|it| name(it) == ".dict")
        && name(&entry).contains("[go.shape");
    if is_rewritten
        || hides_dictionary
        || (!is_go && !is_external && entries.iter().zip(&kinds).any(may_lack_one))
        || stated
            .iter()
            .zip(&dealt)
            .any(|(stated, dealt)| stated.as_ref().is_some_and(|it| !agree(it, dealt)))
    {
        dealt.clear();
    }
    let mut dealt = dealt.into_iter();
    let parameter = |((entry, kind), stated): ((&Entry<'_>, _), Option<Place>)| {
        // LLVM lets callers pass anything for a parameter that is not used, and gives it no location.
        let is_passed = is_go || entry.attribute(DW_AT_location).is_some();
        let place = dealt.next().filter(|_| is_passed).or(stated);
        let place = place.unwrap_or(Place::whole(At::Nowhere(OPTIMISED_OUT)));
        Parameter { name: name(entry), kind, place }
    };
    let parameters = Some(entries.iter().zip(kinds).zip(stated).map(parameter).collect());
    Some(Function { convention: convention.unwrap_or(Convention::C), parameters, is_rewritten })
}

/// `None` if the result's register may hold anything.
pub(in crate::symbols) fn return_rule(function: Entry<'_>) -> Option<ReturnRule> {
    let result = match convention_of(function).filter(|_| !has_other_convention(function))? {
        Convention::Go => {
            match Vec::from_iter(formal_parameters(function).into_iter().filter(is_result))[..] {
                [only] => DwarfType::of(only),
                _ => None,
            }
        }
        _ => DwarfType::of(function),
    };
    Some(result.map_or(ReturnRule::Void, |it| it.describe().return_rule()))
}

/// Whether it polls an `async fn` or an `async` block of Rust's, or only makes one.
pub(in crate::symbols) fn is_async(function: Entry<'_>) -> bool {
    let own = function.inherited(DW_AT_name).and_then(|it| it.text(DW_AT_name));
    let result = DwarfType::of(function).and_then(|it| it.0.text(DW_AT_name));
    [own, result].iter().flatten().any(|name| name.starts_with("{async_"))
}

/// Reads all that can be read of an entry, whatever it is. For the fuzzers.
#[cfg(any(test, feature = "fuzzing"))]
pub(in crate::symbols) fn try_out(entry: Entry<'_>) {
    use super::function::Subject as _;
    let _ = (return_rule(entry), is_async(entry), function(entry, 0, false).map(|it| it.usual()));
    for convention in [Convention::C, Convention::Rust, Convention::Go] {
        abi::places(convention, &[DwarfType(entry, 0); 2], Some(DwarfType(entry, 0)));
    }
}
