//! The choice of code for a batch: machine code or the interpreter with a point in each lane, or one point at a time.
//!
//! It reads the graph alone, so a row's bits depend neither on the other rows nor on the threads.
//! `benchmarks/regret.py` measures it against the best of the three.

use super::{Choice, Fast};
use crate::backend::batch::Batch;
use crate::backend::flow::{Flow, Instruction, Style};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::ir::tape::{Step, Tape};
use crate::maths::simd::{Element, Simd};
use crate::runtime::program::{Goal, Rows};
use crate::techniques::Techniques;

/// About how many nodes of the forward pass make a strip.
const STRIP: usize = 32;

impl<S: Simd, T: Element, const K: usize> Choice<S, T, K> {
    pub(super) fn batch_flow(&self) -> Flow {
        self.flow(Style::Late).in_strips(if self.on.strips { STRIP } else { usize::MAX })
    }

    /// The code with a point in each lane.
    pub(super) fn batch(&self) -> &Batch<S, T, K> {
        self.batch.get_or_init(|| {
            let (flow, on) = (self.batch_flow(), self.on);
            let packed = on.packed && (!on.choose || suits_machine_code(&flow, size_of::<S::Register<T>>()));
            Box::new(Batch::new(self.simd, &flow, Techniques { packed, ..on }))
        })
    }

    pub(super) fn is_by_rows(&self) -> bool {
        let chosen = || !self.on.lanes || self.on.rows && self.on.choose && suits_rows(&self.tape);
        self.by_rows.get_or_init(|| self.goal == Goal::Gradient && chosen())
    }

    pub(super) fn run_by_rows(&self, n: usize, parts: &[Rows<T>], values: &mut [T], mut slopes: &mut [T]) -> bool {
        count(Event::ByRows);
        let (mut row, width, mut finite) = (parts.to_vec(), slopes.len() / n.max(1), true);
        for (i, value) in values.chunks_mut(1).enumerate() {
            row.iter_mut().zip(parts).for_each(|(row, part)| *row = part.of(i..i + 1));
            finite &= self.run_one(&row, value, slopes.split_off_mut(..width).expect("a row for each point"));
        }
        finite
    }
}

/// Whether a graph is a few array ops on many inputs. One point fills the vectors then, and needs no transposes.
fn suits_rows(tape: &Tape) -> bool {
    const FEWEST_INPUTS: usize = 3000;
    const MOST_OPERANDS_FOR_EACH: usize = 6;
    const MOST_LEVELS: u8 = 16;
    let inputs = tape.n_inputs() - tape.n_data();
    if inputs < FEWEST_INPUTS || tape.n_operands() > MOST_OPERANDS_FOR_EACH * inputs {
        return false;
    }
    // In an array op, each element reads the operands of the one before, or their successors. Any other needs a gather.
    let (mut levels, mut last, mut scattered) = (vec![0; tape.n_values()], &[][..], 0);
    for Step { op, args, result } in tape.steps() {
        let level = 1 + args.iter().map(|&arg| levels[arg as usize]).max().unwrap_or(0);
        if level > MOST_LEVELS {
            return false;
        }
        levels[result as usize..][..op.n_results(args.len())].fill(level);
        scattered += usize::from(args.iter().zip(last).any(|(arg, &before)| arg.wrapping_sub(before) > 1));
        last = args;
    }
    8 * scattered < inputs
}

/// Machine code spares each node a dispatch and a trip through memory. But it has an instruction for each term of a
/// matrix product, where the interpreter has a loop. Times are in units of about 10 ps a point.
fn suits_machine_code(flow: &Flow, bytes_in_vector: usize) -> bool {
    const NODE: usize = 10;
    /// Machine code waits for a function such as `exp` one vector at a time, which is slow if the vectors are short.
    const CALL_ON_SHORT_VECTOR: usize = 60;
    const PRODUCT_WITH_CONSTANT: usize = 5;
    /// Other products cost machine code more only if there are so many that it outgrows the cache.
    const PRODUCT: usize = 3;
    const PRODUCTS_IN_CACHE: usize = 150_000;
    const SHORTEST_ROW: usize = 8;
    let call = if bytes_in_vector < 64 { CALL_ON_SHORT_VECTOR } else { 0 };
    let (mut gain, mut loss, mut products) = (0, 0, 0);
    for instruction in flow.instructions() {
        gain += NODE;
        match instruction {
            Instruction::Dot { terms, .. } if terms.len() >= SHORTEST_ROW => {
                let [a, b] = terms[terms.len() / 2];
                match flow.constant_index(a).or(flow.constant_index(b)) {
                    None => products += terms.len(),
                    Some(_) if flow.is_unit(b) => {}
                    Some(_) => loss += PRODUCT_WITH_CONSTANT * terms.len(),
                }
            }
            Instruction::Unary { op, .. } if !matches!(op, Op::Abs | Op::Sqrt) => loss += call,
            Instruction::Row { op: Op::Logsumexp | Op::Softmax, terms, .. } => loss += call * terms.len(),
            _ => {}
        }
    }
    gain >= loss + if products > PRODUCTS_IN_CACHE { PRODUCT * products } else { 0 }
}
