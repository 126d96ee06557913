//! Turns a file's USDT probes into regions, where two of them are a start and its end, and else into
//! events that are counted.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    catalog::{Catalog, Finding},
    probe::{Meaning, UserProbe},
    regions::{is_at_nop, live_markers},
};
use crate::{
    event::{FunctionKind, Method, Site},
    session::{CaptureSpec, UsdtPattern, ValueRequest},
    symbols::{
        Reads,
        elf::{Elf, Marker},
        process::libraries::is_named,
        values::{requests::asked, usdt::Arguments},
    },
};

const STARTS: [&str; 4] = ["start", "begin", "entry", "enter"];
const ENDS: [&str; 6] = ["done", "end", "return", "exit", "finish", "stop"];

/// A pair of probes, or a lone one, with all the places of each.
pub(super) struct Usdt {
    provider: String,
    /// What the names of a pair have in common.
    name: String,
    starts: Vec<Marker>,
    ends: Vec<Marker>,
}

/// The name without the last word, if that is one of these.
fn stem<'a>(name: &'a str, words: &[&str]) -> Option<&'a str> {
    let rest = words.iter().find_map(|word| name.strip_suffix(word))?;
    Some(rest.trim_end_matches(['_', '-']))
        .filter(|stem| stem.len() < rest.len() || rest.is_empty())
}

/// Those that these patterns name. A pair is named by its stem, or by both of its probes.
pub(super) fn find(file: &Elf, patterns: &[&UsdtPattern]) -> Vec<Usdt> {
    let is_here = |module: &String| {
        file.path == *module
            || is_named(&file.name, module)
            || std::fs::canonicalize(module).is_ok_and(|it| it == file.path)
    };
    let is_named = |provider: &str, name: &str| {
        patterns
            .iter()
            .any(|it| it.module.as_ref().is_none_or(is_here) && it.matches(provider, name))
    };
    let mut by_name: BTreeMap<(String, String), Vec<Marker>> = BTreeMap::new();
    for marker in live_markers(file).filter(|marker| marker.begins_region().is_none()) {
        by_name.entry((marker.provider.clone(), marker.name.clone())).or_default().push(marker);
    }
    let (keys, mut found) = (Vec::from_iter(by_name.keys().cloned()), Vec::new());
    for start @ (provider, start_name) in &keys {
        let Some(name) = stem(start_name, &STARTS) else { continue };
        let is_end = |key: &&(String, String)| {
            key.0 == *provider && stem(&key.1, &ENDS) == Some(name) && by_name.contains_key(key)
        };
        let Some(end) = keys.iter().find(is_end) else { continue };
        if is_named(provider, name)
            || (is_named(provider, start_name) && is_named(provider, &end.1))
        {
            let [starts, ends] = [start, end].map(|key| by_name.remove(key).unwrap_or_default());
            let name = if name.is_empty() { start_name } else { name }.into();
            found.push(Usdt { provider: provider.clone(), name, starts, ends });
        }
    }
    let lone = by_name.into_iter().filter(|((provider, name), _)| is_named(provider, name));
    found.extend(lone.map(|((provider, name), starts)| Usdt {
        provider,
        name,
        starts,
        ends: Vec::new(),
    }));
    found
}

impl Usdt {
    pub(super) fn full_name(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }

    fn is_subject_of(&self, request: &ValueRequest) -> bool {
        let patterns = UsdtPattern::parse_all(std::slice::from_ref(&request.subject));
        let names = [&self.name, &self.starts[0].name];
        patterns.iter().any(|it| names.iter().any(|name| it.matches(&self.provider, name)))
    }

    /// A wrong note must not plant a breakpoint inside an instruction, nor count up some other variable.
    fn refusal(&self, file: &Elf) -> Option<&'static str> {
        let mut all = self.starts.iter().chain(&self.ends);
        let is_counter = |it: &Marker| {
            it.semaphore == 0 || (file.is_writable(it.semaphore) && it.semaphore.is_multiple_of(2))
        };
        match all.clone().all(|marker| is_at_nop(file, marker.address)) {
            true => (!all.all(is_counter)).then_some("its semaphore is not among the file's data"),
            false => Some("the probe is not at a `nop`"),
        }
    }

    fn reads(
        &self,
        start: &Marker,
        file: &Elf,
        spec: &CaptureSpec,
        catalog: &mut Catalog,
    ) -> Option<Arc<Reads>> {
        let distance_to = |name: &str| {
            Some(file.variable_address(name)?.wrapping_sub(start.address).cast_signed())
        };
        let (arguments, asked) = (
            Arguments::new(&start.arguments, &distance_to),
            asked(spec, |it| self.is_subject_of(it)),
        );
        catalog.values.reads(
            &self.full_name(),
            &arguments,
            &asked,
            spec.probes.reads_all_parameters,
        )
    }

    fn finding(&self, file: &Elf) -> Finding {
        let start = &self.starts[0];
        let pair = self.ends.first().map(|end| format!("from {} to {}", start.name, end.name));
        let arguments = match Arguments::new(&start.arguments, &|_| None).count() {
            0 => String::new(),
            1 => ", with arg0".into(),
            count => format!(", with arg0 to arg{}", count - 1),
        };
        Finding {
            name: self.full_name(),
            module: file.name.clone(),
            file_offset: file.file_offset(start.address),
            method: Some("usdt"),
            reason: pair.unwrap_or("counted".into()) + &arguments,
        }
    }

    /// Ends come first: when probes go live one by one, no start may precede its ends.
    pub(super) fn probes(
        &self,
        file: &Elf,
        spec: &CaptureSpec,
        catalog: &mut Catalog,
    ) -> Vec<UserProbe> {
        if let Some(reason) = self.refusal(file) {
            catalog.skip(&self.full_name(), &file.name, reason);
            return Vec::new();
        }
        let reads =
            Vec::from_iter(self.starts.iter().map(|start| self.reads(start, file, spec, catalog)));
        let kind = if self.ends.is_empty() { FunctionKind::Event } else { FunctionKind::Region };
        let values = reads[0].iter().flat_map(|it| it.names.clone()).collect();
        let site = catalog.add_site(Site {
            values,
            ..Site::new(&self.full_name(), &file.name, kind, Method::Marker)
        });
        catalog.findings.push(self.finding(file));
        let ends = self.ends.iter().map(|end| (end, Meaning::function_return(site, false)));
        let starts = self
            .starts
            .iter()
            .zip(reads)
            .map(|(start, reads)| (start, Meaning { reads, ..Meaning::entry(site) }));
        let probe = |(marker, meaning): (&Marker, Meaning)| {
            let semaphore_offset =
                if marker.semaphore == 0 { 0 } else { file.file_offset(marker.semaphore)? };
            Some(UserProbe {
                semaphore_offset,
                ..UserProbe::new(file.file_offset(marker.address)?, meaning)
            })
        };
        ends.chain(starts).filter_map(probe).collect()
    }
}
