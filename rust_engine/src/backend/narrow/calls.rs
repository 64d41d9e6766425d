//! The functions that machine code calls for every op but arithmetic. They use the same maths as the vectors.

use fearless_simd::Avx2;

use crate::backend::flow::Kind;
use crate::ir::op::{Op, match_op};
use crate::maths::lanes::Lanes;
use crate::maths::rules;
use crate::maths::simd::{Element, Pack, Vector, lone, lone_in_one_vector};

/// Wider vectors would gain nothing on one value.
pub type Ymm<T> = Pack<Avx2, T, 1>;

/// The most operands that a function takes in registers.
pub const IN_REGISTERS: usize = 4;

/// Returned in two registers, even as `f32`.
#[repr(C)]
struct Pair<T>(Aligned<T>, Aligned<T>);

#[repr(C, align(8))]
struct Aligned<T>(T);

/// The function for a node of `n` operands.
///
/// They come in the first vector registers, and results go back in the first two. A softmax or a reduction also gets
/// an aligned row of whole vectors, for its results or slopes, and `n`. If its operands are too many for registers,
/// they follow that row.
pub fn address<T: Element>(kind: Kind, n: usize) -> usize {
    macro_rules! with_row {
        ($op:expr) => {
            if n <= IN_REGISTERS { of_few::<T, { $op as u8 }> as *const () } else { of_many::<T, { $op as u8 }> as _ }
        };
    }
    let function = match kind {
        Kind::Apply(op) => match_op!(op, OP,
            unary => unary::<T, OP> as *const (),
            binary => binary::<T, OP> as *const (),
            Op::Where => choice::<T, 0> as *const (),
            Op::Softmax => with_row!(Op::Softmax),
            Op::Logsumexp => with_row!(Op::Logsumexp),
            Op::Amax => with_row!(Op::Amax),
            Op::Amin => with_row!(Op::Amin),
            _ => unreachable!("a polynomial is no call"),
        ),
        Kind::Pullback(op) => match_op!(op, OP,
            unary => unreachable!("a unary op has a slope"),
            binary => pullback::<T, OP> as *const (),
            _ => unreachable!("only a binary op has a pullback"),
        ),
        _ => unreachable!("not a call"),
    };
    function as usize
}

fn pair<T>((a, b): (T, T)) -> Pair<T> {
    Pair(Aligned(a), Aligned(b))
}

/// Compiles each function for what the token `Avx2` stands for, with `$zero` a vector. Going through the token's own
/// `vectorize` would pass the operands through memory.
///
/// # Safety
/// The functions may run only on a CPU that has those instructions.
macro_rules! with_avx2 {
    ($zero:ident; $(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave")]
        unsafe extern "C" fn $name<T: Element, const OP: u8>($($parameter: $type),*) -> $result {
            let $zero = Ymm::<T>::zero(Avx2::assume_supported());
            $body
        }
    )*};
}

with_avx2! {
    zero;

    fn unary(a: T) -> Pair<T> {
        let (y, slope) = rules::unary::<OP, _>(zero.splat(a));
        pair((y.lanes()[0], slope.lanes()[0]))
    }

    fn binary(a: T, b: T) -> T {
        rules::binary::<OP, _>(zero.splat(a), zero.splat(b)).lanes()[0]
    }

    fn pullback(a: T, b: T, y: T, g: T) -> Pair<T> {
        let (to_a, to_b) = rules::pullback::<OP, _>(zero.splat(a), zero.splat(b), zero.splat(y), zero.splat(g));
        pair((to_a.lanes()[0], to_b.lanes()[0]))
    }

    fn choice(condition: T, then: T, otherwise: T) -> T {
        Ymm::select(zero.splat(condition).is_zero(), zero.splat(otherwise), zero.splat(then)).lanes()[0]
    }

    fn of_few(a: T, b: T, c: T, d: T, row: *mut Ymm<T>, n: usize) -> T {
        // SAFETY: the row is as `address` says.
        lone_in_one_vector(Op::of(OP), n, zero.gather(IN_REGISTERS, |k| [a, b, c, d][k]), unsafe { &mut *row })
    }

    fn of_many(row: *mut Ymm<T>, n: usize) -> T {
        let (length, _) = (n.div_ceil(Ymm::<T>::LANES), zero);
        // SAFETY: the row is as `address` says, and the operands follow it.
        unsafe { lone(Op::of(OP), n, |k| *row.add(length + k), std::slice::from_raw_parts_mut(row, length)) }
    }
}
