//! Sees for how long the end of a reply stays in its socket after the write has returned.
//!
//! TCP holds bytes back while the client has no room for them, or while Nagle's algorithm waits for an
//! acknowledgement. Either way it is a packet from the client that lets them go. So each packet that finds them
//! still there shows that the client is still waiting.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    maps::setting,
    sock::{Sock, unsent_bytes_of},
    task::Ids,
    waits,
};

/// A hold gets a record when it has grown by this much, and by this part of its length.
const LEAST_GROWTH_NS: u64 = 200_000;
const GROWTH_PARTS: u64 = 32;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Hold {
    since_ns: u64,
    next_record_ns: u64,
    pub writer: Ids,
    inode: u32,
    pub is_by_nagle: u32,
}

/// By the address of the `struct sock`. The loader gives it its size.
#[map]
static HOLDS: LruHashMap<u64, Hold> = LruHashMap::with_max_entries(1, 0);

/// For a traced thread's write to a TCP connection that it serves.
#[inline(always)]
pub fn on_write(sock: Sock, writer: Ids) {
    if sock.unsent_bytes() == 0 {
        return;
    }
    let since_ns = waits::now_ns();
    let hold = Hold {
        since_ns,
        next_record_ns: since_ns + LEAST_GROWTH_NS,
        writer,
        inode: sock.inode(),
        is_by_nagle: sock.is_held_by_nagle().into(),
    };
    let _ = HOLDS.insert(sock.address, hold, 0);
}

/// For any packet that an established connection gets. Returns the hold if that is due for a record.
#[inline(always)]
pub fn on_packet(address: u64) -> Option<(Sock, Hold)> {
    // Hardly any socket has unsent bytes. Where reading that is cheap, it spares the look-up. A hold that is
    // left over then does no harm, since the next write that leaves such bytes replaces it.
    if setting!(word_type) != 0 && unsent_bytes_of(address) == 0 {
        return None;
    }
    // SAFETY: the map's memory is never freed, and a race can only spoil one hold.
    let hold = unsafe { &mut *HOLDS.get_ptr_mut(address)? };
    let sock = Sock::at(address)?;
    if sock.unsent_bytes() == 0 || sock.inode() != hold.inode {
        let _ = HOLDS.remove(address);
        return None;
    }
    let now_ns = waits::now_ns();
    if now_ns < hold.next_record_ns {
        return None;
    }
    hold.next_record_ns =
        now_ns + (now_ns.wrapping_sub(hold.since_ns) / GROWTH_PARTS).max(LEAST_GROWTH_NS);
    Some((sock, *hold))
}
