//! Picks the parks of goroutines that get a stack, as `waits` does for threads.

use aya_ebpf::{
    btf_maps::{ArrayOfMaps, HashMap},
    macros::btf_map,
};
use datool_common::{PIECES, counter, kind, parking, piece_of};

use crate::{
    maps::COUNTERS,
    meter, ring,
    stacks::{self, Context},
    task::Ids,
    waits,
};

/// Since when, by pid and goroutine. The loader creates its pieces.
#[btf_map]
static PARKED: ArrayOfMaps<HashMap<[u64; 2], u64, 1>, { PIECES as usize }> = ArrayOfMaps::new();

/// `running` is the goroutine that hit the probe, and `argument` its function's first.
#[inline(always)]
pub fn on_probe(context: Context, ids: Ids, step: u8, running: u64, argument: u64) -> Option<()> {
    let goroutine = if step == parking::READIES { argument } else { running };
    let (key, now_ns) = ([ids.pid.into(), goroutine], waits::now_ns());
    let parked = PARKED.get(piece_of(goroutine))?;
    if step == parking::PARKS {
        if parked.insert(key, now_ns, 0).is_err() {
            ring::increment(COUNTERS.get_ptr_mut(counter::UNTIMED_PARKS)?);
        }
        return None;
    }
    // SAFETY: the value is copied at once, and the map's memory is never freed.
    let since_ns = match unsafe { parked.get(key) } {
        Some(since_ns) => *since_ns,
        // Unless the table has ever been full, it was parked before the trace.
        None if *COUNTERS.get(counter::UNTIMED_PARKS)? == 0 => 0,
        None => return None,
    };
    let mut kind = kind::READIER_STACK;
    if step == parking::RESUMES {
        let _ = parked.remove(key);
        kind = kind::PARKED_STACK;
    }
    if waits::gets_stack(since_ns, now_ns) {
        meter::copy(
            #[inline(always)]
            || stacks::submit_for_goroutine(context, ids, kind, goroutine, since_ns),
        );
    }
    None
}
