//! A jump probe's record, once it has been read from its ring.

/// One firing of a jump probe.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::capture) struct Hit {
    pub(in crate::capture) time_ns: u64,
    pub(in crate::capture) pid: u32,
    pub(in crate::capture) tid: u32,
    pub(in crate::capture) cpu: u32,
    pub(in crate::capture) cookie: u32,
    pub(in crate::capture) stack_pointer: u64,
    pub(in crate::capture) value: u64,
    /// How many hits the thread has lost since its last one.
    pub(in crate::capture) lost_before: u32,
}
