//! Decides, while a trace runs, which probes should come or go and what the user must be told.
//! Nothing here changes a probe.

mod budget;
mod health;
mod hot_markers;
mod new_code;

pub(super) use budget::Budget;
pub(super) use health::Health;
pub(super) use hot_markers::HotMarkers;
pub(super) use new_code::NewCode;
