//! A point at which the fast code gave a NaN or an infinity, computed again on the graph as it was written.
//!
//! The plain engine gives the values. `at_point` lists the slopes, and leaves out those of a zero that holds all round
//! the point, such as a branch not taken or a factor that is zero data. That settles most such points.
//!
//! A derivative that is still not finite has left the range of floats, or met a *pole*, where a slope is infinite.
//! `affected` finds the ops that this touches. `nearby` evaluates them a vanishing step along a ray from the point,
//! on the truncated series of `series`. `limits` picks the rays, and makes one answer of theirs.

mod affected;
mod at_point;
mod big;
mod edges;
mod limits;
mod nearby;
mod node_map;
mod original;
mod series;

use crate::baselines::plain::Plain;
use crate::census::{Event, count};
use crate::ir::tape::Tape;
use crate::maths::lanes::{Real, all_finite};
use crate::runtime::pool::Pool;
use crate::runtime::program::Goal;
use crate::techniques::Techniques;
use crate::transform::simplify::simplify;
use crate::transform::zeros::{Guards, guard};
use affected::Affected;
use at_point::AtPoint;
use big::Big;
use limits::{Question, Ray, Rays};
use nearby::{Nearby, Sizes};
pub use original::Original;

pub struct Careful<T> {
    plain: Plain<T>,
    goal: Goal,
    workspaces: Pool<AtPoint>,
}

impl<T: Real> Careful<T> {
    pub fn new(written: &Tape, goal: Goal) -> Self {
        // Only the passes that change no value run. Of those, `merge` shows that `sin(x) - sin(x)` is always 0.
        let exact = Techniques { fold: false, fuse: false, ..Techniques::ALL };
        let tape = simplify::<T>(guard(written, Guards::All).as_ref().unwrap_or(written), exact);
        Careful { plain: Plain::new(tape), goal, workspaces: Pool::default() }
    }

    /// Fills a row of `values` and of `slopes` for each of `n` points. Neighbours that differ only in their seeds, as
    /// those of a Jacobian do, share most of the work. A point whose values are not finite gets slopes only if they
    /// are wanted `everywhere`.
    pub fn run(&self, n: usize, points: &[T], mut values: &mut [T], mut slopes: &mut [T], everywhere: bool) {
        let (tape, widths) = (self.plain.tape(), self.goal.widths(self.plain.tape()));
        let points: Vec<_> =
            (0..n).map(|i| points[i * widths.point..][..widths.point].split_at(tape.n_inputs())).collect();
        let same = |a: &[T], b: &[T]| a.iter().zip(b).all(|(a, b)| a.to_f64().to_bits() == b.to_f64().to_bits());
        for group in points.chunk_by(|a, b| same(a.0, b.0)) {
            count(Event::AsWritten);
            let seeds: Vec<&[T]> = group.iter().map(|point| point.1).collect();
            let values = values.split_off_mut(..group.len() * widths.values).expect("a row for each point");
            let slopes = slopes.split_off_mut(..group.len() * widths.slopes).expect("a row for each point");
            let (values, slopes) = if self.is_forward() { (slopes, values) } else { (values, slopes) };
            self.plain.with_forward_pass(group[0].0, |all, saved| {
                for (k, value) in values.iter_mut().enumerate() {
                    *value = all[tape.outputs()[k % widths.values] as usize];
                }
                if !everywhere && !all_finite(values) {
                    slopes.fill(T::from_f64(f64::NAN));
                } else if !slopes.is_empty() {
                    self.workspaces.with(AtPoint::default, |work| {
                        work.linearise(tape, all, saved);
                        self.differentiate(work, all, &seeds, slopes);
                    });
                }
            });
        }
    }

    fn is_forward(&self) -> bool {
        self.goal == Goal::Tangents
    }

    /// The value that a sweep starts from with seed `k`, or that it gives slope `k` for.
    fn end(&self, k: usize, of_seed: bool) -> u32 {
        if of_seed == self.is_forward() { k as u32 } else { self.plain.tape().outputs()[k] }
    }

    fn seeded<'a>(&'a self, seeds: &'a [T]) -> impl Iterator<Item = (u32, f64)> + 'a {
        let scalar = matches!(self.goal, Goal::Gradient | Goal::Weighted);
        let seeds = seeds.iter().filter(move |_| !scalar).map(|seed| seed.to_f64()).chain(scalar.then_some(1.0));
        seeds.enumerate().map(|(k, seed)| (self.end(k, true), seed))
    }

    fn differentiate(&self, at: &mut AtPoint, values: &[T], seeds: &[&[T]], slopes: &mut [T]) {
        let (tape, forward, width) = (self.plain.tape(), self.is_forward(), slopes.len() / seeds.len());
        // The slopes that need a limit, where each goes, and the seeds of their rows.
        let (mut questions, mut positions, mut rows, mut affected) = (Vec::new(), Vec::new(), Vec::new(), None);
        for (row, (&seeds, slopes)) in seeds.iter().zip(slopes.chunks_mut(width)).enumerate() {
            at.edges.sweep(self.seeded(seeds), forward);
            let unbounded = forward.then(|| at.edges.unbounded(self.seeded(seeds)));
            for (node, slope) in (0..).map(|k| self.end(k, false)).take(width).zip(&mut *slopes) {
                let tangent = unbounded.as_ref().and_then(|sums| sums.get(node));
                let sum = tangent.map(|tangent| tangent.map_or(f64::NAN, Big::to_f64)).or(at.edges.sum(node));
                *slope = T::from_f64(sum.unwrap_or(0.0));
            }
            if all_finite(slopes) {
                continue;
            }
            let (undefined, n_before) = (at.edges.undefined(forward), questions.len());
            let seeded = seeds.iter().position(|seed| !seed.is_zero()).unwrap_or_default();
            let is_nan = |node: u32| values[node as usize].to_f64().is_nan();
            let seeds_a_nan = self.seeded(seeds).any(|(node, seed)| seed != 0.0 && is_nan(node));
            for (k, node) in (0..width).map(|k| (k, self.end(k, false))) {
                if !slopes[k].to_f64().is_finite() && !undefined[node as usize] {
                    let (input, of_nan) = if forward { (seeded, is_nan(node)) } else { (k, seeds_a_nan) };
                    questions.push(Question { input: input as u32, row: rows.len(), node, of_nan });
                    positions.push(row * width + k);
                }
            }
            if questions.len() > n_before {
                affected.get_or_insert_with(|| Affected::new(tape)).add_poles(tape, at, forward);
                rows.push(seeds);
            }
        }
        let Some(mut affected) = affected else { return };
        affected.spread(tape, at, values);
        let inflow = |row: &[T]| {
            if seeds.len() > 1 {
                at.edges.sweep(self.seeded(row), forward);
            }
            affected.inflow(tape, at, self.seeded(row), forward)
        };
        let rows: &Vec<_> = &rows.into_iter().map(inflow).collect();
        let sizes = Sizes::new(tape, values);
        let follow = |ray: Ray| Nearby::new(tape, values, &at.edges.moves, &affected, &sizes, ray);
        for (position, limit) in positions.into_iter().zip(Rays { follow, rows, forward }.limits(&questions)) {
            slopes[position] = T::from_f64(limit);
        }
    }
}
