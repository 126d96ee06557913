//! Turns a trace's plan into that of `datool why`.

use std::time::Duration;

use super::{
    Conduct, DEFAULT_MIN_WAIT, Ids, Listener, Plan, RequestProbes, Target, UsageError, UsdtPattern,
    UserPattern, parse_duration,
};
use crate::event::{FunctionKind, Tracer};

pub(crate) const MIN_WAIT: &str = DEFAULT_MIN_WAIT;
const SAMPLE_HZ: u32 = 499;
const BUDGET_PERCENT: f64 = 5.0;
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Fills in the defaults, and returns the function among the words. The others are pids, as after
/// `-p $(pidof app)`.
pub(crate) fn settle(plan: &mut Plan, words: &[String]) -> Result<Option<String>, UsageError> {
    let mut functions = Vec::new();
    for word in words {
        match (Ids::parse_pids(word), &mut plan.target) {
            (Ok(more), Target::Pids(pids)) if !plan.flags.pid.is_empty() => {
                pids.extend(Ids::join(&[more]));
                pids.sort_unstable();
                pids.dedup();
            }
            _ => functions.push(word.trim().to_owned()),
        }
    }
    if functions.len() > 1 {
        return Err(UsageError(
            "why looks at one function\nhelp: give one, or none; a command to run comes after `--`"
                .into(),
        ));
    }
    if functions.is_empty() && plan.target == Target::All && !plan.requests.are_wanted() {
        return Err(UsageError(
            "why cannot pick a function among all processes\nhelp: give --pid PID, or name one as PATH:FUNCTION".into(),
        ));
    }
    plan.refuse_jumps("why")?;
    let flags = &mut plan.flags;
    flags.waits = flags.waits.or(parse_duration(MIN_WAIT).ok());
    flags.sample.get_or_insert(SAMPLE_HZ);
    flags.max_overhead.get_or_insert(BUDGET_PERCENT);
    flags.duration.get_or_insert(TIME_LIMIT);
    // A config without probes means system calls only to `trace`.
    plan.syscalls &= flags.syscalls || !flags.arg.is_empty();
    plan.conduct = Conduct { picks_functions: true, spares_backtraces: true, ..Conduct::default() };
    Ok(functions.pop())
}

/// Lets a search without a function time the requests on all listeners, unless the user has named some.
pub(crate) fn add_requests(plan: &mut Plan, has_listener: bool) {
    if !plan.requests.are_wanted() {
        plan.requests = RequestProbes {
            listeners: vec![Listener::Any],
            has_labels: false,
            is_optional: true,
            is_unlikely: !has_listener,
        };
    }
}

/// What the function's name may stand for, the likeliest first, each as a dry run with no other probes.
pub(crate) fn readings(plan: &Plan, text: &str) -> Vec<(&'static [FunctionKind], Plan)> {
    let mut bare = Plan {
        user: Vec::new(),
        usdt: Vec::new(),
        kernel: Vec::new(),
        syscalls: false,
        requests: RequestProbes::default(),
        ..plan.clone()
    };
    let flags = &mut bare.flags;
    (flags.dry_run, flags.waits, flags.sample, flags.regions) = (true, None, None, false);
    (flags.args, flags.arg, flags.span) = (false, Vec::new(), Vec::new());
    let with = |change: &dyn Fn(&mut Plan)| {
        let mut plan = bare.clone();
        change(&mut plan);
        plan
    };
    let words = [text.to_owned()];
    let spans = Vec::from_iter(plan.flags.span.iter().filter(|span| span.name == text).cloned());
    let kernel = Vec::from_iter(plan.kernel.iter().filter(|it| it.text() == text).cloned());
    let regions = (&[FunctionKind::Region][..], with(&|it| it.flags.regions = true));
    let usdt = (&[FunctionKind::Region][..], with(&|it| it.usdt = UsdtPattern::parse_all(&words)));
    let user = (&[FunctionKind::User][..], with(&|it| it.user = UserPattern::parse_all(&words)));
    match () {
        () if !spans.is_empty() => {
            vec![(&[FunctionKind::Span], with(&|it| it.flags.span.clone_from(&spans)))]
        }
        () if !kernel.is_empty() => {
            vec![(&[FunctionKind::Kernel], with(&|it| it.kernel.clone_from(&kernel)))]
        }
        () if text.starts_with(UsdtPattern::PREFIX) => vec![usdt],
        () => vec![user, usdt, regions],
    }
}

/// Adds the probes of one of those readings.
pub(crate) fn adopt(plan: &mut Plan, reading: Plan) {
    let (user, usdt) = (plan.user.clone(), plan.usdt.clone());
    plan.user.extend(reading.user.into_iter().filter(|it| !user.contains(it)));
    plan.usdt.extend(reading.usdt.into_iter().filter(|it| !usdt.contains(it)));
    plan.flags.regions |= reading.flags.regions;
}

/// Describes this process, for the stream of the plan's trace.
pub(crate) fn tracer(plan: &Plan) -> Tracer {
    Tracer { pid: std::process::id(), trace_words: trace_words(plan) }
}

/// The words of `datool trace` for the same target, and for the same probes beside user functions.
fn trace_words(plan: &Plan) -> Vec<String> {
    let (flags, mut words) = (&plan.flags, Vec::<String>::new());
    let mut add = |flag: &str, value: String| words.extend([flag.into(), value]);
    let selections = [
        ("--name", &flags.name),
        ("--cgroup", &flags.cgroup),
        ("--unit", &flags.unit),
        ("--container", &flags.container),
        ("--pod", &flags.pod),
    ];
    for (flag, value) in selections {
        value.iter().for_each(|value| add(flag, value.clone()));
    }
    if let Target::Pids(pids) = &plan.target
        && !flags.pid.is_empty()
    {
        let pids = if flags.tree { &Ids::join(&flags.pid) } else { pids };
        add("-p", Vec::from_iter(pids.iter().map(u32::to_string)).join(","));
    }
    plan.usdt.iter().for_each(|usdt| add("--usdt", usdt.to_string()));
    plan.kernel.iter().for_each(|pattern| add("-k", pattern.text().into()));
    flags.span.iter().for_each(|span| add("--span", span.to_string()));
    let switches = [
        ("-a", plan.target == Target::All),
        ("--tree", flags.tree),
        ("-f", flags.follow_forks),
        ("--regions", flags.regions),
        ("--labels", flags.labels),
    ];
    let named = flags.requests.iter().filter(|listener| **listener != Listener::Any);
    words.extend(named.map(|listener| format!("--requests={listener}")));
    words.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));
    if let Target::Command(command) = &plan.target {
        words.push("--".into());
        words.extend(command.iter().map(|word| word.to_string_lossy().into()));
    }
    words
}
