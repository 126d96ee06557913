//! An answer's main cause in a few words, for a line of a log.

use serde::{Deserialize, Serialize};

use super::causes;
use crate::{
    analysis::{
        Located, Profile, Stage,
        questions::why::{self, Answer, Case, Cause, CauseKind, Doubt, Verdict},
    },
    report::{
        path_words, printable,
        stack_words::{self, user_frames},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BriefCause {
    /// The kind in which the path ends, even if that is in an upstream; or [`Self::UNSURE`].
    pub(crate) kind: String,
    /// Such as `sleeping in report (shop.py:12), at python3 (pid 640) on 127.0.0.1:8000`.
    pub(crate) text: String,
}

impl BriefCause {
    pub(crate) const UNSURE: &str = "unsure";

    /// The cause of the one call that a dump was written for, whatever else was slow in the dump.
    pub(crate) fn of_stalled_call(profile: &Profile) -> Option<Self> {
        let answer = Answer::about_stalled_call(Case::of(profile, &why::TUNING)?)?;
        Some(Self::of(&answer, profile))
    }

    pub(super) fn of(answer: &Answer, profile: &Profile) -> Self {
        let unsure = |text: &str| Self { kind: Self::UNSURE.into(), text: text.into() };
        match (answer.causes.first(), answer.verdict) {
            (Some(cause), _) => {
                Self { kind: cause.kind.key().into(), text: text_of(cause, answer, profile) }
            }
            (None, Verdict::Unsure(Doubt::BetweenBursts)) => {
                unsure("unsure, as the server is too busy to be followed all the time")
            }
            (None, _) => unsure(Self::UNSURE),
        }
    }
}

/// Such as ` in report (shop.py:12)`, or nothing. In a stripped program a function may be known only by its offset. Its
/// nearest named caller in the same file is then added, as in ` in postgres+0x315730 under standard_ExecutorRun`.
fn place(frames: &[Located<'_>]) -> String {
    let innermost = stack_words::innermost_own(frames).unwrap_or(0);
    let Some((own, _)) = frames.get(innermost) else { return String::new() };
    let name = |index: usize| stack_words::path(&frames[index..=index]);
    let named = (innermost..frames.len()).find(|index| {
        let (symbol, _) = frames[*index];
        symbol.module == own.module && symbol.bare_offset().is_none()
    });
    match named.filter(|named| *named != innermost) {
        Some(caller) => format!(" in {} under {}", name(innermost), name(caller)),
        None => format!(" in {}", name(innermost)),
    }
}

fn text_of(cause: &Cause, answer: &Answer, profile: &Profile) -> String {
    let mut text = match cause.kind {
        CauseKind::Code => "running".into(),
        _ => causes::what(cause, answer, profile),
    };
    // These befall a thread wherever it is.
    if !matches!(cause.kind, CauseKind::Stopped | CauseKind::Neighbour | CauseKind::Throttling) {
        text += &place(&cause.frames());
    }
    if let Some(waker) = cause.waited_for.as_ref().filter(|_| cause.kind != CauseKind::Stopped) {
        text += &format!(", behind {}", stack_words::thread(waker.tid, &profile.peer_names));
        if let Some(doing) = &waker.doing {
            text += &place(&user_frames(&profile.sampling, doing.stack, doing.skipped_frames));
        }
    }
    match cause.servers.last() {
        Some(server) if cause.stage == Stage::Remote => {
            format!("{text}, {}", printable(&server.hop.address))
        }
        Some(server) => {
            let process = path_words::process(server.pid, profile);
            format!("{text}, at {process} on {}", printable(&server.hop.address))
        }
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Symbol;

    #[test]
    fn a_function_without_a_name_comes_with_a_named_caller() {
        let place_of = |names: &[&str]| {
            let symbols = Vec::from_iter(names.iter().map(|name| Symbol {
                name: (*name).into(),
                module: "/usr/bin/db".into(),
                is_program: true,
                ..Symbol::default()
            }));
            place(&Vec::from_iter(symbols.iter().map(|symbol| (symbol, None))))
        };
        assert_eq!(place_of(&["db+0x30", "db+0x20", "run", "main"]), " in db+0x30 under run");
        assert_eq!(place_of(&["sort", "db+0x20", "main"]), " in sort");
        assert_eq!(place_of(&["db+0x30", "db+0x20"]), " in db+0x30");
        assert_eq!(place_of(&[]), "");
    }
}
