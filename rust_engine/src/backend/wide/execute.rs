//! The interpreter of a wide graph's stream. It dispatches once for each run of like instructions.

use super::{Code, MOST_LANES, Shape};
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::{Lanes, Maths};
use crate::maths::rules;
use crate::maths::simd::{Vector, lone};

/// `run_segment` runs a segment of machine code on the workspace.
///
/// # Safety
/// The code must be for vectors of this width, and the workspace must hold its frame.
#[inline(always)]
pub unsafe fn execute<V: Vector + Maths>(
    code: &Code,
    vectors: &mut [V],
    mut run_segment: impl FnMut(usize, &mut [V::Real]),
) {
    let n_slots = vectors.len() * V::LANES;
    let (zero, base) = (vectors[0].constant(0.0), vectors.as_mut_ptr().cast::<V::Real>());
    let (mut run, mut at) = (code.runs.as_ptr(), code.words.as_ptr());

    // SAFETY: each arm takes exactly the words that `assemble` gave that shape, and `Code` promises that their slots
    // exist and that the runs end. A row is aligned, and apart from the op's operands.
    unsafe {
        let slot = move |word: *const u32, k: usize| base.add(*word.add(k) as usize);
        let pair = move |word: *const u32, k: usize| two(word.add(2 * k)).map(|slot| base.add(slot));
        let load = move |slot: *mut V::Real| slot.cast::<V>().read_unaligned();
        let scalar = move |word: *const u32, k: usize| *slot(word, k);
        let vector = move |word: *const u32, k: usize| slot(word, k).cast::<V>().read_unaligned();
        let store = move |word: *const u32, k: usize, y: V| slot(word, k).cast::<V>().write(y);
        let row = move |word: *const u32, k: usize, n: usize| std::slice::from_raw_parts_mut(slot(word, k).cast(), n);

        loop {
            let (shape, count, mut first) = (&(*run).shape, (*run).count as usize, at);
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
            let minus_zero = (*base).constant(-0.0); // adding this changes nothing, not even a zero's sign
            let products = move |w: *const u32, n: usize| {
                total!(minus_zero, n, |sum, k| V::scalar_mul_add(scalar(w, 2 * k), scalar(w, 2 * k + 1), sum))
            };

            match *shape {
                Shape::Across { products: n, weighted: m } => {
                    unrolled!(n in 0 1 2 => unrolled!(m in 0 1 2 => each!(w of 2 * (n + m) + 1 => {
                        let (start, tail) = (zero.constant(-0.0), w.add(2 * n));
                        let y = total!(start, n, |sum, k| {
                            let [a, b] = pair(w, k);
                            load(a).mul_add(load(b), sum)
                        });
                        let y = total!(y, m, |sum, k| {
                            let [a, s] = pair(tail, k);
                            load(a).mul_add(zero.splat(*s), sum)
                        });
                        store(tail, 2 * m, y)
                    })))
                }
                Shape::Fixed { products, weighted } => {
                    macro_rules! fixed {
                        ($($n:literal $m:literal)*) => {
                            match (products, weighted) {
                                $(($n, $m) => {
                                    let weights = [zero.splat(scalar(first, 0)), zero.splat(scalar(first, $m - 1))];
                                    first = first.add($m);
                                    each!(w of 2 * $n + $m + 1 => {
                                        let mut y = zero.constant(-0.0);
                                        for k in (0..2 * $n).step_by(2) {
                                            let [a, b] = pair(w, k / 2);
                                            y = load(a).mul_add(load(b), y);
                                        }
                                        let [a, next] = pair(w, $n);
                                        y = load(a).mul_add(weights[0], y);
                                        match $m {
                                            1 => next.cast::<V>().write(y),
                                            _ => store(w, 2 * $n + 2, load(next).mul_add(weights[1], y)),
                                        }
                                    })
                                })*
                                _ => std::hint::unreachable_unchecked(),
                            }
                        };
                    }
                    fixed!(0 1  0 2  1 1  1 2  2 1  2 2)
                }
                Shape::Tile { rows, columns, weighted, terms } => {
                    let terms = terms as usize;
                    macro_rules! tiles {
                        ($($rows:literal $columns:literal)*) => {
                            match (rows, columns) {
                                $(($rows, $columns) => {
                                    let length = ($rows + $columns) * terms + $rows * $columns;
                                    if weighted {
                                        each!(apart w of length => tile::<V, $rows, $columns, true>(zero, base, w, terms))
                                    } else {
                                        each!(apart w of length => tile::<V, $rows, $columns, false>(zero, base, w, terms))
                                    }
                                })*
                                _ => std::hint::unreachable_unchecked(),
                            }
                        };
                    }
                    tiles!(1 2  1 3  1 4  2 1  2 2  2 3  3 1  3 2  3 3  4 1  4 2  4 3)
                }
                Shape::Totals { n: 1, lanes } => each!(w of 2 => {
                    let kept = V::select(zero.first(lanes as usize), vector(w, 0), zero.constant(-0.0));
                    store(w, 1, zero.splat(kept.total()))
                }),
                Shape::Totals { lanes, .. } => {
                    let (kept, mut sums) = (zero.first(lanes as usize), [zero; MOST_LANES]);
                    each!(w of V::LANES + 1 => {
                        for (k, sum) in sums[..V::LANES].iter_mut().enumerate() {
                            *sum = V::select(kept, vector(w, k), zero.constant(-0.0));
                        }
                        store(w, V::LANES, totals(sums))
                    })
                }
                Shape::Pad => each!(w of 4 => {
                    store(w, 3, V::select(zero.first(*w as usize), vector(w, 1), zero.splat(scalar(w, 2))))
                }),
                Shape::Segment { segment } => {
                    run_segment(segment as usize, std::slice::from_raw_parts_mut(base, n_slots))
                }
                Shape::Products { terms: n } => unrolled!(n in 1 2 3 4 => each!(w of 2 * n + 1 => {
                    *slot(w, 2 * n) = products(w, n)
                })),
                Shape::Sums { terms: n } => unrolled!(n in 2 3 4 => each!(w of n + 1 => {
                    *slot(w, n) = total!(minus_zero, n, |sum, k| sum + scalar(w, k))
                })),
                Shape::Gather { n: 1 } => each!(w of 2 => store(w, 1, zero.splat(scalar(w, 0)))),
                Shape::Gather { n } if n as usize == V::LANES => each!(w of V::LANES + 1 => {
                    store(w, V::LANES, zero.gather(V::LANES, |k| scalar(w, k)))
                }),
                Shape::Gather { .. } => each!(w of V::LANES / 2 + 1 => {
                    store(w, V::LANES / 2, zero.gather(V::LANES / 2, |k| scalar(w, k)))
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
                Shape::Shares { terms } => each!(apart w of 3 * terms as usize => {
                    let n = terms as usize;
                    for (k, share) in rules::softmax_shares(n, |k| vector(w, k)).into_iter().enumerate() {
                        if k < n {
                            store(w, 2 * n + k, share);
                        }
                    }
                }),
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

/// Two words in one load, as loads are what these loops run short of.
///
/// # Safety
/// Both words must exist.
#[inline(always)]
unsafe fn two(words: *const u32) -> [usize; 2] {
    // SAFETY: the caller promises both words, and the read needs no alignment.
    let both = unsafe { words.cast::<u64>().read_unaligned() };
    let (low, high) = (both as u32 as usize, (both >> 32) as usize);
    if cfg!(target_endian = "little") { [low, high] } else { [high, low] }
}

/// # Safety
/// The words are those of a `Shape::Tile` of this size, whose slots are in the workspace at `base`.
#[inline(always)]
unsafe fn tile<V: Vector, const ROWS: usize, const COLUMNS: usize, const WEIGHTED: bool>(
    zero: V,
    base: *mut V::Real,
    mut words: *const u32,
    terms: usize,
) {
    // SAFETY: the caller promises the words and their slots. `two` may read past a term, but more words follow.
    unsafe {
        let (mut sums, mut factors) = ([[zero.constant(-0.0); COLUMNS]; ROWS], [zero; COLUMNS]);
        for _ in 0..terms {
            let mut slots = [0; 8];
            for k in 0..(ROWS + COLUMNS).div_ceil(2) {
                [slots[2 * k], slots[2 * k + 1]] = two(words.add(2 * k));
            }
            for (k, a) in factors.iter_mut().enumerate() {
                *a = base.add(slots[ROWS + k]).cast::<V>().read_unaligned();
            }
            for (k, sums) in sums.iter_mut().enumerate() {
                let b = base.add(slots[k]);
                let b = if WEIGHTED { zero.splat(*b) } else { b.cast::<V>().read_unaligned() };
                for (sum, a) in sums.iter_mut().zip(factors) {
                    *sum = a.mul_add(b, *sum);
                }
            }
            words = words.add(ROWS + COLUMNS);
        }
        for (k, &sum) in sums.as_flattened().iter().enumerate() {
            base.add(*words.add(k) as usize).cast::<V>().write(sum);
        }
    }
}

/// Lane `k` is the total of vector `k`. Each round halves the vectors, and the lanes that each total is spread over.
#[inline(always)]
fn totals<V: Vector>(mut vectors: [V; MOST_LANES]) -> V {
    macro_rules! rounds {
        ($($half:literal)*) => {$(
            if V::LANES > $half {
                for k in 0..$half {
                    let (low, high) = vectors[k].interleave(vectors[k + $half]);
                    vectors[k] = low + high;
                }
            }
        )*};
    }
    rounds!(8 4 2 1);
    vectors[0]
}
