//! The engine's answer in words, for the text and for the page.
//!
//! It has a headline, a paragraph for each of the `causes` or else one for the `verdict`, `advice` on what
//! to do next, and a footnote on how the answer was come by. A line of a log has only the `brief` cause.

mod advice;
mod brief;
mod causes;
mod requests;
mod verdict;

pub(crate) use self::brief::BriefCause;
pub(super) use self::{advice::Advice, requests::other_side};
use super::{
    printable,
    words::{Paragraph, count, counted, duration},
};
use crate::{
    analysis::{
        Function, Profile,
        questions::why::{Answer, Verdict},
    },
    event::{Occasion, REQUESTS_ON},
    phrases::some_of,
};

/// All of it is printable.
pub(super) struct Wording {
    pub(super) headline: String,
    pub(super) paragraphs: Vec<Paragraph>,
    pub(super) advice: Advice,
    pub(super) footnote: String,
}

pub(super) fn of(answer: &Answer, profile: &Profile) -> Wording {
    let mut paragraphs = match answer.verdict {
        Verdict::Found => causes::paragraphs(answer, profile),
        Verdict::Steady => vec![verdict::steady(answer, profile)],
        Verdict::Unsure(doubt) => vec![verdict::unsure(doubt, answer, profile)],
    };
    if !answer.is_of_requests && advice::is_picked(profile) {
        paragraphs.splice(..0, requests::why_no_requests(profile));
    }
    Wording {
        headline: headline(answer, profile),
        paragraphs,
        advice: advice::of(answer, profile),
        footnote: footnote(answer, profile),
    }
}

fn namesakes<'a>(name: &'a str, profile: &'a Profile) -> impl Iterator<Item = &'a Function> {
    profile.functions.iter().filter(move |function| function.name == name)
}

/// A function without a name goes by its offset, which says something only together with its file.
fn with_module(name: &str, separator: char, profile: &Profile) -> String {
    match namesakes(name, profile).next() {
        Some(function) if name.starts_with("0x") => format!("{}{separator}{name}", function.module),
        _ => name.into(),
    }
}

/// The word for one of the things that the answer is about.
fn noun(answer: &Answer) -> &'static str {
    if answer.is_of_requests { "request" } else { "call" }
}

fn headline(answer: &Answer, profile: &Profile) -> String {
    let Some(function) = &answer.function else {
        let text = if answer.is_of_requests {
            "No request came"
        } else {
            "No function was seen to serve requests"
        };
        return text.into();
    };
    let name = printable(&with_module(function, '+', profile));
    let Some(all) = answer.latency else { return format!("{name}: no complete {}", noun(answer)) };
    let calls = if answer.is_of_requests { count(all.calls) } else { counted(all.calls, "call") };
    let mut text = format!("{name}: {calls}");
    if answer.is_partly_covered() {
        text +=
            &format!(" in the {:.0}% of the time that was observed", answer.covered_share * 100.0);
    }
    text += &format!("; typical {}, p99 {}, ", duration(all.p50_ns), duration(all.p99_ns));
    if answer.longest_unfinished_ns > all.max_ns {
        text += &format!("longest at least {}", duration(answer.longest_unfinished_ns));
    } else {
        text += &format!("longest {}", duration(all.max_ns));
    }
    let failed = namesakes(function, profile).filter_map(|it| it.failed).map(|it| it.calls).sum();
    if answer.is_of_requests && failed > 0 {
        text += &format!("; {} closed without a reply", count(failed));
    }
    if let Some(cost_ns) =
        probe_cost_ns(answer, profile).filter(|cost_ns| *cost_ns > all.p50_ns / 20)
    {
        text += &format!("; the probes themselves add about {} to a call", duration(cost_ns));
        if cost_ns >= all.p50_ns {
            text += " on average, mostly to the longer ones";
        }
    }
    text
}

