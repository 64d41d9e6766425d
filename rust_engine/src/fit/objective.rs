//! A function of the inputs alone, in float64: the programs of `rust-tuned`, with their data.

use std::sync::Arc;

use crate::maths::lanes::{Real, all_finite};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Goal, Program, Rows, Table};
use crate::runtime::threads::Crew;
use crate::runtime::tuned::{Care, Tuned};

/// Rows whose work adds up to less than this take no longer than it does to start a thread.
const WORTH_THREADS: usize = 1 << 20;

pub trait Objective: Send + Sync {
    fn n_values(&self) -> usize;

    /// So many points take about as long as one.
    fn lanes(&self) -> usize {
        1
    }

    /// Fills a row of `values` and of `slopes` for each point, laid out as in a `Fit`.
    fn evaluate(&self, crew: Crew, care: Care, points: &[f64], values: &mut [f64], slopes: &mut [f64]);
}

/// Which programs give an objective's values and slopes, and how.
pub enum Form<T> {
    /// The output of a `Gradient` program, by its code for one point or in the lanes of a batch.
    Alone(Arc<Tuned<T>>),
    InLanes(Arc<Tuned<T>>),
    /// The sum of a `Weighted` program over the rows. The last part of the data is their weights.
    Sum(Arc<Tuned<T>>),
    /// The outputs of a `Gradient` or `Pullback` program at every row.
    EachRow(Arc<Tuned<T>>),
    /// The outputs of a `Pullback` program.
    Backward(Arc<Tuned<T>>),
    /// The outputs of a `Values` program, with the slopes of a `Tangents` one.
    Forward(Arc<Tuned<T>>, Arc<Tuned<T>>),
}

/// Fills the values and the slopes at one point.
type AtPoint<'a, T> = dyn Fn(&[T], &mut [f64], &mut [f64]) + 'a;

/// Programs with their data, as an `Objective`.
pub struct Native<T> {
    form: Form<T>,
    n_inputs: usize,
    n_rows: usize,
    /// A copy of each part of the data, its width, and whether it has rows.
    data: Vec<(Vec<T>, usize, bool)>,
    /// For the points in the dtype, and their values and slopes.
    workspaces: Pool<[Vec<T>; 3]>,
}

impl<T: Real> Native<T> {
    /// `None` unless the programs have the form's goals, and take such inputs and these data.
    pub fn new(form: Form<T>, n_inputs: usize, data: &Table<T>) -> Option<Self> {
        let given = n_inputs + data.parts.iter().map(|part| part.width).sum::<usize>();
        let takes = |program: &Tuned<T>, goal: Goal, seeds: usize| {
            let widths = program.widths();
            program.goal() == goal
                && widths.point == given + seeds
                && (widths.slopes == n_inputs || widths.slopes == 0 && goal.in_back_ends() == Goal::Values)
        };
        let pulls_back = |program: &Tuned<T>| takes(program, Goal::Pullback, program.widths().values);
        let has_rows = data.varies.contains(&true);
        let fits = match &form {
            Form::Alone(program) | Form::InLanes(program) => !has_rows && takes(program, Goal::Gradient, 0),
            Form::Sum(program) => takes(program, Goal::Weighted, 0),
            Form::EachRow(program) => takes(program, Goal::Gradient, 0) || pulls_back(program),
            Form::Backward(program) => !has_rows && pulls_back(program),
            Form::Forward(values, tangents) => {
                let alike = values.widths().values == tangents.widths().values;
                !has_rows && alike && takes(values, Goal::Values, 0) && takes(tangents, Goal::Tangents, n_inputs)
            }
        };
        let parts =
            data.parts.iter().zip(&data.varies).map(|(part, &varies)| (part.numbers.to_vec(), part.width, varies));
        fits.then(|| Native { form, n_inputs, n_rows: data.n, data: parts.collect(), workspaces: Pool::default() })
    }

