//! Sharing a long call among threads, and cutting it short.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::program::{Program, Rows, Widths, cut};
use crate::maths::lanes::Real;

/// About how long work runs before it asks whether to stop.
const PATIENCE: Duration = Duration::from_millis(100);
/// A piece has at most so many blocks that `Tape::work` times their number is this, which takes about `PATIENCE`.
const PATIENT_WORK: usize = 1 << 21;
/// A total is made of pieces of this many blocks, which are added in order. So it is the same on any number of threads.
const BLOCKS_IN_PIECE: usize = 16;

/// Whether the work is to end early, as after Ctrl-C. Its results are then of no use.
pub struct Stop<'a> {
    /// Says whether to stop. Only the thread that made this calls it, once in each `PATIENCE` at most.
    ask: &'a (dyn Fn() -> bool + Sync),
    asker: ThreadId,
    made: Instant,
    /// How often `PATIENCE` had passed when it was last asked.
    asked: AtomicU64,
    due: AtomicBool,
}

impl<'a> Stop<'a> {
    pub fn new(ask: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Stop { ask, asker: thread::current().id(), made: Instant::now(), asked: 0.into(), due: false.into() }
    }

    pub fn now(&self) {
        self.due.store(true, Relaxed);
    }

    fn is_due(&self) -> bool {
        let turn = self.made.elapsed().div_duration_f64(PATIENCE) as u64;
        if turn > self.asked.load(Relaxed) && thread::current().id() == self.asker {
            self.asked.store(turn, Relaxed);
            self.due.fetch_or((self.ask)(), Relaxed);
        }
        self.due.load(Relaxed)
    }
}

/// How a program wants its points.
#[derive(Clone, Copy)]
pub struct Pace {
    /// It is most efficient on a multiple of this many.
    pub block: usize,
    /// The `Tape::work` of a point.
    pub work: usize,
}

impl Pace {
    /// For points that each take long.
    pub const ONE_BY_ONE: Pace = Pace { block: 1, work: PATIENT_WORK };
}

/// The threads that one call may use.
///
/// They last for that call only. That costs some microseconds, and leaves nothing that a fork could break.
#[derive(Clone, Copy)]
pub struct Crew<'a> {
    pub threads: usize,
    pub stop: Option<&'a Stop<'a>>,
}

impl Crew<'_> {
    /// A crew that nothing stops.
    pub fn of(threads: usize) -> Self {
        Crew { threads, stop: None }
    }

    pub fn alone(self) -> Self {
        Crew { threads: 1, ..self }
    }

    pub fn must_stop(self) -> bool {
        self.stop.is_some_and(Stop::is_due)
    }

    /// Does the work on each piece. Threads take pieces as they become free.
    pub fn share<P>(self, pieces: impl ExactSizeIterator<Item = P> + Send, work: impl Fn(P) + Sync) {
        let helpers = self.threads.min(pieces.len()).saturating_sub(1);
        let pieces = Mutex::new(pieces);
        let work =
            || std::iter::from_fn(|| pieces.lock().ok()?.next()).take_while(|_| !self.must_stop()).for_each(&work);
        if helpers == 0 {
            return work();
        }
        thread::scope(|scope| {
            let (busy, idle) = channel::<()>();
            for busy in std::iter::repeat_n(busy, helpers) {
                // If the system has no thread to give, those that run take its pieces.
                let _ = thread::Builder::new().spawn_scoped(scope, move || (work(), drop(busy)));
            }
            work();
            while idle.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                self.must_stop(); // only this thread can ask, and the others read its answer
            }
        });
    }

    /// Has `run` fill the rows of `values` and of `slopes` for some points at a time, up to `n`.
    pub fn run<T: Send>(
        self,
        n: usize,
        (pace, widths): (Pace, Widths),
        (mut values, mut slopes): (&mut [T], &mut [T]),
        run: impl Fn(Range<usize>, &mut [T], &mut [T]) + Sync,
    ) {
        let fair = if self.threads == 1 { n } else { n.div_ceil(16 * self.threads) };
        let piece = fair.div_ceil(pace.block).min(PATIENT_WORK / (pace.work + 1)).max(1) * pace.block;
        let pieces = (0..n).step_by(piece).map(|start| {
            let count = piece.min(n - start);
            let values = values.split_off_mut(..count * widths.values).expect("a row for each point");
            (start..start + count, values, slopes.split_off_mut(..count * widths.slopes).expect("a row for each point"))
        });
        self.share(pieces, |(points, values, slopes)| run(points, values, slopes));
    }

    /// `Program::run`, for a program with so much work.
    pub fn run_program<T: Real>(
        self,
        program: &dyn Program<T>,
        work: usize,
        n: usize,
        parts: &[Rows<T>],
        rows: (&mut [T], &mut [T]),
    ) {
        self.run(n, (Pace { block: program.block(), work }, program.widths()), rows, |points, values, slopes| {
            program.run(points.len(), &cut(parts, points), values, slopes)
        })
    }

    /// Adds up the `width` sums that `total` gives for some points at a time, up to `n`.
    pub fn total(
        self,
        n: usize,
        block: usize,
        width: usize,
        total: impl Fn(Range<usize>) -> Vec<f64> + Sync,
    ) -> Vec<f64> {
        let (piece, mut sums) = (BLOCKS_IN_PIECE * block, vec![0.0; width]);
        for first in (0..n).step_by(64 * self.threads * piece) {
            let mut totals = vec![Vec::new(); (n - first).div_ceil(piece).min(64 * self.threads)];
            self.share(totals.iter_mut().enumerate(), |(k, terms)| {
                *terms = total(first + k * piece..n.min(first + (k + 1) * piece));
            });
            totals.iter().for_each(|terms| sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term));
        }
        sums
    }
}
