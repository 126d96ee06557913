//! Columns of figures, right-aligned, with a name last so that its length moves nothing.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr as _;

use super::style::{BOLD, DIM};

pub(super) struct Table {
    /// The heading is the first row.
    rows: Vec<(Vec<String>, String)>,
}

impl Table {
    pub(super) fn new(figures: &[&str], name: &str) -> Self {
        Self { rows: vec![(figures.iter().map(|&heading| heading.into()).collect(), name.into())] }
    }

    /// A column in which no row has a figure is left out.
    pub(super) fn row(&mut self, figures: impl IntoIterator<Item = String>, name: String) {
        self.rows.push((figures.into_iter().collect(), name));
    }

    /// Writes nothing if there are no rows.
    pub(super) fn write(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        if self.rows.len() == 1 {
            return Ok(());
        }
        if !title.is_empty() {
            writeln!(out, "\n{BOLD}{title}{BOLD:#}")?;
        }
        let width = |column: usize| {
            let widths = || {
                self.rows
                    .iter()
                    .map(|(figures, _)| figures.get(column).map_or(0, |text| text.width()))
            };
            widths().max().filter(|_| widths().skip(1).any(|width| width > 0))
        };
        let widths: Vec<Option<usize>> = (0..self.rows[0].0.len()).map(width).collect();
        let mut line = String::new();
        for (index, (figures, name)) in self.rows.iter().enumerate() {
            line.clear();
            for (column, width) in widths.iter().enumerate() {
                let (Some(width), text) = (width, figures.get(column).map_or("", String::as_str))
                else {
                    continue;
                };
                line.extend(std::iter::repeat_n(' ', width - text.width()));
                line.extend([text, "  "]);
            }
            let style = if index == 0 { DIM } else { Style::new() };
            line += name;
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}
