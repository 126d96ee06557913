//! Turns the command line and the config of `datool watch` into a command line for each target.
//!
//! A config's own keys hold for all its targets, a target's table overrides them, and the command line
//! overrides both.

use std::{collections::BTreeMap, ffi::OsString, net::SocketAddr, path::Path, time::Duration};

use clap::{ArgMatches, Args as _, Command, FromArgMatches as _};
use toml::de::{DeTable, DeValue};

use super::{
    Config, Ids, Plan, Target, UsageError,
    problem::Problem,
    toml_config::{self, Entry, complaint},
    watch_flags::{NOT_FOR_WATCH, WatchFlags},
};

/// One with functions takes a process, with rings of its own.
const MAX_TARGETS: usize = datool_common::MAX_WANTED_NAMES as usize;

/// The keys in which the targets that share a tracer may differ.
const OF_ONE_TARGET: [&str; 13] = [
    "pid",
    "name",
    "unit",
    "cgroup",
    "container",
    "pod",
    "tree",
    "follow_forks",
    "requests",
    "slower_than",
    "dumps",
    "max_size",
    "keep",
];

/// The keys that only the whole watcher can have.
const OF_THE_WATCHER: [&str; 2] = ["listen", "duration"];

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) duration: Option<Duration>,
    /// By their labels.
    pub(crate) targets: BTreeMap<String, TargetSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TargetSettings {
    pub(crate) words: Vec<OsString>,
    pub(crate) flags: WatchFlags,
    /// With what a config in da-tool's format says, of which the words have only the path.
    pub(crate) plan: Plan,
    /// Whether the user has chosen its label.
    pub(crate) is_named: bool,
    /// Targets with the same words here can share a tracer. `None` for one that needs its own.
    pub(crate) shared_words: Option<Vec<OsString>>,
}

/// The keys of a config, and those of each target with the name of its table.
#[derive(Default)]
pub(crate) struct Tables {
    common: Vec<Entry>,
    targets: Vec<(Option<String>, Vec<Entry>)>,
}

fn parser() -> Command {
    WatchFlags::augment_args(
        Command::new("datool watch").no_binary_name(true).disable_help_flag(true),
    )
}

impl Tables {
    /// `None` for a config in da-tool's format.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Option<Self>, Problem> {
        let (text, true) = Config::text(bytes)? else { return Ok(None) };
        let (table, parser) = (toml_config::table_of(&text)?, parser());
        let is_of_targets = |key: &str| matches!(&*key.to_lowercase(), "target" | "targets");
        let common = table.iter().filter(|(key, _)| !is_of_targets(key.get_ref()));
        let mut tables =
            Self { common: toml_config::entries(&text, common, &parser)?, targets: Vec::new() };
        for (key, value) in table.iter().filter(|(key, _)| is_of_targets(key.get_ref())) {
            let at_key =
                |message: &str| toml_config::problem_at(&text, key.span().start, message.into());
            let found = targets_in(value.get_ref()).ok_or_else(|| {
                at_key(
                    "a target must be a table\nhelp: begin each with a line such as [target.redis]",
                )
            })?;
            for (name, own) in found {
                let entries = toml_config::entries(&text, own.iter(), &parser)?;
                if let Some(entry) = entries.iter().find(|it| OF_THE_WATCHER.contains(&&*it.id)) {
                    let id = &entry.id;
                    return Err(at_key(&format!(
                        "`{id}` holds for all targets\nhelp: put it before the first one"
                    )));
                }
                tables.targets.push((name, entries));
                if tables.targets.len() > MAX_TARGETS {
                    return Err(at_key(&format!(
                        "there are more than {MAX_TARGETS} targets\nhelp: one cgroup or pod pattern can stand for many"
                    )));
                }
            }
        }
        Ok(Some(tables))
    }
}

/// Those of `[target.NAME]`, of `[[target]]`, or of a lone `[target]`.
fn targets_in<'a>(value: &'a DeValue<'a>) -> Option<Vec<(Option<String>, &'a DeTable<'a>)>> {
    match value {
        DeValue::Array(items) => {
            items.iter().map(|it| Some((None, it.get_ref().as_table()?))).collect()
        }
        DeValue::Table(table) => {
            let named = table.iter().map(|(name, it)| {
                Some((Some(name.get_ref().to_string()), it.get_ref().as_table()?))
            });
            named.collect::<Option<_>>().or(Some(vec![(None, table)]))
        }
        _ => None,
    }
}

