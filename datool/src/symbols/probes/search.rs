//! Finds the functions that one pattern names among a process's modules.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use crate::{
    parallel::flat_map_on_cores,
    phrases::{did_you_mean, some_of},
    session::{CaptureSpec, Pattern, UserPattern},
    symbols::{
        code::{self, Refusal},
        demangle,
        elf::{Elf, Origin, Symbol},
        process::{files::Files, image::Image, launch::find_program, libraries},
    },
};

pub(in crate::symbols) struct Match {
    pub(in crate::symbols) name: String,
    pub(in crate::symbols) symbol: String,
    /// The function's start, or why there is none to probe.
    pub(in crate::symbols) address: Result<u64, Refusal>,
    /// Whether it was asked for by name, not by a glob.
    pub(in crate::symbols) is_named: bool,
    /// As for [`UserPattern::legacy_line`], with the pattern's text if that names the function.
    legacy: (usize, Option<String>),
}

impl Match {
    /// The name that da-tool gives it.
    pub(super) fn legacy_name(&self) -> String {
        let (line, text) = &self.legacy;
        format!("u{line}_{}", text.as_deref().unwrap_or(demangle::base_symbol(&self.symbol)))
    }

    pub(super) fn address_of(&self) -> Option<u64> {
        self.address.ok()
    }
}

pub(in crate::symbols) struct Found {
    pub(in crate::symbols) file: Arc<Elf>,
    /// The program whose import led here, when the pattern named that program.
    pub(in crate::symbols) importer: Option<Arc<Elf>>,
    pub(in crate::symbols) matches: Vec<Match>,
}

pub(in crate::symbols) struct Miss {
    pub(in crate::symbols) cause: String,
    pub(in crate::symbols) remedy: String,
    /// The module is not there, so the process may load it later.
    pub(in crate::symbols) lacks_module: bool,
}

/// With `--follow-forks`, a pattern without a module also holds in each program that the target may
/// run. Those that other patterns name are known already, and so get their probes in time.
pub(super) fn search_everywhere(
    wanted: &UserPattern,
    spec: &CaptureSpec,
    image: &Image,
    files: &mut Files,
) -> Result<Vec<Found>, Miss> {
    let here = search(wanted, image, files);
    let modules = spec.probes.user.iter().filter_map(|other| other.module.clone());
    let modules: BTreeSet<String> =
        modules.filter(|_| spec.members.follows_forks && wanted.module.is_none()).collect();
    let mut elsewhere: Vec<Found> = modules
        .into_iter()
        .map(|module| UserPattern { module: Some(module), ..wanted.clone() })
        .flat_map(|there| search(&there, image, files).unwrap_or_default())
        .filter(|found| found.file.is_program || found.importer.is_some())
        .collect();
    if elsewhere.is_empty() {
        return here;
    }
    elsewhere.extend(here.unwrap_or_default());
    Ok(elsewhere)
}

pub(in crate::symbols) fn search(
    wanted: &UserPattern,
    image: &Image,
    files: &mut Files,
) -> Result<Vec<Found>, Miss> {
    let roots = match &wanted.module {
        Some(module) => modules_named(module, image, files)?,
        None => vec![image.program().cloned().ok_or_else(|| Miss {
            cause: format!("there is no program in which to look for `{wanted}`"),
            remedy: format!("name its file, as in `-u /usr/bin/app:{wanted}`"),
            lacks_module: false,
        })?],
    };
    if wanted.pattern.is_glob() {
        roots.iter().for_each(|root| root.read_tables());
    }
    let found_in = |file: &Arc<Elf>, only_exports| {
        let matches = matches_in(file, wanted, only_exports);
        (!matches.is_empty()).then(|| Found { file: Arc::clone(file), importer: None, matches })
    };
    let found: Vec<Found> = roots.iter().filter_map(|root| found_in(root, false)).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let root = &roots[0];
    let is_import = root.dynamic.imports.iter().any(|import| {
        let name = wanted.pattern.text().split('@').next();
        name == Some(import) || name == Some(&demangle::display_name(import))
    });
    let own_image;
    let libraries = if wanted.pattern.is_glob() || (wanted.module.is_some() && !is_import) {
        &[][..]
    } else if image.modules.iter().any(|module| module.id == root.id) {
        &image.modules[1..]
    } else {
        own_image = Image::of_file(Arc::clone(root), files);
        &own_image.modules[1..]
    };
    // One library's private function must not hide the definition that the program is bound to.
    let in_library = [true, false].into_iter().find_map(|only_exports| {
        libraries.iter().find_map(|library| found_in(library, only_exports))
    });
    match in_library {
        Some(found) => {
            Ok(vec![Found { importer: root.is_program.then(|| Arc::clone(root)), ..found }])
        }
        None => Err(found_elsewhere(wanted, root, image)
            .unwrap_or_else(|| not_found(wanted, root, libraries))),
    }
}

