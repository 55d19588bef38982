//! Products, convolution and pooling: sizes and layouts that the matrix's small samples do not reach.

use ndgraph::{Args, Caller, DType, Device, Graph, NDArray, Node, Order, Registry, Slice, call, matrix};
use ndgraph_ops::fused_ops;

use crate::modes::InEveryMode;
use crate::support::{array, assert_close, assert_fails};

/// -1, 0 and 1 in no pattern. Sums of their products are exact in any order, in float16 up to 2048.
pub fn signs(shape: &[usize], seed: usize) -> Vec<f32> {
    let scramble = |i: usize| {
        (i + seed).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
    };
    (0..shape.iter().product()).map(|i| ((scramble(i) >> 40) % 3) as f32 - 1.0).collect()
}

fn cast(device: Device, dtype: DType, values: &[f32], shape: &[usize]) -> NDArray {
    let values = array(Device::Cpu, values, shape).to_scalars().unwrap();
    NDArray::from_scalars(dtype, shape, values).unwrap().to_device(device)
}

fn plain_product(a: &[f32], b: &[f32], [m, k, n]: [usize; 3]) -> Vec<f32> {
    let mut c = vec![0.0; m * n];
    for (a, c) in a.chunks(k).zip(c.chunks_mut(n)) {
        for (a, b) in a.iter().zip(b.chunks(n)) {
            c.iter_mut().zip(b).for_each(|(c, b)| *c += a * b);
        }
    }
    c
}

fn large_awkward_products_are_exact(device: Device) {
    for size @ [m, k, n] in
        [[197, 531, 67], [1, 1031, 1099], [1099, 1031, 1], [5, 33, 2053], [256, 1024, 136]]
    {
        let (a, b) = (signs(&[m, k], 1), signs(&[k, n], 2));
        let expected = array(Device::Cpu, &plain_product(&a, &b, size), &[m, n]);
        for dtype in [DType::Float16, DType::Float32, DType::Float64] {
            let (a, b) = (cast(device, dtype, &a, &[m, k]), cast(device, dtype, &b, &[k, n]));
            assert_close(&call("matmul", &[&a, &b], &Args::new()).unwrap()[0], &expected, 0.0);
        }
    }
}

/// Each class of rows, in both layouts of the weights, with ragged tiles and an inner axis that blocks share unevenly.
fn products_of_few_rows_are_exact(device: Device) {
    for size @ [m, k, n] in [[1, 1048, 72], [4, 8, 64], [7, 264, 200], [16, 520, 136]] {
        let (a, b, bias) = (signs(&[m, k], 1), signs(&[k, n], 2), signs(&[n], 3));
        let sums =
            plain_product(&a, &b, size).into_iter().zip(bias.iter().cycle()).map(|(sum, bias)| sum + bias);
        let expected = array(Device::Cpu, &Vec::from_iter(sums), &[m, n]);
        let by_columns = array(Device::Cpu, &b, &[k, n]).permute(&[1, 0]).unwrap().to_vec::<f32>().unwrap();
        for dtype in [DType::Float16, DType::BFloat16, DType::Float32] {
            let (a, bias) = (cast(device, dtype, &a, &[m, k]), cast(device, dtype, &bias, &[n]));
            for (w, transposed) in
                [(cast(device, dtype, &b, &[k, n]), false), (cast(device, dtype, &by_columns, &[n, k]), true)]
            {
                let y = call("xw_plus_b", &[&a, &w, &bias], &Args::new().with("transpose_w", transposed))
                    .unwrap();
                assert_close(&y[0], &expected, 0.0);
            }
        }
    }
}

/// Attention's operands are `[batch, token, head, depth]` arrays seen as `[batch, head, token, depth]`.
fn heads_are_multiplied_where_they_lie(device: Device) {
    for shape @ [_, tokens, _, depth] in [[2, 9, 3, 8], [2, 128, 3, 64], [3, 128, 2, 64]] {
        let [q, k] = [1, 2].map(|seed| array(device, &signs(&shape, seed), &shape));
        let (q, k) = (q.permute(&[0, 2, 1, 3]).unwrap(), k.permute(&[0, 2, 3, 1]).unwrap());
        let (a, b) = (q.to_vec::<f32>().unwrap(), k.to_vec::<f32>().unwrap());
        let heads = a.chunks(tokens * depth).zip(b.chunks(tokens * depth));
        let expected: Vec<_> =
            heads.flat_map(|(a, b)| plain_product(a, b, [tokens, depth, tokens])).collect();
        assert!(
            call("matmul", &[&q, &k], &Args::new()).unwrap()[0].to_vec::<f32>().unwrap() == expected,
            "{shape:?}"
        );
    }
}

