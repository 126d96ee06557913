//! A TOML config is a set of flags, so it goes through the command line's own parser.

use std::ffi::OsString;

use clap::{Arg, Args as _, Command};
use toml::de::{DeTable, DeValue};

use super::{TraceFlags, flags::DEFAULT_MIN_WAIT, problem::Problem};
use crate::phrases::did_you_mean;

/// One flag, with the words that give it on a command line.
#[derive(Debug, PartialEq)]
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

pub(super) fn parse(text: &str) -> Result<Vec<Entry>, Problem> {
    let problem = |offset: usize, message: String| Problem {
        line: text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1,
        text: message,
    };
    let table = DeTable::parse(text).map_err(|error| {
        let message =
            format!("{}\nhelp: a TOML line looks like `user = [\"main\"]`", error.message());
        problem(error.span().map_or(0, |span| span.start), message)
    })?;
    let parser = flag_parser();
    let flags = || parser.get_arguments().filter(|flag| flag.get_id() != "config");
    let mut entries: Vec<Entry> = Vec::new();
    for (key, value) in table.get_ref() {
        let at_key = |message| problem(key.span().start, message);
        let name = key.get_ref().to_lowercase().replace('_', "-");
        let Some(flag) = flags().find(|flag| key_of(flag) == name) else {
            let help = did_you_mean(&name, flags().map(key_of))
                .unwrap_or_else(|| "the keys are the long flags of `datool trace --help`".into());
            return Err(at_key(format!("unknown key `{}`\nhelp: {help}", key.get_ref())));
        };
        let values = values_of(flag, value.get_ref()).map_err(|expected| {
            at_key(format!("`{name}` has the wrong type\nhelp: give it {expected}"))
        })?;
        let entry = Entry::new(flag, values.into_iter().map(OsString::from));
        if entries.iter().any(|earlier| earlier.id == entry.id) {
            return Err(at_key(format!("`{name}` is set twice\nhelp: keep one of them")));
        }
        flag_parser()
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
        DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        _ if flag.is_positional() => Err("a list of words, such as [\"ls\", \"-l\"]"),
        DeValue::Table(table)
            if ["return_type", "arg", "span"].contains(&flag.get_id().as_str()) =>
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
