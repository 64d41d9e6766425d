//! The slopes of each op a vanishing step away from the point, as series in the step's length.

mod functions;
mod sizes;

use std::cell::Cell;

use super::affected::Affected;
use super::edges::{Edges, top};
use super::limits::{Ray, generic};
use super::node_map::NodeMap;
use super::series::Series;
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::lanes::{Maths, Real};
use functions::{arctan2, bell, cos, curved, erfc, exp_m1, ln_1p, sigmoid, sin};
pub use sizes::Sizes;

pub struct Nearby<'a, T> {
    /// The floats at the point. They take every branch, and say what is exactly 0.
    values: &'a [T],
    /// A value that has no entry here is taken for a constant.
    known: NodeMap<Known>,
    /// `None` while `Sizes::new` is finding them.
    sizes: Option<&'a Sizes>,
    pub edges: Edges<Series>,
    /// Whether a pole or a kink was met, so that another direction might give other limits.
    pub directed: bool,
    /// Whether kinks take their middle, and are not counted in `directed`.
    middles: bool,
    pub took_a_middle: bool,
    /// As in `Ray`, and how many kinks the series were too short to find the side of.
    guess: Option<f64>,
    pub undecided: u32,
    /// Whether each infinite constant stands in with a size of its own.
    unequal: bool,
    /// The least and the greatest number of a value that has stood in as one.
    stand_ins: Cell<(u32, u32)>,
}

#[derive(Clone, Copy)]
struct Known {
    series: Series,
    /// Whether it tends to the value's float. It does not where that has left the dtype's range.
    faithful: bool,
    /// The value's own number, or that of the value which `where` or `maximum` has passed on unchanged.
    source: u32,
}

impl<'a, T: Real> Nearby<'a, T> {
    fn blank(values: &'a [T], moves: Vec<bool>, sizes: Option<&'a Sizes>, unequal: bool) -> Self {
        let (mut known, mut edges) = (NodeMap::default(), Edges::default());
        known.clear(moves.len());
        edges.moves = moves;
        let stand_ins = Cell::new((u32::MAX, 0));
        Nearby {
            values,
            known,
            sizes,
            edges,
            directed: false,
            middles: false,
            took_a_middle: false,
            guess: None,
            undecided: 0,
            unequal,
            stand_ins,
        }
    }

    /// `moves` says which values may change along some ray.
    pub fn new(tape: &Tape, values: &'a [T], moves: &[bool], affected: &Affected, sizes: &'a Sizes, ray: Ray) -> Self {
        let mut nearby = Nearby::blank(values, moves[..tape.n_values()].to_vec(), Some(sizes), ray.unequal);
        (nearby.middles, nearby.guess) = (ray.middles, ray.guess);
        let direction = ray.rate;
        for i in (0..tape.n_inputs() as u32).filter(|&i| moves[i as usize]) {
            nearby.edges.moves[i as usize] = direction(i) != 0.0;
            if !affected.needed[i as usize] || direction(i) == 0.0 {
                continue;
            }
            let Known { series: x, faithful, source } = nearby.known(i);
            let series =
                if faithful { x + Series::power(direction(i), 1.0) } else { x * Series::of(direction(i).abs()) };
            nearby.learn(i, Known { series, faithful, source });
        }
        for step @ Step { args, result, .. } in tape.steps() {
            let results = step.results();
            let (sloped, needed) = (affected.sloped[result as usize], affected.needed[results.clone()].contains(&true));
            if !(sloped || needed) || !moves[result as usize] {
                continue;
            }
            let n_edges = nearby.edges.list.len();
            let moved = args.iter().any(|&arg| nearby.edges.moves(arg));
            if moved && !nearby.takes_middle(step) {
                nearby.step(step);
            }
            for number in results.clone() {
                nearby.edges.moves[number] = moved && !(needed && nearby.of(number as u32).is_constant());
            }
            if !sloped || !nearby.edges.moves[results].contains(&true) {
                nearby.edges.list.truncate(n_edges);
            }
        }
        nearby.directed |= nearby.edges.list.iter().any(|edge| edge.slope.standard().is_none());
        nearby
    }

