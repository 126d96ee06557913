//! Does pieces of work side by side: to use more cores, or so that their waits for the kernel overlap.

/// Runs `work` on every item, on several threads. The results come in any order.
pub(crate) fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    const MAX_THREADS: usize = 64;
    let threads = items.len().min(MAX_THREADS);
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
