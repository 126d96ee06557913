//! `datool trace`.

use std::{
    io::{self, IsTerminal as _},
    time::Duration,
};

use anyhow::Result;

use super::{
    list, messages,
    recorder::{self, Recorder},
    tracing,
};
use crate::{
    analysis::{Analyzer, Options, Pass, Questions, questions::tail::Grouping},
    capture::{Observer, Progress},
    event::{Event, Note, Sink},
    report::{View, count},
    session::{Plan, Target, UsageError},
};

pub(super) const EXAMPLES: &str = "Examples:
  sudo datool trace -p 1234 -t 10                  system calls and scheduling
  sudo datool trace -p 1234 -u 'handle_*,libc:malloc'
  sudo datool trace -u main,parse -k udp_sendmsg -- ./app --flag
  sudo datool trace --name postgres --usdt postgresql:query__execute
  sudo datool trace -c session.toml";

pub(super) fn run(plan: &Plan) -> Result<u8> {
    let spec = tracing::spec_of(plan)?;
    tracing::announce(plan);
    if spec.is_dry_run {
        return list::dry_run(&spec).map(|()| 0);
    }
    let (options, stdout) = (options_of(plan)?, recorder::prepare(plan)?);
    let mut collector = tracing::start(&spec, None)?;
    let pass = (recorder::wants_report(plan) && !recorder::reports_from_recording(plan))
        .then(|| Pass::new(Analyzer::new(options.clone())));
    let recorder = Recorder::new(plan, &spec.members, options, stdout, pass)?;
    let is_command = matches!(plan.target, Target::Command(_));
    let mut session = Session { recorder, is_command, shown: None };
    collector.collect(&mut session)?;
    // Removing the probes can take long, so the report comes first.
    let reported = session.recorder.finish(&View::from(&plan.flags.view));
    let exit_status = tracing::finish(collector);
    reported.map(|()| exit_status)
}

pub(super) fn options_of(plan: &Plan) -> Result<Options, UsageError> {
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

struct Session<'a> {
    recorder: Recorder<'a>,
    is_command: bool,
    /// When the progress was last shown, and how many events there were by then.
    shown: Option<(Duration, u64)>,
}

impl Sink for Session<'_> {
    fn note(&mut self, note: &Note) {
        self.recorder.note(note);
    }

    fn events(&mut self, events: &[Event]) {
        self.recorder.events(events);
    }
}

impl Observer for Session<'_> {
    fn progress(&mut self, progress: &Progress) -> bool {
        let &Progress { elapsed, received, lost, .. } = progress;
        if self.shown.is_none() && !self.is_command {
            log::info!("tracing; press Ctrl-C to stop");
        }
        if self.recorder.flush_if_due(progress)
            && let Some((then, received_then)) = self.shown.replace((elapsed, received))
            // A command that writes to the terminal has it to itself.
            && !(self.is_command && io::stdout().is_terminal())
        {
            let rate = (received - received_then) as f64 / (elapsed - then).as_secs_f64();
            messages::set_status(&format!(
                "{:.1} s, {} events/s, {} lost",
                elapsed.as_secs_f64(),
                count(rate as u64),
                count(lost)
            ));
        }
        self.recorder.has_room()
    }
}
