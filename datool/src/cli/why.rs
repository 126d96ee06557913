//! `datool why`.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal as _},
};

use anyhow::{Result, bail};
use clap::{ArgMatches, Args, Command};

use super::{
    list, messages,
    recorder::{self, Recorder},
    trace, tracing,
};
use crate::{
    analysis::{
        Analyzer, Pass,
        questions::search::{Decision, Limits, Search},
    },
    capture::{self, Observer, Progress, Request},
    event::{Event, FunctionKind, Note, Role, SearchStart, Sink, Symbol},
    governor::{Governor, Need},
    phrases::some_of,
    report::View,
    session::{
        CaptureSpec, Members, Pattern, Plan, Target, TraceFlags, UsageError, UserPattern, search,
    },
    symbols::{Resolution, find_program},
};

pub(super) const EXAMPLES: &str = "Examples:
  sudo datool why -p 1234                        times its requests, or else picks a function
  sudo datool why -p 1234 --labels               also says which requests are slow
  sudo datool why -p 1234 handle_request -t 2m   waits for a rare tail
  sudo datool why --unit postgresql postgresql:query__execute --report why.html";

/// How many functions may have probes at once, with multi links and without.
const FUNCTIONS: [usize; 2] = [8, 4];

/// The flags of `trace` that `why --help` lists. The others work too, but only fill the tables behind the
/// answer, or tune the capture.
const SHOWN_FLAGS: [&str; 28] = [
    "words",
    "pid",
    "tree",
    "name",
    "cgroup",
    "unit",
    "container",
    "pod",
    "all",
    "command",
    "follow_forks",
    "requests",
    "labels",
    "user",
    "kernel",
    "span",
    "sample",
    "waits",
    "force",
    "config",
    "duration",
    "output",
    "no_record",
    "max_size",
    "max_overhead",
    "verbose",
    "report",
    "format",
];

#[derive(Args)]
pub(super) struct Flags {
    /// A function, a USDT pair, a region or a span [default: the target's requests]
    #[arg(value_name = "FUNCTION")]
    words: Vec<String>,

    #[command(flatten)]
    trace: TraceFlags,
}

pub(super) fn adapt_flags(why: Command) -> Command {
    let shown_default = |help: &'static str| move |flag: clap::Arg| flag.help(help);
    // Further words must be left for FUNCTION.
    why.mut_arg("pid", |flag| flag.num_args(1))
        .mut_args(|flag| {
            let is_shown = SHOWN_FLAGS.contains(&flag.get_id().as_str());
            flag.hide(!is_shown)
        })
        .mut_arg(
            "user",
            shown_default(
                "Also count the calls of these functions, to tell more calls from slower ones",
            ),
        )
        .mut_arg(
            "kernel",
            shown_default("Probe this kernel function, so that it can be the FUNCTION"),
        )
        // Any probe keeps da-tool's config from being read unasked.
        .mut_arg("waits", |flag| flag.default_value(search::MIN_WAIT))
        .mut_arg("duration", shown_default("Answer after this long at the latest [default: 30s]"))
        .mut_arg(
            "max_overhead",
            shown_default("Slow no thread by more than this, on average [default: 5%]"),
        )
        .mut_arg("sample", shown_default("Sample the CPU this many times a second [default: 499]"))
        .mut_arg(
            "waits",
            shown_default(
                "Take the stack of each wait of MIN or more, and sample the shorter ones",
            ),
        )
}

