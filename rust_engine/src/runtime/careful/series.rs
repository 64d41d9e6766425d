//! A quantity near a point: its two leading terms in the distance ε from the point, and a bound on all the rest.
//!
//! At x = 0 + ε the slope of `sqrt(x)` is `ε^-½ / 2`, and that of the square after it `2 ε^½`. Their product is 1, where
//! floats have only infinity times zero. Whatever cancels past the two terms is unknown, never guessed.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};

use super::big::Big;

/// The size `ε^power / L^per_log`, where L is `-ln ε`. A greater order is a smaller size.
#[derive(Clone, Copy, Debug)]
struct Order {
    power: f64,
    per_log: f64,
}

/// `exp(-1 / ε)` is *flat*: smaller than any power of ε. It stands in as this power.
const FLAT: f64 = 1e7;
/// From here on a power is taken for such a stand-in, or a root of one.
const LEAST_FLAT: f64 = 1e5;
/// An infinite constant stands in as the inverse of this power.
const INFINITE: f64 = 256.0;
/// `ln L` is slower than any power of L, and stands in as this one.
const LOG_OF_LOG: f64 = 1e-3;
/// A power nearer to 0 than this may be a 0 that was rounded in float32, as in `(x**pi) ** (1 / pi)`.
const DOUBTFUL: f64 = 1e-5;

impl Order {
    const STANDARD: Order = Order::of(0.0);
    const LOG: Order = Order { power: 0.0, per_log: -1.0 };
    /// The order of an exact 0, and of anything at all. Both are finite, so that they add.
    const NOTHING: Order = Order::of(1e300);
    const ANYTHING: Order = Order::of(-1e200);

    const fn of(power: f64) -> Order {
        Order { power, per_log: 0.0 }
    }

    fn compare(self, other: Order) -> Ordering {
        let compare = |a: f64, b: f64| if (a - b).abs() < 1e-12 { Ordering::Equal } else { a.total_cmp(&b) };
        compare(self.power, other.power).then(compare(self.per_log, other.per_log))
    }

    fn least(self, other: Order) -> Order {
        if self.compare(other).is_le() { self } else { other }
    }

    fn vanishes(self) -> bool {
        self.compare(Order::STANDARD).is_gt()
    }

    fn is_nothing(self) -> bool {
        self.power >= Order::NOTHING.power
    }

    fn plus(self, other: Order) -> Order {
        if self.is_nothing() || other.is_nothing() {
            return Order::NOTHING;
        }
        Order { power: (self.power + other.power).max(Order::ANYTHING.power), per_log: self.per_log + other.per_log }
    }

    fn times(self, b: f64) -> Order {
        if self.is_nothing() { self } else { Order { power: self.power * b, per_log: self.per_log * b } }
    }
}

#[derive(Clone, Copy, Debug)]
struct Term {
    order: Order,
    factor: Big,
}

const NO_TERM: Term = Term { order: Order::NOTHING, factor: Big::ZERO };

/// What a series depends on. Every result inherits them.
#[derive(Clone, Copy, Debug)]
pub struct Marks {
    /// An operand that left its op's domain, and was mirrored back into it.
    pub mirrored: bool,
    /// A choice of the largest among several things that vanish or grow, as in `x**3 + y`. Along an axis, where all
    /// but one input stand still, another may be the largest.
    pub ranked: bool,
    /// The logarithm of something flat, of which only the sign is known.
    vague: bool,
    /// An infinite constant.
    infinite: bool,
}

impl Marks {
    const NONE: Marks = Marks { mirrored: false, ranked: false, vague: false, infinite: false };

