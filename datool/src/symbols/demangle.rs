//! The names under which a symbol is found and shown.

use cpp_demangle::DemangleOptions;

/// What compilers append to the copies and pieces that they make of a function.
const CLONE_MARKS: [&str; 8] =
    [".isra", ".constprop", ".part", ".cold", ".lto_priv", ".llvm.", ".localalias", ".__uniq."];

/// The symbol of the function that this one is a copy or a piece of.
pub(super) fn base_symbol(symbol: &str) -> &str {
    let is_mark_at = |at: usize| {
        CLONE_MARKS.iter().filter_map(|mark| symbol[at..].strip_prefix(mark)).any(|rest| {
            rest.is_empty() || rest.starts_with(|next: char| next == '.' || next.is_ascii_digit())
        })
    };
    let mut dots = memchr::memchr_iter(b'.', symbol.as_bytes());
    dots.find(|at| is_mark_at(*at)).map_or(symbol, |at| &symbol[..at])
}

/// Unlikely paths, moved out of their function. Reached by a jump, so not a function at all.
pub(super) fn is_cold(symbol: &str) -> bool {
    symbol[base_symbol(symbol).len()..].contains(".cold")
}

/// The body of a function whose first lines were inlined into its callers.
pub(super) fn is_part(symbol: &str) -> bool {
    symbol[base_symbol(symbol).len()..].contains(".part")
}

/// A copy of a function that may take other parameters, or return nothing.
pub(super) fn is_rewritten(symbol: &str) -> bool {
    let suffix = &symbol[base_symbol(symbol).len()..];
    [".isra", ".constprop", ".part"].iter().any(|mark| suffix.contains(mark))
        || symbol.contains(".argprom")
        || symbol.contains(".argelim")
}

/// Demangled, without parameters, hash or clone marks.
pub(crate) fn display_name(symbol: &str) -> String {
    let base = base_symbol(symbol);
    if let Some(rust) = rust_name(base) {
        let Some(path) = base.strip_prefix("_R") else { return rust };
        return in_legacy_style(&rust, is_default_method(path));
    }
    if let Some((coroutine, part)) = coroutine_part(base) {
        return format!("{} [{part}]", display_name(coroutine));
    }
    demangle_cpp(base, &DemangleOptions::new().no_params().no_return_type())
        .unwrap_or_else(|| base.into())
}

/// Another name that a pattern may find the symbol by: a Rust function's with all its types, or
/// that of the coroutine that it is a part of.
pub(super) fn other_name(symbol: &str) -> Option<String> {
    let base = base_symbol(symbol);
    match coroutine_part(base) {
        Some((coroutine, _)) => Some(display_name(coroutine)),
        None => base.starts_with("_R").then(|| rust_name(base))?,
    }
}

/// A C++ coroutine is several functions. Calling it runs only the first, which has the plain name.
fn coroutine_part(symbol: &str) -> Option<(&str, &'static str)> {
    let dot = memchr::memrchr(b'.', symbol.as_bytes()).filter(|_| symbol.starts_with("_Z"))?;
    let coroutine = &symbol[..dot];
    match &symbol[dot + 1..] {
        "actor" | "resume" => Some((coroutine, "resume")),
        "destroy" | "cleanup" => Some((coroutine, "destroy")),
        _ => None,
    }
}

fn rust_name(symbol: &str) -> Option<String> {
    let demangled = is_rust(symbol).then(|| rustc_demangle::try_demangle(symbol))?;
    Some(format!("{:#}", demangled.ok()?))
}

/// Rust's newer mangling gives `<shop::Cart>::add::<u32>`, where the older one has what people
/// write: `shop::Cart::add`. A trait's method keeps its brackets in both, unless it is the trait's own.
fn in_legacy_style(name: &str, is_default_method: bool) -> String {
    let (mut plain, mut rest) = (String::new(), name);
    if let Some((own_type, after)) = split_brackets(name) {
        let path = own_type.split('<').next().unwrap_or_default();
        let is_path = path.contains("::")
            && path.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | ':'));
        let is_inherent =
            split_brackets(&own_type[path.len()..]).is_none_or(|(_, end)| end.is_empty());
        plain = match own_type.rsplit_once(" as ").filter(|_| is_default_method) {
            Some((_, of_trait)) => of_trait.split('<').next().unwrap_or_default().into(),
            None if is_path && is_inherent => own_type.into(),
            None => format!("<{own_type}>"),
        };
        rest = after;
    }
    while let Some(at) = rest.find("::<")
        && let Some((_, after)) = split_brackets(&rest[at + 2..])
    {
        plain += &rest[..at];
        rest = after;
    }
    plain + rest
}

