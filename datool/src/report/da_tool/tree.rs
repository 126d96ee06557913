//! The terminal tree and `func_delay_stack`, which show the same paths.

use std::io::{self, Write};

use super::{microseconds, name, percent, ratio};
use crate::{
    analysis::{Legacy, Merged, Node, Profile, Thread, Totals},
    event::Context,
};

/// A call path, or the waits in one.
struct Path<'a> {
    /// `None` for the waits.
    node: Option<Merged<'a>>,
    calls: u64,
    non_negative: u64,
    global_us: u64,
    /// The part of `global_us` that is in complete calls.
    whole_us: u64,
}

pub(super) struct Root<'a> {
    profile: &'a Profile,
    tid: u32,
    valid_us: u64,
    local_us: u64,
    children: Vec<Path<'a>>,
}

/// The paths of a parent's nodes, and its waits.
fn paths<'a>(nodes: impl IntoIterator<Item = &'a Node>, parent: &Totals) -> Vec<Path<'a>> {
    let path = |node: Merged<'a>| {
        let Totals { calls, negative, total_ns, incomplete_ns, .. } = node.totals;
        let global_us = microseconds(total_ns);
        let whole_us = global_us.saturating_sub(microseconds(incomplete_ns));
        Path { node: Some(node), calls, non_negative: calls - negative, global_us, whole_us }
    };
    let is_shown = |path: &Path| path.calls > 0 || path.global_us > 0 || !path.below().is_empty();
    // da-tool does not tell interrupts apart.
    let merged = Merged::by(nodes, |_| Context::Task);
    let mut paths: Vec<Path> = merged.into_iter().map(path).filter(is_shown).collect();
    let (calls, us) = (parent.waits, microseconds(parent.wait_ns));
    if calls > 0 {
        paths.push(Path { node: None, calls, non_negative: calls, global_us: us, whole_us: us });
    }
    paths
}

/// What its children leave of a path's time.
fn local_us(global_us: u64, children: &[Path]) -> u64 {
    children.iter().fold(global_us, |left, path| left.saturating_sub(path.global_us))
}

impl<'a> Path<'a> {
    fn name(&self, profile: &Profile) -> String {
        name(profile, self.node.as_ref().map(|node| node.function))
    }

    fn below(&self) -> Vec<Self> {
        self.node.as_ref().map(|node| paths(node.below(), &node.totals)).unwrap_or_default()
    }
    /// Of the complete calls.
    fn means_us(&self, local_us: u64) -> (f64, f64) {
        let local_us = local_us as f64 * ratio(self.whole_us, self.global_us);
        (
            if self.calls == 0 { 0.0 } else { local_us / self.calls as f64 },
            ratio(self.whole_us, self.calls),
        )
    }
}

impl<'a> Root<'a> {
    pub(super) fn new(profile: &'a Profile, thread: &'a Thread, legacy: &Legacy) -> Self {
        let valid_us = microseconds(legacy.valid_ns);
        let children = paths(&thread.tree, &legacy.top_level);
        let local_us = local_us(valid_us, &children);
        Self { profile, tid: thread.tid, valid_us, local_us, children }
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
            let &Path { calls, non_negative, global_us, .. } = path;
            let (name, children) = (path.name(self.profile), path.below());
            let local_us = local_us(global_us, &children);
            let (branch, bar) = if index + 1 == paths.len() { ('└', "") } else { ('├', "│") };
            let (local_mean, global_mean) = path.means_us(local_us);
            let [local_share, global_share] =
                [local_us, global_us].map(|us| percent(us, self.valid_us));
            writeln!(
                out,
                "{indent}{branch}─────{name}{{local:({local_us}, {local_share}, {local_mean:.3}), \
                 global:({global_us}, {global_share}, {global_mean:.3}), \
                 times:{calls}, (int)ret>=0 times:{non_negative}}}"
            )?;
            self.write_branches(&children, &format!("{indent}{bar}         "), depth - 1, out)?;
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
            let &Path { calls, non_negative, global_us, .. } = path;
            let (name, children) = (path.name(self.profile), path.below());
            let local_us = local_us(global_us, &children);
            let (local_mean, global_mean) = path.means_us(local_us);
            let [local_share, global_share] =
                [local_us, global_us].map(|us| percent(us, self.valid_us));
            writeln!(
                out,
                "{callers};{name} {local_us},localDelaySum,{local_us},localAvedelay,{local_mean:.6},\
                 localPercentage,{local_share},globalDelaySum,{global_us},globalAvedelay,{global_mean:.6},\
                 globalPercentage,{global_share},times ,{calls:5},(int)ret>=0 times,{non_negative}"
            )?;
            self.write_lines(&children, &format!("{callers};{name}"), out)?;
        }
        Ok(())
    }
}
