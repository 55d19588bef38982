//! Criss-cross attention, against the definitions of its primitives written as plain float64 loops.

use std::ops::Range;

use ndgraph::{Args, DType, Device, NDArray, call};
use ndgraph_ops::matrix::tolerance;
use ndgraph_runtime::Scalar;

use crate::{
    gradients::{assert_bp_matches_finite_differences, noise},
    support::{array, assert_close, assert_fails},
};

/// `[N, planes, H, W]` values.
struct Planar {
    shape: [usize; 4],
    values: Vec<f64>,
}

impl Planar {
    /// Values from `-scale` to `scale` that `dtype` holds exactly.
    fn random(dtype: DType, shape: [usize; 4], seed: u64, scale: f64) -> Self {
        let values = noise(Device::Cpu, &shape, seed).to_vec::<f64>().unwrap();
        let exact = Self { shape, values: values.iter().map(|value| value * scale).collect() };
        Self::of(&exact.to_array(Device::Cpu, dtype))
    }

    fn of(array: &NDArray) -> Self {
        let values = array.to_scalars().unwrap().into_iter().map(Scalar::to_f64).collect();
        Self { shape: array.shape().try_into().unwrap(), values }
    }

    fn zeros(shape: [usize; 4]) -> Self {
        Self { shape, values: vec![0.0; shape.iter().product()] }
    }

    fn to_array(&self, device: Device, dtype: DType) -> NDArray {
        let scalars = self.values.iter().copied().map(Scalar::Float);
        NDArray::from_scalars(dtype, &self.shape, scalars).unwrap().to_device(device)
    }

    fn area(&self) -> usize {
        self.shape[2] * self.shape[3]
    }

    /// Pixels are numbered through the whole batch.
    fn pixels(&self) -> Range<usize> {
        0..self.shape[0] * self.area()
    }

    /// The row, and then the rest of the column.
    fn neighbours(&self, pixel: usize) -> Vec<usize> {
        let [_, _, height, width] = self.shape;
        let (row_start, column_start) = (pixel - pixel % width, pixel - pixel % self.area() + pixel % width);
        let column = (0..height).map(|y| column_start + y * width).filter(|&other| other != pixel);
        (row_start..row_start + width).chain(column).collect()
    }

    fn indices(&self, pixel: usize) -> impl Iterator<Item = usize> + use<> {
        let (planes, area) = (self.shape[1], self.area());
        (pixel / area * planes * area + pixel % area..).step_by(area).take(planes)
    }

    fn at(&self, pixel: usize) -> impl Iterator<Item = f64> {
        self.indices(pixel).map(|index| self.values[index])
    }

    fn add(&mut self, pixel: usize, factor: f64, values: impl Iterator<Item = f64>) {
        self.indices(pixel).zip(values).for_each(|(index, value)| self.values[index] += factor * value);
    }

    /// A copy that is zero at all other pixels.
    fn only(&self, pixels: &[usize]) -> Self {
        let mut kept = Self::zeros(self.shape);
        pixels.iter().for_each(|&pixel| kept.add(pixel, 1.0, self.at(pixel)));
        kept
    }
}

fn dots_at(pixel: usize, a: &Planar, b: &Planar) -> Vec<f64> {
    let dot = |neighbour| a.at(pixel).zip(b.at(neighbour)).map(|(a, b)| a * b).sum();
    a.neighbours(pixel).into_iter().map(dot).collect()
}

fn dots(a: &Planar, b: &Planar) -> Planar {
    let [images, _, height, width] = a.shape;
    let mut w = Planar::zeros([images, height + width - 1, height, width]);
    a.pixels().for_each(|pixel| w.add(pixel, 1.0, dots_at(pixel, a, b).into_iter()));
    w
}

/// `gather(w, x)` and `scatter(w, x)`.
fn gather_and_scatter(w: &Planar, x: &Planar) -> [Planar; 2] {
    let [mut gathered, mut scattered] = [x.shape; 2].map(Planar::zeros);
    for pixel in x.pixels() {
        for (neighbour, weight) in x.neighbours(pixel).into_iter().zip(w.at(pixel)) {
            gathered.add(pixel, weight, x.at(neighbour));
            scattered.add(neighbour, weight, x.at(pixel));
        }
    }
    [gathered, scattered]
}

