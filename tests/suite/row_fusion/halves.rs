//! What is rounded to a half within a fused reduction, and what is not.

use ndgraph::{DType, Device, NDArray};

use super::{ROWS, Reference, from_values, node, random, reduce, rms_norm, run};

/// The same values with the order of their axes in memory reversed.
fn in_f_order(x: &NDArray) -> NDArray {
    let order = Vec::from_iter((0..x.rank()).rev());
    let reversed = x.permute(&order).unwrap();
    NDArray::from_scalars(x.dtype(), reversed.shape(), reversed.to_scalars().unwrap())
        .unwrap()
        .permute(&order)
        .unwrap()
}

fn the_squares_of_a_spelled_out_norm_do_not_overflow(device: Device) {
    for (case, (shape, axes)) in ROWS.into_iter().enumerate() {
        let rows = Reference::new(shape, axes);
        let (x, gain) = (random(DType::Float16, shape, 8000.0, 0), random(DType::Float16, &rows.row, 1.0, 1));
        let (values, gains, epsilon) =
            (rows.values(&x), rows.values(&gain), from_values(DType::Float16, &[], [0.25]));
        for (is_centred, x) in [(case % 2 == 0, in_f_order(&x)), (case % 2 == 1, x)] {
            let centring =
                [reduce("reduce_mean", "x", "centre", axes), node("subtract", &["x", "centre"], "centred")];
            let nodes = if is_centred {
                [&centring[..], &rms_norm("centred", axes)].concat()
            } else {
                rms_norm("x", axes)
            };
            let got =
                run(device, &[("x", &x), ("gain", &gain), ("epsilon", &epsilon)], &nodes, &["y"]).unwrap().0;
            let centre = rows.mean(|at| if is_centred { values[at] } else { 0.0 });
            let mean = rows.mean(|at| (values[at] - centre[at]).powi(2));
            rows.check(
                &got[0],
                rows.map(|at| (values[at] - centre[at]) / (mean[at] + 0.25).sqrt() * gains[at]),
            );
        }
    }
}

fn squares_stay_with_their_sum_whatever_comes_before(device: Device) {
    let (rows, one) = (Reference::new(&[6, 40], &[1]), from_values(DType::Float16, &[], [1.0]));
    let x = random(DType::Float16, rows.shape, 4000.0, 0);
    // A reduction over other rows, and chains that end at each place around the bound on a fused step's size.
    for negations in [0, 61, 62, 63, 64, 65] {
        let mut nodes =
            vec![reduce("reduce_max", "x", "largest", &[0]), node("minimum", &["x", "largest"], "h0")];
        nodes.extend((0..negations).map(|at| node("neg", &[&format!("h{at}")], &format!("h{}", at + 1))));
        nodes.extend(rms_norm(&format!("h{negations}"), &[1]));
        let got = run(device, &[("x", &x), ("gain", &one), ("epsilon", &one)], &nodes, &["y"]).unwrap().0;
        let values = rows.values(&x);
        let mean = rows.mean(|at| values[at] * values[at]);
        rows.check(&got[0], rows.map(|at| (-1f64).powi(negations) * values[at] / (mean[at] + 1.0).sqrt()));
    }
}

fn a_cast_rounds_and_a_comparison_sees_the_half(device: Device) {
    let sum = |x: NDArray, nodes: &[_]| {
        let nodes = [
            nodes,
            &[
                node("cast", &["terms"], "wide").arg("dtype", DType::Float32),
                reduce("reduce_sum", "wide", "y", &[0]),
            ],
        ];
        let (got, steps) = run(device, &[("x", &x)], &nodes.concat(), &["y"]).unwrap();
        assert_eq!(steps, 1);
        got[0].to_vec::<f32>().unwrap()[0]
    };
    // The square of 47 is 2209, which lies between two values of float16.
    let x = |dtype| from_values(dtype, &[2], [47.0, -47.0]);
    let (square, narrow) = (
        |output| node("square", &["x"], output),
        node("cast", &["squares"], "terms").arg("dtype", DType::Float16),
    );
    assert_eq!(sum(x(DType::Float16), &[square("terms")]), 2.0 * 2209.0);
    assert_eq!(sum(x(DType::Float32), &[square("squares"), narrow]), 2.0 * 2208.0);
    assert_eq!(
        sum(x(DType::Float16), &[square("squares"), node("floor", &["squares"], "terms")]),
        2.0 * 2208.0
    );
    let masked = [
        square("squares"),
        node("less", &["x", "squares"], "mask"),
        node("select", &["mask", "squares", "x"], "terms"),
    ];
    assert_eq!(sum(x(DType::Float16), &masked), 2.0 * 2209.0);
}

fn a_maximum_equals_one_of_its_halves(device: Device) {
    let nodes = [
        node("square", &["x"], "squares"),
        node("cast", &["squares"], "wide").arg("dtype", DType::Float32),
        reduce("reduce_max", "wide", "largest", &[0]),
        node("equals", &["wide", "largest"], "y"),
    ];
    let x = from_values(DType::Float16, &[2], [47.0, 3.0]);
    assert_eq!(
        run(device, &[("x", &x)], &nodes, &["y"]).unwrap().0[0].to_vec::<bool>().unwrap(),
        [true, false]
    );
}

on_each_device!(
    a_maximum_equals_one_of_its_halves,
    the_squares_of_a_spelled_out_norm_do_not_overflow,
    squares_stay_with_their_sum_whatever_comes_before,
    a_cast_rounds_and_a_comparison_sees_the_half,
);
