//! The user who ran sudo, whom a launched command runs as.

use std::{
    ffi::CString,
    path::PathBuf,
    process::{Command, Stdio},
};

use nix::unistd::{Gid, Uid, User, getgrouplist};

/// The user who ran sudo, if we are root because of it.
pub(crate) fn sudo_user() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    Uid::effective().is_root().then_some((id("SUDO_UID")?.into(), id("SUDO_GID")?.into()))
}

pub(super) struct Account {
    pub(super) name: String,
    pub(super) home: PathBuf,
    pub(super) groups: Vec<Gid>,
}

impl Account {
    pub(super) fn find(uid: Uid, gid: Gid) -> Option<Self> {
        if cfg!(target_feature = "crt-static") {
            return Self::ask_system(uid);
        }
        let User { name, dir: home, .. } = User::from_uid(uid).ok()??;
        Some(Self { groups: getgrouplist(&CString::new(&*name).ok()?, gid).ok()?, name, home })
    }

    /// A static program cannot safely load the modules that know of users in a directory service.
    fn ask_system(uid: Uid) -> Option<Self> {
        let ask = |words: [&str; 3]| {
            let output =
                Command::new(words[0]).args(&words[1..]).stderr(Stdio::null()).output().ok()?;
            String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
        };
        let uid = uid.to_string();
        let entries = ask(["getent", "passwd", &uid])
            .or_else(|| std::fs::read_to_string("/etc/passwd").ok())?;
        let (name, home) =
            entries.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
                [name, _, id, _, _, home, _] if id == uid => Some((name, home)),
                _ => None,
            })?;
        let groups = ask(["id", "-G", name]).unwrap_or_default();
        let groups = groups
            .split_whitespace()
            .filter_map(|group| group.parse().ok().map(Gid::from_raw))
            .collect();
        Some(Self { name: name.into(), home: home.into(), groups })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_build_finds_the_same_account() {
        let [own, asked] =
            [Account::find(0.into(), 0.into()), Account::ask_system(0.into())].map(Option::unwrap);
        assert_eq!((own.name, own.home, own.groups), (asked.name, asked.home, asked.groups));
    }
}
