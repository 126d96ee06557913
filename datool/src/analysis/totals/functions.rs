//! Groups sites into functions, and keeps each function's figures over all threads.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::series::Series;
use crate::{
    analysis::{Apart, Function, Latency, Options, Reason},
    event::{Cost, CountedTurns, FunctionKind, Method, ReturnRule, Role, Site, SiteId, ValueName},
};

pub(in crate::analysis) type FunctionId = u32;

/// What the pairing needs to know about a site. Fields that [`Site`] also has are explained there.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct SiteFacts {
    pub(in crate::analysis) function: FunctionId,
    pub(in crate::analysis) kind: FunctionKind,
    pub(in crate::analysis) role: Role,
    pub(in crate::analysis) has_trampoline: bool,
    pub(in crate::analysis) unseen_tail_calls: bool,
    pub(in crate::analysis) never_recurses: bool,
    pub(in crate::analysis) is_entry_only: bool,
    pub(in crate::analysis) abandons_calls: bool,
    pub(in crate::analysis) parks: bool,
    /// For a function that switches stacks: whether it keeps a way back to the stack that it
    /// leaves.
    pub(in crate::analysis) saves_context: bool,
    /// What the site's probes cost for each call: first inside the call, then in its caller.
    pub(in crate::analysis) cost_ns: [u32; 2],
    /// Whether the site is a whole user function or a system call, with none of the peculiarities
    /// that [`Self::as_ordinary`] rules out.
    pub(in crate::analysis) is_ordinary: bool,
}

impl SiteFacts {
    /// The same facts, for an ordinary site of this kind. As constants, they let the compiler leave all
    /// other cases out of the code that pairs its calls.
    #[inline(always)]
    pub(in crate::analysis) fn as_ordinary(self, kind: FunctionKind) -> Self {
        Self { kind, role: Role::Function, never_recurses: false, is_entry_only: false, ..self }
    }
}

/// The value of [`SiteFacts::cost_ns`] for a site whose kind of probe has this measured cost.
fn probe_cost_ns(site: &Site, cost: &Cost) -> [u32; 2] {
    // An event has only one probe, while the cost was measured for a pair.
    let inside_ns = if site.kind == FunctionKind::Event { 0 } else { cost.inside_ns };
    [inside_ns, cost.outside_ns].map(|ns| ns.min(u32::MAX.into()) as u32)
}

/// A function's calls, by their outcome.
#[derive(Clone, Default)]
pub(in crate::analysis) struct Calls {
    ok: Series,
    pub(in crate::analysis) failed: Series,
    /// The complete calls whose result is unknown, or says nothing about success.
    undecided: Series,
    pub(in crate::analysis) incomplete: BTreeMap<Reason, u64>,
    at_least_ns: BTreeMap<Reason, u64>,
    errors: BTreeMap<u16, u64>,
    tail_jumps: u64,
    /// These two are only for requests.
    queue: Series,
    apart: BTreeMap<Apart, u64>,
}

impl Calls {
    pub(in crate::analysis) fn add(&mut self, other: &Self) {
        for (series, more) in [
            (&mut self.ok, &other.ok),
            (&mut self.failed, &other.failed),
            (&mut self.undecided, &other.undecided),
            (&mut self.queue, &other.queue),
        ] {
            series.absorb(more);
            series.spill_if_long();
        }
        for (reason, count) in &other.incomplete {
            *self.incomplete.entry(*reason).or_default() += count;
        }
        for (reason, ns) in &other.at_least_ns {
            self.lasted_at_least(*reason, *ns);
        }
        for (error, count) in &other.errors {
            *self.errors.entry(*error).or_default() += count;
        }
        for (apart, count) in &other.apart {
            *self.apart.entry(*apart).or_default() += count;
        }
        self.tail_jumps += other.tail_jumps;
    }

    fn lasted_at_least(&mut self, reason: Reason, seen_ns: u64) {
        let longest_ns = self.at_least_ns.entry(reason).or_default();
        *longest_ns = seen_ns.max(*longest_ns);
    }

    /// The latency of all complete calls, whatever their result.
    pub(in crate::analysis) fn latency(&self) -> Option<Latency> {
        let mut all = self.undecided.clone();
        all.absorb(&self.ok);
        all.absorb(&self.failed);
        all.latency()
    }
}

