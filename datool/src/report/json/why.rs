//! The field of `why`'s answer.

use serde_json::{Value, json};

use super::{latency, stacks};
use crate::{
    analysis::{
        Latency, Profile, Stage, Wait,
        questions::why::{Answer, Cause, CauseKind, Pattern, Server},
    },
    report::{answer_words, stack_words, value_words},
};

pub(super) fn answer(profile: &Profile, answer: &Answer) -> Value {
    let causes =
        |causes: &[Cause]| Value::from_iter(causes.iter().map(|found| cause(profile, found)));
    let advice = answer_words::of(answer, profile).advice;
    json!({
        "subject": if answer.is_of_requests { "requests" } else { "function" },
        "function": answer.function,
        "verdict": answer.verdict.key(),
        "overhead_percent": answer.overhead_percent,
        "causes": causes(&answer.causes),
        "heaviest": causes(&answer.heaviest),
        "calls": Latency::calls_of(answer.latency),
        "latency_ns": latency(answer.latency),
        "probe_cost_ns": answer_words::probe_cost_ns(answer, profile),
        "compared_ns": answer.compared_ns,
        "slow": {"calls": answer.slow_calls, "estimated_calls": 0, "from_ns": answer.slow_from_ns(), "extra_ns": answer.extra_ns},
        "observed_percent": answer.covered_share * 100.0,
        "burst_percent": answer.burst_share * 100.0,
        "unexplained_share": answer.unexplained_share(),
        "advice": advice.purpose,
        "command": advice.command,
    })
}

fn cause(profile: &Profile, cause: &Cause) -> Value {
    let (frames, sampling) = (cause.frames(), &profile.sampling);
    let counts = match &cause.pattern {
        Pattern::MoreCalls { function, slow, typical } => {
            json!({"function": function, "slow": slow, "typical": typical})
        }
        Pattern::SlowerOrMoreCalls | Pattern::Slower | Pattern::OnlyWhenSlow => Value::Null,
    };
    let server = |server: &Server| json!({"address": &*server.hop.address, "pid": server.pid, "comm": profile.peer_names.get(&server.pid)});
    let own_object =
        cause.state().and_then(|state| stack_words::on(sampling, state, cause.stack, cause.object));
    let is_reply = cause.is_reply_of_server();
    json!({
        "path": stacks::names(&frames),
        "lines": stacks::lines(&frames),
        "state": cause.state().map_or("on_cpu", Wait::key),
        "stage": cause.stage.key(),
        "kind": if is_reply { CauseKind::Reply } else { cause.kind }.key(),
        "ends_in": (is_reply && cause.stage != Stage::Upstream).then(|| cause.kind.key()),
        "servers": Value::from_iter(cause.servers.iter().map(server)),
        "label": cause.label.as_ref().map(|(label, _)| value_words::json(label.get())),
        "pattern": cause.pattern.key(),
        "more_calls": counts,
        "extra_ns": cause.extra_ns,
        "share": cause.share,
        "estimated": cause.is_estimated,
        "calls": cause.calls,
        "source": stack_words::source(&frames),
        "on": answer_words::other_side(cause).as_deref().or(own_object),
        "waited_for": cause.chain(sampling).map(|waker| stacks::waker(profile, &waker)),
    })
}
