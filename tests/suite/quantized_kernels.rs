//! Products of narrow numbers, at sizes that cross their kernels' tiles, against plain loops.

use ndgraph::{Args, Caller, DType, Device, NDArray};

use crate::support::Random;

on_each_device!(
    integer_products_are_exact,
    integer_convolutions_are_exact,
    weights_in_blocks_give_the_product_of_their_numbers,
    float8_products_are_those_of_their_numbers
);

fn call(device: Device, op: &str, inputs: &[Option<&NDArray>], args: &Args) -> NDArray {
    let placed = Vec::from_iter(inputs.iter().map(|input| input.map(|array| array.to_device(device))));
    Caller::new(op).inputs(placed.iter().map(Option::as_ref)).args(args.clone()).run().unwrap().remove(0)
}

fn cast(array: &NDArray, dtype: DType) -> NDArray {
    ndgraph::call("cast", &[array], &Args::new().with("dtype", dtype)).unwrap().remove(0)
}

/// An array that spans `dtype`, which is int8 or uint8, and its elements.
fn bytes(random: &mut Random, dtype: DType, shape: &[usize]) -> (NDArray, Vec<i32>) {
    let least = if dtype == DType::Int8 { -128 } else { 0 };
    let numbers =
        Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.below(256) as i32 + least));
    (cast(&NDArray::from_slice(&numbers, shape).unwrap(), dtype), numbers)
}

/// Multiples of 1/64 from -1 to 1, which every float dtype holds.
fn floats(random: &mut Random, dtype: DType, shape: &[usize]) -> (NDArray, Vec<f32>) {
    let numbers =
        Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.below(129) as f32 / 64.0 - 1.0));
    (cast(&NDArray::from_slice(&numbers, shape).unwrap(), dtype), numbers)
}

fn product([rows, depth, columns]: [usize; 3], x: &[f32], weight: impl Fn(usize, usize) -> f32) -> NDArray {
    let sum = |at: usize| {
        (0..depth).map(|term| f64::from(x[at / columns * depth + term] * weight(term, at % columns))).sum()
    };
    NDArray::from_slice::<f64>(&Vec::from_iter((0..rows * columns).map(sum)), &[rows, columns]).unwrap()
}

const SIGNS: [[DType; 2]; 4] = [
    [DType::UInt8, DType::Int8],
    [DType::Int8, DType::Int8],
    [DType::UInt8, DType::UInt8],
    [DType::Int8, DType::UInt8],
];

fn integer_products_are_exact(device: Device) {
    let random = &mut Random(1);
    let sizes =
        [[1, 1040, 70], [130, 133, 67], [67, 400, 144], [2200, 32, 520], [3, 16, 2100], [9000, 20, 48]];
    for (case, [rows, depth, columns]) in sizes.into_iter().enumerate() {
        let [x_dtype, y_dtype] = SIGNS[case % 4];
        let (x, y) = (bytes(random, x_dtype, &[rows, depth]), bytes(random, y_dtype, &[depth, columns]));
        let x_zero = (case != 3).then(|| bytes(random, x_dtype, &[if case % 2 == 1 { rows } else { 1 }, 1]));
        let y_zero = (case < 3).then(|| bytes(random, y_dtype, &[if case == 0 { 1 } else { columns }]));
        let zero = |zero: &Option<(NDArray, Vec<i32>)>, at: usize| {
            zero.as_ref().map_or(0, |zero| zero.1[at % zero.1.len()])
        };
        let sum = |(row, column): (usize, usize)| -> i32 {
            let (x_zero, y_zero) = (zero(&x_zero, row), zero(&y_zero, column));
            (0..depth)
                .map(|term| (x.1[row * depth + term] - x_zero) * (y.1[term * columns + column] - y_zero))
                .sum()
        };
        let expected = Vec::from_iter((0..rows * columns).map(|at| sum((at / columns, at % columns))));
        let inputs =
            [Some(&x), Some(&y), x_zero.as_ref(), y_zero.as_ref()].map(|input| input.map(|own| &own.0));
        let got = call(device, "matmul_integer", &inputs, &Args::new()).to_vec::<i32>().unwrap();
        assert!(got == expected, "{rows} x {depth} x {columns}");
    }
}

