//! The screen of `datool top`: what it shows of a snapshot, and what the keys do to it.

mod draw;
mod rows;

use std::collections::HashSet;

use ratatui::{crossterm::event::KeyCode, widgets::TableState};

use self::rows::{Column, Path, Row};
use crate::analysis::questions::recent::Snapshot;

const PAGE_ROWS: isize = 20;

const KEYS: [(&str, &str); 11] = [
    ("t, Tab", "switch between the tree, the table, and any waits and samples"),
    ("↑ ↓, k j", "move; also PgUp, PgDn, Home and End"),
    ("Enter", "fold or unfold"),
    ("← →", "fold, unfold"),
    ("s, S", "sort by the next column, or the one before"),
    ("r", "reverse the order"),
    ("/", "filter by name; Enter keeps it"),
    ("Esc", "clear the filter"),
    ("p, Space", "pause the view; the trace goes on"),
    ("?, h", "show or hide these keys"),
    ("q", "quit; Ctrl-C also interrupts a command"),
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Page {
    #[default]
    Tree,
    Table,
    Waits,
    Samples,
}

/// How the trace is going.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) target: String,
    pub(crate) events_per_s: u64,
    pub(crate) lost: u64,
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Screen {
    pub(crate) status: Status,
    snapshot: Snapshot,
    page: Page,
    sort: Column,
    is_reversed: bool,
    folded: HashSet<Path>,
    /// It stays on its row when the order changes.
    selected: Option<Path>,
    scroll: TableState,
    filter: String,
    is_typing: bool,
    is_paused: bool,
    shows_keys: bool,
}

impl Screen {
    pub(crate) fn show(&mut self, snapshot: impl FnOnce() -> Snapshot) {
        if self.is_paused {
            return;
        }
        let is_first = self.snapshot.duration_ns == 0;
        let had_functions = !self.snapshot.functions.is_empty();
        self.snapshot = snapshot();
        if is_first && self.snapshot.functions.is_empty() {
            self.page = Page::Table;
            self.turn_page();
        }
        // Requests get their rows when the first one comes, and are in no tree.
        let first_row = self.snapshot.functions.first().filter(|_| !had_functions);
        if first_row.is_some_and(|row| row.kind == crate::event::FunctionKind::Request) {
            self.page = Page::Table;
        }
    }

    /// Returns whether to go on.
    pub(crate) fn press(&mut self, key: KeyCode) -> bool {
        let was_showing_keys = std::mem::take(&mut self.shows_keys);
        match key {
            KeyCode::Char(typed) if self.is_typing => self.filter.push(typed),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('q') => return false,
            _ if was_showing_keys => {}
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Char('/') => (self.filter, self.is_typing) = (String::new(), true),
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.shows_keys = true,
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('r') => self.is_reversed ^= true,
            KeyCode::Char('s') => self.step_sort(1),
            KeyCode::Char('S') => self.step_sort(-1),
            KeyCode::Char('t') | KeyCode::Tab => self.turn_page(),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE_ROWS),
            KeyCode::PageDown => self.step(PAGE_ROWS),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Enter => self.fold(|is_folded| !is_folded),
            KeyCode::Left => self.fold(|_| true),
            KeyCode::Right => self.fold(|_| false),
            _ => {}
        }
        true
    }

    fn turn_page(&mut self) {
        self.page = match self.page {
            Page::Tree => Page::Table,
            Page::Table if self.snapshot.waits.is_some() => Page::Waits,
            Page::Table | Page::Waits if self.snapshot.samples.is_some() => Page::Samples,
            Page::Table | Page::Waits | Page::Samples => Page::Tree,
        };
        self.selected = None;
    }

    fn step_sort(&mut self, step: isize) {
        let columns = self.columns();
        let index = columns.iter().position(|column| *column == self.sort_column()).unwrap_or(0);
        self.sort = columns[(index as isize + step).rem_euclid(columns.len() as isize) as usize];
    }

    fn cursor(&self, rows: &[Row]) -> usize {
        rows.iter().position(|row| Some(&row.path) == self.selected.as_ref()).unwrap_or(0)
    }

    fn step(&mut self, step: isize) {
        let rows = self.rows();
        let index =
            self.cursor(&rows).saturating_add_signed(step).min(rows.len().saturating_sub(1));
        self.selected = rows.into_iter().nth(index).map(|row| row.path);
    }

    fn fold(&mut self, is_to_be_folded: fn(bool) -> bool) {
        self.step(0);
        if let Some(path) = self.selected.clone().filter(|_| self.page == Page::Tree)
            && is_to_be_folded(self.folded.remove(&path))
        {
            self.folded.insert(path);
        }
    }
}
