//! Decides, while a trace runs, which probes should come or go. Policies take plain values and return
//! plain values: nothing here reads a file or changes a probe.

mod budget;
mod hot_markers;
mod new_code;

pub(super) use budget::Budget;
pub(super) use hot_markers::HotMarkers;
pub(super) use new_code::NewCode;
