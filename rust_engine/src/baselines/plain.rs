//! The engine `rust`: the indexed tape, with an enum for the op and the system's libm.
//!
//! These are the passes of `numba`, built ahead of time, and engines/python_naive.py defines the terms. They need no
//! compiler where they run, and a type carries the proof that lets them index unchecked: a `Tape` exists only once it
//! has been validated. `rust-tuned` also borrows the forward pass, for its careful second run.

use std::hint::assert_unchecked;

use crate::ir::op::{Op, match_op};
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::maths::rules;
use crate::runtime::pool::Pool;
use crate::runtime::program::{Goal, Program, Rows, Widths, deposit};

pub struct Plain<T> {
    tape: Tape,
    /// Whether every op `is_common`. Loops without the others reach each op in fewer comparisons.
    common: bool,
    workspaces: Pool<Workspace<T>>,
}

struct Workspace<T> {
    /// One for each value of the tape, with the constants in place.
    values: Vec<T>,
    adjoints: Vec<T>,
    /// A stack, with room for one slope for each operand of the tape.
    slopes: Vec<T>,
}

fn is_common(op: Op) -> bool {
    op as u8 <= Op::Softmax as u8
}

impl<T: Real> Plain<T> {
    pub fn new(tape: Tape) -> Self {
        let common = tape.ops().all(|(op, _)| is_common(op));
        Plain { tape, common, workspaces: Pool::default() }
    }

    fn workspace(&self) -> Workspace<T> {
        let zeros = |n| vec![T::default(); n];
        let mut values = zeros(self.tape.n_values());
        for (value, &constant) in values[self.tape.n_inputs()..].iter_mut().zip(self.tape.constants()) {
            *value = T::from_f64(constant);
        }
        Workspace { values, adjoints: zeros(self.tape.n_values()), slopes: zeros(self.tape.n_operands()) }
    }

    pub fn tape(&self) -> &Tape {
        &self.tape
    }

    /// Calls `done` with every value at the point `x`, and the slopes of the unary ops and logsumexps in order.
    pub fn with_forward_pass(&self, x: &[T], done: impl FnOnce(&[T], &[T])) {
        let run = |work: &mut Workspace<T>| {
            work.values[..self.tape.n_inputs()].copy_from_slice(x);
            let n_slopes = self.forward::<false>(work);
            done(&work.values, &work.slopes[..n_slopes])
        };
        self.workspaces.with(|| self.workspace(), run)
    }

    /// Fills the values after the leaves, which are the inputs and constants, and pushes slopes. Returns how many.
    #[inline(never)] // so that its pointers stay in registers
    fn forward<const COMMON: bool>(&self, work: &mut Workspace<T>) -> usize {
        let (values, slopes) = (work.values.as_mut_ptr(), work.slopes.as_mut_ptr());
        let (mut result, mut n_slopes) = (self.tape.n_leaves(), 0);
        for (op, args) in self.tape.ops() {
            let n = args.len();
            // SAFETY: the workspace has the tape's sizes, an op has the operands that it reads, and they
            // precede its results. `COMMON` is true only if `self.common` is.
            unsafe {
                assert_unchecked(!COMMON || is_common(op));
                let arg = |k: usize| *values.add(*args.get_unchecked(k) as usize);
                let y = values.add(result);
                match_op!(op, OP,
                    unary => {
                        (*y, *slopes.add(n_slopes)) = rules::unary::<OP, _>(arg(0));
                        n_slopes += 1;
                    },
                    binary => *y = rules::binary::<OP, _>(arg(0), arg(1)),
                    Op::Where => *y = if arg(0).is_zero() { arg(2) } else { arg(1) },
                    Op::Sum => *y = (1..n).fold(arg(0), |sum, k| sum + arg(k)),
                    Op::Dot => *y = (0..n / 2).fold(T::default(), |sum, k| sum + arg(k) * arg(n / 2 + k)),
                    Op::Logsumexp => {
                        *y = rules::logsumexp(arg, std::slice::from_raw_parts_mut(slopes.add(n_slopes), n));
                        n_slopes += n;
                    },
                    Op::Softmax => {
                        rules::softmax(arg, std::slice::from_raw_parts_mut(y, n));
                        result += n - 1;
                    },
                    Op::Amax | Op::Amin => *y = rules::extreme(op, (0..n).map(arg)),
                    Op::SafeDot => unreachable!("it is decomposed for this engine"),
                )
            }
            result += 1;
        }
        n_slopes
    }

