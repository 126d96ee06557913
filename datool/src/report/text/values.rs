//! Latency by value, and the values that slow calls share.

use std::io::{self, Write};

use crate::{
    analysis::{
        Latency, Profile,
        questions::tail::{Explanation, Group, Grouping},
    },
    event::Value,
    report::{
        printable,
        table::Table,
        value_words,
        words::{count, counted, duration},
    },
};

pub(super) fn groups(
    profile: &Profile,
    groups: &[Group],
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let questions = &profile.options().questions;
    let (most_functions, most_rows) =
        if questions.are_defaults { (3, 10) } else { (usize::MAX, 30) };
    if groups.is_empty() && !questions.are_defaults {
        return writeln!(out, "\nNo complete call has that value");
    }
    for of_function in groups.chunk_by(|a, b| a.function == b.function).take(most_functions) {
        let Group { function, expression, latency, .. } = &of_function[0];
        let (what, expression) =
            (if latency.is_some() { "Latency" } else { "Hits" }, printable(expression));
        table(of_function, most_rows)
            .write(&format!("{what} of {} by {expression}", names[*function]), out)?;
        if of_function.iter().take(most_rows).any(|group| group.is_partial) {
            writeln!(
                out,
                "≥: there were too many values to keep, so earlier calls with this one may be among the others"
            )?;
        }
        let is_single_text = |it: &&Group| {
            it.calls == 1
                && matches!(it.value.as_ref().map(|it| it.get()), Some(Value::Text { .. }))
        };
        if of_function.iter().filter(is_single_text).count() > most_rows
            && !questions.by.as_ref().is_some_and(Grouping::is_by_shape)
        {
            let plain = expression.split(':').next().unwrap_or_default();
            writeln!(
                out,
                "To put together the values that differ only in numbers and quotes: datool report --by '{plain}:shape'"
            )?;
        }
    }
    Ok(())
}

fn table(groups: &[Group], most_rows: usize) -> Table {
    let mut table = Table::new(&["CALLS", "TOTAL", "P50", "P99", "MAX"], "VALUE");
    let (shown, rest) = groups.split_at(groups.len().min(most_rows));
    for Group { value, is_partial, calls, latency, .. } in shown {
        let calls = format!("{}{}", if *is_partial { "≥ " } else { "" }, count(*calls));
        let times = latency
            .iter()
            .flat_map(|it| [it.sum_ns, it.p50_ns, it.p99_ns, it.max_ns])
            .map(duration);
        table.row(
            [calls].into_iter().chain(times),
            value.as_ref().map_or("all others".into(), |it| value_words::text(it.get())),
        );
    }
    if !rest.is_empty() {
        let latencies = || rest.iter().filter_map(|group| group.latency);
        let sum_ns = latencies().map(|it| it.sum_ns).reduce(u64::saturating_add);
        let [total, max] = [sum_ns, latencies().map(|it: Latency| it.max_ns).max()]
            .map(|ns| ns.map(duration).unwrap_or_default());
        let calls = count(rest.iter().map(|group| group.calls).sum());
        let text = match rest.iter().any(|group| group.value.is_none()) {
            true => "the other values; --format json has the heaviest".into(),
            false => {
                format!("{}; --format json has all", counted(rest.len() as u64, "other value"))
            }
        };
        table.row([calls, total, String::new(), String::new(), max], text);
    }
    table
}

pub(super) fn shared(
    profile: &Profile,
    explanation: &Explanation,
    out: &mut dyn Write,
) -> io::Result<()> {
    const SHOWN: usize = 10;
    let Explanation { function, slow, typical, shared_values, .. } = explanation;
    if shared_values.is_empty() && !profile.functions[*function].expressions.is_empty() {
        return writeln!(out, "No value sets the slow calls apart");
    }
    let mut table = Table::new(&["SLOW", "TYPICAL"], "VALUE");
    for shared in shared_values.iter().take(SHOWN) {
        let shares = [(shared.slow_calls, slow), (shared.typical_calls, typical)];
        table.row(
            shares.map(|(calls, class)| format!("{} of {}", count(calls), count(class.calls))),
            format!(
                "{} = {}",
                printable(&shared.expression),
                value_words::text(shared.value.get())
            ),
        );
    }
    table.write("What the slow calls share", out)
}