fn modules_named(module: &str, image: &Image, files: &mut Files) -> Result<Vec<Arc<Elf>>, Miss> {
    let is_it = |file: &&Arc<Elf>| {
        file.path == Path::new(module)
            || [Some(&file.name), file.dynamic.soname.as_ref()]
                .iter()
                .flatten()
                .any(|name| libraries::is_named(name, module))
    };
    let mapped: Vec<Arc<Elf>> = image.modules.iter().filter(is_it).cloned().collect();
    if !mapped.is_empty() {
        return Ok(mapped);
    }
    let opened = if module.contains('/') {
        image.open(module.as_ref(), files)
    } else {
        image.find_library(None, module, files).map(Ok).unwrap_or_else(|| {
            files.open_own(&find_program(module.as_ref()).unwrap_or_else(|_| module.into()))
        })
    };
    opened.map(|file| vec![file]).map_err(|error| {
        let is_absent = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        let known = image.modules.iter().filter_map(|file| file.name.split('.').next());
        Miss {
            cause: if is_absent {
                format!("there is no module `{module}`")
            } else {
                format!("cannot use {module}: {error:#}")
            },
            remedy: image.modules.iter().any(|file| file.markers().iter().any(|it| it.provider == module))
                .then(|| format!("that is a provider of USDT probes, so use --usdt {module}:NAME; `datool list` shows them"))
                .or_else(|| did_you_mean(module, known))
                .unwrap_or_else(|| "give the path of a program or a library".into()),
            lacks_module: is_absent,
        }
    })
}

pub(super) fn matches_in(file: &Elf, wanted: &UserPattern, only_exports: bool) -> Vec<Match> {
    let pattern = &wanted.pattern;
    let matched = |name: &str, symbol: &str, address, is_named| Match {
        name: name.into(),
        symbol: symbol.into(),
        address,
        is_named,
        legacy: match wanted.legacy_line {
            Some(line) if is_named => (line, Some(pattern.text().into())),
            line => (line.unwrap_or(0), None),
        },
    };
    if let Some(offset) =
        pattern.text().strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok())
    {
        let is_start =
            |address: &u64| file.extent_of(*address).is_some_and(|extent| extent.start == *address);
        let address = file.code_address(offset).filter(is_start).or(Some(offset).filter(is_start));
        let symbol = address.and_then(|address| file.table().at(address).first());
        let (name, symbol) = symbol
            .map_or((pattern.text(), pattern.text()), |symbol| (symbol.name(), &symbol.symbol));
        return vec![matched(
            name,
            symbol,
            address.ok_or("no function starts at that offset"),
            true,
        )];
    }
    let (symbols, is_named) = select(file, pattern, only_exports);
    let matches_of = |symbol: &&Symbol| {
        let addresses = match symbol.is_indirect {
            _ if demangle::is_cold(&symbol.symbol) => {
                Err("it is a cold piece, timed as part of its function")
            }
            true => code::implementations(file, symbol.address),
            false => Ok(vec![symbol.address]),
        };
        let name = if demangle::is_cold(&symbol.symbol) { &symbol.symbol } else { symbol.name() };
        let at = |address| matched(name, &symbol.symbol, address, is_named);
        match addresses {
            Ok(addresses) => addresses.into_iter().map(Ok).map(at).collect(),
            Err(refusal) => vec![at(Err(refusal))],
        }
    };
    flat_map_on_cores(&symbols, matches_of)
}

