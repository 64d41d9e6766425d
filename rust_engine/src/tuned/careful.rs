//! A point at which the fast code gave a NaN or an infinity, computed again on the graph as it was written.
//!
//! The plain engine gives the values. `at_point` lists the slopes, and leaves out those of a zero that holds all round
//! the point, such as a branch not taken or a factor that is zero data. That settles most such points.
//!
//! A derivative that is still not finite has met a pole, or left the range of floats. `nearby` then follows the
//! `region` that this affects along a ray from the point, in `series`. The derivative is the limit on which several
//! rays agree, or else NaN.

mod at_point;
mod big;
mod edges;
mod nearby;
mod region;
mod series;
mod sparse;

use super::census::{Event, count};
use super::{Techniques, mix, simplify};
use crate::lane::{Real, all_finite};
use crate::mapping::Goal;
use crate::plain::Plain;
use crate::program::Pool;
use crate::tape::Tape;
use at_point::AtPoint;
use nearby::Nearby;
use region::Region;

pub struct Careful<T> {
    plain: Plain<T>,
    goal: Goal,
    workspaces: Pool<AtPoint>,
}

impl<T: Real> Careful<T> {
    pub fn new(written: &Tape, goal: Goal) -> Self {
        // These two change no value, and `merge` shows that `sin(x) - sin(x)` is a zero that holds.
        let exact = Techniques { fold: false, fuse: false, ..Techniques::ALL };
        Careful { plain: Plain::new(simplify::simplify::<T>(written, exact)), goal, workspaces: Pool::default() }
    }

    /// Fills a row of `values` and of `slopes` for each of `n` points. Neighbours that differ only in their seeds, as
    /// those of a Jacobian do, share most of the work.
    pub fn run(&self, n: usize, points: &[T], mut values: &mut [T], mut slopes: &mut [T]) {
        let (tape, widths) = (self.plain.tape(), self.goal.widths(self.plain.tape()));
        let points: Vec<_> =
            (0..n).map(|i| points[i * widths.point..][..widths.point].split_at(tape.n_inputs())).collect();
        let same = |a: &[T], b: &[T]| a.iter().zip(b).all(|(a, b)| a.to_f64().to_bits() == b.to_f64().to_bits());
        for group in points.chunk_by(|a, b| same(a.0, b.0)) {
            count(Event::AsWritten);
            let seeds: Vec<&[T]> = group.iter().map(|point| point.1).collect();
            let values = values.split_off_mut(..group.len() * widths.values).expect("a row for each point");
            let slopes = slopes.split_off_mut(..group.len() * widths.slopes).expect("a row for each point");
            self.plain.with_forward_pass(group[0].0, |all, saved| {
                for (k, value) in values.iter_mut().enumerate() {
                    *value = all[tape.outputs()[k % widths.values] as usize];
                    if self.goal == Goal::Weighted {
                        *value = (seeds[k][0] * *value).unless(seeds[k][0].is_zero());
                    }
                }
                if !slopes.is_empty() {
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
        let seeds = seeds.iter().map(|seed| seed.to_f64()).chain((self.goal == Goal::Gradient).then_some(1.0));
        seeds.enumerate().map(|(k, seed)| (self.end(k, true), seed))
    }

    fn differentiate(&self, at: &mut AtPoint, values: &[T], seeds: &[&[T]], slopes: &mut [T]) {
        let (tape, forward, width) = (self.plain.tape(), self.is_forward(), slopes.len() / seeds.len());
        let (mut rows, mut region) = (Vec::new(), None);
        for (&seeds, slopes) in seeds.iter().zip(slopes.chunks_mut(width)) {
            at.edges.sweep(self.seeded(seeds), forward);
            for (k, slope) in slopes.iter_mut().enumerate() {
                *slope = T::from_f64(at.edges.sum(self.end(k, false)).unwrap_or(0.0));
            }
            if all_finite(slopes) {
                continue;
            }
            let undefined = at.edges.undefined(forward);
            let has_hope = |&k: &usize| !slopes[k].to_f64().is_finite() && !undefined[self.end(k, false) as usize];
            let open: Vec<usize> = (0..width).filter(has_hope).collect();
            if !open.is_empty() {
                region.get_or_insert_with(|| Region::new(tape)).add_poles(tape, at, forward);
                rows.push(Row { seeds, slopes, open, inflow: Vec::new() });
            }
        }
        let Some(mut region) = region else { return };
        region.spread(tape, at);
        for row in &mut rows {
            if seeds.len() > 1 {
                at.edges.sweep(self.seeded(row.seeds), forward);
            }
            row.inflow = region.inflow(tape, at, self.seeded(row.seeds), forward);
        }
        let mut limits =
            self.limits(&rows, |direction| Nearby::new(tape, values, &at.edges.moves, &region, direction)).into_iter();
        for Row { slopes, open, .. } in rows {
            open.into_iter().zip(&mut limits).for_each(|(k, limit)| slopes[k] = T::from_f64(limit));
        }
    }

    /// The limits of the open slopes, from both sides along two lines through the point.
    fn limits<'a>(&self, rows: &[Row<T>], along: impl Fn(&dyn Fn(u32) -> f64) -> Nearby<'a, T>) -> Vec<f64> {
        let mut rays: Vec<Vec<Limit>> = Vec::new();
        for (power, sign) in [(1, 1.0), (1, -1.0), (-1, 1.0), (-1, -1.0)] {
            // Of any two inputs, each moves faster along one of the lines.
            let rate = |i: u32| 1.0 + (mix(mix(0, i.into()), 0) >> 11) as f64 / (1u64 << 53) as f64;
            let (mut nearby, mut limits) = (along(&|i| sign * rate(i).powi(power)), Vec::new());
            for row in rows {
                nearby.edges.sweep(row.inflow.iter().copied(), self.is_forward());
                let sums = row.open.iter().map(|&k| nearby.edges.sum(self.end(k, false)).unwrap_or(0.0.into()));
                limits.extend(sums.map(|sum| Limit { value: sum.limit(), mirrored: sum.mirrored }));
            }
            if rays.is_empty() && !nearby.directed {
                count(Event::OutOfRange);
                return limits.iter().map(|limit| limit.value).collect();
            }
            rays.push(limits);
        }
        count(Event::AtPole);
        (0..rays[0].len()).map(|k| agreed([0, 1, 2, 3].map(|ray| rays[ray][k]))).collect()
    }
}

/// The slopes for one set of seeds, of which those at `open` need a limit.
struct Row<'a, T> {
    seeds: &'a [T],
    slopes: &'a mut [T],
    open: Vec<usize>,
    /// The seeds for the sweep of series.
    inflow: Vec<(u32, f64)>,
}

#[derive(Clone, Copy)]
struct Limit {
    value: f64,
    /// Whether the ray leaves the function's domain.
    mirrored: bool,
}

/// One limit from those on each side of two lines. A kink takes its middle, and the edge of a domain its inside.
fn agreed(rays: [Limit; 4]) -> f64 {
    let sizes = rays.iter().map(|ray| ray.value.abs()).filter(|size| size.is_finite());
    let tolerance = 1e-12 * sizes.fold(0.0, f64::max);
    let same = |a: f64, b: f64| if a == b || (a - b).abs() <= tolerance { a } else { f64::NAN };
    let line = |a: Limit, b: Limit| match (a.mirrored, b.mirrored) {
        (false, false) => a.value / 2.0 + b.value / 2.0,
        (false, true) => a.value,
        (true, false) => b.value,
        (true, true) => same(a.value, b.value),
    };
    same(line(rays[0], rays[1]), line(rays[2], rays[3]))
}
