//! Says of each function and listener in a worker's stream whose it is, and from when on its calls are stalls.

use super::{
    Dumps,
    baseline::{Baseline, Limit},
    protocol::{ServerName, Usual},
};
use crate::{
    analysis::questions::meter::MeteredFunction,
    capture::{OwnerId, Owners, Server},
    event::FunctionKind,
    session::{Plan, watch_flags::WatchFlags},
};

/// One of the targets of a worker.
pub(crate) struct WatchedTarget {
    pub(crate) label: String,
    /// Whether the user has chosen that. If not, each of its pods is a server with a label of its own.
    pub(crate) is_named: bool,
    pub(crate) flags: WatchFlags,
    pub(crate) plan: Plan,
    pub(crate) dumps: Dumps,
    /// What a forerunner has learnt of its listeners.
    pub(crate) usual: Vec<Usual>,
}

impl WatchedTarget {
    pub(super) fn has_series_by_pod(&self) -> bool {
        !self.is_named && self.flags.trace.pod.is_some()
    }

    pub(super) fn server_name(&self, pod: Option<&String>) -> ServerName {
        let pod = pod.filter(|_| self.has_series_by_pod()).cloned();
        ServerName { target: self.label.clone(), pod }
    }

    fn wants(&self, server: &Server) -> bool {
        let mut listeners = self.plan.requests.listeners.iter();
        server.address.as_ref().is_none_or(|address| listeners.any(|it| it.matches(address)))
    }
}

pub(super) enum Rule {
    Fixed { limit_ns: u64 },
    Learnt(Box<Baseline>),
}

/// A function or a listener.
pub(super) struct Subject {
    pub(super) kind: FunctionKind,
    /// The calls of one owner that stall together share a dump.
    pub(super) owner_id: OwnerId,
    pub(super) pod: Option<String>,
    /// Only for a listener.
    pub(super) address: String,
    /// The indexes of the targets in whose series it counts.
    pub(super) targets: Vec<usize>,
    /// With the index of the target that gets its dumps. `None` if it has no stalls.
    pub(super) rule: Option<(Rule, usize)>,
    /// How many of a listener's turns have ended with a reply, and how many without one that may have needed none.
    pub(super) answered_turns: u64,
    pub(super) silent_turns: u64,
}

impl Subject {
    pub(super) fn new(
        function: MeteredFunction<'_>,
        targets: &[WatchedTarget],
        owners: &Owners,
    ) -> Self {
        let server =
            owners.server(function.name).filter(|_| function.kind == FunctionKind::Request);
        let own = match &server {
            _ if !function.is_reported => Vec::new(),
            Some(server) => {
                let parts = server.owner.parts.iter().copied();
                parts.filter(|part| targets.get(*part).is_some_and(|it| it.wants(server))).collect()
            }
            None => vec![0],
        };
        let limit_of =
            |index: &usize| Some((targets[*index].flags.limit_ns(function.name)?, *index));
        let fixed = own.iter().filter_map(limit_of).min();
        let learning =
            own.iter().find(|index| server.is_some() && targets[**index].flags.dumps.is_some());
        let address: String =
            server.iter().map(|it| Server::address_text(it.address.as_ref())).collect();
        let pod = server.as_ref().and_then(|server| server.owner.pod.clone());
        let baseline = |target: &WatchedTarget| {
            let inherited = target.usual.iter().find(|it| it.pod == pod && it.address == address);
            Box::new(Baseline::new(inherited.map(|it| it.ns)))
        };
        let rule = match (fixed, learning) {
            (Some((limit_ns, index)), _) => Some((Rule::Fixed { limit_ns }, index)),
            (None, Some(index)) => Some((Rule::Learnt(baseline(&targets[*index])), *index)),
            (None, None) => None,
        };
        Self {
            kind: function.kind,
            owner_id: server.as_ref().map_or(0, |server| server.owner_id),
            address,
            pod,
            targets: own,
            rule,
            answered_turns: 0,
            silent_turns: 0,
        }
    }

    /// Whether a client waits for a reply to whatever it sends here. Those of a log's or a broker's listener do not.
    pub(super) fn usually_replies(&self) -> bool {
        const ANSWERED_PER_SILENT: u64 = 10;
        self.answered_turns > ANSWERED_PER_SILENT * self.silent_turns
    }

    /// What its slower requests usually take, once that is known.
    pub(super) fn usual(&self) -> Option<Usual> {
        let ns = self.limit()?.usual_ns.filter(|ns| *ns > 0)?;
        Some(Usual { pod: self.pod.clone(), address: self.address.clone(), ns })
    }

    pub(super) fn limit(&self) -> Option<Limit> {
        self.rule.as_ref().map(|(rule, _)| match rule {
            Rule::Fixed { limit_ns } => Limit { ns: *limit_ns, usual_ns: None },
            Rule::Learnt(baseline) => baseline.limit,
        })
    }

    pub(super) fn baseline(&mut self) -> Option<&mut Baseline> {
        match &mut self.rule {
            Some((Rule::Learnt(baseline), _)) => Some(baseline),
            _ => None,
        }
    }

    /// The index of the target that gets its dumps.
    pub(super) fn dumping_target(&self) -> usize {
        self.rule.as_ref().map_or(0, |(_, index)| *index)
    }
}
