//! Whether the values that stand for integers stay where a float does so faithfully, for the data of a call.
//!
//! An integer depends on the differentiated argument only through conditions. Those are taken to be either 0 or 1, so
//! the answer holds at every point, and costs no pass over the rest of the graph.

use super::rerun::run;
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};

/// A value that stands for an integer, and the range in which a float does so faithfully.
#[derive(Clone, Copy)]
pub struct Limit {
    pub number: u32,
    pub least: f64,
    pub most: f64,
}

#[derive(Debug, PartialEq)]
pub enum Breach {
    /// At this row of data a value is farthest outside its limits.
    At(usize),
    /// A value may leave its limits, for some outcome of the conditions.
    Possible,
}

/// What is known of a value.
#[derive(Clone, Copy, PartialEq)]
enum Span {
    Exact,
    Between(f64, f64),
    Unknown,
}

/// The leaves that stand for all conditions of the inputs, and for all inputs. The data follow them.
const CONDITION: u32 = 0;
const INPUT: u32 = 1;
const FIRST_DATUM: usize = 2;

/// Bounds on all the data, from the widest. Labels and counts mostly lie within one under which all limits hold.
const USUAL: [(f64, f64); 5] = [(-2e9, 2e9), (-3e4, 3e4), (-127.0, 127.0), (0.0, 255.0), (0.0, 1.0)];

/// The part of a tape that computes some values from the data and conditions, and their limits.
pub struct Ranges {
    tape: Tape,
    /// Those of the data that the tape reads.
    columns: Vec<usize>,
    limits: Vec<Limit>,
    /// Data within these bounds need no pass over the tape.
    safe: Option<(f64, f64)>,
}

impl Ranges {
    /// Limits that hold whatever the data, as that of a count does, are left out.
    pub fn new(whole: &Tape, limits: Vec<Limit>) -> Result<Ranges, String> {
        let all = Ranges::of(whole, limits.clone())?;
        let kept = limits.into_iter().zip(all.holding(Span::Unknown)).filter(|(_, holds)| !holds);
        let ranges = Ranges::of(whole, kept.map(|(limit, _)| limit).collect())?;
        let safe = USUAL.into_iter().find(|&(low, high)| ranges.holding(Span::Between(low, high)).all(|holds| holds));
        Ok(Ranges { safe, ..ranges })
    }

    /// For each limit, whether it is sure to hold for such data.
    fn holding(&self, data: Span) -> impl Iterator<Item = bool> {
        let mut known = self.start(data);
        self.tape.steps().for_each(|step| known.take(step));
        self.limits.iter().map(move |limit| known.excess(limit).is_some_and(|excess| excess <= 0.0))
    }

    fn of(whole: &Tape, mut limits: Vec<Limit>) -> Result<Ranges, String> {
        let first_datum = whole.n_inputs() - whole.n_data();
        let mut varies = vec![false; whole.n_values()];
        varies[..first_datum].fill(true);
        for step in whole.steps() {
            let any = step.args.iter().any(|&arg| varies[arg as usize]);
            varies[step.results()].fill(any);
        }
        let is_condition = |step: &Step| matches!(step.op, Op::Lt | Op::Le) && varies[step.result as usize];

        let mut needed = vec![false; whole.n_values()];
        for limit in &limits {
            *needed.get_mut(limit.number as usize).ok_or("a limit is of no value")? = true;
        }
        for step in whole.steps_reversed() {
            let is_needed = needed[step.results()].contains(&true) && !is_condition(&step);
            needed[step.results()].fill(is_needed);
            step.args.iter().for_each(|&arg| needed[arg as usize] |= is_needed);
        }

        let mut numbers = vec![CONDITION; whole.n_values()];
        numbers[..first_datum].fill(INPUT);
        let kept = (first_datum..whole.n_values()).filter(|&number| needed[number]);
        kept.zip(FIRST_DATUM as u32..).for_each(|(old, new)| numbers[old] = new);
        let (mut opcodes, mut offsets, mut operands) = (Vec::new(), vec![0], Vec::new());
        for step in whole.steps().filter(|step| needed[step.result as usize]) {
            opcodes.push(step.op as u8);
            operands.extend(step.args.iter().map(|&arg| numbers[arg as usize]));
            offsets.push(operands.len() as u32);
        }
        let columns: Vec<usize> = (0..whole.n_data()).filter(|column| needed[first_datum + column]).collect();
        let constants = whole.constants().iter().zip(&needed[whole.n_inputs()..]).filter(|(_, kept)| **kept);
        let constants = constants.map(|(constant, _)| *constant).collect();
        let tape = Tape::new(FIRST_DATUM + columns.len(), constants, &opcodes, offsets, operands, 0)?;
        limits.iter_mut().for_each(|limit| limit.number = numbers[limit.number as usize]);
        Ok(Ranges { tape, columns, limits, safe: None })
    }

