//! The recording and the report of a live trace, which `trace` and `why` share.

use std::{
    fs::File,
    io::{self, Seek as _},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};

use super::{input::Input, messages, output};
use crate::{
    analysis::{Options, Pass, Timeline},
    capture::{self, Progress},
    event::{CoverageChange, Event, Note, Sink},
    phrases::DEBUGGER,
    recording::Writer,
    report::{self, View},
    session::{Members, Plan, UsageError, search},
};

/// How often the recording is brought up to date, and the progress line redrawn.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn wants_report(plan: &Plan) -> bool {
    !plan.flags.quiet || plan.flags.report.is_some()
}

/// Jump probes can send events faster than one core records and analyses them, so the analysis waits.
pub(super) fn reports_from_recording(plan: &Plan) -> bool {
    let file = output::file_of(Some(&plan.flags.output)).filter(|_| !plan.flags.no_record);
    plan.flags.view.rereads_recording()
        || (plan.wants_jumps() && file.is_some_and(|file| !output::is_device(file)))
}

/// Fails now if the trace or its outputs would. Returns stdout, if the recording goes there.
pub(super) fn prepare(plan: &Plan) -> Result<Option<File>> {
    let flags = &plan.flags;
    let (report, recording) =
        (output::file_of(flags.report.as_deref()), output::file_of(Some(&flags.output)));
    let is_stdout_shared = flags.report.is_some() && report.is_none() && recording.is_none();
    if is_stdout_shared || report.zip(recording).is_some_and(|(a, b)| output::is_same_file(a, b)) {
        bail!("the report would replace the recording\nhelp: give --report another path");
    }
    let stdout = recording.is_none().then(output::take_stdout).transpose()?;
    if wants_report(plan) {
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
    Ok(stdout)
}

/// Takes the stream of a running trace: records it and analyses it.
pub(super) struct Recorder<'a> {
    plan: &'a Plan,
    writer: Option<Writer<File>>,
    options: Options,
    /// `None` if the profile is unwanted, or comes from the recording.
    pass: Option<Pass>,
    shown_warnings: usize,
    flushed_at: Option<Duration>,
}

impl<'a> Recorder<'a> {
    /// `stdout` is given if the recording goes there.
    pub(super) fn new(
        plan: &'a Plan,
        members: &Members,
        options: Options,
        stdout: Option<File>,
        pass: Option<Pass>,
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
        let mut recorder =
            Self { plan, writer, options, pass, shown_warnings: 0, flushed_at: None };
        recorder.note(&Note::Origin(capture::origin(members)));
        recorder.note(&Note::Tracer(search::tracer(plan)));
        Ok(recorder)
    }

    pub(super) fn pass(&self) -> Option<&Pass> {
        self.pass.as_ref()
    }

    /// Brings the recording up to date if that is due, and says whether it was.
    pub(super) fn flush_if_due(&mut self, &Progress { elapsed, .. }: &Progress) -> bool {
        let is_due = self.flushed_at.is_none_or(|then| elapsed - then >= FLUSH_INTERVAL);
        if is_due {
            self.writer.iter_mut().for_each(Writer::flush);
            self.flushed_at = Some(elapsed);
        }
        is_due
    }

    pub(super) fn has_room(&mut self) -> bool {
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

    pub(super) fn finish(mut self, view: &View) -> Result<()> {
        messages::set_status("");
        self.writer.iter_mut().for_each(Writer::flush);
        if wants_report(self.plan) {
            self.report(view)?;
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

    fn report(&mut self, view: &View) -> Result<()> {
        let flags = &self.plan.flags;
        let profile = match self.pass.take().filter(|_| !flags.view.rereads_recording()) {
            Some(pass) => pass.into_profile(),
            None => self.recording()?.analyse(&self.options)?,
        };
        super::report::check_grouping(&profile)?;
        let omitted = report::omitted_warnings(&profile, view.format);
        omitted.iter().skip(self.shown_warnings).for_each(|warning| log::warn!("{warning}"));
        let mut timeline = Timeline::new(&profile, |sink| {
            self.recording().map_err(io::Error::other)?.replay(sink)
        });
        output::write_report(&mut timeline, view, output::file_of(flags.report.as_deref()))
    }
}

impl Sink for Recorder<'_> {
    fn note(&mut self, note: &Note) {
        let (mut note, has_report) = (note.clone(), wants_report(self.plan));
        match &mut note {
            // Most of a search's are about functions that it only tries; its answer has the others.
            Note::Warning { text } if !self.plan.conduct.picks_functions => {
                log::warn!("{text}");
                self.shown_warnings += 1;
            }
            Note::Warning { text } if text.contains(DEBUGGER) => log::warn!("{text}"),
            Note::Site(site) => {
                let stated =
                    self.plan.flags.return_type.iter().find(|(name, _)| *name == site.name);
                site.return_rule = stated.map_or(site.return_rule, |(_, rule)| *rule);
            }
            Note::Coverage { change: CoverageChange::Detached { .. }, .. } if !has_report => {
                log::warn!("a function was detached; the report names it")
            }
            // Unless a report on the terminal opens with it.
            Note::Death(death) if !has_report || self.plan.flags.report.is_some() => {
                log::warn!("{}", report::fate(death))
            }
            Note::End { lost: lost @ 1.., .. } if !has_report => {
                log::warn!("{lost} events were lost")
            }
            _ => {}
        }
        self.writer.iter_mut().for_each(|writer| writer.note(&note));
        self.pass.iter_mut().for_each(|pass| pass.note(&note));
    }

    fn events(&mut self, events: &[Event]) {
        self.writer.iter_mut().for_each(|writer| writer.events(events));
        self.pass.iter_mut().for_each(|pass| pass.events(events));
    }
}
