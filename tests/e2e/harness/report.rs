//! The JSON contract, as a user's script would read it.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub(crate) struct Report {
    schema: u32,
    pub(crate) events: Events,
    pub(crate) warnings: Vec<String>,
    pub(crate) counters: BTreeMap<String, u64>,
    pub(crate) samples: BTreeMap<String, u64>,
    pub(crate) functions: Vec<Function>,
    pub(crate) threads: Vec<Thread>,
    #[serde(flatten)]
    pub(crate) stacks: super::Stacks,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Events {
    pub(crate) received: u64,
    pub(crate) lost: u64,
    pub(crate) lost_calls: Option<u64>,
    pub(crate) missed: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) kind: String,
    pub(crate) calls: u64,
    pub(crate) incomplete: u64,
    pub(crate) incomplete_reasons: BTreeMap<String, u64>,
    pub(crate) longest_incomplete_ns: Option<u64>,
    pub(crate) tail_jumps: u64,
    pub(crate) total_ns: u64,
    pub(crate) off_cpu_ns: u64,
    pub(crate) self_ns: u64,
    #[serde(flatten)]
    pub(crate) waits: Waits,
    pub(crate) errors: BTreeMap<String, u64>,
    pub(crate) counters: BTreeMap<String, u64>,
    pub(crate) self_counters: BTreeMap<String, u64>,
    pub(crate) samples: BTreeMap<String, u64>,
    pub(crate) tracing_cost_ns: Option<u64>,
    pub(crate) detached_at_ns: Option<u64>,
    pub(crate) return_rule: String,
    pub(crate) latency_ns: Option<Latency>,
    pub(crate) ok: Class,
    pub(crate) failed: Class,
    /// Only a row of requests has this and `overlapping`.
    pub(crate) queue_ns: Option<Latency>,
    pub(crate) overlapping: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Waits {
    pub(crate) sleep_ns: u64,
    pub(crate) blocked_ns: u64,
    pub(crate) runqueue_ns: u64,
    pub(crate) parked_ns: u64,
}

impl Waits {
    fn sum_ns(&self) -> u64 {
        self.sleep_ns + self.blocked_ns + self.runqueue_ns + self.parked_ns
    }
}

