//! Lays the screen out.

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Style, Stylize as _},
    text::{Line, Span},
    widgets::{self, Paragraph, Table},
};

use super::{KEYS, Page, Screen, rows::Column};
use crate::report::words::{count, printable};

impl Screen {
    pub(crate) fn draw(&mut self, frame: &mut Frame<'_>) {
        let warnings = &self.status.warnings;
        let heights = [
            Constraint::Length(2),
            Constraint::Length(warnings.len().min(2) as u16),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [top, notices, middle, bottom] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(self.header(), top);
        let latest = warnings
            .iter()
            .rev()
            .map(|text| Line::from(format!("warning: {}", printable(text))).yellow());
        frame.render_widget(Paragraph::new(latest.collect::<Vec<_>>()), notices);
        frame.render_widget(self.footer(), bottom);
        if self.shows_keys {
            let keys = KEYS.map(|(keys, action)| {
                Line::from(vec![format!("{keys:>10}  ").bold(), action.into()])
            });
            return frame.render_widget(Paragraph::new(keys.to_vec()), middle);
        }
        let table = self.table(middle.width.into());
        frame.render_stateful_widget(table, middle, &mut self.scroll);
    }

    fn header(&self) -> Paragraph<'static> {
        let status = &self.status;
        let page = match self.page {
            Page::Tree => "Call tree",
            Page::Table => "Functions",
            Page::Waits => "Waits",
            Page::Samples => "Samples",
        };
        let seconds = self.snapshot.duration_ns as f64 / 1e9;
        let lost = Span::from(format!("{} lost", count(status.lost)));
        Paragraph::new(vec![
            Line::from(format!(
                "datool top: {}",
                printable(&crate::report::words::short_target(&status.target))
            ))
            .bold(),
            Line::from(vec![
                format!(
                    "{page} of the last {seconds:.1} s, {} events/s, ",
                    count(status.events_per_s)
                )
                .into(),
                if status.lost > 0 { lost.red().bold() } else { lost },
                "  ".into(),
                if self.is_paused { "PAUSED".reversed() } else { "".into() },
            ]),
        ])
    }

    fn footer(&self) -> Line<'static> {
        match printable(&self.filter) {
            filter if self.is_typing => Line::from(format!("filter: {filter}_")),
            filter if !filter.is_empty() => {
                Line::from(format!("filter: {filter}  (Esc clears it)"))
            }
            _ => Line::from("? keys  t tree/table  s sort  Enter fold  / filter  p pause  q quit")
                .dim(),
        }
    }

    fn table(&mut self, screen_cells: usize) -> Table<'static> {
        const FIGURE_CELLS: usize = 8;
        const NAME_CELLS: usize = 16;
        let (rows, mut columns) = (self.rows(), self.columns());
        self.scroll.select(Some(self.cursor(&rows)));
        // A figure that was squeezed would lose its first digits, so whole columns go instead.
        let width = |column: &Column| {
            let figures = rows.iter().map(|row| self.cell(row, *column).chars().count());
            figures.chain([FIGURE_CELLS, self.heading(*column).len() + 1]).max().unwrap_or(0)
        };
        let mut widths: Vec<usize> = columns[..columns.len() - 1].iter().map(width).collect();
        while widths.iter().map(|cells| cells + 1).sum::<usize>() + NAME_CELLS > screen_cells
            && !widths.is_empty()
        {
            let last = columns[..widths.len()]
                .iter()
                .rposition(|column| *column != self.sort_column())
                .unwrap_or(0);
            widths.remove(last);
            columns.remove(last);
        }
        let line = |text: String, column: Column| {
            if column == Column::Name { Line::from(text) } else { Line::from(text).right_aligned() }
        };
        let arrow = if self.is_reversed { "▴" } else { "▾" };
        let headings = columns.iter().map(|column| {
            line(
                self.heading(*column) + if *column == self.sort_column() { arrow } else { "" },
                *column,
            )
        });
        let cells: Vec<Vec<Line<'_>>> = rows
            .iter()
            .map(|row| {
                let cell = |column: &Column| match column {
                    Column::Name if row.is_in_kernel => Line::from(row.label.clone()).cyan(),
                    Column::Name => Line::from(row.label.clone()),
                    _ => line(self.cell(row, *column), *column),
                };
                columns.iter().map(cell).collect()
            })
            .collect();
        let widths = widths
            .into_iter()
            .map(|cells| Constraint::Length(cells as u16))
            .chain([Constraint::Fill(1)]);
        Table::new(cells.into_iter().map(widgets::Row::new), widths)
            .header(widgets::Row::new(headings).bold())
            .row_highlight_style(Style::new().reversed())
    }
}
