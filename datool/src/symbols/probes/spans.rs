//! The probes of `--span`: one on the entry of each function that starts or ends a request.
//!
//! All of a span's probes are one site, whatever their files and processes. A start is its entry and an
//! end its return, and each reads the value by which the analysis matches them.

use std::{collections::HashMap, sync::Arc};

use super::{
    catalog::{Catalog, Finding},
    inspection::Inspection,
    probe::{Meaning, UserProbe},
    search::Match,
    signatures::{self, Wish},
};
use crate::{
    event::{FunctionKind, Method, Site, SiteId},
    session::CaptureSpec,
    symbols::{
        Reads, demangle,
        elf::{Elf, FileId},
        values::requests::asked,
    },
};

/// One end of one of the spec's spans.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct End {
    pub(super) span: usize,
    pub(super) is_start: bool,
}

#[derive(Default)]
pub(super) struct SpanProbes {
    sites: HashMap<usize, SiteId>,
    /// By a function's file and address.
    reads: HashMap<(End, FileId, u64), Option<Arc<Reads>>>,
}

impl SpanProbes {
    /// For the functions of one file. Ask for a span's starts before its ends, since those name its values.
    pub(super) fn probes(
        &mut self,
        end: End,
        (file, matches): (&Arc<Elf>, &[Match]),
        spares_calls: bool,
        spec: &CaptureSpec,
        catalog: &mut Catalog,
    ) -> Vec<UserProbe> {
        self.find_reads(end, file, matches, spec, catalog);
        let (name, mut probes) = (&spec.probes.spans[end.span].name, Vec::<UserProbe>::new());
        for found in matches {
            if demangle::is_part(&found.symbol) {
                catalog.warn(format!(
                    "the compiler has split {} and may have inlined its start, so the span {name} can miss requests",
                    found.name
                ));
                continue;
            }
            let reads =
                found.address.ok().and_then(|at| self.reads.get(&(end, file.id, at))?.clone());
            let kept = reads.as_ref().map_or(0, |reads| reads.registers());
            let code =
                match found.address.and_then(|at| Inspection::of(file, at, spares_calls, kept)) {
                    Ok(code) => code,
                    Err(refusal) => {
                        catalog.skip(&found.name, &file.name, refusal);
                        continue;
                    }
                };
            let Some(file_offset) = file.file_offset(code.entry_passed_once) else { continue };
            if probes.iter().any(|known| known.file_offset == file_offset) {
                continue;
            }
            let site = *self.sites.entry(end.span).or_insert_with(|| {
                let values = reads.iter().flat_map(|it| it.names.clone()).collect();
                catalog.add_site(Site {
                    values,
                    ..Site::new(name, "", FunctionKind::Span, Method::Marker)
                })
            });
            let meaning = if end.is_start {
                Meaning::entry(site)
            } else {
                Meaning::function_return(site, false)
            };
            probes.push(UserProbe::new(
                file_offset,
                Meaning { reads, crosses_threads: true, ..meaning },
            ));
            catalog.findings.push(Finding {
                name: found.name.clone(),
                module: file.name.clone(),
                file_offset: Some(file_offset),
                method: Some("span"),
                reason: format!("{} {name}", if end.is_start { "starts" } else { "ends" }),
            });
        }
        probes
    }

    fn find_reads(
        &mut self,
        end: End,
        file: &Arc<Elf>,
        matches: &[Match],
        spec: &CaptureSpec,
        catalog: &mut Catalog,
    ) {
        let span = &spec.probes.spans[end.span];
        let (function, key) = &span.ends[usize::from(!end.is_start)];
        let mut all = vec![(function.pattern.text(), key)];
        all.extend(asked(spec, |request| end.is_start && request.subject == span.name));
        let wish = |function| {
            let address = Match::address_of(function)
                .filter(|at| !self.reads.contains_key(&(end, file.id, *at)))?;
            Some((address, Wish { function, asked: all.clone(), takes_usual: false }))
        };
        let found =
            signatures::read(file, matches.iter().filter_map(wish).collect(), false, catalog);
        self.reads
            .extend(found.into_iter().map(|(address, it)| ((end, file.id, address), it.reads)));
    }
}
