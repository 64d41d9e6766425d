//! The derivative of one value by another, as a product that is not yet on the tape.

use crate::census::{Event, count};
use crate::ir::builder::{Builder, ONE};
use crate::ir::op::Op;
use crate::transform::pass::{is_moderate, scaled, sum, term};

/// `scale * outer * inner`. Signs and moderate constants collect in the scale, and cost no op until the end.
#[derive(Clone, Copy)]
pub struct Slope {
    scale: f64,
    outer: u32,
    inner: u32,
    /// Whether the product of the two could underflow where that of a longer path does not, as in the slope of a
    /// quotient. Then later factors go to the outer one, and earlier ones to the inner.
    apart: bool,
}

impl Slope {
    pub const ZERO: Slope = Slope::constant(0.0);
    pub const UNIT: Slope = Slope::constant(1.0);

    const fn constant(scale: f64) -> Slope {
        Slope { scale, outer: ONE, inner: ONE, apart: false }
    }

    pub fn of(builder: &Builder, value: u32) -> Slope {
        let (scale, outer) = if builder.as_constant(value) == Some(0.0) { (0.0, ONE) } else { scaled(builder, value) };
        Slope { outer, ..Slope::constant(scale) }
    }

    /// A partial derivative, as the op table has it.
    pub fn of_two(builder: &Builder, outer: u32, inner: u32) -> Slope {
        let (first, second) = (Slope::of(builder, outer), Slope::of(builder, inner));
        let scale = first.scale * second.scale;
        if scale == 0.0 { Slope::ZERO } else { Slope::pair(scale, first.outer, second.outer, true) }
    }

    fn pair(scale: f64, outer: u32, inner: u32, apart: bool) -> Slope {
        let (outer, inner) = if outer == ONE { (inner, ONE) } else { (outer, inner) };
        Slope { scale, outer, inner, apart: apart && inner != ONE }
    }

    pub fn is_zero(self) -> bool {
        self.scale == 0.0
    }

    /// Adds another to it, if they differ only in their scales.
    pub fn absorbs(&mut self, other: Slope) -> bool {
        let alike = (self.outer, self.inner) == (other.outer, other.inner) || other.is_zero();
        if alike {
            count(Event::PathsMerged);
            self.scale += other.scale;
        }
        alike
    }

    /// The slope of a path that takes an `earlier` edge and then this one. Both must come from `total`.
    pub fn after(self, builder: &mut Builder, mut earlier: Slope) -> Slope {
        if self.is_zero() || earlier.is_zero() {
            return Slope::ZERO;
        } else if !is_moderate(self.scale * earlier.scale) {
            count(Event::ScaleApplied);
            let scale = builder.constant(std::mem::replace(&mut earlier.scale, 1.0));
            let first = if earlier.apart { &mut earlier.inner } else { &mut earlier.outer };
            *first = product(builder, *first, scale);
        }
        let (scale, middle) = (self.scale * earlier.scale, product(builder, self.inner, earlier.outer));
        if earlier.apart {
            count(Event::FactorsApart);
            Slope::pair(scale, product(builder, self.outer, middle), earlier.inner, true)
        } else {
            Slope::pair(scale, self.outer, middle, self.apart)
        }
    }

    /// The sum of parallel paths, as one op. It has two factors only if those must stay apart.
    pub fn total(builder: &mut Builder, paths: &[Slope], terms: &mut Vec<[u32; 2]>) -> Slope {
        match *paths {
            [alone] if alone.apart || alone.inner == ONE => return alone,
            _ => {}
        }
        terms.clear();
        let common = paths.iter().all(|path| path.scale == paths[0].scale);
        for &Slope { scale, outer, inner, .. } in paths {
            let weight = builder.constant(if common { 1.0 } else { scale });
            let (first, second) = if inner == ONE { (outer, weight) } else { (outer, product(builder, inner, weight)) };
            terms.extend(either_way(builder, first, second));
        }
        Slope { outer: sum(builder, terms), ..Slope::constant(if common { paths[0].scale } else { 1.0 }) }
    }

    pub fn value(self, builder: &mut Builder) -> u32 {
        let (scale, both) = (builder.constant(self.scale), product(builder, self.outer, self.inner));
        product(builder, both, scale)
    }
}

/// A term whose second factor is the one that selects, if either does. Otherwise the order is fixed, to show repeats.
fn either_way(builder: &mut Builder, a: u32, b: u32) -> Option<[u32; 2]> {
    let rank = |factor| (factor == ONE, builder.made_by(Op::Where, factor).is_some(), factor);
    let swapped = rank(a) > rank(b);
    if swapped { term(builder, b, a, ONE) } else { term(builder, a, b, ONE) }
}

fn product(builder: &mut Builder, a: u32, b: u32) -> u32 {
    match (a, b) {
        (ONE, other) | (other, ONE) => other,
        _ => {
            let term = either_way(builder, a, b);
            sum(builder, term.as_slice())
        }
    }
}
