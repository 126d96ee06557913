//! Resolves kernel patterns through `/proc/kallsyms` and BTF.

mod btf;
mod code;
mod deny;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use anyhow::{Context as _, Result};
pub(crate) use btf::Btf;
pub(super) use code::{KernelCode, KernelPlace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Catalog, Finding, Reads, demangle,
    probes::catalog::Unmatched,
    values::{abi::Convention, function::Function, requests::asked},
};
use crate::{
    event::{FunctionKind, Method, ReturnRule, Role, Site, SiteId},
    phrases::did_you_mean,
    session::{CaptureSpec, ValueRequest},
};

const KERNEL: &str = "kernel";

#[derive(Clone)]
pub(crate) struct KernelProbe {
    pub(crate) site: SiteId,
    pub(crate) symbol: String,
    /// Set when several functions have the symbol, so that it cannot name this one.
    pub(crate) address: Option<u64>,
    /// Set when fentry can name the function.
    pub(crate) btf_id: Option<u32>,
    pub(crate) reads: Option<Arc<Reads>>,
}

struct KernelSymbol<'a> {
    address: u64,
    symbol: &'a str,
    /// Without the suffix of a copy or a piece.
    name: &'a str,
    module: &'a str,
}

/// The probes, and the cause and remedy for each pattern that matches nothing.
pub(crate) fn resolve(
    spec: &CaptureSpec,
    catalog: &mut Catalog,
) -> Result<(Vec<KernelProbe>, Vec<Unmatched>)> {
    if spec.probes.kernel.is_empty() {
        return Ok(Default::default());
    }
    let text = std::fs::read_to_string("/proc/kallsyms").context(
        "cannot read /proc/kallsyms\nhelp: kernel functions need a kernel with CONFIG_KALLSYMS",
    )?;
    let symbols: Vec<KernelSymbol<'_>> = text.lines().filter_map(parse_function).collect();
    let mut chosen: BTreeMap<&str, Vec<&KernelSymbol<'_>>> = BTreeMap::new();
    let (mut unmatched, mut seen) = (Vec::new(), HashSet::new());
    for pattern in &spec.probes.kernel {
        let names_module = pattern.text().contains(':');
        let is_match = |found: &&KernelSymbol<'_>| {
            pattern.matches(found.name)
                || pattern.text() == found.symbol
                || (names_module && pattern.matches(&format!("{}:{}", found.module, found.symbol)))
        };
        let matches: Vec<_> = symbols.iter().filter(is_match).collect();
        if matches.is_empty() {
            unmatched.push(not_found(pattern.text(), &symbols));
        }
        for found in matches {
            // Aliases share an address, but without root all addresses read as zero.
            let identity = (found.address, if found.address == 0 { found.symbol } else { "" });
            if !spec.is_excluded(found.name) && seen.insert(identity) {
                chosen.entry(found.module).or_default().push(found);
            }
        }
    }
    let mut namesakes = FxHashMap::from_iter(chosen.values().flatten().map(|it| (it.symbol, 0)));
    for found in &symbols {
        namesakes.get_mut(found.symbol).into_iter().for_each(|count| *count += 1);
    }
    let kernel_types = Btf::of_kernel().unwrap_or_default();
    let mut probes = Vec::new();
    for (module, functions) in chosen {
        let module_types =
            (module != KERNEL).then(|| kernel_types.clone().with_file(module).unwrap_or_default());
        let types = module_types.as_ref().unwrap_or(&kernel_types);
        let wanted = FxHashSet::from_iter(functions.iter().map(|found| found.symbol.as_bytes()));
        let ids = FxHashMap::from_iter(types.functions().filter(|(name, _)| wanted.contains(name)));
        for found in functions {
            let is_unique = namesakes[found.symbol] == 1;
            // A clone may have another signature, and a namesake another type.
            let id = ids.get(found.symbol.as_bytes()).copied().filter(|_| is_unique);
            let Some(site) = add_site(found, id.and_then(|id| types.return_rule(id)), catalog)
            else {
                continue;
            };
            let reads = spec
                .reads_values()
                .then(|| reads_of(found, id.and_then(|id| types.function(id)), spec, catalog))
                .flatten();
            catalog.sites.lock()[site as usize]
                .values
                .extend(reads.iter().flat_map(|it| it.names.clone()));
            probes.push(KernelProbe {
                site,
                reads,
                symbol: found.symbol.into(),
                address: (!is_unique).then_some(found.address),
                btf_id: id.filter(|_| module == KERNEL),
            });
        }
    }
    Ok((probes, unmatched))
}