pub(super) fn run(flags: &Flags, matches: &ArgMatches) -> Result<u8> {
    let mut plan = Plan::new(matches)?;
    let limits_time = plan.flags.duration.is_some();
    let function = search::settle(&mut plan, &flags.words)?;
    let named = if let Target::Pids(pids) = &plan.target { pids.clone() } else { Vec::new() };
    plan.flags.tree |= capture::has_workers(&named);
    let members = capture::find_members(plan.members())?;
    tracing::announce(&plan);
    let function = function.map(|text| find_function(&mut plan, &members, &text)).transpose()?;
    let insists_on_requests = plan.requests.are_wanted();
    if function.is_none() {
        search::add_requests(&mut plan, !tracing::listeners(&members).is_empty());
    }
    let spec = plan.spec(members);
    if spec.is_dry_run {
        return list::dry_run(&spec).map(|()| 0);
    }
    check_no_debugger(&spec.members.target)?;
    let (mut options, stdout) = (trace::options_of(&plan)?, recorder::prepare(&plan)?);
    options.folds_threads = false;
    let mut collector = tracing::start(&spec, None)?;
    let pass = Pass::for_search(Analyzer::new(options.clone()));
    let mut recorder = Recorder::new(&plan, &spec.members, options, stdout, Some(pass))?;
    recorder.note(&Note::Search(SearchStart {
        function,
        pids: named,
        budget_percent: plan.flags.max_overhead.unwrap_or_default(),
        expects_requests: spec.probes.requests.are_wanted() && !spec.probes.requests.is_unlikely,
        insists_on_requests,
    }));
    let functions = FUNCTIONS[usize::from(!collector.has_multi_links())];
    let search = Search::new(Limits { functions, uses_all_time: limits_time });
    let mut session = Session {
        spec: &spec,
        recorder,
        search,
        warnings: BTreeSet::new(),
        has_begun: false,
        is_done: false,
    };
    collector.collect(&mut session)?;
    let view = View { is_only_answer: true, ..View::from(&plan.flags.view) };
    let reported = session.recorder.finish(&view);
    let exit_status = tracing::finish(collector);
    reported.map(|()| exit_status)
}

/// The search removes probes all the time, and one that goes from under a debugger's breakpoint kills its process.
fn check_no_debugger(target: &Target) -> Result<()> {
    let pids = if let Target::Pids(pids) = target { &pids[..] } else { &[] };
    match pids.iter().find_map(|pid| Some((pid, capture::debugger_of(*pid)?))) {
        Some((pid, (debugger, name))) => bail!(
            "{name} (pid {debugger}) is attached to process {pid}, and its breakpoints may be where the search probes\n\
             help: detach it first"
        ),
        None => Ok(()),
    }
}

/// Gives the plan its probes, and returns its name as reports have it.
fn find_function(plan: &mut Plan, members: &Members, text: &str) -> Result<String> {
    let mut refusal = None;
    for (kinds, alone) in search::readings(plan, text) {
        match names_in(&alone.spec(members.clone()), kinds) {
            Ok(names) if names.len() > 1 && !names.contains(text) => bail!(UsageError(format!(
                "`{text}` names several functions: {}\nhelp: give one of them, or none",
                some_of(names, 6)
            ))),
            Ok(mut names) => {
                let Some(name) = names.take(text).or_else(|| names.pop_first()) else { continue };
                search::adopt(plan, alone);
                return Ok(name);
            }
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    Err(refusal.unwrap_or_else(|| {
        anyhow::anyhow!("`{text}` is not in the target's code now, or cannot be probed\nhelp: `datool list` shows what can; or leave it out")
    }))
}

/// The functions of these kinds that would get probes.
fn names_in(spec: &CaptureSpec, kinds: &[FunctionKind]) -> Result<BTreeSet<String>> {
    let program = match &spec.members.target {
        Target::Command(words) => Some(find_program(&words[0])?),
        _ => None,
    };
    let Resolution { catalog, resolver, .. } =
        Resolution::new(spec, program.as_deref().map(|file| (file, 0)))?;
    let sites = catalog.sites.lock();
    let wanted =
        sites.iter().filter(|site| kinds.contains(&site.kind) && site.role != Role::Helper);
    let mut names = BTreeSet::from_iter(wanted.map(|site| site.name.clone()));
    // A dry run lists user functions, but makes no sites for them.
    if kinds.contains(&FunctionKind::User) {
        let listed = catalog.findings.iter().filter(|found| found.method.is_some());
        names.extend(listed.map(|found| found.name.clone()));
    }
    match (catalog.findings.first(), resolver.unmatched(true).first()) {
        _ if !names.is_empty() => Ok(names),
        (Some(skipped), _) if skipped.method.is_none() => bail!(
            "{} cannot be probed: {}\nhelp: name a function that calls it, or none",
            skipped.name,
            skipped.reason
        ),
        (_, Some((cause, remedy))) => bail!("{cause}\nhelp: {remedy}"),
        _ => Ok(names),
    }
}

struct Session<'a> {
    spec: &'a CaptureSpec,
    recorder: Recorder<'a>,
    search: Search,
    /// Each round brings those of its functions again.
    warnings: BTreeSet<String>,
    has_begun: bool,
    is_done: bool,
}

fn pattern_of(symbol: &Symbol) -> UserPattern {
    let module = (!symbol.is_program).then(|| symbol.file_name().into());
    UserPattern { module, pattern: Pattern::new(symbol.site_name()), legacy_line: None }
}

impl Sink for Session<'_> {
    fn note(&mut self, note: &Note) {
        if !matches!(note, Note::Warning { text } if !self.warnings.insert(text.clone())) {
            self.recorder.note(note);
        }
    }

    fn events(&mut self, events: &[Event]) {
        self.recorder.events(events);
    }
}