    /// The inputs, the data, and the seeds if any.
    fn parts<'a>(&'a self, x: &'a [T], seeds: Option<Rows<'a, T>>) -> Vec<Rows<'a, T>> {
        let data = self.data.iter().map(|(numbers, width, _)| Rows { numbers, width: *width });
        [Rows { numbers: x, width: self.n_inputs }].into_iter().chain(data).chain(seeds).collect()
    }

    fn table<'a>(&'a self, x: &'a [T], seeds: Option<Rows<'a, T>>) -> Table<'a, T> {
        let varies = [false].into_iter().chain(self.data.iter().map(|part| part.2)).chain(seeds.map(|_| false));
        Table { n: self.n_rows, parts: self.parts(x, seeds), varies: varies.collect() }
    }

    fn for_rows<'a>(&self, crew: Crew<'a>, program: &Tuned<T>) -> Crew<'a> {
        if crew.threads > 1 && self.n_rows * program.work() < WORTH_THREADS { crew.alone() } else { crew }
    }

    /// Each output of a row is a pass over all the rows.
    fn each_row(&self, program: &Tuned<T>, crew: Crew, care: Care, x: &[T], values: &mut [f64], slopes: &mut [f64]) {
        let (k, m) = (program.widths().values, values.len());
        let (mut ys, mut gs) = (zeros(m), zeros(self.n_rows * self.n_inputs));
        for output in 0..k {
            let seeds: Vec<T> = (0..k).map(|j| T::from_f64(f64::from(j == output))).collect();
            let table = self.table(x, program.goal().has_seeds().then(|| Rows::one(&seeds)));
            program.run_table(self.for_rows(crew, program), care, &table, &mut ys, &mut gs);
            transpose(&gs, m, slopes, |row| row * k + output);
        }
        widen(&ys, values);
    }

    /// The tangents of several points share a batch. One whose values are not finite gets none.
    fn forward(
        &self,
        [program, tangents]: [&Tuned<T>; 2],
        care: Care,
        x: &[T],
        values: &mut [f64],
        slopes: &mut [f64],
    ) {
        let (m, p) = (self.n_values(), self.n_inputs);
        let (mut ys, mut defined, mut points) = (zeros(m), Vec::new(), Vec::new());
        for (k, values) in values.chunks_mut(m).enumerate() {
            program.run_one_with(care, &self.parts(&x[k * p..][..p], None), &mut ys, &mut []);
            widen(&ys, values);
            if all_finite(&ys) {
                defined.push(k);
                points.extend(x[k * p..][..p].repeat(p));
            }
        }
        let (seeds, mut columns) = (identity(p).repeat(defined.len()), zeros(defined.len() * p * m));
        slopes.fill(f64::NAN);
        if !columns.is_empty() {
            let parts = self.parts(&points, Some(Rows { numbers: &seeds, width: p }));
            tangents.run_with(care, defined.len() * p, &parts, &mut columns, &mut []);
            defined.iter().zip(columns.chunks(p * m)).for_each(|(k, columns)| widen(columns, &mut slopes[k * p * m..]));
        }
    }
}

impl<T: Real> Objective for Native<T> {
    fn n_values(&self) -> usize {
        match &self.form {
            Form::Alone(_) | Form::InLanes(_) | Form::Sum(_) => 1,
            Form::EachRow(program) => self.n_rows * program.widths().values,
            Form::Backward(program) | Form::Forward(program, _) => program.widths().values,
        }
    }

    fn lanes(&self) -> usize {
        match &self.form {
            Form::InLanes(program) => program.lanes(),
            Form::Forward(_, tangents) => (tangents.lanes() / self.n_inputs.max(1)).max(1),
            _ => 1,
        }
    }

    fn evaluate(&self, crew: Crew, care: Care, points: &[f64], values: &mut [f64], slopes: &mut [f64]) {
        let (m, p) = (self.n_values(), self.n_inputs);
        self.workspaces.with(Default::default, |[x, ys, gs]| {
            x.clear();
            x.extend(points.iter().map(|&x| T::from_f64(x)));
            let (n, x) = (values.len() / m, &x[..]);
            let mut each = |run: &AtPoint<T>| {
                (0..n).for_each(|k| run(&x[k * p..][..p], &mut values[k * m..][..m], &mut slopes[k * m * p..][..m * p]))
            };
            match &self.form {
                Form::Alone(program) | Form::InLanes(program) => {
                    ys.resize(n, T::default());
                    gs.resize(n * p, T::default());
                    match self.form {
                        Form::Alone(_) if n == 1 => _ = program.run_one_with(care, &self.parts(x, None), ys, gs),
                        _ => _ = program.run_with(care, n, &self.parts(x, None), ys, gs),
                    }
                    widen(ys, values);
                    widen(gs, slopes);
                }
                Form::Sum(program) => each(&|x, value, slopes| {
                    let sums = program.total_of_table(self.for_rows(crew, program), care, &self.table(x, None));
                    value.copy_from_slice(&sums[..1]);
                    slopes.copy_from_slice(&sums[1..]);
                }),
                Form::EachRow(program) => {
                    each(&|x, values, slopes| self.each_row(program, crew, care, x, values, slopes))
                }
                Form::Backward(program) => each(&|x, values, slopes| {
                    let (seeds, mut ys, mut gs) = (identity(m), zeros(m * m), zeros(m * p));
                    let parts = self.parts(x, Some(Rows { numbers: &seeds, width: m }));
                    program.run_with(care, m, &parts, &mut ys, &mut gs);
                    widen(&ys, values);
                    transpose(&gs, m, slopes, |row| row);
                }),
                Form::Forward(program, tangents) => self.forward([program, tangents], care, x, values, slopes),
            }
        })
    }
}

fn zeros<T: Real>(n: usize) -> Vec<T> {
    vec![T::default(); n]
}

fn identity<T: Real>(n: usize) -> Vec<T> {
    let mut matrix = zeros(n * n);
    matrix.iter_mut().step_by(n + 1).for_each(|entry| *entry = T::from_f64(1.0));
    matrix
}

/// Copies as many as both have.
fn widen<T: Real>(numbers: &[T], to: &mut [f64]) {
    to.iter_mut().zip(numbers).for_each(|(to, number)| *to = number.to_f64());
}

/// Puts each row of slopes in its place in columns of height `m`.
fn transpose<T: Real>(rows: &[T], m: usize, columns: &mut [f64], place: impl Fn(usize) -> usize) {
    let width = columns.len() / m;
    for (row, slopes) in rows.chunks(width.max(1)).enumerate() {
        slopes.iter().enumerate().for_each(|(i, slope)| columns[i * m + place(row)] = slope.to_f64());
    }
}
