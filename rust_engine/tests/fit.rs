//! The optimisers on a sum over rows, on every instruction set. The Python tests have the hard cases.

use std::sync::{Arc, Mutex};

use gradrace::fit::objective::{Form, Native};
use gradrace::fit::{Bounds, Setting, Solver, lbfgs::Lbfgs, marquardt::Marquardt, starts};
use gradrace::ir::builder::Builder;
use gradrace::ir::op::Op;
use gradrace::maths::simd::Isa;
use gradrace::runtime::careful::Original;
use gradrace::runtime::program::{Goal, Rows, Table};
use gradrace::runtime::threads::Crew;
use gradrace::runtime::tuned::Tuned;
use gradrace::techniques::Techniques;

/// Of the residual `exp(a) * t + b - y`, or of its square. The exponential is hoisted.
fn objective(isa: Isa, squared: bool) -> Native<f64> {
    let (mut builder, [a, b, t, y]) = (Builder::new(4, 2), [0, 1, 2, 3]);
    let slope = builder.push(Op::Exp, [a]);
    let rise = builder.push(Op::Mul, [slope, t]);
    let line = builder.push(Op::Add, [rise, b]);
    let residual = builder.push(Op::Sub, [line, y]);
    let output = if squared { builder.push(Op::Mul, [residual, residual]) } else { residual };
    let (tape, on) = (builder.finish([output]).native().unwrap(), Techniques { choose: false, ..Techniques::ALL });
    let goal = if squared { Goal::Weighted } else { Goal::Gradient };
    let program = Arc::new(Tuned::new(tape, Original::default(), goal, isa, on));

    let numbers: &Vec<f64> = &(-20..=20).flat_map(|t| [f64::from(t), f64::from(3 * t + 5)]).collect();
    let mut data = Table { n: 41, parts: vec![Rows { numbers, width: 2 }], varies: vec![true] };
    if squared {
        data.parts.push(Rows::one(&[1.0]));
        data.varies.push(false);
    }
    Native::new(if squared { Form::Sum(program) } else { Form::EachRow(program) }, 2, &data).unwrap()
}

fn assert_finds_the_line<'a, S: Solver<'a>>(setting: &'a Setting, squared: bool) {
    let (starts, found) = ([&[0.0, 0.0][..], &[2.0, -7.0], &[-1.0, 4.0]], Mutex::new(Vec::new()));
    let done = |_, fit: gradrace::fit::Fit, _| found.lock().unwrap().push(fit.x);
    starts::fit::<S>(&objective(setting.isa, squared), setting, Crew::of(2), &starts, done);
    let found = found.into_inner().unwrap();
    assert!(found.len() == 3 && found.iter().all(|x| (x[0] - 3f64.ln()).abs() < 1e-5 && x[1] == 4.0), "{found:?}");
}

#[test]
fn both_find_a_line_whose_intercept_is_bounded() {
    for isa in Isa::available() {
        let bounds = Bounds::new(vec![f64::NEG_INFINITY; 2], vec![f64::INFINITY, 4.0], false).unwrap();
        let (ftol, gtol, xtol) = (1e-12, 1e-9, 1e-12);
        let setting = Setting { bounds, ftol, gtol, xtol, maxiter: 99, maxfun: 999, maxcor: 10, maxls: 20, isa };
        assert_finds_the_line::<Lbfgs>(&setting, true);
        assert_finds_the_line::<Marquardt>(&setting, false);
    }
}