/// The matching symbols, and whether the pattern is their very name. A name with glob characters
/// in it, as Go's methods have, is a glob only if nothing has that name.
fn select<'a>(file: &'a Elf, pattern: &Pattern, only_exports: bool) -> (Vec<&'a Symbol>, bool) {
    let text = pattern.text();
    let is_candidate = |symbol: &&Symbol| !only_exports || symbol.origin == Origin::Exported;
    let candidates: Vec<&Symbol> = file.table().symbols.iter().filter(is_candidate).collect();
    let has_name = |symbol: &Symbol| {
        if let Some((name, version)) = text.split_once('@') {
            return symbol.symbol == name
                && symbol.version.as_deref() == Some(version.trim_start_matches('@'));
        }
        symbol.symbol == text
            || (!demangle::is_cold(&symbol.symbol)
                && (demangle::base_symbol(&symbol.symbol) == text
                    || symbol.name() == text
                    || symbol.other_name().as_deref() == Some(text)
                    || demangle::is_named_without_arguments(symbol.name(), text)
                    || (text.contains('(')
                        && demangle::signature(&symbol.symbol).is_some_and(|name| name == text))))
    };
    let mut named = those(&candidates, has_name);
    if named.iter().any(|symbol| !symbol.is_old_version) {
        named.retain(|symbol| !symbol.is_old_version);
    }
    if !named.is_empty() || !pattern.is_glob() {
        return (named, true);
    }
    let matches = |symbol: &Symbol| {
        pattern.matches(&symbol.symbol)
            || pattern.matches(symbol.name())
            || symbol.other_name().is_some_and(|name| pattern.matches(&name))
    };
    (those(&candidates, matches), false)
}

/// On all cores, since a symbol's name is demangled when it is first looked at.
fn those<'a>(
    symbols: &[&'a Symbol],
    is_wanted: impl Fn(&Symbol) -> bool + Sync,
) -> Vec<&'a Symbol> {
    flat_map_on_cores(symbols, |symbol| is_wanted(symbol).then_some(*symbol))
}

/// A glob, or a name with a module, is not looked for in the process's other modules.
fn found_elsewhere(wanted: &UserPattern, root: &Elf, image: &Image) -> Option<Miss> {
    let has_match = |file: &&Arc<Elf>| !select(file, &wanted.pattern, false).0.is_empty();
    let others: Vec<&Arc<Elf>> =
        image.modules.iter().filter(|file| file.id != root.id).filter(has_match).collect();
    let (text, first) = (wanted.pattern.text(), &others.first()?.name);
    Some(Miss {
        cause: format!(
            "no function matches `{text}` in {}, but some do in {}",
            root.path.display(),
            some_of(others.iter().map(|file| &file.name), 3)
        ),
        remedy: format!("name the module, as in '{first}:{text}'"),
        lacks_module: false,
    })
}

fn not_found(wanted: &UserPattern, root: &Arc<Elf>, libraries: &[Arc<Elf>]) -> Miss {
    let (text, path, table) = (wanted.pattern.text(), root.path.display(), root.table());
    let names = [root]
        .into_iter()
        .chain(libraries)
        .flat_map(|file| &file.table().symbols)
        .map(Symbol::name);
    let also = if libraries.is_empty() { "" } else { " or its libraries" };
    let why = match table.problems.first() {
        Some(problem) => problem,
        None if table.is_stripped => "the file is stripped",
        None => "it may be misspelt, or inlined into all its callers",
    };
    let otherwise = || {
        let first = if table.is_stripped { "install its debug symbols, then " } else { "" };
        let is_wrapper = wanted.module.is_none()
            && root.dynamic.imports.iter().any(|import| import.starts_with("execv"));
        let last = match is_wrapper {
            true => format!("; if it runs another program, name that: -u PATH:{text}"),
            false => String::new(),
        };
        format!("{first}run `datool list {path}` to see what can be traced{last}")
    };
    Miss {
        cause: format!("no function matches `{text}` in {path}{also}: {why}"),
        // That is all that is left of most `async fn`s.
        remedy: (names.clone().find(|name| name.strip_prefix(text) == Some("::{{closure}}")))
            .map(|closure| format!("did you mean `{closure}`?"))
            .or_else(|| did_you_mean(text, names))
            .unwrap_or_else(otherwise),
        lacks_module: false,
    }
}
