//! A long sum is as accurate in any op as it is in `reduce_sum`.

use ndgraph::{Args, DType, Device, NDArray, call};

use crate::{
    linear::signs,
    support::{array, assert_close},
};

const TERMS: usize = 1 << 20;

/// Equal terms are the worst case, since their roundings do not cancel.
fn filled(device: Device, dtype: DType, value: f64, shape: &[usize]) -> NDArray {
    let one = array(device, &[value], &[]).broadcast_to(shape).unwrap();
    call("cast", &[&one], &Args::new().with("dtype", dtype)).unwrap().remove(0)
}

/// Asserts that each element of the op's first output is `expected`, to a few parts in a million in float32.
#[track_caller]
fn assert_each_is(expected: f64, op: &str, inputs: &[&NDArray], args: Args) {
    let y = call(op, inputs, &args).unwrap().remove(0);
    let tolerance = if y.dtype() == DType::Float64 { 1e-13 } else { 4e-6 };
    assert_close(&y, &filled(Device::Cpu, y.dtype(), expected, y.shape()), tolerance);
}

fn segments_and_scatters_are_accurate(device: Device) {
    let (term, ids) = (1000.1, filled(device, DType::Int32, 0.0, &[TERMS]));
    for (dtype, width) in [(DType::Float32, 1), (DType::Float32, 12), (DType::Float64, 1)] {
        let (x, row) =
            (filled(device, dtype, term, &[TERMS, width]), filled(device, dtype, 0.0, &[1, width]));
        assert_each_is(term, "segment_mean", &[&x, &ids], Args::new());
        assert_each_is(term * TERMS as f64, "unsorted_segment_sum", &[&x, &ids], Args::new());
        assert_each_is(term * TERMS as f64, "scatter_add", &[&row, &ids, &x], Args::new());
    }
    let factor = 1.0 + f64::from(f32::EPSILON);
    let factors = filled(device, DType::Float32, factor, &[TERMS]);
    assert_each_is(factor.powi(TERMS as i32), "segment_prod", &[&factors, &ids], Args::new());
}

fn long_sums_keep_infinities_and_what_they_are_added_to(device: Device) {
    let ids = Vec::from_iter((0..9000).map(|at| at % 3));
    let mut terms = vec![1f32; ids.len()];
    (terms[1], terms[2], terms[8000]) = (f32::INFINITY, f32::INFINITY, f32::NEG_INFINITY);
    let (x, ids) = (array(device, &[5f32, 0.0, 0.0, 7.0], &[4]), array(device, &ids, &[9000]));
    let y = call("scatter_add", &[&x, &ids, &array(device, &terms, &[9000])], &Args::new()).unwrap();
    assert_close(&y[0], &array(Device::Cpu, &[3005.0, f32::INFINITY, f32::NAN, 7.0], &[4]), 0.0);
}

fn each_segment_is_as_accurate_as_if_it_were_alone(device: Device) {
    let (scales, each) = ([1e300, -1.0, 1e-300, 5e-324, 0.0], 1000);
    let ids = Vec::from_iter((0..5 * each).map(|at| at % 5));
    let terms = Vec::from_iter((0..5 * each).map(|at| scales[at as usize % 5] * f64::from(at / 5)));
    let inputs = [&array(device, &terms, &[terms.len()]), &array(device, &ids, &[ids.len()])];
    let sums = call("unsorted_segment_sum", &inputs, &Args::new()).unwrap()[0].to_vec::<f64>().unwrap();
    for (sum, expected) in sums.into_iter().zip(scales.map(|scale| scale * f64::from(each * (each - 1) / 2)))
    {
        assert!((sum - expected).abs() <= 1e-14 * expected.abs(), "{sum:e} is not {expected:e}");
    }
}

fn the_gradient_of_gather_is_accurate(device: Device) {
    let [table, dy] = [[1, 2], [TERMS, 2]].map(|shape| filled(device, DType::Float32, 0.1, &shape));
    let ids = filled(device, DType::Int32, 0.0, &[TERMS]);
    let inputs = [Some(&table), Some(&ids), None, None, Some(&dy)];
    let gradient = ndgraph::Caller::new("gather.gradient").inputs(inputs).args(Args::new().with("wrt", [0]));
    let expected = filled(Device::Cpu, DType::Float32, 0.1 * TERMS as f64, &[1, 2]);
    assert_close(&gradient.run().unwrap()[0], &expected, 4e-6);
}

