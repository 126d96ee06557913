//! Writes a dump on a thread of its own, and finds the cause of its stall.

use std::{
    io,
    thread::{Builder, JoinHandle},
    time::{Duration, SystemTime},
};

use super::{
    Dumps, WatchedTarget,
    protocol::{Dumped, ServerName},
    trigger::Stall,
};
use crate::{
    analysis::{self, Options},
    capture::{self, Niceness},
    event::{Dump, Note, Occasion, Origin},
    recording::{self, Excerpt},
    report::{BriefCause, occasion_of_dump, printable},
    session::{Members, search},
};

/// A dump that is to be written.
pub(super) struct Job {
    excerpt: Excerpt,
    lead: [Note; 3],
    dumps: Dumps,
    dumped: Dumped,
}

impl Job {
    /// `pod` is the one of the target's that it is about, if any. `members` are those of the whole trace.
    pub(super) fn new(
        excerpt: Excerpt,
        dump: Dump,
        (target, pod): (&WatchedTarget, Option<&String>),
        members: &Members,
    ) -> Self {
        let mut plan = target.plan.clone();
        plan.flags.pod = pod.filter(|_| plan.flags.pod.is_some()).cloned().or(plan.flags.pod);
        let own =
            Some(plan.members()).filter(|own| members.has_owners() || own.selection.is_some());
        let age = Duration::from_nanos(capture::now_ns().saturating_sub(excerpt.begin_ns));
        let origin = Origin {
            started_at: humantime::format_rfc3339_seconds(SystemTime::now() - age).to_string(),
            command_line: Vec::new(),
            ..capture::origin(own.as_ref().unwrap_or(members))
        };
        let is_stall = dump.occasion != Occasion::Signal;
        let dumped = Dumped {
            server: target.server_name(pod),
            occasion: dump.occasion,
            function: dump.functions.first().filter(|_| is_stall).cloned().unwrap_or_default(),
            is_new_stall: false,
            uncounted_ns: None,
            file: Err(String::new()),
            removed: 0,
            cause: None,
        };
        let lead = [Note::Origin(origin), Note::Tracer(search::tracer(&plan)), Note::Dump(dump)];
        Self { excerpt, lead, dumps: target.dumps.clone(), dumped }
    }

    /// Makes it a dump of all the targets that share the tracer with this name.
    pub(super) fn of_all(mut self, name: &str, members: &Members) -> Self {
        self.dumped.server = ServerName { target: name.into(), pod: None };
        if let Note::Origin(origin) = &mut self.lead[0] {
            origin.target = crate::phrases::some_of(members.parts().iter().map(|it| &it.label), 6);
        }
        self
    }

    pub(super) fn for_stall(mut self, stall: Stall) -> Self {
        self.dumped.uncounted_ns = stall.duration_ns().filter(|_| stall.is_withheld);
        self.dumped.is_new_stall = !stall.has_had_dump;
        self
    }

    fn write(self) -> Dumped {
        let Self { excerpt, lead, dumps, mut dumped } = self;
        let recording = excerpt.recording(&lead);
        let stored = recording.as_ref().map_err(io::Error::to_string).and_then(|bytes| {
            dumps
                .store(dumped.server.label(), bytes, SystemTime::now())
                .map_err(|it| it.to_string())
        });
        dumped.removed = stored.as_ref().map_or(0, |(_, removed)| *removed);
        dumped.file = stored.map(|(path, _)| path.display().to_string());
        if let Some(bytes) = recording.ok().filter(|_| dumped.occasion != Occasion::Signal) {
            let profile =
                analysis::analyse(&Options::default(), |sink| recording::replay(&bytes[..], sink));
            dumped.cause = profile.ok().and_then(|profile| BriefCause::of_stalled_call(&profile));
        }
        dumped
    }

    /// Fails with the news of a dump that is lost.
    pub(super) fn start(self) -> Result<JoinHandle<Dumped>, Box<Dumped>> {
        let mut lost = Box::new(self.dumped.clone());
        let write = move || {
            // It would otherwise have the priority of the thread that drains.
            Niceness::LOW.apply();
            self.write()
        };
        Builder::new().spawn(write).map_err(|error| {
            lost.file = Err(error.to_string());
            lost
        })
    }
}

pub(super) fn log_dump(Dumped { server, occasion, function, file, cause, .. }: &Dumped) {
    // The line begins with that label.
    let function = function.strip_suffix(&format!(" of {}", server.label())).unwrap_or(function);
    let mut text =
        format!("{}: {}", printable(server.label()), occasion_of_dump(*occasion, function));
    if let Some(cause) = cause {
        text += &format!("; cause: {}", cause.text);
    }
    match file {
        Ok(path) => log::info!(
            "{text}; for more: datool report {}",
            shlex::try_quote(path).unwrap_or_default()
        ),
        Err(error) => log::warn!("{text}; its dump is lost: {error}; make room in --dumps"),
    }
}
