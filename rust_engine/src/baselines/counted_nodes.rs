//! The engine `rust-graph`: reference-counted nodes, the design that Maciej Kula chose for wyrm.
//!
//! Nothing is indexed. A node owns its value, its adjoint and its slopes, which every call reuses, and counts a
//! reference to each operand. wyrm also puts the operands' types into a node's type, which needs the graph when the
//! crate is compiled. Ours comes at run time, so a node's rule is a trait object, as in wyrm's recurrent networks.
//!
//! No pass recurses. They follow the order in which the nodes were made, so each node is evaluated once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::ir::op::{Op, match_op};
use crate::ir::tape::Tape;
use crate::maths::rules;
use crate::runtime::pool::Pool;
use crate::runtime::program::{Goal, Program, Rows, Widths};

/// Nodes hold their state, so each running thread needs a graph of its own.
pub struct Graphs {
    tape: Tape,
    idle: Pool<Graph>,
}

impl Graphs {
    pub fn new(tape: Tape) -> Self {
        Graphs { tape, idle: Pool::default() }
    }
}

impl Program<f64> for Graphs {
    fn widths(&self) -> Widths {
        Goal::Gradient.widths(&self.tape)
    }

    fn run(&self, _: usize, parts: &[Rows<f64>], ys: &mut [f64], grads: &mut [f64]) {
        let n_inputs = self.tape.n_inputs();
        let run = |graph: &mut Graph| {
            for (i, y) in ys.iter_mut().enumerate() {
                *y = graph.run(parts, i, &mut grads[i * n_inputs..][..n_inputs]);
            }
        };
        self.idle.with(|| Graph::new(&self.tape), run);
    }
}

struct Graph {
    inputs: Vec<Rc<Node>>,
    /// One node for each op, after those that it reads.
    order: Vec<Rc<Node>>,
    output: Rc<Node>,
}

// SAFETY: no `Rc` leaves its graph, so all that share a count move between threads together.
unsafe impl Send for Graph {}

impl Graph {
    fn new(tape: &Tape) -> Self {
        let mut nodes = Vec::with_capacity(tape.n_values());
        nodes.extend((0..tape.n_inputs()).map(|_| Node::given(0.0)));
        nodes.extend(tape.constants().iter().map(|&constant| Node::given(constant)));
        let mut order = Vec::with_capacity(tape.ops().len());
        for (op, args) in tape.ops() {
            let n = args.len();
            let siblings: Box<[_]> = (1..op.n_results(n)).map(|_| Node::given(0.0)).collect();
            nodes.extend_from_slice(&siblings);
            let arg = |k: usize| Rc::clone(&nodes[args[k] as usize]);
            let (terms, buffer) = (|| (0..n).map(arg).collect(), || RefCell::new(vec![0.0; n].into()));
            let rule: Box<dyn Rule> = match_op!(op, OP,
                unary => Box::new(Unary::<OP> { a: arg(0), slope: Cell::new(0.0) }),
                binary => Box::new(Binary::<OP> { a: arg(0), b: arg(1) }),
                Op::Where => Box::new(Where { condition: arg(0), then: arg(1), otherwise: arg(2) }),
                Op::Sum => Box::new(Sum { terms: terms() }),
                Op::Dot => Box::new(Dot { pairs: (0..n / 2).map(|k| (arg(k), arg(n / 2 + k))).collect() }),
                Op::Logsumexp => Box::new(Logsumexp { terms: terms(), slopes: buffer() }),
                Op::Softmax => Box::new(Softmax { terms: terms(), ys: buffer(), siblings }),
                Op::SafeDot | Op::Amax | Op::Amin => unreachable!("they are decomposed for this engine"),
            );
            let node = Node::new(0.0, rule);
            order.push(Rc::clone(&node));
            nodes.push(node);
        }
        Graph { inputs: nodes[..tape.n_inputs()].to_vec(), order, output: Rc::clone(&nodes[tape.output() as usize]) }
    }

    /// Each adjoint is cleared as it is read, ready for the next call. A constant's is never read.
    fn run(&mut self, parts: &[Rows<f64>], i: usize, grad: &mut [f64]) -> f64 {
        let mut inputs = self.inputs.iter();
        for part in parts {
            part.of(i..i + 1).numbers.iter().zip(&mut inputs).for_each(|(&value, input)| input.value.set(value));
        }
        self.order.iter().for_each(|node| node.value.set(node.rule.forward()));
        self.output.adjoint.set(1.0);
        self.order.iter().rev().for_each(|node| node.rule.backward(node.value(), node.adjoint.take()));
        self.inputs.iter().zip(grad).for_each(|(input, slope)| *slope = input.adjoint.take());
        self.output.value()
    }
}

impl Drop for Graph {
    /// From the last node to the first: `order` still holds a node's operands, so freeing it frees no chain.
    fn drop(&mut self) {
        self.output = Node::given(0.0);
        while self.order.pop().is_some() {}
    }
}

struct Node {
    value: Cell<f64>,
    adjoint: Cell<f64>,
    rule: Box<dyn Rule>,
}