/// What is known of a function, and its calls so far.
pub(in crate::analysis) struct FunctionTotals {
    pub(in crate::analysis) name: String,
    module: String,
    legacy_name: Option<String>,
    pub(in crate::analysis) kind: FunctionKind,
    pub(in crate::analysis) return_rule: ReturnRule,
    /// Whether `--under` names the function.
    pub(in crate::analysis) is_focus: bool,
    /// Whether reports show the function. They do not if it is probed only as a helper.
    pub(in crate::analysis) is_reported: bool,
    /// How the function's first site is probed.
    method: Method,
    /// Whether the cost of the probes was measured for all of the function's sites.
    is_cost_known: bool,
    pub(in crate::analysis) detached_at_ns: Option<u64>,
    pub(in crate::analysis) expressions: BTreeSet<String>,
    calls: Calls,
}

impl FunctionTotals {
    fn new(site: &Site, options: &Options) -> Self {
        let stated_rule = options.return_rules.iter().find(|(name, _)| *name == site.name);
        Self {
            name: site.name.clone(),
            module: site.module.clone(),
            legacy_name: site.legacy_name.clone(),
            kind: site.kind,
            return_rule: stated_rule.map_or(site.return_rule, |(_, rule)| *rule),
            is_focus: options.under.as_ref() == Some(&site.name),
            is_reported: false,
            is_cost_known: true,
            detached_at_ns: None,
            method: site.method,
            expressions: BTreeSet::new(),
            calls: Calls::default(),
        }
    }

    /// Counts a complete call. `result` is `None` for a call that ended in a tail jump.
    #[inline(always)]
    pub(in crate::analysis) fn complete(&mut self, duration_ns: u64, result: Option<u64>) {
        self.calls.tail_jumps += u64::from(result.is_none());
        let series = match result.and_then(|value| self.return_rule.is_failure(value)) {
            Some(false) => &mut self.calls.ok,
            Some(true) => {
                self.count_error(result.unwrap_or(0));
                &mut self.calls.failed
            }
            None => &mut self.calls.undecided,
        };
        series.record(duration_ns);
    }

    /// Notes for how long a complete request had waited before it was read.
    pub(in crate::analysis) fn queued(&mut self, queue_ns: u64) {
        self.calls.queue.record(queue_ns);
    }

    /// Takes quick requests that only the kernel has seen. Each has had its reply.
    pub(in crate::analysis) fn add_counted(&mut self, counted: &CountedTurns) {
        self.calls.ok.record_counts(&counted.durations_ns);
        self.calls.queue.record_counts(&counted.queues_ns);
    }

    /// Counts turns of connections that are no requests.
    pub(in crate::analysis) fn count_apart(&mut self, apart: Apart, count: u64) {
        *self.calls.apart.entry(apart).or_default() += count;
    }

    #[inline(never)]
    fn count_error(&mut self, result: u64) {
        if self.return_rule == ReturnRule::Errno {
            *self.calls.errors.entry(result.wrapping_neg() as u16).or_default() += 1;
        }
    }

    /// Counts a call without a duration, which was seen to be open for `seen_ns`.
    pub(in crate::analysis) fn incomplete(&mut self, reason: Reason, seen_ns: u64) {
        if reason.gives_lower_bound() && seen_ns > 0 {
            self.calls.lasted_at_least(reason, seen_ns);
        }
        *self.calls.incomplete.entry(reason).or_default() += 1;
    }

    /// Takes out the calls that were counted since the last time, if there are any.
    fn take_calls(&mut self) -> Option<Calls> {
        let calls = std::mem::take(&mut self.calls);
        let has_complete =
            [&calls.ok, &calls.failed, &calls.undecided].iter().any(|series| series.calls() > 0);
        (has_complete || !calls.incomplete.is_empty() || !calls.apart.is_empty()).then_some(calls)
    }