fn reads_of(
    found: &KernelSymbol<'_>,
    function: Option<Function<btf::BtfType<'_>>>,
    spec: &CaptureSpec,
    catalog: &mut Catalog,
) -> Option<Arc<Reads>> {
    let name = found.name;
    let function = function
        .unwrap_or(Function::without_types(Convention::C, demangle::is_rewritten(found.symbol)));
    let asked = asked(spec, |ValueRequest { function, .. }| {
        function.pattern.matches(name)
            && function.module.as_ref().is_none_or(|module| module == found.module)
    });
    catalog.values.reads(name, &function, &asked, spec.probes.reads_all_parameters)
}

/// The symbol of a kernel function, which the compiler may have given a suffix.
pub(crate) fn symbol_of(name: &str) -> Option<String> {
    let text = std::fs::read_to_string("/proc/kallsyms").ok()?;
    let mut functions = text.lines().filter(|line| line.contains(name)).filter_map(parse_function);
    functions.find(|found| found.name == name).map(|it| it.symbol.into())
}

fn add_site(
    found: &KernelSymbol<'_>,
    rule: Option<ReturnRule>,
    catalog: &mut Catalog,
) -> Option<SiteId> {
    let name = found.name;
    if let Some(reason) = deny::why_denied(name) {
        catalog.skip(name, found.module, reason);
        return None;
    }
    let mut site = Site::new(name, found.module, FunctionKind::Kernel, Method::Kprobe);
    site.return_rule = rule.unwrap_or(site.return_rule);
    site.role = if demangle::is_part(found.symbol) { Role::Part } else { Role::Function };
    if site.role == Role::Part {
        catalog.note_split(name);
    }
    catalog.findings.push(Finding {
        name: name.into(),
        module: found.module.into(),
        file_offset: None,
        method: Some("kernel"),
        reason: format!("returns {}", site.return_rule.name()),
    });
    Some(catalog.add_site(site))
}

fn parse_code(line: &str) -> Option<KernelSymbol<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let (address, kind, symbol) = (fields.next()?, fields.next()?, fields.next()?);
    let module = fields.next().map_or(KERNEL, |module| module.trim_matches(['[', ']']));
    let address = u64::from_str_radix(address, 16).ok()?;
    matches!(kind, "t" | "T" | "w" | "W").then(|| KernelSymbol {
        address,
        symbol,
        name: demangle::base_symbol(symbol),
        module,
    })
}

fn parse_function(line: &str) -> Option<KernelSymbol<'_>> {
    parse_code(line).filter(|KernelSymbol { symbol, name, module, .. }| {
        let is_padding = symbol.starts_with("__pfx_") || symbol.starts_with("__cfi_");
        let is_generated = *module == "bpf" || module.starts_with("__builtin__");
        let has_suffix = name.len() < symbol.len();
        !(is_padding || is_generated || (has_suffix && demangle::is_cold(symbol)))
    })
}

fn not_found(text: &str, symbols: &[KernelSymbol<'_>]) -> Unmatched {
    let remedy = did_you_mean(text, symbols.iter().map(|found| found.symbol))
        .unwrap_or_else(|| "run `datool list --kernel` to see what can be traced".into());
    (
        format!(
            "no kernel function matches `{text}`: it may be misspelt, inlined, or in a module that is not loaded"
        ),
        remedy,
    )
}
