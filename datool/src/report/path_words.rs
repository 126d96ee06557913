//! A request's path as people read it.

use std::cmp::Reverse;

use super::{
    printable,
    stack_words::{self, path, path_of, state_on, user_frames},
};
use crate::{
    analysis::{Profile, Segment, Stage, Waker},
    event::Sample,
};

/// A path shows only the segments that have at least one part in so many of its time.
const PARTS: u64 = 100;

/// What a request waits for in this stage, in a few words.
pub(super) fn stage(stage: Stage) -> &'static str {
    match stage {
        Stage::Running => "running",
        Stage::Waiting(wait) => wait.text(),
        Stage::AcceptQueue => "queued before its connection was accepted",
        Stage::ReceiveQueue => "queued before it was read",
        Stage::BusyLoop => {
            "waiting for other requests, which had its thread or a lock that it needs"
        }
        Stage::OtherWork => "waiting for other work, which had a thread or a lock that it needs",
        Stage::IdleLoop => "waiting for another task or a timer",
        Stage::OtherProcess => "waiting for another process, such as a child",
        Stage::Collection => "garbage collection",
        Stage::Upstream => "waiting for its reply",
        Stage::Remote => "waiting for another host",
        Stage::ClientSends => "waiting for the client to send the rest of the request",
        Stage::ClientReads => "waiting for the client to read the reply",
        Stage::Nagle => "the end of the reply was held back by Nagle's algorithm",
    }
}

/// Such as `postgres (pid 640)`.
pub(super) fn process(pid: u32, profile: &Profile) -> String {
    match (pid, profile.peer_names.get(&pid)) {
        (0, _) => "a server".into(),
        (_, Some(name)) => format!("{} (pid {pid})", printable(name)),
        (_, None) => format!("process {pid}"),
    }
}

/// Where a segment is: in which process, and for an upstream at which address.
pub(super) fn place(segment: &Segment, profile: &Profile) -> String {
    let process = process(segment.pid, profile);
    match segment.hops().last() {
        Some(hop) => format!("{process} at {}", printable(&hop.address)),
        None => process,
    }
}

/// What a segment is, with what its thread waited on.
pub(super) fn title(segment: &Segment, profile: &Profile) -> String {
    match (segment.stage, &segment.wait) {
        (Stage::Waiting(state), Some(wait)) => {
            state_on(state, stack_words::on(&profile.sampling, state, wait.stack, wait.object))
        }
        _ => stage(segment.stage).into(),
    }
}

/// The stack of a segment's wait, or the one that most of its samples have.
pub(super) fn stack(segment: &Segment) -> Option<Sample> {
    let mut samples = Vec::from_iter(segment.samples.iter().map(|(_, sample)| *sample));
    samples.sort_unstable();
    let commonest = samples.chunk_by(|a, b| a.stack == b.stack).max_by_key(|same| same.len());
    let of_wait =
        segment.wait.as_ref().map(|wait| wait.stack).filter(|stack| *stack != Sample::NONE);
    of_wait.or(commonest.map(|same| same[0]))
}

/// Such as `asleep on a timer in flush > nanosleep`.
pub(super) fn deed(waker: &Waker, profile: &Profile) -> Option<String> {
    let (doing, sampling) = (waker.doing.as_ref()?, &profile.sampling);
    let state = doing.state.map(|state| {
        state_on(state, stack_words::on(sampling, state, doing.stack, doing.object)) + " "
    });
    Some(format!(
        "{}in {}",
        state.unwrap_or_default(),
        path(&user_frames(sampling, doing.stack, doing.skipped_frames))
    ))
}

/// Where in the code a segment was, and for whom it waited.
pub(super) fn details(segment: &Segment, profile: &Profile) -> Vec<String> {
    let mut lines = Vec::from_iter(
        stack(segment).map(|stack| format!("in {}", path_of(&profile.sampling, stack))),
    );
    if let Some(waker) = segment.wait.as_ref().and_then(|wait| wait.waker.as_ref()) {
        let verb = match segment.stage {
            Stage::Waiting(state) => stack_words::verb(state),
            _ => "behind",
        };
        let name = stack_words::thread(waker.tid, &profile.peer_names);
        match deed(waker, profile) {
            Some(deed) => lines.push(format!("{verb} {name}, which was {deed}")),
            None if segment.stage.is_on_thread() => lines.push(format!("{verb} {name}")),
            None => {}
        }
    }
    lines
}

/// The longest segments of a path, up to `most` and in their order.
pub(super) fn notable(path: &[Segment], most: usize) -> Vec<&Segment> {
    let whole_ns =
        path.iter().fold(0_u64, |sum_ns, segment| sum_ns.saturating_add(segment.duration_ns()));
    let mut longest = Vec::from_iter(path);
    longest.sort_by_key(|segment| Reverse(segment.duration_ns()));
    // A path of nothing but short segments still shows a few.
    let notable = longest.partition_point(|segment| segment.duration_ns() >= whole_ns / PARTS);
    longest.truncate(notable.max(3).min(most));
    longest.sort_by_key(|segment| segment.start_ns);
    longest
}
