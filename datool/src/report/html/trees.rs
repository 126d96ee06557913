//! The call tree and the flame graph as flat rows, cut down to their heaviest nodes.

use serde_json::{Value, json};

use super::Names;
use crate::{
    analysis::{Node, Profile, Wait, total_ns},
    report::{flame::Frame, groups},
};

const MAX_ROWS: usize = 6000;

/// In the order of a walk from the top. No row is heavier than its parent.
struct Row<T> {
    depth: usize,
    total_ns: u64,
    item: T,
}

/// Keeps the heaviest rows, and returns how many were left out.
fn prune<T>(rows: &mut Vec<Row<T>>) -> usize {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    // The sort is stable, so a parent comes before a child of the same weight.
    order.sort_by_key(|index| std::cmp::Reverse(rows[*index].total_ns));
    let mut is_kept = vec![false; rows.len()];
    order.iter().take(MAX_ROWS).for_each(|index| is_kept[*index] = true);
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next() == Some(true));
    order.len() - rows.len()
}

enum Item<'a> {
    Threads(String),
    Calls(&'a Node),
}

fn flatten<'a>(nodes: &'a [Node], depth: usize, max_depth: usize, rows: &mut Vec<Row<Item<'a>>>) {
    for node in nodes.iter().filter(|_| depth <= max_depth) {
        rows.push(Row { depth, total_ns: node.totals.total_ns, item: Item::Calls(node) });
        flatten(&node.children, depth + 1, max_depth, rows);
    }
}

pub(super) fn calls(
    profile: &Profile,
    groups: &[groups::Group<'_>],
    max_depth: usize,
    names: &mut Names,
) -> Value {
    let mut rows = Vec::new();
    for group in groups.iter().filter(|group| !group.tree.is_empty()) {
        rows.push(Row {
            depth: 0,
            total_ns: total_ns(&group.tree),
            item: Item::Threads(groups::label(&group.threads)),
        });
        flatten(&group.tree, 1, max_depth, &mut rows);
    }
    let omitted = prune(&mut rows);
    let row = |Row { depth, total_ns, item }| match item {
        Item::Threads(label) => json!([depth, names.index(&label), "thread", total_ns]),
        Item::Calls(node) => {
            let (function, totals) = (&profile.functions[node.function], &node.totals);
            let (name, waits) =
                (names.index(&function.name), Wait::WITH_UNKNOWN.map(|wait| node.waits.ns(wait)));
            json!([
                depth,
                name,
                function.kind,
                total_ns,
                totals.calls,
                totals.incomplete,
                totals.self_ns,
                u8::from(node.is_uncertain()),
                waits
            ])
        }
    };
    json!({"rows": rows.into_iter().map(row).collect::<Value>(), "omitted": omitted})
}

pub(super) fn flames(root: &Frame, names: &mut Names) -> Value {
    let (mut rows, mut open): (Vec<Row<_>>, Vec<usize>) = Default::default();
    root.walk(&mut |path, frame| {
        open.truncate(path.len() - 1);
        open.push(rows.len());
        rows.push(Row { depth: path.len() - 1, total_ns: 0, item: path[path.len() - 1] });
        open.iter()
            .for_each(|row| rows[*row].total_ns = rows[*row].total_ns.saturating_add(frame.own_ns));
    });
    rows.retain(|row| row.total_ns > 0);
    let omitted = prune(&mut rows);
    let rows = rows.into_iter().map(|Row { depth, total_ns, item: (name, kind) }| {
        json!([depth, names.index(name), kind.key(), total_ns])
    });
    json!({"rows": rows.collect::<Value>(), "omitted": omitted})
}