/// Never a pid, which would make a new series at each restart.
fn label_of(WatchFlags { trace, .. }: &WatchFlags) -> String {
    let names = [&trace.name, &trace.unit, &trace.cgroup, &trace.container, &trace.pod];
    let of_process = || {
        let comm = std::fs::read(format!("/proc/{}/comm", Ids::join(&trace.pid).first()?));
        Some(comm.map_or("process".into(), |it| String::from_utf8_lossy(it.trim_ascii()).into()))
    };
    let of_command =
        || Some(Path::new(trace.command.first()?).file_name()?.to_string_lossy().into());
    let name = names.into_iter().find_map(|name| Some(name.as_ref()?.trim().to_owned()));
    name.or_else(of_process).or_else(of_command).unwrap_or("all".into())
}

impl Settings {
    /// Reads the config anew, if the command line names one.
    pub(crate) fn read(matches: &ArgMatches) -> Result<Self, UsageError> {
        let (parser, path) = (parser(), matches.get_one::<std::path::PathBuf>("config"));
        let mut given = Entry::given(&parser, matches);
        if let Some(entry) = given.iter().find(|entry| NOT_FOR_WATCH.contains(&&*entry.id)) {
            return Err(UsageError(format!(
                "watch writes no report and only dumps, so it has no --{}\nhelp: give --dumps DIR, and run `datool report` on a dump",
                entry.id.replace('_', "-")
            )));
        }
        let tables = path.map(|path| Config::read_with(path, Tables::parse)).transpose()?.flatten();
        given.retain(|entry| entry.id != "config" || tables.is_none());
        let Tables { common, mut targets } = tables.unwrap_or_default();
        if targets.is_empty() {
            targets.push(Default::default());
        }
        let has_several = targets.len() > 1;
        let mut settings = None;
        for (name, own) in targets {
            let place = path.iter().map(|it| it.display().to_string()).chain(name.clone());
            let place: String = place.map(|part| part + ": ").collect();
            let entries = Entry::overlay(
                Entry::overlay(common.clone(), own, &parser),
                given.clone(),
                &parser,
            );
            let target = TargetSettings::new(entries, name.is_some(), has_several)
                .map_err(|UsageError(text)| UsageError(place + &text))?;
            let (listen, duration) = (target.flags.listen, target.flags.trace.duration);
            let all = settings.get_or_insert(Self { listen, duration, targets: BTreeMap::new() });
            let label = name.unwrap_or_else(|| label_of(&target.flags));
            if all.targets.insert(label.clone(), target).is_some() {
                return Err(UsageError(format!(
                    "two targets have the label {label}\nhelp: give each a name of its own, as in [target.NAME]"
                )));
            }
        }
        Ok(settings.expect("there is always a target"))
    }
}

impl TargetSettings {
    /// Parses the words of a target.
    pub(crate) fn parse(words: &[OsString]) -> Result<(WatchFlags, Plan), UsageError> {
        let usage = |error: clap::Error| UsageError(complaint(&error));
        let matches = parser().try_get_matches_from(words).map_err(usage)?;
        let flags = WatchFlags::from_arg_matches(&matches).map_err(usage)?;
        let mut plan = flags.plan(&matches)?;
        plan.flags.duration = None;
        Ok((flags, plan))
    }

