//! What a compiled graph offers, and how a batch is shared among threads.

use std::sync::{Mutex, MutexGuard};

/// A compiled graph. It is immutable, and any number of threads may run it at once.
pub trait Program<T>: Send + Sync {
    fn n_inputs(&self) -> usize;

    /// Runs the `ys.len()` points in the rows of `x`, and fills `ys` and the rows of `grads`.
    fn run(&self, x: &[T], ys: &mut [T], grads: &mut [T]);

    /// The value at one point, which also fills `grad`.
    fn run_one(&self, x: &[T], grad: &mut [T]) -> T
    where
        T: Default + Copy,
    {
        let mut ys = [T::default()];
        self.run(x, &mut ys, grad);
        ys[0]
    }

    /// `run` is most efficient on a multiple of this many points.
    fn block(&self) -> usize {
        1
    }
}

/// `Program::run` on several threads.
pub fn run_on_threads<T: Send + Sync>(
    program: &dyn Program<T>,
    threads: usize,
    x: &[T],
    ys: &mut [T],
    grads: &mut [T],
) {
    let row = program.n_inputs();
    let piece = ys.len().div_ceil(16 * threads).next_multiple_of(program.block());
    if threads == 1 || row == 0 || ys.len() <= piece {
        return program.run(x, ys, grads);
    }
    let pieces = x.chunks(piece * row).zip(ys.chunks_mut(piece)).zip(grads.chunks_mut(piece * row));
    share(threads, pieces, |((x, ys), grads)| program.run(x, ys, grads));
}

/// Does the work on each piece. Threads take pieces as they become free.
///
/// The threads last for the call only. That costs some microseconds, and leaves nothing that a fork could break.
pub fn share<P>(threads: usize, pieces: impl ExactSizeIterator<Item = P> + Send, work: impl Fn(P) + Sync) {
    let helpers = threads.min(pieces.len()).saturating_sub(1);
    let pieces = Mutex::new(pieces);
    let work = || std::iter::from_fn(|| pieces.lock().ok()?.next()).for_each(&work);
    std::thread::scope(|scope| {
        for _ in 0..helpers {
            // If the system has no thread to give, those that run take its pieces.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

/// Idle workspaces, so that each running thread has its own and a later call reuses it.
pub struct Pool<W>(Mutex<Vec<W>>);

impl<W> Default for Pool<W> {
    fn default() -> Self {
        Pool(Mutex::new(Vec::new()))
    }
}

impl<W> Pool<W> {
    /// It never waits long for the lock, since in a forked child its holder may be gone.
    fn idle(&self) -> Option<MutexGuard<'_, Vec<W>>> {
        (0..1000).find_map(|_| self.0.try_lock().ok())
    }

    #[inline(always)]
    pub fn with<R>(&self, make: impl FnOnce() -> W, work: impl FnOnce(&mut W) -> R) -> R {
        let mut workspace = self.idle().and_then(|mut idle| idle.pop()).unwrap_or_else(make);
        let result = work(&mut workspace);
        if let Some(mut idle) = self.idle() {
            idle.push(workspace);
        }
        result
    }
}
