//! The threads that threaded kernels share.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The cores that this process may use, after affinity and cgroup limits.
pub(super) fn count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *COUNT
}

/// Runs `work(0)` to `work(parts - 1)` at once. The caller takes a part, so one thread fewer has to wake.
pub(super) fn run(parts: usize, work: impl Fn(usize) + Sync) {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads((count() - 1).max(1)).build().ok());
    match &*POOL {
        Some(pool) if parts > 1 => pool.in_place_scope(|scope| {
            let work = &work;
            (1..parts).for_each(|part| scope.spawn(move |_| work(part)));
            work(0);
        }),
        _ => (0..parts).for_each(work),
    }
}
