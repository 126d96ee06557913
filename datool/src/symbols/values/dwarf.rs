//! A function's parameters, from DWARF.
//!
//! A probe is at the entry, so it takes the `locations` that hold there. A calling convention fills in the
//! rest, but only where the caller is sure to have kept to it, and no location disagrees.

#![expect(non_upper_case_globals, reason = "gimli has DWARF's own names")]

use gimli::{AttributeValue, constants::*};

use super::{
    abi::{self, Convention},
    dwarf_types::DwarfType,
    function::{Function, Parameter},
    go,
    locations::{Location, Locations},
    place::{At, OPTIMISED_OUT, ValuePlace},
    types::{Flat, Typed},
};
use crate::{
    event::ReturnRule,
    symbols::{code::prologue::Prologues, elf::Entry},
};

const MAX_PARAMETERS: usize = 256;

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

/// For the function that starts at `address`. `is_clone` says whether its symbol shows a rewritten copy.
pub(in crate::symbols) fn function<'a>(
    entry: Entry<'a>,
    address: u64,
    is_clone: bool,
    prologues: Option<&Prologues<'_>>,
) -> Option<Function<DwarfType<'a>>> {
    let convention = convention_of(entry);
    let entries = parameters_of(entry, convention);
    let kinds: Vec<DwarfType<'_>> =
        entries.iter().map(|it| DwarfType::of(*it)).collect::<Option<_>>()?;
    let is_rewritten = is_clone || has_other_convention(entry);
    let finder = Locations::new(
        entry,
        address,
        convention.unwrap_or(Convention::C),
        is_rewritten,
        prologues,
    );
    let locations = finder.of_all(&entries, &kinds);
    let places = match convention {
        Some(Convention::Go) => go::places(&kinds, &locations),
        Some(convention) if !is_rewritten => {
            let dealt = dealt_places(entry, convention, &kinds, &locations);
            with_dealt(locations, dealt, finder.compiler.is_gcc)
        }
        _ => locations.into_iter().map(Location::into_place).collect(),
    };
    let parameter = |((entry, kind), place): ((&Entry<'_>, _), Option<ValuePlace>)| Parameter {
        name: entry.inherited(DW_AT_name).and_then(|it| it.text(DW_AT_name)).unwrap_or_default(),
        kind,
        place: place.unwrap_or(ValuePlace::whole(At::Nowhere(OPTIMISED_OUT))),
    };
    let parameters = Some(entries.iter().zip(kinds).zip(places).map(parameter).collect());
    Some(Function { convention: convention.unwrap_or(Convention::C), parameters, is_rewritten })
}

/// By the calling convention, as far as that is known. None at all if the compiler may have departed from it.
fn dealt_places(
    function: Entry<'_>,
    convention: Convention,
    kinds: &[DwarfType<'_>],
    locations: &[Location],
) -> Vec<ValuePlace> {
    let deal = |convention| abi::places(convention, kinds, DwarfType::of(function));
    let mut dealt = deal(convention);
    // A Rust function with a plain symbol is most likely `extern "C"`, but nothing says so.
    if convention == Convention::Rust && function.inherited(DW_AT_linkage_name).is_none() {
        dealt.truncate(deal(Convention::C).iter().zip(&dealt).take_while(|(a, b)| a == b).count());
    }
    // Where it knows all the callers, a compiler can drop a parameter that is not used.
    let is_external = convention == Convention::C && function.inherited(DW_AT_external).is_some();
    let may_be_dropped = |(location, kind): (&Location, &DwarfType<'_>)| {
        matches!(location, Location::Absent) && !Flat::of(*kind).leaves.is_empty()
    };
    let may_lack_one = !is_external && locations.iter().zip(kinds).any(may_be_dropped);
    let disagrees = |((location, dealt), kind): ((&Location, &ValuePlace), &DwarfType<'_>)| {
        location.place().is_some_and(|stated| !stated.agrees_with(dealt, &Flat::of(*kind)))
    };
    let is_any_doubtful = locations.iter().any(|location| matches!(location, Location::Doubtful));
    if may_lack_one || is_any_doubtful || locations.iter().zip(&dealt).zip(kinds).any(disagrees) {
        dealt.clear();
    }
    dealt
}

/// LLVM lets a caller pass anything for a parameter, or a part of one, that the function does not use. So
/// with any compiler but gcc, a dealt place counts only for one that is known to be stored whole.
fn with_dealt(
    locations: Vec<Location>,
    dealt: Vec<ValuePlace>,
    is_of_gcc: bool,
) -> Vec<Option<ValuePlace>> {
    let mut dealt = dealt.into_iter();
    let choose = |location: Location| {
        let is_passed = match location {
            Location::InFrame(_) => true,
            Location::AtEntry(_) | Location::Later => is_of_gcc,
            Location::Doubtful | Location::Absent => false,
        };
        dealt.next().filter(|_| is_passed).or(location.into_place())
    };
    locations.into_iter().map(choose).collect()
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
    let result = DwarfType::of(function).and_then(|it| it.entry.text(DW_AT_name));
    [own, result].iter().flatten().any(|name| name.starts_with("{async_"))
}

/// Reads all that can be read of an entry, whatever it is. For the fuzzers.
#[cfg(any(test, feature = "fuzzing"))]
pub(in crate::symbols) fn try_out(entry: Entry<'_>) {
    use super::function::Subject as _;
    let _ =
        (return_rule(entry), is_async(entry), function(entry, 0, false, None).map(|it| it.usual()));
    for convention in [Convention::C, Convention::Rust, Convention::Go] {
        abi::places(convention, &[DwarfType::new(entry); 2], Some(DwarfType::new(entry)));
    }
}
