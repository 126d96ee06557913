//! The table of reads that a probe follows to find its values, and the record that has the results.
//!
//! The kernel side knows no types. It finds numbers, each by a chain of loads from a register, and then
//! copies the strings that the first of those numbers point to.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::GoProbeRecord;

/// How many different lists a trace can have. Row 0 stands for none.
pub const MAX_READ_LISTS: u32 = 4096;
pub const MAX_NUMBERS: usize = 20;
pub const MAX_LOADS: usize = 6;
pub const MAX_TEXTS: usize = 4;
/// Longer strings are cut.
pub const MAX_TEXT_BYTES: usize = 512;
/// With room to tell a string that just fits from one that does not.
pub const TEXT_SLOT_BYTES: usize = MAX_TEXT_BYTES + 8;

/// As [`Read::register`]: the chain starts from zero.
pub const NO_REGISTER: u16 = u16::MAX;

/// One number: a register plus a multiple of another, then each load from the number so far plus an
/// offset, then an addition.
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct Read {
    pub offsets: [u64; MAX_LOADS],
    pub addend: u64,
    /// What the index register is multiplied by; zero if there is none.
    pub scale: u64,
    /// The size of each load, and zero after the last.
    pub load_bytes: [u8; MAX_LOADS],
    /// An index into the saved registers.
    pub register: u16,
    /// 1 for a load that gives a distance, to which the number from before the previous load is added.
    /// That is how C++ finds a virtual base.
    pub is_distance: [u8; MAX_LOADS],
    pub index_register: u16,
}

/// String `n` has its address in number `2n`, and its length in the next.
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct ReadList {
    pub reads: [Read; MAX_NUMBERS],
    pub numbers: u16,
    pub texts: u16,
    /// Non-zero for a string that ends at its length, and not at a zero byte.
    pub is_counted: [u8; MAX_TEXTS],
}

/// Takes the place of a probe's or a system call's record, under the same kind. A slot for each string
/// follows it.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ValueRecord {
    pub hit: GoProbeRecord,
    pub numbers: [u64; MAX_NUMBERS],
    /// How many bytes each slot got, a final zero included; negative if its string could not be read.
    pub text_bytes: [i16; MAX_TEXTS],
    /// Non-zero for each number that could not be read.
    pub has_failed: [u8; MAX_NUMBERS],
    pub padding: u32,
}
