//! Idle workspaces, so that each running thread has its own and a later call reuses it.

use std::sync::{Mutex, MutexGuard};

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
