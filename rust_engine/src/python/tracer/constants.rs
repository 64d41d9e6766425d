//! The constants of a trace, each kept once. Data that a function holds can make them half of its operands.

use std::collections::TryReserveError;

use super::operands::Operand;

/// They are told apart by their bits, so 0.0 is not -0.0.
#[derive(Default)]
pub struct Constants {
    values: Vec<f64>,
    /// A hash table with linear probing, at most half full, of indices plus 1. At 4 bytes a slot, it takes a quarter
    /// of the cache that a map from bits to indices would.
    slots: Vec<u32>,
}

impl Constants {
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// An operand's number in a `Recording`.
    #[inline(always)]
    pub fn number(&mut self, operand: &Operand) -> Result<i32, TryReserveError> {
        Ok(if operand.number == Operand::UNNUMBERED { !(self.index(operand.value)? as i32) } else { operand.number })
    }

    /// The index of a value, which is added if it is new.
    fn index(&mut self, value: f64) -> Result<u32, TryReserveError> {
        self.reserve(1)?;
        let slot = self.slot(value);
        if self.slots[slot] == 0 {
            self.values.push(value);
            self.slots[slot] = self.values.len() as u32;
        }
        Ok(self.slots[slot] - 1)
    }

    /// The slot that holds a value, or the empty one where it belongs.
    #[inline]
    fn slot(&self, value: f64) -> usize {
        let (bits, mask) = (value.to_bits(), self.slots.len() - 1);
        // Round numbers differ only in their high bits, and neighbours only in their low ones.
        let product = u128::from(bits ^ bits >> 32) * 0x9e37_79b9_7f4a_7c15;
        let mut slot = ((product >> 32) ^ (product >> 64)) as usize & mask;
        while self.slots[slot] != 0 && self.values[self.slots[slot] as usize - 1].to_bits() != bits {
            slot = (slot + 1) & mask;
        }
        slot
    }

    /// Makes room for `more` new values. Growing once for a whole array saves hashing its elements again. They
    /// may all be equal, so it takes no more than a million on trust.
    #[inline]
    pub fn reserve(&mut self, more: usize) -> Result<(), TryReserveError> {
        let wanted = 2 * (self.values.len() + more.min(1 << 20));
        if wanted > self.slots.len() { self.grow(wanted.next_power_of_two()) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, least: usize) -> Result<(), TryReserveError> {
        let size = least.max(4 * self.slots.len()).max(64);
        self.values.try_reserve(size / 2 - self.values.len())?;
        self.slots.clear();
        self.slots.try_reserve_exact(size)?;
        self.slots.resize(size, 0);
        for (index, &value) in (1..).zip(&self.values) {
            let slot = self.slot(value);
            self.slots[slot] = index;
        }
        Ok(())
    }
}
