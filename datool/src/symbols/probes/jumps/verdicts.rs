//! Which sites get jumps, and why the others do not.

use std::collections::{BTreeMap, HashMap};

use crate::{
    event::{FunctionKind, Method, Role, Site, SiteId, Step},
    phrases::some_of,
    symbols::{
        code::Refusal,
        probes::{catalog::Catalog, probe::UserProbe},
    },
};

/// For each site that has been looked at: whether it gets jumps, and else why not.
pub(super) type Verdicts = HashMap<SiteId, Result<(), Refusal>>;

pub(super) fn becomes_jump(probe: &UserProbe, verdicts: &Verdicts) -> bool {
    !probe.meaning.is_idle()
        && probe.meaning.sites().all(|site| verdicts.get(&site) == Some(&Ok(())))
}

pub(super) fn refuse(probe: &UserProbe, reason: Refusal, verdicts: &mut Verdicts) {
    for site in probe.meaning.sites() {
        let verdict = verdicts.entry(site).or_insert(Ok(()));
        *verdict = verdict.and(Err(reason));
    }
}

/// By what their probes must do, wherever those are.
pub(super) fn judge_sites(
    probes: &[&UserProbe],
    sites: &[Site],
    against_file: Option<Refusal>,
    verdicts: &mut Verdicts,
) {
    // Any helper without an exit of its own is a sentinel, whose entries are not all at a function's start.
    let exits = probes.iter().filter_map(|probe| probe.meaning.exit.as_ref());
    verdicts.extend(exits.filter(|it| it.step != Step::ResumeStack).map(|it| (it.site, Ok(()))));
    for probe in probes {
        for id in probe.meaning.sites() {
            let site = &sites[id as usize];
            let objection = against_file.or(match site.kind {
                _ if site.role == Role::Helper && !verdicts.contains_key(&id) => {
                    Some("it is a sentinel")
                }
                _ if probe.meaning.reads.is_some() => Some("only the kernel can read its values"),
                _ if probe.semaphore_offset != 0 => Some("only the kernel can raise its semaphore"),
                _ if site.method == Method::Trampoline => Some("its exits cannot all be found"),
                FunctionKind::User | FunctionKind::Region => None,
                _ => Some("it is neither a function nor a region"),
            });
            verdicts.entry(id).or_insert(Ok(()));
            objection.into_iter().for_each(|reason| refuse(probe, reason, verdicts));
        }
    }
}

/// Gives the sites their method, and the user the counts and the reasons.
pub(super) fn announce(sites: &[Site], verdicts: &Verdicts, catalog: &mut Catalog) {
    let mut by_name: HashMap<(&str, &str), Result<(), Refusal>> = HashMap::new();
    for (id, site) in (0..).zip(sites) {
        let Some(verdict) = verdicts.get(&id) else { continue };
        if verdict.is_ok() {
            catalog.sites.lock()[id as usize].method = Method::Jump;
        }
        if site.role != Role::Helper {
            let all = by_name.entry((&site.name, &site.module)).or_insert(Ok(()));
            *all = all.and(*verdict);
        }
    }
    for finding in catalog.findings.iter_mut().filter(|finding| finding.method.is_some()) {
        match by_name.get(&(&*finding.name, &*finding.module)) {
            Some(Ok(())) => (finding.method, finding.reason) = (Some("jump"), String::new()),
            Some(Err(reason)) => finding.reason = format!("no jump: {reason}"),
            None => {}
        }
    }
    let mut by_reason: BTreeMap<Refusal, Vec<&str>> = BTreeMap::new();
    for ((name, _), verdict) in &by_name {
        if let Err(reason) = verdict {
            by_reason.entry(reason).or_default().push(name);
        }
    }
    let (all, slow) = (by_name.len(), by_reason.values().map(Vec::len).sum::<usize>());
    if all > 0 {
        log::info!("jump probes for {} of {all} functions and regions", all - slow);
    }
    for (reason, mut names) in by_reason {
        names.sort_unstable();
        let (count, names) = (names.len(), some_of(names, 4));
        catalog.warn(format!("slower breakpoints for {count} of {all} ({names}): {reason}"));
    }
}
