//! Columns of figures, right-aligned, with a name last so that its length moves nothing.

use std::{
    io::{self, Write},
    ops::Range,
};

use anstyle::Style;
use unicode_width::UnicodeWidthStr as _;

use super::style::{BOLD, DIM};

pub(super) struct Table {
    /// All figures and names, back to back: a listing has too many for a string each.
    text: String,
    /// Row by row, from the heading on: where each figure is in `text`, and its width.
    figures: Vec<(Range<usize>, usize)>,
    names: Vec<Range<usize>>,
    /// For each column, the width of its widest figure below the heading.
    widths: Vec<usize>,
}

impl Table {
    pub(super) fn new(figures: &[&str], name: &str) -> Self {
        let (text, cells, names) = Default::default();
        let mut table = Self { text, figures: cells, names, widths: vec![0; figures.len()] };
        table.row(figures.iter().map(|&heading| heading.into()), name.into());
        table.widths.fill(0);
        table
    }

    fn keep(&mut self, text: &str) -> Range<usize> {
        self.text += text;
        self.text.len() - text.len()..self.text.len()
    }

    /// A column in which no row has a figure is left out.
    pub(super) fn row(&mut self, figures: impl IntoIterator<Item = String>, name: String) {
        let mut figures = figures.into_iter().fuse();
        for column in 0..self.widths.len() {
            let figure = figures.next().unwrap_or_default();
            let (place, width) = (self.keep(&figure), figure.width());
            self.figures.push((place, width));
            self.widths[column] = self.widths[column].max(width);
        }
        let place = self.keep(&name);
        self.names.push(place);
    }

    /// Writes nothing if there are no rows.
    pub(super) fn write(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        if self.names.len() == 1 {
            return Ok(());
        }
        if !title.is_empty() {
            writeln!(out, "\n{BOLD}{title}{BOLD:#}")?;
        }
        let mut line = String::new();
        for (row, name) in self.names.iter().enumerate() {
            line.clear();
            for (column, widest) in self.widths.iter().enumerate().filter(|(_, it)| **it > 0) {
                let (figure, width) = &self.figures[row * self.widths.len() + column];
                let (_, heading_width) = self.figures[column];
                line.extend(std::iter::repeat_n(' ', heading_width.max(*widest) - width));
                line.extend([&self.text[figure.clone()], "  "]);
            }
            let style = if row == 0 { DIM } else { Style::new() };
            line += &self.text[name.clone()];
            writeln!(out, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}