    fn and(self, other: Marks) -> Marks {
        Marks {
            mirrored: self.mirrored || other.mirrored,
            ranked: self.ranked || other.ranked,
            vague: self.vague || other.vague,
            infinite: self.infinite || other.infinite,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Series {
    /// The largest first, and each larger than `rest`. `NO_TERM` fills the end.
    terms: [Term; 2],
    rest: Order,
    pub marks: Marks,
}

impl Series {
    pub const UNKNOWN: Series = Series::within(Order::ANYTHING);
    pub const BOUNDED: Series = Series::within(Order::STANDARD);

    const fn within(rest: Order) -> Series {
        Series { terms: [NO_TERM; 2], rest, marks: Marks::NONE }
    }

    fn term(order: Order, factor: Big) -> Series {
        let term = if factor.is_zero() { NO_TERM } else { Term { order, factor } };
        Series { terms: [term, NO_TERM], rest: Order::NOTHING, marks: Marks::NONE }
    }

    /// `factor * ε^power`
    pub fn power(factor: f64, power: f64) -> Series {
        Series::term(Order::of(power), Big::of(factor))
    }

    /// An infinity holds all round the point, so it outgrows those of poles.
    pub fn of(c: f64) -> Series {
        match c {
            _ if c.is_nan() => Series::UNKNOWN,
            _ if c.is_infinite() => {
                Series { marks: Marks { infinite: true, ..Marks::NONE }, ..Series::power(c.signum(), -INFINITE) }
            }
            _ => Series::power(c, 0.0),
        }
    }

    fn times(self, by: Term) -> Series {
        let terms = self.terms.map(|term| Term { order: term.order.plus(by.order), factor: term.factor * by.factor });
        Series { terms, rest: self.rest.plus(by.order), ..self }
    }

    /// With a further remainder, which may swallow its terms.
    fn cut_off_at(self, order: Order) -> Series {
        let rest = self.rest.least(order);
        let terms = self.terms.map(|term| if term.order.compare(rest).is_lt() { term } else { NO_TERM });
        Series { terms, rest, ..self }
    }

    fn order(self) -> Order {
        self.terms[0].order.least(self.rest)
    }

    /// Whether it is vague, but so flat that this does not matter in a sum.
    fn is_lost_beside(self, other: Series) -> bool {
        self.marks.vague
            && other.order().power < LEAST_FLAT
            && (LEAST_FLAT..Order::NOTHING.power).contains(&self.order().power)
    }

    /// Whether it is larger or smaller than any power.
    pub fn is_flat(self) -> bool {
        self.is_negative().is_some() && self.order().power.abs() >= LEAST_FLAT
    }

    /// Whether it is the logarithm of something flat that no infinite constant made so.
    pub fn is_log_of_flat(self) -> bool {
        self.marks.vague && !self.marks.infinite && self.is_negative().is_some()
    }

    /// Whether it comes of an infinite constant, and is at least as large.
    pub fn is_infinite_constant(self) -> bool {
        self.marks.infinite && !self.marks.vague && self.is_negative().is_some() && self.order().power <= -INFINITE
    }

    /// The sign of its leading term, if it has one.
    pub fn is_negative(self) -> Option<bool> {
        (!self.terms[0].factor.is_zero()).then_some(self.terms[0].factor.is_negative())
    }

    /// Whether it is exactly the same all round the point. `x + |x|` is not, though mirrored it may look so.
    pub fn is_constant(self) -> bool {
        !(self.marks.mirrored || self.marks.vague) && self.standard().is_some() && self.deviation().order().is_nothing()
    }

    /// Its *standard part*, which is what it tends to, if that is known and finite.
    pub fn standard(self) -> Option<Big> {
        match self.terms[0].order.compare(Order::STANDARD) {
            Ordering::Equal => Some(self.terms[0].factor),
            _ => self.order().vanishes().then_some(Big::ZERO),
        }
    }

    /// Itself less its `standard` part.
    pub fn deviation(self) -> Series {
        let standard = self.terms[0].order.compare(Order::STANDARD).is_eq();
        if standard { Series { terms: [self.terms[1], NO_TERM], ..self } } else { self }
    }

    /// What it tends to, be that infinite, or NaN if it is not known.
    pub fn limit(self) -> f64 {
        let doubtful = |term: &Term| (1e-12..DOUBTFUL).contains(&term.order.power.abs());
        match (self.standard(), self.is_negative()) {
            _ if self.terms.iter().any(doubtful) || self.marks.vague && self.order().power < LEAST_FLAT => f64::NAN,
            (Some(standard), _) => standard.to_f64(),
            (None, Some(negative)) => f64::INFINITY * if negative { -1.0 } else { 1.0 },
            (None, None) => f64::NAN,
        }
    }

    /// Itself, as a result that depends on `source`.
    pub fn like(self, source: Series) -> Series {
        Series { marks: source.marks, ..self }
    }

    pub fn ranked_if(self, ranked: bool) -> Series {
        Series { marks: self.marks.and(Marks { ranked, ..Marks::NONE }), ..self }
    }

    pub fn is_one_term(self) -> bool {
        self.terms[1].order.is_nothing() && self.rest.is_nothing()
    }

    /// Itself if it is on that side of 0, and otherwise its mirror image, which is marked.
    pub fn on_side(self, negative: bool) -> Series {
        if self.is_negative() == Some(!negative) {
            Series { marks: Marks { mirrored: true, ..self.marks }, ..-self }
        } else {
            self
        }
    }

    /// The leading term, and the `u` for which the series is that times `1 + u`.
    fn factored(self) -> Option<(Term, Series)> {
        let lead = Some(self.terms[0]).filter(|lead| !lead.factor.is_zero())?;
        let others = Series { terms: [self.terms[1], NO_TERM], ..self };
        Some((lead, others * Series::term(lead.order.times(-1.0), lead.factor.powf(-1.0)?)))
    }

    /// `c[0] + c[1] d + c[2] d² + ...`, for a `d` that vanishes.
    fn polynomial(d: Series, c: [f64; 3]) -> Series {
        if c[0] != 0.0 && c[1] != 0.0 {
            return Series::of(c[0]) + (d * Series::of(c[1])).cut_off_at(d.order().times(2.0));
        }
        Series::of(c[0]) + (d * Series::of(c[1]) + d * d * Series::of(c[2])).cut_off_at(d.order().times(3.0))
    }

    /// A smooth function of a bounded series. `f` gives the function's value and first two derivatives at a float.
    pub fn smooth(self, f: impl Fn(f64) -> [f64; 3]) -> Series {
        let Some(standard) = self.standard() else { return Series::UNKNOWN };
        let tiny = standard.to_f64().abs() < 1e-150;
        let [y, slope, curve] = f(if tiny { 0.0 } else { standard.to_f64() });
        // A float cannot hold what a tiny standard part adds, so that goes in by itself.
        let s = Series::term(Order::STANDARD, if tiny { standard } else { Big::ZERO });
        let shift = s * (Series::of(slope) + Series::of(curve) * (Series::of(0.5) * s + self.deviation()));
        (Series::polynomial(self.deviation(), [y, slope, curve / 2.0]) + shift).like(self)
    }

    pub fn powf(self, b: f64) -> Series {
        match self.factored() {
            _ if b == 0.0 => Series::of(1.0),
            Some((lead, u)) => lead.factor.powf(b).map_or(Series::UNKNOWN, |factor| {
                Series::term(lead.order.times(b), factor).like(self)
                    * Series::polynomial(u, [1.0, b, b * (b - 1.0) / 2.0])
            }),
            None if b > 0.0 && self.rest.vanishes() => Series { rest: self.rest.times(b), ..self },
            None => Series::UNKNOWN,
        }
    }

    pub fn recip(self) -> Series {
        self.powf(-1.0)
    }

    pub fn ln(self) -> Series {
        let real = |(lead, _): &(Term, Series)| !lead.factor.is_negative();
        let Some((Term { order, factor }, u)) = self.factored().filter(real) else { return Series::UNKNOWN };
        if order.power.abs() >= LEAST_FLAT {
            let marks = Marks { vague: true, ..self.marks };
            return Series { marks, ..Series::power(-order.power.signum(), -order.power.abs() / FLAT) };
        }
        let log_of_log = Series::term(Order::LOG.times(LOG_OF_LOG), Big::of(-order.per_log));
        let rest = log_of_log + Series::polynomial(u, [factor.ln(), 1.0, -0.5]);
        (Series::term(Order::LOG, Big::of(-order.power)) + rest).like(self)
    }

    pub fn exp(self) -> Series {
        let Term { order, factor } = self.terms[0];
        let flat = |steepness: f64| {
            let power = FLAT * steepness.clamp(1.0, 1e100) * if factor.is_negative() { 1.0 } else { -1.0 };
            Series::power(1.0, power).like(self)
        };
        match (order.compare(Order::LOG), self.standard()) {
            _ if self.is_infinite_constant() && factor.is_negative() => Series::of(0.0).like(self),
            (Ordering::Less, _) => flat(-order.power),
            (Ordering::Equal, _) if factor.to_f64().abs() < 1e100 => {
                Series::power(1.0, -factor.to_f64()).like(self)
                    * Series { terms: [self.terms[1], NO_TERM], ..self }.exp()
            }
            (_, Some(standard)) if standard.to_f64().abs() > 1e15 => flat(standard.ln()),
            (_, Some(standard)) => {
                let growth = Series::polynomial(self.deviation(), [1.0, 1.0, 0.5]);
                Series::term(Order::STANDARD, Big::exp(standard.to_f64())).like(self) * growth
            }
            _ => Series::UNKNOWN,
        }
    }
}

impl From<f64> for Series {
    fn from(c: f64) -> Series {
        Series::of(c)
    }
}

impl Add for Series {
    type Output = Series;
    fn add(self, other: Series) -> Series {
        if let Some((small, large)) = [(self, other), (other, self)].into_iter().find(|&(a, b)| a.is_lost_beside(b)) {
            let marks = large.marks.and(Marks { vague: false, ..small.marks });
            return Series { marks, ..large.cut_off_at(Order::of(LEAST_FLAT)) };
        }
        let (rest, marks) = (self.rest.least(other.rest), self.marks.and(other.marks));
        let (mut sum, mut i, mut j, mut n) = (Series { marks, ..Series::within(rest) }, 0, 0, 0);
        loop {
            let (a, b) = (self.terms.get(i).unwrap_or(&NO_TERM), other.terms.get(j).unwrap_or(&NO_TERM));
            let first = a.order.compare(b.order);
            let term = match first {
                Ordering::Less => *a,
                Ordering::Greater => *b,
                Ordering::Equal => Term { factor: a.factor + b.factor, ..*a },
            };
            (i, j) = (i + usize::from(first.is_le()), j + usize::from(first.is_ge()));
            match sum.terms.get_mut(n) {
                _ if term.order.compare(rest).is_ge() => return sum,
                _ if first.is_eq() && term.factor.vanishes_beside(a.factor) => {}
                Some(place) => (*place, n) = (term, n + 1),
                None => return Series { rest: term.order, ..sum },
            }
        }
    }
}

/// An exact 0 holds all round the point, so its product with anything is 0.
impl Mul for Series {
    type Output = Series;
    fn mul(self, other: Series) -> Series {
        let ([a, b], marks) = (other.terms, self.marks.and(other.marks));
        let product = Series { marks, ..self.times(a) };
        if b.order.is_nothing() && other.rest.is_nothing() {
            return product;
        }
        let rest = other.rest.plus(self.order());
        product + self.times(b).cut_off_at(rest)
    }
}

impl Neg for Series {
    type Output = Series;
    fn neg(self) -> Series {
        Series { terms: self.terms.map(|term| Term { factor: term.factor * Big::of(-1.0), ..term }), ..self }
    }
}

impl Sub for Series {
    type Output = Series;
    fn sub(self, other: Series) -> Series {
        self + -other
    }
}
