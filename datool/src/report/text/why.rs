//! The answer of `why`.

use std::io::{self, Write};

use crate::{
    analysis::{Profile, questions::why::Answer},
    phrases::about_tables,
    report::{
        style::{BOLD, DIM, write_warnings},
        why_words::{self, Paragraph, Wording},
    },
};

pub(super) fn write(profile: &Profile, answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
    let Wording { headline, paragraphs, next: (advice, command), footnote } =
        why_words::of(answer, profile);
    writeln!(out, "{BOLD}{headline}{BOLD:#}")?;
    for Paragraph { title, lines } in paragraphs {
        writeln!(out, "\n{BOLD}{title}{BOLD:#}")?;
        lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    writeln!(out, "\n{advice}: {command}\n\n{DIM}{footnote}{DIM:#}")
}

/// Leaves out those that are about the functions which the search only tried, and those that the
/// answer allows for.
pub(super) fn write_own_warnings(
    profile: &Profile,
    answer: &Answer,
    out: &mut dyn Write,
) -> io::Result<()> {
    let rounds = || profile.search.iter().flat_map(|log| &log.rounds).map(|(round, _)| round);
    let tried = || rounds().flat_map(|round| round.subjects.iter().chain(&round.suspects));
    let is_relevant = |text: &&String| {
        let is_about_subject = answer.function.as_ref().is_none_or(|name| text.contains(name));
        (is_about_subject || !tried().any(|name| text.contains(name)))
            && !about_tables::ALL.iter().any(|part| text.contains(part))
    };
    write_warnings(&Vec::from_iter(profile.warnings.iter().filter(is_relevant).cloned()), out)
}
