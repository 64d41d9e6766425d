//! A batch or a sum whose points share some numbers. The work on those alone, the *head*, is done once. The *body*
//! then runs on each point, and reads the head's results, the *links*. `transform::hoist` makes the two tapes.
//!
//! The chain rule joins the two sides only where both are smooth, so neither has a careful run. A point at which the
//! body gives a NaN or an infinity runs on the whole tape, and all the points do if the head gives one.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBox;

use super::program::{Goal, Program, Rows, Table, cut, gathered};
use super::tangents::high_lift;
use super::threads::Crew;
use super::tuned::{Care, Tuned};
use crate::census::{Event, count};
use crate::maths::lanes::{Real, all_finite};
use crate::transform::hoist::{Split, split};

/// To repay its own programs and calls, a head must cost at least this much, and the body's cost over `LEAST_SHARE`.
const LEAST_SAVING: usize = 16;
const LEAST_SHARE: usize = 8;
/// The head's Jacobian takes as long as a point for each of its rows. So many are worth it for any batch.
const FEW_LINKS: usize = 32;

/// The width of each part of a point, and whether the points differ in it.
type Layout = Vec<(usize, bool)>;

/// The head and body for each layout so far, in a list that only grows. It has no lock for a forked child to find held.
pub struct Layouts<T>(OnceBox<(Layout, Option<Hoisted<T>>, Layouts<T>)>);

impl<T> Default for Layouts<T> {
    fn default() -> Self {
        Layouts(OnceBox::new())
    }
}

struct Hoisted<T> {
    head: Tuned<T>,
    body: Tuned<T>,
    /// If the inputs are shared and have slopes: the `seeded_head`, and how many seeds it takes.
    back: Option<(Tuned<T>, usize)>,
    /// If each point then gets slopes of its own: the rows and the columns of the head's Jacobian that the body reads.
    entries: Option<(Vec<usize>, Vec<usize>)>,
    /// Whether the body takes the inputs as they are. It also does if the Jacobian would cost more than it saves.
    keeps_inputs: bool,
}

impl<T: Real> Hoisted<T> {
    fn new(whole: &Tuned<T>, layout: &[(usize, bool)], keeps_inputs: bool) -> Option<Self> {
        let (tape, goal, on) = (whole.simplified(), whole.goal(), whole.techniques());
        let widths: Vec<usize> = layout.iter().map(|part| part.0).collect();
        let given = &widths[..layout.len() - usize::from(goal.has_seeds())];
        if given.first() != Some(&(tape.n_inputs() - tape.n_data())) || given.iter().sum::<usize>() != tape.n_inputs() {
            return None;
        }
        let mut varies: Vec<bool> = layout.iter().flat_map(|&(width, varies)| vec![varies; width]).collect();
        varies[..widths[0]].fill(keeps_inputs);
        let pays = |[head, body]: [usize; 2], extra| !on.choose || head >= extra + LEAST_SAVING.max(body / LEAST_SHARE);
        let split @ Split { n_active, costs, .. } = split(tape, &varies, pays)?;
        let has_slopes = !keeps_inputs && goal != Goal::Values;
        let entries = (has_slopes && goal != Goal::Weighted).then(|| split.jacobian_entries());
        let n_entries = entries.as_ref().map_or(0, |(rows, columns)| rows.len() * columns.len());
        if has_slopes && n_active == 0 || n_entries > tape.n_operands() || !pays(costs, n_entries) {
            return Hoisted::new(whole, layout, true);
        }
        let back = has_slopes.then(|| (whole.part(split.seeded_head(), Goal::Gradient), n_active));
        let body = whole.part(if entries.is_some() { split.linearised_body() } else { split.body }, goal);
        Some(Hoisted { head: whole.part(split.head, Goal::Values), body, back, entries, keeps_inputs })
    }

