//! The slowest calls, what makes the slow ones slow, and histograms.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use crate::{
    analysis::{
        Outcome, Profile, Wait, WaitInterval,
        questions::tail::{Explanation, Histogram, SlowCall, Step},
    },
    event::{FunctionKind, ReturnRule},
    report::{
        Answers,
        caveats::why_unknown,
        groups::label,
        stack_words::{path, path_of, user_frames},
        style::BOLD,
        table::Table,
        value_words,
        words::{self, count, counted, duration, percent},
    },
};

pub(super) fn write(
    profile: &Profile,
    answers: &Answers,
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    if let Some(calls) = &answers.slowest {
        slowest(profile, calls, names, out)?;
    }
    if let Some(groups) = &answers.groups {
        super::values::groups(profile, groups, names, out)?;
    }
    for explanation in &answers.explanations {
        explain(profile, explanation, answers, names, out)?;
    }
    for (function, found) in &answers.histograms {
        histogram(found).write(&format!("Latency of {}", names[*function]), out)?;
    }
    Ok(())
}

fn slowest(
    profile: &Profile,
    calls: &[SlowCall],
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let is_brief = profile.options().questions.are_defaults;
    if calls.is_empty() {
        return if is_brief { Ok(()) } else { writeln!(out, "\nNo call was timed") };
    }
    let mut table = Table::new(&["#", "DURATION", "AT", "RESULT"], "FUNCTION AND THREAD");
    for (number, SlowCall { call, .. }) in (1_u64..).zip(calls) {
        let (function, thread) = (call.entry.function, &profile.threads[call.entry.stack.thread]);
        let at =
            format!("{:.6} s", call.entry.start_ns.saturating_sub(profile.begin_ns) as f64 / 1e9);
        let result = words::outcome(call.outcome, profile.functions[function].return_rule);
        table.row(
            [number.to_string(), words::call_duration(call), at, result],
            format!("{} on {}", names[function], label(&[thread])),
        );
        if call.values.is_some() {
            table.row([], format!("  {}", value_words::list(call.values.as_ref())));
        }
    }
    table.write("Slowest calls", out)?;
    if is_brief {
        return writeln!(out, "`datool report --slowest 5` shows what happened inside them");
    }
    for (number, slow) in (1_u64..).zip(calls) {
        if let Some(request) = &slow.call.request {
            super::requests::path(&slow.call, request, profile)
                .write(&format!("The path of request {number}"), out)?;
        } else if !slow.steps.is_empty() || !slow.samples.is_empty() {
            timeline(profile, slow, names).write(&format!("Inside call {number}"), out)?;
        }
    }
    let steps = Vec::from_iter(calls.iter().flat_map(SlowCall::with_steps));
    let shown = steps.iter().filter_map(|step| match step {
        Step::Call(call) => Some((call, &profile.functions[call.entry.function])),
        Step::Wait(_) => None,
    });
    if shown.clone().any(|(call, function)| {
        matches!(call.outcome, Outcome::Returned(_))
            && function.return_rule == ReturnRule::AssumedInt
    }) {
        writeln!(out, "{}", words::GUESSED_TYPE)?;
    }
    write_why_unknown(shown.filter(|(call, _)| call.unknown_ns > 0).map(|(_, it)| it.is_go), out)
}

fn write_why_unknown(is_go: impl Iterator<Item = bool>, out: &mut dyn Write) -> io::Result<()> {
    let why = why_unknown(is_go);
    why.map_or(Ok(()), |why| writeln!(out, "Unknown time may be running or waiting: {why}"))
}

fn timeline(profile: &Profile, slow: &SlowCall, names: &[String]) -> Table {
    let mut table = Table::new(&["FROM", "DURATION", "SELF", "RESULT"], "CALL OR WAIT");
    for step in &slow.with_steps() {
        let indent = "  ".repeat(step.depth().saturating_sub(slow.call.entry.depth));
        let from =
            format!("+{}", duration(step.start_ns().saturating_sub(slow.call.entry.start_ns)));
        let (length, own, result, name) = match step {
            Step::Call(call) => {
                let result = words::outcome(
                    call.outcome,
                    profile.functions[call.entry.function].return_rule,
                );
                let own = format!(
                    "{}{}",
                    if call.unknown_ns > 0 { "~" } else { "" },
                    duration(call.self_ns)
                );
                (
                    words::call_duration(call),
                    own,
                    result,
                    value_words::call(&names[call.entry.function], call.values.as_ref()),
                )
            }
            Step::Wait(wait) => (
                duration(wait.duration_ns),
                String::new(),
                String::new(),
                format!("({})", words::wait(wait, profile)),
            ),
        };
        table.row([from, length, own, result], format!("{indent}{name}"));
        if let Step::Wait(WaitInterval { stacks: Some(stacks), wait, .. }) = step {
            table.row([], format!("{indent}  in {}", path_of(&profile.sampling, stacks.own)));
            if let Some((_, stack)) = stacks.waker.filter(|_| *wait != Wait::Runqueue) {
                table.row(
                    [],
                    format!("{indent}  its waker in {}", path_of(&profile.sampling, stack)),
                );
            }
        }
    }
    if slow.omitted_steps > 0 {
        table.row([], format!("  and {} shorter", count(slow.omitted_steps)));
    }
    add_samples(profile, slow, &mut table);
    table
}

