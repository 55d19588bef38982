//! Products whose weights stay in 16 bits or fewer. The scripts in tests/models compare more cases with ONNX Runtime.

use ndgraph::{Args, CompileOptions, DType, Device, Extent, Graph, NDArray, Node, Pass, Precision, call};

use crate::support::{Random, array, assert_close, wave};

fn bytes(shape: &[usize], dtype: DType) -> NDArray {
    let mut random = Random(shape.iter().product::<usize>() as u64);
    let numbers = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.below(256) as u8));
    call("cast", &[&array(Device::Cpu, &numbers, shape)], &Args::new().with("dtype", dtype))
        .unwrap()
        .remove(0)
}

fn run(graph: &Graph, device: Device, options: &CompileOptions, x: &NDArray) -> NDArray {
    graph.compile_with(device, options).unwrap().run(&[("x", &x.to_device(device))]).unwrap().remove(0).1
}

/// A convolution and a pool between conversions. The scales are powers of two, so floats give the same bytes.
fn groups_run_as_integers(device: Device) {
    for (dtype, groups) in [(DType::UInt8, 1), (DType::Int8, 2), (DType::UInt8, 6)] {
        let (scalar, filters) =
            (|number: f32| NDArray::scalar(number).unwrap(), if groups == 6 { 6 } else { 70 });
        let (x, weights) = (bytes(&[2, 6, 9, 8], dtype), bytes(&[filters, 6 / groups, 3, 3], DType::Int8));
        let convolution = Node::new("conv2d", &["floats", "w", "b"], &["z"]).arg("weight_layout", "OIHW");
        let graph = Graph::new()
            .input("x", dtype, [2, 6, 9, 8].map(Extent::Fixed))
            .constant("codes", weights.clone())
            .constant("sums", bytes(&[filters], DType::Int32))
            .constant("zero", bytes(&[], dtype))
            .constant("half", scalar(0.5))
            .constant("quarter", scalar(0.25))
            .constant("step", scalar(256.0))
            .node(Node::new("dequantize_linear", &["x", "half", "zero"], &["floats"]))
            .node(Node::new("dequantize_linear", &["codes", "half"], &["w"]))
            .node(Node::new("dequantize_linear", &["sums", "quarter"], &["b"]))
            .node(convolution.arg("padding", 1).arg("groups", groups))
            .node(Node::new("quantize_linear", &["z", "step", "zero"], &["q"]))
            .node(Node::new("dequantize_linear", &["q", "step", "zero"], &["again"]))
            .node(Node::new("maxpool2d", &["again"], &["pooled"]).arg("kernel", 2))
            .node(Node::new("quantize_linear", &["pooled", "step", "zero"], &["y"]))
            .output("y");
        let (ir, _) = graph.explain(device, &CompileOptions::new(), None).unwrap();
        assert!(ir.contains("fused_conv_integer") && !ir.contains("quantize_linear"), "{ir}");
        let y = run(&graph, device, &CompileOptions::new(), &x);
        // Packing may have freed the weights, which are then made again.
        assert_close(&weights, &bytes(weights.shape(), DType::Int8), 0.0);
        assert_close(
            &y,
            &run(&graph, Device::Cpu, &CompileOptions::new().without(Pass::IntegerProducts), &x),
            0.0,
        );
    }
}

on_each_device!(groups_run_as_integers);