    /// Whether a limit may depend on which of two infinite constants is the larger, or by how much.
    pub fn met_two_infinities(&self) -> bool {
        let (least, greatest) = self.stand_ins.get();
        least < greatest
    }

    /// The factor of what stands in for a value of which only the sign and the order are known.
    fn unknown_factor(&self, number: u32) -> Series {
        let (least, greatest) = self.stand_ins.get();
        self.stand_ins.set((least.min(number), greatest.max(number)));
        Series::of(if self.unequal { generic(!number) } else { 1.0 })
    }

    /// What stands in for an infinite constant: the value of that number, or its inverse.
    fn infinity(&self, number: u32, negative: bool) -> Series {
        Series::of(if negative { f64::NEG_INFINITY } else { f64::INFINITY }) * self.unknown_factor(number)
    }

    /// The exponential that gives that result. One of an infinite constant outgrows it, by an unknown factor.
    fn exp(&self, a: Series, result: u32) -> Series {
        let outgrows = a.is_infinite_constant() && a.is_negative() == Some(false);
        if outgrows { a.exp() * self.unknown_factor(result) } else { a.exp() }
    }

    fn value(&self, number: u32) -> f64 {
        self.values[number as usize].to_f64()
    }

    fn of(&self, number: u32) -> Series {
        self.known(number).series
    }

    fn known(&self, number: u32) -> Known {
        let value = self.value(number);
        self.known.get(number).or_else(|| self.at_rest(number)).unwrap_or_else(|| Known {
            series: if value.is_infinite() { self.infinity(number, value < 0.0) } else { Series::of(value) },
            faithful: value.is_finite(),
            source: number,
        })
    }

    /// A value that stands still, if it has left the range of floats.
    fn at_rest(&self, number: u32) -> Option<Known> {
        let known @ Known { series, .. } = self.sizes?.0.get(number)?;
        Some(if series.is_flat() { Known { series: series * self.unknown_factor(number), ..known } } else { known })
    }

    fn are_one(&self, a: u32, b: u32) -> bool {
        self.known(a).source == self.known(b).source
    }

    fn learn(&mut self, number: u32, known: Known) {
        self.known.put(number, known, |_, new| new);
    }

    /// The operand of a root or a logarithm. At 0 it may have stepped out of the domain.
    fn positive(&self, number: u32) -> Series {
        if self.value(number) == 0.0 { self.zero(number, false) } else { self.of(number) }
    }

    /// A divisor. At 0 it is on the side of the float's sign, as the quotient's infinity is.
    fn divisor(&self, number: u32) -> Series {
        let value = self.value(number);
        if value == 0.0 { self.zero(number, value.is_sign_negative()) } else { self.of(number) }
    }

    /// A value of 0, on that side of it. An exact one that stands still is the inverse of an infinite constant.
    fn zero(&self, number: u32, negative: bool) -> Series {
        match self.edges.moves(number) && !self.of(number).is_constant() || has_size(self.of(number)) {
            true => self.of(number).on_side(negative),
            false => self.infinity(number, negative).recip(),
        }
    }

    /// 1 or -1 for the side of a kink that `offset` is on. `at_point` is its float.
    fn side(&mut self, at_point: f64, offset: Series) -> Series {
        self.directed |= at_point == 0.0;
        match offset.is_negative() {
            _ if at_point != 0.0 => Series::of(at_point.signum()),
            Some(negative) => Series::of(if negative { -1.0 } else { 1.0 }).like(offset),
            None if offset.is_constant() => Series::of(0.0),
            None => {
                self.undecided += 1;
                let guessed = |factor: f64| Series::of(factor * generic(self.undecided)).like(offset);
                self.guess.map_or(Series::BOUNDED, guessed)
            }
        }
    }