    /// The parts that the head takes, and those that the body takes before the links and after them.
    fn divide<'a>(&self, table: &Table<'a, T>) -> [Vec<Rows<'a, T>>; 3] {
        let [mut shared, mut before, mut after] = <[Vec<_>; 3]>::default();
        let n_given = table.parts.len() - usize::from(self.body.goal().has_seeds());
        for (k, (&part, &varies)) in table.parts.iter().zip(&table.varies).enumerate() {
            match k {
                0 if self.keeps_inputs => before.push(part),
                1.. if varies || k >= n_given => after.push(part),
                _ => shared.push(part),
            }
        }
        [shared, before, after]
    }

    fn links(&self, shared: &[Rows<T>]) -> Option<Vec<T>> {
        let mut links = vec![T::default(); self.head.widths().values];
        self.head.run_one_with(Care::Guards, shared, &mut links, &mut []);
        all_finite(&links).then_some(links)
    }

    /// What the `linearised_body` takes before the data that vary. The seeds are scaled up, so an underflow shows.
    fn linearised(&self, shared: &[Rows<T>], links: Vec<T>) -> Option<Vec<T>> {
        let (Some((back, n_seeds)), Some((rows, columns))) = (&self.back, &self.entries) else { return Some(links) };
        let (n_inputs, lift) = (back.widths().slopes, high_lift::<T>());
        let mut point = [vec![T::default(); n_inputs], links].concat();
        for rows in rows.chunks(FEW_LINKS) {
            let [mut seeds, mut sums, mut slopes] = [*n_seeds, 1, n_inputs].map(|n| vec![T::default(); rows.len() * n]);
            seeds.chunks_mut(*n_seeds).zip(rows).for_each(|(seeds, &row)| seeds[row] = lift);
            let parts = [shared, &[Rows { numbers: &seeds, width: *n_seeds }]].concat();
            back.run_with(Care::Guards, rows.len(), &parts, &mut sums, &mut slopes);
            let underflows = |&slope: &T| !slope.is_zero() && slope.abs() < T::MIN_NORMAL * lift;
            if !all_finite(&sums) || !all_finite(&slopes) || slopes.iter().any(underflows) {
                return None;
            }
            point.extend(slopes.chunks(n_inputs).flat_map(|slopes| columns.iter().map(|&k| slopes[k] / lift)));
        }
        count(Event::Linearised);
        Some(point)
    }

    /// `None` leaves all the points to the whole tape.
    fn run(
        &self,
        whole: &Tuned<T>,
        crew: Crew,
        care: Care,
        table: &Table<T>,
        rows: (&mut [T], &mut [T]),
    ) -> Option<()> {
        if self.entries.as_ref().is_some_and(|(rows, _)| rows.len() > table.n.max(FEW_LINKS)) {
            return None;
        }
        let [shared, before, after] = self.divide(table);
        let links = self.linearised(&shared, self.links(&shared)?)?;
        let parts = [before, vec![Rows::one(&links)], after].concat();
        count(if self.keeps_inputs { Event::OfData } else { Event::OfInputs });
        crew.run(table.n, (self.body.pace(), whole.widths()), rows, |points, values, slopes| {
            let n = points.len();
            if !self.body.run_with(Care::Guards, n, &cut(&parts, points.clone()), values, slopes) {
                count(Event::LeftToWhole);
                whole.mend(care, n, &cut(&table.parts, points), values, slopes);
            }
        });
        Some(())
    }

    /// `None` leaves all the points to the whole tape.
    fn total(&self, whole: &Tuned<T>, crew: Crew, care: Care, table: &Table<T>) -> Option<Vec<f64>> {
        let [shared, before, mut after] = self.divide(table);
        let (links, weights) = (self.links(&shared)?, after.pop()?);
        // The head applies its slopes after the weights, which therefore must make nothing underflow.
        let least = weights.numbers.iter().map(|w| w.to_f64().abs()).filter(|&w| w > 0.0).fold(1.0, f64::min);
        let lift = (-least.log2().floor()).exp2();
        let lifted: Vec<T> = weights.numbers.iter().map(|w| T::from_f64(w.to_f64() * lift)).collect();
        if !all_finite(&lifted) {
            return None;
        }
        let parts = [before, vec![Rows::one(&links)], after, vec![Rows { numbers: &lifted, ..weights }]].concat();

        // The sums of the body, and then those of the points that it leaves to the whole tape.
        let (of_body, of_whole) = (self.body.widths().results(), whole.widths().results());
        let mut sums = total(crew, care, table.n, self.body.block(), [of_body + of_whole, of_body], |points| {
            let (mut sums, left) = self.body.total_with(Care::Guards, points.len(), &cut(&parts, points.clone()));
            if !left.is_empty() {
                count(Event::LeftToWhole);
                let numbers = &gathered(&cut(&table.parts, points), left.iter().copied());
                sums.extend(whole.total_with(care, left.len(), &[Rows { numbers, width: whole.widths().point }]).0);
            }
            sums
        });
        let mut totals = sums.split_off(of_body);
        if care == Care::WhereDefined && !totals[0].is_finite() {
            return Some(totals);
        }
        if let Some((back, _)) = &self.back {
            let seeds: Vec<T> = sums.drain(1..).map(T::from_f64).collect();
            let (mut sum, mut slopes) = ([T::default()], vec![T::default(); of_whole - 1]);
            back.run_one_with(Care::Guards, &[&shared[..], &[Rows::one(&seeds)]].concat(), &mut sum, &mut slopes);
            sums.extend(all_finite(&sum).then_some(slopes)?.into_iter().map(T::to_f64));
            count(Event::Summed);
        }
        totals.iter_mut().zip(&sums).for_each(|(total, sum)| *total += sum / lift);
        all_finite(&sums).then_some(totals)
    }
}

