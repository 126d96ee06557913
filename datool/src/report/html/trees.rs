//! The call tree and the flame graph as flat rows, cut down to their heaviest nodes.

use serde_json::{Value, json};

use super::Names;
use crate::{
    analysis::{Merged, Profile, Wait},
    report::{View, flame::Frame, groups, heaviest::Heaviest},
};

const MAX_ROWS: usize = 6000;

struct CallRows<'a> {
    profile: &'a Profile,
    names: &'a mut Names,
    heaviest: Heaviest,
    max_depth: usize,
    /// In the order of a walk from the top.
    rows: Vec<Value>,
}

impl CallRows<'_> {
    fn add(&mut self, nodes: Vec<Merged<'_>>, depth: usize) {
        for node in nodes {
            let (function, totals) = (&self.profile.functions[node.function], &node.totals);
            if !self.heaviest.keeps(totals.total_ns) {
                continue;
            }
            self.rows.push(json!([
                depth,
                self.names.index(&function.name),
                function.kind,
                totals.total_ns,
                totals.calls,
                totals.incomplete,
                totals.self_ns,
                u8::from(node.is_uncertain()),
                // The page shows a parked goroutine as asleep.
                Wait::WITH_UNKNOWN.map(|wait| match wait {
                    Wait::Sleep => node.waits.ns(wait).saturating_add(node.waits.ns(Wait::Parked)),
                    _ => node.waits.ns(wait),
                })
            ]));
            if depth < self.max_depth {
                self.add(node.callees(), depth + 1);
            }
        }
    }
}

pub(super) fn calls(profile: &Profile, view: &View, names: &mut Names) -> Value {
    let mut groups = groups::of(&profile.threads, view.per_thread);
    groups.retain(|group| group.threads.iter().any(|thread| !thread.tree.is_empty()));
    let mut weights_ns = groups::path_weights_ns(&groups, view.depth);
    weights_ns.extend(groups.iter().map(|group| group.total_ns));
    let heaviest = Heaviest::of(weights_ns, MAX_ROWS);
    let mut tree = CallRows { profile, names, heaviest, max_depth: view.depth, rows: Vec::new() };
    for group in groups {
        if tree.heaviest.keeps(group.total_ns) {
            let label = tree.names.index(&groups::label(&group.threads));
            tree.rows.push(json!([0, label, "thread", group.total_ns]));
            tree.add(group.tree(), 1);
        }
    }
    json!({"rows": tree.rows, "omitted": tree.heaviest.omitted})
}

/// The page shows the first of these, and the second, with the waits for work, on request.
pub(super) fn flames(profile: &Profile, view: &View, names: &mut Names) -> Vec<Value> {
    let busy_root = || {
        let mut root = Frame::of(profile, view);
        root.remove_idle();
        root
    };
    let mut graphs = vec![flame_rows(busy_root, names)];
    if Frame::of(profile, view).remove_idle() > 0 {
        graphs.push(flame_rows(|| Frame::of(profile, view), names));
    }
    graphs
}

fn flame_rows<'a>(root: impl Fn() -> Frame<'a>, names: &mut Names) -> Value {
    let mut rows = Vec::new();
    let mut heaviest = root().heaviest(MAX_ROWS);
    root().walk(&mut |path, figures| {
        let is_kept = figures.total_ns > 0 && heaviest.keeps(figures.total_ns);
        if let Some((name, kind)) = path.last().filter(|_| is_kept) {
            rows.push(json!([
                path.len() - 1,
                names.index(name),
                kind.key(),
                figures.total_ns,
                figures.samples
            ]));
        }
        is_kept
    });
    json!({"rows": rows, "omitted": heaviest.omitted})
}