impl Observer for Session<'_> {
    fn progress(&mut self, progress: &Progress) -> bool {
        if !std::mem::replace(&mut self.has_begun, true) {
            log::info!("searching; press Ctrl-C for the best answer so far");
        }
        if self.is_done {
            return false;
        }
        // A command that writes to the terminal has it to itself.
        let is_shared =
            matches!(self.spec.members.target, Target::Command(_)) && io::stdout().is_terminal();
        if self.recorder.flush_if_due(progress) && !is_shared {
            let status = crate::report::printable(self.search.status());
            messages::set_status(&format!("{:.1} s, {status:.70}", progress.elapsed.as_secs_f64()));
        }
        self.recorder.has_room()
    }

    fn need(&self) -> Need {
        self.search.need()
    }

    fn steer(&mut self, progress: &Progress, governor: &Governor) -> Vec<Request> {
        let elapsed_ns = progress.elapsed.as_nanos() as u64;
        let situation =
            self.recorder.pass().and_then(|pass| pass.situation(elapsed_ns, progress.settled_ns));
        let Some(situation) = situation else { return Vec::new() };
        // Probes for all processes in a library would slow programs that nobody has named.
        let is_allowed = |symbol: &&Symbol| symbol.is_program || !self.spec.is_unscoped();
        let mut requests = Vec::new();
        for decision in self.search.step(situation, governor) {
            log::debug!("{:.2?}: {decision}", progress.elapsed);
            match decision {
                Decision::Round(round, symbols) => {
                    let patterns = symbols
                        .map(|symbols| symbols.iter().filter(is_allowed).map(pattern_of).collect());
                    requests.push(Request::Round(round, patterns));
                }
                Decision::Follow { pid } => requests.push(Request::Observe { pid }),
                Decision::FollowServer { pid, upstream } => requests.push(Request::ObserveServer {
                    pid,
                    address: upstream.address.to_string(),
                    caller_pid: upstream.caller_pid,
                }),
                Decision::Stop => self.is_done = true,
            }
        }
        requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_help_has_few_flags_and_each_of_them_exists() {
        let why = adapt_flags(Flags::augment_args(Command::new("why")));
        let shown = Vec::from_iter(why.get_arguments().filter(|flag| !flag.is_hide_set()));
        assert_eq!(shown.len(), SHOWN_FLAGS.len());
        // `--help` is one more.
        assert!(shown.iter().filter(|flag| !flag.is_positional()).count() < 28);
    }
}
