//! What a file's debug information adds to its probed functions: their values and their return types.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    catalog::Catalog,
    search::{Match, matches_in, search},
};
use crate::{
    event::ReturnRule,
    session::{CaptureSpec, UserPattern},
    symbols::{
        Reads,
        code::prologue::Prologues,
        demangle,
        elf::{DebugInfo, Debuginfod, Elf, Entry, FileId, Purpose},
        process::{files::Files, image::Image},
        values::{
            abi::Convention,
            dwarf,
            follow::Untyped,
            function::Function,
            requests::{Asked, asked},
        },
    },
};

#[derive(Clone, Default)]
pub(super) struct Signature {
    pub(super) reads: Option<Arc<Reads>>,
    pub(super) return_rule: Option<ReturnRule>,
    pub(super) is_async: bool,
}

/// A function, and what is asked of it.
pub(super) struct Wish<'a> {
    pub(super) function: &'a Match,
    pub(super) asked: Vec<Asked<'a>>,
    pub(super) takes_usual: bool,
}

impl Wish<'_> {
    fn wants_values(&self) -> bool {
        self.takes_usual || !self.asked.is_empty()
    }

    fn grant(
        &self,
        file: &Elf,
        address: u64,
        entry: Option<Entry<'_>>,
        prologues: Option<&Prologues<'_>>,
        catalog: &mut Catalog,
    ) -> Signature {
        let Match { name, symbol, .. } = self.function;
        let is_clone = demangle::is_rewritten(symbol);
        let reads = match entry
            .filter(|_| self.wants_values())
            .and_then(|it| dwarf::function(it, address, is_clone, prologues))
        {
            Some(function) => catalog.values.reads(name, &function, &self.asked, self.takes_usual),
            None => {
                let convention = match file.table().at(address).first() {
                    Some(symbol) if symbol.is_go() => Convention::Go,
                    _ if demangle::is_rust(demangle::base_symbol(symbol)) => Convention::Rust,
                    _ => Convention::C,
                };
                let function = Function::<Untyped>::without_types(convention, is_clone);
                catalog.values.reads(name, &function, &self.asked, self.takes_usual)
            }
        };
        let return_rule = entry.filter(|_| !is_clone).and_then(dwarf::return_rule);
        Signature { reads, return_rule, is_async: entry.is_some_and(dwarf::is_async) }
    }
}

/// By the addresses of the functions. Without `wants_types`, debug information is read only for values.
pub(super) fn read(
    file: &Arc<Elf>,
    mut wishes: BTreeMap<u64, Wish<'_>>,
    wants_types: bool,
    catalog: &mut Catalog,
) -> HashMap<u64, Signature> {
    let (mut found, mut problems) = (HashMap::new(), Vec::new());
    let info = match wishes.values().any(Wish::wants_values) {
        true => {
            DebugInfo::find(file, Purpose::Values, &mut Debuginfod::of_environment(), &mut problems)
        }
        false if wishes.is_empty() || !wants_types => return found,
        false => {
            DebugInfo::find(file, Purpose::ReturnTypes, &mut Debuginfod::default(), &mut Vec::new())
        }
    };
    problems.into_iter().for_each(|problem| catalog.warn(problem));
    if let Some(info) = info {
        let prologues = wishes.values().any(Wish::wants_values).then(|| Prologues::new(file));
        info.functions_starting_at(
            &BTreeSet::from_iter(wishes.keys().copied()),
            |address, entry| {
                found.extend(wishes.remove(&address).map(|it| {
                    (address, it.grant(file, address, Some(entry), prologues.as_ref(), catalog))
                }));
            },
        );
    }
    let rest = wishes.into_iter().filter(|(_, wish)| wish.wants_values());
    found.extend(
        rest.map(|(address, wish)| (address, wish.grant(file, address, None, None, catalog))),
    );
    found
}

/// Many processes can have the same file, whose debug information is then read once.
#[derive(Default)]
pub(super) struct Signatures(HashMap<FileId, HashMap<u64, Signature>>);

impl Signatures {
    /// By address: at least those of these functions.
    pub(super) fn of(
        &mut self,
        (file, matches): (&Arc<Elf>, &[Match]),
        (image, files): (&Image, &mut Files),
        spec: &CaptureSpec,
        catalog: &mut Catalog,
    ) -> &HashMap<u64, Signature> {
        let known = self.0.entry(file.id).or_default();
        let new =
            Vec::from_iter(matches.iter().filter_map(|it| {
                Some((it.address.ok().filter(|at| !known.contains_key(at))?, it))
            }));
        if new.is_empty() || (spec.is_dry_run && !spec.reads_values()) {
            return known;
        }
        let mut addresses_of = |function: &UserPattern| {
            let is_here = function.module.is_none()
                || search(function, image, files)
                    .is_ok_and(|all| all.iter().any(|it| it.file.id == file.id));
            let matches = matches_in(file, function, false).into_iter().filter(|_| is_here);
            HashSet::from_iter(matches.flat_map(|it| it.address))
        };
        let named: HashMap<&str, HashSet<u64>> = spec
            .probes
            .values
            .iter()
            .map(|it| (&*it.subject, addresses_of(&it.function)))
            .collect();
        let wish = |&(address, function): &(u64, _)| {
            let asked = asked(spec, |request| named[&*request.subject].contains(&address));
            (address, Wish { function, asked, takes_usual: spec.probes.reads_all_parameters })
        };
        let mut found = read(file, new.iter().map(wish).collect(), true, catalog);
        for (address, _) in new {
            known.entry(address).or_insert_with(|| found.remove(&address).unwrap_or_default());
        }
        known
    }
}
