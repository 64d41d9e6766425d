//! Machine code, written in one pass: on scalars for one point of a deep, narrow graph, and on vectors for a batch.
//!
//! An interpreter sends each value through memory, which takes longer than the arithmetic. Here values stay in
//! registers, and there is nothing to dispatch.

mod calls;
mod dots;
mod inline;
mod part;
mod registers;
mod slots;
mod translate;
mod verify;
mod windows;
mod x86;

use fearless_simd::Avx2;
use memmap2::{Mmap, MmapMut};

use super::Frame;
use super::flow::{Flow, Kind};
use super::memory::ask_for_huge_pages;
use crate::census::Backend;
use crate::maths::simd::{Element, Pack, Simd};
pub use part::Part;
use translate::translate;
pub use verify::verify;

/// Past this many nodes and operands, the offsets in a batch's code might not fit their four bytes.
const LARGEST: usize = 1 << 24;

/// The most bytes of code or of workspace that a four-byte offset spans, with room for a window round the last.
const FARTHEST: usize = i32::MAX as usize - (1 << 16);

/// What a slot holds: one float, or a vector of AVX2 or AVX-512 with a point in each lane.
#[derive(Clone, Copy, PartialEq)]
enum Width {
    Scalar,
    Ymm,
    Zmm,
}

/// What the code is compiled for.
#[derive(Clone, Copy)]
struct Form {
    width: Width,
    /// The bytes of a float.
    size: usize,
    /// The function that is called for a node of so many operands.
    address: fn(Kind, usize) -> usize,
}

impl Form {
    fn scalar<T: Element>() -> Form {
        Form { width: Width::Scalar, size: size_of::<T>(), address: calls::scalar::address::<Avx2, T> }
    }

    fn vector<S: Simd, T: Element>() -> Option<Form> {
        if const { size_of::<Pack<S, T, 1>>() == 64 } {
            Some(Form { width: Width::Zmm, size: size_of::<T>(), address: calls::zmm::address::<S, T> })
        } else if const { size_of::<Pack<S, T, 1>>() == 32 } {
            Some(Form { width: Width::Ymm, size: size_of::<T>(), address: calls::ymm::address::<S, T> })
        } else {
            None
        }
    }

    #[inline(always)]
    fn slot_bytes(self) -> usize {
        match self.width {
            Width::Scalar => self.size,
            Width::Ymm => 32,
            Width::Zmm => 64,
        }
    }

    /// How many slots make one of the vectors that a called function works on.
    fn slots_in_vector(self) -> usize {
        32_usize.div_ceil(self.slot_bytes())
    }

    fn backend(self) -> Backend {
        if self.width == Width::Scalar { Backend::Narrow } else { Backend::Packed }
    }
}

/// The constants, and then for each segment a function of the workspace's address. None touches a slot past the frame.
pub struct Code<Bytes = Mmap> {
    form: Form,
    bytes: Bytes,
    /// Where each function starts.
    entries: Vec<u32>,
}

/// The code for one point, with a frame that starts at the slot `first`. The token is proof that the CPU has AVX2.
/// `None` if the system allows no new code, or if it or its frame is too long for an offset's four bytes.
pub fn compile<T: Element>(_: Avx2, flow: &Flow, part: Part, first: usize) -> Option<(Code, Frame)> {
    let (code, frame) = translate(Form::scalar::<T>(), flow, part, first, true);
    let fits = code.bytes.len().max(frame.end * size_of::<T>()) <= FARTHEST;
    Some((fits.then_some(code)?.install()?, frame))
}

/// The code for a point in each lane of a register, as one segment. `None` if there can be none here.
pub fn compile_batch<S: Simd, T: Element>(simd: S, flow: &Flow, recycle: bool) -> Option<(Code, Frame)> {
    let form = Form::vector::<S, T>().filter(|_| flow.len() + flow.operands().len() < LARGEST)?;
    simd.as_avx2()?;
    let (code, frame) = Part::whole(flow, |part| translate(form, flow, part, flow.n_inputs, recycle));
    Some((code.install()?, frame))
}

impl Code<Vec<u8>> {
    /// Moves it to memory that may be executed.
    fn install(self) -> Option<Code> {
        let mut mapping = MmapMut::map_anon(self.bytes.len()).ok()?;
        ask_for_huge_pages(mapping.as_mut_ptr(), self.bytes.len());
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::PopulateWrite); // one system call, in place of a fault for each page
        mapping.copy_from_slice(&self.bytes);
        Some(Code { form: self.form, bytes: mapping.make_exec().ok()?, entries: self.entries })
    }
}

impl Code {
    /// # Safety
    /// The code must be for slots of this type, and the workspace must hold its frame.
    #[inline(always)]
    pub unsafe fn run<Slot>(&self, segment: usize, slots: &mut [Slot]) {
        assert!(slots.as_ptr().addr().is_multiple_of(32));
        let entry = self.bytes.as_ptr().wrapping_add(self.entries[segment] as usize);
        // SAFETY: `translate` wrote a function of this signature at each entry, and `compile` and `compile_batch` take
        // proof that the CPU has its instructions. The caller promises that the slots it touches exist.
        unsafe { std::mem::transmute::<*const u8, extern "C" fn(*mut Slot)>(entry)(slots.as_mut_ptr()) }
    }
}