/// Whole numbers that reach 127 in each block are rounded to themselves.
#[test]
fn rounded_rows_meet_the_same_weights() {
    for (bits, rows, depth) in [(4, 1, 96), (4, 13, 70), (2, 7, 96), (8, 2, 90), (8, 6, 96)] {
        let number =
            |at: usize| if (at % depth).is_multiple_of(32) { -127.0 } else { (at * 37 % 255) as f32 - 127.0 };
        let x = array(Device::Cpu, &Vec::from_iter((0..rows * depth).map(number)), &[rows, depth]);
        let (codes, scales) = (bytes(&[70, 3, 4 * bits], DType::UInt8), wave(&[70, 3], 0.0));
        let zeros = bytes(&[70, (3 * bits).div_ceil(8)], DType::UInt8);
        let cast = |x: &NDArray, dtype: DType| {
            call("cast", &[x], &Args::new().with("dtype", dtype)).unwrap().remove(0)
        };
        for count in [3, 4] {
            let product = |dtype, may_round: bool| {
                let inputs = [&cast(&x, dtype), &codes, &cast(&scales, dtype), &zeros];
                let args = Args::new().with("bits", bits).with("may_round", may_round);
                let y = call("matmul_nbits", &inputs[..count], &args).unwrap().remove(0);
                cast(&y, DType::Float32).to_vec::<f32>().unwrap()
            };
            let exact = product(DType::Float64, false);
            let peak = exact.iter().fold(0f32, |peak, y| peak.max(y.abs()));
            for may_round in [false, true] {
                let is_close = product(DType::Float32, may_round)
                    .iter()
                    .zip(&exact)
                    .all(|(a, b)| (a - b).abs() <= 1e-6 * peak);
                assert!(is_close, "{bits} bits, {rows} × {depth}, {count} inputs, may_round {may_round}");
            }
        }
    }
}

/// Small whole numbers, whose sums bfloat16 holds. Only some processors have kernels of their own for it.
#[test]
fn bfloat16_layers_give_what_float32_ones_do() {
    let small = |shape: &[usize]| {
        let mut random = Random(shape.len() as u64);
        let numbers =
            Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.below(3) as f32 - 1.0));
        array(Device::Cpu, &numbers, shape)
    };
    let convolution =
        || Node::new("conv2d", &["x", "w", "b"], &["z"]).arg("weight_layout", "OIHW").arg("padding", 1);
    let product = || Node::new("xw_plus_b", &["x", "w", "b"], &["z"]);
    let layers: [(Node, &[usize], &[usize], usize); 5] = [
        (convolution(), &[2, 3, 9, 7], &[20, 3, 3, 3], 20),
        (convolution().arg("groups", 2), &[1, 32, 5, 5], &[96, 16, 3, 3], 96),
        (product(), &[1, 64], &[64, 100], 100),
        (product(), &[17, 33], &[33, 9], 9),
        (product(), &[2, 35, 128], &[128, 130], 130),
    ];
    for (layer, x, weights, columns) in layers {
        let graph = Graph::new()
            .input("x", DType::Float32, x.iter().copied().map(Extent::Fixed))
            .constant("w", small(weights))
            .constant("b", small(&[columns]))
            .constant("residual", small(&[x[0], 1, 1, 1][..x.len()]))
            .node(layer)
            .node(Node::new("add", &["z", "residual"], &["sum"]))
            .node(Node::new("relu", &["sum"], &["y"]))
            .output("y");
        let [wide, narrow] = [Precision::Float32, Precision::BFloat16].map(|precision| {
            run(&graph, Device::Cpu, &CompileOptions::new().precision(precision), &small(x))
        });
        assert_close(&narrow, &wide, 0.0);
    }
}

fn a_transposed_table_is_read_in_place(device: Device) {
    let table = array(Device::Cpu, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]).permute(&[1, 0]).unwrap();
    let graph = Graph::new()
        .input("x", DType::Int64, [2, 2].map(Extent::Fixed))
        .constant("table", table)
        .node(Node::new("gather", &["table", "x"], &["y"]))
        .output("y");
    let y = run(&graph, device, &CompileOptions::new(), &array(device, &[2i64, 0, -2, 2], &[2, 2]));
    assert_close(&y, &array(Device::Cpu, &[3f32, 6.0, 1.0, 4.0, 2.0, 5.0, 3.0, 6.0], &[2, 2, 2]), 0.0);
}

on_each_device!(a_transposed_table_is_read_in_place);
