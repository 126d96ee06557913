//! What the parsers of both formats say of a bad config.

/// What is wrong, and on which line, counted from 1.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(super) line: usize,
    pub(super) text: String,
}
