//! The ops that native code knows: the core ops of gradrace's op table, and those further ones that `rust-tuned`
//! takes whole. Each has the table's opcode.

/// What a tape can hold: an [`Op`], or the opcode of any op in the table.
pub trait Opcode: Copy {
    fn code(self) -> u8;

    /// How many values the op appends, given its number of operands.
    #[inline(always)]
    fn n_results(self, n_operands: usize) -> usize {
        if self.code() == Op::Softmax as u8 { n_operands } else { 1 }
    }
}

impl Opcode for u8 {
    fn code(self) -> u8 {
        self
    }
}

impl Opcode for Op {
    #[inline(always)]
    fn code(self) -> u8 {
        self as u8
    }
}

macro_rules! op_set {
    // `$d` is a dollar sign, which the inner macro needs for its own variables.
    ($d:tt binary: $($binary:ident $b:literal)*, unary: $($unary:ident $u:literal)*, others: $($other:ident $o:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Op { $($binary = $b,)* $($unary = $u,)* $($other = $o,)* }

        impl Op {
            #[inline]
            pub const fn from_code(opcode: u8) -> Option<Op> {
                // The crate is built without jump tables, so a `match` would be a tree of comparisons.
                const BY_CODE: &[Option<Op>; 256] = &{
                    let mut ops = [None; 256];
                    $(ops[$b] = Some(Op::$binary);)* $(ops[$u] = Some(Op::$unary);)* $(ops[$o] = Some(Op::$other);)*
                    ops
                };
                BY_CODE[opcode as usize]
            }

            /// The number of operands, or `None` for one or more.
            #[inline(always)]
            pub fn arity(self) -> Option<usize> {
                const BY_CODE: &[u8; 256] = &{
                    let mut arities = [0; 256];
                    $(arities[$b] = 2;)* $(arities[$u] = 1;)* arities[Op::Where as usize] = 3;
                    arities
                };
                Some(usize::from(BY_CODE[self as usize])).filter(|&arity| arity > 0)
            }

            /// In the order of their opcodes, which may have gaps.
            pub const ALL: &[Op] = &{
                let (mut all, mut n, mut code) = ([$(Op::$binary,)* $(Op::$unary,)* $(Op::$other,)*], 0, 0);
                while n < all.len() {
                    if let Some(op) = Op::from_code(code as u8) {
                        (all[n], n) = (op, n + 1);
                    }
                    code += 1;
                }
                all
            };
        }

        /// A `match` with one arm for each unary and binary op, in which `$name` is its opcode as a constant.
        /// So each arm holds only its own rule, and one jump reaches it.
        macro_rules! match_op {
            ($d op:expr, $d name:ident, unary => $d on_unary:expr, binary => $d on_binary:expr,
             $d($d pattern:pat $d(if $d guard:expr)? => $d arm:expr),* $d(,)?) => {
                match $d op {
                    $($crate::ir::op::Op::$unary => {
                        #[allow(dead_code)]
                        const $d name: u8 = $u;
                        $d on_unary
                    })*
                    $($crate::ir::op::Op::$binary => {
                        #[allow(dead_code)]
                        const $d name: u8 = $b;
                        $d on_binary
                    })*
                    $d($d pattern $d(if $d guard)? => $d arm,)*
                }
            };
        }
        pub(crate) use match_op;
    };
}

// A vector kernel for a further op is its name and opcode here, and its rule in `maths::rules`.
op_set! {
    $ binary: Add 0 Sub 1 Mul 2 Div 3 Pow 4 Maximum 5 Minimum 6 Lt 7 Le 8 Arctan2 35,
    unary: Neg 9 Abs 10 Exp 11 Log 12 Log1p 13 Expm1 14 Sqrt 15 Sin 16 Cos 17 Tanh 18 Erf 19 Erfc 20 Sigmoid 21
        Softplus 22 StopGradient 28 Floor 29 Tan 33 Arcsinh 34 Gammaln 36 Kink 37 Sinh 41 Cosh 42 Digamma 51 LogNdtr 55,
    others: Where 23 Sum 24 Dot 25 Logsumexp 26 Softmax 27 SafeDot 30 Amax 31 Amin 32
}

impl Op {
    pub const fn of(opcode: u8) -> Op {
        Op::from_code(opcode).expect("an op that native code knows")
    }

    /// Its name in the op table, such as `stop_gradient`.
    pub fn name(self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").chars() {
            name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    /// `Opcode::n_results`, for callers that do not import the trait.
    #[inline(always)]
    pub fn n_results(self, n_operands: usize) -> usize {
        Opcode::n_results(self, n_operands)
    }

    /// Whether every engine has it.
    pub fn is_core(self) -> bool {
        self as u8 <= Op::Floor as u8
    }

    /// Whether the careful second run takes the op's decomposition in its place. It keeps `arctan2`, whose
    /// decomposition would mistake two operands that have underflowed for the origin.
    pub fn lacks_series(self) -> bool {
        !self.is_core() && self.arity().is_some() && self != Op::Arctan2
    }

    /// Whether it is a sum of products of its operands.
    pub fn is_polynomial(self) -> bool {
        matches!(self, Op::Add | Op::Sub | Op::Neg | Op::Mul | Op::Sum | Op::Dot)
    }

    /// Whether the back ends apply it. The others become dot products or other ops before that.
    pub fn is_applied(self) -> bool {
        !self.is_polynomial() && !matches!(self, Op::StopGradient | Op::SafeDot)
    }

    /// Whether it is one of its operands, and passes no slope to the others.
    pub fn selects(self) -> bool {
        matches!(self, Op::Where | Op::Maximum | Op::Minimum | Op::Amax | Op::Amin)
    }
}
