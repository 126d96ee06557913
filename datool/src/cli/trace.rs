//! `datool trace`.

use std::{
    fs::File,
    io::{self, IsTerminal as _, Seek as _},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};

use super::{input::Input, list, messages, output, tracing};
use crate::{
    analysis::{Analyzer, Options, Pass, Questions, Timeline, questions::tail::Grouping},
    capture::{self, Observer, Progress},
    event::{Event, Note, Sink},
    recording::Writer,
    report::{self, View, count},
    session::{Plan, Target, UsageError},
};

pub(super) const EXAMPLES: &str = "Examples:
  sudo datool trace -p 1234 -t 10                  system calls and scheduling
  sudo datool trace -p 1234 -u 'handle_*,libc:malloc'
  sudo datool trace -u main,parse -k udp_sendmsg -- ./app --flag
  sudo datool trace --name postgres --usdt postgresql:query --arg 'postgresql:query=arg0:str'
  sudo datool trace -c session.toml";

/// How often the recording is brought up to date, and the progress line redrawn.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn run(plan: &Plan) -> Result<u8> {
    let flags = &plan.flags;
    tracing::announce(plan);
    if flags.dry_run {
        return list::dry_run(plan).map(|()| 0);
    }
    let (report, recording) =
        (output::file_of(flags.report.as_deref()), output::file_of(Some(&flags.output)));
    let is_stdout_shared = flags.report.is_some() && report.is_none() && recording.is_none();
    if is_stdout_shared || report.zip(recording).is_some_and(|(a, b)| output::is_same_file(a, b)) {
        bail!("the report would replace the recording\nhelp: give --report another path");
    }
    let options = options_of(plan)?;
    let stdout = recording.is_none().then(output::take_stdout).transpose()?;
    let wants_report = !flags.quiet || flags.report.is_some();
    if wants_report {
        output::check_report(flags.view.format(), report)?;
        if flags.view.rereads_recording() && recording.is_none_or(output::is_device) {
            bail!(UsageError(format!(
                "this report reads the recording again, and {} is a device\nhelp: give -o a file",
                flags.output.display()
            )));
        }
    }
    capture::check_access()?;
    recording.filter(|_| !flags.no_record).map(output::check).transpose()?;
    let mut collector = tracing::start(plan, None)?;
    let mut session = Session::new(plan, options, stdout, wants_report)?;
    collector.collect(&mut session)?;
    // Removing the probes can take long, so the report comes first.
    let reported = session.finish();
    let exit_status = tracing::finish(collector);
    reported.map(|()| exit_status)
}

fn options_of(plan: &Plan) -> Result<Options, UsageError> {
    let (flags, by) = (&plan.flags, plan.flags.by.clone().map(Grouping::Expression));
    let keys = flags.span.iter().map(|span| &span.ends[0].1);
    let mut recorded = flags.arg.iter().flat_map(|request| &request.expressions).chain(keys);
    if by
        .as_ref()
        .is_some_and(|by| !flags.args && !recorded.any(|expression| by.names(&expression.text)))
    {
        return Err(UsageError(
            "--by names a value that is not recorded\nhelp: ask for it with --arg 'FUNCTION=EXPR'"
                .into(),
        ));
    }
    let mut options = Options::from(&flags.view);
    let slowest = flags.slowest.map(|count| count as usize);
    options
        .ask(Questions { slowest, by, ..Questions::default() }, flags.view.format())
        .map(|()| options)
}

/// Takes the stream of a running trace: records it, analyses it and shows its progress.
struct Session<'a> {
    plan: &'a Plan,
    writer: Option<Writer<File>>,
    options: Options,
    wants_profile: bool,
    /// `None` if the profile is unwanted, or comes from the recording.
    analyzer: Option<Pass>,
    shown_warnings: usize,
    /// When the recording was last flushed, and how many events there were by then.
    flushed: Option<(Duration, u64)>,
}

impl<'a> Session<'a> {
    /// `stdout` is given if the recording goes there.
    fn new(
        plan: &'a Plan,
        options: Options,
        stdout: Option<File>,
        wants_profile: bool,
    ) -> Result<Self> {
        let path = &plan.flags.output;

        let create = || stdout.map_or_else(|| output::create_recording(path), Ok);
        let file = (!plan.flags.no_record).then(create).transpose()?;
        let writer = file.map(Writer::new).transpose().map_err(|error| {
            anyhow::anyhow!(
                "cannot write {}: {error}\nhelp: make room, or give -o another path",
                path.display()
            )
        })?;
        let analyzer = (wants_profile && !plan.flags.view.rereads_recording())
            .then(|| Pass::new(Analyzer::new(options.clone())));
        let mut session = Self {
            plan,
            writer,
            options,
            wants_profile,
            analyzer,
            shown_warnings: 0,
            flushed: None,
        };
        session.note(&Note::Origin(capture::origin(plan)));
        Ok(session)
    }

