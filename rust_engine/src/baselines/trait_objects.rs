//! The engine `rust-dyn`: a vector of trait objects, one of the designs that Maciej Kula weighed for wyrm.
//!
//! The buffers are those of `plain`, and so is the order of the ops. But each op is a boxed object of its own type,
//! reached through a table of methods. A new op needs no change to the loop; in return nothing is inlined into it.

use std::cell::Cell;

use crate::ir::op::{Op, match_op};
use crate::ir::tape::{Step, Tape};
use crate::maths::rules;
use crate::runtime::pool::Pool;
use crate::runtime::program::{Goal, Program, Rows, Widths, deposit};

pub struct Dynamic {
    tape: Tape,
    nodes: Vec<Box<dyn Node>>,
    n_slopes: u32,
    workspaces: Pool<Workspace>,
}

struct Workspace {
    /// One for each value of the tape, with the constants in place.
    values: Vec<f64>,
    adjoints: Vec<f64>,
    slopes: Vec<f64>,
}

impl Dynamic {
    pub fn new(tape: Tape) -> Self {
        let mut n_slopes = 0;
        let nodes = tape.steps().map(|step| node(step, &mut n_slopes)).collect();
        Dynamic { tape, nodes, n_slopes, workspaces: Pool::default() }
    }

    fn workspace(&self) -> Workspace {
        let mut values = vec![0.0; self.tape.n_values()];
        values[self.tape.n_inputs()..self.tape.n_leaves()].copy_from_slice(self.tape.constants());
        Workspace { values, adjoints: vec![0.0; self.tape.n_values()], slopes: vec![0.0; self.n_slopes as usize] }
    }
}

impl Program<f64> for Dynamic {
    fn widths(&self) -> Widths {
        Goal::Gradient.widths(&self.tape)
    }

    fn run(&self, _: usize, parts: &[Rows<f64>], ys: &mut [f64], grads: &mut [f64]) {
        let (n_inputs, output) = (self.tape.n_inputs(), self.tape.output() as usize);
        let run = |work: &mut Workspace| {
            for (i, y) in ys.iter_mut().enumerate() {
                deposit(parts, i, &mut work.values);
                work.adjoints.fill(0.0);
                work.adjoints[output] = 1.0;
                let [values, adjoints, slopes] =
                    [&mut work.values, &mut work.adjoints, &mut work.slopes].map(|all| Buffer(all.as_mut_ptr()));
                // SAFETY: the workspace was made for these nodes, and in a tape operands precede results.
                unsafe {
                    self.nodes.iter().for_each(|node| node.forward(values, slopes));
                    self.nodes.iter().rev().for_each(|node| node.backward(values, slopes, adjoints));
                }
                *y = work.values[output];
                grads[i * n_inputs..][..n_inputs].copy_from_slice(&work.adjoints[..n_inputs]);
            }
        };
        self.workspaces.with(|| self.workspace(), run);
    }
}

/// One array of the workspace. It is a bare pointer, so that it reaches a node in one register.
#[derive(Clone, Copy)]
struct Buffer(*mut f64);

impl Buffer {
    /// # Safety
    /// The buffer must hold number `k`, and no `row` that is in use may cover it.
    #[inline(always)]
    unsafe fn at<'a>(self, k: u32) -> &'a Cell<f64> {
        // SAFETY: the caller's promise, and a `Cell` is laid out as its content.
        unsafe { &*self.0.add(k as usize).cast() }
    }

    /// # Safety
    /// The buffer must hold these `n` numbers, and nothing else may touch them while the row is in use.
    #[inline(always)]
    unsafe fn row<'a>(self, first: u32, n: usize) -> &'a mut [f64] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(first as usize), n) }
    }
}

/// An op. A node whose adjoint is 0 passes nothing back, whatever its slopes are.
trait Node: Send + Sync {
    /// # Safety
    /// The buffers must hold every number that the node names, with its results apart from its operands.
    unsafe fn forward(&self, values: Buffer, slopes: Buffer);
    /// # Safety
    /// As for `forward`.
    unsafe fn backward(&self, values: Buffer, slopes: Buffer, adjoints: Buffer);
}

/// The node for a step, which reserves the slopes that it needs, from index `n_slopes` on.
fn node(Step { op, args, result: y }: Step, n_slopes: &mut u32) -> Box<dyn Node> {
    let mut reserve = |n: usize| std::mem::replace(n_slopes, *n_slopes + n as u32);
    match_op!(op, OP,
        unary => Box::new(Unary::<OP> { a: args[0], y, slope: reserve(1) }),
        binary => Box::new(Binary::<OP> { a: args[0], b: args[1], y }),
        Op::Where => Box::new(Where { condition: args[0], then: args[1], otherwise: args[2], y }),
        Op::Sum => Box::new(Sum { terms: args.into(), y }),
        Op::Dot => {
            let (left, right) = args.split_at(args.len() / 2);
            Box::new(Dot { pairs: left.iter().copied().zip(right.iter().copied()).collect(), y })
        },
        Op::Logsumexp => Box::new(Logsumexp { terms: args.into(), y, slopes: reserve(args.len()) }),
        Op::Softmax => Box::new(Softmax { terms: args.into(), ys: y }),
        Op::SafeDot | Op::Amax | Op::Amin => unreachable!("they are decomposed for this engine"),
    )
}