fn add_samples(profile: &Profile, slow: &SlowCall, table: &mut Table) {
    const SHOWN: usize = 3;
    let mut by_path: BTreeMap<String, u64> = BTreeMap::new();
    for (sample, samples) in &slow.samples {
        // Without lines, which would keep the samples of one function apart.
        let frames = user_frames(&profile.sampling, *sample, 0)
            .into_iter()
            .map(|(symbol, _)| (symbol, None));
        *by_path.entry(path(&Vec::from_iter(frames))).or_default() += samples;
    }
    let mut paths = Vec::from_iter(by_path);
    paths.sort_by_key(|(_, samples)| Reverse(*samples));
    for (path, samples) in paths.into_iter().take(SHOWN) {
        let estimate_ns =
            samples.saturating_mul(profile.sampling.period_ns()).min(slow.call.duration_ns);
        let text = format!("  (on the CPU, by {}) in {path}", counted(samples, "sample"));
        table.row([String::new(), format!("≈ {}", duration(estimate_ns))], text);
    }
}

fn explain(
    profile: &Profile,
    explanation: &Explanation,
    answers: &Answers,
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    const SHOWN: usize = 10;
    let Explanation { function, slow, typical, extra_times, .. } = explanation;
    let name = &names[*function];
    if profile.functions[*function].kind == FunctionKind::Request {
        return explain_requests(profile, explanation, answers, out);
    }
    if let Some(answer) = &answers.why {
        writeln!(out)?;
        super::why::write(profile, answer, out)?;
        // Without traced callees, the table would only say the same with less.
        if extra_times.iter().all(|part| part.function == *function) {
            return super::values::shared(profile, explanation, out);
        }
        writeln!(out, "\n{BOLD}The same extra time, by traced function{BOLD:#}")?;
    } else {
        writeln!(out, "\n{BOLD}Why {name} is slow{BOLD:#}")?;
    }
    if slow.calls == 0 {
        return writeln!(
            out,
            "No call of it is slow: none took {} or more",
            duration(slow.bound_ns)
        );
    }
    for (class, noun, side) in
        [(slow, "slow call", "or more"), (typical, "typical call", "or less")]
    {
        let (calls, bound, mean) =
            (counted(class.calls, noun), duration(class.bound_ns), duration(class.mean_ns()));
        writeln!(out, "{calls} took {bound} {side}: {mean} on average")?;
    }
    let all_ns = extra_times.iter().fold(0_u64, |sum, part| sum.saturating_add(part.extra_ns()));
    let mut table = Table::new(&["SLOW", "TYPICAL", "SHARE"], "EXTRA TIME IN A SLOW CALL");
    let shown = extra_times.iter().take(SHOWN).filter(|part| part.calls > 0);
    for part in shown.clone() {
        let (extra, state) =
            (duration(part.extra_ns()), part.wait.map_or("on the CPU", Wait::text));
        table.row(
            [duration(part.slow_ns), duration(part.typical_ns), percent(part.extra_ns(), all_ns)],
            format!(
                "+{extra} {state} in {}, in {} of {}",
                names[part.function],
                count(part.calls),
                count(slow.calls)
            ),
        );
    }
    table.write("", out)?;
    let unknown = shown.filter(|part| part.wait == Some(Wait::Unknown));
    write_why_unknown(unknown.map(|part| profile.functions[part.function].is_go), out)?;
    if profile.functions[*function].kind == FunctionKind::Span {
        writeln!(
            out,
            "A span is on no single thread, so its time is not split up; for that, time its stages as spans too"
        )?;
    }
    if answers.why.is_none() {
        writeln!(
            out,
            "To see the code inside these functions, trace again with --waits --sample 499"
        )?;
    }
    super::values::shared(profile, explanation, out)
}

/// Requests have no callees to break their time down by. The answer is about one listener, and names the others.
fn explain_requests(
    profile: &Profile,
    explanation: &Explanation,
    answers: &Answers,
    out: &mut dyn Write,
) -> io::Result<()> {
    let name = &profile.functions[explanation.function].name;
    match &answers.why {
        Some(answer) if answer.function.as_ref() == Some(name) => {
            writeln!(out)?;
            super::why::write(profile, answer, out)?;
        }
        Some(_) => return Ok(()),
        None => writeln!(
            out,
            "\nTo see why {} are slow, trace again with --waits --sample 499, or ask `datool why`",
            words::printable(name)
        )?,
    }
    super::values::shared(profile, explanation, out)
}

fn histogram(histogram: &Histogram) -> Table {
    const BAR_CELLS: u64 = 40;
    let calls = || histogram.buckets.iter().map(|bucket| bucket.calls);
    let (most, all, mut so_far) = (calls().max().unwrap_or(0).max(1), calls().sum(), 0);
    let mut table = Table::new(&["FROM", "TO", "CALLS", "SO FAR"], "");
    for bucket in &histogram.buckets {
        so_far += bucket.calls;
        // Rounded up, since the few calls of the tail are the ones to see.
        let bar = "█".repeat((bucket.calls * BAR_CELLS).div_ceil(most) as usize);
        table.row(
            [
                duration(bucket.from_ns),
                duration(bucket.to_ns),
                count(bucket.calls),
                percent(so_far, all),
            ],
            bar,
        );
    }
    table
}