    /// An op whose adjoint is 0 is skipped, so a NaN or infinite slope in a branch not taken does no harm.
    #[inline(never)]
    fn backward<const COMMON: bool>(&self, work: &mut Workspace<T>, mut n_slopes: usize) {
        let (values, slopes, adjoints) = (work.values.as_ptr(), work.slopes.as_ptr(), work.adjoints.as_mut_ptr());
        let mut result = self.tape.n_values();
        for (op, args) in self.tape.ops().rev() {
            let n = args.len();
            result -= 1;
            // SAFETY: as in `forward`. `n_slopes` is what that returned, and each op pops the slopes that it pushed.
            unsafe {
                assert_unchecked(!COMMON || is_common(op));
                let index = |k: usize| *args.get_unchecked(k) as usize;
                let arg = |k: usize| *values.add(index(k));
                let gain = |k: usize, share: T| *adjoints.add(index(k)) = *adjoints.add(index(k)) + share;
                let g = *adjoints.add(result);
                match_op!(op, OP,
                    unary => {
                        n_slopes -= 1;
                        if const { rules::has_gradient(Op::of(OP)) } && !g.is_zero() {
                            gain(0, g * *slopes.add(n_slopes));
                        }
                    },
                    binary => if !g.is_zero() {
                        let (to_a, to_b) = rules::pullback::<OP, _>(arg(0), arg(1), *values.add(result), g);
                        gain(0, to_a);
                        gain(1, to_b);
                    },
                    Op::Where => gain(if arg(0).is_zero() { 2 } else { 1 }, g),
                    Op::Sum => (0..n).for_each(|k| gain(k, g)),
                    Op::Dot => if !g.is_zero() {
                        for k in 0..n / 2 {
                            gain(k, g * arg(n / 2 + k));
                            gain(n / 2 + k, g * arg(k));
                        }
                    },
                    Op::Logsumexp => {
                        n_slopes -= n;
                        if !g.is_zero() {
                            (0..n).for_each(|k| gain(k, g * *slopes.add(n_slopes + k)));
                        }
                    },
                    Op::Softmax => {
                        result -= n - 1;
                        let ys = std::slice::from_raw_parts(values.add(result), n);
                        let adjoint = |k: usize| *adjoints.add(result + k);
                        let (mean, unreached) = rules::softmax_mean(ys, adjoint);
                        if !unreached {
                            (0..n).for_each(|k| gain(k, ys[k] * (adjoint(k) - mean)));
                        }
                    },
                    Op::Amax | Op::Amin => if !g.is_zero() {
                        let tied = || (0..n).filter(|&k| arg(k) == *values.add(result));
                        let share = g / T::from_f64(tied().count() as f64);
                        tied().for_each(|k| gain(k, share));
                    },
                    Op::SafeDot => unreachable!("it is decomposed for this engine"),
                )
            }
        }
    }
}

impl<T: Real> Program<T> for Plain<T> {
    fn widths(&self) -> Widths {
        Goal::Gradient.widths(&self.tape)
    }

    fn run(&self, _: usize, parts: &[Rows<T>], ys: &mut [T], grads: &mut [T]) {
        let (n_inputs, output) = (self.tape.n_inputs(), self.tape.output() as usize);
        let run = |work: &mut Workspace<T>| {
            for (i, y) in ys.iter_mut().enumerate() {
                deposit(parts, i, &mut work.values);
                let n_slopes = if self.common { self.forward::<true>(work) } else { self.forward::<false>(work) };
                work.adjoints.fill(T::default());
                work.adjoints[output] = T::from_f64(1.0);
                if self.common {
                    self.backward::<true>(work, n_slopes)
                } else {
                    self.backward::<false>(work, n_slopes)
                }
                *y = work.values[output];
                grads[i * n_inputs..][..n_inputs].copy_from_slice(&work.adjoints[..n_inputs]);
            }
        };
        self.workspaces.with(|| self.workspace(), run);
    }
}
