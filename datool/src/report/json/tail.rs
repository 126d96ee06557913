//! The fields that `--slowest`, `--explain`, `--histogram` and `--by` add.

use serde_json::{Value, json};

use super::stacks;
use crate::{
    analysis::{
        CallInterval, Outcome, Profile, Wait,
        questions::{
            tail::{Explanation, Group, Histogram, SlowCall, Step},
            why::Answer,
        },
    },
    report::{Answers, value_words},
};

pub(super) fn fields(profile: &Profile, answers: &Answers) -> Vec<(&'static str, Value)> {
    let Answers { slowest, groups, explanations, histograms, .. } = answers;
    let mut fields = Vec::new();
    if let Some(calls) = slowest {
        fields.push(("slowest", calls.iter().map(|slow| slow_call(profile, slow)).collect()));
    }
    if let Some(groups) = groups {
        fields.push(("groups", groups.iter().map(|found| group(profile, found)).collect()));
    }
    if !explanations.is_empty() {
        fields.push((
            "explanations",
            explanations
                .iter()
                .map(|found| explanation(profile, found, answers.why.as_ref()))
                .collect(),
        ));
    }
    if !histograms.is_empty() {
        fields.push((
            "histograms",
            histograms
                .iter()
                .map(|(function, found)| histogram(profile, *function, found))
                .collect(),
        ));
    }
    fields
}

/// The function's name and module, and these fields.
fn of_function(profile: &Profile, function: usize, mut fields: Value) -> Value {
    let function = &profile.functions[function];
    fields["name"] = json!(function.name);
    fields["module"] = json!(function.module);
    fields
}

fn call(profile: &Profile, call: &CallInterval) -> Value {
    let rule = profile.functions[call.entry.function].return_rule;
    let (result, incomplete) = match call.outcome {
        Outcome::Returned(value) => (rule.read(value), None),
        Outcome::Jumped => (None, None),
        Outcome::Incomplete(reason) => (None, Some(reason.text())),
    };
    let values = || {
        call.values
            .iter()
            .flat_map(|values| values.iter())
            .map(|(name, value)| (&name.expression, value))
    };
    let mut fields = json!({
        "args": Value::from_iter(values().map(|(name, value)| (name, value_words::json(value)))),
        "arg_marks": Value::from_iter(values().filter_map(|(name, value)| Some((name, value_words::mark(value)?)))),
        "start_ns": call.entry.start_ns.saturating_sub(profile.begin_ns),
        "duration_ns": call.duration_ns,
        "self_ns": call.self_ns,
        "self_unknown_ns": call.unknown_ns,
        "result": result,
        "return_rule": rule.name(),
        "incomplete_reason": incomplete,
    });
    if let Some(request) = &call.request {
        super::requests::add_to_call(&mut fields, request, profile);
    }
    of_function(profile, call.entry.function, fields)
}

fn group(profile: &Profile, group: &Group) -> Value {
    let value = group.value.as_ref().map(|value| value.get());
    let fields = json!({
        "expression": group.expression,
        "value": value.map(value_words::json),
        "mark": value.map_or(Some("others"), value_words::mark),
        "partial": group.is_partial,
        "calls": group.calls,
        "total_ns": group.latency.map(|latency| latency.sum_ns),
        "latency_ns": super::latency(group.latency),
    });
    of_function(profile, group.function, fields)
}

fn slow_call(profile: &Profile, slow: &SlowCall) -> Value {
    let step = |step: &Step| {
        let mut fields = match step {
            Step::Call(callee) => call(profile, callee),
            Step::Wait(wait) => stacks::with_wait_stacks(
                json!({
                    "wait": wait.wait.key(),
                    "start_ns": wait.start_ns.saturating_sub(profile.begin_ns),
                    "duration_ns": wait.duration_ns,
                    "woken_by": wait.waker.map(|waker| super::peer(profile, waker)),
                }),
                profile,
                wait,
            ),
        };
        fields["depth"] = step.depth().saturating_sub(slow.call.entry.depth).into();
        fields
    };
    let thread = &profile.threads[slow.call.entry.stack.thread];
    let mut fields = call(profile, &slow.call);
    fields["pid"] = thread.pid.into();
    fields["tid"] = thread.tid.into();
    fields["comm"] = json!(thread.comm);
    fields["timeline"] = slow.steps.iter().map(step).collect();
    fields["omitted_steps"] = slow.omitted_steps.into();
    fields["sampled_stacks"] = stacks::sampled(&profile.sampling, &slow.samples);
    fields
}

fn explanation(profile: &Profile, explanation: &Explanation, answer: Option<&Answer>) -> Value {
    let Explanation { function, slow, typical, extra_times, shared_values } = explanation;
    let stack_causes = answer.map_or(&[][..], |answer| &answer.causes);
    let shared_values = shared_values.iter().map(|shared| {
        json!({
            "expression": shared.expression,
            "value": value_words::json(shared.value.get()),
            "slow_calls": shared.slow_calls,
            "typical_calls": shared.typical_calls,
        })
    });
    let breakdown = extra_times.iter().map(|part| {
        let fields = json!({
            "state": part.wait.map_or("on_cpu", Wait::key),
            "extra_ns": part.extra_ns(),
            "slow_ns": part.slow_ns,
            "typical_ns": part.typical_ns,
            "calls": part.calls,
        });
        of_function(profile, part.function, fields)
    });
    let fields = json!({
        "slow": {"calls": slow.calls, "from_ns": slow.bound_ns, "mean_ns": slow.mean_ns()},
        "typical": {"calls": typical.calls, "to_ns": typical.bound_ns, "mean_ns": typical.mean_ns()},
        "causes": breakdown.collect::<Value>(),
        "shared_values": shared_values.collect::<Value>(),
        "stack_causes": stack_causes.iter().map(|cause| stacks::cause(&profile.sampling, cause)).collect::<Value>(),
    });
    of_function(profile, *function, fields)
}

fn histogram(profile: &Profile, function: usize, histogram: &Histogram) -> Value {
    let buckets = histogram.buckets.iter().map(
        |bucket| json!({"from_ns": bucket.from_ns, "to_ns": bucket.to_ns, "calls": bucket.calls}),
    );
    of_function(profile, function, json!({"buckets": buckets.collect::<Value>()}))
}