/// ND4J gave junk here.
fn a_product_can_be_written_to_a_view_of_an_f_order_array(device: Device) {
    let whole = NDArray::zeros(DType::Float32, &[4, 5], Order::F).unwrap().to_device(device);
    let view = whole.slice(0, 1..3).unwrap().slice(1, Slice::new(0, None, 2)).unwrap();
    let x = array(device, &[1.0f32, 2.0, 3.0, 4.0], &[2, 2]);
    let y = array(device, &[1.0f32, 0.0, 2.0, 0.0, 1.0, 3.0], &[2, 3]);
    Caller::new("matmul").inputs([&x, &y]).out(&view).run().unwrap();
    let expected = [[0.0; 5], [1.0, 0.0, 2.0, 0.0, 8.0], [3.0, 0.0, 4.0, 0.0, 18.0], [0.0; 5]];
    assert_eq!(whole.to_vec::<f32>().unwrap(), expected.as_flattened());
}

fn a_product_can_overwrite_its_operand(device: Device) {
    let x = array(device, &[1.0f32, 2.0, 3.0, 4.0], &[2, 2]);
    Caller::new("matmul").inputs([&x, &x]).in_place().run().unwrap();
    assert_eq!(x.to_vec::<f32>().unwrap(), [7.0, 10.0, 15.0, 22.0]);
}

/// TF32 keeps 10 bits of each operand, so it would lose the 2^-15 here.
fn float32_keeps_all_its_bits(device: Device) {
    let value = 1.0 + 2f32.powi(-15);
    let (x, w) = (
        array(device, &vec![value; 64 * 64 * 64], &[1, 64, 64, 64]),
        array(device, &[1.0f32; 64 * 64], &[1, 1, 64, 64]),
    );
    for op in ["matmul", "conv2d"] {
        let y = call(op, &[&x, &w], &Args::new()).unwrap()[0].to_vec::<f32>().unwrap();
        assert!(y.iter().all(|&y| y == 64.0 * value), "{op} gave {}", y[0]);
    }
}

/// The convolution of one NHWC image with HWIO weights, padded by half the kernel, from its definition.
fn plain_convolution(
    x: &[f32],
    w: &[f32],
    [size, kernel, stride, channels, filters]: [usize; 5],
) -> Vec<f32> {
    let side = (size - 1) / stride + 1;
    let mut patches = Vec::new();
    for (pixel, tap) in (0..side * side).flat_map(|pixel| (0..kernel * kernel).map(move |tap| (pixel, tap))) {
        let source =
            |at: usize, tap: usize| (at * stride + tap).checked_sub(kernel / 2).filter(|&at| at < size);
        match source(pixel / side, tap / kernel).zip(source(pixel % side, tap % kernel)) {
            Some((row, col)) => patches.extend(&x[(row * size + col) * channels..][..channels]),
            None => patches.resize(patches.len() + channels, 0.0),
        }
    }
    plain_product(&patches, w, [side * side, kernel * kernel * channels, filters])
}

fn large_awkward_convolutions_match_the_definition(device: Device) {
    for layer in
        [[45, 7, 2, 3, 64], [23, 3, 1, 64, 128], [15, 3, 2, 72, 50], [7, 3, 1, 131, 40], [19, 1, 2, 64, 96]]
    {
        let [size, kernel, stride, channels, filters] = layer;
        let (x_shape, w_shape) = ([2, size, size, channels], [kernel, kernel, channels, filters]);
        let (x, w) = (signs(&x_shape, 1), signs(&w_shape, 2));
        let expected: Vec<_> =
            x.chunks(x.len() / 2).flat_map(|image| plain_convolution(image, &w, layer)).collect();
        let args = Args::new().with("layout", "NHWC").with("strides", stride).with("padding", kernel / 2);
        for dtype in [DType::Float16, DType::Float32] {
            let y = call(
                "conv2d",
                &[&cast(device, dtype, &x, &x_shape), &cast(device, dtype, &w, &w_shape)],
                &args,
            )
            .unwrap();
            assert_close(&y[0], &array(Device::Cpu, &expected, y[0].shape()), 0.0);
        }
    }
}

/// CUDA's scratch for tiles and patches is bounded, so these take several passes.
#[test]
#[ignore = "needs a GPU"]
fn convolutions_in_several_chunks_match_the_cpu() {
    for (x_shape, w_shape) in [([3, 151, 153, 64], [3, 3, 64, 64]), ([3, 281, 283, 3], [7, 7, 3, 5])] {
        let [x, w] = [x_shape, w_shape].map(|shape| array(Device::Cpu, &signs(&shape, 1), &shape));
        let caller = Caller::new("conv2d").inputs([&x, &w]).arg("layout", "NHWC").arg("padding_mode", "same");
        let run = |device| caller.clone().device(device).run().unwrap()[0].to_vec::<f32>().unwrap();
        assert!(run(Device::Cuda(0)) == run(Device::Cpu), "{x_shape:?}");
    }
}

