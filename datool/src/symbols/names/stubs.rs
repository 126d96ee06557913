//! Says where a thread that is in the code of jump probes would be without them.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

/// What holds from one address in a stub up to the next place.
#[derive(Clone, Copy)]
pub(crate) struct StubPlace {
    pub(crate) address: u64,
    /// Of the program's instruction that comes next.
    pub(crate) original: u64,
    /// How far the stub has lowered the stack pointer.
    pub(crate) pushed_bytes: u32,
    /// Whether the code is a probe's, and not a copy of the program's.
    pub(crate) is_probe: bool,
}

/// Copies share their content, which is set as the command starts. It holds in forked children too.
#[derive(Clone, Default)]
pub(crate) struct StubMap(Arc<OnceLock<(Range<u64>, Vec<StubPlace>)>>);

impl StubMap {
    /// The `recorder` is the function that all probes call. It has no frame of its own.
    pub(crate) fn set(&self, recorder: Range<u64>, mut places: Vec<StubPlace>) {
        places.sort_by_key(|place| place.address);
        let _ = self.0.set((recorder, places));
    }

    pub(super) fn is_in_recorder(&self, address: u64) -> bool {
        self.0.get().is_some_and(|(recorder, _)| recorder.contains(&address))
    }

    /// For an address that is known to be in a stub.
    pub(super) fn place(&self, address: u64) -> Option<StubPlace> {
        let (_, places) = self.0.get()?;
        places[..places.partition_point(|place| place.address <= address)].last().copied()
    }
}
