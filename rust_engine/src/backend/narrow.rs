//! Loop mode for deep, narrow graphs: scalar machine code, written in one pass.
//!
//! Such a graph takes as long as its longest chain of ops. An interpreter sends each link through memory, which
//! takes longer than the arithmetic. Here values stay in registers, and there is nothing to dispatch.

mod calls;
mod translate;
mod verify;
mod x86;

use fearless_simd::Avx2;
use memmap2::{Mmap, MmapMut};

use super::Frame;
use super::flow::Flow;
use super::memory::ask_for_huge_pages;
use crate::maths::simd::{Element, Vector};
use calls::Ymm;
pub use verify::verify;

/// A function of the workspace's address, which touches nothing past its frame.
pub struct Code(Mmap);

/// The flow's inputs are in the slots `inputs`, and its frame starts at `first`. `None` if the system allows no new code.
pub fn compile<T: Element>(_: Avx2, flow: &Flow, inputs: &[u32], first: usize) -> Option<(Code, Frame)> {
    let (bytes, frame) =
        translate::translate(flow, inputs, first, size_of::<T>(), Ymm::<T>::LANES, calls::address::<T>);
    let mut code = MmapMut::map_anon(bytes.len()).ok()?;
    ask_for_huge_pages(code.as_mut_ptr(), bytes.len());
    code.copy_from_slice(&bytes);
    Some((Code(code.make_exec().ok()?), frame))
}

impl Code {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// # Safety
    /// The code must be for this `T`, and the workspace must hold its frame.
    #[inline(always)]
    pub unsafe fn run<T: Element>(&self, slots: &mut [T]) {
        assert!(slots.as_ptr().cast::<Ymm<T>>().is_aligned());
        // SAFETY: it is such a function, and `compile` was given proof that the CPU has its instructions.
        unsafe { std::mem::transmute::<*const u8, extern "C" fn(*mut T)>(self.0.as_ptr())(slots.as_mut_ptr()) }
    }
}
