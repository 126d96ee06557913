//! Does pieces of work side by side: to use more cores, or so that their waits for the kernel overlap.

use std::{cmp::Ordering, num::NonZero};

/// Work that a server's own threads should not have to compete with on every core.
const MAX_BUSY_THREADS: usize = 4;

/// So few items are not worth a thread.
const ITEMS_PER_TURN: usize = 256;

/// Those that this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// For many small items that keep a CPU busy. The results are in the order of the items.
pub(crate) fn flat_map_on_cores<T: Sync, I: IntoIterator<Item: Send>>(
    items: &[T],
    work: impl Fn(&T) -> I + Sync,
) -> Vec<I::Item> {
    let turns = items.chunks(ITEMS_PER_TURN).enumerate().collect();
    let turn =
        |(number, items): (usize, &[T])| (number, Vec::from_iter(items.iter().flat_map(&work)));
    let mut results = on_cores(turns, turn);
    results.sort_unstable_by_key(|(number, _)| *number);
    let mut all = Vec::with_capacity(results.iter().map(|(_, part)| part.len()).sum());
    results.into_iter().for_each(|(_, part)| all.extend(part));
    all
}

/// Likewise, for one result each.
pub(crate) fn map_on_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    flat_map_on_cores(items, |item| [work(item)])
}

/// A stable sort, for keys that are slow to compare. The last step only merges the sorted parts.
pub(crate) fn sort_on_cores<T: Send>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering + Sync) {
    let length = items.len().div_ceil(MAX_BUSY_THREADS).max(ITEMS_PER_TURN);
    on_cores(items.chunks_mut(length).collect(), |part| part.sort_by(&compare));
    items.sort_by(compare);
}

/// For large items that keep a CPU busy. The results come in any order.
pub(crate) fn on_cores<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    on_threads(if items.len() > 1 { cores().min(MAX_BUSY_THREADS) } else { 1 }, items, work)
}

/// For items that mostly wait. The results come in any order.
pub(crate) fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    on_threads(64, items, work)
}

/// The calling thread is one of them, and does all the work if the system has no others.
fn on_threads<T: Send, R: Send>(
    most: usize,
    items: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let threads = items.len().min(most);
    let queue = std::sync::Mutex::new(items);
    let next = || queue.lock().ok()?.pop();
    let drain = || std::iter::from_fn(next).map(&work).collect::<Vec<R>>();
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}