impl Node {
    fn new(value: f64, rule: Box<dyn Rule>) -> Rc<Node> {
        Rc::new(Node { value: Cell::new(value), adjoint: Cell::new(0.0), rule })
    }

    fn given(value: f64) -> Rc<Node> {
        Node::new(value, Box::new(Given))
    }

    fn value(&self) -> f64 {
        self.value.get()
    }

    fn gain(&self, share: f64) {
        self.adjoint.set(self.adjoint.get() + share);
    }
}

trait Rule {
    /// The node's value.
    fn forward(&self) -> f64;
    /// Adds to the operands' adjoints, given the node's value and adjoint. An adjoint of 0 adds nothing.
    fn backward(&self, y: f64, g: f64);
}

/// A value that is set from outside its node, which is therefore not in the order.
struct Given;

impl Rule for Given {
    fn forward(&self) -> f64 {
        unreachable!("a given value is not computed")
    }

    fn backward(&self, _: f64, _: f64) {}
}

struct Unary<const OP: u8> {
    a: Rc<Node>,
    slope: Cell<f64>,
}

impl<const OP: u8> Rule for Unary<OP> {
    fn forward(&self) -> f64 {
        let (y, slope) = rules::unary::<OP, _>(self.a.value());
        self.slope.set(slope);
        y
    }

    fn backward(&self, _: f64, g: f64) {
        if const { rules::has_gradient(Op::of(OP)) } && g != 0.0 {
            self.a.gain(g * self.slope.get());
        }
    }
}

struct Binary<const OP: u8> {
    a: Rc<Node>,
    b: Rc<Node>,
}

impl<const OP: u8> Rule for Binary<OP> {
    fn forward(&self) -> f64 {
        rules::binary::<OP, _>(self.a.value(), self.b.value())
    }

    fn backward(&self, y: f64, g: f64) {
        if g != 0.0 {
            let (to_a, to_b) = rules::pullback::<OP, _>(self.a.value(), self.b.value(), y, g);
            self.a.gain(to_a);
            self.b.gain(to_b);
        }
    }
}

struct Where {
    condition: Rc<Node>,
    then: Rc<Node>,
    otherwise: Rc<Node>,
}

impl Where {
    fn chosen(&self) -> &Node {
        if self.condition.value() == 0.0 { &self.otherwise } else { &self.then }
    }
}

impl Rule for Where {
    fn forward(&self) -> f64 {
        self.chosen().value()
    }

    fn backward(&self, _: f64, g: f64) {
        self.chosen().gain(g);
    }
}

struct Sum {
    terms: Box<[Rc<Node>]>,
}

impl Rule for Sum {
    fn forward(&self) -> f64 {
        self.terms.iter().map(|term| term.value()).sum()
    }

    fn backward(&self, _: f64, g: f64) {
        self.terms.iter().for_each(|term| term.gain(g));
    }
}

struct Dot {
    pairs: Box<[(Rc<Node>, Rc<Node>)]>,
}

impl Rule for Dot {
    fn forward(&self) -> f64 {
        self.pairs.iter().map(|(a, b)| a.value() * b.value()).sum()
    }

    fn backward(&self, _: f64, g: f64) {
        if g != 0.0 {
            for (a, b) in &self.pairs {
                a.gain(g * b.value());
                b.gain(g * a.value());
            }
        }
    }
}

struct Logsumexp {
    terms: Box<[Rc<Node>]>,
    slopes: RefCell<Box<[f64]>>,
}

impl Rule for Logsumexp {
    fn forward(&self) -> f64 {
        rules::logsumexp(|k| self.terms[k].value(), &mut self.slopes.borrow_mut())
    }

    fn backward(&self, _: f64, g: f64) {
        if g != 0.0 {
            self.terms.iter().zip(self.slopes.borrow().iter()).for_each(|(term, slope)| term.gain(g * slope));
        }
    }
}

/// The rule of a softmax's last result, which also does the work of the others.
struct Softmax {
    terms: Box<[Rc<Node>]>,
    ys: RefCell<Box<[f64]>>,
    /// The nodes of the other results.
    siblings: Box<[Rc<Node>]>,
}

impl Rule for Softmax {
    fn forward(&self) -> f64 {
        let mut ys = self.ys.borrow_mut();
        rules::softmax(|k| self.terms[k].value(), &mut ys);
        self.siblings.iter().zip(ys.iter()).for_each(|(sibling, &y)| sibling.value.set(y));
        ys[self.siblings.len()]
    }

    fn backward(&self, _: f64, g: f64) {
        let (ys, adjoint) = (self.ys.borrow(), |k: usize| self.siblings.get(k).map_or(g, |node| node.adjoint.get()));
        let (mean, unreached) = rules::softmax_mean(&ys, adjoint);
        if !unreached {
            self.terms.iter().enumerate().for_each(|(k, term)| term.gain(ys[k] * (adjoint(k) - mean)));
            self.siblings.iter().for_each(|sibling| sibling.adjoint.set(0.0));
        }
    }
}
