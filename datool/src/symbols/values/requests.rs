//! Gives each probe the reads that the spec asks for, and keeps track of the requests that lead nowhere.
//!
//! One `--arg` can reach many functions. It is an error only if it makes sense in none.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Failure,
    function::Subject,
    reads::{Reads, Source},
    syscalls::Syscall,
};
use crate::{
    phrases::some_of,
    session::{CaptureSpec, Expression, ValueRequest},
    symbols::syscall_name,
};

/// How an expression has fared so far.
#[derive(Default)]
struct Outcome {
    has_worked: bool,
    /// The first place where it has not, with the cause and the remedy.
    complaint: Option<(String, String)>,
}

#[derive(Default)]
pub(crate) struct ValueLog {
    /// By its subject as it was typed, and its own text.
    outcomes: BTreeMap<(String, String), Outcome>,
    /// By reason, the values that it holds for.
    unavailable: BTreeMap<&'static str, BTreeSet<String>>,
    doubts: BTreeSet<String>,
    /// Those to which `--args` could add nothing.
    without_types: BTreeSet<String>,
}

/// An expression, and the subject of the flag that it is from.
pub(in crate::symbols) type Asked<'a> = (&'a str, &'a Expression);

/// The expressions of the `--arg` flags that are about something.
pub(in crate::symbols) fn asked<'a>(
    spec: &'a CaptureSpec,
    is_about: impl Fn(&ValueRequest) -> bool,
) -> Vec<Asked<'a>> {
    let requests = spec.probes.values.iter().filter(|request| is_about(request));
    requests
        .flat_map(|it| it.expressions.iter().map(|expression| (&*it.subject, expression)))
        .collect()
}

impl ValueLog {
    /// For the probe called `name`. `None` if there is nothing to read.
    pub(in crate::symbols) fn reads(
        &mut self,
        name: &str,
        subject: &dyn Subject,
        asked: &[Asked<'_>],
        takes_usual: bool,
    ) -> Option<Arc<Reads>> {
        let mut values: Vec<(String, Option<Source>)> = Vec::new();
        let usual = if takes_usual { subject.usual() } else { Some(Vec::new()) };
        self.without_types.extend((usual.is_none() && asked.is_empty()).then(|| name.into()));
        let usual = usual.iter().flatten().map(|expression| (None, expression));
        for (typed, expression) in asked.iter().map(|(typed, it)| (Some(*typed), *it)).chain(usual)
        {
            let found = subject.find(expression);
            if let Some(typed) = typed {
                self.note_outcome(typed, name, expression, &found);
                let doubt = subject.doubt(expression).filter(|_| found.is_ok());
                self.doubts.extend(
                    doubt.map(|doubt| format!("check {} of {name}: {doubt}", expression.text)),
                );
            }
            if let Err(Failure::Unavailable(reason)) = found {
                self.note_unavailable(name, &expression.text, reason);
            }
            if values.iter().all(|(known, _)| *known != expression.text) {
                values.push((expression.text.clone(), found.ok()));
            }
        }
        const NO_ROOM: &str =
            "a probe reads at most four strings, and 20 numbers less two for each string";
        (!values.is_empty()).then(|| {
            Arc::new(Reads::new(values, |text| self.note_unavailable(name, text, NO_ROOM)))
        })
    }

    fn note_outcome(
        &mut self,
        typed: &str,
        name: &str,
        expression: &Expression,
        found: &Result<Source, Failure>,
    ) {
        let outcome = self.outcomes.entry((typed.into(), expression.text.clone())).or_default();
        match found {
            Err(Failure::Wrong { cause, remedy }) => {
                let cause = format!("cannot read `{}` in {name}: {cause}", expression.text);
                outcome.complaint.get_or_insert((cause, remedy.clone()));
            }
            _ => outcome.has_worked = true,
        }
    }

    fn note_unavailable(&mut self, name: &str, expression: &str, reason: &'static str) {
        self.unavailable.entry(reason).or_default().insert(format!("{expression} of {name}"));
    }

    /// By their numbers.
    pub(in crate::symbols) fn syscalls(&mut self, spec: &CaptureSpec) -> BTreeMap<u32, Arc<Reads>> {
        let numbers = (0..datool_common::EXCLUDABLE_SYSCALLS as u32)
            .filter(|_| spec.probes.syscalls && spec.reads_values());
        let reads = |number| {
            let name = syscall_name(number);
            let asked = asked(spec, |it| {
                it.function.module.is_none() && it.function.pattern.matches(&name)
            });
            Some((
                number,
                self.reads(
                    &name,
                    &Syscall::named(&name),
                    &asked,
                    spec.probes.reads_all_parameters,
                )?,
            ))
        };
        numbers.filter_map(reads).collect()
    }

    /// The cause and the remedy for an expression that has made sense nowhere.
    pub(in crate::symbols) fn mistake(&self) -> Option<&(String, String)> {
        self.outcomes.values().filter(|it| !it.has_worked).find_map(|it| it.complaint.as_ref())
    }

    /// The same for each `--arg` that has met no probe.
    pub(in crate::symbols) fn unused(&self, spec: &CaptureSpec) -> Vec<(String, String)> {
        let is_unused = |request: &&ValueRequest| {
            self.outcomes.keys().all(|(typed, _)| *typed != request.subject)
        };
        let complaint = |request: &ValueRequest| {
            let cause =
                format!("--arg names `{}`, and nothing of that name is traced", request.subject);
            (
                cause,
                "trace it with -u, -k, --usdt or --syscalls; `datool list` shows the names".into(),
            )
        };
        spec.probes.values.iter().filter(is_unused).map(complaint).collect()
    }

    /// Those since the last call.
    pub(in crate::symbols) fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = Vec::from_iter(std::mem::take(&mut self.doubts));
        for (cause, remedy) in self.outcomes.values_mut().filter_map(|it| it.complaint.take()) {
            warnings.push(format!("{cause}; {remedy}"));
        }
        for (reason, values) in std::mem::take(&mut self.unavailable) {
            warnings.push(format!("no value for {}: {reason}", some_of(values, 6)));
        }
        if !self.without_types.is_empty() {
            warnings.push(format!(
                "--args finds no debug information for {}; install it, or take registers, as in --arg 'FUNCTION=arg0:str'",
                some_of(std::mem::take(&mut self.without_types), 6)
            ));
        }
        warnings
    }
}
