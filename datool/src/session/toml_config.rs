//! A TOML config is a set of flags, so it goes through the command line's own parser.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Args as _, Command, parser::ValueSource};
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use super::{TraceFlags, flags::DEFAULT_MIN_WAIT, listener::ANY_LISTENER, problem::Problem};
use crate::phrases::did_you_mean;

/// One flag, with the words that give it on a command line.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(super) id: String,
    pub(super) words: Vec<OsString>,
}

impl Entry {
    pub(super) fn new(flag: &Arg, values: impl IntoIterator<Item = OsString>) -> Self {
        let words = match flag.get_long() {
            None => ["--".into()].into_iter().chain(values).collect(),
            Some(long) if !flag.get_action().takes_values() => values
                .into_iter()
                .filter(|on| on == "true")
                .map(|_| format!("--{long}").into())
                .collect(),
            Some(long) => values
                .into_iter()
                .map(|value| OsString::from_iter([format!("--{long}=").into(), value]))
                .collect(),
        };
        Self { id: flag.get_id().to_string(), words }
    }

    /// Those of the parser's flags that are on the command line.
    pub(super) fn given(parser: &Command, matches: &ArgMatches) -> Vec<Self> {
        let is_given = |flag: &&Arg| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let entry = |flag: &Arg| {
            let values = matches.get_raw(flag.get_id().as_str()).into_iter().flatten();
            Self::new(flag, values.map(OsString::from))
        };
        parser.get_arguments().filter(is_given).map(entry).collect()
    }

    /// All of `upper`, and those of `lower` that it neither replaces nor contradicts.
    pub(super) fn overlay(mut lower: Vec<Self>, upper: Vec<Self>, parser: &Command) -> Vec<Self> {
        let conflict = |first: &Self, second: &Self| {
            let flags = parser.get_arguments().filter(|flag| flag.get_id() == &first.id);
            let mut others = flags.flat_map(|flag| parser.get_arg_conflicts_with(flag));
            others.any(|other| other.get_id() == &second.id)
        };
        let displaces =
            |new: &Self, old: &Self| new.id == old.id || conflict(new, old) || conflict(old, new);
        lower.retain(|old| !upper.iter().any(|new| displaces(new, old)));
        lower.extend(upper);
        lower
    }

    /// As one command line.
    pub(super) fn words(mut entries: Vec<Self>) -> Vec<OsString> {
        entries.sort_by_key(|entry| entry.id == "command");
        entries.into_iter().flat_map(|entry| entry.words).collect()
    }
}

pub(super) fn flag_parser() -> Command {
    TraceFlags::augment_args(
        Command::new("datool trace").no_binary_name(true).disable_help_flag(true),
    )
}

/// The part of clap's message that says what is wrong, without its usage line.
pub(super) fn complaint(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
    lines.join(" ").trim_start_matches("error: ").into()
}

fn key_of(flag: &Arg) -> &str {
    flag.get_long().unwrap_or(flag.get_id().as_str())
}

pub(super) fn problem_at(text: &str, offset: usize, message: String) -> Problem {
    let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    Problem { line, text: message }
}

pub(super) fn table_of(text: &str) -> Result<DeTable<'_>, Problem> {
    DeTable::parse(text).map(Spanned::into_inner).map_err(|error| {
        let message =
            format!("{}\nhelp: a TOML line looks like `user = [\"main\"]`", error.message());
        problem_at(text, error.span().map_or(0, |span| span.start), message)
    })
}

pub(super) fn parse(text: &str) -> Result<Vec<Entry>, Problem> {
    entries(text, table_of(text)?.iter(), &flag_parser())
}

/// Of these keys and values, which are in `text`.
pub(super) fn entries<'a>(
    text: &str,
    pairs: impl Iterator<Item = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>)>,
    parser: &Command,
) -> Result<Vec<Entry>, Problem> {
    let is_key = |flag: &&Arg| !["config", "worker"].contains(&flag.get_id().as_str());
    let flags = || parser.get_arguments().filter(is_key);
    let mut entries: Vec<Entry> = Vec::new();
    for (key, value) in pairs {
        let at_key = |message| problem_at(text, key.span().start, message);
        let name = key.get_ref().to_lowercase().replace('_', "-");
        let Some(flag) = flags().find(|flag| key_of(flag) == name) else {
            let help = did_you_mean(&name, flags().map(key_of)).unwrap_or_else(|| {
                format!("the keys are the long flags of `{} --help`", parser.get_name())
            });
            return Err(at_key(format!("unknown key `{}`\nhelp: {help}", key.get_ref())));
        };
        let values = values_of(flag, value.get_ref()).map_err(|expected| {
            at_key(format!("`{name}` has the wrong type\nhelp: give it {expected}"))
        })?;
        let entry = Entry::new(flag, values.into_iter().map(OsString::from));
        if entries.iter().any(|earlier| earlier.id == entry.id) {
            return Err(at_key(format!("`{name}` is set twice\nhelp: keep one of them")));
        }
        parser
            .clone()
            .try_get_matches_from(&entry.words)
            .map_err(|error| at_key(complaint(&error)))?;
        entries.push(entry);
    }
    Ok(entries)
}

/// The values as the command line would spell them, or what was expected in their place.
fn values_of(flag: &Arg, value: &DeValue<'_>) -> Result<Vec<String>, &'static str> {
    const SCALARS: &str = "a string, a number, or a list of them";
    let scalar = |value: &DeValue<'_>| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|_| SCALARS),
        _ => Err(SCALARS),
    };
    match value {
        DeValue::Boolean(on) if !flag.get_action().takes_values() => Ok(vec![on.to_string()]),
        _ if !flag.get_action().takes_values() => Err("true or false, without quotes"),
        DeValue::Boolean(on) if flag.get_id() == "waits" => {
            Ok(on.then(|| DEFAULT_MIN_WAIT.into()).into_iter().collect())
        }
        DeValue::Boolean(on) if flag.get_id() == "requests" => {
            Ok(on.then(|| ANY_LISTENER.into()).into_iter().collect())
        }
        DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        _ if flag.is_positional() => Err("a list of words, such as [\"ls\", \"-l\"]"),
        DeValue::Table(table)
            if ["return_type", "arg", "span", "slower_than"].contains(&flag.get_id().as_str()) =>
        {
            let mut pairs = Vec::new();
            for (name, value) in table {
                let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |it| it);
                for item in items {
                    pairs.push(format!("{}={}", name.get_ref(), scalar(item.get_ref())?));
                }
            }
            Ok(pairs)
        }
        single => Ok(vec![scalar(single)?]),
    }
}
