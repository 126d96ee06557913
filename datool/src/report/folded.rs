//! One line for each stack: its frames from the thread down, and its own nanoseconds.

use std::io::{self, Write};

use super::{
    View,
    flame::{Frame, Kind, Label},
};
use crate::analysis::Profile;

/// The format has no quoting, so nothing in a name may read as a separator, a count or a comment.
pub(super) fn frame_name((name, kind): &Label) -> String {
    let mut name = name.trim().replace(';', ":");
    let is_count = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if let Some(last) = name
        .rsplit(char::is_whitespace)
        .next()
        .filter(|last| is_count(last) && last.len() < name.len())
    {
        name = format!("{}_{last}", name[..name.len() - last.len()].trim_end());
    }
    let guard =
        if name.is_empty() || name.starts_with('#') || name.starts_with('=') { "_" } else { "" };
    format!("{guard}{name}{}", if *kind == Kind::Kernel { "_[k]" } else { "" })
}

pub(super) fn stack_name(path: &[Label]) -> String {
    path.iter().map(frame_name).collect::<Vec<_>>().join(";")
}

pub(super) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut outcome = Ok(());
    Frame::of(profile, view).walk(&mut |path, figures| {
        if figures.own_ns > 0 && outcome.is_ok() {
            outcome = writeln!(out, "{} {}", stack_name(path), figures.own_ns);
        }
        outcome.is_ok()
    });
    outcome
}