fn running_sums_are_accurate(device: Device) {
    for (dtype, tolerance) in [(DType::Float32, 2e-7), (DType::Float64, 1e-13)] {
        let sums = call("cumsum", &[&filled(device, dtype, 0.1, &[TERMS])], &Args::new()).unwrap().remove(0);
        let expected = filled(Device::Cpu, dtype, 0.1 * TERMS as f64, &[1]);
        assert_close(&sums.slice(0, TERMS - 1..TERMS).unwrap(), &expected, tolerance);
    }
}

fn running_sums_are_accurate_in_any_direction(device: Device) {
    let len = (1 << 16) + 3;
    for (shape, axis) in [([2, len], 1), ([len, 2], 0)] {
        let args = Args::new().with("axes", axis).with("reverse", true).with("exclusive", true);
        let sums = call("cumsum", &[&filled(device, DType::Float64, 0.1, &shape)], &args).unwrap().remove(0);
        let line = sums.slice(1 - axis, 1..2).unwrap();
        let expected = Vec::from_iter((0..len).rev().map(|terms| 0.1 * terms as f64));
        assert_close(&line, &array(Device::Cpu, &expected, line.shape()), 1e-13);
    }
}

fn means_of_large_windows_are_accurate(device: Device) {
    let x = filled(device, DType::Float32, 1000.1, &[1, 2, 512, 512]);
    assert_each_is(1000.1, "avgpool2d", &[&x], Args::new().with("kernel", [512, 512]));
    assert_each_is(1000.1, "moments", &[&x], Args::new().with("axes", [0, 2, 3]));
    let x = filled(device, DType::Float32, 1000.1, &[1, 1, 1 << 16, 2, 2]);
    assert_each_is(1000.1, "avgpool3dnew", &[&x], Args::new().with("kernel", [1 << 16, 2, 2]));
}

fn long_products_are_accurate(device: Device) {
    let depth = (1 << 18) + 72;
    for (dtype, term) in [(DType::Float32, 1000.1), (DType::Float64, 1000.1)] {
        for ([m, n], transposed) in [([1, 1], false), ([2, 9], true), ([3, 16], false), ([7, 3], false)] {
            let a = filled(device, dtype, term, &[m, depth]);
            let b = filled(device, dtype, 1.0, &if transposed { [n, depth] } else { [depth, n] });
            assert_each_is(
                term * depth as f64,
                "matmul",
                &[&a, &b],
                Args::new().with("transpose_y", transposed),
            );
        }
    }
    // Their sum is past the largest float16 until it is scaled.
    let [a, b] = [[4, depth], [depth, 8]].map(|shape| filled(device, DType::Float16, 33.0, &shape));
    let y = call("matmul", &[&a, &b], &Args::new().with("alpha", 1.0 / depth as f64)).unwrap();
    assert_close(&y[0], &filled(Device::Cpu, DType::Float16, 33.0 * 33.0, &[4, 8]), 0.0);
}

fn long_products_keep_their_batches_and_epilogues(device: Device) {
    let (depth, [m, n]) = (17_001, [3, 5]);
    let (a, b, bias) = (signs(&[2, m, depth], 1), signs(&[2, depth, n], 2), signs(&[n], 3));
    let sum = |at: usize| {
        let (row, column) = (&a[at / n * depth..][..depth], &b[at / (m * n) * depth * n + at % n..]);
        row.iter().zip(column.iter().step_by(n)).map(|(a, b)| a * b).sum::<f32>() + bias[at % n]
    };
    let expected = array(Device::Cpu, &Vec::from_iter((0..2 * m * n).map(sum)), &[2, m, n]);
    let inputs =
        [array(device, &a, &[2, m, depth]), array(device, &b, &[2, depth, n]), array(device, &bias, &[n])];
    assert_close(&call("xw_plus_b", &inputs.each_ref(), &Args::new()).unwrap()[0], &expected, 0.0);
}

