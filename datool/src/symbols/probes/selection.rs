//! Gives each chosen function of one file its method and its probes.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use rustc_hash::FxHashMap;

use super::{
    catalog::{Catalog, Finding},
    copying::CopyCheck,
    inspection::{Inspection, MAX_HELPER_DEPTH},
    probe::{ExitAction, Meaning, UserProbe},
    search::Match,
    sentinels::Sentinel,
    signatures::Signature,
};
use crate::{
    event::{FunctionKind, Method, Role, Site, SiteId, Step},
    parallel::{map_on_cores, sort_on_cores},
    session::Returns,
    symbols::{
        code::{self, Body, CallGraph, CopiedCode, Destination, Refusal, When},
        demangle,
        elf::Elf,
    },
};

/// The function at each address that was tried; `None` if it has no probes.
pub(in crate::symbols) type Sites = FxHashMap<u64, Option<SiteId>>;

/// What the user and the process allow.
pub(in crate::symbols) struct Limits {
    /// Each function gets its line in the listing, but no site and no probe.
    pub(in crate::symbols) only_lists: bool,
    pub(in crate::symbols) returns: Returns,
    /// Why no function here may have a trampoline.
    pub(in crate::symbols) hazard: Option<String>,
    /// Whether a trampoline is the last resort. It cuts the backtrace short if the target crashes.
    pub(in crate::symbols) spares_backtraces: bool,
    /// Whether some function of the process reads its return address.
    pub(in crate::symbols) may_read_return_address: bool,
    /// Whether no `call` instruction may have a probe.
    pub(in crate::symbols) spares_calls: bool,
    /// Whether the probes may become jumps, which only those on exits can.
    pub(in crate::symbols) may_jump: bool,
}

pub(in crate::symbols) struct Selection<'a> {
    file: &'a Elf,
    catalog: &'a mut Catalog,
    limits: Limits,
    /// By address.
    signatures: &'a HashMap<u64, Signature>,
    call_graph: CallGraph,
    called_in_loops: OnceCell<BTreeSet<u64>>,
    /// `None` if the process runs no copies of its code.
    copied: Option<CopyCheck<'a>>,
    /// Also those of earlier selections for the same processes.
    sites: &'a mut Sites,
    /// By address, with trampolines apart from plain probes at the same one.
    probes: BTreeMap<(u64, bool), (Meaning, bool)>,
    /// The addresses of the probes that cannot be breakpoints.
    only_for_jumps: BTreeSet<u64>,
    /// Exits that jump to a function, whose step is settled once all functions are known.
    tail_calls: Vec<(u64, u64)>,
}

impl<'a> Selection<'a> {
    pub(super) fn new(
        file: &'a Elf,
        limits: Limits,
        signatures: &'a HashMap<u64, Signature>,
        sites: &'a mut Sites,
        copied: Option<CopyCheck<'a>>,
        catalog: &'a mut Catalog,
    ) -> Self {
        let (call_graph, probes, only_for_jumps, tail_calls) = Default::default();
        Self {
            file,
            catalog,
            limits,
            signatures,
            call_graph,
            called_in_loops: OnceCell::new(),
            copied,
            sites,
            probes,
            only_for_jumps,
            tail_calls,
        }
    }

