//! The slots of a frame. Each is used again once its value is dead, so that the workspace stays in the cache.

use rustc_hash::FxHashMap;

/// Consecutive slots that a call fills. They are free again when all their values are dead.
struct Row {
    first: u32,
    len: u32,
    live: u32,
}

pub struct Slots {
    first: u32,
    /// The first slot that was never taken.
    pub end: u32,
    recycle: bool,
    /// Those freed last are taken first.
    free: Vec<u32>,
    rows: Vec<Row>,
    /// For each slot from `first` on that is in a row, which.
    row_of: Vec<u32>,
    free_rows: FxHashMap<u32, Vec<u32>>,
}

impl Slots {
    pub fn new(first: u32, recycle: bool) -> Slots {
        let (free, rows, row_of, free_rows) = Default::default();
        Slots { first, end: first, recycle, free, rows, row_of, free_rows }
    }

    #[inline(always)]
    pub fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.end += 1;
            self.end - 1
        })
    }

    #[inline(always)]
    pub fn release(&mut self, slot: u32) {
        if self.recycle {
            self.free.push(slot);
        }
    }

    /// The first slot of a row of `n` values, in whole vectors of `width` slots.
    pub fn take_row(&mut self, n: usize, width: usize) -> u32 {
        let len = n.next_multiple_of(width) as u32;
        let row = self.free_rows.get_mut(&len).and_then(Vec::pop).unwrap_or_else(|| {
            let first = self.end.next_multiple_of(width as u32);
            (self.end..first).for_each(|gap| self.release(gap));
            self.end = first + len;
            self.row_of.resize((self.end - self.first) as usize, self.rows.len() as u32);
            self.rows.push(Row { first, len, live: 0 });
            self.rows.len() as u32 - 1
        });
        self.rows[row as usize].live = n as u32;
        self.rows[row as usize].first
    }

    /// Notes that `n` values are dead in the row that has this slot.
    pub fn release_in_row(&mut self, slot: u32, n: usize) {
        let row = self.row_of[(slot - self.first) as usize];
        let Row { len, live, .. } = &mut self.rows[row as usize];
        *live -= n as u32;
        if *live == 0 && self.recycle {
            self.free_rows.entry(*len).or_default().push(row);
        }
    }
}
