//! Finds the ops that have come before.

use super::draft::{Draft, Value};
use crate::census::{Event, count};
use crate::ir::op::Op;
use crate::ir::tape::Tape;
use crate::maths::lanes::Real;
use crate::mix;

/// The search gives up after so many entries, so that no graph makes it slow.
const PATIENCE: usize = 64;

/// A hash table of ops that is at most half full. It never grows, and at a word for each entry it stays in the cache.
#[derive(Default)]
pub struct Seen {
    /// 0, or an op's first result in the low bits and a part of its hash in the others.
    entries: Vec<u32>,
    low_bits: u32,
}

impl Seen {
    pub fn new(tape: &Tape) -> Seen {
        // A power other than a square may become two products, and any op may add a constant.
        let expands = |&(op, args): &(Op, &[u32])| op == Op::Pow && tape.constant(args[1]) != Some(2.0);
        let most_ops = tape.ops().len() + tape.ops().filter(expands).count();
        let most_values = tape.n_values() + most_ops;
        let low_bits = u32::try_from(most_values.next_power_of_two() - 1).unwrap_or(u32::MAX);
        Seen { entries: vec![0; (2 * most_ops).next_power_of_two()], low_bits }
    }
}

impl<T: Real> Draft<'_, T> {
    /// Adds an op, unless an equal one came before. Returns the first result.
    #[inline(always)]
    pub fn merge(&mut self, op: Op, args: &[u32]) -> u32 {
        let (pairs, odd) = args.as_chunks();
        let start = u64::from(op as u8) << 56 | odd.first().map_or(0, |&last| u64::from(last) << 24);
        let hash = pairs.iter().fold(start, |hash, &[a, b]| mix(hash, u64::from(a) << 32 | u64::from(b)));
        let (hash, low_bits) = (mix(0, hash ^ hash >> 32), self.seen.low_bits);
        let (tag, last) = (hash as u32 & !low_bits, self.seen.entries.len() - 1);
        // Most ops are the first to read their newest operand. With that for a first guess, the table fills in order.
        let mut index = args[0].max(args[args.len() - 1]) as usize;
        for probe in 0..PATIENCE {
            let entry = &mut self.seen.entries[index & last];
            let earlier = *entry & low_bits;
            if *entry == 0 {
                *entry = tag | self.values.len() as u32;
                break;
            } else if *entry == tag | earlier
                && self.value(earlier) == Value::Result(op)
                && self.args(earlier).iter().eq(args)
            {
                count(Event::Merged);
                return earlier;
            }
            index = (hash >> 32) as usize + probe * 0x9e37;
        }
        self.push(op, args)
    }
}
