//! The terminal tree and `func_delay_stack`, which show the same paths.

use std::io::{self, Write};

use super::{microseconds, name, percent, ratio};
use crate::{
    analysis::{Legacy, Node, Profile, Thread, Totals, merge_nodes},
    event::Context,
};

struct Path {
    name: String,
    calls: u64,
    non_negative: u64,
    local_us: u64,
    global_us: u64,
    /// The part of `global_us` that is in complete calls.
    whole_us: u64,
    children: Vec<Path>,
}

pub(super) struct Root {
    tid: u32,
    valid_us: u64,
    local_us: u64,
    children: Vec<Path>,
}

/// da-tool does not tell interrupts apart.
fn without_contexts(nodes: &[Node]) -> Vec<Node> {
    let plain = |node: &Node| Node {
        context: Context::Task,
        children: without_contexts(&node.children),
        counts: node.counts.clone(),
        own: node.own.clone(),
        ..*node
    };
    nodes.iter().map(plain).collect()
}

/// The paths below a node, its waits among them, and what they leave of its time.
fn below(profile: &Profile, nodes: &[Node], parent: &Totals, global_us: u64) -> (Vec<Path>, u64) {
    let path = |&Node { function, totals, ref children, .. }: &Node| {
        let global_us = microseconds(totals.total_ns);
        let (children, local_us) = below(profile, children, &totals, global_us);
        let path = Path {
            name: name(profile, Some(function)),
            calls: totals.calls,
            non_negative: totals.calls - totals.negative,
            local_us,
            global_us,
            whole_us: global_us.saturating_sub(microseconds(totals.incomplete_ns)),
            children,
        };
        (path.calls > 0 || global_us > 0 || !path.children.is_empty()).then_some(path)
    };
    let mut paths: Vec<Path> = nodes.iter().filter_map(path).collect();
    let (calls, us) = (parent.waits, microseconds(parent.wait_ns));
    if calls > 0 {
        let (name, children) = (name(profile, None), Vec::new());
        paths.push(Path {
            name,
            calls,
            non_negative: calls,
            local_us: us,
            global_us: us,
            whole_us: us,
            children,
        });
    }
    let local_us = paths.iter().fold(global_us, |left, path| left.saturating_sub(path.global_us));
    (paths, local_us)
}

impl Path {
    /// Of the complete calls.
    fn means_us(&self) -> (f64, f64) {
        let local_us = self.local_us as f64 * ratio(self.whole_us, self.global_us);
        (
            if self.calls == 0 { 0.0 } else { local_us / self.calls as f64 },
            ratio(self.whole_us, self.calls),
        )
    }
}

impl Root {
    pub(super) fn new(profile: &Profile, thread: &Thread, legacy: &Legacy) -> Self {
        let (valid_us, nodes) =
            (microseconds(legacy.valid_ns), merge_nodes(without_contexts(&thread.tree)));
        let (children, local_us) = below(profile, &nodes, &legacy.top_level, valid_us);
        Self { tid: thread.tid, valid_us, local_us, children }
    }

    pub(super) fn write_tree(&self, depth: usize, out: &mut dyn Write) -> io::Result<()> {
        let &Self { tid, valid_us, local_us, .. } = self;
        if valid_us == 0 {
            return writeln!(out, "│\n├──pid: {tid}  data invalid!!!");
        }
        let share = percent(local_us, valid_us);
        writeln!(
            out,
            "│\n├──pid: {tid}{{local:({local_us}, {share}), global:({valid_us}, 100.000%)}}"
        )?;
        self.write_branches(&self.children, "│         ", depth, out)
    }

    fn write_branches(
        &self,
        paths: &[Path],
        indent: &str,
        depth: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        for (index, path) in paths.iter().enumerate().filter(|_| depth > 0) {
            let Path { name, calls, non_negative, local_us, global_us, .. } = path;
            let (branch, bar) = if index + 1 == paths.len() { ('└', "") } else { ('├', "│") };
            let (local_mean, global_mean) = path.means_us();
            let [local_share, global_share] =
                [local_us, global_us].map(|us| percent(*us, self.valid_us));
            writeln!(
                out,
                "{indent}{branch}─────{name}{{local:({local_us}, {local_share}, {local_mean:.3}), \
                 global:({global_us}, {global_share}, {global_mean:.3}), \
                 times:{calls}, (int)ret>=0 times:{non_negative}}}"
            )?;
            self.write_branches(
                &path.children,
                &format!("{indent}{bar}         "),
                depth - 1,
                out,
            )?;
        }
        Ok(())
    }

    pub(super) fn write_stacks(&self, out: &mut dyn Write) -> io::Result<()> {
        let &Self { tid, valid_us, local_us, .. } = self;
        if valid_us == 0 {
            return Ok(());
        }
        writeln!(
            out,
            "pid_{tid}; {local_us},localDelaySum,{local_us},localPercentage,{},\
             globalDelaySum,{valid_us},globalPercentage,100.000%",
            percent(local_us, valid_us)
        )?;
        self.write_lines(&self.children, &format!("pid_{tid}"), out)?;
        writeln!(out)
    }

    fn write_lines(&self, paths: &[Path], callers: &str, out: &mut dyn Write) -> io::Result<()> {
        for path in paths {
            let Path { name, calls, non_negative, local_us, global_us, .. } = path;
            let (local_mean, global_mean) = path.means_us();
            let [local_share, global_share] =
                [local_us, global_us].map(|us| percent(*us, self.valid_us));
            writeln!(
                out,
                "{callers};{name} {local_us},localDelaySum,{local_us},localAvedelay,{local_mean:.6},\
                 localPercentage,{local_share},globalDelaySum,{global_us},globalAvedelay,{global_mean:.6},\
                 globalPercentage,{global_share},times ,{calls:5},(int)ret>=0 times,{non_negative}"
            )?;
            self.write_lines(&path.children, &format!("{callers};{name}"), out)?;
        }
        Ok(())
    }
}
