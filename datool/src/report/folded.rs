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

/// Each stack that has time of its own.
pub(super) fn stacks(root: &Frame) -> Vec<(String, u64)> {
    let mut stacks = Vec::new();
    root.walk(&mut |path, frame| {
        if frame.own_ns > 0 {
            let names: Vec<String> = path.iter().map(|label| frame_name(label)).collect();
            stacks.push((names.join(";"), frame.own_ns));
        }
    });
    stacks
}

pub(super) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    stacks(&Frame::of(profile, view))
        .iter()
        .try_for_each(|(stack, ns)| writeln!(out, "{stack} {ns}"))
}
