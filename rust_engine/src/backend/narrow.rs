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

use super::Single;
use super::flow::Flow;
use super::memory::{ask_for_huge_pages, filled};
use crate::maths::simd::{Element, Vector};
use crate::runtime::pool::Pool;
use crate::runtime::program::{Rows, deposit};
use calls::Ymm;

pub struct Narrow<T: Element> {
    simd: Avx2,
    /// A function of the workspace's address, which touches only its first `n_places`.
    code: Mmap,
    /// What the first places hold: room for the inputs, then constants.
    leaves: Vec<T>,
    n_places: usize,
    /// The place of each of the flow's results.
    results: Vec<u32>,
    workspaces: Pool<Vec<Ymm<T>>>,
}

impl<T: Element> Narrow<T> {
    /// `None` if the system allows no new code.
    pub fn new(simd: Avx2, flow: &Flow) -> Option<Self> {
        let translation = translate::translate(flow, size_of::<T>(), Ymm::<T>::LANES, calls::address::<T>);
        if super::verify::is_on() {
            verify::verify::<T>(&translation, flow, Ymm::<T>::LANES);
        }
        let translate::Translation { bytes, leaves, n_places, results } = translation;
        let mut code = MmapMut::map_anon(bytes.len()).ok()?;
        ask_for_huge_pages(code.as_mut_ptr(), bytes.len());
        code.copy_from_slice(&bytes);
        let (code, leaves) = (code.make_exec().ok()?, leaves.into_iter().map(T::from_f64).collect());
        Some(Narrow { simd, code, leaves, n_places, results, workspaces: Pool::default() })
    }

    fn workspace(&self) -> Vec<Ymm<T>> {
        let mut vectors = filled(Ymm::zero(self.simd), self.n_places.div_ceil(Ymm::<T>::LANES));
        Vector::flatten(&mut vectors)[..self.leaves.len()].copy_from_slice(&self.leaves);
        vectors
    }
}

impl<T: Element> Single<T> for Narrow<T> {
    fn run_one(&self, parts: &[Rows<T>], values: &mut [T], slopes: &mut [T]) {
        let run = |vectors: &mut Vec<Ymm<T>>| {
            let places = Vector::flatten(vectors);
            deposit(parts, 0, places);
            // SAFETY: `code` is such a function, for instructions that the CPU has, and the workspace has its size.
            unsafe { std::mem::transmute::<*const u8, extern "C" fn(*mut T)>(self.code.as_ptr())(places.as_mut_ptr()) };
            super::collect(places, &self.results, values, slopes)
        };
        self.workspaces.with(|| self.workspace(), run)
    }
}
