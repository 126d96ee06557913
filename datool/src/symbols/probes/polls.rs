//! Warns of traced functions that are coroutines or Rust's `async fn`s. Each call of those is one poll,
//! and the time that their task spends at an `await` is in none of them.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{catalog::Catalog, search::Match, signatures::Signature};
use crate::{
    phrases::some_of,
    symbols::{code::Body, demangle, elf::Elf},
};

/// The function that a Rust closure is in. The body of an `async fn` is named like its first closure.
fn owner_of_closure(name: &str) -> Option<&str> {
    let (owner, last) = name.rsplit_once("::")?;
    (last == "{{closure}}" || last.starts_with("{closure#")).then_some(owner)
}

/// The names of the `async` bodies among these functions and their closures, each also by its owner's.
/// Only such a body can panic because it is polled again after its end.
fn async_bodies<'a>(file: &'a Elf, names: &HashSet<&str>) -> HashSet<&'a str> {
    let symbols = &file.table().symbols;
    let panics = symbols.iter().filter(|it| it.symbol.contains("async_fn_resumed"));
    let mut targets = Vec::from_iter(panics.map(|it| it.address));
    if targets.is_empty() {
        return HashSet::new();
    }
    targets.extend(file.slots_holding(&targets).into_iter().map(|(slot, _)| slot));
    let mut found = HashSet::new();
    for symbol in symbols {
        if let Some(owner) = owner_of_closure(symbol.name())
            && (names.contains(symbol.name()) || names.contains(owner))
            && Body::decode(file, symbol.address).is_ok_and(|body| body.calls_any(&targets))
        {
            found.insert(symbol.name());
            // A function that only has an `async` block inside is no `async fn`, and is seldom so short.
            let is_short = |it: &&crate::symbols::elf::Symbol| {
                file.extent_of(it.address).is_some_and(|code| code.end - code.start <= 128)
            };
            found.extend(
                symbols.iter().filter(|it| it.name() == owner).find(is_short).map(|_| owner),
            );
        }
    }
    found
}

pub(super) fn warn(
    file: &Elf,
    matches: &[Match],
    signatures: &HashMap<u64, Signature>,
    catalog: &mut Catalog,
) {
    let in_rust = matches.iter().filter(|it| demangle::is_rust(demangle::base_symbol(&it.symbol)));
    let in_rust: HashSet<&str> = in_rust.map(|it| &*it.name).collect();
    let bodies = if in_rust.is_empty() { HashSet::new() } else { async_bodies(file, &in_rust) };
    let is_poll = |found: &&Match| {
        found.name.ends_with(" [resume]")
            || found.name.ends_with("Future>::poll")
            || bodies.contains(&*found.name)
            || found.address_of().and_then(|at| signatures.get(&at)).is_some_and(|it| it.is_async)
    };
    let names = BTreeSet::from_iter(matches.iter().filter(is_poll).map(|it| &it.name));
    if !names.is_empty() {
        catalog.warn(format!(
            "the figures of {} are single polls of an async fn or a coroutine, without the time at each await; \
             time whole requests with --span",
            some_of(names, 6)
        ));
    }
}
