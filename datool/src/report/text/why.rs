//! The answer of `why`.

use std::io::{self, Write};

use crate::{
    analysis::{
        Profile,
        questions::why::{Answer, Verdict},
    },
    phrases::{DEBUGGER, about_tables},
    report::{
        answer_words::{self, Advice, Wording},
        style::{BOLD, DIM, write_warnings},
        words::Paragraph,
    },
};

pub(super) fn write(profile: &Profile, answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
    let Wording { headline, paragraphs, advice: Advice { purpose, command }, footnote } =
        answer_words::of(answer, profile);
    writeln!(out, "{BOLD}{headline}{BOLD:#}")?;
    for Paragraph { title, lines } in paragraphs {
        writeln!(out, "\n{BOLD}{title}{BOLD:#}")?;
        for line in lines {
            writeln!(out, "  {line}")?;
        }
    }
    writeln!(out, "\n{purpose}: {command}\n\n{DIM}{footnote}{DIM:#}")
}

/// Leaves out those that are about the functions which the search only tried, and those that the
/// answer allows for.
pub(super) fn write_own_warnings(
    profile: &Profile,
    answer: &Answer,
    out: &mut dyn Write,
) -> io::Result<()> {
    let tried =
        || profile.coverage.rounds().flat_map(|round| round.subjects.iter().chain(&round.probed));
    let is_unsure = matches!(answer.verdict, Verdict::Unsure(_));
    let is_relevant = |text: &&String| {
        let has = |name: &String| {
            let is_end = |rest: &str| rest.is_empty() || rest.starts_with([' ', ',', ':']);
            text.match_indices(name).any(|(at, _)| {
                (at == 0 || text[..at].ends_with(' ')) && is_end(&text[at + name.len()..])
            })
        };
        // A function can have the name of any word in these.
        let is_general = [DEBUGGER, " lost", " killed"].iter().any(|part| text.contains(part));
        let is_of_others = tried().any(has) && !answer.function.as_ref().is_none_or(has);
        let is_of_tables = about_tables::ALL.iter().any(|part| text.contains(part));
        is_general || !(is_of_others || (is_of_tables && !is_unsure))
    };
    write_warnings(&Vec::from_iter(profile.warnings.iter().filter(is_relevant).cloned()), out)
}
