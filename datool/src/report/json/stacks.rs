//! The fields that hold stacks. A stack is a list of names, outermost first.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use crate::{
    analysis::{
        Located, Profile, Sampling, Wait, WaitInterval, WaitSite, Waker, questions::why::Cause,
    },
    event::Sample,
    report::stack_words::{self, source, user_frames},
};

/// Takes them leaf first.
pub(super) fn names<'a>(frames: &[Located<'a>]) -> Vec<&'a str> {
    frames.iter().rev().map(|(symbol, _)| &*symbol.name).collect()
}

/// The line of each of those names.
pub(super) fn lines<'a>(frames: &[Located<'a>]) -> Vec<Option<&'a str>> {
    frames.iter().rev().map(|(_, line)| *line).collect()
}

fn kernel_names(sampling: &Sampling, stack: Sample) -> Vec<&str> {
    names(&Vec::from_iter(sampling.frames(stack).take_while(|(symbol, _)| symbol.is_kernel)))
}

fn with_stack(mut fields: Value, sampling: &Sampling, stack: Sample) -> Value {
    let frames = user_frames(sampling, stack, 0);
    fields["stack"] = json!(names(&frames));
    fields["lines"] = json!(lines(&frames));
    fields["source"] = json!(source(&frames));
    fields["kernel_stack"] = json!(kernel_names(sampling, stack));
    fields["cut_short"] = json!(sampling.is_whole(stack).map(|is_whole| !is_whole));
    fields
}

/// Those of the whole report.
pub(super) fn fields(profile: &Profile) -> Vec<(&'static str, Value)> {
    let ([whole, cut_short], waits) = (profile.whole_and_cut_samples(), &profile.waits);
    let counts = json!({
        "samples": {"whole": whole, "cut_short": cut_short},
        "waits": {"whole": waits.whole, "cut_short": waits.cut_short, "missing": waits.without_stack},
    });
    vec![
        ("min_wait_ns", json!(profile.sampling.waits.map(|waits| waits.min_ns))),
        ("waits", waits.sites.iter().map(|site| wait_site(profile, site)).collect()),
        ("sampled_stacks", sampled(&profile.sampling, &profile.whole.samples)),
        ("unwinding", counts),
    ]
}

/// By their names, the most frequent first. Each has the lines at which it was found most often.
pub(super) fn sampled(sampling: &Sampling, samples: &BTreeMap<Sample, u64>) -> Value {
    let mut by_names: BTreeMap<_, (u64, Sample)> = BTreeMap::new();
    let mut most_frequent_first = Vec::from_iter(samples);
    most_frequent_first.sort_by_key(|(_, count)| Reverse(**count));
    for (sample, count) in most_frequent_first {
        let user = names(&user_frames(sampling, *sample, 0));
        let key = (user, kernel_names(sampling, *sample), sampling.is_whole(*sample));
        by_names.entry(key).or_insert((0, *sample)).0 += count;
    }
    let mut stacks = Vec::from_iter(by_names.into_values());
    stacks.sort_by_key(|(count, _)| Reverse(*count));
    let fields = |(count, sample): (u64, Sample)| {
        let estimated_ns = count.saturating_mul(sampling.period_ns());
        with_stack(json!({"samples": count, "estimated_ns": estimated_ns}), sampling, sample)
    };
    stacks.into_iter().map(fields).collect()
}

fn wait_site(profile: &Profile, site: &WaitSite) -> Value {
    let fields = json!({
        "state": site.state.key(),
        "count": site.count,
        "total_ns": site.total_ns,
        "max_ns": site.max_ns,
        "ongoing": site.ongoing,
        "on": stack_words::site_on(site, &profile.sampling).unwrap_or(if site.state == Wait::Runqueue { "a CPU" } else { "unknown" }),
        "idle": site.is_idle,
        "tids": site.tids,
        "waited_for": site.waited_for.as_ref().map(|(found, _)| waker(profile, found)),
        "waited_for_ns": site.waited_for.as_ref().map(|(_, ns)| ns),
    });
    with_stack(fields, &profile.sampling, site.stack)
}

pub(super) fn waker(profile: &Profile, found: &Waker) -> Value {
    let (sampling, doing) = (&profile.sampling, found.doing.as_ref());
    let frames =
        doing.map(|it| user_frames(sampling, it.stack, it.skipped_frames)).unwrap_or_default();
    let fields = json!({
        "pid": found.pid,
        "tid": found.tid,
        "comm": profile.peer_names.get(&found.tid),
        "traced": found.is_traced,
        "doing": names(&frames),
        "doing_source": source(&frames),
        "doing_state": doing.map(|it| it.state.map_or("on_cpu", Wait::key)),
        "doing_on": doing.and_then(|it| stack_words::on(sampling, it.state?, it.stack, it.object)),
        "doing_percent": doing.map(|it| it.share_percent),
        "waited_for": doing.and_then(|it| Some(waker(profile, it.waited_for.as_ref()?))),
    });
    with_stack(fields, sampling, found.stack)
}

/// Adds what a long wait has to the fields of its step.
pub(super) fn with_wait_stacks(
    mut fields: Value,
    profile: &Profile,
    interval: &WaitInterval,
) -> Value {
    let (Some(stacks), sampling) = (interval.stacks, &profile.sampling) else { return fields };
    fields["on"] = json!(stack_words::on(sampling, interval.wait, stacks.own, stacks.object));
    fields["waited_for"] = json!(stacks.waker.map(|(tid, stack)| {
        with_stack(json!({"tid": tid, "comm": profile.peer_names.get(&tid)}), sampling, stack)
    }));
    with_stack(fields, sampling, stacks.own)
}

/// A cause of the engine's answer, with its whole stack, as `explanations` has it.
pub(super) fn cause(sampling: &Sampling, cause: &Cause) -> Value {
    let mut frames = user_frames(sampling, cause.stack, 0);
    frames.drain(..frames.len().saturating_sub(cause.stack_depth));
    json!({
        "stack": names(&frames),
        "source": source(&frames),
        "state": cause.state().map_or("on_cpu", Wait::key),
        "estimated": cause.is_estimated,
        "extra_ns": cause.extra_ns,
        "slow_ns": cause.typical_ns.saturating_add(cause.extra_ns),
        "typical_ns": cause.typical_ns,
    })
}
