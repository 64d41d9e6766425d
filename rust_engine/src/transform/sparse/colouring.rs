//! Which rows of a Jacobian can share a seed. For columns, it is given the transpose.

/// A colour for each row that has a wanted entry, and -1 for the others. No other row of a colour has an entry in the
/// column of a wanted one. `rows` gives each row's columns, and whether each is wanted.
pub fn colours<'a>(rows: impl Iterator<Item = (&'a [u32], &'a [bool])>, n_columns: usize) -> Vec<i32> {
    // For each column, as bits: the colours that want its entry, and those that have one.
    let (mut taken, mut barred) = (vec![[Vec::<u64>::new(), Vec::new()]; n_columns], Vec::<u64>::new());
    let colour = |(columns, wanted): (&[u32], &[bool])| {
        if !wanted.contains(&true) {
            return -1;
        }
        barred.clear();
        for (&column, &is_wanted) in columns.iter().zip(wanted) {
            let bits = &taken[column as usize][usize::from(is_wanted)];
            barred.resize(barred.len().max(bits.len()), 0);
            barred.iter_mut().zip(bits).for_each(|(word, bits)| *word |= bits);
        }
        let word = barred.iter().position(|&word| word != u64::MAX).unwrap_or(barred.len());
        let bit = barred.get(word).map_or(0, |word| word.trailing_ones());
        for (&column, &is_wanted) in columns.iter().zip(wanted) {
            for bits in &mut taken[column as usize][usize::from(!is_wanted)..] {
                bits.resize(bits.len().max(word + 1), 0);
                bits[word] |= 1 << bit;
            }
        }
        (64 * word as u32 + bit) as i32
    };
    rows.map(colour).collect()
}
