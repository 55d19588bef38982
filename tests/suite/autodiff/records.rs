//! Stating gradients, checking them, and the `_bp` ops that are derived from them.

use ndgraph::{
    Args, Caller, DType, Device, NDArray, Order, call,
    matrix::GradientStatus,
    op::{Backward, Expr, Op, Scope},
};
use ndgraph_ops::gradient::Bp;

use super::{gradient_failures, on_matrix, registry_with, squaring};
use crate::support::{array, assert_close, assert_fails};

fn cpu(elements: &[f64], shape: &[usize]) -> NDArray {
    array(Device::Cpu, elements, shape)
}

fn with_slope(slope: fn(Expr<'_>) -> Expr<'_>) -> Op {
    squaring("test_square").gradient(move |scope: &mut Scope<'_>, backward: &Backward<'_>| {
        Ok([scope.map([backward.array(0)?, &backward.upstream(0)?], |[x, dy]| slope(x) * dy)?])
    })
}

#[test]
fn the_matrix_fails_a_wrong_gradient() {
    assert_eq!(gradient_failures(with_slope(|x| x * 2.0), Device::Cpu), [""; 0]);
    let wrong: [fn(Expr<'_>) -> Expr<'_>; 4] = [
        |x| x * 2.001,
        |x| x * 0.0,
        |x| x.gt(0.7).select(x, x * 2.0),
        |x| x.lt(0.0).select(x.constant(f64::NAN), x * 2.0),
    ];
    for slope in wrong {
        let failures = gradient_failures(with_slope(slope), Device::Cpu);
        assert!(failures.iter().any(|failure| failure.contains("input `x`")), "{failures:?}");
    }
}

#[test]
fn a_stopped_gradient_is_not_a_missing_one() {
    let wrapper = on_matrix("test_wrapper")
        .composite(|scope, call| Ok([scope.call("test_square", &[call.array(0)?], &Args::new())?]));
    let registry = registry_with([squaring("test_square"), wrapper]);
    let status = |name| GradientStatus::of(&registry, &registry.get(name).unwrap());
    assert_eq!(["exp", "permute", "matmul"].map(status), [GradientStatus::Present; 3]);
    assert_eq!(["stop_gradient", "less", "argmax", "shape_of"].map(status), [GradientStatus::Stopped; 4]);
    assert_eq!(["test_square", "test_wrapper"].map(status), [GradientStatus::Missing; 2]);
    assert_fails(registry.register(squaring("test_other").bp()), &["`test_other` has no gradient"]);
}

#[test]
fn the_untaken_side_of_a_select_adds_nothing() {
    let op = on_matrix("test_entropy").map(|[x], _| Ok(x.gt(0.0).select(x * x.log() + x.sqrt(), x * 3.0)));
    let (registry, x) = (registry_with([op.bp_with(Bp::loss())]), cpu(&[-1.0, 0.0, 1.0], &[3]));
    let dx = Caller::new("test_entropy_grad").registry(&registry).input(&x).run().unwrap();
    assert_close(&dx[0], &cpu(&[3.0, 3.0, 1.5], &[3]), 1e-12);
}

#[test]
fn a_bp_op_gives_arrays_of_their_own() {
    let (x, dz) = (cpu(&[1.0, 2.0], &[2]), cpu(&[3.0, 4.0], &[2]));
    let gradients = call("add_bp", &[&x, &x, &dz], &Args::new()).unwrap();
    assert!(
        !gradients[0].shares_buffer(&gradients[1]) && !gradients.iter().any(|one| one.shares_buffer(&dz))
    );
    let spread = call("reduce_sum_bp", &[&x, &cpu(&[5.0], &[])], &Args::new()).unwrap();
    assert_eq!((spread[0].to_vec::<f64>().unwrap(), spread[0].strides()), (vec![5.0, 5.0], &[1][..]));
}

#[test]
fn a_bp_op_refuses_what_its_forward_would_not_give() {
    let (x, short) = (cpu(&[1.0; 6], &[2, 3]), cpu(&[1.0; 3], &[3]));
    assert_fails(call("tanh_bp", &[&x, &short], &Args::new()), &["tanh_bp", "[2, 3]", "[3]"]);
    assert_fails(call("matmul_bp", &[&x, &x, &x], &Args::new()), &["matmul_bp", "cannot multiply"]);
    assert_fails(call("layer_norm_bp", &[&x, &short], &Args::new()), &["layer_norm_bp", "`dy` is missing"]);
    let integers = NDArray::zeros(DType::Int32, &[3], Order::C).unwrap();
    assert_fails(call("relu_bp", &[&integers, &integers], &Args::new()), &["relu_bp", "int32"]);
}
