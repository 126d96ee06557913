//! Names what a running trace meets: the `addresses` in sampled stacks, and `syscalls`.

pub(super) mod addresses;
pub(super) mod syscalls;