    /// Makes the profile's entry for the function. The times that come from the call tree are left
    /// at zero.
    pub(in crate::analysis) fn into_function(self, calls: Calls) -> Function {
        let all = calls.latency();
        let is_event = self.kind == FunctionKind::Event;
        // A span or a request is in no thread's tree, so its total comes from its durations.
        let total_ns = match all {
            Some(all) if self.kind.crosses_threads() => all.sum_ns,
            _ => 0,
        };
        let Calls { ok, failed, incomplete, at_least_ns, errors, tail_jumps, queue, apart, .. } =
            calls;
        Function {
            name: self.name,
            module: self.module,
            legacy_name: self.legacy_name,
            kind: self.kind,
            return_rule: self.return_rule,
            incomplete,
            at_least_ns,
            method: self.method,
            tail_jumps,
            total_ns,
            off_cpu_ns: 0,
            self_ns: 0,
            waits: Default::default(),
            counts: Default::default(),
            own: Default::default(),
            errors,
            cost_ns: self.is_cost_known.then_some(0),
            detached_at_ns: self.detached_at_ns,
            is_go: false,
            expressions: self.expressions,
            hits: Latency::calls_of(all.filter(|_| is_event)),
            all: all.filter(|_| !is_event),
            ok: ok.latency(),
            failed: failed.latency(),
            queue: queue.latency(),
            apart,
        }
    }
}

/// All sites of a trace, and the functions that they belong to.
#[derive(Default)]
pub(in crate::analysis) struct Functions {
    sites: Vec<SiteFacts>,
    /// The names of each site's values. Sites without values are absent.
    pub(in crate::analysis) value_names: HashMap<SiteId, Arc<[ValueName]>>,
    /// The functions' ids, by name, module and kind.
    ids: HashMap<(String, String, FunctionKind), FunctionId>,
    pub(in crate::analysis) totals: Vec<FunctionTotals>,
    /// The measured costs of probes. Their notes come before those of the sites.
    pub(in crate::analysis) costs: Vec<Cost>,
}

impl Functions {
    pub(in crate::analysis) fn add_site(&mut self, site: &Site, options: &Options) {
        // da-tool tells overloads apart, and the same import of two programs.
        let name =
            site.legacy_name.as_ref().filter(|_| options.is_for_da_tool).unwrap_or(&site.name);
        let key = (name.clone(), site.module.clone(), site.kind);
        let function = *self.ids.entry(key).or_insert_with(|| {
            self.totals.push(FunctionTotals::new(site, options));
            self.totals.len() as FunctionId - 1
        });
        let cost = self.costs.iter().find(|cost| cost.applies_to(site));
        let totals = &mut self.totals[function as usize];
        totals.is_reported |= site.role != Role::Helper;
        totals.is_cost_known &= cost.is_some();
        if !site.values.is_empty() {
            totals.expressions.extend(site.values.iter().map(|value| value.expression.clone()));
            self.value_names.insert(self.sites.len() as SiteId, site.values.clone().into());
        }
        self.sites.push(SiteFacts {
            function,
            kind: site.kind,
            role: site.role,
            has_trampoline: site.method == Method::Trampoline,
            unseen_tail_calls: site.unseen_tail_calls,
            never_recurses: site.never_recurses,
            is_entry_only: site.is_entry_only,
            abandons_calls: site.abandons_calls,
            parks: site.parks,
            is_ordinary: matches!(site.kind, FunctionKind::User | FunctionKind::Syscall)
                && site.role == Role::Function
                && !(site.never_recurses || site.is_entry_only || site.parks),
            saves_context: !site.name.ends_with("setcontext"),
            cost_ns: cost.map_or([0; 2], |cost| probe_cost_ns(site, cost)),
        });
    }

    /// Takes out each function's calls since the last time. Functions without any are absent.
    pub(in crate::analysis) fn take_calls(&mut self) -> BTreeMap<FunctionId, Calls> {
        let functions = (0..).zip(&mut self.totals);
        functions.filter_map(|(id, totals)| Some((id, totals.take_calls()?))).collect()
    }

    pub(in crate::analysis) fn name_of_site(&self, id: SiteId) -> &str {
        self.site(id).map_or("", |site| &self.totals[site.function as usize].name)
    }

    #[inline]
    pub(in crate::analysis) fn site(&self, id: SiteId) -> Option<SiteFacts> {
        self.sites.get(id as usize).copied()
    }
}
