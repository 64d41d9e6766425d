//! wyrm's designs against the enum tape, and the fitting loop on losses whose descent is known exactly.

mod common;

use common::results;
use gradrace::baselines::counted_nodes::Graphs;
use gradrace::baselines::hogwild::{Sgd, Trainer, WIDTH};
use gradrace::baselines::plain::Plain;
use gradrace::baselines::trait_objects::Dynamic;
use gradrace::ir::op::Op;
use gradrace::ir::tape::Tape;
use gradrace::runtime::program::Program;

/// The last value is the output.
fn tape(n_inputs: usize, steps: impl IntoIterator<Item = (Op, Vec<u32>)>) -> Tape {
    let (mut opcodes, mut offsets, mut operands, mut n_values) = (vec![], vec![0], vec![], n_inputs);
    for (op, args) in steps {
        n_values += op.n_results(args.len());
        opcodes.push(op as u8);
        operands.extend(args);
        offsets.push(operands.len() as u32);
    }
    Tape::new(n_inputs, vec![], &opcodes, offsets, operands, n_values as u32 - 1).unwrap()
}

fn designs(tape: Tape) -> [Box<dyn Program<f64>>; 2] {
    [Box::new(Dynamic::new(tape.clone())), Box::new(Graphs::new(tape))]
}

#[test]
fn designs_match_the_enum_tape_on_any_thread() {
    let x: Vec<f64> = (0..200).map(|k| 0.2 + (f64::from(k) * 0.618_033_988_7).fract()).collect();
    for &op in Op::ALL.iter().filter(|op| op.is_core()) {
        let tape = tape(4, [(op, (0..op.arity().unwrap_or(4) as u32).collect()), (Op::Mul, vec![4, 3])]);
        let expected = results(&Plain::new(tape.clone()), 1, &x);
        for program in designs(tape) {
            for threads in [1, 3, 1] {
                let got = results(&*program, threads, &x);
                assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-14), "{op:?}");
            }
        }
    }
}

#[test]
fn a_chain_a_million_deep_runs_and_is_freed_on_a_small_stack() {
    let steps = (0..1_000_000).map(|k| (Op::Add, vec![k, 0]));
    let work = || {
        for program in designs(tape(1, steps)) {
            assert_eq!(results(&*program, 1, &[2.0]), [2_000_002.0, 1_000_001.0]);
        }
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}

const N_USERS: usize = 9;
const N_ITEMS: usize = 100;

/// Its loss is number 0 of the user's row, plus number 1 of the item's and number 2 of the other item's.
fn counter(pairs: &[[u32; 2]], threads: usize) -> Result<Trainer, String> {
    let loss = tape(3 * WIDTH, [(Op::Sum, [0, WIDTH + 1, 2 * WIDTH + 2].map(|k| k as u32).to_vec())]);
    let (users, items) = ([0.0; N_USERS * WIDTH], [0.0; N_ITEMS * WIDTH]);
    Trainer::new(|| Box::new(Plain::new(loss.clone())), &users, &items, pairs, threads, 7)
}

fn column(table: Vec<f32>, k: usize) -> Vec<f32> {
    table.into_iter().skip(k).step_by(WIDTH).collect()
}

/// Users 0, 4 and 8 have no example, and user 1 has most.
fn pairs() -> Vec<[u32; 2]> {
    (0..300).map(|k| [[1, 1, 1, 1, 1, 2, 3, 5, 6, 7][k as usize % 10], k % 50]).collect()
}

#[test]
fn an_epoch_steps_once_on_each_example_whatever_the_threads() {
    for threads in [1, 2, 3, 50] {
        let mut trainer = counter(&pairs(), threads).unwrap();
        trainer.epoch(Sgd::new(-1.0, 0.0));
        assert_eq!(column(trainer.users(), 0), [0.0, 150.0, 30.0, 30.0, 0.0, 30.0, 30.0, 30.0, 0.0]);
        assert!(column(trainer.items(), 1)[50..].iter().all(|&steps| steps == 0.0));
    }
}

#[test]
fn one_thread_loses_no_update_and_draws_every_item() {
    let mut trainer = counter(&pairs(), 1).unwrap();
    for _ in 0..10 {
        trainer.epoch(Sgd::new(-1.0, 0.0));
    }
    assert_eq!(column(trainer.items(), 1)[..50], [60.0; 50]);
    let drawn = column(trainer.items(), 2);
    assert_eq!(drawn.iter().sum::<f32>(), 3000.0);
    assert!(drawn.iter().all(|times| (10.0..60.0).contains(times)));
}

#[test]
fn what_is_out_of_range_is_refused() {
    let error = |pairs: &[[u32; 2]], threads| counter(pairs, threads).err().unwrap();
    assert!(error(&[[N_USERS as u32, 0]], 1).contains("user 9"));
    assert!(error(&[[0, N_ITEMS as u32]], 1).contains("item 100"));
    assert!(error(&[], 1).contains("an example"));
    assert!(error(&[[0, 0]], 0).contains("a thread"));
}
