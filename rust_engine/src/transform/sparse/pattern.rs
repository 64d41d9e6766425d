//! Which outputs each input reaches.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::elimination::Paths;
use crate::ir::tape::MAX_VALUES;

/// Compressed rows: those of row `i` are `columns[starts[i]..starts[i + 1]]`, in rising order.
pub struct Pattern {
    pub starts: Vec<u32>,
    pub columns: Vec<u32>,
}

impl Pattern {
    /// It follows 64 inputs at a time, as the bits of a word, through those vertices alone that they reach.
    pub(super) fn of(paths: &Paths, n_inputs: usize, first_output: u32) -> Result<Pattern, String> {
        let n_vertices = paths.n_vertices();
        let (mut spans, mut targets) = (vec![0], Vec::new());
        for vertex in 0..first_output {
            targets.extend(paths.targets(vertex));
            spans.push(targets.len());
        }
        let (mut reach, mut waiting) = (vec![0u64; n_vertices], BinaryHeap::new());
        let (mut words, mut starts) = (Vec::new(), vec![0u32; n_vertices - first_output as usize + 1]);
        let (mut rows, mut n_entries) = (Vec::new(), 0);
        for first in (0..n_inputs).step_by(64) {
            for (k, bits) in reach[first..n_inputs.min(first + 64)].iter_mut().enumerate() {
                *bits = 1 << k;
                waiting.push(Reverse(first + k));
            }
            while let Some(Reverse(vertex)) = waiting.pop() {
                let bits = std::mem::take(&mut reach[vertex]);
                for &target in &targets[spans[vertex]..spans[vertex + 1]] {
                    match (reach[target as usize], target.checked_sub(first_output)) {
                        (0, Some(row)) => rows.push(row as usize),
                        (0, None) => waiting.push(Reverse(target as usize)),
                        _ => {}
                    }
                    reach[target as usize] |= bits;
                }
            }
            for row in rows.drain(..) {
                let bits = std::mem::take(&mut reach[first_output as usize + row]);
                starts[row + 1] += bits.count_ones();
                n_entries += bits.count_ones() as usize;
                words.push((row as u32, first as u32, bits));
            }
            if n_entries > MAX_VALUES {
                return Err(format!("its derivative has over {} million nonzeros", MAX_VALUES / 1_000_000));
            }
        }
        (1..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let (mut columns, mut next) = (vec![0; n_entries], starts.clone());
        for (row, first, mut bits) in words {
            while bits != 0 {
                columns[next[row as usize] as usize] = first + bits.trailing_zeros();
                next[row as usize] += 1;
                bits &= bits - 1;
            }
        }
        Ok(Pattern { starts, columns })
    }

    /// The row and the column of each entry.
    pub fn entries(&self) -> impl Iterator<Item = (u32, u32)> {
        let own = |(row, span): (u32, &[u32])| {
            self.columns[span[0] as usize..span[1] as usize].iter().map(move |&column| (row, column))
        };
        (0..).zip(self.starts.windows(2)).flat_map(own)
    }
}
