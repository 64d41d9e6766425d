use gradrace::runtime::program::{Program, Rows};
use gradrace::runtime::threads::Crew;

/// The values at the points in `x`, and then their gradients.
pub fn results(program: &dyn Program<f64>, threads: usize, x: &[f64]) -> Vec<f64> {
    let points = Rows { numbers: x, width: program.widths().point };
    let (mut ys, mut grads) = (vec![0.0; x.len() / points.width], vec![0.0; x.len()]);
    Crew::of(threads).run_program(program, 1, ys.len(), &[points], (&mut ys, &mut grads));
    [ys, grads].concat()
}
