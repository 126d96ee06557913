//! `datool top`.

use std::{
    io::{self, IsTerminal as _, Seek as _, Stdout},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use clap::{ArgMatches, Args, Command, parser::ValueSource};
use ratatui::{
    Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, KeyCode, KeyEventKind, KeyModifiers},
        execute,
        terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
};

use super::{list, messages, output, tracing};
use crate::{
    analysis::{Options, recent::Recent},
    capture::{self, Observer, Progress, TerminalKeeper},
    event::{Event, Note, Sink},
    report::live::Screen,
    session::{Plan, Target, TraceFlags, UsageError, parse_duration},
};

/// The flags of `trace` that are about its recording and its report. A config's are ignored.
const NOT_FOR_TOP: [&str; 9] = [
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
    let plan = &Plan::new(matches)?;
    tracing::announce(plan);
    if plan.flags.dry_run {
        return list::dry_run(plan).map(|()| 0);
    }
    if !io::stdout().is_terminal() {
        bail!(UsageError(
            "top needs a terminal\nhelp: for a report that can be piped, use `datool trace`".into()
        ));
    }
    capture::check_access()?;
    let keeper = TerminalKeeper::start()?;
    let aside = matches!(plan.target, Target::Command(_)).then(tempfile::tempfile).transpose().map_err(|error| {
        anyhow::anyhow!("no file can be made for the command's output: {error}\nhelp: set TMPDIR to a writable directory")
    })?;
    let mut collector = tracing::start(plan, aside.as_ref())?;
    let mut top = Top::new(plan, flags, &keeper).context("cannot take over the terminal")?;
    let collected = collector.collect(&mut top);
    let is_interrupted = top.leave();
    if is_interrupted {
        collector.interrupt_command();
    }
    let exit_status = tracing::finish(collector);
    if let Some(mut written) = aside {
        output::write_bytes_to(None, |out| {
            written.rewind().and_then(|()| io::copy(&mut written, out)).map(drop)
        })?;
    }
    collected.map(|()| exit_status)
}

/// Holds the terminal in its full-screen mode.
struct FullScreen<'a> {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    keeper: &'a TerminalKeeper,
}

impl<'a> FullScreen<'a> {
    fn enter(keeper: &'a TerminalKeeper) -> io::Result<Self> {
        let screen = Self { terminal: Terminal::new(CrosstermBackend::new(io::stdout()))?, keeper };
        keeper.arm(true);
        messages::hold();
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        Ok(screen)
    }
}

impl Drop for FullScreen<'_> {
    fn drop(&mut self) {
        let _ = (
            disable_raw_mode(),
            execute!(io::stdout(), LeaveAlternateScreen, Show),
            self.terminal.show_cursor(),
        );
        self.keeper.arm(false);
        messages::release();
    }
}

struct Top<'a> {
    flags: &'a Flags,
    full_screen: FullScreen<'a>,
    recent: Recent,
    screen: Screen,
    /// When the last slice ended, and how many events there were by then.
    sliced: (Duration, u64),
    site_names: Vec<String>,
    needs_drawing: bool,
    is_interrupted: bool,
}

impl<'a> Top<'a> {
    fn new(plan: &Plan, flags: &'a Flags, keeper: &'a TerminalKeeper) -> io::Result<Self> {
        let options = Options {
            compensate: plan.flags.view.compensate,
            return_rules: plan.flags.return_type.clone(),
            ..Options::default()
        };
        let mut screen = Screen::default();
        screen.status.target = capture::origin(plan).target;
        Ok(Self {
            flags,
            full_screen: FullScreen::enter(keeper)?,
            recent: Recent::new(options),
            screen,
            sliced: Default::default(),
            site_names: Vec::new(),
            needs_drawing: true,
            is_interrupted: false,
        })
    }

    /// Gives the terminal back, and says whether Ctrl-C was pressed.
    fn leave(self) -> bool {
        self.is_interrupted
    }

    /// Returns whether to go on.
    fn update(&mut self, progress: &Progress) -> io::Result<bool> {
        let length = progress.elapsed - self.sliced.0;
        if length >= self.flags.interval {
            self.recent.end_slice(length.as_nanos() as u64, self.flags.window.as_nanos() as u64);
            self.screen.show(|| self.recent.snapshot());
            let status = &mut self.screen.status;
            status.events_per_s =
                ((progress.received - self.sliced.1) as f64 / length.as_secs_f64()) as u64;
            status.lost = progress.lost;
            (self.sliced, self.needs_drawing) = ((progress.elapsed, progress.received), true);
        }
        while event::poll(Duration::ZERO)? {
            self.needs_drawing = true;
            let Some(key) =
                event::read()?.as_key_event().filter(|key| key.kind == KeyEventKind::Press)
            else {
                continue;
            };
            self.is_interrupted =
                key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
            if self.is_interrupted || !self.screen.press(key) {
                return Ok(false);
            }
        }
        if std::mem::take(&mut self.needs_drawing) {
            self.full_screen.terminal.draw(|frame| self.screen.draw(frame))?;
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
            Note::Detach { site, .. } => self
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
