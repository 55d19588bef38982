//! The p-norm, and dot products over some axes.

use super::reduction::{axes, over_axes, reduced_type};
use crate::{
    families::{
        lists::host_integers,
        wide::{Wide, keeping},
    },
    prelude::*,
};

fn norm(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 1]> {
    let ([x], p, args) = (inputs.first()?, call.arg::<f64>("p")?, keeping(axes(call)?));
    let usual = [(1.0, "reduce_norm1"), (2.0, "reduce_norm2"), (f64::INFINITY, "reduce_norm_max")];
    if let Some((_, op)) = usual.into_iter().find(|usual| usual.0 == p) {
        return Ok([scope.call(op, &[x], &args)?]);
    }
    // `exp` and `log` are vectorised on the CPU, and `pow` is not. The choices give 0 a slope of 0, as in PyTorch.
    let powers = scope.map([x], |[x]| x.ne(0.0).select((x.abs().log() * p).exp(), 0.0))?;
    let total = scope.call("reduce_sum", &[&powers], &args)?;
    Ok([scope.map([&total], |[total]| total.ne(0.0).select(total.pow(p.recip()), 0.0))?])
}

declare_ops![
    over_axes("norm", "The p-norm of the values, as of a vector.", DTypeSet::FLOAT, [-4.0, 4.0])
        .arg(Param::float("p", "The power, which is positive and may be infinite.").default(2.0))
        .shape(|call| {
            let p: f64 = call.arg("p")?;
            ensure!(p > 0.0, Value, "`p` must be positive, not {p}");
            reduced_type(call)
        })
        .wide_composite(norm)
        .sample(Sample::new().random(&[3, 5]).arg("axes", 1).arg("p", 3))
        .sample(Sample::new().random(&[3, 5]).arg("axes", 0).arg("p", f64::INFINITY)),
    Op::new("reduce_dot", "The sum of x * y over some axes. y must broadcast to x.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("y", 0))
        .input(host_integers("axes"))
        .outputs(["z"])
        .arg(Param::ints("axes", "The axes to reduce; none means all."))
        .arg(Param::bool("keep_dims", "Whether reduced axes stay, with extent 1.").default(false))
        .shape(|call| {
            let (x, y) = (&call.input(0).shape, &call.input(1).shape);
            ensure!(y.broadcasts_to(x), Shape, "`y` {y} does not broadcast to x {x}");
            reduced_type(call)
        })
        .wide_composite(|scope, call, inputs| {
            let products = scope.map(inputs.first()?, |[x, y]| x * y)?;
            Ok([scope.call("reduce_sum", &[&products], &keeping(axes(call)?))?])
        })
        .bp_with(Bp::new().upstream_at(2))
        .sample(Sample::new().random(&[2, 3, 4]).random(&[2, 3, 4]).values(&[1], [1]))
        .sample(Sample::new().random(&[3, 5]).random(&[5]).arg("keep_dims", true)),
];
