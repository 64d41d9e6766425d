//! From a simplified tape to code that runs: the flow, its three back ends, and their verifier.

pub mod batch;
pub mod choice;
pub mod flow;
mod memory;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod stream;
pub mod verify;
mod wide;

use crate::runtime::program::Rows;

/// A way to run one point.
trait Single<T>: Send + Sync {
    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]);
}

/// Fills the values and the slopes, given their places.
fn collect<T: Copy>(places: &[T], results: &[u32], values: &mut [T], slopes: &mut [T]) {
    for (results, numbers) in [(&results[values.len()..], slopes), (results, values)] {
        numbers.iter_mut().zip(results).for_each(|(number, &place)| *number = places[place as usize]);
    }
}
