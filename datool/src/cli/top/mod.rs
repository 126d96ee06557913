//! `datool top`.

mod captured_output;
mod terminal;

use std::{
    io::{self, IsTerminal as _},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use clap::{ArgMatches, Args, Command, parser::ValueSource};

use self::{
    captured_output::CapturedOutput,
    terminal::{FullScreen, Keys},
};
use super::{list, tracing};
use crate::{
    analysis::{Options, questions::recent::Recent},
    capture::{self, Observer, Progress, TerminalKeeper},
    event::{CoverageChange, Event, Note, Sink},
    report::live::Screen,
    session::{Members, Plan, Target, TraceFlags, UsageError, parse_duration},
};

/// The flags of `trace` that are about its recording and its report. A config's are ignored.
const NOT_FOR_TOP: [&str; 11] = [
    "slowest",
    "by",
    "output",
    "no_record",
    "max_size",
    "quiet",
    "report",
    "format",
    "cut_calls",
    "per_thread",
    "depth",
];

/// The screen is drawn at least this often, which also fits it to a new size.
const RESIZE_DELAY: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(super) struct Flags {
    /// Show the calls that ended in this much time
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, help_heading = "View")]
    window: Duration,

    /// Update this often
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration, help_heading = "View")]
    interval: Duration,

    #[command(flatten)]
    trace: TraceFlags,
}

pub(super) fn hide_unused_flags(top: Command) -> Command {
    top.mut_args(
        |flag| if NOT_FOR_TOP.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag },
    )
}

pub(super) fn run(flags: &Flags, matches: &ArgMatches) -> Result<u8> {
    if let Some(id) =
        NOT_FOR_TOP.iter().find(|id| matches.value_source(id) == Some(ValueSource::CommandLine))
    {
        bail!(UsageError(format!(
            "top writes no recording and no report, so it has no --{}\nhelp: use `datool trace`",
            id.replace('_', "-")
        )));
    }
    let plan = &Plan::without_outputs(matches)?;
    let spec = tracing::spec_of(plan)?;
    tracing::announce(plan);
    if plan.flags.dry_run {
        return list::dry_run(&spec).map(|()| 0);
    }
    if !io::stdout().is_terminal() {
        bail!(UsageError(
            "top needs a terminal\nhelp: for a report that can be piped, use `datool trace`".into()
        ));
    }
    capture::check_access()?;
    let keeper = TerminalKeeper::start()?;
    let (captured, pipe) =
        matches!(plan.target, Target::Command(_)).then(CapturedOutput::create).transpose()?.unzip();
    let mut collector = tracing::start(&spec, pipe)?;
    let mut top =
        Top::new(plan, &spec.members, flags, &keeper).context("cannot take over the terminal")?;
    let collected = collector.collect(&mut top);
    let is_interrupted = top.leave();
    let finish = || tracing::finish(collector);
    let exit_status = match captured {
        Some(captured) => {
            if is_interrupted {
                terminal::interrupt_job();
            }
            captured.show_during(finish)
        }
        None => finish(),
    };
    collected.map(|()| exit_status)
}

struct Top<'a> {
    flags: &'a Flags,
    full_screen: FullScreen<'a>,
    recent: Recent,
    screen: Screen,
    /// When the last slice ended, and how many events there were by then.
    sliced: (Duration, u64),
    site_names: Vec<String>,
    /// When the screen was last drawn.
    drawn: Option<Duration>,
    is_interrupted: bool,
}

impl<'a> Top<'a> {
    fn new(
        plan: &Plan,
        members: &Members,
        flags: &'a Flags,
        keeper: &'a TerminalKeeper,
    ) -> io::Result<Self> {
        let options = Options {
            compensate: plan.flags.view.compensate,
            return_rules: plan.flags.return_type.clone(),
            folds_threads: true,
            ..Options::default()
        };
        let mut screen = Screen::default();
        screen.status.target = capture::origin(members).target;
        Ok(Self {
            flags,
            full_screen: FullScreen::enter(keeper)?,
            recent: Recent::new(options),
            screen,
            sliced: Default::default(),
            site_names: Vec::new(),
            drawn: None,
            is_interrupted: false,
        })
    }

    /// Gives the terminal back with the last warnings, and says whether Ctrl-C was pressed.
    fn leave(self) -> bool {
        let shown = &self.screen.status.warnings;
        self.recent
            .finish()
            .warnings
            .iter()
            .filter(|text| !shown.contains(text))
            .for_each(|text| log::warn!("{text}"));
        self.is_interrupted
    }

    /// Returns whether to go on.
    fn update(&mut self, progress: &Progress) -> io::Result<bool> {
        let length = progress.elapsed - self.sliced.0;
        let is_slice_over = length >= self.flags.interval;
        if is_slice_over {
            self.recent.pass_time(progress.settled_ns);
            self.recent.end_slice(length.as_nanos() as u64, self.flags.window.as_nanos() as u64);
            self.screen.show(|| self.recent.snapshot(crate::report::brief_wait));
            let status = &mut self.screen.status;
            status.events_per_s =
                ((progress.received - self.sliced.1) as f64 / length.as_secs_f64()) as u64;
            status.lost = progress.lost;
            self.sliced = (progress.elapsed, progress.received);
        }
        let Keys { pressed, has_interrupt, .. } = self.full_screen.read_keys()?;
        self.is_interrupted = has_interrupt;
        let is_stale = self.drawn.is_none_or(|drawn| progress.elapsed - drawn >= RESIZE_DELAY);
        let needs_drawing = is_slice_over || is_stale || !pressed.is_empty();
        if has_interrupt || !pressed.into_iter().all(|key| self.screen.press(key)) {
            return Ok(false);
        }
        if needs_drawing {
            self.drawn = Some(progress.elapsed);
            self.full_screen.draw(&mut self.screen)?;
        }
        Ok(true)
    }
}

impl Sink for Top<'_> {
    fn note(&mut self, note: &Note) {
        let warning = match note {
            Note::Site(site) => {
                self.site_names.push(site.name.clone());
                None
            }
            Note::Warning { text } => Some(text.clone()),
            Note::Coverage { change: CoverageChange::Detached { site }, .. } => self
                .site_names
                .get(*site as usize)
                .map(|name| format!("{name} was detached, to keep within --max-overhead")),
            _ => None,
        };
        warning.iter().for_each(|text| log::warn!("{text}"));
        self.screen.status.warnings.extend(warning);
        self.recent.note(note);
    }

    fn events(&mut self, events: &[Event]) {
        self.recent.events(events);
    }
}

impl Observer for Top<'_> {
    fn progress(&mut self, progress: &Progress) -> bool {
        self.update(progress)
            .inspect_err(|error| log::warn!("the terminal is gone: {error}"))
            .unwrap_or(false)
    }
}