/// Whether the path's root, behind the marks for generics and nested names, is a trait's definition.
fn is_default_method(mut path: &str) -> bool {
    while let Some(rest) = path.strip_prefix('I').or_else(|| path.strip_prefix('N')?.get(1..)) {
        path = rest;
    }
    path.starts_with('Y')
}

/// For text that starts with `<`: what is inside that bracket, and what follows its end.
fn split_brackets(text: &str) -> Option<(&str, &str)> {
    let (inside, mut depth) = (text.strip_prefix('<')?, 1);
    let (end, _) = inside.match_indices(['<', '>']).find(|(at, bracket)| {
        match *bracket {
            "<" => depth += 1,
            _ if inside[..*at].ends_with('-') => {}
            _ => depth -= 1,
        }
        depth == 0
    })?;
    Some((&inside[..end], &inside[end + 1..]))
}

/// A C++ function's name with its parameters, which tells overloads apart.
pub(super) fn signature(symbol: &str) -> Option<String> {
    demangle_cpp(base_symbol(symbol), &DemangleOptions::new().no_return_type())
}

/// Rust's older mangling is C++'s with a hash at the end.
pub(super) fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R")
        || symbol.as_bytes().last_chunk::<20>().is_some_and(|end| end.starts_with(b"17h"))
}

fn demangle_cpp(symbol: &str, options: &DemangleOptions) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let name = cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(options).ok()?;
    Some(with_literal_operator(&name).unwrap_or(name))
}

/// The demangler spells `operator""_ms` as `operator_ms::operator ""`.
fn with_literal_operator(name: &str) -> Option<String> {
    let (before, after) = name.split_once("::operator \"\"")?;
    let is_start = |at: &usize| *at == 0 || before[..*at].ends_with([':', ' ']);
    let start = before.rmatch_indices("operator").map(|(at, _)| at).find(is_start)?;
    let (head, suffix) = before.split_at(start + "operator".len());
    Some(format!("{head}\"\"{}{after}", suffix.trim_start()))
}

/// Whether `typed` is the name as people type it: `ns::Stack::push` for `ns::Stack<int>::push[abi:cxx11]`.
pub(super) fn is_named_without_arguments(name: &str, typed: &str) -> bool {
    let has_same_start = name.bytes().next() == typed.bytes().next() && !name.starts_with('<');
    if !has_same_start || !name.contains(['<', '[']) || name.contains("operator") {
        return false;
    }
    let mut depth = 0_usize;
    let outside = |character: &char| {
        depth += usize::from(matches!(character, '<' | '['));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(matches!(character, '>' | ']')));
        is_outside
    };
    name.chars().filter(outside).collect::<String>().trim_end_matches([':', ' ']) == typed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_parameters_hashes_and_clone_marks() {
        for (symbol, name) in [
            ("_ZN4shop4Cart3addEi", "shop::Cart::add"),
            ("_ZN4shop4Cart3addEi.isra.0.cold", "shop::Cart::add"),
            ("_ZN3app4work17h0123456789abcdefE", "app::work"),
            ("_ZN3app4work17h0123456789abcdefE.llvm.123", "app::work"),
            ("_RNvMCs1234_4shopNtB2_4Cart3add", "shop::Cart::add"),
            ("_Z5ticksi.resume", "ticks [resume]"),
            ("_Z5ticksi.cleanup", "ticks [destroy]"),
            ("_Z5ticksPZ5ticksiE15_Z5ticksi.Frame.actor.cold", "ticks [resume]"),
            ("_Zli3_msy", "operator\"\"_ms"),
            ("_ZN5unitsli3_kbEy", "units::operator\"\"_kb"),
            ("calc.part.0", "calc"),
            ("main.partition", "main.partition"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(display_name(symbol), name);
        }
    }

    #[test]
    fn both_of_rusts_manglings_give_one_name() {
        for (newer, older) in [
            ("<a::Bag<u32>>::put", "a::Bag<u32>::put"),
            ("a::pair::<fn() -> u8, a::B<u8>>::{closure#0}", "a::pair::{closure#0}"),
            ("<a::Bag<u8> as a::Price>::price", "<a::Bag<u8> as a::Price>::price"),
            ("<a::Cart as a::Price>::price::<u8>", "<a::Cart as a::Price>::price"),
            ("<[u8]>::len", "<[u8]>::len"),
        ] {
            assert_eq!(in_legacy_style(newer, false), older);
        }
    }

    #[test]
    fn template_arguments_can_be_left_out() {
        let is_it = |typed| is_named_without_arguments("a::S<b<int> >::f[abi:cxx11]", typed);
        assert_eq!(["a::S::f", "a::S", "S::f"].map(is_it), [true, false, false]);
    }
}
