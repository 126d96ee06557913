//! What lets the programs do less on a busy server: the level that user space sets for them, and the histograms in
//! which they count quick turns.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Values of [`LevelRow::level`].
pub mod level {
    /// Everything is sent. A trace that has no levels stays at this one.
    pub const FULL: u32 = 0;
    /// Quick turns are only counted, and nothing of the scheduler is sent.
    pub const COUNTS: u32 = 1;
    /// Only the births and deaths of threads are sent.
    pub const OFF: u32 = 2;
}

/// How much the programs are to send at present.
#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct LevelRow {
    /// Since when the sockets have been watched without a break. Older notes about them are out of date.
    pub watched_since_ns: u64,
    /// Since when the stamps of unread bytes can be trusted. That begins a little before a pause ends.
    pub stamped_since_ns: u64,
    /// The longest turn that is quick.
    pub quick_ns: u64,
    /// Only the turns that arrive between these moments are counted. Another tracer has the rest.
    pub counted_from_ns: u64,
    pub counted_until_ns: u64,
    pub level: u32,
    /// How often the level has come back to [`level::FULL`]. Notes about waits from earlier times are out of date.
    pub burst: u32,
}

/// How many listeners can have their turns counted in the kernel. The turns of any others are all sent.
pub const COUNTED_LISTENERS: u32 = 32;

/// The narrowest buckets are 2 to this power nanoseconds wide.
const UNIT_BITS: u32 = 7;
/// Each doubling of the duration has 2 to this power buckets, so none is wider than 3.2%.
const PART_BITS: u32 = 5;
/// No quick turn takes longer. It is about two seconds.
pub const LONGEST_QUICK_NS: u64 = (1 << 31) - 1;
pub const TURN_BUCKETS: usize = turn_bucket_of(LONGEST_QUICK_NS) as usize + 1;

/// The bucket in which the kernel counts a duration. eBPF has no instruction for a logarithm.
#[inline(always)]
pub const fn turn_bucket_of(duration_ns: u64) -> u32 {
    let (mut units, mut halvings) = (duration_ns >> UNIT_BITS, 0);
    let mut step = 16;
    while step > 0 {
        // This is the step if the units can lose so many bits, and otherwise zero. It takes no branch, each of
        // which would double the verifier's work.
        let shift = ((units >> (PART_BITS + step)).wrapping_neg() >> 63) as u32 * step;
        units >>= shift;
        halvings += shift;
        step /= 2;
    }
    (halvings << PART_BITS) + units as u32
}

/// The duration in the middle of a bucket.
pub const fn middle_of_turn_bucket_ns(bucket: u32) -> u64 {
    let halvings = (bucket >> PART_BITS).saturating_sub(1);
    let units = (bucket - (halvings << PART_BITS)) as u64;
    (2 * units + 1) << (halvings + UNIT_BITS - 1)
}

/// One CPU's counts of one listener's quick turns, by their buckets. A count can wrap around, and another CPU can
/// take it back.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct TurnCounts {
    pub by_duration: [u32; TURN_BUCKETS],
    /// By the time from their arrival to their first read.
    pub by_queue: [u32; TURN_BUCKETS],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_durations_to_within_two_percent() {
        let mut duration_ns = 1;
        while duration_ns <= LONGEST_QUICK_NS {
            let bucket = turn_bucket_of(duration_ns);
            let middle_ns = middle_of_turn_bucket_ns(bucket);
            assert!(middle_ns.abs_diff(duration_ns) <= (duration_ns / 50).max(64), "{duration_ns}");
            assert_eq!(turn_bucket_of(middle_ns), bucket);
            assert!((bucket as usize) < TURN_BUCKETS);
            duration_ns += duration_ns / 200 + 1;
        }
    }
}
