//! The colours of the reports for terminals.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::printable;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const KERNEL: Style = AnsiColor::Cyan.on_default();
pub(super) const WARNING: Style = AnsiColor::Yellow.on_default();

pub(super) fn write_warnings(warnings: &[String], out: &mut dyn Write) -> io::Result<()> {
    warnings
        .iter()
        .try_for_each(|text| writeln!(out, "{WARNING}warning:{WARNING:#} {}", printable(text)))
}
