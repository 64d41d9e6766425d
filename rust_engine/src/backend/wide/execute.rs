//! The interpreter of a wide graph's stream. It dispatches once for each run of like instructions.

use super::{Code, Shape};
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::{Lanes, Maths};
use crate::maths::rules;
use crate::maths::simd::{Vector, lone};

/// # Safety
/// The code must be for vectors of this width, and the workspace must hold its frame.
#[inline(always)]
pub unsafe fn execute<V: Vector + Maths>(code: &Code, vectors: &mut [V]) {
    let (zero, base) = (vectors[0].constant(0.0), vectors.as_mut_ptr().cast::<V::Real>());
    let (mut run, mut at) = (code.runs.as_ptr(), code.words.as_ptr());

    // SAFETY: each arm takes exactly the words that `assemble` gave that shape, and `Code` promises that their slots
    // exist and that the runs end. A row is aligned, and apart from the op's operands.
    unsafe {
        let slot = move |word: *const u32, k: usize| base.add(*word.add(k) as usize);
        let scalar = move |word: *const u32, k: usize| *slot(word, k);
        let vector = move |word: *const u32, k: usize| slot(word, k).cast::<V>().read_unaligned();
        let store = move |word: *const u32, k: usize, y: V| slot(word, k).cast::<V>().write(y);
        let row = move |word: *const u32, k: usize, n: usize| std::slice::from_raw_parts_mut(slot(word, k).cast(), n);

        loop {
            let (shape, count, first) = (&(*run).shape, (*run).count as usize, at);
            run = run.add(1);

            /// Runs `$body` on each instruction `$w` of `$length` words. With `apart`, in a function of its own.
            macro_rules! each {
                ($w:ident of $length:expr => $body:expr) => {{
                    let mut $w = first;
                    at = first.add(count * ($length));
                    loop {
                        $body;
                        $w = $w.add($length);
                        if $w == at {
                            break;
                        }
                    }
                }};
                (apart $w:ident of $length:expr => $body:expr) => {{
                    at = first.add(count * ($length));
                    zero.apart(
                        #[inline(always)]
                        move || {
                            for i in 0..count {
                                let $w = first.add(i * ($length));
                                $body;
                            }
                        },
                    )
                }};
            }
            /// Gives the compiler a copy of `$body` for each small `$n`, in which loops unroll.
            macro_rules! unrolled {
                ($n:ident in $($value:literal)* => $body:expr) => {
                    match $n as usize {
                        $($value => {
                            let $n = $value;
                            $body
                        })*
                        $n => $body,
                    }
                };
            }
            /// The sum of `$n` terms, where `$add` puts term `$k` on `$sum`. A long one goes in four strands.
            macro_rules! total {
                ($start:expr, $n:expr, |$sum:ident, $k:ident| $add:expr) => {{
                    let (mut total, mut done) = ($start, 0);
                    if $n >= 8 {
                        let mut strands = [total.constant(-0.0); 4];
                        while done + 4 <= $n {
                            for (i, strand) in strands.iter_mut().enumerate() {
                                let ($sum, $k) = (*strand, done + i);
                                *strand = $add;
                            }
                            done += 4;
                        }
                        total = total + ((strands[0] + strands[1]) + (strands[2] + strands[3]));
                    }
                    for $k in done..$n {
                        let $sum = total;
                        total = $add;
                    }
                    total
                }};
            }
            let nothing = (*base).constant(-0.0); // adding this changes nothing, not even a zero's sign
            let products = move |w: *const u32, n: usize| {
                total!(nothing, n, |sum, k| V::scalar_mul_add(scalar(w, 2 * k), scalar(w, 2 * k + 1), sum))
            };

            match *shape {
                Shape::Across { products: n, weighted: m } => {
                    unrolled!(n in 0 1 => unrolled!(m in 0 1 2 => each!(w of 2 * (n + m) + 1 => {
                        let (start, tail) = (zero.constant(-0.0), w.add(2 * n));
                        let y = total!(start, n, |sum, k| vector(w, 2 * k).mul_add(vector(w, 2 * k + 1), sum));
                        let y = total!(y, m, |sum, k| vector(tail, 2 * k).mul_add(zero.splat(scalar(tail, 2 * k + 1)), sum));
                        store(tail, 2 * m, y)
                    })))
                }
                Shape::Shared { sums, terms } => {
                    let m = terms as usize;
                    macro_rules! shared {
                        ($n:literal) => {
                            each!(w of ($n + 1) * m + $n => {
                                let mut sums = [zero.constant(-0.0); $n];
                                for term in (0..m).map(|k| w.add(($n + 1) * k)) {
                                    let weight = zero.splat(scalar(term, 0));
                                    for (k, sum) in sums.iter_mut().enumerate() {
                                        *sum = vector(term, 1 + k).mul_add(weight, *sum);
                                    }
                                }
                                for (k, sum) in sums.into_iter().enumerate() {
                                    store(w, ($n + 1) * m + k, sum);
                                }
                            })
                        };
                    }
                    match sums {
                        2 => shared!(2),
                        3 => shared!(3),
                        _ => shared!(4),
                    }
                }
                Shape::Products { terms: n } => unrolled!(n in 1 2 3 4 => each!(w of 2 * n + 1 => {
                    *slot(w, 2 * n) = products(w, n)
                })),
                Shape::Sums { terms: n } => unrolled!(n in 2 3 4 => each!(w of n + 1 => {
                    *slot(w, n) = total!(nothing, n, |sum, k| sum + scalar(w, k))
                })),
                Shape::Gather { n: 1 } => each!(w of 2 => store(w, 1, zero.splat(scalar(w, 0)))),
                Shape::Gather { n } if n as usize == V::LANES => each!(w of V::LANES + 1 => {
                    store(w, V::LANES, zero.gather(V::LANES, |k| scalar(w, k)))
                }),
                Shape::Gather { .. } => each!(w of V::LANES / 2 + 1 => {
                    store(w, V::LANES / 2, zero.gather(V::LANES / 2, |k| scalar(w, k)))
                }),
                Shape::Along { chunks, terms } => each!(w of 3 * chunks as usize + 2 * terms as usize + 1 => {
                    let (n, m) = (chunks as usize, terms as usize);
                    let lanes = total!(zero.constant(-0.0), n, |sum, k| {
                        let with = vector(w, 3 * k + 1).mul_add(vector(w, 3 * k + 2), sum);
                        V::select(zero.first(*w.add(3 * k) as usize), with, sum)
                    });
                    *slot(w, 3 * n + 2 * m) = lanes.total() + products(w.add(3 * n), m)
                }),
                Shape::Apply { op, n } => match_op!(op, OP,
                    unary => each!(apart w of 3 => {
                        let (y, slope) = rules::unary::<OP, _>(vector(w, 0));
                        store(w, 1, y);
                        store(w, 2, slope)
                    }),
                    binary => each!(apart w of 3 => store(w, 2, rules::binary::<OP, _>(vector(w, 0), vector(w, 1)))),
                    Op::Where => each!(w of 4 => store(w, 3, V::select(vector(w, 0).is_zero(), vector(w, 2), vector(w, 1)))),
                    Op::Softmax => each!(apart w of n as usize + 1 => {
                        let n = n as usize;
                        rules::softmax(|k| vector(w, k), row(w, n, n))
                    }),
                    Op::Logsumexp | Op::Amax | Op::Amin => each!(apart w of n as usize + 2 => {
                        let n = n as usize;
                        store(w, n + 1, rules::reduction(op, |k| vector(w, k), row(w, n, n)))
                    }),
                    _ => std::hint::unreachable_unchecked(),
                ),
                Shape::Pullback { op } => match_op!(op, OP,
                    unary => std::hint::unreachable_unchecked(),
                    binary => each!(apart w of 6 => {
                        let (a, b) = rules::pullback::<OP, _>(vector(w, 0), vector(w, 1), vector(w, 2), vector(w, 3));
                        store(w, 4, a);
                        store(w, 5, b)
                    }),
                    _ => std::hint::unreachable_unchecked(),
                ),
                Shape::Lone { op, terms } => {
                    let (n, length) = (terms as usize, (terms as usize).div_ceil(V::LANES));
                    each!(apart w of length + 2 => {
                        *slot(w, length + 1) = lone(op, n, |k| vector(w, k), row(w, length, length))
                    })
                }
                Shape::Stop => return,
            }
        }
    }
}