/// What `pixels` contribute to `out`, `dq`, `dk` and `dv`.
fn attend([q, k, v, dout]: [&Planar; 4], pixels: impl IntoIterator<Item = usize>) -> [Planar; 4] {
    let [mut out, mut dq, mut dk, mut dv] = [v, q, k, v].map(|like| Planar::zeros(like.shape));
    for pixel in pixels {
        let (energies, d) = (dots_at(pixel, q, k), dots_at(pixel, dout, v));
        let largest = energies.iter().copied().fold(f64::MIN, f64::max);
        let sum: f64 = energies.iter().map(|energy| (energy - largest).exp()).sum();
        let a: Vec<_> = energies.iter().map(|energy| (energy - largest).exp() / sum).collect();
        let mean: f64 = a.iter().zip(&d).map(|(a, d)| a * d).sum();
        for (z, neighbour) in q.neighbours(pixel).into_iter().enumerate() {
            let e = a[z] * (d[z] - mean);
            out.add(pixel, a[z], v.at(neighbour));
            dq.add(pixel, e, k.at(neighbour));
            dk.add(neighbour, e, q.at(pixel));
            dv.add(neighbour, a[z], dout.at(pixel));
        }
    }
    [out, dq, dk, dv]
}

fn run(device: Device, dtype: DType, op: &str, inputs: &[&Planar]) -> Vec<NDArray> {
    let inputs: Vec<_> = inputs.iter().map(|input| input.to_array(device, dtype)).collect();
    call(op, &inputs.iter().collect::<Vec<_>>(), &Args::new()).unwrap()
}

/// The terms of a sum may cancel, so float32 and float64 errors are judged against the largest result. Halves must
/// be right to their last place, which they are only if nothing is rounded on the way.
#[track_caller]
fn check(device: Device, dtype: DType, op: &str, inputs: &[&Planar], expected: &[Planar]) {
    let outputs = run(device, dtype, op, inputs);
    assert_eq!(outputs.len(), expected.len());
    for (position, (output, expected)) in outputs.iter().zip(expected).enumerate() {
        println!("{op}, {dtype}, output {position} of shape {:?}", expected.shape);
        let largest = expected.values.iter().fold(1.0, |largest, value| value.abs().max(largest));
        let allowed = tolerance(dtype).max(tolerance(dtype.accumulator()) * largest);
        assert_eq!(output.dtype(), dtype);
        assert_close(output, &expected.to_array(Device::Cpu, DType::Float64), allowed);
    }
}

fn check_fused(device: Device, dtype: DType, inputs: [&Planar; 4]) {
    let expected = attend(inputs, inputs[0].pixels());
    check(device, dtype, "criss_cross_attention", &inputs[..3], &expected[..1]);
    check(device, dtype, "criss_cross_attention_bp", &inputs, &expected[1..]);
}

fn check_every_op(device: Device, dtype: DType, [images, channels, values, height, width]: [usize; 5]) {
    let random = |planes, seed, scale| Planar::random(dtype, [images, planes, height, width], seed, scale);
    let (q, k, w) = (random(channels, 1, 1.0), random(channels, 2, 1.0), random(height + width - 1, 3, 1.0));
    let (v, dout) = (random(values, 4, 4.0), random(values, 5, 1.0));
    let [[dq, _], [_, dk], [out, _], [_, dv]] = [&k, &q, &v, &dout].map(|x| gather_and_scatter(&w, x));
    check(device, dtype, "ca_weight", &[&q, &k], &[dots(&q, &k)]);
    check(device, dtype, "ca_weight_bp", &[&q, &k, &w], &[dq, dk]);
    check(device, dtype, "ca_map", &[&w, &v], &[out]);
    check(device, dtype, "ca_map_bp", &[&w, &v, &dout], &[dots(&dout, &v), dv]);
    check_fused(device, dtype, [&q, &k, &v, &dout]);
}

const FLOATS: [DType; 4] = [DType::Float16, DType::BFloat16, DType::Float32, DType::Float64];

fn lines_longer_than_a_block(device: Device) {
    for size in [[2, 3, 5, 1, 205], [2, 3, 5, 205, 1], [1, 37, 131, 97, 3]] {
        FLOATS.into_iter().for_each(|dtype| check_every_op(device, dtype, size));
    }
}

/// So many that on CUDA they take turns at the same scratch memory.
fn many_images_and_channels(device: Device) {
    for dtype in [DType::Float16, DType::Float32] {
        check_every_op(device, dtype, [9, 5, 261, 13, 16]);
    }
}