#[inline(always)]
fn gain(adjoint: &Cell<f64>, share: f64) {
    adjoint.set(adjoint.get() + share);
}

struct Unary<const OP: u8> {
    a: u32,
    y: u32,
    slope: u32,
}

impl<const OP: u8> Node for Unary<OP> {
    unsafe fn forward(&self, values: Buffer, slopes: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let (y, slope) = rules::unary::<OP, _>(values.at(self.a).get());
            values.at(self.y).set(y);
            slopes.at(self.slope).set(slope);
        }
    }

    unsafe fn backward(&self, _: Buffer, slopes: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let g = adjoints.at(self.y).get();
            if const { rules::has_gradient(Op::of(OP)) } && g != 0.0 {
                gain(adjoints.at(self.a), g * slopes.at(self.slope).get());
            }
        }
    }
}

struct Binary<const OP: u8> {
    a: u32,
    b: u32,
    y: u32,
}

impl<const OP: u8> Node for Binary<OP> {
    unsafe fn forward(&self, values: Buffer, _: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe { values.at(self.y).set(rules::binary::<OP, _>(values.at(self.a).get(), values.at(self.b).get())) }
    }

    unsafe fn backward(&self, values: Buffer, _: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let (g, value) = (adjoints.at(self.y).get(), |k| values.at(k).get());
            if g != 0.0 {
                let (to_a, to_b) = rules::pullback::<OP, _>(value(self.a), value(self.b), value(self.y), g);
                gain(adjoints.at(self.a), to_a);
                gain(adjoints.at(self.b), to_b);
            }
        }
    }
}

struct Where {
    condition: u32,
    then: u32,
    otherwise: u32,
    y: u32,
}

impl Where {
    fn chosen(&self, condition: f64) -> u32 {
        if condition == 0.0 { self.otherwise } else { self.then }
    }
}

impl Node for Where {
    unsafe fn forward(&self, values: Buffer, _: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe { values.at(self.y).set(values.at(self.chosen(values.at(self.condition).get())).get()) }
    }

    unsafe fn backward(&self, values: Buffer, _: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe { gain(adjoints.at(self.chosen(values.at(self.condition).get())), adjoints.at(self.y).get()) }
    }
}

struct Sum {
    terms: Box<[u32]>,
    y: u32,
}

impl Node for Sum {
    unsafe fn forward(&self, values: Buffer, _: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe { values.at(self.y).set(self.terms.iter().map(|&term| values.at(term).get()).sum()) }
    }

    unsafe fn backward(&self, _: Buffer, _: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let g = adjoints.at(self.y).get();
            self.terms.iter().for_each(|&term| gain(adjoints.at(term), g));
        }
    }
}

struct Dot {
    pairs: Box<[(u32, u32)]>,
    y: u32,
}

impl Node for Dot {
    unsafe fn forward(&self, values: Buffer, _: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let products = self.pairs.iter().map(|&(a, b)| values.at(a).get() * values.at(b).get());
            values.at(self.y).set(products.sum());
        }
    }

    unsafe fn backward(&self, values: Buffer, _: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let g = adjoints.at(self.y).get();
            if g != 0.0 {
                for &(a, b) in &self.pairs {
                    gain(adjoints.at(a), g * values.at(b).get());
                    gain(adjoints.at(b), g * values.at(a).get());
                }
            }
        }
    }
}

struct Logsumexp {
    terms: Box<[u32]>,
    y: u32,
    /// The index of the first slope, of which there is one for each term.
    slopes: u32,
}

impl Node for Logsumexp {
    unsafe fn forward(&self, values: Buffer, slopes: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let slopes = slopes.row(self.slopes, self.terms.len());
            values.at(self.y).set(rules::logsumexp(|k| values.at(self.terms[k]).get(), slopes));
        }
    }

    unsafe fn backward(&self, _: Buffer, slopes: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let g = adjoints.at(self.y).get();
            if g != 0.0 {
                for (&term, slope) in self.terms.iter().zip(slopes.row(self.slopes, self.terms.len())) {
                    gain(adjoints.at(term), g * *slope);
                }
            }
        }
    }
}

struct Softmax {
    terms: Box<[u32]>,
    /// The index of the first result, of which there is one for each term.
    ys: u32,
}

impl Node for Softmax {
    unsafe fn forward(&self, values: Buffer, _: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe { rules::softmax(|k| values.at(self.terms[k]).get(), values.row(self.ys, self.terms.len())) }
    }

    unsafe fn backward(&self, values: Buffer, _: Buffer, adjoints: Buffer) {
        // SAFETY: the caller promises what `Node::forward` asks.
        unsafe {
            let (ys, gs) = (values.row(self.ys, self.terms.len()), adjoints.row(self.ys, self.terms.len()));
            let (mean, unreached) = rules::softmax_mean(ys, |k| gs[k]);
            if !unreached {
                for (k, &term) in self.terms.iter().enumerate() {
                    gain(adjoints.at(term), ys[k] * (gs[k] - mean));
                }
            }
        }
    }
}
