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
    symbol
        .match_indices('.')
        .find(|(at, _)| is_mark_at(*at))
        .map_or(symbol, |(at, _)| &symbol[..at])
}

/// Unlikely paths, moved out of their function. Reached by a jump, so not a function at all.
pub(super) fn is_cold(symbol: &str) -> bool {
    symbol[base_symbol(symbol).len()..].contains(".cold")
}

/// The body of a function whose first lines were inlined into its callers.
pub(super) fn is_part(symbol: &str) -> bool {
    symbol[base_symbol(symbol).len()..].contains(".part")
}

/// Demangled, without parameters, hash or clone marks.
pub(crate) fn display_name(symbol: &str) -> String {
    let base = base_symbol(symbol);
    if let Some(rust) = rustc_demangle::try_demangle(base).ok().filter(|_| is_rust(base)) {
        return format!("{rust:#}");
    }
    demangle_cpp(base, &DemangleOptions::new().no_params().no_return_type())
        .unwrap_or_else(|| base.into())
}

/// A C++ function's name with its parameters, which tells overloads apart.
pub(super) fn signature(symbol: &str) -> Option<String> {
    demangle_cpp(base_symbol(symbol), &DemangleOptions::new().no_return_type())
}

/// Rust's older mangling is C++'s with a hash at the end.
fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R") || symbol.rfind("17h").is_some_and(|at| symbol.len() - at == 20)
}

fn demangle_cpp(symbol: &str, options: &DemangleOptions) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(options).ok()
}

/// `ns::Stack<int>::push[abi:cxx11]` as `ns::Stack::push`, the way people type it.
pub(super) fn without_arguments(name: &str) -> Option<String> {
    if !name.contains(['<', '[']) || name.starts_with('<') || name.contains("operator") {
        return None;
    }
    let mut depth = 0_usize;
    let outside = |character: &char| {
        depth += usize::from(matches!(character, '<' | '['));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(matches!(character, '>' | ']')));
        is_outside
    };
    Some(name.chars().filter(outside).collect::<String>().trim_end_matches("::").into())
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
            ("calc.part.0", "calc"),
            ("main.partition", "main.partition"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(display_name(symbol), name);
        }
    }

    #[test]
    fn template_arguments_can_be_left_out() {
        assert_eq!(without_arguments("a::S<b<int> >::f[abi:cxx11]").unwrap(), "a::S::f");
    }
}
