//! Describes the right answer for a server, and judges datool's by it.

use super::answer::{Answer, Cause, Subject, Verdict};
use crate::harness::Stack;

pub(super) struct Server {
    /// The function in `tests/servers/cases.sh` that starts it.
    pub(super) name: &'static str,
    /// The right ways to name its problem. The answer must have one. A healthy server has none.
    pub(super) planted: &'static [Description],
    /// Causes that follow from the problem, such as the queue behind it.
    pub(super) effects: &'static [Description],
}

/// A cause fits if it has all of these details.
pub(super) type Description = &'static [Detail];

/// A function is given by a part of its name, in lower case, since builds differ in prefixes and suffixes.
pub(super) enum Detail {
    Kind(&'static str),
    /// A function in the cause's own stack.
    In(&'static str),
    /// A part of the text of the cause's line, in one of the programs in `tests/servers/apps`.
    At(&'static str),
    /// A part of what it waited on.
    On(&'static str),
    /// The name of the thread that it waited for.
    For(&'static str),
    /// A function of the thread that it waited for.
    Doing(&'static str),
    /// The same as [`Self::At`] for that thread.
    DoingAt(&'static str),
    /// The ends of the upstreams' addresses, from the outermost inward.
    Via(&'static [&'static str]),
    /// The kind of what the innermost upstream did.
    EndsIn(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Judgement {
    Right,
    Unsure,
    Wrong,
}

impl Server {
    pub(super) fn judge(&self, answer: &Answer) -> Judgement {
        let is_right = match answer.verdict {
            Verdict::Unsure => return Judgement::Unsure,
            Verdict::Steady => self.planted.is_empty() && answer.causes.is_empty(),
            Verdict::Found => self.is_explained_by(&answer.causes),
        };
        if is_right && answer.subject == Subject::Requests {
            Judgement::Right
        } else {
            Judgement::Wrong
        }
    }

    /// The problem must be named. With its effects, it must come first and outweigh all other causes.
    fn is_explained_by(&self, causes: &[Cause]) -> bool {
        let is_planted = |cause: &Cause| fits_any(cause, self.planted);
        let is_expected = |cause: &Cause| is_planted(cause) || fits_any(cause, self.effects);
        let whole_share: f64 = causes.iter().map(|cause| cause.share).sum();
        let expected_share: f64 =
            causes.iter().filter(|cause| is_expected(cause)).map(|cause| cause.share).sum();
        causes.iter().any(is_planted)
            && causes.first().is_some_and(is_expected)
            && expected_share > whole_share / 2.0
    }
}

fn fits_any(cause: &Cause, descriptions: &[Description]) -> bool {
    descriptions.iter().any(|details| details.iter().all(|detail| detail.fits(cause)))
}

impl Detail {
    fn fits(&self, cause: &Cause) -> bool {
        let waker = cause.waited_for.as_ref();
        match *self {
            Self::Kind(kind) => cause.kind == kind,
            Self::In(function) => has_function(&cause.path, function),
            Self::At(text) => has_text(cause.source.as_deref(), text),
            Self::DoingAt(text) => has_text(waker.and_then(|it| it.doing_source.as_deref()), text),
            Self::On(part) => cause.on.as_ref().is_some_and(|on| on.contains(part)),
            Self::For(comm) => waker.is_some_and(|waker| waker.comm == comm),
            Self::Doing(function) => {
                waker.is_some_and(|waker| has_function(&waker.doing, function))
            }
            Self::Via(ends) => {
                cause.servers.len() == ends.len()
                    && cause
                        .servers
                        .iter()
                        .zip(ends)
                        .all(|(server, end)| server.address.ends_with(end))
            }
            Self::EndsIn(kind) => cause.ends_in.as_deref() == Some(kind),
        }
    }
}

/// `source` is such as `shop.js:24`.
fn has_text(source: Option<&str>, part: &str) -> bool {
    let line = || {
        let (file, number) = source?.split_once(':')?;
        let apps = concat!(env!("CARGO_MANIFEST_DIR"), "/servers/apps");
        let text = std::fs::read_to_string(format!("{apps}/{file}")).ok()?;
        Some(text.lines().nth(number.parse::<usize>().ok()? - 1)?.contains(part))
    };
    line() == Some(true)
}

fn has_function(stack: &Stack, part: &str) -> bool {
    stack.0.iter().any(|name| name.to_lowercase().contains(part))
}
