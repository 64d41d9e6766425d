//! Copies results out of a workspace, a vector at a time where they lie side by side.

use crate::maths::lanes::all_finite;
use crate::maths::simd::Vector;

/// So many stretches are checked for NaNs and infinities at a time, while they are in the first-level cache.
const CHECKED: usize = 128;

pub enum Collect {
    Slots(Vec<u32>),
    /// The first slot and the length of each stretch of consecutive slots, a vector's at most. Then the last few slots.
    Stretches(Vec<[u32; 2]>, Vec<u32>),
}

impl Collect {
    pub fn new(slots: &[u32], width: usize) -> Collect {
        // A stretch is copied as a whole vector, so it needs that much room after its start.
        let (most, last) = slots.split_at(slots.len().saturating_sub(width - 1));
        let stretches = most.chunk_by(|&a, &b| b == a + 1).flat_map(|stretch| stretch.chunks(width));
        let stretches: Vec<_> = stretches.map(|stretch| [stretch[0], stretch.len() as u32]).collect();
        if 3 * stretches.len() < most.len() {
            Collect::Stretches(stretches, last.to_vec())
        } else {
            Collect::Slots(slots.to_vec())
        }
    }

    /// The workspace has a vector's room after each of the slots, and there is a number for each. Returns whether they
    /// are all finite.
    #[inline(always)]
    pub fn run<V: Vector>(&self, workspace: &[V::Real], numbers: &mut [V::Real]) -> bool {
        let (mut done, mut finite) = (0, true);
        let slots = match self {
            Collect::Slots(slots) => slots,
            Collect::Stretches(stretches, last) => {
                for stretches in stretches.chunks(CHECKED) {
                    let start = done;
                    for &[first, len] in stretches {
                        numbers[done..][..V::LANES].copy_from_slice(&workspace[first as usize..][..V::LANES]);
                        done += len as usize;
                    }
                    finite &= all_finite(&numbers[start..done]);
                }
                last
            }
        };
        numbers[done..].iter_mut().zip(slots).for_each(|(number, &slot)| *number = workspace[slot as usize]);
        finite & all_finite(&numbers[done..])
    }
}