#[derive(Debug, Deserialize)]
pub(crate) struct Peer {
    pub(crate) context: Option<String>,
    pub(crate) comm: Option<String>,
    pub(crate) count: u64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Class {
    pub(crate) calls: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Latency {
    pub(crate) min: u64,
    pub(crate) p99: u64,
    pub(crate) max: u64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Thread {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) comm: String,
    pub(crate) span_ns: u64,
    pub(crate) sched: Sched,
    pub(crate) tree: Vec<Node>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Sched {
    pub(crate) on_cpu_ns: u64,
    pub(crate) off_cpu_ns: u64,
    pub(crate) unknown_ns: u64,
    pub(crate) switches: u64,
    pub(crate) migrations: u64,
    #[serde(default)]
    pub(crate) unseen_switch_ins: u64,
    #[serde(default)]
    pub(crate) unseen_switch_outs: u64,
    pub(crate) unseen_wakeups: u64,
    #[serde(flatten)]
    pub(crate) waits: Waits,
    pub(crate) runqueue_latency_ns: Option<Latency>,
    pub(crate) woken_by: Vec<Peer>,
    pub(crate) preempted_by: Vec<Peer>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Node {
    name: String,
    context: String,
    pub(crate) calls: u64,
    incomplete: u64,
    total_ns: u64,
    self_ns: u64,
    off_cpu_ns: u64,
    sleep_ns: u64,
    blocked_ns: u64,
    runqueue_ns: u64,
    parked_ns: u64,
    children: Vec<Node>,
}

/// The sums over all threads for one call path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Path {
    pub(crate) calls: u64,
    pub(crate) incomplete: u64,
    pub(crate) off_cpu_ns: u64,
    /// The part of it that is in no callee.
    pub(crate) own_off_cpu_ns: u64,
    pub(crate) total_ns: u64,
}

impl Report {
    /// Also checks what must hold in every report.
    #[track_caller]
    pub(crate) fn parse(json: &str) -> Self {
        let mut parser = serde_json::Deserializer::from_str(json);
        parser.disable_recursion_limit();
        let report =
            Self::deserialize(&mut parser).unwrap_or_else(|error| panic!("{error}: {json:.2000}"));
        assert_eq!(report.schema, 1);
        for Thread { span_ns, sched, .. } in &report.threads {
            assert_eq!(*span_ns, sched.on_cpu_ns + sched.off_cpu_ns + sched.unknown_ns);
            assert_eq!(sched.off_cpu_ns, sched.waits.sum_ns());
        }
        for function in &report.functions {
            assert_eq!(function.off_cpu_ns, function.waits.sum_ns(), "{}", function.name);
        }
        let in_tree: u64 = report.paths().values().map(|path| path.calls).sum();
        let on_threads = report
            .functions
            .iter()
            .filter(|function| !["span", "request"].contains(&&*function.kind));
        assert_eq!(in_tree, on_threads.map(|function| function.calls).sum::<u64>());
        report
    }

    #[track_caller]
    pub(crate) fn function(&self, name: &str) -> &Function {
        let found = self.functions.iter().find(|function| function.name == name);
        found.unwrap_or_else(|| {
            panic!("no {name} among {:#?}\n{:#?}", self.functions, self.warnings)
        })
    }

    #[track_caller]
    pub(crate) fn thread(&self, comm: &str) -> &Thread {
        self.threads.iter().find(|thread| thread.comm == comm).expect(comm)
    }

    /// By path, such as `main>read`; a call in an interrupt reads `softirq:udp_rcv`.
    pub(crate) fn paths(&self) -> BTreeMap<String, Path> {
        let mut paths = BTreeMap::new();
        self.threads.iter().for_each(|thread| add_paths(&thread.tree, "", &mut paths));
        paths
    }

    /// Checks the whole tree: every path, with its complete and incomplete calls.
    #[track_caller]
    pub(crate) fn assert_tree(&self, expected: &[(&str, u64, u64)]) {
        let paths = self.paths();
        let found: Vec<_> =
            paths.iter().map(|(name, path)| (name.as_str(), path.calls, path.incomplete)).collect();
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        assert_eq!(found, expected, "{:#?}", self.warnings);
    }

    /// Checks that all of a function's incomplete calls have this reason.
    #[track_caller]
    pub(crate) fn assert_incomplete(&self, name: &str, count: u64, reason: &str) {
        assert_eq!(
            self.function(name).incomplete_reasons,
            [(reason.into(), count)].into(),
            "{name}"
        );
    }

    #[track_caller]
    pub(crate) fn assert_warns(&self, text: &str) {
        assert!(
            self.warnings.iter().any(|warning| warning.contains(text)),
            "{text}: {:#?}",
            self.warnings
        );
    }
}

/// The strings of a report's groups in order, each with its calls.
pub(crate) fn groups(report: &serde_json::Value) -> Vec<(&str, u64)> {
    let all = report["groups"].as_array().unwrap().iter();
    let mut pairs = Vec::from_iter(
        all.map(|it| (it["value"].as_str().unwrap(), it["calls"].as_u64().unwrap())),
    );
    pairs.sort_unstable();
    pairs
}

fn add_paths(nodes: &[Node], parent: &str, paths: &mut BTreeMap<String, Path>) {
    for node in nodes {
        let sum = |figure: fn(&Node) -> u64| node.children.iter().map(figure).sum::<u64>();
        let own_off_cpu_ns = node.off_cpu_ns - sum(|child| child.off_cpu_ns);
        assert_eq!(
            node.total_ns,
            node.self_ns + own_off_cpu_ns + sum(|child| child.total_ns),
            "{}",
            node.name
        );
        assert_eq!(
            node.off_cpu_ns,
            node.sleep_ns + node.blocked_ns + node.runqueue_ns + node.parked_ns,
            "{}",
            node.name
        );
        let context =
            if node.context == "task" { String::new() } else { format!("{}:", node.context) };
        let name = format!("{parent}{context}{}", node.name);
        add_paths(&node.children, &format!("{name}>"), paths);
        let path = paths.entry(name).or_default();
        path.calls += node.calls;
        path.total_ns += node.total_ns;
        path.incomplete += node.incomplete;
        path.off_cpu_ns += node.off_cpu_ns;
        path.own_off_cpu_ns += own_off_cpu_ns;
    }
}
