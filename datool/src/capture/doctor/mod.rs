//! What `datool doctor` does in the kernel. The gate stays closed, so nothing is traced.

mod facilities;
mod repair;

pub(crate) use facilities::try_facilities;
pub(crate) use repair::{repair, repair_strays};