    /// Whether a tracer of the one would do for the other.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.words, &self.plan, self.is_named) == (&other.words, &other.plan, other.is_named)
    }

    fn new(mut entries: Vec<Entry>, is_named: bool, has_others: bool) -> Result<Self, UsageError> {
        entries.retain(|entry| !NOT_FOR_WATCH.contains(&&*entry.id));
        let (flags, plan) = Self::parse(&Entry::words(entries.clone()))?;
        if has_others && !flags.trace.command.is_empty() {
            return Err(UsageError(
                "a command must be the only target\nhelp: start it yourself, and give its name"
                    .into(),
            ));
        }
        entries.retain(|entry| !OF_THE_WATCHER.contains(&&*entry.id));
        entries.sort_by(|a, b| a.id.cmp(&b.id));
        let words = Entry::words(entries.clone());
        entries.retain(|entry| !OF_ONE_TARGET.contains(&&*entry.id));
        let can_share = plan.is_only_of_requests() && matches!(plan.target, Target::Pids(_));
        let shared_words = can_share.then(|| Entry::words(entries));
        Ok(Self { words, flags, plan, is_named, shared_words })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(config: &str, words: &[&str]) -> Result<Settings, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let words = ["-c", file.path().to_str().unwrap()].into_iter().chain(words.iter().copied());
        Settings::read(&parser().get_matches_from(words)).map_err(|error| error.0)
    }

    #[test]
    fn a_target_overrides_the_config_and_the_command_line_overrides_both() {
        let config = "listen = 9000\nkeep = '5s'\nuser = 'common'\n\
            [target.cache]\nname = 'redis'\nuser = 'own'\nkeep = 7\nslower-than = { 'libc:read' = '20ms' }\n\
            [target.web]\nunit = 'nginx'";
        let settings = read(config, &["--keep", "3s"]).unwrap();
        let line = |label: &str| settings.targets[label].words.join(" ".as_ref());
        assert_eq!(line("cache"), "--keep=3s --name=redis --slower-than=libc:read=20ms --user=own");
        assert_eq!(line("web"), "--keep=3s --unit=nginx --user=common");
        assert_eq!(settings.listen.to_string(), "127.0.0.1:9000");
        let plan = &settings.targets["cache"].plan;
        assert_eq!(Vec::from_iter(plan.user.iter().map(ToString::to_string)), ["own", "libc:read"]);
        assert_eq!((plan.flags.sample, plan.flags.max_overhead), (Some(399), Some(5.0)));
    }

    #[test]
    fn targets_without_a_probe_time_requests_and_can_share_a_tracer() {
        let config = "[target.a]\nunit = 'a'\n[target.b]\npod = 'b'\nslower-than = 'requests=1s'\ndumps = 'b'\n\
            [target.c]\nname = 'c'\nlabels = true\n[target.d]\nname = 'd'\nslower-than = 'read=1s'";
        let targets = read(config, &[]).unwrap().targets;
        let seen = ["a", "b", "c", "d"].map(|label| {
            let TargetSettings { plan, shared_words, .. } = &targets[label];
            (plan.requests.are_wanted(), plan.syscalls, shared_words.as_ref().map(Vec::len))
        });
        let shared = |words| (true, false, Some(words));
        assert_eq!(seen, [shared(0), shared(0), shared(1), (false, true, None)]);
    }

    #[test]
    fn targets_without_a_name_are_labelled_by_what_they_select() {
        let labels = |config| Vec::from_iter(read(config, &[]).unwrap().targets.into_keys());
        assert_eq!(labels("[[target]]\nname = 'a'\n[[target]]\npod = 'b/*'"), ["a", "b/*"]);
        assert_eq!(labels("\u{feff}[target]\r\nunit = 'c'\r\n"), ["c"]);
        assert_eq!(labels("command = ['/bin/sleep', '1']"), ["sleep"]);
    }

    #[test]
    fn a_mistake_has_its_place_and_its_remedy() {
        for (config, cause) in [
            ("[target.a]\nname = 'a'\nslower-then = 'f=1s'", ":3: unknown key `slower-then`"),
            ("[target.a]\nname = 'a'\n[target.b]\nuser = 'f'", ": b: nothing to trace"),
            ("[target.a]\nname = 'a'\nlisten = 1", "`listen` holds for all targets"),
            ("[[target]]\nname = 'a'\n[[target]]\nunit = 'a'", "two targets have the label a"),
            ("[target.a]\ncommand = ['a']\n[target.b]\nname = 'b'", "must be the only target"),
            ("target = 'redis'", ":1: a target must be a table"),
        ] {
            let error = read(config, &[]).unwrap_err();
            assert!(error.contains(cause) && error.contains("\nhelp: "), "{error}");
        }
    }
}