/// On CUDA one kernel takes halves whose lines have up to 192 pixels. Its blocks take a part of a longer line.
fn halves_across_tiles_slabs_and_groups(device: Device) {
    // The last has five groups of images, and is slow to check on a CPU, which has no groups.
    let sizes = [
        (DType::BFloat16, [2, 70, 65, 3, 129]),
        (DType::Float16, [1, 3, 70, 190, 2]),
        (DType::Float16, [2, 3, 5, 1, 33]),
        (DType::Float16, [18, 2, 66, 35, 33]),
    ];
    for &(dtype, [images, channels, values, height, width]) in
        &sizes[..if device == Device::Cpu { 3 } else { 4 }]
    {
        let [q, k, v, dout] = [(channels, 1), (channels, 2), (values, 3), (values, 4)]
            .map(|(planes, seed)| Planar::random(dtype, [images, planes, height, width], seed, 1.0));
        check_fused(device, dtype, [&q, &k, &v, &dout]);
    }
}

fn no_channels_or_no_images(device: Device) {
    for size in [[2, 0, 3, 4, 5], [2, 3, 0, 4, 5], [0, 3, 3, 4, 5], [3, 2, 2, 1, 1]] {
        check_every_op(device, DType::Float16, size);
    }
}

/// The plain loops would take a minute over every pixel, so `dout` is zero at all but a spread of them.
fn a_map_of_256_by_512(device: Device) {
    let (dtype, pixels) =
        (DType::Float16, (0..256 * 512).step_by(211).chain([256 * 512 - 1]).collect::<Vec<_>>());
    let [q, k, v, dout] = [(2, 1), (2, 2), (3, 3), (3, 4)]
        .map(|(planes, seed)| Planar::random(dtype, [1, planes, 256, 512], seed, 3.0));
    let inputs = [&q, &k, &v, &dout.only(&pixels)];
    let expected = attend(inputs, pixels.iter().copied());
    let out = Planar::of(&run(device, dtype, "criss_cross_attention", &inputs[..3])[0]).only(&pixels);
    let [out, expected_out] = [&out, &expected[0]].map(|out| out.to_array(Device::Cpu, DType::Float64));
    assert_close(&out, &expected_out, tolerance(dtype));
    check(device, dtype, "criss_cross_attention_bp", &inputs, &expected[1..]);
}

fn float16_energies_may_exceed_its_range(device: Device) {
    let random = |planes, seed, scale| Planar::random(DType::Float16, [1, planes, 5, 6], seed, scale);
    let (q, k, v, dout) = (random(8, 1, 400.0), random(8, 2, 400.0), random(3, 3, 1.0), random(3, 4, 1.0));
    assert!(dots(&q, &k).values.iter().any(|&energy| energy > 65504.0));
    check_fused(device, DType::Float16, [&q, &k, &v, &dout]);
}

/// As under loss scaling: the energies' gradient reaches millions, though every output is in range.
fn float16_energy_gradients_may_exceed_its_range(device: Device) {
    let random = |seed, scale| Planar::random(DType::Float16, [1, 4, 5, 6], seed, scale);
    let (q, k, v, dout) = (random(1, 1e-5), random(2, 1e-5), random(3, 1e4), random(4, 200.0));
    assert!(dots(&dout, &v).values.iter().any(|&d| d > 30.0 * 65504.0));
    check_fused(device, DType::Float16, [&q, &k, &v, &dout]);
}

fn a_nan_value_reaches_only_its_row_and_column(device: Device) {
    let mut v = Planar::random(DType::Float16, [2, 3, 5, 6], 1, 1.0);
    v.values[38] = f64::NAN;
    let w = Planar::random(DType::Float16, [2, 10, 5, 6], 2, 1.0);
    let expected = gather_and_scatter(&w, &v);
    assert_eq!(expected[0].values.iter().filter(|value| value.is_nan()).count(), 10);
    for dtype in [DType::Float16, DType::Float32] {
        check(device, dtype, "ca_map", &[&w, &v], &expected[..1]);
    }
}

fn neighbours_are_the_row_and_then_the_rest_of_the_column(device: Device) {
    let q = array(device, &[1.0f32; 6], &[1, 1, 3, 2]);
    let k = array(device, &[0.0f32, 1.0, 10.0, 11.0, 20.0, 21.0], &[1, 1, 3, 2]);
    let w = call("ca_forward", &[&q, &k], &Args::new()).unwrap()[0].to_vec::<f32>().unwrap();
    assert_eq!([w[2], w[8], w[14], w[20]], [10.0, 11.0, 0.0, 20.0]);
}

