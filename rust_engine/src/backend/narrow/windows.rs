//! Which parts of memory the general registers point at.
//!
//! An offset from -128 to 127 takes one byte, and any other four. The memory that a register reaches in one byte is
//! its *window*, which *shows* the operands in it. AVX-512 scales that byte, so that a window has 256 operands.

use std::hint::select_unpredictable;

use super::x86::Source;
use super::{Form, Width};

/// A general register.
pub type Base = u8;

/// This register stays at the first slots, and far slots are reached from it.
pub const RBX: Base = 3;
/// These move: `rbp` and `r13` to `r15`, which calls preserve, and then `rax`, `rcx` and `r8` to `r11`.
const MOVING: [Base; 10] = [5, 13, 14, 15, 0, 1, 8, 9, 10, 11];
const PRESERVED: usize = 4;

/// A move takes seven bytes and a hit saves three. So it takes this many misses, each soon after the one before.
const STREAK: u8 = 3;
const SOON: u32 = 24;
const PAGES: usize = 512;
const NO_PAGE: u32 = u32::MAX;

/// What is known of a page: an aligned span as long as a window. Pages with the same low bits share an entry.
#[derive(Clone, Copy)]
struct Page {
    last_use: u32,
    misses: u8,
    base: Base,
}

/// A register and an offset that reach an operand, if it is `shown`. If not, a window may be `wanted` there.
pub struct Look {
    pub base: Base,
    pub offset: u8,
    pub shown: bool,
    pub wanted: bool,
}

pub struct Windows {
    /// For slots and for constants: the logarithms of an operand's bytes, and of its length in an offset's units.
    shifts: [(u32, u32); 2],
    pages: [Page; PAGES],
    /// For each register, its page.
    shown: [u32; 16],
    /// Which of `MOVING` was last thought of for a move.
    turn: usize,
    /// Time is counted in accesses.
    now: u32,
    last_call: u32,
    /// Where `RBX` points, in bytes.
    pub anchor: i32,
    /// Whether the function at hand may use the registers that calls preserve.
    pub saving: bool,
}

impl Windows {
    pub fn new(form: Form) -> Windows {
        let shifts = [form.slot_bytes(), form.size].map(usize::ilog2);
        let shifts = shifts.map(|shift| (shift, if form.width == Width::Zmm { 0 } else { shift }));
        let (pages, mut shown) = ([Page { last_use: 0, misses: 0, base: RBX }; PAGES], [NO_PAGE; 16]);
        shown[RBX as usize] = 0;
        let anchor = 128 << (shifts[0].0 - shifts[0].1);
        Windows { shifts, pages, shown, turn: 0, now: SOON, last_call: 0, anchor, saving: false }
    }

    /// Starts a function, in which only `RBX` is set.
    pub fn enter(&mut self, saving: bool) {
        (self.saving, self.now) = (saving, self.now + SOON + 1);
        MOVING.iter().for_each(|&base| self.shown[base as usize] = NO_PAGE);
    }

    /// The operand's index, and 1 if it is a constant.
    #[inline(always)]
    fn split(operand: Source) -> (u32, usize) {
        match operand {
            Source::Slot(slot) => (slot, 0),
            Source::Constant(index) => (index, 1),
            Source::Register(_) => unreachable!("a register has no address"),
        }
    }

    /// The operand's page, and its offset from the middle of that.
    #[inline(always)]
    fn locate(&self, operand: Source) -> (u32, u8) {
        let (index, constant) = Self::split(operand);
        let units = index << self.shifts[constant].1;
        (units >> 8 << 1 | constant as u32, units as u8 ^ 128)
    }

    /// In bytes, from the start of the workspace or of the constants.
    #[inline(always)]
    pub fn offset(&self, operand: Source) -> i32 {
        let (index, constant) = Self::split(operand);
        (index << self.shifts[constant].0) as i32
    }

    /// The offset of where a register that shows the operand points.
    pub fn middle(&self, operand: Source) -> i32 {
        let (bytes, units) = self.shifts[Self::split(operand).1];
        ((self.locate(operand).0 >> 1 << 8 | 128) << (bytes - units)) as i32
    }

    /// Notes an access. It has no branches, which in an irregular graph would often be mispredicted.
    #[inline(always)]
    pub fn look(&mut self, operand: Source) -> Look {
        let (id, offset) = self.locate(operand);
        let page = &mut self.pages[id as usize % PAGES];
        let base = select_unpredictable(id == 0, RBX, page.base % 16);
        let shown = self.shown[base as usize] == id;
        let misses = (page.misses & u8::from(self.now - page.last_use < SOON).wrapping_neg()) + u8::from(!shown);
        let wanted = misses >= STREAK;
        self.now += 1;
        (page.last_use, page.misses) = (self.now, misses & u8::from(!wanted).wrapping_neg());
        Look { base, offset, shown, wanted }
    }

    /// The register that is to show the operand from now on, unless the next few in turn are all in use.
    pub fn assign(&mut self, operand: Source) -> Option<Base> {
        let first = if self.saving { 0 } else { PRESERVED };
        let end = if self.now - self.last_call <= SOON { PRESERVED } else { MOVING.len() };
        for _ in 0..PRESERVED.min(end - first) {
            self.turn = if (first..end - 1).contains(&self.turn) { self.turn + 1 } else { first };
            let (base, id) = (MOVING[self.turn], self.locate(operand).0);
            let shown = &mut self.shown[base as usize];
            if *shown == NO_PAGE || self.now - self.pages[*shown as usize % PAGES].last_use > SOON {
                (*shown, self.pages[id as usize % PAGES].base) = (id, base);
                return Some(base);
            }
        }
        None
    }

    /// Forgets the registers that a call overwrites.
    #[inline(always)]
    pub fn call(&mut self) {
        self.last_call = self.now;
        MOVING[PRESERVED..].iter().for_each(|&base| self.shown[base as usize] = NO_PAGE);
    }
}