    fn finish(mut self) -> Result<()> {
        messages::set_status("");
        self.writer.iter_mut().for_each(Writer::flush);
        if self.wants_profile {
            self.report()?;
        }
        match self.writer.as_ref().and_then(Writer::failure) {
            Some(error) => bail!(
                "the trace ended early, because {} could not be written: {error}\n\
                 help: what was written can be read; make room, or give -o another path",
                self.plan.flags.output.display()
            ),
            None => Ok(()),
        }
    }

    /// Through its descriptor: by now its name may be another trace's.
    fn recording(&self) -> Result<Input> {
        let mut file = self.writer.as_ref().context("there is no recording")?.out().try_clone()?;
        file.rewind()?;
        Input::new(file, &self.plan.flags.output, None)
    }

    fn report(&mut self) -> Result<()> {
        let flags = &self.plan.flags;
        let profile = match self.analyzer.take() {
            Some(analyzer) => analyzer.into_profile(),
            None => self.recording()?.analyse(&self.options)?,
        };
        super::report::check_grouping(&profile)?;
        let omitted = report::omitted_warnings(&profile, flags.view.format());
        omitted.iter().skip(self.shown_warnings).for_each(|warning| log::warn!("{warning}"));
        let mut timeline = Timeline::new(&profile, |sink| {
            self.recording().map_err(io::Error::other)?.replay(sink)
        });
        output::write_report(
            &mut timeline,
            &View::from(&flags.view),
            output::file_of(flags.report.as_deref()),
        )
    }
}

impl Sink for Session<'_> {
    fn note(&mut self, note: &Note) {
        let mut note = note.clone();
        match &mut note {
            Note::Warning { text } => {
                log::warn!("{text}");
                self.shown_warnings += 1;
            }
            Note::Site(site) => {
                let stated =
                    self.plan.flags.return_type.iter().find(|(name, _)| *name == site.name);
                site.return_rule = stated.map_or(site.return_rule, |(_, rule)| *rule);
            }
            Note::Detach { .. } if !self.wants_profile => {
                log::warn!("a function was detached; the report names it")
            }
            Note::End { lost: lost @ 1.., .. } if !self.wants_profile => {
                log::warn!("{lost} events were lost")
            }
            _ => {}
        }
        self.writer.iter_mut().for_each(|writer| writer.note(&note));
        self.analyzer.iter_mut().for_each(|analyzer| analyzer.note(&note));
    }

    fn events(&mut self, events: &[Event]) {
        self.writer.iter_mut().for_each(|writer| writer.events(events));
        self.analyzer.iter_mut().for_each(|analyzer| analyzer.events(events));
    }
}

impl Observer for Session<'_> {
    fn progress(&mut self, progress: &Progress) -> bool {
        let &Progress { elapsed, received, lost } = progress;
        let is_command = matches!(self.plan.target, Target::Command(_));
        if self.flushed.is_none() && !is_command {
            log::info!("tracing; press Ctrl-C to stop");
        }
        let (then, received_then) = self.flushed.unwrap_or_default();
        if self.flushed.is_none() || elapsed - then >= FLUSH_INTERVAL {
            self.writer.iter_mut().for_each(Writer::flush);
            // A command that writes to the terminal has it to itself.
            if self.flushed.is_some() && !(is_command && io::stdout().is_terminal()) {
                let rate = count(
                    ((received - received_then) as f64 / (elapsed - then).as_secs_f64()) as u64,
                );
                messages::set_status(&format!(
                    "{:.1} s, {rate} events/s, {} lost",
                    elapsed.as_secs_f64(),
                    count(lost)
                ));
            }
            self.flushed = Some((elapsed, received));
        }
        let Some(writer) = &self.writer else { return true };
        let (can_write, is_full) = (
            writer.failure().is_none(),
            self.plan.flags.max_size.is_some_and(|bytes| writer.written_bytes() >= bytes),
        );
        if is_full {
            self.note(&Note::Warning {
                text: "the trace ended because its recording reached --max-size".into(),
            });
        }
        can_write && !is_full
    }
}
