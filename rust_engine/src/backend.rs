//! From a simplified tape to code that runs: the flow, its back ends, and their verifier.
//!
//! Code runs on a *workspace*, which is a list of *slots* that starts with the point. A slot holds one value of the
//! flow: a float, or in a batch a vector with a point in each of its *lanes*. A *slope* is a partial
//! derivative. A *row* is the consecutive slots of an op that has a result for each operand, such as a softmax.
//!
//! docs/speed.md follows one function through every stage, as `Fast::stages` prints them.

pub mod batch;
pub mod choice;
mod collect;
pub mod flow;
pub mod memory;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod regions;
mod stream;
pub mod verify;
mod wide;

/// The slots from `first` to `end`, which belong to one piece of code. That code may also read earlier slots.
#[derive(Clone)]
struct Frame {
    first: usize,
    /// What the first slots hold from one run to the next. The code writes only the others.
    constants: Vec<f64>,
    end: usize,
    /// The slot of each result of its flow.
    results: Vec<u32>,
}

impl Frame {
    /// Copies the results out of a workspace.
    #[inline(always)]
    fn collect<T: Copy>(&self, slots: &[T], values: &mut [T], slopes: &mut [T]) {
        for (results, numbers) in [(&self.results[values.len()..], slopes), (&self.results, values)] {
            numbers.iter_mut().zip(results).for_each(|(number, &slot)| *number = slots[slot as usize]);
        }
    }
}
