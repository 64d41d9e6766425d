//! Dot products of vectors, lane by lane. They are collected first, since those that share factors share their loads.

use std::ops::Range;

use super::{Assembler, Table};
use crate::backend::stream::first_write;
use crate::backend::wide::operands::are_same;
use crate::backend::wide::{Shape, TILE};
use crate::census::{Event, count};

/// After so many words of gathers, the dot products that read them run, while those are in the first-level cache.
const MOST_GATHERED: usize = 512;
/// Fewer terms are not worth a tile, and fewer dot products are not worth a run of their own.
const LEAST_TERMS: u32 = 3;
const LEAST_FIXED: usize = 4;

#[derive(Clone, Copy)]
struct Dot {
    /// Where its factors start. The products of two vectors come before the vectors that a scalar weights.
    start: usize,
    products: u32,
    weighted: u32,
    y: u32,
}

#[derive(Default)]
pub struct Dots {
    list: Vec<Dot>,
    factors: [Vec<u32>; 2],
    /// The terms of the one being written.
    pub products: Vec<[u32; 2]>,
    pub weighted: Vec<[u32; 2]>,
    sides: Vec<Option<usize>>,
}

impl Dots {
    /// Ends a dot product, which goes in the register `y`.
    pub fn end(&mut self, y: u32) {
        let (products, weighted) = (self.products.len() as u32, self.weighted.len() as u32);
        self.list.push(Dot { start: self.factors[0].len(), products, weighted, y });
        for (side, factors) in self.factors.iter_mut().enumerate() {
            factors.extend(self.products.iter().map(|term| term[side]));
            factors.extend(self.weighted.iter().map(|term| term[side]));
        }
        self.products.clear();
        self.weighted.clear();
    }

    fn side(&self, i: usize, side: usize) -> &[u32] {
        let Dot { start, products, weighted, .. } = self.list[i];
        &self.factors[side][start..][..(products + weighted) as usize]
    }

    fn scalars(&self, i: usize) -> &[u32] {
        &self.side(i, 1)[self.list[i].products as usize..]
    }

    /// Whether there is a dot product `j`, with as many terms of each sort as `i`.
    fn alike(&self, i: usize, j: usize) -> bool {
        let terms = |dot: &Dot| (dot.products, dot.weighted);
        self.list.get(j).map(terms) == Some(terms(&self.list[i]))
    }

    /// Brings the rows that start with the same first factor together. A row is those that share their second factors.
    fn sort_rows(&mut self) {
        let key = |dot: &Dot, side: usize| self.factors[side][dot.start];
        let mut rows = Vec::from_iter(self.list.chunk_by(|a, b| key(a, 1) == key(b, 1)));
        if !rows.is_sorted_by_key(|row| key(&row[0], 0)) {
            count(Event::RowsSorted);
            rows.sort_by_key(|row| key(&row[0], 0));
            self.list = rows.concat();
        }
    }

    /// The rows and columns of the matrix product that starts at `first`. Those of a row share their second factors,
    /// and those of a column their first.
    fn matrix(&self, first: usize) -> (usize, usize) {
        let Dot { products, weighted, .. } = self.list[first];
        if products.min(weighted) > 0 || products.max(weighted) < LEAST_TERMS {
            return (1, 1);
        }
        let share = |i: usize, j: usize, side: usize| self.alike(i, j) && self.side(i, side) == self.side(j, side);
        let columns = 1 + (first + 1..).take_while(|&j| share(first, j, 1)).count();
        let fits = |&row: &usize| (0..columns).all(|k| share(first + k, row + k, 0) && share(row, row + k, 1));
        (1 + (first + columns..).step_by(columns).take_while(fits).count(), columns)
    }
}

/// `0..n` in the fewest spans of at most `most`, which are as even as can be.
fn spans(n: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = n.div_ceil(most);
    let end = move |k: usize| k * (n / parts) + k.min(n % parts);
    (0..parts).map(move |k| end(k)..end(k + 1))
}

