//! Merges the command line with a config file, and settles what is to be traced.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{ArgMatches, FromArgMatches as _};

use super::{
    Budget, Buffers, CaptureSpec, Conduct, Counter, CutCalls, Format, Ids, Listener, Members,
    Pattern, Probes, RequestProbes, Returns, Selection, Selector, Target, TraceFlags, UsageError,
    UsdtPattern, UserPattern, UserProbes,
    config::Config,
    job,
    legacy_config::LegacyConfig,
    toml_config::{Entry, complaint, flag_parser},
    watch_flags::Limit,
};

use crate::event::{ALL_REQUESTS, MAX_COUNTERS};

pub(crate) const SYSTEM_CONFIG: &str = "/etc/da-tool.conf";

/// What is traced if the user names no probe.
#[derive(Clone, Copy)]
pub(super) enum Fallback {
    Syscalls,
    Requests,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Plan {
    pub(crate) target: Target,
    pub(crate) user: Vec<UserPattern>,
    pub(crate) usdt: Vec<UsdtPattern>,
    /// For a listing, in which a file without such probes needs no warning.
    pub(crate) is_usdt_optional: bool,
    pub(crate) kernel: Vec<Pattern>,
    pub(crate) syscalls: bool,
    pub(crate) requests: RequestProbes,
    pub(crate) exclude: Vec<Pattern>,
    /// The config that was read although nobody named it.
    pub(crate) implicit_config: Option<PathBuf>,
    pub(crate) conduct: Conduct,
    /// For all that needs no settling.
    pub(crate) flags: TraceFlags,
}

impl Plan {
    /// `matches` holds [`TraceFlags`], and knows which of them were really given.
    pub(crate) fn new(matches: &ArgMatches) -> Result<Self, UsageError> {
        let mut plan = Self::without_outputs(matches)?;
        settle_outputs(&mut plan.flags)?;
        Ok(plan)
    }

    /// For a trace that writes no recording and no report, whatever a config says of them.
    pub(crate) fn without_outputs(matches: &ArgMatches) -> Result<Self, UsageError> {
        Self::with_limits(matches, &[], Fallback::Syscalls)
    }

    /// The same, with probes for the functions of these limits.
    pub(super) fn with_limits(
        matches: &ArgMatches,
        limits: &[Limit],
        fallback: Fallback,
    ) -> Result<Self, UsageError> {
        let usage = |error: clap::Error| UsageError(complaint(&error));
        let mut flags = TraceFlags::from_arg_matches(matches).map_err(usage)?;
        let needs_no_config = names_probes(&flags) || !flags.arg.is_empty() || !limits.is_empty();
        let implicit_config = Some(PathBuf::from(SYSTEM_CONFIG))
            .filter(|path| flags.config.is_none() && !needs_no_config && path.exists());
        let mut legacy = LegacyConfig::default();
        let has_config = flags.config.is_some();
        if let Some(path) = flags.config.clone().or_else(|| implicit_config.clone()) {
            match Config::read(&path)? {
                Config::Toml(entries) => {
                    flags = merge(entries, matches).map_err(|error| {
                        UsageError(format!("{}: {}", path.display(), complaint(&error)))
                    })?;
                }
                Config::Legacy(config) => legacy = for_live_trace(config, &path)?,
            }
        }
        let target = Target::of(&flags, has_config)?;
        let mut names = HashSet::new();
        flags.counters.retain(|counter| names.insert(counter.name.clone()));
        if flags.counters.len() > MAX_COUNTERS {
            return Err(UsageError(format!(
                "a trace can read {MAX_COUNTERS} counters at most\nhelp: take the others in a second trace"
            )));
        }
        if !flags.counters.is_empty() && flags.sample.is_some_and(|hz| hz < Counter::READ_HZ) {
            return Err(UsageError(format!(
                "counters are read at each sample, and that would be too seldom\nhelp: give --sample {} or more",
                Counter::READ_HZ
            )));
        }
        if flags.regions && target == Target::All {
            return Err(UsageError("--regions searches the programs of the target\nhelp: give --pid PID, or `-- COMMAND`".into()));
        }

        if flags.user_probes == UserProbes::Jump {
            check_jumps(&flags, &target)?;
        }

        let is_for_requests = |limit: &&Limit| limit.subject == ALL_REQUESTS;
        if flags.requests.is_empty()
            && (flags.labels || limits.iter().any(|it| is_for_requests(&it)))
        {
            flags.requests.push(Listener::Any);
        }
        let is_usdt = |text: &mut String| text.starts_with(UsdtPattern::PREFIX);
        flags.usdt.extend(flags.user.extract_if(.., is_usdt));
        let usdt = UsdtPattern::parse_all(&flags.usdt);
        let user = UserPattern::parse_all(&flags.user);
        let user = if flags.user.is_empty() { legacy.user } else { user };
        let kernel = if flags.kernel.is_empty() { &legacy.kernel } else { &flags.kernel };
        let kernel = Pattern::parse_all(kernel);
        if (user.is_empty() && !flags.user.is_empty())
            || (kernel.is_empty() && !flags.kernel.is_empty())
            || (usdt.is_empty() && !flags.usdt.is_empty())
        {
            return Err(UsageError(
                "a function pattern is empty\nhelp: give a name or a glob".into(),
            ));
        }
        let has_probes =
            names_probes(&flags) || !user.is_empty() || !kernel.is_empty() || legacy.has_scheduler;
        let mut plan = Self {
            target,
            syscalls: flags.syscalls,
            requests: RequestProbes {
                listeners: flags.requests.clone(),
                has_labels: flags.labels,
                ..RequestProbes::default()
            },
            user,
            usdt,
            is_usdt_optional: false,
            kernel,
            exclude: Pattern::parse_all(&flags.exclude),
            implicit_config,
            conduct: Conduct::default(),
            flags,
        };
        for request in plan.flags.arg.clone() {
            plan.trace_subject(&request.subject, &request.function, has_probes);
        }
        // A limit can also be for a region, whose name says nothing of that.
        let limits = if plan.flags.regions { &[] } else { limits };
        for limit in limits.iter().filter(|limit| !is_for_requests(limit)) {
            plan.trace_subject(&limit.subject, &limit.function, has_probes);
        }
        match fallback {
            Fallback::Syscalls => plan.syscalls |= !has_probes && plan.user.is_empty(),
            Fallback::Requests if plan.has_functions() || plan.requests.are_wanted() => {}
            Fallback::Requests => plan.requests.listeners.push(Listener::Any),
        }
        Ok(plan)
    }

