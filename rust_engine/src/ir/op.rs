//! The op set, in the order of `gradrace.OPS`.

macro_rules! op_set {
    // `$d` is a dollar sign, which the inner macro needs for its own variables.
    ($d:tt opcodes: $($op:ident)*, binary: $($binary:ident)*, unary: $($unary:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Op { $($op,)* }

        impl Op {
            /// Indexed by opcode.
            pub const ALL: &[Op] = &[$(Op::$op,)*];
        }

        /// A `match` with one arm for each unary and binary op, in which `$name` is its opcode as a constant.
        /// So each arm holds only its own rule, and one jump reaches it.
        macro_rules! match_op {
            ($d op:expr, $d name:ident, unary => $d on_unary:expr, binary => $d on_binary:expr,
             $d($d pattern:pat $d(if $d guard:expr)? => $d arm:expr),* $d(,)?) => {
                match $d op {
                    $($crate::ir::op::Op::$unary => {
                        #[allow(dead_code)]
                        const $d name: u8 = $crate::ir::op::Op::$unary as u8;
                        $d on_unary
                    })*
                    $($crate::ir::op::Op::$binary => {
                        #[allow(dead_code)]
                        const $d name: u8 = $crate::ir::op::Op::$binary as u8;
                        $d on_binary
                    })*
                    $d($d pattern $d(if $d guard)? => $d arm,)*
                }
            };
        }
        pub(crate) use match_op;
    };
}

op_set! {
    // Graph files store an op's place in the first list, so a new op goes at its end.
    $ opcodes: Add Sub Mul Div Pow Maximum Minimum Lt Le
        Neg Abs Exp Log Log1p Expm1 Sqrt Sin Cos Tanh Erf Erfc Sigmoid Softplus
        Where Sum Dot Logsumexp Softmax,
    binary: Add Sub Mul Div Pow Maximum Minimum Lt Le,
    unary: Neg Abs Exp Log Log1p Expm1 Sqrt Sin Cos Tanh Erf Erfc Sigmoid Softplus
}

impl Op {
    pub const fn of(opcode: u8) -> Op {
        Op::ALL[opcode as usize]
    }

    /// The number of operands, or `None` for one or more.
    pub fn arity(self) -> Option<usize> {
        match_op!(self, OP, unary => Some(1), binary => Some(2), Op::Where => Some(3), _ => None)
    }

    /// Whether it is a sum of products of its operands.
    pub fn is_polynomial(self) -> bool {
        matches!(self, Op::Add | Op::Sub | Op::Neg | Op::Mul | Op::Sum | Op::Dot)
    }

    /// How many values the op appends, given its number of operands.
    pub fn n_results(self, n_operands: usize) -> usize {
        if self == Op::Softmax { n_operands } else { 1 }
    }
}
