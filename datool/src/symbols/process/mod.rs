//! What code a process has. Its `image` comes from its `mappings` if it is running, and otherwise
//! from the program that a `launch` will run and the `libraries` that this needs.

pub(super) mod files;
pub(super) mod image;
pub(super) mod launch;
pub(super) mod libraries;
pub(super) mod mappings;