/// A graph packs constant weights once. One compiled graph meets several input sizes, and so several methods.
fn constant_weights_give_the_same_results(device: Device) {
    let cases = [
        ("matmul", &[531, 67][..], [&[531][..], &[2, 50, 531]]),
        ("conv1d", &[3, 5, 20], [&[1, 5, 3], &[2, 5, 40]]),
        ("conv2d", &[3, 3, 32, 64], [&[1, 32, 5, 5], &[2, 32, 15, 14]]),
    ];
    for ((op, w_shape, x_shapes), dtype) in
        cases.into_iter().flat_map(|case| [(case, DType::Float16), (case, DType::Float32)])
    {
        let w = cast(Device::Cpu, dtype, &signs(w_shape, 1), w_shape);
        let mut graph = Graph::new().input("x", dtype, []).constant("w", w.clone());
        graph.inputs[0].shape = None;
        let graph = graph.node(Node::new(op, &["x", "w"], &["y"])).output("y").in_every_mode(device).unwrap();
        for shape in x_shapes {
            let x = cast(device, dtype, &signs(shape, 2), shape);
            let expected = Caller::new(op).inputs([&x, &w]).device(Device::Cpu).run().unwrap();
            assert_close(&graph.run(&[("x", &x)]).unwrap()[0].1, &expected[0], 0.0);
        }
    }
}

fn fused_registry() -> Registry {
    let registry = Registry::new();
    fused_ops().into_iter().for_each(|op| registry.register(op).unwrap());
    registry
}

fn fused_ops_pass_the_matrix(device: Device) {
    let cells = matrix::run(&fused_registry(), &fused_ops().map(Into::into), device, &|_, _| {});
    let failures: Vec<_> =
        cells.iter().filter_map(|cell| Some((&cell.op, &cell.dtypes, cell.failures.first()?))).collect();
    assert!(!cells.is_empty() && failures.is_empty(), "{failures:?}");
}