/// The mean of what the probes have added to a call of the function, with those inside it.
pub(super) fn probe_cost_ns(answer: &Answer, profile: &Profile) -> Option<u64> {
    let (mut cost_ns, mut calls) = (0_u64, 0);
    for function in namesakes(answer.function.as_ref()?, profile) {
        cost_ns = cost_ns.saturating_add(function.cost_ns?);
        calls += function.calls();
    }
    // The sum also has the cost of calls that were cut off, and those are in no duration.
    let most_ns = answer.latency.and_then(|all| all.sum_ns.checked_div(all.calls))?;
    Some(cost_ns.checked_div(calls)?.min(most_ns)).filter(|_| !profile.is_compensated)
}

/// Such as `a call of serve took 310 ms, over its limit of 50 ms`.
pub(crate) fn occasion_of_dump(occasion: Occasion, function: &str) -> String {
    let Occasion::Stall { limit_ns, duration_ns, has_ended, usual_ns, is_unread, .. } = occasion
    else {
        return "SIGUSR1 came".into();
    };
    let listener = function.strip_prefix(REQUESTS_ON);
    let subject = match listener {
        Some(address) => format!("a request on {}", printable(address)),
        None => format!("a call of {}", printable(function)),
    };
    let verb = match listener {
        _ if has_ended => "took",
        Some(_) if is_unread => "was still unread after",
        Some(_) => "was still unanswered after",
        None => "was still running after",
    };
    let measure = match usual_ns {
        None => format!("over its limit of {}", duration(limit_ns)),
        Some(0) => "on a server that had answered too few to tell what is usual".into(),
        Some(usual_ns) => format!("where its slower ones had lately taken {}", duration(usual_ns)),
    };
    format!("{subject} {verb} {}, {measure}", duration(duration_ns))
}

/// Such as `12 slow calls took 2 ms or more, on average 9 ms longer than a typical one`.
fn size_of_tail(answer: &Answer) -> String {
    format!(
        "{} took {} or more, on average {} longer than a typical one",
        counted(answer.slow_calls, &format!("slow {}", noun(answer))),
        duration(answer.slow_from_ns()),
        duration(answer.extra_ns)
    )
}

fn footnote(answer: &Answer, profile: &Profile) -> String {
    let length = duration(profile.duration_ns);
    if let Some(dump) = &profile.purpose.dump {
        let occasion =
            occasion_of_dump(dump.occasion, dump.functions.first().map_or("", String::as_str));
        let mut text =
            format!("This dump holds the last {length}. It was written because {occasion}.");
        let main_cause = BriefCause::of(answer, profile);
        if let Some(own) =
            BriefCause::of_stalled_call(profile).filter(|it| it.text != main_cause.text)
        {
            text += &format!("\nThe cause of that one alone: {}.", own.text);
        }
        return text;
    }
    let mut sentences = Vec::new();
    if answer.verdict == Verdict::Found {
        sentences.push(format!("{}.", size_of_tail(answer)));
    }
    let search = profile.purpose.search.as_ref();
    let mut about_trace =
        format!("The {} took {length}", if search.is_some() { "search" } else { "trace" });
    if search.is_some() && answer.function.is_some() && !answer.is_of_requests {
        about_trace += &format!(", and compared calls for {}", duration(answer.compared_ns));
    }
    if answer.is_of_requests && answer.burst_share < 1.0 {
        let percent = (answer.burst_share * 100.0).clamp(1.0, 99.0);
        about_trace +=
            &format!(", and followed the paths of requests for {percent:.0}% of that time");
    }
    sentences.push(format!(
        "{about_trace}; it slowed the target by an estimated {:.1}%.",
        answer.overhead_percent
    ));
    if search.is_some_and(|search| answer.overhead_percent > search.budget_percent) {
        let reason = if answer.is_of_requests && answer.burst_share < 1.0 {
            "the search ended too soon to make up for its start"
        } else {
            "samples and context switches cannot pause while functions have probes"
        };
        sentences.push(format!("That is above --max-overhead: {reason}."));
    }
    if !answer.others.is_empty() {
        let others = answer.others.iter().map(|(name, all)| {
            let name = printable(&with_module(name, '+', profile));
            format!("{name} (typical {}, p99 {})", duration(all.p50_ns), duration(all.p99_ns))
        });
        sentences.push(format!("Also compared: {}.", some_of(others, 3)));
    }
    sentences.join("\n")
}
