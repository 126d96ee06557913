//! A box on the time axis of a slow call.

pub(super) struct Bar {
    pub(super) depth: usize,
    pub(super) name: String,
    /// The class that gives it its colour.
    pub(super) kind: &'static str,
    pub(super) from_ns: u64,
    pub(super) to_ns: u64,
    /// With any, its times are estimates.
    pub(super) samples: u64,
}