fn integer_convolutions_are_exact(device: Device) {
    let (random, [batch, height, width]) = (&mut Random(2), [2, 11, 9]);
    // Channels, filters, groups, kernel, stride, dilation and padding.
    let cases = [
        [3, 64, 1, 7, 2, 1, 3],
        [5, 20, 1, 3, 1, 1, 1],
        [48, 80, 1, 3, 1, 2, 2],
        [32, 7, 1, 1, 2, 1, 0],
        [24, 24, 24, 3, 1, 1, 1],
        [12, 16, 2, 2, 3, 1, 1],
    ];
    for (case, sizes @ [channels, filters, groups, kernel, stride, dilation, padding]) in
        cases.into_iter().enumerate()
    {
        let ([x_dtype, w_dtype], own) = (SIGNS[case % 4], channels / groups);
        let x = bytes(random, x_dtype, &[batch, channels, height, width]);
        let w = bytes(random, w_dtype, &[filters, own, kernel, kernel]);
        let x_zero = bytes(random, x_dtype, &[]);
        let w_zero = (case > 0).then(|| bytes(random, w_dtype, &[filters]));
        let args = Args::new()
            .with("groups", groups)
            .with("strides", stride)
            .with("dilation", dilation)
            .with("padding", padding);
        let got = call(
            device,
            "conv_integer",
            &[Some(&x.0), Some(&w.0), Some(&x_zero.0), w_zero.as_ref().map(|zero| &zero.0)],
            &args,
        );
        let [down, across] = [got.shape()[2], got.shape()[3]];
        let sum = |at: usize| -> i32 {
            let (image, filter) = (at / (down * across) / filters, at / (down * across) % filters);
            let term = |term: usize| {
                let channel = filter / (filters / groups) * own + term / (kernel * kernel);
                let row =
                    (at / across % down * stride + term / kernel % kernel * dilation).checked_sub(padding)?;
                let column = (at % across * stride + term % kernel * dilation).checked_sub(padding)?;
                let pixel = (row < height && column < width).then_some(row * width + column)?;
                let weight = w.1[filter * own * kernel * kernel + term]
                    - w_zero.as_ref().map_or(0, |zero| zero.1[filter]);
                Some((x.1[(image * channels + channel) * height * width + pixel] - x_zero.1[0]) * weight)
            };
            (0..own * kernel * kernel).filter_map(term).sum()
        };
        assert!(got.to_vec::<i32>().unwrap() == Vec::from_iter((0..got.len()).map(sum)), "{sizes:?}");
    }
}

fn weights_in_blocks_give_the_product_of_their_numbers(device: Device) {
    let random = &mut Random(3);
    let cases = [
        (DType::BFloat16, [1, 2400, 70], 4, 128),
        (DType::Float16, [13, 1056, 45], 4, 32),
        (DType::Float16, [50, 320, 33], 4, 16),
        (DType::BFloat16, [3, 64, 8500], 4, 64),
        (DType::Float16, [300, 96, 20], 4, 32),
        (DType::Float32, [1, 600, 21], 4, 32),
        (DType::Float32, [6, 200, 9], 8, 16),
        (DType::Float16, [5, 128, 9], 2, 32),
        (DType::Float32, [20, 64, 9], 8, 32),
    ];
    for (case, (dtype, sizes @ [rows, depth, columns], bits, size)) in cases.into_iter().enumerate() {
        let (blocks, per_byte) = (usize::div_ceil(depth, size), 8 / bits);
        let (x, scales) = (floats(random, dtype, &[rows, depth]), floats(random, dtype, &[columns, blocks]));
        let codes = bytes(random, DType::UInt8, &[columns, blocks, size / per_byte]);
        let zeros =
            (case % 3 > 0).then(|| bytes(random, DType::UInt8, &[columns, blocks.div_ceil(per_byte)]));
        let field = |all: &[i32], column: usize, at: usize| {
            all[column * (all.len() / columns) + at / per_byte] >> (at % per_byte * bits) & ((1 << bits) - 1)
        };
        let expected = product(sizes, &x.1, |term, column| {
            let zero = zeros.as_ref().map_or(1 << (bits - 1), |zeros| field(&zeros.1, column, term / size));
            (field(&codes.1, column, term) - zero) as f32 * scales.1[column * blocks + term / size]
        });
        let inputs = [Some(&x.0), Some(&codes.0), Some(&scales.0), zeros.as_ref().map(|zeros| &zeros.0)];
        let got = call(device, "matmul_nbits", &inputs, &Args::new().with("bits", bits));
        assert_within_rounding(&got, &expected, if dtype == DType::Float32 { 1e-6 } else { 8e-3 });
    }
}

/// Within `tolerance` of the largest expected magnitude.
#[track_caller]
fn assert_within_rounding(got: &NDArray, expected: &NDArray, tolerance: f64) {
    let (got, expected) =
        (cast(got, DType::Float64).to_vec::<f64>().unwrap(), expected.to_vec::<f64>().unwrap());
    let largest = expected.iter().fold(0.0, |largest, number| number.abs().max(largest));
    let wrong = got
        .iter()
        .zip(&expected)
        .position(|(got, expected)| got.is_nan() || (got - expected).abs() > tolerance * largest);
    assert_eq!((got.len(), wrong), (expected.len(), None));
}

fn float8_products_are_those_of_their_numbers(device: Device) {
    let random = &mut Random(4);
    let cases = [
        ([70, 272, 48], "float8e4m3fn", 1, DType::Float16),
        ([1, 64, 32], "float8e5m2", 32, DType::Float32),
        ([5, 19, 7], "float8e4m3fn", 7, DType::Float32),
    ];
    for (sizes @ [rows, depth, columns], x_format, scales, dtype) in cases {
        let [x, y] =
            [([rows, depth], x_format), ([depth, columns], "float8e4m3fn")].map(|(shape, format)| {
                let (numbers, args) =
                    (floats(random, DType::Float32, &shape).0, Args::new().with("format", format));
                let bits = call(Device::Cpu, "encode_minifloat", &[Some(&numbers)], &args);
                (call(Device::Cpu, "decode_minifloat", &[Some(&bits)], &args).to_vec::<f32>().unwrap(), bits)
            });
        let (scale, args) = (
            floats(random, DType::Float32, &[scales]),
            Args::new().with("x_format", x_format).with("dtype", dtype),
        );
        let got = call(device, "matmul_float8", &[&x.1, &y.1, &scale.0].map(Some), &args);
        let expected =
            product(sizes, &x.0, |term, column| y.0[term * columns + column] * scale.1[column % scales]);
        assert_within_rounding(&got, &expected, 2e-3);
    }
}
