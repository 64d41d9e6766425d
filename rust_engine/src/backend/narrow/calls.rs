//! The functions that machine code calls for the ops that are not inline. They use the same maths as the interpreters.
//!
//! Operands come in the first vector registers, and the first result goes back in one. A second goes to the address
//! that is given. A softmax or a reduction gets the address of an aligned row of whole vectors, for its results or
//! slopes, and `n`. If its operands are too many for registers, it gets the address of another such row that has them.

use std::arch::x86_64::{__m256d, __m512d};
use std::mem::transmute_copy;
use std::slice::from_raw_parts_mut;

use fearless_simd::Avx2;

use super::inline::is_inline;
use crate::backend::flow::Kind;
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::Lanes;
use crate::maths::rules;
use crate::maths::simd::{Element, Pack, Simd, Vector, lone, lone_in_one_vector};

/// The most operands that a function takes in registers.
pub const IN_REGISTERS: usize = 4;

/// A module of functions on values of one type, which are compiled for some features of the CPU.
///
/// `$kernels` has `unary` and `binary`. `$vector` makes a vector of the `$value`, and `$back` undoes that. `$few` and
/// `$many` are the bodies of the two functions that have rows.
///
/// # Safety
/// The functions may run only on a CPU that has those features, and with addresses as this module's opening says.
macro_rules! functions {
    (
        $module:ident, $features:literal, $kernels:path, $value:ty, |$x:ident| $vector:expr, |$v:ident| $back:expr,
        |$op:ident, $n:ident, $row:ident, $terms:ident| $few:expr, $many:expr
    ) => {
        #[allow(improper_ctypes_definitions, unsafe_op_in_unsafe_fn)]
        pub mod $module {
            use super::*;
            use $kernels as kernels;

            /// The function for a node of `n` operands.
            pub fn address<S: Simd, T: Element>(kind: Kind, n: usize) -> usize {
                macro_rules! with_row {
                    ($row_op:expr) => {
                        if n <= IN_REGISTERS {
                            of_few::<S, T, { $row_op as u8 }> as *const ()
                        } else {
                            of_many::<S, T, { $row_op as u8 }> as *const ()
                        }
                    };
                }
                // The tests are constant, so that no function is compiled that is never called.
                macro_rules! if_called {
                    ($kind:path, $function:ident, $code:ident) => {
                        if const { is_inline($kind(Op::of($code))) } {
                            unreachable!("{kind:?} is inline")
                        } else {
                            $function::<S, T, $code> as *const ()
                        }
                    };
                }
                let function = match kind {
                    Kind::Apply(op) => match_op!(op, OP,
                        unary => if_called!(Kind::Apply, unary, OP),
                        binary => if_called!(Kind::Apply, binary, OP),
                        Op::Softmax => with_row!(Op::Softmax),
                        Op::Logsumexp => with_row!(Op::Logsumexp),
                        Op::Amax => with_row!(Op::Amax),
                        Op::Amin => with_row!(Op::Amin),
                        _ => unreachable!("{kind:?} is inline"),
                    ),
                    Kind::Pullback(op) => match_op!(op, OP,
                        unary => unreachable!("a unary op has a slope"),
                        binary => if_called!(Kind::Pullback, pullback, OP),
                        _ => unreachable!("only a binary op has a pullback"),
                    ),
                    _ => unreachable!("not a call"),
                };
                function as usize
            }

            #[inline(always)]
            unsafe fn vector<S: Simd, T: Element>($x: $value) -> Pack<S, T, 1> {
                $vector
            }

            #[inline(always)]
            unsafe fn back<S: Simd, T: Element>($v: Pack<S, T, 1>) -> $value {
                $back
            }

            #[target_feature(enable = $features)]
            unsafe extern "C" fn unary<S: Simd, T: Element, const OP: u8>(a: $value, to: *mut $value) -> $value {
                let (y, slope) = kernels::unary::<OP, _>(vector::<S, T>(a));
                *to = back(slope);
                back(y)
            }

            #[target_feature(enable = $features)]
            unsafe extern "C" fn binary<S: Simd, T: Element, const OP: u8>(a: $value, b: $value) -> $value {
                back(kernels::binary::<OP, _>(vector::<S, T>(a), vector(b)))
            }

            #[target_feature(enable = $features)]
            unsafe extern "C" fn pullback<S: Simd, T: Element, const OP: u8>(
                a: $value, b: $value, y: $value, g: $value, to: *mut $value,
            ) -> $value {
                let (to_a, to_b) = rules::pullback::<OP, _>(vector::<S, T>(a), vector(b), vector(y), vector(g));
                *to = back(to_b);
                back(to_a)
            }

            #[target_feature(enable = $features)]
            unsafe extern "C" fn of_few<S: Simd, T: Element, const OP: u8>(
                a: $value, b: $value, c: $value, d: $value, $row: *mut Pack<S, T, 1>, $n: usize,
            ) -> $value {
                let ($op, $terms) = (Op::of(OP), [a, b, c, d]);
                $few
            }

            #[target_feature(enable = $features)]
            unsafe extern "C" fn of_many<S: Simd, T: Element, const OP: u8>(
                $row: *mut Pack<S, T, 1>, $n: usize, $terms: *const Pack<S, T, 1>,
            ) -> $value {
                let $op = Op::of(OP);
                $many
            }
        }
    };
}

// `S` is `Avx2`, as wider vectors would gain nothing on one value.
functions! {
    scalar, "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave", crate::maths::simd::scalar, T,
    |x| Pack::zero(transmute_copy::<_, S>(&Avx2::assume_supported())).splat(x), |v| v.lanes()[0],
    |op, n, row, terms| lone_in_one_vector(op, n, vector::<S, T>(terms[0]).gather(IN_REGISTERS, |k| terms[k]), &mut *row),
    lone(op, n, |k| *terms.add(k), from_raw_parts_mut(row, n.div_ceil(Pack::<S, T, 1>::LANES)))
}

/// A whole op in each lane.
#[inline(always)]
fn in_each_lane<V: Vector>(op: Op, term: impl Fn(usize) -> V, row: &mut [V]) -> V {
    if op != Op::Softmax {
        return rules::reduction(op, term, row);
    }
    rules::softmax(term, row);
    row[0]
}

/// The same for a register of `S`, whatever its elements are.
macro_rules! functions_of_vectors {
    ($module:ident, $features:literal, $register:ty) => {
        functions! {
            $module, $features, rules, $register, |x| transmute_copy(&x), |v| transmute_copy(&v),
            |op, n, row, terms| {
                back(in_each_lane(op, |k| vector::<S, T>(terms[k % IN_REGISTERS]), from_raw_parts_mut(row, n.min(IN_REGISTERS))))
            },
            back(in_each_lane(op, |k| *terms.add(k), from_raw_parts_mut(row, n)))
        }
    };
}

functions_of_vectors!(ymm, "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave", __m256d);
functions_of_vectors!(zmm, "avx512f,avx512vl,avx512dq,avx512bw,bmi1,bmi2,lzcnt,movbe,popcnt", __m512d);
