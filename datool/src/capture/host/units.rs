//! Finds the cgroups of a systemd unit, without asking systemd.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::cgroups::{Listing, name_of, processes};
use crate::phrases::{did_you_mean, some_of};

/// Where systemd looks for the files of units, in the order of their precedence.
const UNIT_FOLDERS: [&str; 4] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(PartialEq)]
enum Manager {
    System,
    User,
}

/// Who runs the unit with this path. `None` if it lies inside some other unit, as those of a container do.
fn manager_of(cgroup: &Path) -> Option<Manager> {
    let mut manager = Manager::System;
    for outer in cgroup.parent()?.iter().map(|name| name.to_string_lossy()) {
        if outer.starts_with("user@") {
            manager = Manager::User;
        } else if !outer.ends_with(".slice") {
            return None;
        }
    }
    Some(manager)
}

fn stem_of(unit: &str) -> &str {
    unit.strip_suffix(".service").unwrap_or(unit).trim_end_matches('@')
}

/// An alias is a link to the file of the unit that it stands for.
fn real_name(unit: &str) -> Option<String> {
    let file = format!("{}.service", stem_of(unit));
    let link =
        UNIT_FOLDERS.iter().find_map(|folder| Path::new(folder).join(&file).read_link().ok());
    // An instance may be a link to its template, which has other instances too.
    Some(link?.file_name()?.to_str()?.to_owned()).filter(|name| !name.ends_with("@.service"))
}

/// `web.service` is that unit alone, and `web@` stands for all instances of a template. A bare `web` fits both.
fn is_named(cgroup: &Path, unit: &str) -> bool {
    let bare = unit.strip_suffix(".service").unwrap_or(unit);
    match name_of(cgroup).strip_prefix(stem_of(unit)) {
        Some(".service") => !bare.ends_with('@'),
        Some(rest) if rest.starts_with('@') => bare == unit || bare.ends_with('@'),
        _ => name_of(cgroup) == unit,
    }
}

/// A bare name means the unit itself if that runs. Only otherwise does it take in the instances, as `postgresql` does
/// `postgresql@15-main.service`. This is decided once, so that a restart of the unit does not let them in.
pub(super) fn settled_name(unit: &str, listing: &Listing) -> String {
    let exact = format!("{unit}.service");
    let cgroups = cgroups_of(&exact, listing).unwrap_or_default();
    let is_running = cgroups.iter().any(|cgroup| !processes(cgroup).is_empty());
    if is_running && !unit.ends_with(".service") { exact } else { unit.into() }
}

/// The system's unit goes before a user's of the same name, so only a whole listing can give the latter.
pub(super) fn cgroups_of(unit: &str, listing: &Listing) -> Result<Vec<PathBuf>> {
    let names = Vec::from_iter([unit.to_owned()].into_iter().chain(real_name(unit)));
    let run_by = |manager: Manager| {
        listing.find(|cgroup| {
            names.iter().any(|name| is_named(cgroup, name))
                && manager_of(cgroup).is_some_and(|own| own == manager)
        })
    };
    let of_system = run_by(Manager::System);
    if !of_system.is_empty() || !listing.is_whole {
        return Ok(of_system);
    }
    let of_users = run_by(Manager::User);
    let user_of = |cgroup: &PathBuf| {
        cgroup.ancestors().find(|outer| name_of(outer).starts_with("user@")).map(PathBuf::from)
    };
    let Some(first) = of_users.first() else {
        let services = listing
            .find(|cgroup| name_of(cgroup).ends_with(".service") && manager_of(cgroup).is_some());
        let near = did_you_mean(stem_of(unit), services.iter().map(|it| stem_of(name_of(it))));
        let usual = "start it; `systemctl list-units` has those that are";
        bail!("no unit {unit} is running\nhelp: {}", near.as_deref().unwrap_or(usual))
    };
    if of_users.iter().any(|other| user_of(other) != user_of(first)) {
        bail!(
            "{unit} fits several cgroups: {}\nhelp: give one of them to --cgroup",
            some_of(of_users.iter().map(|it| it.to_string_lossy()), 4)
        );
    }
    Ok(of_users)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_has_its_instances_and_not_its_namesake_in_a_container() {
        let is_of = |unit: &str, cgroup: &str| {
            is_named(cgroup.as_ref(), unit) && manager_of(cgroup.as_ref()) == Some(Manager::System)
        };
        for unit in ["web", "web.service", "web@", "web@.service"] {
            assert_eq!(is_of(unit, "system.slice/web.service"), !unit.contains('@'), "{unit}");
            let instance = "system.slice/system-web.slice/web@2.service";
            assert_eq!(is_of(unit, instance), unit != "web.service", "{unit}");
            assert!(!is_of(unit, "system.slice/webmail.service"), "{unit}");
            assert!(
                !is_of(unit, "machine.slice/libpod-ab.scope/system.slice/web.service"),
                "{unit}"
            );
            assert!(!is_of(unit, "lxc.payload.ab/system.slice/web.service"), "{unit}");
        }
        assert!(is_of("web@2", "system.slice/system-web.slice/web@2.service"));
        assert!(!is_of("web@2", "system.slice/system-web.slice/web@20.service"));
    }
}
