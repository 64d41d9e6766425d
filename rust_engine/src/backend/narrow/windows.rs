//! Which parts of memory the general registers point at.
//!
//! An offset from -128 to 127 takes one byte, and any other four. The places that a register reaches in one byte are
//! its *window*. AVX-512 counts that byte in operands, so there a window has 256 slots or constants.

use super::x86::Source;
use super::{Form, Width};

/// A general register.
pub type Base = u8;

/// It stays at the first slots, and far slots are reached from it.
pub const RBX: Base = 3;
/// Those that move: `rbp` and `r13` to `r15`, which calls preserve, and then `rax`, `rcx` and `r8` to `r11`.
const MOVING: [Base; 10] = [5, 13, 14, 15, 0, 1, 8, 9, 10, 11];
const PRESERVED: usize = 4;

/// A move takes seven bytes and a hit saves three. So it takes this many misses, each soon after the one before.
const STREAK: u8 = 3;
const SOON: u32 = 24;
const NOTHING: u32 = u32::MAX;

/// What is known of a page: an aligned span as long as a window. Pages share these by their low bits.
#[derive(Clone, Copy)]
struct Page {
    id: u32,
    last_miss: u32,
    streak: u8,
    base: Base,
}

pub struct Windows {
    /// For slots and for constants: the logarithms of a place's bytes, and of the bytes that an offset counts in.
    shifts: [(u32, u32); 2],
    pages: [Page; 256],
    /// For each register, its page and when that was last used.
    shown: [u32; 16],
    used: [u32; 16],
    /// Time is counted in accesses.
    now: u32,
    last_call: u32,
    /// Whether the function at hand may use the registers that calls preserve.
    pub saving: bool,
}

impl Windows {
    pub fn new(form: Form) -> Windows {
        let shifts = [form.slot_bytes(), form.size].map(usize::ilog2);
        let shifts = shifts.map(|shift| (shift, if form.width == Width::Zmm { shift } else { 0 }));
        let (pages, mut shown) = ([Page { id: NOTHING, last_miss: 0, streak: 0, base: RBX }; 256], [NOTHING; 16]);
        shown[RBX as usize] = 0;
        Windows { shifts, pages, shown, used: [0; 16], now: 2 * SOON, last_call: 0, saving: false }
    }

    /// Starts a function, in which only `RBX` is set.
    pub fn enter(&mut self, saving: bool) {
        (self.saving, self.now) = (saving, self.now + SOON);
        MOVING.iter().for_each(|&base| self.shown[base as usize] = NOTHING);
    }

    /// The place's page, its offset from the middle of that, and the shift from an offset to bytes.
    #[inline(always)]
    fn locate(&self, place: Source) -> (u32, i8, u32) {
        let (index, constant) = match place {
            Source::Slot(slot) => (slot, 0),
            Source::Constant(index) => (index, 1),
            Source::Register(_) => unreachable!("a register has no address"),
        };
        let (size, unit) = self.shifts[constant];
        let units = index << (size - unit);
        (units >> 8 << 1 | constant as u32, (units ^ 128) as i8, unit)
    }

    /// Where a register that shows the place points, in bytes from the start of the workspace or of the constants.
    #[inline(always)]
    pub fn middle(&self, place: Source) -> i32 {
        let (id, _, unit) = self.locate(place);
        ((id >> 1 << 8 | 128) << unit) as i32
    }

    /// The register that shows the place, if any, and the offset.
    #[inline(always)]
    pub fn find(&mut self, place: Source) -> Result<(Base, i8), i8> {
        let (id, offset, _) = self.locate(place);
        let base = if id == 0 { RBX } else { self.pages[id as usize % 256].base % 16 };
        self.now += 1;
        if self.shown[base as usize] != id {
            return Err(offset);
        }
        self.used[base as usize] = self.now;
        Ok((base, offset))
    }

    /// The register that is to show the place from now on, if that seems worth a move.
    #[inline(always)]
    pub fn miss(&mut self, place: Source) -> Option<Base> {
        let id = self.locate(place).0;
        let page = &mut self.pages[id as usize % 256];
        let streak = if page.id == id && self.now - page.last_miss <= SOON { page.streak + 1 } else { 1 };
        (page.id, page.last_miss, page.streak) = (id, self.now, streak % STREAK);
        if streak < STREAK {
            return None;
        }
        let end = if self.now - self.last_call <= SOON { PRESERVED } else { MOVING.len() };
        let open = &MOVING[if self.saving { 0 } else { PRESERVED }..end];
        let base = *open.iter().min_by_key(|&&base| self.used[base as usize])?;
        if self.now - self.used[base as usize] <= SOON {
            return None;
        }
        (page.base, self.shown[base as usize], self.used[base as usize]) = (base, id, self.now);
        Some(base)
    }

    /// Forgets the registers that a call overwrites.
    #[inline(always)]
    pub fn call(&mut self) {
        self.last_call = self.now;
        MOVING[PRESERVED..].iter().for_each(|&base| self.shown[base as usize] = NOTHING);
    }
}
