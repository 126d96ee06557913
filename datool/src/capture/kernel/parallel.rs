//! Attaching and detaching mostly wait for the kernel's grace periods, and waits that overlap
//! share one.

/// Runs `work` on every item, on several threads. The results come in any order.
pub(in crate::capture) fn in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    const MAX_THREADS: usize = 64;
    let threads = items.len().min(MAX_THREADS);
    let queue = std::sync::Mutex::new(items);
    let next = || queue.lock().ok()?.pop();
    let drain = || std::iter::from_fn(next).map(&work).collect::<Vec<R>>();
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut results = drain();
        results.extend(helpers.into_iter().flat_map(|helper| helper.join().unwrap_or_default()));
        results
    })
}