    fn has_functions(&self) -> bool {
        let flags = &self.flags;
        let patterns = [self.user.len(), self.usdt.len(), self.kernel.len(), flags.span.len()];
        patterns != [0; 4] || flags.regions || self.syscalls
    }

    /// Whether it times requests, and has no probe that needs the scheduler's events all the time.
    pub(crate) fn is_only_of_requests(&self) -> bool {
        let has_others = self.has_functions() || self.flags.irqs || !self.flags.counters.is_empty();
        self.requests.are_wanted() && !has_others
    }

    /// A function that only `--arg` or `--slower-than` names is traced too. Where nothing else is, a
    /// system call's name means that system call.
    fn trace_subject(&mut self, subject: &str, function: &UserPattern, has_probes: bool) {
        let UserPattern { module, pattern, .. } = function;
        let is_syscall =
            subject.parse::<syscalls::Sysno>().is_ok() && (self.syscalls || !has_probes);
        let is_usdt = |usdt: &UsdtPattern| match module {
            Some(provider) => usdt.provider.matches(provider),
            None => usdt.name.matches(subject),
        };
        let is_other = (pattern.is_glob() && has_probes && !subject.contains("(*"))
            || self.user.iter().any(|known| known.pattern.matches(pattern.text()))
            || self.kernel.iter().any(|known| known.matches(subject) || known.text().contains(':'))
            || self.usdt.iter().any(is_usdt)
            || self.flags.span.iter().any(|span| span.name == subject);
        self.syscalls |= is_syscall;
        self.user.extend((!is_syscall && !is_other).then(|| function.clone()));
    }

    /// The plan of `datool trace` with these arguments.
    pub(crate) fn from_words<W: Into<OsString> + Clone>(words: &[W]) -> Result<Self, UsageError> {
        let matches = flag_parser().try_get_matches_from(words.iter().cloned());
        Self::new(&matches.map_err(|error| UsageError(complaint(&error)))?)
    }

    /// The target as the user has named it. The running system has yet to say who that is.
    pub(crate) fn members(&self) -> Members {
        let flags = &self.flags;
        // A watcher gives each child its own probes. And a master's requests are served by its workers.
        let takes_children = self.conduct.outlives_restarts
            && (flags.follow_forks || self.is_only_of_requests())
            && self.target != Target::All;
        Members {
            target: self.target.clone(),
            selection: Selection::of(flags),
            selector: (flags.tree || takes_children).then_some(Selector::Tree),
            owners: BTreeMap::new(),
            may_come_later: self.conduct.outlives_restarts,
            named_pids: Ids::join(&flags.pid),
            follows_forks: flags.follow_forks,
            runs_command_as_root: flags.as_root,
            warnings: Vec::new(),
        }
    }

