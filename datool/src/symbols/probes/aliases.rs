//! Warns of traced functions that share their code with others. A probe cannot tell under which name its
//! code was called, so it counts the calls of them all.

use super::{catalog::Catalog, search::Match};
use crate::symbols::{code, elf::Elf};

pub(super) fn warn(file: &Elf, matches: &[Match], catalog: &mut Catalog) {
    let named: Vec<(&str, u64)> = matches
        .iter()
        .filter(|found| found.is_named)
        .filter_map(|found| Some((&*found.name, found.address.ok()?)))
        .collect();
    if named.is_empty() {
        return;
    }
    let selectors = file.table().symbols.iter().filter(|symbol| symbol.is_indirect);
    let selectors: Vec<_> = selectors
        .map(|symbol| (symbol, code::implementations(file, symbol.address).unwrap_or_default()))
        .collect();
    for (name, address) in named {
        let indirect = selectors
            .iter()
            .filter(|(_, choices)| choices.contains(&address))
            .map(|(symbol, _)| *symbol);
        let mut others: Vec<&str> =
            file.table().at(address).iter().chain(indirect).map(|symbol| symbol.name()).collect();
        // Most aliases are a library's own spellings of the same name.
        others.retain(|other| {
            !other.starts_with('_') && !other.contains(name) && !name.contains(other)
        });
        others.sort_unstable();
        others.dedup();
        if !others.is_empty() {
            catalog.warn(format!(
                "{name} shares its code with {}, whose calls count as its own",
                others.join(", ")
            ));
        }
    }
}
