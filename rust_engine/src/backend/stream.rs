//! An instruction stream in the making, and the slots that hold its values.
//!
//! A value's slot is free again after its last use, so the few that are live stay in the first-level cache.
//! Until then a word names a lane of a virtual register, of which there are as many as are asked for.

/// Marks a word as a lane of a register that has no slots yet. Any other word stays as it is.
pub const READ: u32 = 1 << 30;
/// The same, for the first write to a register.
const WRITE: u32 = 1 << 31;
const NO_SLOT: u32 = u32::MAX;

/// Reads and writes must be given in the order in which the interpreter does them.
pub struct Stream {
    pub words: Vec<u32>,
    /// A register has `1 << shift` lanes, which get consecutive slots.
    shift: u32,
    /// For each register, whether it has its slots to itself.
    kept: Vec<bool>,
    recycle: bool,
}

/// The word that writes a register for the first time. It is written after the other operands have been read.
pub fn first_write(lane: u32) -> u32 {
    lane ^ READ ^ WRITE
}

impl Stream {
    pub fn new(lanes: usize, expected_words: usize, recycle: bool) -> Stream {
        Stream { words: super::memory::with_room(expected_words), shift: lanes.ilog2(), kept: Vec::new(), recycle }
    }

    /// The first lane of `n` new registers.
    pub fn registers(&mut self, n: usize) -> u32 {
        let first = self.kept.len() << self.shift;
        self.kept.resize(self.kept.len() + n, !self.recycle);
        assert!(self.kept.len() << self.shift < READ as usize, "callers limit the size of a graph");
        READ | first as u32
    }

    /// The first lane of `n` new registers that get consecutive slots.
    pub fn row(&mut self, n: usize) -> u32 {
        let first = self.registers(n);
        self.keep(first, n << self.shift);
        first
    }

    /// Gives the registers of `n` lanes from `first` on consecutive slots, which no other register gets.
    pub fn keep(&mut self, first: u32, n: usize) {
        if first >= READ {
            let first = (first - READ) as usize;
            self.kept[first >> self.shift..=(first + n - 1) >> self.shift].fill(true);
        }
    }

    /// The words with slots for registers, and how many slots they need, the first `reserved` of which are left alone.
    ///
    /// Going backwards, a register takes slots at its last read and frees them where it is written. Those freed
    /// last are taken first, so an adjoint accumulates in place.
    pub fn finish(mut self, reserved: usize) -> (Vec<u32>, usize) {
        let width = 1 << self.shift;
        let mut end = (reserved as u32).next_multiple_of(width);
        let mut fresh = || {
            end += width;
            end - width
        };
        let mut slots: Vec<u32> = self.kept.iter().map(|&kept| if kept { fresh() } else { NO_SLOT }).collect();
        let mut free = Vec::new();
        for word in self.words.iter_mut().rev().filter(|word| **word >= READ) {
            let register = ((*word % READ) >> self.shift) as usize;
            if slots[register] == NO_SLOT {
                slots[register] = free.pop().unwrap_or_else(&mut fresh);
            }
            if *word >= WRITE && !self.kept[register] {
                free.push(slots[register]);
            }
            *word = slots[register] + (*word & (width - 1));
        }
        (self.words, end as usize)
    }
}
