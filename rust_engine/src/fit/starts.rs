//! Runs a solver from each of many starts, a few side by side on each thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::objective::Objective;
use super::{Fit, Reason, Setting, Solver};
use crate::runtime::threads::Crew;
use crate::runtime::tuned::Care;

/// Gives `done` the number and the fit of each start, unless the crew is stopped. A lane that has finished takes
/// the next start.
///
/// An objective gives a point the same bits in any lane, so a fit depends neither on the others nor on the threads.
pub fn fit<'a, S: Solver<'a>>(
    objective: &dyn Objective,
    setting: &'a Setting,
    crew: Crew,
    starts: &[&[f64]],
    done: impl Fn(usize, Fit, Reason) + Sync,
) {
    let (lanes, m, p) = (objective.lanes().min(starts.len()).max(1), objective.n_values(), setting.bounds.lower.len());
    let next = AtomicUsize::new(0);
    let workers = crew.threads.min(starts.len().div_ceil(lanes));
    let crew_of_each = if workers > 1 { crew.alone() } else { crew };
    crew.share(0..workers, |_| {
        let (mut running, mut points) = (Vec::<(usize, S)>::new(), Vec::new());
        let (mut values, mut slopes) = (vec![0.0; lanes * m], vec![0.0; lanes * m * p]);
        loop {
            let waiting = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&k| k < starts.len());
            running.extend(waiting.take(lanes - running.len()).map(|k| (k, S::new(setting, starts[k]))));
            let n = running.len();
            points.clear();
            running.iter().for_each(|(_, solver)| points.extend(solver.trial()));
            if n > 0 {
                let (values, slopes) = (&mut values[..n * m], &mut slopes[..n * m * p]);
                objective.evaluate(crew_of_each, Care::WhereDefined, &points, values, slopes);
            }
            if n == 0 || crew.must_stop() {
                return;
            }
            for lane in (0..n).rev() {
                if let Some(reason) = running[lane].1.tell(&values[lane * m..][..m], &slopes[lane * m * p..][..m * p]) {
                    let (k, solver) = running.swap_remove(lane);
                    done(k, solver.finish(), reason);
                }
            }
        }
    });
}
