//! What type a traced value would have untraced. A graph holds only floats, which numpy's booleans and integers are
//! not: two booleans add up to a boolean, and integers wrap round.

use super::operands::Operand;
use crate::ir::op::Op;

/// Whether a value is a float, a boolean or an integer, and which integer.
#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Real,
    Truth,
    /// A constant integer, such as Python's, which takes the type of the integer that it meets.
    Weak,
    Whole {
        bits: u8,
        signed: bool,
    },
}

pub const INT64: Sort = Sort::Whole { bits: 64, signed: true };

impl Sort {
    /// From the kind and the item size of a numpy dtype.
    pub fn named(kind: char, bytes: u8) -> Sort {
        match kind {
            'b' => Sort::Truth,
            'i' | 'u' => Sort::Whole { bits: 8 * bytes.clamp(1, 8), signed: kind == 'i' },
            _ => Sort::Real,
        }
    }

    pub fn letter(self) -> char {
        match self {
            Sort::Real => 'f',
            Sort::Truth => 'b',
            Sort::Whole { signed: false, .. } => 'u',
            Sort::Whole { .. } | Sort::Weak => 'i',
        }
    }

    /// The least and the most that an integer of this sort can be.
    pub fn range(self) -> Option<(f64, f64)> {
        let Sort::Whole { bits, signed } = self else { return None };
        let top = 2f64.powi(i32::from(bits) - i32::from(signed));
        Some((if signed { -top } else { 0.0 }, top - 1.0))
    }

    /// The rounding of a function such as `log` of it, which numpy takes in the narrowest float that fits.
    pub fn epsilon(self) -> f64 {
        match self {
            Sort::Truth | Sort::Whole { bits: 8, .. } => 1.0 / 1024.0,
            Sort::Whole { bits: 16, .. } => f32::EPSILON.into(),
            _ => f64::EPSILON,
        }
    }

    /// The sort that numpy promotes the two to.
    pub fn join(self, other: Sort) -> Sort {
        match (self, other) {
            (Sort::Real, _) | (_, Sort::Real) => Sort::Real,
            (Sort::Whole { bits: a, signed }, Sort::Whole { bits: b, signed: also }) => {
                if signed == also {
                    Sort::Whole { bits: a.max(b), signed }
                } else {
                    INT64
                }
            }
            (Sort::Whole { .. }, _) | (Sort::Weak, _) if !matches!(other, Sort::Whole { .. }) => self,
            _ => other,
        }
    }

    /// The sort of an op's result.
    pub fn of(op: Op, operands: impl Iterator<Item = Sort>) -> Sort {
        let joined = operands.skip(usize::from(op == Op::Where)).fold(Sort::Truth, Sort::join);
        match (op, joined) {
            (Op::Lt | Op::Le, _) => Sort::Truth,
            _ if !keeps_integers(op) => Sort::Real,
            (Op::Add | Op::Sub | Op::Neg | Op::Pow | Op::Sum | Op::Dot, Sort::Truth) | (_, Sort::Weak) => INT64,
            (Op::Sum, Sort::Whole { signed, .. }) => Sort::Whole { bits: 64, signed },
            _ => joined,
        }
    }
}

/// The op whose sorts an opcode has. One that only the table knows takes everything as floats, as `exp` does.
pub fn model(opcode: u8) -> Op {
    Op::from_code(opcode).unwrap_or(Op::Exp)
}

/// Whether numpy does the op on integers as integers.
pub fn keeps_integers(op: Op) -> bool {
    op.is_polynomial()
        || op.selects()
        || matches!(op, Op::Pow | Op::Abs | Op::Floor | Op::StopGradient | Op::Lt | Op::Le)
}

/// Whether the op's result is a `Kind::FLOAT` as soon as one operand is.
#[inline]
pub fn keeps_floats(opcode: u8) -> bool {
    ![Op::Lt as u8, Op::Le as u8, Op::Where as u8].contains(&opcode)
}

/// Whether it adds two booleans. To numpy that is "or", and to Python a count.
#[inline]
pub fn adds_conditions(opcode: u8, operands: &[Operand]) -> bool {
    opcode == Op::Add as u8 && operands.iter().all(|operand| operand.kind.sort == Sort::Truth)
}

/// The op that numpy means, on these operands.
pub fn as_in_numpy(opcode: u8, operands: &[Operand]) -> u8 {
    if adds_conditions(opcode, operands) { Op::Maximum as u8 } else { opcode }
}

/// What is known of a value beside its sort.
#[derive(Clone, Copy)]
pub enum Mark {
    /// It does not depend on the differentiated argument.
    Fixed,
    /// It is an element of the data, whose sort the next call may change.
    Given,
    /// It is a number of Python's and not of numpy's.
    Python,
    /// It is an integer that can only be 0 or 1.
    Binary,
    /// It is `Given` as a float32, or is `Fixed` and comes from one that is.
    Single,
}

/// A sort and its marks: all that the tracer knows of a value.
#[derive(Clone, Copy, PartialEq)]
#[repr(align(4))]
pub struct Kind {
    pub sort: Sort,
    /// A bit for each `Mark`.
    marks: u8,
}

impl Kind {
    /// The kind of nearly every traced value, and of no constant.
    pub const FLOAT: Kind = Kind::of(Sort::Real);

    pub const fn of(sort: Sort) -> Kind {
        Kind { sort, marks: 0 }
    }

    pub const fn constant(sort: Sort, python: bool) -> Kind {
        Kind::of(sort).with(Mark::Fixed, true).with(Mark::Python, python)
    }

    pub const fn is(self, mark: Mark) -> bool {
        self.marks >> mark as u8 & 1 == 1
    }

    pub const fn with(self, mark: Mark, holds: bool) -> Kind {
        Kind { marks: self.marks & !(1 << mark as u8) | (holds as u8) << mark as u8, ..self }
    }
}
