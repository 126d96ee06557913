//! How much the programs are to send at present. User space lowers that to keep within the budget.

use datool_common::{LevelRow, level};

use crate::maps::setting;

/// A section is a map with one row, which a program reaches without a look-up.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.level")]
static mut LEVEL: LevelRow = LevelRow {
    watched_since_ns: 0,
    stamped_since_ns: 0,
    quick_ns: 0,
    counted_from_ns: 0,
    counted_until_ns: 0,
    level: level::FULL,
    burst: 0,
};

/// `None` in a trace that always sends everything.
#[inline(always)]
pub fn row<'a>() -> Option<&'a LevelRow> {
    let row = &raw const LEVEL;
    // SAFETY: the pointer is that of a static, and a race can only give a value that has just been replaced.
    (setting!(has_levels) != 0).then(|| unsafe { &*row })
}

#[inline(always)]
pub fn is_off() -> bool {
    row().is_some_and(|row| row.level == level::OFF)
}

#[inline(always)]
pub fn is_full() -> bool {
    row().is_none_or(|row| row.level == level::FULL)
}
