//! The interpreter of the batch stream, for floats or vectors.

use super::{Code, Head, Kind};
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::{Lanes, Maths};
use crate::maths::rules;

/// How many vectors of sums fit in the registers beside their factors.
const fn most_sums<Part>() -> usize {
    if size_of::<Part>() == 64 || cfg!(target_arch = "aarch64") { 16 } else { 8 }
}

/// Runs the code on slots whose first ones hold the inputs. `Part` is one register, of which `L` has a whole number.
#[inline(always)]
pub fn execute<L: Maths, Part: Lanes<Real = L::Real>>(code: &Code<L::Real>, slots: &mut [L]) {
    const { assert!(size_of::<L>().is_multiple_of(size_of::<Part>())) };
    assert!(slots.len() >= code.frame.end);
    let zero = slots[0].constant(0.0);
    let (slots, constants) = (slots.as_mut_ptr(), code.constants.as_ptr());
    let mut at = code.words.as_ptr();

    // SAFETY: each arm takes exactly the words that `lower` gave that kind, and `Code` promises that their
    // slots and constants exist and that the stream ends. A row of slots is apart from the op's operands.
    unsafe {
        macro_rules! word {
            () => {{
                at = at.add(1);
                *at.sub(1) as usize
            }};
        }
        macro_rules! address {
            () => {
                slots.add(word!())
            };
        }
        macro_rules! slot {
            () => {
                *address!()
            };
        }
        macro_rules! constant {
            () => {
                zero.splat(*constants.add(word!()))
            };
        }
        /// The next `n` words, as a function from 0..n to what their slots hold.
        macro_rules! terms {
            ($n:expr) => {{
                let first = at;
                at = at.add($n);
                move |k: usize| *slots.add(*first.add(k) as usize)
            }};
        }
        macro_rules! row {
            ($n:expr) => {
                std::slice::from_raw_parts_mut(slots.add(word!()), $n)
            };
        }
        /// Arithmetic comes in runs of one kind, so each kind is tested for in turn, and repeats without a dispatch.
        macro_rules! runs {
            ($($kind:ident => $body:expr,)*) => {$(
                while (*at.cast::<Head>()).kind == Kind::$kind {
                    at = at.add(1);
                    $body;
                }
            )*};
        }

        // An assignment evaluates its right side first, so the result's word comes last.
        loop {
            runs! {
                Mul => slot!() = slot!() * slot!(),
                MulAdd => slot!() = slot!().mul_add(slot!(), slot!()),
                Add => slot!() = slot!() + slot!(),
                Sub => slot!() = slot!() - slot!(),
                ScaleAdd => slot!() = slot!().mul_add(constant!(), slot!()),
                Affine => slot!() = slot!().mul_add(constant!(), constant!()),
                Polynomial => {
                    let (mut sum, counts) = (constant!(), [word!(), word!(), word!()]);
                    for _ in 0..counts[0] {
                        sum = sum + slot!();
                    }
                    for _ in 0..counts[1] {
                        sum = slot!().mul_add(constant!(), sum);
                    }
                    for _ in 0..counts[2] {
                        sum = slot!().mul_add(slot!(), sum);
                    }
                    slot!() = sum;
                },
            }
            let Head { kind, op, rows, constant } = *at.cast();
            at = at.add(1);
            match kind {
                Kind::Apply => match_op!(op, OP,
                    unary => {
                        let (a, y, slope) = (address!(), address!(), address!());
                        zero.apart(#[inline(always)] move || (*y, *slope) = rules::unary::<OP, _>(*a));
                    },
                    binary => if const { matches!(Op::of(OP), Op::Pow | Op::Arctan2) } {
                        let (a, b, y) = (address!(), address!(), address!());
                        zero.apart(#[inline(always)] move || *y = rules::binary::<OP, _>(*a, *b));
                    } else {
                        slot!() = rules::binary::<OP, _>(slot!(), slot!());
                    },
                    Op::Where => {
                        let (condition, then, otherwise) = (slot!(), slot!(), slot!());
                        slot!() = L::select(condition.is_zero(), otherwise, then);
                    },
                    Op::Logsumexp | Op::Amax | Op::Amin => {
                        let n = word!();
                        let (terms, slopes, y) = (terms!(n), row!(n), address!());
                        zero.apart(#[inline(always)] move || *y = rules::reduction(op, terms, slopes));
                    },
                    Op::Softmax => {
                        let n = word!();
                        let (terms, ys) = (terms!(n), row!(n));
                        zero.apart(#[inline(always)] move || rules::softmax(terms, ys));
                    },
                    _ => std::hint::unreachable_unchecked(),
                ),
                Kind::Tile => {
                    let (rows, columns, n) = (usize::from(rows), word!(), word!());
                    let (constants, first) = (if constant { constants.add(word!()) } else { constants }, at);
                    at = at.add(n * (if constant { 0 } else { rows } + columns) + rows * columns);
                    macro_rules! shapes {
                        ($($rows:literal $columns:literal $constant:literal,)*) => {
                            match (rows, columns, constant) {
                                $(($rows, $columns, $constant) => zero.apart(
                                    #[inline(always)]
                                    move || tile::<L, Part, $rows, $columns, $constant>(first, n, slots, constants),
                                ),)*
                                _ => std::hint::unreachable_unchecked(),
                            }
                        };
                    }
                    shapes! {
                        4 2 false, 4 1 false, 2 2 false,
                        4 2 true, 2 4 true, 4 1 true, 2 2 true, 1 4 true,
                    }
                }
                Kind::Splat => slot!() = constant!(),
                Kind::Pullback if op == Op::Softmax => {
                    let n = usize::from(rows);
                    let (operand, first) = (terms!(2 * n), at);
                    at = at.add(n);
                    zero.apart(
                        #[inline(always)]
                        move || {
                            for (k, share) in rules::softmax_shares(n, operand).into_iter().take(n).enumerate() {
                                *slots.add(*first.add(k) as usize) = share;
                            }
                        },
                    );
                }
                Kind::Pullback => {
                    let first = at;
                    at = at.add(6);
                    let address = move |k: usize| slots.add(*first.add(k) as usize);
                    match_op!(op, OP,
                        unary => std::hint::unreachable_unchecked(),
                        binary => zero.apart(#[inline(always)] move || {
                            (*address(4), *address(5)) = rules::pullback::<OP, _>(*address(0), *address(1), *address(2), *address(3))
                        }),
                        _ => std::hint::unreachable_unchecked(),
                    )
                }
                Kind::Stop => return,
                Kind::Add | Kind::Sub | Kind::Mul | Kind::MulAdd | Kind::ScaleAdd | Kind::Affine | Kind::Polynomial => {
                    at = at.sub(1)
                }
            }
        }
    }
}

/// # Safety
/// `words` are those of a `Kind::Tile` from its terms on, and a slot is a whole number of `P`.
#[inline(always)]
unsafe fn tile<L, P: Lanes, const ROWS: usize, const COLUMNS: usize, const CONSTANT: bool>(
    words: *const u32,
    n: usize,
    slots: *mut L,
    constants: *const P::Real,
) {
    // A small tile takes several parts of each slot at once.
    const MOST: usize = 4;
    let parts = size_of::<L>() / size_of::<P>();
    let step = (most_sums::<P>() / (ROWS * COLUMNS)).clamp(1, MOST.min(parts));
    for first in (0..parts).step_by(step) {
        // SAFETY: the caller promises that the words and their slots exist.
        // A result may have a factor's slot, but each part is read before it is written.
        unsafe {
            let address = |word: *const u32| slots.add(*word as usize).cast::<P>().add(first);
            let minus_zero = (*slots.cast::<P>()).constant(-0.0);
            let (mut sums, mut at, mut constants) = ([[[minus_zero; MOST]; COLUMNS]; ROWS], words, constants);
            for _ in 0..n {
                let columns = if CONSTANT { at } else { at.add(ROWS) };
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (column, sums) in sums.iter_mut().enumerate() {
                        for (part, sum) in sums[..step].iter_mut().enumerate() {
                            let a = if CONSTANT {
                                minus_zero.splat(*constants.add(row))
                            } else {
                                *address(at.add(row)).add(part)
                            };
                            *sum = a.mul_add(*address(columns.add(column)).add(part), *sum);
                        }
                    }
                }
                (at, constants) = (columns.add(COLUMNS), constants.wrapping_add(ROWS));
            }
            for (k, sums) in sums.as_flattened().iter().enumerate() {
                let y = address(at.add(k));
                for (part, &sum) in sums[..step].iter().enumerate() {
                    *y.add(part) = sum;
                }
            }
        }
    }
}