fn fused_ops_match_their_parts(device: Device) {
    let registry = fused_registry();
    let cases: [(&str, [&[usize]; 4]); 3] = [
        ("xw_plus_b", [&[2, 40, 64], &[64, 48], &[48], &[2, 40, 48]]),
        ("conv1d", [&[2, 16, 20], &[3, 16, 24], &[24], &[2, 24, 18]]),
        ("conv2d", [&[2, 32, 14, 14], &[3, 3, 32, 64], &[64], &[2, 64, 12, 12]]),
    ];
    for ((op, shapes), dtype) in
        cases.into_iter().flat_map(|case| [(case, DType::Float16), (case, DType::Float32)])
    {
        let mut values = shapes.map(|shape| signs(shape, shape.len()));
        values[3][5] = f32::NAN;
        let [x, w, bias, residual] = std::array::from_fn(|i| cast(device, dtype, &values[i], shapes[i]));
        let run = |op, inputs: &[&NDArray]| call(op, inputs, &Args::new()).unwrap().remove(0);
        let expected = run("relu", &[&run("add", &[&run(op, &[&x, &w, &bias]), &residual])]);
        let name = format!("fused_{op}");
        let fused =
            Caller::new(&name).registry(&registry).inputs([&x, &w, &bias, &residual]).arg("relu", true);
        assert_close(&fused.run().unwrap()[0], &expected, 0.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn grouped_convolutions_match_the_cpu() {
    let registry = fused_registry();
    // The first is wav2vec2's positional layer, whose long kernel cuDNN has no half-precision engine for.
    for (taps, channels, groups) in [(128, 48, 4), (1, 16, 3), (3, 4, 8), (5, 1, 24)] {
        let filters = channels * groups;
        let shapes: [&[usize]; 4] =
            [&[2, filters, 70], &[taps, channels, filters], &[filters], &[2, filters, 70]];
        for dtype in [DType::Float16, DType::Float32] {
            let inputs = shapes.map(|shape| cast(Device::Cpu, dtype, &signs(shape, shape.len()), shape));
            let args = Args::new().with("groups", groups).with("padding_mode", "same").with("relu", true);
            let caller = Caller::new("fused_conv1d").registry(&registry).inputs(&inputs).args(args);
            let run = |device| caller.clone().device(device).run().unwrap().remove(0);
            assert_close(&run(Device::Cuda(0)), &run(Device::Cpu), 0.0);
        }
    }
}

#[test]
fn channels_last_flows_from_op_to_op() {
    let zeros = |shape: &[usize]| NDArray::zeros(DType::Float32, shape, Order::C).unwrap();
    let y = call("conv2d", &[&zeros(&[2, 3, 6, 6]), &zeros(&[3, 3, 3, 5])], &Args::new()).unwrap();
    let y = call("relu", &[&y[0]], &Args::new()).unwrap();
    let y = call("maxpool2d", &[&y[0]], &Args::new().with("kernel", 2)).unwrap();
    assert_eq!((y[0].shape(), y[0].strides()), (&[2, 5, 3, 3][..], &[45, 1, 15, 5][..]));
}

/// The CPU packs such weights in half the bytes, but not if even one has more bits.
#[test]
fn weights_that_are_bfloat16_values_give_exact_products_and_keep_their_values() {
    let [k, n] = [803, 150];
    for last in [-0.0, 1.0 + 1.0 / 4096.0] {
        let mut values = Vec::from_iter(signs(&[k, n], 2).iter().map(|sign| sign * 1.0078125));
        values[k * n - 1] = last;
        let w = array(Device::Cpu, &values, &[k, n]);
        let graph = Graph::new()
            .input("x", DType::Float32, ["rows".into(), k.into()])
            .constant("w", w.clone())
            .node(Node::new("matmul", &["x", "w"], &["y"]))
            .output("y");
        let compiled = graph.compile(Device::Cpu).unwrap();
        for m in [1, 2, 13] {
            let x = signs(&[m, k], m);
            let outputs = compiled.run(&[("x", &array(Device::Cpu, &x, &[m, k]))]).unwrap();
            assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), plain_product(&x, &values, [m, k, n]));
        }
        let bits = |values: &[f32]| Vec::from_iter(values.iter().map(|value| value.to_bits()));
        assert_eq!(bits(&w.to_vec().unwrap()), bits(&values));
    }
}

#[test]
fn bad_calls_name_their_cause() {
    let fails = |op, shapes: &[&[usize]], args: Args, parts: &[&str]| {
        let inputs: Vec<_> =
            shapes.iter().map(|shape| NDArray::zeros(DType::Float32, shape, Order::C).unwrap()).collect();
        assert_fails(Caller::new(op).inputs(&inputs).args(args).run(), parts);
    };
    let (none, with) = (Args::new, |name, values: &[i64]| Args::new().with(name, values));
    fails(
        "matmul",
        &[&[8, 512], &[256, 10]],
        none(),
        &["matmul", "[8, 512] and [256, 10]", "inner dimensions"],
    );
    fails("matmul", &[&[2, 3, 4], &[5, 4, 3]], none(), &["do not broadcast"]);
    fails("matmul", &[&[], &[3]], none(), &["scalar"]);
    fails("xw_plus_b", &[&[2, 3], &[3, 4], &[5]], none(), &["`b`", "[5]", "[2, 4]"]);

    let (x, w): (&[usize], &[usize]) = (&[1, 4, 5, 5], &[3, 3, 4, 6]);
    fails("conv2d", &[x, &[6, 4, 3, 3]], none(), &["conv2d", "NCHW"]);
    fails("conv2d", &[x, &[3, 3, 2, 6]], none(), &["has 4 channels", "HWIO", "take 2"]);
    fails("conv2d", &[x, &[3, 3, 1, 6]], Args::new().with("groups", 4), &["6 filters", "4 groups"]);
    fails("conv2d", &[x, w], Args::new().with("groups", 0), &["`groups`"]);
    fails("conv2d", &[x, w, &[5]], none(), &["biases", "6 and 5"]);
    fails("conv2d", &[&[4, 5, 5], w], none(), &["`x`", "NCHW"]);
    fails("conv2d", &[x, &[0, 3, 4, 6]], none(), &["kernel", "not 0"]);
    fails("conv2d", &[x, w], with("dilation", &[3]), &["spans 7", "only 5"]);
    fails("conv2d", &[x, w], with("strides", &[0]), &["`strides`"]);
    fails("conv2d", &[x, w], with("padding", &[1, 1, 1]), &["`padding`", "[1, 2, 4]"]);
    fails("conv2d", &[x, w], with("padding", &[i64::MAX]), &["`padding`"]);
    fails("conv2d", &[x, w], with("padding", &[i32::MAX.into()]), &["too large"]);
    fails("conv2d", &[x, w], with("padding", &[1]).with("padding_mode", "same"), &["`padding`", "same"]);
    fails("maxpool2d", &[x], with("kernel", &[-2]), &["`kernel`"]);

    let ones = array(Device::Cpu, &[1i32], &[1]);
    assert_fails(call("matmul", &[&ones, &ones], &Args::new().with("alpha", 0.5)), &["`alpha`", "int32"]);
}

on_each_device!(
    large_awkward_products_are_exact,
    products_of_few_rows_are_exact,
    heads_are_multiplied_where_they_lie,
    a_product_can_be_written_to_a_view_of_an_f_order_array,
    a_product_can_overwrite_its_operand,
    float32_keeps_all_its_bits,
    large_awkward_convolutions_match_the_definition,
    constant_weights_give_the_same_results,
    fused_ops_pass_the_matrix,
    fused_ops_match_their_parts,
);