fn long_convolutions_are_accurate(device: Device) {
    let (len, term) = (1 << 17, 1000.1);
    let of = |value, shape: &[usize]| filled(device, DType::Float32, value, shape);
    let (sum, by_channel) = (term * len as f64, || Args::new().with("groups", 2));
    assert_each_is(sum, "conv2d", &[&of(term, &[1, len, 1, 1]), &of(1.0, &[1, 1, len, 2])], Args::new());
    let (signals, taps) = (of(term, &[1, 2, 1, len]), of(1.0, &[1, len, 1, 2]));
    assert_each_is(sum, "conv2d", &[&signals, &taps], by_channel());
    // The gradient of one tap sums over the whole signal.
    let (tap, dy) = (of(1.0, &[1, 1, 1, 2]), of(1.0, &[1, 2, 1, len]));
    let gradients = call("conv2d_bp", &[&signals, &tap, &dy], &by_channel()).unwrap();
    assert_close(&gradients[1], &filled(Device::Cpu, DType::Float32, sum, tap.shape()), 4e-6);
}

/// A pixel in the middle is read by as many windows as a window has taps.
fn sums_over_overlapping_windows_are_accurate(device: Device) {
    let (len, term) = (4200, 1000.1);
    let x = filled(device, DType::Float32, 0.0, &[1, 1, 1, 2 * len - 1]);
    let dy = filled(device, DType::Float32, term, &[1, 1, 1, len]);
    let dx = call(
        "maxpool2d_bp",
        &[&peaked(&x, len - 1), &dy],
        &Args::new().with("kernel", [1, len]).with("strides", 1),
    );
    let middle = dx.unwrap()[0].slice(3, len - 1..len).unwrap();
    assert_close(&middle, &filled(Device::Cpu, DType::Float32, term * len as f64, &[1; 4]), 4e-6);
}

/// `x` with 1 added to its element `at`.
fn peaked(x: &NDArray, at: usize) -> NDArray {
    let mut values = x.to_vec::<f32>().unwrap();
    values[at] += 1.0;
    array(x.device(), &values, x.shape())
}

fn sums_along_long_rows_are_accurate(device: Device) {
    let x = peaked(&filled(device, DType::Float32, 0.0, &[1, TERMS]), 0);
    let y = call("softmax", &[&x], &Args::new()).unwrap()[0].to_vec::<f32>().unwrap();
    let expected = 1.0 / (1.0 + (TERMS - 1) as f64 / std::f64::consts::E);
    assert!((f64::from(y[0]) / expected - 1.0).abs() < 4e-6, "{} is not {expected}", y[0]);
}

fn means_of_large_areas_are_accurate(device: Device) {
    for shape in [[1, 1, 1 << 18, 1], [1, 4096, 2, 8]] {
        let image = filled(device, DType::Float32, 1000.1, &shape);
        assert_each_is(1000.1, "resize_area", &[&image], Args::new().with("size", [1, 1]));
    }
    let image = filled(device, DType::Float32, 1000.1, &[1, 3, 256, 512]);
    let inputs = [&image, &array(device, &[0f32, 0.0, 512.0, 256.0], &[1, 4]), &array(device, &[0], &[1])];
    assert_each_is(1000.1, "roi_align", &inputs, Args::new().with("size", 1));
}

fn a_few_updates_of_a_table_of_halves_are_rounded_once(device: Device) {
    for (dtype, large) in [(DType::Float16, 2048.0), (DType::BFloat16, 256.0)] {
        let (table, ones) = (filled(device, dtype, large, &[64, 3]), filled(device, dtype, 1.0, &[6, 3]));
        let ids = array(device, &[63, 5, 63, 63, 5, 63], &[6]);
        let y = call("scatter_add", &[&table, &ids, &ones], &Args::new()).unwrap().remove(0);
        let mut expected = [[large; 3]; 64];
        (expected[5], expected[63]) = ([large + 2.0; 3], [large + 4.0; 3]);
        assert_close(&y, &array(Device::Cpu, expected.as_flattened(), &[64, 3]), 0.0);
    }
}

on_each_device!(
    means_of_large_areas_are_accurate,
    a_few_updates_of_a_table_of_halves_are_rounded_once,
    long_products_are_accurate,
    long_products_keep_their_batches_and_epilogues,
    long_convolutions_are_accurate,
    sums_over_overlapping_windows_are_accurate,
    sums_along_long_rows_are_accurate,
    segments_and_scatters_are_accurate,
    long_sums_keep_infinities_and_what_they_are_added_to,
    each_segment_is_as_accurate_as_if_it_were_alone,
    the_gradient_of_gather_is_accurate,
    running_sums_are_accurate,
    running_sums_are_accurate_in_any_direction,
    means_of_large_windows_are_accurate,
);
