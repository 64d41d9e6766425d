//! The numerical core without Python: validation, and the engines against each other and against differences.

mod common;

use common::results;
use gradrace::baselines::plain::Plain;
use gradrace::ir::op::Op;
use gradrace::ir::tape::Tape;
use gradrace::maths::simd::Isa;
use gradrace::runtime::program::{Goal, Rows};
use gradrace::runtime::tuned::compile;
use gradrace::techniques::Techniques;

const N_INPUTS: usize = 4;

/// `op` of the first inputs and the constant 0.7, times an input.
fn tape_of(op: Op) -> Tape {
    let mut operands = [0, 1, 4, 2][..op.arity().unwrap_or(4)].to_vec();
    let (n, last) = (operands.len() as u32, 4 + op.n_results(operands.len()) as u32);
    operands.extend([last, 3]);
    Tape::new(N_INPUTS, vec![0.7], &[op as u8, Op::Mul as u8], vec![0, n, n + 2], operands, last + 1).unwrap()
}

fn points(n: usize) -> Vec<f64> {
    (0..n * N_INPUTS).map(|k| 0.2 + (k as f64 * 0.618_033_988_7).fract()).collect()
}

#[test]
fn gradients_match_central_differences() {
    for &op in Op::ALL.iter().filter(|op| !matches!(op, Op::SafeDot | Op::StopGradient)) {
        let (program, x) = (Plain::new(tape_of(op)), points(1));
        for i in 0..N_INPUTS {
            let nudged = |step: f64| {
                let mut x = x.clone();
                x[i] += step;
                results(&program, 1, &x)[0]
            };
            let numerical = (nudged(1e-6) - nudged(-1e-6)) / 2e-6;
            assert!((results(&program, 1, &x)[1 + i] - numerical).abs() < 1e-8, "{op:?}, input {i}");
        }
    }
}

#[test]
fn tuned_matches_plain_on_every_instruction_set_and_thread_count() {
    for &op in Op::ALL.iter().filter(|&&op| op != Op::SafeDot) {
        let x = points(101);
        let expected = results(&Plain::new(tape_of(op)), 1, &x);
        for isa in Isa::available() {
            let tuned = compile(tape_of(op), Goal::Gradient, isa, Techniques::ALL);
            let got = results(&*tuned, 1, &x);
            assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-14), "{op:?} on {}", isa.name());
            assert_eq!(results(&*tuned, 3, &x), got);
            for off in [&["choose"][..], &["wide"], &["wide", "jit"]] {
                let on = off.iter().try_fold(Techniques::ALL, |on, name| on.without(name)).unwrap();
                let (mut value, mut grad) = ([0.0], [0.0; N_INPUTS]);
                compile(tape_of(op), Goal::Gradient, isa, on).run_one(
                    &[Rows::one(&x[..N_INPUTS])],
                    &mut value,
                    &mut grad,
                );
                let mut errors = grad.iter().zip(&expected[101..]).chain([(&value[0], &expected[0])]);
                assert!(errors.all(|(a, b)| (a - b).abs() < 1e-14), "{op:?} on {} without {off:?}", isa.name());
            }
        }
    }
}

#[test]
fn malformed_tapes_are_refused() {
    let error = |opcode: u8, offsets: &[u32], operands: &[u32], output| {
        Tape::new(2, vec![], &[opcode], offsets.to_vec(), operands.to_vec(), output).unwrap_err()
    };
    assert!(error(200, &[0, 2], &[0, 1], 2).contains("opcode"));
    assert!(error(Op::Add as u8, &[0, 3], &[0, 1], 2).contains("offsets"));
    assert!(error(Op::Add as u8, &[0, 1], &[0], 2).contains("cannot take 1"));
    assert!(error(Op::Dot as u8, &[0, 3], &[0, 1, 0], 2).contains("cannot take 3"));
    assert!(error(Op::Add as u8, &[0, 2], &[0, 2], 2).contains("before it is computed"));
    assert!(error(Op::Add as u8, &[0, 2], &[0, 1], 3).contains("output"));
}