impl Assembler<'_> {
    pub(super) fn dots_across(&mut self, nodes: &[u32], groups: &[Range<usize>], terms: usize) {
        let (first, mut mark) = (self.operands.stream.registers(groups.len()), self.operands.stream.words.len());
        // For each term, which factor is a scalar.
        let mut sides = std::mem::take(&mut self.dots.sides);
        sides.clear();
        sides.resize(terms, None);
        for (group, y) in groups.iter().zip((first..).step_by(self.operands.width)) {
            let nodes = &nodes[group.clone()];
            let mut table = Table::new(&self.operands, nodes);
            for (k, side) in sides.iter_mut().enumerate() {
                let factors = table.columns(2 * k);
                *side = match factors.map(are_same) {
                    [false, false] => None,
                    [true, false] => Some(0),
                    [false, true] => Some(1),
                    // A lone lane goes as the group before it did. A vector of one constant takes no instruction.
                    _ if nodes.len() == 1 => *side,
                    _ => Some(usize::from(self.operands.flow.constant(factors[1][0]).is_none())),
                };
                match *side {
                    Some(k) => self
                        .dots
                        .weighted
                        .push([self.operands.vector(factors[1 - k]), self.operands.scalar(factors[k][0])]),
                    None => self.dots.products.push(factors.map(|factor| self.operands.vector(factor))),
                }
            }
            self.dots.end(y);
            self.assign(nodes, 0, y);
            if terms < LEAST_TERMS as usize && self.operands.stream.words.len() > mark + MOST_GATHERED {
                self.write_dots();
                mark = self.operands.stream.words.len();
            }
        }
        self.dots.sides = sides;
        // Those of the next role may make a matrix product with these.
        if terms < LEAST_TERMS as usize {
            self.write_dots();
        }
    }

    /// Writes the instructions for all that were collected.
    pub fn write_dots(&mut self) {
        let Some(last) = self.dots.list.last() else { return };
        if last.products + last.weighted >= LEAST_TERMS && self.dots.list.len() >= 8 {
            self.dots.sort_rows();
        }
        let (mut dots, mut i) = (std::mem::take(&mut self.dots), 0);
        while let Some(&Dot { products, weighted, .. }) = dots.list.get(i) {
            let (rows, columns) = if self.use_tiles { dots.matrix(i) } else { (1, 1) };
            let fixed = |&j: &usize| dots.alike(i, j) && dots.scalars(i) == dots.scalars(j);
            let can_fix = rows * columns == 1 && products <= 2 && (1..=2).contains(&weighted);
            let n_fixed = if can_fix { (i..).take_while(fixed).count() } else { 0 };
            i += if rows * columns > 1 {
                self.tiles(&dots, i, rows, columns);
                rows * columns
            } else if n_fixed >= LEAST_FIXED {
                self.fixed(&dots, i..i + n_fixed);
                n_fixed
            } else {
                self.words.extend(dots.side(i, 0).iter().zip(dots.side(i, 1)).flat_map(|(&a, &b)| [a, b]));
                self.words.push(first_write(dots.list[i].y));
                self.end(Shape::Across { products, weighted });
                1
            };
        }
        dots.list.clear();
        dots.factors.iter_mut().for_each(Vec::clear);
        self.dots = dots;
    }

    fn fixed(&mut self, dots: &Dots, span: Range<usize>) {
        let Dot { products, weighted, .. } = dots.list[span.start];
        self.flush();
        self.operands.begin(Shape::Fixed { products, weighted }, span.len() as u32);
        let words = &mut self.operands.stream.words;
        words.extend(dots.scalars(span.start));
        for i in span {
            let (left, weighted) = dots.side(i, 0).split_at(products as usize);
            left.iter().zip(dots.side(i, 1)).for_each(|(&a, &b)| words.extend([a, b]));
            weighted.iter().for_each(|&a| words.push(a));
            words.push(first_write(dots.list[i].y));
        }
    }

    fn tiles(&mut self, dots: &Dots, first: usize, all_rows: usize, all_columns: usize) {
        let (Dot { products, weighted, .. }, at) = (dots.list[first], |i: usize, j: usize| first + i * all_columns + j);
        let terms = products + weighted;
        for columns in spans(all_columns, if all_rows == 1 { TILE.0 } else { TILE.1 }) {
            for rows in spans(all_rows, TILE.0) {
                let of_rows = rows.clone().map(|i| dots.side(at(i, 0), 1));
                let lists = of_rows.chain(columns.clone().map(|j| dots.side(at(0, j), 0)));
                let step = rows.len() + columns.len();
                self.words.resize(step * terms as usize, 0);
                for (k, factors) in lists.enumerate() {
                    self.words.chunks_exact_mut(step).zip(factors).for_each(|(term, &factor)| term[k] = factor);
                }
                for i in rows.clone() {
                    self.words.extend(columns.clone().map(|j| first_write(dots.list[at(i, j)].y)));
                }
                self.end(Shape::Tile {
                    rows: rows.len() as u8,
                    columns: columns.len() as u8,
                    weighted: weighted > 0,
                    terms,
                });
            }
        }
    }
}
