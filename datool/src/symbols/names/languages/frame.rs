//! A frame of Python, Java or JavaScript, and the tables that give it a line.

use std::sync::Arc;

use crate::event::{Language, Symbol};

/// A name or a path is the target's to choose, so only this many characters of it are read.
pub(super) const MAX_NAME_CHARS: u64 = 256;
/// No table of lines is read that is larger.
pub(super) const MAX_TABLE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(in crate::symbols::names) struct SourceFrame {
    /// Its module is its source file.
    pub(in crate::symbols::names) function: Arc<Symbol>,
    pub(in crate::symbols::names) line: Option<u32>,
}

impl SourceFrame {
    /// Stands for code that has no name, under a text in brackets.
    pub(super) fn mark(language: Language, text: &str) -> Self {
        Self { function: function(language, text.into(), String::new()), line: None }
    }

    /// Stands for a function that cannot be named with confidence.
    pub(in crate::symbols::names) fn unnamed(language: Language) -> Self {
        Self::mark(language, language.unnamed_code())
    }
}

/// The end of a long name or path tells the most.
pub(super) fn shortened(text: String) -> String {
    let start = text.char_indices().nth_back(MAX_NAME_CHARS as usize - 1);
    start.map(|(start, _)| text[start..].into()).unwrap_or(text)
}

pub(super) fn function(language: Language, name: String, file: String) -> Arc<Symbol> {
    let (name, file) = (shortened(name), shortened(file));
    Arc::new(Symbol { name, module: file, language: Some(language), ..Symbol::default() })
}

/// The line of each stretch of a function's bytecode, by the offset at which the stretch begins.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Lines(Vec<(u32, Option<u32>)>);

impl Lines {
    /// A line that no file can have counts as none.
    pub(super) fn push(&mut self, offset: u32, line: Option<i64>) {
        let line = line.and_then(|line| u32::try_from(line).ok()).filter(|line| *line > 0);
        if self.0.last().is_none_or(|(_, last)| *last != line) {
            self.0.push((offset, line));
        }
    }

    pub(super) fn at(&self, offset: u32) -> Option<u32> {
        let after = self.0.partition_point(|(start, _)| *start <= offset);
        self.0.get(after.checked_sub(1)?)?.1
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