    /// Gives a kink the slopes that it has at the point. Its result moves on as a variable of its own, so that any pole
    /// after it shows.
    fn takes_middle(&mut self, Step { op, args, result }: Step) -> bool {
        let value = self.value(result);
        let tied: Vec<u32> = match op {
            _ if !self.middles => return false,
            Op::Abs if value == 0.0 => args.to_vec(),
            Op::Maximum | Op::Minimum | Op::Amax | Op::Amin => {
                args.iter().copied().filter(|&arg| self.value(arg) == value).collect()
            }
            _ => return false,
        };
        let is_kink = op == Op::Abs || tied.iter().any(|&arg| !self.are_one(arg, tied[0]));
        if !is_kink || !tied.iter().all(|&arg| self.known(arg).faithful) {
            return false;
        }
        let share = if op == Op::Abs { 0.0 } else { 1.0 / tied.len() as f64 };
        tied.iter().for_each(|&arg| self.edges.add(arg, result, Series::of(share)));
        let series = Series::of(value) + Series::power(generic(result), 1.0);
        self.learn(result, Known { series, faithful: true, source: result });
        self.took_a_middle = true;
        true
    }

    fn step(&mut self, step @ Step { op, args, result }: Step) {
        let (first, last, one) = (args[0], args[args.len() - 1], Series::of(1.0));
        let (a, b) = (self.of(first), self.of(last));
        let n_moving = args.iter().filter(|&&arg| self.edges.moves(arg)).count();
        let sloped = |this: &mut Self, y: Series, slopes: &[Series]| {
            args.iter().zip(slopes).for_each(|(&arg, &slope)| this.edges.add(arg, result, slope));
            y
        };
        let y = match op {
            Op::Lt | Op::Le | Op::StopGradient | Op::Floor => return,
            Op::Where => return self.select(args[if self.value(first) == 0.0 { 2 } else { 1 }], result),
            Op::Maximum | Op::Minimum if self.are_one(first, last) => return self.select(first, result),
            Op::Maximum | Op::Minimum => {
                let (x, y) = (self.value(first), self.value(last));
                let side = self.side(if x == y { 0.0 } else { x - y }, a - b);
                let side = if op == Op::Maximum { side } else { -side }.ranked_if(n_moving > 1);
                if x != y {
                    return self.select(if side.is_negative() == Some(true) { last } else { first }, result);
                }
                let shares = [Series::of(0.5) * (one + side), Series::of(0.5) * (one - side)];
                sloped(self, shares[0] * a + shares[1] * b, &shares)
            }
            Op::Amax | Op::Amin => {
                let reaches = |&arg: &u32| self.value(arg) == self.value(result);
                let tied: Vec<u32> = args.iter().copied().filter(reaches).collect();
                match tied[..] {
                    [] => sloped(self, Series::UNKNOWN, &vec![Series::UNKNOWN; args.len()]),
                    [only, ref rest @ ..] if rest.iter().all(|&arg| self.are_one(arg, only)) => {
                        return self.select(only, result);
                    }
                    _ => self.tie(&tied, result, op == Op::Amax),
                }
            }
            Op::Abs => {
                let side = self.side(self.value(first), a);
                sloped(self, side * a, &[side])
            }
            Op::Add => sloped(self, a + b, &[one, one]),
            Op::Sub => sloped(self, a - b, &[one, -one]),
            Op::Neg => sloped(self, -a, &[-one]),
            Op::Sum => args.iter().fold(Series::of(0.0), |sum, &arg| {
                self.edges.add(arg, result, one);
                sum + self.of(arg)
            }),
            Op::Mul | Op::Dot => args.iter().zip(&args[args.len() / 2..]).fold(Series::of(0.0), |sum, (&a, &b)| {
                self.edges.add(a, result, self.of(b));
                self.edges.add(b, result, self.of(a));
                sum + self.of(a) * self.of(b)
            }),
            Op::Div => {
                let r = self.divisor(last).recip();
                sloped(self, a * r, &[r, -(a * r * r)])
            }
            // The power jumps here.
            Op::Pow if !self.value(last).is_finite() && self.value(first).abs() == 1.0 => {
                sloped(self, Series::UNKNOWN, &[Series::UNKNOWN; 2])
            }
            Op::Pow if self.edges.moves(last) && self.value(first) >= 0.0 || self.value(last).is_infinite() => {
                let (a, log) = (self.positive(first), self.positive(first).ln());
                let y = self.exp(b * log, result);
                sloped(self, y, &[b * y * a.recip(), y * log])
            }
            Op::Pow => {
                let at_pole = self.value(first) == 0.0 || self.value(first).is_infinite();
                let power = if at_pole { as_meant(self.values[last as usize]) } else { self.value(last) };
                let a = match (power.fract() == 0.0, power < 0.0) {
                    (false, _) => self.positive(first),
                    (true, true) => self.divisor(first),
                    (true, false) => a,
                };
                sloped(self, a.powf(power), &[b * a.powf(power - 1.0), Series::UNKNOWN])
            }
            Op::Sqrt => {
                let y = self.positive(first).powf(0.5);
                sloped(self, y, &[Series::of(0.5) * y.recip()])
            }
            Op::Log => sloped(self, self.positive(first).ln(), &[self.positive(first).recip()]),
            Op::Log1p if self.value(first) == -1.0 => {
                let sum = (one + a).on_side(false);
                sloped(self, sum.ln(), &[sum.recip()])
            }
            Op::Log1p => sloped(self, ln_1p(a), &[(one + a).recip()]),
            Op::Exp => {
                let y = self.exp(a, result);
                sloped(self, y, &[y])
            }
            Op::Expm1 => {
                let slope = self.exp(a, result);
                sloped(self, if a.is_infinite_constant() { slope - one } else { exp_m1(a) }, &[slope])
            }
            Op::Sin => sloped(self, sin(a), &[cos(a)]),
            Op::Cos => sloped(self, cos(a), &[-sin(a)]),
            // These level out, so the result holds all round the point as the operand does.
            Op::Tanh | Op::Sigmoid if a.is_infinite_constant() => Series::of(self.value(result)),
            Op::Softplus if a.is_infinite_constant() && self.value(first) < 0.0 => Series::of(0.0),
            Op::Tanh => {
                let (m, up, down) = (exp_m1(a + a), sigmoid(a + a), sigmoid(-(a + a)));
                // The first form cancels in the middle, and the second one's later terms do in the tails.
                let y = if self.value(first).abs() > 1.0 { up - down } else { m * (m + Series::of(2.0)).recip() };
                sloped(self, y, &[Series::of(4.0) * (up * down)])
            }
            Op::Sigmoid => sloped(self, sigmoid(a), &[sigmoid(a) * sigmoid(-a)]),
            Op::Softplus if self.value(first) > 0.0 => sloped(self, a + ln_1p((-a).exp()), &[sigmoid(a)]),
            Op::Softplus => sloped(self, ln_1p(a.exp()), &[sigmoid(a)]),
            Op::Erf if self.value(first).abs() < 1.0 => {
                sloped(self, a.smooth(|x| curved(x, Maths::erf(x))), &[bell(a)])
            }
            Op::Erf => sloped(self, one - erfc(a), &[bell(a)]),
            Op::Erfc => sloped(self, erfc(a), &[-bell(a)]),
            Op::Arctan2 => {
                let (r, at_origin) = ((a * a + b * b).recip(), self.value(first) == 0.0 && self.value(last) == 0.0);
                let y = arctan2(a, b, a.is_negative().unwrap_or(self.value(first).is_sign_negative()));
                if at_origin && !has_size(a) && !has_size(b) {
                    // The angle may jump here, so only the order of its slopes is known, and its float is no limit.
                    let [doubt, slope] = [-0.5, 0.5].map(|power| Series::BOUNDED * r.powf(power).ranked_if(true));
                    let y = sloped(self, y + doubt, &[slope; 2]);
                    return self.learn(result, Known { series: y, faithful: false, source: result });
                }
                sloped(self, y, &[b * r, -(a * r)])
            }
            Op::Logsumexp | Op::Softmax => {
                let rises = |from: u32, to: u32| (self.of(to) - self.of(from)).is_negative() == Some(false);
                let top =
                    top(args, |a, b| self.value(a) < self.value(b) || self.value(a) == self.value(b) && rises(a, b));
                let infinite = args.iter().filter(|&&arg| self.edges.moves(arg) && self.value(arg).is_infinite());
                let one = one.ranked_if(infinite.count() > 1);
                let power = |k: usize| if k == top { one } else { (self.of(args[k]) - self.of(args[top])).exp() };
                let powers: Vec<Series> = (0..args.len()).map(power).collect();
                let others = (0..args.len()).filter(|&k| k != top).fold(Series::of(0.0), |sum, k| sum + powers[k]);
                let scale = (one + others).recip();
                let shares: Vec<Series> = powers.into_iter().map(|power| power * scale).collect();
                if op == Op::Softmax {
                    self.edges.softmax(step, top, |k| shares[k]);
                    return (result..).zip(shares).for_each(|(number, y)| self.settle(number, args, y));
                }
                sloped(self, (self.of(args[top]) + ln_1p(others)) * one, &shares)
            }
            _ => unreachable!("{op:?} is decomposed for this run"),
        };
        let singular = self.value(result) == 0.0 || self.value(result).is_infinite();
        let ranked = singular && n_moving > 1 && !matches!(op, Op::Mul | Op::Div) && !y.is_one_term();
        self.settle(result, args, y.ranked_if(ranked));
    }

