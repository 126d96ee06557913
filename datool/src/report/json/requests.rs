//! The fields that only requests have.

use serde_json::{Value, json};

use super::{latency, stacks};
use crate::{
    analysis::{Apart, Function, Profile, Request, Segment},
    report::{path_words, stack_words},
};

/// A path can have thousands of segments.
const MAX_SEGMENTS: usize = 200;

pub(super) fn add_to_row(fields: &mut Value, function: &Function) {
    fields["queue_ns"] = latency(function.queue);
    fields["overlapping"] = json!(function.apart.get(&Apart::Overlapping).unwrap_or(&0));
    fields["other_turns"] =
        function.apart.iter().map(|(apart, turns)| (apart.key(), *turns)).collect();
}

pub(super) fn add_to_call(fields: &mut Value, request: &Request, profile: &Profile) {
    let mut longest = Vec::from_iter(&request.path);
    longest.sort_by_key(|segment| std::cmp::Reverse(segment.duration_ns()));
    longest.truncate(MAX_SEGMENTS);
    longest.sort_by_key(|segment| segment.start_ns);
    fields["queue_ns"] = json!(request.queue_ns);
    fields["omitted_segments"] = json!(request.path.len() - longest.len());
    fields["path"] = longest.into_iter().map(|found| segment(found, profile)).collect();
}

fn segment(segment: &Segment, profile: &Profile) -> Value {
    let sampling = &profile.sampling;
    let frames =
        path_words::stack(segment).map(|stack| stack_words::user_frames(sampling, stack, 0));
    let waker = segment.wait.as_ref().and_then(|wait| wait.waker.as_ref());
    json!({
        "start_ns": segment.start_ns.saturating_sub(profile.begin_ns),
        "duration_ns": segment.duration_ns(),
        "stage": segment.stage.key(),
        "pid": segment.pid,
        "tid": segment.tid,
        "exact": segment.is_exact,
        "servers": Vec::from_iter(segment.hops().iter().map(|hop| &*hop.address)),
        "stack": frames.as_deref().map(stacks::names),
        "waited_for": waker.map(|waker| stacks::waker(profile, waker)),
    })
}