    pub fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }

    fn start(&self, data: Span) -> Known {
        let mut values = vec![0.0; self.tape.n_values()];
        values[self.tape.n_inputs()..self.tape.n_leaves()].copy_from_slice(self.tape.constants());
        let mut spans = vec![Span::Exact; values.len()];
        (spans[CONDITION as usize], spans[INPUT as usize]) = (Span::Between(0.0, 1.0), Span::Unknown);
        spans[FIRST_DATUM..self.tape.n_inputs()].fill(data);
        Known { values, spans }
    }

    pub fn breach<'a, T: Copy + Into<f64> + 'a>(&self, rows: impl Iterator<Item = &'a [T]>) -> Option<Breach> {
        let is_safe = |row: &[T]| {
            self.safe.is_some_and(|(low, high)| self.columns.iter().all(|&k| (low..=high).contains(&row[k].into())))
        };
        let (mut known, mut worst, mut farthest) = (None, None, 0.0);
        for (i, row) in rows.enumerate().filter(|(_, row)| !is_safe(row)) {
            let known = known.get_or_insert_with(|| self.start(Span::Exact));
            let data = known.values[FIRST_DATUM..].iter_mut().zip(&self.columns);
            data.for_each(|(value, &column)| *value = row[column].into());
            self.tape.steps().for_each(|step| known.take(step));
            for limit in &self.limits {
                // Nothing bounds a remainder. That is a danger only to a type narrower than int64.
                let excess = known.excess(limit).unwrap_or(limit.least - i64::MIN as f64);
                if excess > 0.0 && known.spans[limit.number as usize] != Span::Exact {
                    return Some(Breach::Possible);
                }
                if excess > farthest {
                    (worst, farthest) = (Some(Breach::At(i)), excess);
                }
            }
        }
        worst
    }
}

/// Interval arithmetic for the ops that keep integers. A number in `values` counts only if its span is exact.
struct Known {
    values: Vec<f64>,
    spans: Vec<Span>,
}

impl Known {
    fn bounds(&self, number: u32) -> Option<(f64, f64)> {
        match self.spans[number as usize] {
            Span::Exact => Some((self.values[number as usize], self.values[number as usize])),
            Span::Between(low, high) => Some((low, high)),
            Span::Unknown => None,
        }
    }

    fn excess(&self, limit: &Limit) -> Option<f64> {
        self.bounds(limit.number).map(|(low, high)| (limit.least - low).max(high - limit.most))
    }

    fn take(&mut self, step: Step) {
        let span = if step.args.iter().all(|&arg| self.spans[arg as usize] == Span::Exact) {
            run(step, &mut self.values);
            Span::Exact
        } else {
            self.result(step).map_or(Span::Unknown, |(low, high)| Span::Between(low, high))
        };
        self.spans[step.results()].fill(span);
    }

