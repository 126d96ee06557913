//! One page that needs no network: a template, its script, and the figures as JSON.
//!
//! Every list is cut to a fixed length, so the page's size does not follow the trace's. The script
//! puts names into the page only as text.

mod bar;
mod charts;
mod findings;
mod path;
mod timeline;
mod trees;

use std::{
    collections::HashMap,
    io::{self, Write},
};

use serde_json::{Value, json};

use self::charts::{CHARTED_FUNCTIONS, CHARTED_THREADS, Charts};
use super::{View, caveats, deaths, flame, printable, words};
use crate::{
    analysis::{
        Function, Latency, Profile, Wait,
        questions::{
            tail::{self, Explanation},
            why,
        },
    },
    event::{FunctionKind, ReturnRule},
};

const MAX_FUNCTIONS: usize = 2000;
const MAX_WARNINGS: usize = 100;
const MAX_NAME_CHARS: usize = 200;

/// Later names are cut to a few characters, since a tree of samples can have very many.
const NAMES_BYTES: usize = 1 << 20;

fn shortened(text: &str, most_chars: usize) -> String {
    let text = printable(text);
    text.char_indices()
        .nth(most_chars)
        .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// Each name is in the page once.
#[derive(Default)]
struct Names {
    list: Vec<String>,
    indexes: HashMap<String, usize>,
    bytes: usize,
}

impl Names {
    fn index(&mut self, name: &str) -> usize {
        *self.indexes.entry(printable(name)).or_insert_with(|| {
            let short = shortened(
                name,
                if self.bytes < NAMES_BYTES { MAX_NAME_CHARS } else { MAX_NAME_CHARS / 10 },
            );
            self.bytes += short.len();
            self.list.push(short);
            self.list.len() - 1
        })
    }
}

pub(super) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let (charts, mut names) = (Charts::gather(profile)?, Names::default());
    let (mut slowest, of_all) =
        (tail::slowest(profile).unwrap_or_default(), profile.options().questions.slowest);
    let mut rank = 0..;
    slowest.retain(|slow| rank.next() < of_all || slow.call.entry.function < CHARTED_FUNCTIONS);
    let answer = why::answer(profile, &why::TUNING);
    let explanations = tail::explain_each(
        profile,
        0..CHARTED_FUNCTIONS.min(profile.functions.len()),
        answer.as_ref(),
    )?;
    let called =
        || profile.functions.iter().enumerate().filter(|(_, function)| function.is_called());
    let functions: Value = called()
        .take(MAX_FUNCTIONS)
        .map(|(index, found)| {
            function(profile, (index, found), (&charts, &explanations), &mut names)
        })
        .collect();
    let data = json!({
        "summary": summary(profile),
        "why": findings::answer(profile, answer.as_ref(), &explanations),
        "waits": findings::waits(profile),
        "slowest_of_all": of_all,
        "functions": {"rows": functions, "omitted": called().count().saturating_sub(MAX_FUNCTIONS)},
        "slowest": slowest.iter().map(|slow| timeline::slow_call(profile, slow, &mut names)).collect::<Value>(),
        "tree": trees::calls(profile, view, &mut names),
        "flames": trees::flames(profile, view, &mut names),
        "flame_caption": flame::caption(profile),
        "threads": threads(profile, &charts),
        "names": names.list,
    });
    write!(
        out,
        include_str!("page.html"),
        style = include_str!("page.css"),
        // In JSON, `<` occurs only inside strings. Without it nothing can end the element.
        data = data.to_string().replace('<', "\\u003c"),
        script = concat!(
            include_str!("page.js"),
            include_str!("tables.js"),
            include_str!("charts.js"),
            include_str!("frames.js"),
            include_str!("sections.js")
        ),
    )
}

