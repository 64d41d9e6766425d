//! Between the rows of a batch, a point in each, and vectors that have a point in each lane.

use super::register::Register;
use super::{Element, Pack, Simd, Vector};
use crate::maths::lanes::all_finite;

/// Columns are taken in *strips* of this many, so that their vectors stay in the first-level cache.
const STRIP: usize = 64;

/// Calls `$function` with the number of lanes in a register as its last constant parameter.
macro_rules! by_width {
    ($simd:ident, $function:ident($($argument:expr),*)) => {
        $simd.vectorize(
            #[inline(always)]
            || match const { S::Register::<T>::LEN } {
                2 => $function::<S, T, K, 2>($simd, $($argument),*),
                4 => $function::<S, T, K, 4>($simd, $($argument),*),
                8 => $function::<S, T, K, 8>($simd, $($argument),*),
                _ => $function::<S, T, K, 16>($simd, $($argument),*),
            },
        )
    };
}

/// Lanes past the last row repeat it, so that they raise no rare case of their own.
pub fn rows_to_columns<S: Simd, T: Element, const K: usize>(simd: S, rows: &[T], columns: &mut [Pack<S, T, K>]) {
    let n = columns.len();
    if n >= S::Register::<T>::LEN {
        return by_width!(simd, squares_to_columns(rows, columns));
    }
    let (lanes, last) = (Pack::<S, T, K>::LANES, rows.len().saturating_sub(n));
    simd.vectorize(
        #[inline(always)]
        || {
            for (i, column) in columns.iter_mut().enumerate() {
                if n == 1 && rows.len() == lanes {
                    column.lanes_mut().copy_from_slice(rows);
                } else {
                    let rows = &rows[i..=i + last];
                    *column = column.gather(lanes, |point| rows[last.min(point * n)]);
                }
            }
        },
    )
}

/// Column `i` is `slots[columns[i]]`. Returns whether the rows are all finite.
pub fn columns_to_rows<S: Simd, T: Element, const K: usize>(
    simd: S,
    slots: &[Pack<S, T, K>],
    columns: &[u32],
    rows: &mut [T],
) -> bool {
    if columns.len() >= S::Register::<T>::LEN {
        return by_width!(simd, squares_to_rows(slots, columns, rows));
    }
    for (point, row) in rows.chunks_mut(columns.len().max(1)).enumerate() {
        row.iter_mut().zip(columns).for_each(|(g, &slot)| *g = slots[slot as usize].lanes()[point]);
    }
    all_finite(rows)
}

/// Transposes a *square* of `W` registers of `W` lanes. Each round is a perfect shuffle.
#[inline(always)]
fn transposed<S, T, V: Register<S, T>, const W: usize>(mut square: [V; W]) -> [V; W] {
    macro_rules! rounds {
        ($($round:literal)*) => {$(
            if W > 1 << $round {
                let before = square;
                for k in 0..W / 2 {
                    (square[2 * k], square[2 * k + 1]) = before[k].interleave(before[k + W / 2]);
                }
            }
        )*};
    }
    rounds!(0 1 2 3);
    square
}

/// Prefetches the column one strip on from `i`. Past the row's end, that is in the row `W` further down, which is read
/// next. The CPU's own prefetcher does not follow so many rows at once.
#[inline(always)]
fn prefetch<T, const W: usize>(_row: *const T, _i: usize, _n: usize) {
    // SAFETY: a prefetch of any address changes nothing, and all of x86-64 has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let ahead = _i + STRIP + if _i + STRIP < _n { 0 } else { (W - 1) * _n };
        _mm_prefetch::<_MM_HINT_T0>(_row.wrapping_add(ahead).cast())
    }
}

/// The first columns of the squares that cover a strip. The last square may overlap the one before.
#[inline(always)]
fn corners<const W: usize>(strip: usize, n: usize) -> impl Iterator<Item = usize> {
    (0..(n - strip).min(STRIP).div_ceil(W)).map(move |k| (strip + k * W).min(n - W))
}

#[inline(always)]
fn squares_to_columns<S: Simd, T: Element, const K: usize, const W: usize>(
    simd: S,
    rows: &[T],
    columns: &mut [Pack<S, T, K>],
) {
    let (n, zero) = (columns.len(), S::Register::<T>::splat(simd, T::default()));
    let last = rows.len() / n - 1;
    for strip in (0..n).step_by(STRIP) {
        for register in 0..K {
            let rows: [&[T]; W] = std::array::from_fn(|k| &rows[(register * W + k).min(last) * n..][..n]);
            for i in corners::<W>(strip, n) {
                let mut square = [zero; W];
                for k in 0..W {
                    square[k] = Register::load(simd, &rows[k][i..][..W]);
                    prefetch::<T, W>(rows[k].as_ptr(), i, n);
                }
                let (square, columns) = (transposed::<S, T, _, W>(square), &mut columns[i..][..W]);
                for k in 0..W {
                    square[k].store(&mut columns[k].lanes_mut()[register * W..][..W]);
                }
            }
        }
    }
}

#[inline(always)]
fn squares_to_rows<S: Simd, T: Element, const K: usize, const W: usize>(
    simd: S,
    slots: &[Pack<S, T, K>],
    columns: &[u32],
    rows: &mut [T],
) -> bool {
    let (n, zero) = (columns.len(), S::Register::<T>::splat(simd, T::default()));
    let mut finite = zero.equals(zero);
    for strip in (0..n).step_by(STRIP) {
        for (register, rows) in (0..K).zip(rows.chunks_mut(W * n)) {
            for i in corners::<W>(strip, n) {
                let (mut square, columns) = ([zero; W], &columns[i..][..W]);
                for k in 0..W {
                    square[k] = Register::load(simd, &slots[columns[k] as usize].lanes()[register * W..][..W]);
                }
                // A number times 0 is 0 unless it is not finite.
                let mut probe = zero;
                for column in square {
                    probe = column.mul_add(zero, probe);
                }
                finite = finite & probe.equals(zero);
                let square = transposed::<S, T, _, W>(square);
                for (k, row) in square.iter().enumerate() {
                    prefetch::<T, W>(rows.as_ptr().wrapping_add(k * n), i, n);
                    if let Some(lanes) = rows.get_mut(k * n + i..k * n + i + W) {
                        row.store(lanes);
                    }
                }
            }
        }
    }
    !S::Register::<T>::any(!finite)
}