    fn result(&self, Step { op, args, .. }: Step) -> Option<(f64, f64)> {
        type Bounds = (f64, f64);
        let (n, arg) = (args.len(), |k: usize| self.bounds(args[k]));
        let plus = |a: Bounds, b: Bounds| (a.0 + b.0, a.1 + b.1);
        let higher = |a: Bounds, b: Bounds| (a.0.max(b.0), a.1.max(b.1));
        let lower = |a: Bounds, b: Bounds| (a.0.min(b.0), a.1.min(b.1));
        let either = |a: Bounds, b: Bounds| (a.0.min(b.0), a.1.max(b.1));
        let minus = |a: Bounds| (-a.1, -a.0);
        let scaled = |a: Bounds, by: f64| either((a.0 * by, a.0 * by), (a.1 * by, a.1 * by));
        let times = |a: Bounds, b: Bounds| either(scaled(a, b.0), scaled(a, b.1));
        let fold = |f: &dyn Fn(Bounds, Bounds) -> Bounds| (1..n).try_fold(arg(0)?, |all, k| Some(f(all, arg(k)?)));
        match op {
            Op::Lt | Op::Le => Some((0.0, 1.0)),
            Op::Add | Op::Sum => fold(&plus),
            Op::Maximum | Op::Amax => fold(&higher),
            Op::Minimum | Op::Amin => fold(&lower),
            Op::Mul => fold(&times),
            Op::Sub => Some(plus(arg(0)?, minus(arg(1)?))),
            Op::Neg => arg(0).map(minus),
            Op::Dot => (0..n / 2).try_fold((0.0, 0.0), |all, k| Some(plus(all, times(arg(k)?, arg(n / 2 + k)?)))),
            Op::Where => Some(either(arg(1)?, arg(2)?)),
            Op::Abs => arg(0).map(|a| higher(higher(a, minus(a)), (0.0, 0.0))),
            Op::Floor => arg(0).map(|a| (a.0.floor(), a.1.floor())),
            Op::StopGradient => arg(0),
            Op::Pow => {
                let (base, exponent) = (arg(0)?, arg(1)?);
                let top = base.1.max(-base.0).powf(exponent.1).max(1.0);
                Some((if base.0 < 0.0 { -top } else { 0.0 }, top))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For the input `x` and the data `a`, an unread one, and `b`. The values 5 to 9 are `exp(x)`, `a - b`,
    /// `exp(x) < 0.5`, that less `b`, and twice that condition.
    fn ranges(number: u32) -> Result<Ranges, String> {
        let opcodes = [Op::Exp, Op::Sub, Op::Lt, Op::Sub, Op::Add].map(|op| op as u8);
        let tape = Tape::new(4, vec![0.5], &opcodes, vec![0, 1, 3, 5, 7, 9], vec![0, 1, 3, 5, 4, 7, 3, 7, 7], 0);
        Ranges::new(&tape?.with(3, vec![6, 8])?, vec![Limit { number, least: 0.0, most: 255.0 }])
    }

    #[test]
    fn the_row_farthest_out_of_range_is_found() {
        let rows = [5.0, -9.0, 3.0, 3.0, 0.0, 4.0, 0.0, 0.0, 7.0, 1.0, 0.0, 3.0];
        assert_eq!(ranges(6).unwrap().breach(rows[..3].chunks(3)), None);
        assert_eq!(ranges(6).unwrap().breach(rows.chunks(3)), Some(Breach::At(2)));
        assert!(ranges(10).is_err());
    }

    #[test]
    fn a_condition_may_go_either_way() {
        let rows = [5.0, 0.0, 0.0, 5.0, 0.0, 1.0];
        assert_eq!(ranges(8).unwrap().breach(rows[..3].chunks(3)), None);
        assert_eq!(ranges(8).unwrap().breach(rows.chunks(3)), Some(Breach::Possible));
        assert!(ranges(9).unwrap().is_empty() && !ranges(8).unwrap().is_empty());
    }
}