fn gradients_match_finite_differences(device: Device) {
    let [q, k, v, w] =
        [(2, 1), (2, 2), (3, 3), (4, 4)].map(|(planes, seed)| noise(device, &[2, planes, 2, 3], seed));
    assert_bp_matches_finite_differences("ca_weight", &[&q, &k], &Args::new(), 1);
    assert_bp_matches_finite_differences("ca_map", &[&w, &v], &Args::new(), 1);
    assert_bp_matches_finite_differences("criss_cross_attention", &[&q, &k, &v], &Args::new(), 1);
}

on_each_device!(
    lines_longer_than_a_block,
    many_images_and_channels,
    halves_across_tiles_slabs_and_groups,
    no_channels_or_no_images,
    a_map_of_256_by_512,
    float16_energies_may_exceed_its_range,
    float16_energy_gradients_may_exceed_its_range,
    a_nan_value_reaches_only_its_row_and_column,
    neighbours_are_the_row_and_then_the_rest_of_the_column,
    gradients_match_finite_differences,
);

/// With `q` and `v` all ones, `w` lists each pixel's neighbours in `k`, and `ca_map` adds them up.
#[test]
#[ignore = "needs a GPU with 16 GB"]
fn huge_weights_on_cuda() {
    let (device, dtype, shape) = (Device::Cuda(0), DType::Float16, [1, 1, 1040, 1024]);
    let k = Planar::random(dtype, shape, 1, 1.0);
    let ones = Planar { shape, values: vec![1.0; k.area()] }.to_array(device, dtype);
    let w = call("ca_weight", &[&ones, &k.to_array(device, dtype)], &Args::new()).unwrap().remove(0);
    assert!(w.len() > 1 << 31);
    let sums = Planar::of(&call("ca_map", &[&w, &ones], &Args::new()).unwrap()[0]);
    for pixel in k.pixels().rev().step_by(10_007) {
        let expected: f64 = k.neighbours(pixel).into_iter().map(|neighbour| k.values[neighbour]).sum();
        assert!(
            (sums.values[pixel] - expected).abs() <= tolerance(dtype) * (1.0 + expected.abs()),
            "pixel {pixel}"
        );
    }
}

#[test]
fn bad_inputs_are_refused() {
    let run = |op, shapes: &[&[usize]]| {
        let inputs: Vec<_> = shapes.iter().map(|shape| noise(Device::Cpu, shape, 0)).collect();
        call(op, &inputs.iter().collect::<Vec<_>>(), &Args::new())
    };
    let x: &[usize] = &[2, 3, 4, 5];
    assert_fails(run("ca_weight", &[x, &[3, 4, 5]]), &["ca_weight", "`k`", "rank 4"]);
    assert_fails(run("ca_weight", &[x, &[1, 3, 4, 5]]), &["`k` [1, 3, 4, 5]", "batch size", "2"]);
    assert_fails(run("ca_weight", &[x, &[2, 3, 5, 4]]), &["`k` [2, 3, 5, 4]", "height"]);
    assert_fails(run("ca_weight", &[x, &[2, 6, 4, 5]]), &["`k` [2, 6, 4, 5]", "3 channels", "`q`"]);
    assert_fails(run("ca_map", &[&[2, 9, 4, 5], x]), &["`w` [2, 9, 4, 5]", "8 channels", "H + W - 1"]);
    assert_fails(run("ca_backward", &[x, x, x]), &["ca_backward", "`dw`", "8 channels"]);
    assert_fails(run("criss_cross_attention", &[x, x, &[2, 3, 4, 6]]), &["`v`", "width"]);
    assert_fails(
        run("criss_cross_attention_bp", &[x, x, x, &[2, 4, 4, 5]]),
        &["`dout`", "3 channels", "`v`"],
    );
    for empty in [[2, 3, 0, 5], [2, 3, 4, 0], [0, 3, 0, 0]] {
        assert_fails(run("ca_weight", &[&empty, &empty]), &["height and width must be at least 1"]);
    }

    let [wide, narrow, whole] = [DType::Float64, DType::Float32, DType::Int32]
        .map(|dtype| Planar::zeros([1; 4]).to_array(Device::Cpu, dtype));
    assert_fails(call("ca_weight", &[&wide, &narrow], &Args::new()), &["`k` is float32", "float64"]);
    assert_fails(call("ca_map", &[&whole, &whole], &Args::new()), &["`w`", "int32"]);
    assert_fails(call("ca_map", &[&wide, &wide], &Args::new().with("scale", 1.0)), &["unknown arg `scale`"]);
}
