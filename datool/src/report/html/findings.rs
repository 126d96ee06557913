//! What the page says in sentences: the answer, where each function's slow calls differ, and the long waits.

use serde_json::{Value, json};

use super::{MAX_NAME_CHARS, shortened};
use crate::{
    analysis::{
        Profile, Wait,
        questions::{
            tail::{Explanation, MAX_CHARTED_SPLITS},
            why::Answer,
        },
    },
    event::FunctionKind,
    report::{
        answer_words::{self, Wording},
        printable, wait_words,
        words::{Paragraph, count, counted, duration},
    },
};

const SHOWN_PARTS: usize = 4;
const MAX_WAIT_SITES: usize = 50;

fn paragraphs(all: impl IntoIterator<Item = Paragraph>) -> Value {
    all.into_iter()
        .map(|Paragraph { title, lines }| json!({"title": title, "lines": lines}))
        .collect()
}

/// The page's one answer. It is the engine's if the trace has stacks, and otherwise the breakdown of the
/// function whose slow calls have the most extra time.
pub(super) fn answer(
    profile: &Profile,
    answer: Option<&Answer>,
    explanations: &[Explanation],
) -> Option<Value> {
    let Some(answer) = answer else { return largest_breakdown(profile, explanations) };
    let Wording { headline, paragraphs: own, advice, footnote } = answer_words::of(answer, profile);
    let function = profile
        .functions
        .iter()
        .position(|function| Some(&function.name) == answer.function.as_ref());
    Some(json!({
        "function": function,
        "headline": headline,
        "paragraphs": paragraphs(own),
        "advice": advice.purpose,
        "command": advice.command,
        "footnote": footnote,
    }))
}

fn largest_breakdown(profile: &Profile, explanations: &[Explanation]) -> Option<Value> {
    let asked = profile.options().questions.explain.as_ref();
    let is_wanted = |found: &&Explanation| {
        let function = &profile.functions[found.function];
        // A system call is slow whenever it waits for work.
        asked.map_or(!function.kind.is_in_kernel(), |name| *name == function.name)
            && function.kind != FunctionKind::Request
            && found.slow.calls > 0
    };
    let extra_ns = |found: &&Explanation| {
        found
            .slow
            .mean_ns()
            .saturating_sub(found.typical.mean_ns())
            .saturating_mul(found.slow.calls)
    };
    let largest = explanations.iter().filter(is_wanted).max_by_key(extra_ns)?;
    let name = shortened(&profile.functions[largest.function].name, MAX_NAME_CHARS);
    let (advice, command) = if profile.sampling.has_stacks() {
        let whole_name = shlex::try_quote(&profile.functions[largest.function].name).ok()?;
        (
            "To see the code inside it, report again with",
            format!("--explain {}", printable(&whole_name)),
        )
    } else {
        ("To see the code inside these functions, trace again with", "--waits --sample 499".into())
    };
    Some(json!({
        "function": largest.function,
        "headline": format!("Why {name} is slow"),
        "paragraphs": explanation(profile, largest),
        "advice": advice,
        "command": command,
        "footnote": "",
    }))
}

pub(super) fn explanation(profile: &Profile, explanation: &Explanation) -> Value {
    let Explanation { function, slow, typical, extra_times, .. } = explanation;
    let bound = duration(slow.bound_ns);
    let title = match slow.calls {
        0 => format!("No call took {bound} or more"),
        calls => format!(
            "{} of {bound} or more took {} on average, and typical ones {}",
            counted(calls, "slow call"),
            duration(slow.mean_ns()),
            duration(typical.mean_ns())
        ),
    };
    let mut lines = Vec::new();
    for part in extra_times.iter().filter(|part| part.calls > 0).take(SHOWN_PARTS) {
        let name = shortened(&profile.functions[part.function].name, MAX_NAME_CHARS);
        let state = part.wait.map_or("on the CPU", Wait::text);
        lines.push(format!(
            "{} more {state} in {name}, in {} of them",
            duration(part.extra_ns()),
            count(part.calls)
        ));
    }
    let function = &profile.functions[*function];
    if function.calls() > MAX_CHARTED_SPLITS
        && profile.options().questions.explain.as_ref() != Some(&function.name)
    {
        lines.push("This is of its earlier calls only; datool report --explain takes all.".into());
    }
    paragraphs([Paragraph { title, lines }])
}

/// The table of waits, with those for work apart. `None` for a trace that has none.
pub(super) fn waits(profile: &Profile) -> Option<Value> {
    let sites = &profile.waits.sites;
    let source = profile.sampling.waits.filter(|_| !sites.is_empty())?;
    let list = |is_idle: bool| {
        let own = || sites.iter().filter(|site| site.is_idle == is_idle);
        let shown = own().take(MAX_WAIT_SITES).map(|site| {
            let Paragraph { title, lines } = wait_words::of(profile, site, &mut Vec::new());
            let (total, waits, longest) =
                (duration(site.total_ns), counted(site.count, "wait"), duration(site.max_ns));
            Paragraph { title: format!("{total} in {waits}, longest {longest}: {title}"), lines }
        });
        json!({"rows": paragraphs(shown), "omitted": own().count().saturating_sub(MAX_WAIT_SITES)})
    };
    Some(json!({"min_ns": source.min_ns, "busy": list(false), "idle": list(true)}))
}