    pub(crate) fn spec(&self, members: Members) -> CaptureSpec {
        let flags = &self.flags;
        let probes = Probes {
            user: self.user.clone(),
            usdt: self.usdt.clone(),
            is_usdt_optional: self.is_usdt_optional,
            kernel: self.kernel.clone(),
            spans: flags.span.clone(),
            requests: self.requests.clone(),
            syscalls: self.syscalls,
            regions: flags.regions,
            interrupts: flags.irqs,
            exclude: self.exclude.clone(),
            values: flags.arg.clone(),
            reads_all_parameters: flags.args,
            returns: flags.returns,
            user_method: flags.user_probes,
            kernel_method: flags.kernel_probes,
            max_kernel_probes: flags.max_kernel_probes,
            is_forced: flags.force,
        };
        CaptureSpec {
            members,
            probes,
            counters: flags.counters.clone(),
            sample_hz: flags.sample,
            min_wait: flags.waits,
            buffers: Buffers { count: flags.rings, bytes_each: flags.buffer_size },
            budget: Budget {
                percent: flags.max_overhead,
                pauses_functions: self.conduct.picks_functions,
                retries: self.conduct.outlives_restarts,
                may_raise_min_wait: self.conduct.picks_functions,
                is_measured: self.conduct.picks_functions
                    || (self.conduct.outlives_restarts && self.is_only_of_requests()),
            },
            conduct: self.conduct,
            duration: flags.duration,
            is_dry_run: flags.dry_run,
            logs_kernel_side: flags.verbose,
        }
    }

    pub(crate) fn wants_jumps(&self) -> bool {
        self.flags.user_probes == UserProbes::Jump
    }

    /// For a subcommand that changes its probes as it goes.
    pub(super) fn refuse_jumps(&self, subcommand: &str) -> Result<(), UsageError> {
        let text = format!(
            "{subcommand} must be able to remove its probes, and jumps stay\nhelp: leave out --user-probes jump"
        );
        if self.wants_jumps() { Err(UsageError(text)) } else { Ok(()) }
    }
}

fn names_probes(flags: &TraceFlags) -> bool {
    [&flags.user, &flags.kernel, &flags.usdt].iter().any(|patterns| !patterns.is_empty())
        || !flags.span.is_empty()
        || !flags.requests.is_empty()
        || flags.labels
        || flags.syscalls
        || flags.regions
        || flags.sample.is_some()
        || flags.waits.is_some()
}

fn check_jumps(flags: &TraceFlags, target: &Target) -> Result<(), UsageError> {
    let problem = if !cfg!(target_arch = "x86_64") {
        "jump probes exist only for x86-64\nhelp: leave out --user-probes jump"
    } else if !matches!(target, Target::Command(_)) {
        "jump probes go only into a command that datool starts, since a running process may be inside \
         the bytes that they replace\nhelp: give `-- COMMAND`, or leave out --user-probes jump"
    } else if flags.returns == Returns::Trampoline {
        "jump probes watch a function's own exits, and use no trampoline\nhelp: leave out --returns"
    } else {
        return Ok(());
    };
    Err(UsageError(problem.into()))
}

fn settle_outputs(flags: &mut TraceFlags) -> Result<(), UsageError> {
    flags.view.settle_format(flags.report.as_deref());
    if flags.no_record && flags.view.format().needs_recording() {
        return Err(UsageError("this format shows single calls, which it reads from the recording\nhelp: leave out --no-record".into()));
    }
    if flags.no_record && flags.view.cut_calls() == CutCalls::Drop {
        let text = "--cut-calls drop, the default of da-tool's formats, reads the recording twice\n\
                        help: leave out --no-record, or give --cut-calls keep";
        return Err(UsageError(text.into()));
    }
    if flags.view.format() == Format::Bolt && flags.sample.is_none() {
        return Err(UsageError("--format bolt writes samples\nhelp: add --sample HZ".into()));
    }
    flags.output = job::expand(&flags.output)?;
    flags.report = flags.report.as_deref().map(job::expand).transpose()?;
    Ok(())
}

fn for_live_trace(config: LegacyConfig, path: &Path) -> Result<LegacyConfig, UsageError> {
    if config.user_events.is_empty() && config.tids.is_empty() {
        return Ok(config);
    }
    Err(UsageError(format!(
        "{} has `p,PID` or `u,EVENT` lines, which only describe a saved trace\n\
         help: use --pid, and `u,DIRECTORY/,BINARY,FUNCTION` lines",
        path.display()
    )))
}

/// Parses the config's flags and the command line's as one line, without those that it overrides.
fn merge(entries: Vec<Entry>, matches: &ArgMatches) -> Result<TraceFlags, clap::Error> {
    let parser = flag_parser();
    let words = Entry::words(Entry::overlay(entries, Entry::given(&parser, matches), &parser));
    TraceFlags::from_arg_matches(&parser.try_get_matches_from(words)?)
}
