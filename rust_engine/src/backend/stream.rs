//! An instruction stream in the making, and the slots that hold its values.
//!
//! A value's slot is free again after its last use, so the few that are live stay in the first-level cache.
//! Slots are given out at the end. Until then a word of the stream names a lane of a *virtual register*, of which there
//! are as many as are asked for. In this module every register is a virtual one.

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
    /// Whether more lanes were asked for than a word can name. The words are then of no use.
    is_full: bool,
}

/// The word that writes a register for the first time. It is written after the other operands have been read.
pub fn first_write(lane: u32) -> u32 {
    lane ^ READ ^ WRITE
}

impl Stream {
    pub fn new(lanes: usize, expected_words: usize, recycle: bool) -> Stream {
        let words = super::memory::with_room(expected_words);
        Stream { words, shift: lanes.ilog2(), kept: Vec::new(), recycle, is_full: false }
    }

    /// The first lane of `n` new registers. Each gets its slots wherever some are free.
    pub fn registers(&mut self, n: usize) -> u32 {
        assert!(n << self.shift < READ as usize, "callers limit the size of a flow");
        self.is_full |= (self.kept.len() + n) << self.shift >= READ as usize;
        let register = if self.is_full { 0 } else { self.kept.len() };
        self.kept.resize(self.kept.len().max(register + n), !self.recycle);
        let first = register << self.shift;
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
    /// `None` if there are too many of either kind to tell them apart.
    ///
    /// Going backwards, a register takes slots at its last read and frees them where it is written. Those freed
    /// last are taken first, so an adjoint accumulates in place.
    pub fn finish(mut self, reserved: usize) -> Option<(Vec<u32>, usize)> {
        if self.is_full || reserved >= READ as usize {
            return None;
        }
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
        Some((self.words, end as usize))
    }
}

#[test]
fn a_stream_with_more_lanes_or_slots_than_a_word_can_name_gives_no_code() {
    let fits = |counts: &[usize], reserved: usize| {
        let mut stream = Stream::new(1 << 20, 0, true);
        counts.iter().for_each(|&n| _ = stream.row(n));
        stream.finish(reserved).is_some()
    };
    assert!(fits(&[1000, 23], (1 << 30) - 1));
    assert!(!fits(&[1000, 24], 0) && !fits(&[100, 1000, 1], 0) && !fits(&[1], 1 << 30));
}
