//! The paragraph of an answer that has no cause: `steady`, or `unsure` with what was missing.

use super::{
    causes::{self, SHOWN_CAUSES, share},
    namesakes, noun, requests, size_of_tail,
};
use crate::{
    analysis::{
        Profile, Stage, Wait,
        questions::{
            search::EARLIEST_ANSWER_NS,
            why::{Answer, Doubt, Server},
        },
    },
    report::{
        path_words, printable,
        stack_words::{self, path_of, state_on},
        words::{Paragraph, counted, duration},
    },
};

/// A verdict, and below it where the time of all calls goes, if that is known.
fn with_where_time_goes(mut title: String, answer: &Answer, profile: &Profile) -> Paragraph {
    let mut lines = Vec::new();
    for part in answer.heaviest.iter().take(SHOWN_CAUSES) {
        let mut line = format!("{} {}", share(part).to_lowercase(), path_words::stage(part.stage));
        if !part.frames().is_empty() && part.stage != Stage::Collection {
            line += &format!(" in {}", causes::path_of_cause(part, answer));
        }
        if let Some(Server { hop, pid, .. }) = part.servers.last() {
            line += &format!(
                ", at {} on {}",
                path_words::process(*pid, profile),
                printable(&hop.address)
            );
        }
        if let Some(hint) = requests::hint(part).filter(|_| part.stage == Stage::Nagle) {
            line += &format!("; {hint}");
        }
        lines.push(line);
    }
    if !lines.is_empty() {
        title += &format!(" The time of all {}s goes to:", noun(answer));
    }
    Paragraph { title, lines }
}

pub(super) fn steady(answer: &Answer, profile: &Profile) -> Paragraph {
    let noun = noun(answer);
    let slow_calls = format!(
        "{} of {} or more",
        counted(answer.slow_calls, noun),
        duration(answer.slow_from_ns())
    );
    let title = if answer.slow_calls == 0 {
        let has_longer = answer.latency.is_some_and(|all| all.max_ns >= answer.slow_from_ns());
        let exception = if has_longer { ", except while datool had the CPU" } else { "" };
        format!("Steady: no {noun} took {} or more{exception}.", duration(answer.slow_from_ns()))
    } else if answer.bounds.is_some_and(|bounds| bounds.is_beyond_hump) {
        let percent = answer.tail_share * 100.0;
        format!(
            "Steady: {slow_calls} added {percent:.1}% to the time, which a machine's own interruptions can."
        )
    } else {
        format!("Steady: the {noun}s vary, but the {slow_calls} did what the others do.")
    };
    with_where_time_goes(title, answer, profile)
}

/// Whether a search may have ended before it could pick a candidate.
pub(super) fn is_too_short(profile: &Profile) -> bool {
    profile.purpose.search.is_some() && profile.duration_ns < EARLIEST_ANSWER_NS
}

fn reason(doubt: Doubt, answer: &Answer, profile: &Profile) -> String {
    let is_go = answer
        .function
        .as_ref()
        .is_some_and(|name| namesakes(name, profile).any(|function| function.is_go));
    let of_tail = |missing: &str| {
        let percent = answer.tail_share * 100.0;
        format!("{}, which is {percent:.1}% of all the time; but {missing}", size_of_tail(answer))
    };
    let noun = noun(answer);
    match doubt {
        Doubt::NoRequests => "the target listens, but nobody asked it anything".into(),
        Doubt::UntimedTurns => {
            "some of its connections do not take turns, as with HTTP/2, pipelining or streams, so their \
             requests could not be timed"
                .into()
        }
        Doubt::DroppedConnections { attempts } => format!(
            "the accept queue was full, so the kernel dropped {} to connect. Each of those clients waited \
             a second or more to try again, which is in none of these figures",
            counted(attempts, "attempt")
        ),
        Doubt::MayWaitForWork => {
            "its slow calls waited on a socket, which may only have been a wait for the next request".into()
        }
        Doubt::MostlyUnexplained => of_tail("the trace shows a cause for less than half of that"),
        Doubt::Saturated => of_tail("they mostly waited for a CPU or in a queue, as on any server that has more work than it can do"),
        Doubt::BetweenBursts => of_tail("too few of them came while the budget allowed a look at what they did"),
        Doubt::NoFunction if is_too_short(profile) => "the search ended early, or the target was idle".into(),
        Doubt::NoFunction => "the target was idle, or does its work in one function, or in generated code".into(),
        Doubt::MakesCode => {
            "the target makes code as it runs, and a probe in code that it copies would kill it, \
             so datool picks no function there"
                .into()
        }
        Doubt::HotTailCall => {
            "it ends by jumping to a function that is called too often to probe, so datool took its \
             probes away, after they had slowed its longest call"
                .into()
        }
        Doubt::FewCalls => format!("there were too few {noun}s to tell what is typical"),
        Doubt::ShortTime => {
            format!("no tail showed, but {noun}s were observed for only {}", duration(answer.compared_ns))
        }
        Doubt::PartlyCovered => {
            let percent = (1.0 - answer.covered_share) * 100.0;
            format!("no tail showed, but one may lie in the {percent:.0}% of the time that was not observed")
        }
        Doubt::TwoHumps { quick_ns } => format!(
            "no tail showed, but the {noun}s are of two sorts: a quarter of them take {} or less, \
             far below the typical one",
            duration(quick_ns)
        ),
        Doubt::NoneOverLimit => {
            "the call over the limit was not recorded whole, or was slow only because datool had its CPU".into()
        }
        Doubt::ShortTail => of_tail("that is too short for stacks to explain"),
        Doubt::FewStacks => of_tail("too few stacks fell into them to name a cause"),
        Doubt::UnknownState if is_go => of_tail("their goroutines were not running, and nothing shows why"),
        Doubt::UnknownState if answer.is_of_requests => of_tail("the trace does not show what they waited for"),
        Doubt::UnknownState => of_tail("the trace does not show whether they ran or waited"),
        Doubt::WaitsWithoutStacks => of_tail("they waited, and the trace has no stacks of such waits"),
    }
}

/// Where a target runs in which no function could be compared.
fn hottest_leaves(profile: &Profile) -> Vec<String> {
    let samples = profile.whole.samples.values().sum::<u64>() as f64;
    let leaves = profile.sampling.by_leaf(&profile.whole.samples).into_iter().take(3);
    leaves
        .map(|(leaf, count)| {
            let percent = 100.0 * count as f64 / samples;
            format!("about {percent:.0}% of its running time is in {}", printable(&leaf.name))
        })
        .collect()
}

fn largest_wait(profile: &Profile) -> Option<String> {
    let site =
        profile.waits.sites.iter().find(|site| !site.is_idle && site.state != Wait::Runqueue)?;
    let state = state_on(site.state, stack_words::site_on(site, &profile.sampling));
    let place = path_of(&profile.sampling, site.stack);
    Some(format!("the largest wait: {} {state} in {place}", duration(site.total_ns)))
}

pub(super) fn unsure(doubt: Doubt, answer: &Answer, profile: &Profile) -> Paragraph {
    let title = format!("Unsure: {}.", reason(doubt, answer, profile));
    let Paragraph { title, mut lines } = with_where_time_goes(title, answer, profile);
    if doubt == Doubt::MakesCode {
        lines.extend(hottest_leaves(profile));
    }
    if lines.is_empty() && !answer.is_of_requests {
        lines.extend(largest_wait(profile));
    }
    Paragraph { title, lines }
}
