//! Idle workspaces, so that each running thread has its own and a later call reuses it.

use std::sync::{Mutex, MutexGuard};

pub struct Pool<W> {
    /// A thread that finds it free holds the lock while it works, so a lone thread locks once and moves nothing.
    first: Mutex<Option<W>>,
    others: Mutex<Vec<W>>,
}

impl<W> Default for Pool<W> {
    fn default() -> Self {
        Pool { first: Mutex::default(), others: Mutex::default() }
    }
}

impl<W> Pool<W> {
    /// It never waits long for the lock, since in a forked child its holder may be gone.
    fn idle(&self) -> Option<MutexGuard<'_, Vec<W>>> {
        (0..1000).find_map(|_| self.others.try_lock().ok())
    }

    #[inline(always)]
    pub fn with<R>(&self, make: impl FnOnce() -> W, work: impl FnOnce(&mut W) -> R) -> R {
        let (mut first, mut other) = (self.first.try_lock().ok(), None);
        if first.is_none() {
            other = self.idle().and_then(|mut idle| idle.pop());
        }
        let result = work(first.as_deref_mut().unwrap_or(&mut other).get_or_insert_with(make));
        if let Some(workspace) = other
            && let Some(mut idle) = self.idle()
        {
            idle.push(workspace);
        }
        result
    }
}
