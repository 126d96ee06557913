//! Groups sites into functions, and keeps each function's figures over all threads.

use std::collections::{BTreeMap, HashMap};

use super::{Function, Options, Reason, series::Series};
use crate::event::{Cost, FunctionKind, Method, ReturnRule, Role, Site, SiteId};

pub(super) type FunctionId = u32;

/// What pairing needs to know about a site.
#[derive(Clone, Copy)]
pub(super) struct SiteFacts {
    pub(super) function: FunctionId,
    pub(super) kind: FunctionKind,
    pub(super) role: Role,
    pub(super) has_trampoline: bool,
    pub(super) unseen_tail_calls: bool,
    pub(super) never_recurses: bool,
    /// What its probes cost inside each call, and in the caller.
    pub(super) cost_ns: [u32; 2],
}

/// Some of a function's calls, whatever their outcome.
#[derive(Default)]
pub(super) struct Calls {
    pub(super) durations: Series,
    pub(super) failed: u64,
    pub(super) incomplete: u64,
}

pub(super) struct Tally {
    pub(super) name: String,
    module: String,
    legacy_name: Option<String>,
    pub(super) kind: FunctionKind,
    return_rule: ReturnRule,
    /// Whether `--under` names it.
    pub(super) is_focus: bool,
    /// False for a function that is probed only as a helper.
    pub(super) is_reported: bool,
    has_kretprobe: bool,
    is_cost_known: bool,
    pub(super) detached_at_ns: Option<u64>,
    ok: Series,
    failed: Series,
    undecided: Series,
    tail_jumps: u64,
    errors: BTreeMap<u16, u64>,
    incomplete: BTreeMap<Reason, u64>,
}

impl Tally {
    /// `result` is `None` for a call that ended in a tail jump.
    #[inline(always)]
    pub(super) fn complete(&mut self, duration_ns: u64, result: Option<u64>) {
        self.tail_jumps += u64::from(result.is_none());
        let series = match result.and_then(|value| self.return_rule.is_failure(value)) {
            Some(false) => &mut self.ok,
            Some(true) => {
                self.count_error(result.unwrap_or(0));
                &mut self.failed
            }
            None => &mut self.undecided,
        };
        series.record(duration_ns);
    }

    #[inline(never)]
    fn count_error(&mut self, result: u64) {
        if self.return_rule == ReturnRule::Errno {
            *self.errors.entry(result.wrapping_neg() as u16).or_default() += 1;
        }
    }

    pub(super) fn incomplete(&mut self, reason: Reason) {
        *self.incomplete.entry(reason).or_default() += 1;
    }

    /// Takes out the calls so far, if there are any.
    pub(super) fn take_calls(&mut self) -> Option<Calls> {
        let [mut durations, failed, undecided] =
            [&mut self.ok, &mut self.failed, &mut self.undecided].map(std::mem::take);
        durations.absorb(&failed);
        durations.absorb(&undecided);
        let incomplete = std::mem::take(&mut self.incomplete).into_values().sum();
        (durations.calls() + incomplete > 0).then_some(Calls {
            durations,
            failed: failed.calls(),
            incomplete,
        })
    }

    /// The times that depend on the call path are left at zero.
    pub(super) fn into_function(self) -> Function {
        let mut all = self.undecided;
        all.absorb(&self.ok);
        all.absorb(&self.failed);
        Function {
            name: self.name,
            module: self.module,
            legacy_name: self.legacy_name,
            kind: self.kind,
            return_rule: self.return_rule,
            incomplete: self.incomplete,
            has_kretprobe: self.has_kretprobe,
            tail_jumps: self.tail_jumps,
            total_ns: 0,
            off_cpu_ns: 0,
            self_ns: 0,
            waits: Default::default(),
            counts: Default::default(),
            own: Default::default(),
            errors: self.errors,
            cost_ns: self.is_cost_known.then_some(0),
            detached_at_ns: self.detached_at_ns,
            all: all.latency(),
            ok: self.ok.latency(),
            failed: self.failed.latency(),
        }
    }
}

#[derive(Default)]
pub(super) struct Functions {
    sites: Vec<SiteFacts>,
    ids: HashMap<(String, String, FunctionKind), FunctionId>,
    pub(super) tallies: Vec<Tally>,
    /// Their notes come before those of the sites.
    pub(super) costs: Vec<Cost>,
}

impl Functions {
    pub(super) fn add_site(&mut self, site: &Site, options: &Options) {
        // da-tool tells overloads apart, and the same import of two programs.
        let name =
            site.legacy_name.as_ref().filter(|_| options.is_for_da_tool).unwrap_or(&site.name);
        let key = (name.clone(), site.module.clone(), site.kind);
        let function = *self.ids.entry(key).or_insert_with(|| {
            let stated = options.return_rules.iter().find(|(name, _)| *name == site.name);
            self.tallies.push(Tally {
                name: site.name.clone(),
                module: site.module.clone(),
                legacy_name: site.legacy_name.clone(),
                kind: site.kind,
                return_rule: stated.map_or(site.return_rule, |(_, rule)| *rule),
                is_focus: options.under.as_ref() == Some(&site.name),
                is_reported: false,
                is_cost_known: true,
                detached_at_ns: None,
                has_kretprobe: site.method == Method::Kprobe,
                ok: Series::default(),
                failed: Series::default(),
                undecided: Series::default(),
                tail_jumps: 0,
                errors: BTreeMap::new(),
                incomplete: BTreeMap::new(),
            });
            self.tallies.len() as FunctionId - 1
        });
        self.tallies[function as usize].is_reported |= site.role != Role::Helper;
        let cost = self.costs.iter().find(|cost| cost.applies_to(site));
        self.tallies[function as usize].is_cost_known &= cost.is_some();
        self.sites.push(SiteFacts {
            function,
            kind: site.kind,
            role: site.role,
            has_trampoline: site.method == Method::Trampoline,
            unseen_tail_calls: site.unseen_tail_calls,
            never_recurses: site.never_recurses,
            cost_ns: cost.map_or([0; 2], |cost| {
                [cost.inside_ns, cost.outside_ns].map(|ns| ns.min(u32::MAX.into()) as u32)
            }),
        });
    }

    #[inline]
    pub(super) fn site(&self, id: SiteId) -> Option<SiteFacts> {
        self.sites.get(id as usize).copied()
    }
}