fn summary(profile: &Profile) -> Value {
    let (origin, all) = (&profile.origin, caveats::all(profile));
    let mut warnings: Vec<String> =
        all.iter().take(MAX_WARNINGS).map(|text| shortened(text, 1000)).collect();
    if let more @ 1.. = all.len() - warnings.len() {
        warnings.push(format!("{more} more are in the text report"));
    }
    json!({
        "target": shortened(&words::subject(profile), 1000),
        "system": shortened(&words::system(origin).unwrap_or_default(), MAX_NAME_CHARS),
        "duration_ns": profile.duration_ns,
        "events": profile.received,
        "lost": profile.lost,
        "incomplete": profile.functions.iter().map(Function::incomplete_calls).sum::<u64>(),
        "threads": profile.threads.len(),
        "deaths": deaths::sentences(profile),
        "warnings": warnings,
        "notes": Vec::from_iter(profile.remarks.iter().take(MAX_WARNINGS).map(|it| shortened(it, 1000))),
    })
}

fn function(
    profile: &Profile,
    (index, function): (usize, &Function),
    (charts, explanations): (&Charts, &[Explanation]),
    names: &mut Names,
) -> Value {
    let explanation =
        explanations.get(index).filter(|it| it.typical.calls > 0 && function.calls() > 1);
    // A request has no callees to break its time down by.
    let explanation = explanation.filter(|_| function.kind != FunctionKind::Request);
    let histogram = charts.histograms.get(index).map(|histogram| {
        histogram
            .buckets
            .iter()
            .map(|bucket| [bucket.from_ns, bucket.to_ns, bucket.calls])
            .collect::<Vec<_>>()
    });
    let over_time = charts.latencies.get(index).map(|columns| {
        columns
            .iter()
            .map(|column| [column.calls, column.sum_ns / column.calls.max(1), column.max_ns])
            .collect::<Vec<_>>()
    });
    let latency = |figure: fn(Latency) -> u64| function.all.map(figure);
    // A span or a request is on no single thread, so nothing says when it ran.
    let of_thread = |ns: u64| (!function.kind.crosses_threads()).then_some(ns);
    json!({
        "id": index,
        "name": names.index(&function.name),
        "module": names.index(&function.module),
        "kind": function.kind,
        "calls": function.calls(),
        "failed": Latency::calls_of(function.failed),
        "is_type_guessed": function.return_rule == ReturnRule::AssumedInt,
        "is_uncertain": function.is_uncertain(),
        "at_least_ns": function.longest_incomplete_ns(),
        "incomplete": function.incomplete_calls(),
        "total_ns": function.total_ns,
        "self_ns": of_thread(function.self_ns),
        "off_cpu_ns": of_thread(function.off_cpu_ns),
        "p50_ns": latency(|all| all.p50_ns),
        "p95_ns": latency(|all| all.p95_ns),
        "p99_ns": latency(|all| all.p99_ns),
        "max_ns": latency(|all| all.max_ns),
        "histogram": histogram,
        "over_time": over_time,
        "cost_ns": function.cost_ns,
        "explanation": explanation.map(|found| findings::explanation(profile, found)),
    })
}

fn threads(profile: &Profile, charts: &Charts) -> Value {
    let seen = profile
        .threads
        .iter()
        .zip(&charts.states)
        .filter(|(thread, _)| thread.sched.total_ns() > 0);
    let rows = seen.map(|(thread, columns)| {
        let (sched, percent) = (&thread.sched, |ns: u64| {
            (ns as f64 * 100.0 / charts.state_column_ns as f64).round() as u8
        });
        let [asleep, blocked, queued] = Wait::ALL.map(|wait| sched.waits.ns(wait));
        json!({
            "label": shortened(&format!("{}/{}", thread.comm, thread.tid), MAX_NAME_CHARS),
            "totals_ns": [sched.on_cpu_ns, asleep, blocked, queued, sched.unknown_ns],
            "percents": columns.iter().map(|states| states.map(percent)).collect::<Vec<_>>(),
        })
    });
    json!({"rows": rows.collect::<Value>(), "omitted": profile.threads.len().saturating_sub(CHARTED_THREADS)})
}
