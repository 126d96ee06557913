//! da-tool's `da-tool.conf`, and the `analysis_config` that its script makes from it.

use std::path::Path;

use super::{Pattern, UserPattern, problem::Problem};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct LegacyConfig {
    pub(crate) kernel: Vec<String>,
    pub(crate) user: Vec<UserPattern>,
    /// From an `analysis_config`, which names events (`u0_main`) and no binaries.
    pub(crate) user_events: Vec<String>,
    /// From `p` lines, whose "pids" are thread ids.
    pub(crate) tids: Vec<u32>,
    /// A live trace always has the scheduler; saved text only if this is set.
    pub(crate) has_scheduler: bool,
    user_lines: usize,
}

const KERNEL_FORM: &str = "k,FUNCTION[,FUNCTION...]";
const SCHEDULER_FORM: &str = "s,sched_switch";
const USER_FORM: &str = "u,DIRECTORY/,BINARY,FUNCTION[,FUNCTION...]";
const THREAD_FORM: &str = "p,PID";

impl LegacyConfig {
    pub(super) fn parse(text: &str) -> Result<Self, Problem> {
        let mut config = Self::default();
        for (index, line) in text.lines().enumerate() {
            let line = without_comment(line).trim();
            let fields: Vec<&str> = line
                .split(',')
                .map(|field| field.trim().trim_matches('"'))
                .filter(|field| !field.is_empty())
                .collect();
            if let Some((kind, rest)) = fields.split_first()
                && config.add_line(kind, rest).is_none()
            {
                let shown: String = line.chars().take(80).collect();
                let text =
                    format!("cannot understand `{shown}`\nhelp: write `{}`", nearest_form(line));
                return Err(Problem { line: index + 1, text });
            }
        }
        Ok(config)
    }

    fn add_line(&mut self, kind: &str, fields: &[&str]) -> Option<()> {
        let are_names = |names: &[&str]| {
            !names.iter().any(|name| {
                name.contains(|c: char| c.is_whitespace() || c == ';' || c == '\u{fffd}')
            })
        };
        match (kind.to_ascii_lowercase().as_str(), fields) {
            ("k", names) if are_names(names) => {
                self.kernel.extend(names.iter().map(|&name| name.into()))
            }

            ("s", names) if names.iter().all(|name| name.eq_ignore_ascii_case("sched_switch")) => {
                self.has_scheduler |= !names.is_empty();
            }
            ("u", [event])
                if event.starts_with('u') && event.contains('_') && are_names(fields) =>
            {
                self.user_events.push((*event).into());
            }
            ("u", [directory, binary, names @ ..]) if !names.is_empty() && are_names(names) => {
                let path = Path::new(directory).join(binary.trim_start_matches('/'));
                self.user.extend(names.iter().map(|name| UserPattern {
                    module: Some(path.display().to_string()),
                    pattern: Pattern::new(name),
                    legacy_line: Some(self.user_lines),
                }));
                self.user_lines += 1;
            }
            ("p", tids) if !tids.is_empty() => {
                for tid in tids {
                    self.tids.push(tid.parse().ok()?);
                }
            }
            _ => return None,
        }
        Some(())
    }
}

/// A `#` inside a path starts no comment.
fn without_comment(line: &str) -> &str {
    let starts_comment =
        |at: usize| at == 0 || line[..at].ends_with([' ', '\t', ',']) || !line[at..].contains(',');
    line.match_indices('#').find(|(at, _)| starts_comment(*at)).map_or(line, |(at, _)| &line[..at])
}

fn nearest_form(line: &str) -> &'static str {
    let kind =
        line.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or("").to_ascii_lowercase();
    match kind.as_str() {
        "k" | "kernel" => KERNEL_FORM,
        "u" | "user" => USER_FORM,
        "p" | "pid" => THREAD_FORM,
        "s" => SCHEDULER_FORM,
        _ if line.contains("sched_switch") => SCHEDULER_FORM,
        _ if line.contains('/') => USER_FORM,
        _ => KERNEL_FORM,
    }
}
