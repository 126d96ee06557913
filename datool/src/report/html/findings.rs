//! What the page says in sentences: the answer of `why`, and where each function's slow calls differ.

use serde_json::{Value, json};

use super::{MAX_NAME_CHARS, shortened};
use crate::{
    analysis::{
        Profile, Wait,
        questions::{
            tail::{Cause, Explanation, MAX_CHARTED_SPLITS, StackCause},
            why,
        },
    },
    report::{
        stack_words::{cause_frames, path},
        why_words::{self, Paragraph, Wording},
        words::{count, counted, duration},
    },
};

const SHOWN_CAUSES: usize = 4;

fn paragraphs(all: impl IntoIterator<Item = Paragraph>) -> Value {
    all.into_iter().map(|it| json!({"title": it.title, "lines": it.lines})).collect()
}

pub(super) fn answer(profile: &Profile) -> Option<Value> {
    let answer = why::answer(profile)?;
    let Wording { headline, paragraphs: own, next: (advice, command), footnote } =
        why_words::of(&answer, profile);
    Some(json!({
        "function": profile.functions.iter().position(|it| Some(&it.name) == answer.function.as_ref()),
        "headline": headline,
        "paragraphs": paragraphs(own),
        "advice": advice,
        "command": command,
        "footnote": footnote,
    }))
}

pub(super) fn explanation(profile: &Profile, explanation: &Explanation) -> Value {
    let Explanation { function, slow, typical, causes, stack_causes, .. } = explanation;
    let state = |wait: Option<Wait>| wait.map_or("on the CPU", Wait::text);
    let by_call = |cause: &Cause| {
        let name = shortened(&profile.functions[cause.function].name, MAX_NAME_CHARS);
        let (extra, calls) = (duration(cause.extra_ns()), count(cause.calls));
        format!("{extra} more {} in {name}, in {calls} of them", state(cause.wait))
    };
    let by_stack = |cause: &StackCause| {
        let (mark, place) = (
            if cause.wait.is_none() { "≈ " } else { "" },
            path(&cause_frames(&profile.sampling, cause)),
        );
        format!("{mark}{} more {} in {place}", duration(cause.extra_ns()), state(cause.wait))
    };
    let title = match slow.calls {
        0 => "No call is slower than the median".into(),
        calls => format!(
            "Why it is slow: {} at or above p99 took {} on average, and typical ones {}",
            counted(calls, "call"),
            duration(slow.mean_ns()),
            duration(typical.mean_ns())
        ),
    };
    let mut lines =
        Vec::from_iter(causes.iter().filter(|it| it.calls > 0).take(SHOWN_CAUSES).map(by_call));
    lines.extend(
        (profile.functions[*function].calls() > MAX_CHARTED_SPLITS).then(|| {
            "This is of its earlier calls only; datool report --explain takes all.".into()
        }),
    );
    let stacks = Vec::from_iter(stack_causes.iter().take(SHOWN_CAUSES).map(by_stack));
    let stacks =
        (!stacks.is_empty()).then(|| Paragraph { title: "By stack".into(), lines: stacks });
    paragraphs([Paragraph { title, lines }].into_iter().chain(stacks))
}
