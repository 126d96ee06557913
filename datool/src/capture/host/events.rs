//! The counters that sysfs lists, such as `msr/tsc/`.
//!
//! Each PMU has a folder. `events/NAME` there has terms such as `event=0x04,umask=0x03`, and
//! `format/TERM` says which bits of which word a term fills.

use std::path::{Path, PathBuf};

use crate::phrases::{did_you_mean, some_of};

pub(in crate::capture) const DEVICES: &str = "/sys/bus/event_source/devices";

/// What `perf_event_open` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::capture) struct PerfEvent {
    pub(in crate::capture) kind: u32,
    pub(in crate::capture) configs: [u64; 3],
}

#[derive(Debug, PartialEq)]
pub(in crate::capture) struct ListedEvent {
    /// Their counts add up, as those of a socket's memory controllers do. Each of a socket-wide event
    /// comes with the CPUs from which it is read.
    pub(in crate::capture) parts: Vec<(PerfEvent, Option<Vec<u32>>)>,
    /// One count stands for this much of the unit.
    pub(in crate::capture) scale: f64,
    pub(in crate::capture) unit: Option<String>,
}

fn text_of(path: PathBuf) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
    names.sort();
    names
}

/// Takes a list such as `0-7,32`.
fn numbers(list: &str) -> Option<Vec<u32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(u32::from(first.parse::<u16>().ok()?)..=last.parse::<u16>().ok()?.into())
    };
    Some(list.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

fn encode(pmu: &Path, terms: &str) -> Option<PerfEvent> {
    let mut event = PerfEvent { kind: text_of(pmu.join("type"))?.parse().ok()?, configs: [0; 3] };
    for term in terms.split(',') {
        let (name, value) = term.trim().split_once('=').unwrap_or((term.trim(), "1"));
        let value = value
            .strip_prefix("0x")
            .map_or(value.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()?;
        // A term can also name a whole word.
        let format = text_of(pmu.join("format").join(name)).unwrap_or(format!("{name}:0-63"));
        let (word, bits) = format.split_once(':')?;
        let word = ["config", "config1", "config2"].iter().position(|it| *it == word)?;
        for (from, to) in (0..64).zip(numbers(bits)?) {
            event.configs[word] |= (value >> from & 1).checked_shl(to)?;
        }
    }
    Some(event)
}

/// Takes `PMU/EVENT/`. As for perf, `uncore_imc` stands for `uncore_imc_0` and its siblings, and
/// `uncore_` may be left out.
pub(in crate::capture) fn find(devices: &Path, name: &str) -> Result<ListedEvent, String> {
    let (wanted, event) = name.trim_end_matches('/').split_once('/').unwrap_or_default();
    let is_wanted = |pmu: &&String| {
        let stem = pmu.rsplit_once('_').filter(|(_, end)| end.parse::<u32>().is_ok());
        let spellings = [pmu.as_str(), stem.map_or(pmu, |(stem, _)| stem)];
        spellings.iter().any(|it| *it == wanted || it.strip_prefix("uncore_") == Some(wanted))
    };
    let (all, file) = (names_in(devices), |pmu: &Path, end: &str| {
        text_of(pmu.join("events").join(format!("{event}{end}")))
    });
    let pmus = all.iter().filter(is_wanted).map(|pmu| devices.join(pmu));
    let pmus = Vec::from_iter(pmus.filter(|pmu| file(pmu, "").is_some()));
    let Some(first) = pmus.first() else {
        let events_of = |pmu: &String| {
            let names = names_in(&devices.join(pmu).join("events")).into_iter();
            Vec::from_iter(names.filter(|it| !it.contains('.')).map(|it| format!("{pmu}/{it}/")))
        };
        let listed = Vec::from_iter(all.iter().flat_map(events_of));
        let near = did_you_mean(name, listed.iter().map(String::as_str));
        let others = (!listed.is_empty()).then(|| format!("it has {}", some_of(&listed, 6)));
        let advice = near.or(others).map(|it| format!("; {it}")).unwrap_or_default();
        return Err(format!("this machine has no counter {name}, so it is left out{advice}"));
    };
    if file(first, ".snapshot").is_some_and(|it| it != "0") {
        return Err(format!("{name} is a level and not a count, so it is left out"));
    }
    let part = |pmu: &PathBuf| {
        let cpus =
            text_of(pmu.join("cpumask")).map(|list| numbers(&list).ok_or(())).transpose().ok()?;
        Some((encode(pmu, &file(pmu, "")?)?, cpus))
    };
    let listed = || {
        let scale = file(first, ".scale").map_or(Ok(1.0), |it| it.parse()).ok()?;
        Some(ListedEvent {
            parts: pmus.iter().map(part).collect::<Option<_>>()?,
            scale,
            unit: file(first, ".unit"),
        })
    };
    listed().ok_or_else(|| {
        format!("{name} needs a parameter, or its description cannot be read, so it is left out")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As on Intel's and AMD's servers.
    const FILES: [(&str, &str); 19] = [
        ("cpu/type", "4"),
        ("cpu/format/event", "config:0-7,32-35"),
        ("cpu/format/edge", "config:18"),
        ("cpu/format/ldlat", "config1:0-15"),
        ("cpu/events/mem-loads", "event=0x1cd,edge,ldlat=3"),
        ("cpu/events/open", "event=?"),
        ("cpu/events/occupancy", "config=1"),
        ("cpu/events/occupancy.snapshot", "1"),
        ("uncore_imc_0/type", "14"),
        ("uncore_imc_0/cpumask", "0,28"),
        ("uncore_imc_0/format/event", "config:0-7"),
        ("uncore_imc_0/format/umask", "config:8-15"),
        ("uncore_imc_0/events/cas_count_read", "event=0x04,umask=0x03"),
        ("uncore_imc_0/events/cas_count_read.scale", "6.103515625e-5"),
        ("uncore_imc_0/events/cas_count_read.unit", "MiB"),
        ("uncore_imc_1/type", "15"),
        ("uncore_imc_1/cpumask", "0-1"),
        ("uncore_imc_1/events/cas_count_read", "config=0x304"),
        ("uncore_imc_free_running_0/events/cas_count_read", "config=1"),
    ];

    fn look_up(name: &str) -> Result<ListedEvent, String> {
        let devices = tempfile::tempdir().unwrap();
        for (path, text) in FILES.map(|(path, text)| (devices.path().join(path), text)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        find(devices.path(), name)
    }

    #[test]
    fn terms_fill_their_bits() {
        let parts = vec![(PerfEvent { kind: 4, configs: [0x1_0004_00cd, 3, 0] }, None)];
        assert_eq!(look_up("cpu/mem-loads/"), Ok(ListedEvent { parts, scale: 1.0, unit: None }));
    }

    #[test]
    fn an_uncore_event_has_all_its_boxes_and_its_unit() {
        let part =
            |kind, cpus: [u32; 2]| (PerfEvent { kind, configs: [0x304, 0, 0] }, Some(cpus.into()));
        for name in ["uncore_imc/cas_count_read/", "imc/cas_count_read/"] {
            let (parts, unit) = (vec![part(14, [0, 28]), part(15, [0, 1])], Some("MiB".into()));
            assert_eq!(look_up(name), Ok(ListedEvent { parts, scale: 64.0 / 1_048_576.0, unit }));
        }
        assert_eq!(look_up("uncore_imc_1/cas_count_read/").unwrap().parts.len(), 1);
    }

    #[test]
    fn what_cannot_be_counted_is_left_out_with_the_reason() {
        for (name, cause) in [
            ("cpu/mem-load/", "`cpu/mem-loads/`"),
            ("power/energy-pkg/", "it has cpu/mem-loads/"),
            ("cpu/open/", "needs a parameter"),
            ("cpu/occupancy/", "not a count"),
        ] {
            let error = look_up(name).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