    /// The largest or the least of values that are equal at the point. Those that stay equal share the slope.
    fn tie(&mut self, tied: &[u32], result: u32, largest: bool) -> Series {
        let ranked = tied.iter().filter(|&&arg| self.edges.moves(arg)).count() > 1;
        let (one, mut node, mut y, mut n_equal) = (Series::of(1.0), tied[0], self.of(tied[0]), 1.0);
        for &arg in &tied[1..] {
            let gap = y - self.of(arg);
            let side = self.side(0.0, if largest { gap } else { -gap });
            let mut share = Series::of(0.5) * (one - side.ranked_if(ranked));
            match side.is_negative() {
                Some(true) => n_equal = 1.0,
                None if gap.is_constant() => (n_equal, share) = (n_equal + 1.0, Series::of(1.0 / (n_equal + 1.0))),
                _ => {}
            }
            let next = self.edges.new_node();
            self.edges.add(node, next, one - share);
            self.edges.add(arg, next, share);
            (node, y) = (next, (one - share) * y + share * self.of(arg));
        }
        self.edges.add(node, result, one);
        y
    }

    fn select(&mut self, from: u32, to: u32) {
        self.edges.add(from, to, Series::of(1.0));
        self.learn(to, self.known(from));
    }

    /// Gives a result its series. If its float is sound the series is made to tend to it, so both have the same zeros.
    fn settle(&mut self, number: u32, args: &[u32], y: Series) {
        let value = self.value(number);
        let faithful = y.standard().is_some_and(|standard| {
            let rounded = T::from_f64(standard.to_f64());
            let in_range = standard.is_zero() || T::MIN_NORMAL <= rounded.abs() && rounded.to_f64().is_finite();
            let near = (rounded.to_f64() - value).abs() <= 1e-5 * value.abs();
            in_range && value.is_finite() && (near || args.iter().all(|&arg| self.known(arg).faithful))
        });
        let series = match faithful {
            true => Series::of(value) + y.deviation(),
            false if value.is_nan() => Series::UNKNOWN,
            false => y,
        };
        self.learn(number, Known { series, faithful, source: number });
    }
}

/// The simple fraction that rounds to this exponent, if there is one: `(x**3) ** (1 / 3)` is `x` in float32 too.
fn as_meant<T: Real>(power: T) -> f64 {
    let mut fractions = (1..=100).map(|n| (power.to_f64() * f64::from(n)).round() / f64::from(n));
    fractions.find(|&fraction| T::from_f64(fraction) == power).unwrap_or(power.to_f64())
}

/// Whether it tends to a number other than 0, in the range of floats or not, or stands in for one past all range.
fn has_size(a: Series) -> bool {
    a.is_flat() || a.standard().is_some_and(|standard| !standard.is_zero())
}
