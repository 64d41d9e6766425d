//! The optimisations that can be switched off, to test each apart and to measure what it is worth.

macro_rules! techniques {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Which are on. Results differ in rounding only.
        #[derive(Clone, Copy, Debug)]
        pub struct Techniques { $($(#[$doc])* pub $name: bool,)* }

        impl Techniques {
            pub const ALL: Techniques = Techniques { $($name: true,)* };
            pub const NAMES: &[&str] = &[$(stringify!($name),)*];

            /// `None` if there is no technique of that name.
            pub fn without(self, name: &str) -> Option<Techniques> {
                match name {
                    $(stringify!($name) => Some(Techniques { $name: false, ..self }),)*
                    _ => None,
                }
            }
        }
    };
}

techniques! {
    /// Drop ops that do not reach the output.
    prune,
    /// Compute ops on constants while compiling, and replace ops by cheaper ones.
    fold,
    /// Compute an op that occurs twice only once.
    merge,
    /// Turn products and the sums that read them into one dot product.
    fuse,
    /// Give a value's slot to another after its last use.
    recycle,
    /// In batch mode, run a point in each lane of a vector. If this is off, gradients run row by row.
    lanes,
    /// In batch mode, run row by row where that is likely to be faster.
    rows,
    /// In batch mode, take the examples of a sum a few at a time, each with its backward pass.
    strips,
    /// Run dot products that share their factors together.
    tiles,
    /// In batch mode, write machine code.
    packed,
    /// In loop mode, run independent ops side by side in vectors.
    wide,
    /// Order the ops of a wide graph so that their operands lie next to each other.
    layout,
    /// In loop mode, write machine code.
    jit,
    /// Use vectors only where they save more than it costs to reach them. If this is off, they run wherever they can,
    /// a batch runs as machine code wherever it can, and all shared work is hoisted.
    choose,
    /// In loop mode, let the work beside a recurrence wait until it can fill vectors.
    defer,
    /// In a batch or a sum, do the work that all the points share only once.
    hoist,
}