    /// One probe for each address, under the plainest of its names.
    pub(in crate::symbols) fn add_functions(&mut self, matches: &[Match]) {
        let mut ranked = Vec::from_iter(matches.iter().map(|it| (rank(it), it.name.as_str(), it)));
        sort_on_cores(&mut ranked, |a, b| (a.0, a.1).cmp(&(b.0, b.1)));
        let is_listed = |address: &u64| self.limits.only_lists && self.sites.contains_key(address);
        let addresses =
            matches.iter().filter_map(Match::address_of).filter(|it| !is_listed(it)).collect();
        let mut inspections = self.inspect(addresses);
        for (_, _, found) in ranked {
            let added = match found.address {
                Ok(address) => {
                    match (inspections.remove(&address), self.sites.entry(address).or_default()) {
                        (None, _) => continue,
                        (Some(inspection), None) => {
                            inspection.and_then(|it| self.add_function(address, it, found))
                        }
                        (_, &mut Some(site))
                            if self.catalog.sites.lock()[site as usize].role != Role::Helper =>
                        {
                            continue;
                        }
                        _ => Err("it was found late, and has probes that only follow tail calls; \
                                    name it with its file, as in PATH:FUNCTION"),
                    }
                }
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = added {
                self.catalog.skip(&found.name, &self.file.name, refusal);
            }
        }
    }

    fn inspect(&mut self, addresses: BTreeSet<u64>) -> FxHashMap<u64, Result<Inspection, Refusal>> {
        let (file, spares_calls) = (self.file, self.limits.spares_calls);
        let signatures = self.signatures;
        let kept = |address: &u64| {
            signatures.get(address).and_then(|it| it.reads.as_ref()).map_or(0, |it| it.registers())
        };
        let inspect = |address: &u64| {
            (*address, Inspection::for_any_probe(file, *address, spares_calls, kept(address)))
        };
        let mut inspections =
            FxHashMap::from_iter(map_on_cores(&Vec::from_iter(addresses), inspect));
        if let Some(copied) = &mut self.copied {
            let sound = inspections.iter().filter(|(_, code)| code.is_ok());
            for address in copied.among(file, sound.map(|(address, _)| *address).collect()) {
                inspections.insert(address, Err(CopiedCode::REFUSAL));
            }
        }
        inspections
    }

    /// Chooses its method, and gives it its probes and its line in the listing.
    fn add_function(
        &mut self,
        address: u64,
        code: Inspection,
        found: &Match,
    ) -> Result<(), Refusal> {
        let may_jump = self.limits.may_jump && code.exits.is_ok();
        let code = if may_jump { code } else { code.for_breakpoint()? };
        if code.against_breakpoint.is_some() {
            self.only_for_jumps.insert(code.entry);
        }
        let objection = self.objection_to_trampoline(address, &code);
        let method = if objection.is_some() { Method::Exits } else { Method::Trampoline };
        if demangle::is_part(&found.symbol) {
            self.catalog.note_split(&found.name);
        }
        if !self.limits.only_lists {
            self.add_probes(address, code, found, method)?;
        } else if method == Method::Exits {
            // A trace would refuse it for that.
            code.exits?;
        }
        self.catalog.findings.push(Finding {
            name: found.name.clone(),
            module: self.file.name.clone(),
            file_offset: self.file.file_offset(address),
            method: Some(if method == Method::Exits { "exits" } else { "trampoline" }),
            reason: objection.unwrap_or_default(),
        });
        Ok(())
    }

    fn add_probes(
        &mut self,
        address: u64,
        code: Inspection,
        found: &Match,
        method: Method,
    ) -> Result<(), Refusal> {
        let mut site = Site::new(&found.name, &self.file.name, FunctionKind::User, method);
        site.role = if demangle::is_part(&found.symbol) { Role::Part } else { Role::Function };
        site.legacy_name = Some(found.legacy_name());
        let Signature { reads, return_rule, .. } =
            self.signatures.get(&address).cloned().unwrap_or_default();
        site.return_rule = return_rule.unwrap_or(site.return_rule);
        site.values = reads.iter().flat_map(|it| it.names.clone()).collect();
        let (entry, is_go) = (code.entry, code.is_go);
        if method == Method::Exits {
            self.add_with_exits(address, code, site)?;
        } else {
            let only_returns = |exits: &Vec<code::Exit>| {
                exits.iter().all(|exit| exit.destination == Destination::Caller)
            };
            site.unseen_tail_calls = !code.exits.as_ref().is_ok_and(only_returns);
            let site = self.add_entry(address, &code, site);
            self.probes
                .insert((code.entry, true), (Meaning::function_return(site, true), code.is_go));
        }
        self.meaning(entry, is_go).reads = reads;
        Ok(())
    }

    fn objection_to_trampoline(&mut self, address: u64, code: &Inspection) -> Option<String> {
        match self.limits.returns {
            _ if self.limits.may_jump && code.exits.is_ok() => Some("--user-probes jump".into()),
            Returns::Trampoline => None,
            Returns::Sites => Some("--returns sites".into()),
            Returns::Auto if self.limits.hazard.is_some() => self.limits.hazard.clone(),
            Returns::Auto if self.limits.spares_backtraces && self.do_exits_serve(code) => {
                Some("why and watch leave return addresses alone".into())
            }
            // The kernel drops returns in silence beyond 64 nested trampolines.
            Returns::Auto if self.call_graph.is_recursive(self.file, address) => {
                Some("it may be recursive".into())
            }
            Returns::Auto => code
                .exposes_return_address(self.file, self.limits.may_read_return_address)
                .then(|| "its return address may be read".into()),
        }
    }

    /// Whether probes on exits see the end of each call, and follow no tail call into a function that one
    /// request may call a million times.
    fn do_exits_serve(&self, code: &Inspection) -> bool {
        let serves = |exit: &code::Exit| match exit.destination {
            Destination::Caller => true,
            Destination::Function(callee) => !self
                .called_in_loops
                .get_or_init(|| code::called_in_loops(self.file))
                .contains(&callee),
            Destination::Unknown => false,
        };
        code.exits.as_ref().is_ok_and(|exits| exits.iter().all(serves))
    }

    fn add_entry(&mut self, address: u64, code: &Inspection, site: Site) -> SiteId {
        let site = self.catalog.add_site(Site { is_entry_stepped: code.is_entry_stepped, ..site });
        self.sites.insert(address, Some(site));
        self.meaning(code.entry, code.is_go).entry = Some((site, Step::Enter));
        site
    }

    fn add_with_exits(
        &mut self,
        address: u64,
        mut code: Inspection,
        site: Site,
    ) -> Result<(), Refusal> {
        let exits = std::mem::replace(&mut code.exits, Ok(Vec::new()))?;
        let tail_callees = self.tail_callees(&exits);
        let site = self.add_entry(address, &code, Site { tail_callees, ..site });
        for exit in exits {
            let step =
                if exit.destination == Destination::Caller { Step::Return } else { Step::Jump };
            if let Destination::Function(callee) = exit.destination {
                self.tail_calls.push((exit.address, callee));
            }
            match &mut self.meaning(exit.address, code.is_go).exit {
                Some(taken) => taken.shared = true,
                free => *free = Some(ExitAction::new(site, step, exit.when)),
            }
        }
        Ok(())
    }

    fn tail_callees(&self, exits: &[code::Exit]) -> Vec<String> {
        let mut names = BTreeSet::new();
        for exit in exits {
            if let Destination::Function(callee) = exit.destination {
                names.insert(self.helper_name(callee).to_string());
            }
        }
        names.into_iter().collect()
    }

    fn meaning(&mut self, address: u64, is_go: bool) -> &mut Meaning {
        &mut self.probes.entry((address, false)).or_insert((Meaning::default(), is_go)).0
    }

    fn helper_name(&self, address: u64) -> &str {
        self.file.table().at(address).first().map_or("", |symbol| symbol.name())
    }

    fn helper_site(&self, address: u64) -> Site {
        let name = self.helper_name(address);
        Site {
            role: Role::Helper,
            ..Site::new(name, &self.file.name, FunctionKind::User, Method::Exits)
        }
    }

    /// Probes a function for the analysis's sake.
    pub(in crate::symbols) fn add_sentinel(&mut self, address: u64, sentinel: Sentinel) {
        let Ok(body) = Body::decode(self.file, address) else { return };
        let Ok(entry) = body.entry_probe(self.file, self.limits.spares_calls, 0) else { return };
        let is_traced = self.sites.get(&address).is_some_and(Option::is_some);
        if is_traced || self.meaning(entry, body.is_go).entry.is_some() {
            return;
        }
        let abandons_calls = sentinel == Sentinel::Abandons;
        let site = self.catalog.add_site(Site { abandons_calls, ..self.helper_site(address) });
        let step =
            if sentinel == Sentinel::SwitchesStacks { Step::LeaveStack } else { Step::Enter };
        self.meaning(entry, body.is_go).entry = Some((site, step));
        match sentinel {
            Sentinel::SwitchesStacks => {
                for hand_over in code::hand_overs(self.file, address) {
                    self.meaning(hand_over, false).exit =
                        Some(ExitAction::new(site, Step::ResumeStack, When::Always));
                }
            }
            // An entry at that position ends every call that lay deeper.
            Sentinel::Abandons if !body.is_go => {
                for landing in body.landings(self.file) {
                    self.probes.entry((landing, false)).or_insert((Meaning::entry(site), false));
                }
            }
            Sentinel::Abandons | Sentinel::Catches => {}
        }
    }

    /// A call that ends in a tail jump lasts until the function that it jumps to returns. Probing
    /// that one as a helper gives the true duration and result.
    pub(in crate::symbols) fn follow_tail_calls(&mut self) {
        for depth in 0..=MAX_HELPER_DEPTH {
            let tail_calls = std::mem::take(&mut self.tail_calls);
            let is_new =
                |callee: &u64| depth < MAX_HELPER_DEPTH && !self.sites.contains_key(callee);
            let mut helpers =
                self.inspect(tail_calls.iter().map(|(_, callee)| *callee).filter(is_new).collect());
            for (jump, callee) in tail_calls {
                if let Some(code) = helpers.remove(&callee) {
                    self.sites.insert(callee, None);
                    // A callee that cannot be probed leaves the jump a plain one.
                    let _ = code.and_then(Inspection::for_breakpoint).and_then(|code| {
                        self.add_with_exits(callee, code, self.helper_site(callee))
                    });
                }
                if let Some(&Some(callee)) = self.sites.get(&callee)
                    && let Some(exit) = &mut self.meaning(jump, false).exit
                {
                    (exit.step, exit.continues_in) = (Step::Continue, Some(callee));
                }
            }
        }
    }

    /// Exits and trampolines come first: when probes go live one by one, no entry may precede its exits.
    pub(in crate::symbols) fn into_probes(self) -> Vec<UserProbe> {
        let probe = |((address, _), (meaning, is_go))| {
            let is_only_for_jump = self.only_for_jumps.contains(&address);
            let plain = UserProbe::new(self.file.file_offset(address)?, meaning);
            Some(UserProbe { is_go, is_only_for_jump, ..plain })
        };
        let mut probes: Vec<UserProbe> = self.probes.into_iter().filter_map(probe).collect();
        probes.sort_by_key(|probe| probe.meaning.entry.is_some());
        probes
    }
}

/// Of the names at one address, that with the lowest rank is shown.
fn rank(found: &Match) -> (bool, bool, usize, usize) {
    let underscores = found.name.bytes().take_while(|byte| *byte == b'_').count();
    (!found.is_named, found.name.contains('@'), underscores, found.name.len())
}