/// `Crew::total` of `width` sums. With `Care::WhereDefined` it gives up once the sum at index `value` is not finite.
fn total(
    crew: Crew,
    care: Care,
    n: usize,
    block: usize,
    [width, value]: [usize; 2],
    total: impl Fn(Range<usize>) -> Vec<f64> + Sync,
) -> Vec<f64> {
    let lost = AtomicBool::new(false);
    crew.total(n, block, width, |points| {
        let sums = if lost.load(Relaxed) { Vec::new() } else { total(points) };
        if care == Care::WhereDefined && sums.get(value).is_some_and(|sum| !sum.is_finite()) {
            lost.store(true, Relaxed);
        }
        sums
    })
}

impl<T: Real> Tuned<T> {
    fn hoisted(&self, table: &Table<T>) -> Option<&Hoisted<T>> {
        if !self.techniques().hoist || self.goal() == Goal::Tangents || table.n == 0 {
            return None;
        }
        let layout = || table.parts.iter().zip(&table.varies).map(|(part, &varies)| (part.width, varies));
        layout().find(|&(width, varies)| width > 0 && !varies)?;
        let mut list = &self.layouts;
        loop {
            let (known, hoisted, rest) = list.0.get_or_init(|| {
                let layout: Layout = layout().collect();
                let hoisted = Hoisted::new(self, &layout, table.varies[0]);
                Box::new((layout, hoisted, Layouts::default()))
            });
            if layout().eq(known.iter().copied()) {
                return hoisted.as_ref();
            }
            list = rest;
        }
    }

    /// Compiles now what `run_table` or `total_of_table` would, but for a point that runs again.
    pub fn prepare(&self, table: &Table<T>) {
        let Some(Hoisted { head, body, back, entries, .. }) = self.hoisted(table) else {
            self.block();
            return;
        };
        head.prepare_one();
        body.block();
        match back {
            Some((back, _)) if entries.is_some() => _ = back.block(),
            Some((back, _)) => back.prepare_one(),
            None => {}
        }
    }

    /// `Program::run` on the crew's threads.
    pub fn run_table(&self, crew: Crew, care: Care, table: &Table<T>, values: &mut [T], slopes: &mut [T]) {
        let hoisted = self.hoisted(table).filter(|_| self.goal() != Goal::Weighted);
        if hoisted.and_then(|hoisted| hoisted.run(self, crew, care, table, (values, slopes))).is_none() {
            crew.run(table.n, (self.pace(), self.widths()), (values, slopes), |points, values, slopes| {
                self.run_with(care, points.len(), &cut(&table.parts, points), values, slopes);
            });
        }
    }

    /// The weighted sums of the values and then of the slopes, on the crew's threads. The goal is `Weighted`.
    pub fn total_of_table(&self, crew: Crew, care: Care, table: &Table<T>) -> Vec<f64> {
        self.hoisted(table).and_then(|hoisted| hoisted.total(self, crew, care, table)).unwrap_or_else(|| {
            total(crew, care, table.n, self.block(), [self.widths().results(), 0], |points| {
                self.total_with(care, points.len(), &cut(&table.parts, points)).0
            })
        })
    }
}
