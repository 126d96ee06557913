//! Counts the attempts to connect that TCP drops while a listener's accept queue is full.
//!
//! Their clients try again a second later, and no socket shows that wait. A listener counts all its dropped
//! packets, so only those count here that it drops between the connection that fills its queue and the next one.
//! Nothing tells whose the listener is, so the count waits in the kernel until a traced process reads on its port.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::sock::Sock;

/// The listeners whose queues are full, by their addresses, with their counts of drops then.
#[map]
static FULL_LISTENERS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(1, 0);

/// By [`Sock::port_key`]. The loader gives both maps their sizes.
#[map]
static DROPS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(1, 0);

/// For a listener whose queue has just got a connection.
#[inline(always)]
pub fn on_connection(listener: Sock) {
    if let Some(drops_then) = take(&FULL_LISTENERS, listener.address) {
        let new = listener.drops().saturating_sub(drops_then);
        if new != 0 {
            let key = listener.port_key();
            let _ = DROPS.insert(key, new.saturating_add(take(&DROPS, key).unwrap_or(0)), 0);
        }
    }
    if listener.is_accept_queue_full() {
        let _ = FULL_LISTENERS.insert(listener.address, listener.drops(), 0);
    }
}

/// The drops at the listener of this accepted socket, since the last call.
#[inline(always)]
pub fn take_drops(sock: Sock) -> Option<u32> {
    take(&DROPS, sock.port_key())
}

/// Of two CPUs that take the same entry, only one gets it.
#[inline(always)]
fn take(map: &LruHashMap<u64, u32>, key: u64) -> Option<u32> {
    // SAFETY: the map's memory is never freed, and the value is copied at once.
    let value = *unsafe { map.get(key) }?;
    map.remove(key).ok().map(|()| value)
}
