//! A slow request on its time axis: its critical path, with a level for each server that it goes through.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::bar::Bar;
use crate::{
    analysis::{Profile, Segment, Stage, Wait},
    report::{path_words, printable, words::duration},
};

/// So many of a segment's innermost frames are drawn below it.
const SHOWN_FRAMES: usize = 6;
const DESCRIBED_SEGMENTS: usize = 5;

/// The class that gives a segment its colour.
fn colour(stage: Stage) -> &'static str {
    match stage {
        Stage::Running | Stage::Collection => "running",
        Stage::Waiting(wait) => wait.key(),
        _ if stage.is_queue() => Wait::Runqueue.key(),
        _ => Wait::Sleep.key(),
    }
}

/// The bars below that of the request. Each wait for an upstream has one, around the upstream's own segments.
pub(super) fn bars(path: &[Segment], profile: &Profile) -> Vec<Bar> {
    let mut bars: Vec<Bar> = Vec::new();
    // For each level of upstreams: its site, and the index of its latest bar.
    let mut servers: Vec<(u32, usize)> = Vec::new();
    for segment in path {
        let (from_ns, to_ns) = (segment.start_ns, segment.end_ns);
        let bar = |depth, name, kind| Bar { depth, name, kind, from_ns, to_ns, samples: 0 };
        let hops = segment.hops();
        let kept =
            servers.iter().zip(hops).take_while(|((site, _), hop)| *site == hop.site).count();
        servers.truncate(kept);
        for (level, hop) in hops.iter().enumerate() {
            if level >= kept {
                servers.push((hop.site, bars.len()));
                bars.push(bar(level + 1, String::new(), "request"));
            }
            let server = &mut bars[servers[level].1];
            let pid = hops.get(level + 1).map_or(segment.pid, |next| next.caller_pid);
            if pid != 0 || server.name.is_empty() {
                server.name =
                    format!("{} at {}", path_words::process(pid, profile), printable(&hop.address));
            }
            server.to_ns = to_ns;
        }
        let depth = hops.len() + 1;
        bars.push(bar(depth, path_words::title(segment, profile), colour(segment.stage)));
        let frames =
            path_words::stack(segment).into_iter().flat_map(|stack| profile.sampling.frames(stack));
        let inner =
            Vec::from_iter(frames.filter(|(symbol, _)| !symbol.is_kernel).take(SHOWN_FRAMES));
        for (below, (symbol, _)) in (depth + 1..).zip(inner.into_iter().rev()) {
            let samples = segment.samples.len() as u64;
            bars.push(Bar { samples, ..bar(below, symbol.name.clone(), "user") });
        }
    }
    bars
}

/// A paragraph for each of the longest segments.
pub(super) fn describe(path: &[Segment], start_ns: u64, profile: &Profile) -> Vec<Value> {
    let mut longest = path_words::notable(path, DESCRIBED_SEGMENTS);
    longest.sort_by_key(|segment| Reverse(segment.duration_ns()));
    let paragraph = |segment: &Segment| {
        let title = format!(
            "From {}, for {}, in {}: {}",
            duration(segment.start_ns.saturating_sub(start_ns)),
            duration(segment.duration_ns()),
            path_words::place(segment, profile),
            path_words::title(segment, profile)
        );
        json!({"title": title, "lines": path_words::details(segment, profile)})
    };
    longest.into_iter().map(paragraph).collect()
}
