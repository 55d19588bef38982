//! A decoder's attention over a cache, in the forms that PyTorch's exporters write, and its feed-forward blocks. Each is
//! compared with its nodes run one by one.

use std::cell::Cell;

use ndgraph::{Args, CompileOptions, DType, Device, Extent, Graph, NDArray, Node, Pass, call};
use ndgraph_kernels::{
    cuda::Launcher,
    expr::Builder,
    linalg::matmul::{Product, cuda::run_with_prologue},
    reduce::rows::{Prologue, RowFormula, normalizers::layer_norm},
};
use ndgraph_runtime::{Operand, cuda::KernelSource};
use ndgraph_shape::{AxisSet, Order, ShapeInfo};

use crate::{
    modes::InEveryMode,
    support::{array, assert_close, wave},
};

const GROUPS: usize = 2;
const REPEATS: usize = 3;
const WIDTH: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Extents come from the array that is repeated, and `expand` is guarded against a -1.
    TorchScript,
    /// Extents come from other inputs, and the keys are transposed by way of three axes.
    Dynamo,
    /// The same extents, and the `attention` op.
    Opset23,
}

fn node(op: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(op, inputs, &[output])
}

fn rotated(graph: Graph, x: &str, y: &str) -> Graph {
    let [first, second, negated, swapped, straight, crossed] =
        [1, 2, 3, 4, 5, 6].map(|number| format!("{x}{number}"));
    let half = |name, start: usize, end: i64| {
        node("slice_axes", &[x], name).arg("starts", [start]).arg("ends", [end]).arg("axes", [3])
    };
    graph
        .node(half(&first, 0, WIDTH as i64 / 2))
        .node(half(&second, WIDTH / 2, i64::MAX))
        .node(node("neg", &[&second], &negated))
        .node(node("concat", &[&negated, &first], &swapped).arg("axis", -1))
        .node(node("multiply", &[x, "cos"], &straight))
        .node(node("multiply", &[&swapped, "sin"], &crossed))
        .node(node("add", &[&straight, &crossed], y))
}

/// `order` names the extents that the repeats are reshaped to.
fn repeated(graph: Graph, form: Form, x: &str, y: &str, order: [&str; 4]) -> Graph {
    let own =
        |name: &str| if ["batch", "total"].contains(&name) { format!("{x}_{name}") } else { name.into() };
    let [unit, wide, target, is_open, guarded, merged] =
        [1, 2, 3, 4, 5, 6].map(|number| format!("{x}{number}"));
    let (source, tokens) = if form == Form::TorchScript { (x, 2) } else { ("mask", 3) };
    let extent =
        |name, axis: i64| node("shape_of", &[source], &own(name)).arg("start", axis).arg("end", axis + 1);
    graph
        .node(extent("batch", 0))
        .node(extent("total", tokens))
        .node(node("concat", &[&own("batch"), "groups", "repeats", &own("total"), "width"], &target))
        .node(node("equals", &[&target, "minus_one"], &is_open))
        .node(node("select", &[&is_open, "one", &target], &guarded))
        .node(node("expand_dims", &[x], &unit).arg("axis", 2))
        .node(node("expand", &[&unit, if form == Form::TorchScript { &guarded } else { &target }], &wide))
        .node(node("concat", &order.map(own).each_ref().map(String::as_str), &merged))
        .node(node("reshape", &[&wide, &merged], y))
}

fn layer(form: Form, dtype: DType, order: [&str; 4]) -> Graph {
    let open = |heads: Extent, last: Extent| [Extent::Any, heads, Extent::Any, last];
    let mut graph = Graph::new().input("q", dtype, open(Extent::Any, WIDTH.into()));
    for (name, heads) in
        [("k", GROUPS), ("v", GROUPS), ("past_k", GROUPS), ("past_v", GROUPS), ("cos", 1), ("sin", 1)]
    {
        graph = graph.input(name, dtype, open(heads.into(), WIDTH.into()));
    }
    let extents =
        [("groups", GROUPS), ("repeats", REPEATS), ("heads", GROUPS * REPEATS), ("width", WIDTH), ("one", 1)];
    for (name, number) in
        extents.map(|(name, extent)| (name, extent as i64)).into_iter().chain([("minus_one", -1)])
    {
        graph = graph.constant(name, array(Device::Cpu, &[number], &[1]));
    }
    graph = rotated(
        rotated(graph.input("mask", dtype, open(1.into(), Extent::Any)), "q", "queries"),
        "k",
        "new_k",
    )
    .node(node("concat", &["past_k"], "copied_k").arg("axis", 2))
    .node(node("concat", &["copied_k", "new_k"], "present_k").arg("axis", 2))
    .node(node("concat", &["past_v", "v"], "present_v").arg("axis", 2));
    graph = repeated(repeated(graph, form, "present_k", "keys", order), form, "present_v", "values", order);
    graph = graph.output("y").output("present_k").output("present_v");
    graph = match form {
        Form::Opset23 => return graph.node(node("attention", &["queries", "keys", "values", "mask"], "y")),
        Form::TorchScript => {
            graph.node(node("permute", &["keys"], "transposed").arg("permutation", [0, 1, 3, 2]))
        }
        Form::Dynamo => graph
            .node(node("shape_of", &["keys"], "leading").arg("end", 2))
            .node(node("shape_of", &["keys"], "tokens").arg("start", 2).arg("end", 3))
            .node(node("concat", &["minus_one", "tokens", "width"], "flat_shape"))
            .node(node("reshape", &["keys", "flat_shape"], "flat"))
            .node(node("permute", &["flat"], "swapped").arg("permutation", [0, 2, 1]))
            .node(node("concat", &["leading", "width", "tokens"], "transposed_shape"))
            .node(node("reshape", &["swapped", "transposed_shape"], "transposed")),
    };
    // One exporter widens halves from the mask on.
    let wide = |x, y| node("cast", &[x], y).arg("dtype", dtype.accumulator());
    let [scores, values] =
        if dtype == DType::Float32 { ["scores", "values"] } else { ["wide_scores", "wide_values"] };
    graph
        .node(node("matmul", &["queries", "transposed"], "scores"))
        .node(wide("scores", "wide_scores"))
        .node(wide("values", "wide_values"))
        .node(node("add", &[scores, "mask"], "masked"))
        .node(node("softmax", &["masked"], "weights"))
        .node(node("matmul", &["weights", values], "y"))
}

const MERGED: [&str; 4] = ["batch", "heads", "total", "width"];

fn feeds(dtype: DType, [batch, heads, new, past]: [usize; 4]) -> Vec<(&'static str, NDArray)> {
    let shapes = [
        ("q", [batch, heads, new, WIDTH]),
        ("k", [batch, GROUPS, new, WIDTH]),
        ("v", [batch, GROUPS, new, WIDTH]),
        ("past_k", [batch, GROUPS, past, WIDTH]),
        ("past_v", [batch, GROUPS, past, WIDTH]),
        ("cos", [1, 1, new, WIDTH]),
        ("sin", [batch, 1, new, WIDTH]),
        ("mask", [batch, 1, new, past + new]),
    ];
    let cast = |x: NDArray| call("cast", &[&x], &Args::new().with("dtype", dtype)).unwrap().remove(0);
    shapes
        .into_iter()
        .zip(0..)
        .map(|((name, shape), phase)| (name, cast(wave(&shape, phase as f32))))
        .collect()
}

fn borrowed<'a>(feeds: &'a [(&'static str, NDArray)]) -> Vec<(&'static str, &'a NDArray)> {
    feeds.iter().map(|(name, array)| (*name, array)).collect()
}

fn every_form_reads_its_cache_without_a_repeat(device: Device) {
    for form in [Form::TorchScript, Form::Dynamo, Form::Opset23] {
        let modes = layer(form, DType::Float32, MERGED).in_every_mode(device).unwrap();
        modes.run(&borrowed(&feeds(DType::Float32, [1, GROUPS * REPEATS, 1, 5]))).unwrap();
        // Two rotations and three copies, which CUDA launches together, and then the attention.
        assert_eq!(modes.planned_steps(), if device == Device::Cpu { 6 } else { 2 });
        // With no past, and with one head of queries for all those of the keys.
        for sizes in [[2, GROUPS * REPEATS, 3, 0], [2, 1, 2, 4]] {
            modes.run(&borrowed(&feeds(DType::Float32, sizes))).unwrap();
        }
        // As many heads of queries as there are groups do not fit the repeated keys.
        assert!(modes.run(&borrowed(&feeds(DType::Float32, [1, GROUPS, 1, 5]))).is_err());
    }
}

fn a_reshape_that_does_more_than_merge_heads_stays(device: Device) {
    let modes = layer(Form::Dynamo, DType::Float32, ["total", "heads", "batch", "width"])
        .in_every_mode(device)
        .unwrap();
    // The batch is as long as the cache, so the two extents can be swapped.
    modes.run(&borrowed(&feeds(DType::Float32, [3, GROUPS * REPEATS, 1, 2]))).unwrap();
    // Here it gives three batches of one key each, which do not fit a mask for three keys.
    assert!(modes.run(&borrowed(&feeds(DType::Float32, [1, GROUPS * REPEATS, 1, 2]))).is_err());
}

fn attention_that_is_widened_halfway_is_fused(device: Device) {
    let (graph, feeds) = (
        layer(Form::TorchScript, DType::Float16, MERGED),
        feeds(DType::Float16, [2, GROUPS * REPEATS, 2, 7]),
    );
    let [fused, spelled_out] =
        [CompileOptions::new(), CompileOptions::new().without(Pass::Attention)].map(|options| {
            graph.compile_with(device, &options).unwrap().run(&borrowed(&feeds)).unwrap().remove(0).1
        });
    assert_eq!(fused.dtype(), DType::Float32);
    assert_close(&fused, &spelled_out, 4e-3);
    let ir = graph.explain(device, &CompileOptions::new(), None).unwrap().0;
    assert!(ir.contains("repeats=3") && !ir.contains("softmax"), "{ir}");
}

/// Two gated feed-forward blocks, each with an RMS norm before it and a residual around it.
fn feed_forward(dtype: DType, width: usize, inner: usize, is_transposed: bool) -> Graph {
    let scaled = |shape: &[usize], phase: f32, scale: f32| {
        let values = call("multiply", &[&wave(shape, phase), &NDArray::scalar(scale).unwrap()], &Args::new());
        call("cast", &[&values.unwrap()[0]], &Args::new().with("dtype", dtype)).unwrap().remove(0)
    };
    let weights = |k: usize, n: usize, phase| {
        scaled(&if is_transposed { [n, k] } else { [k, n] }, phase, (k as f32).sqrt().recip() / 4.0)
    };
    let mut graph = Graph::new().input("x0", dtype, ["rows".into(), width.into()]);
    for block in 0..2 {
        let names = [
            "x", "gain", "up", "down", "squares", "mean", "scale", "unit", "normed", "both", "gate", "value",
        ];
        let [x, gain, up, down, squares, mean, scale, unit, normed, both, gate, value] =
            &names.map(|name| format!("{name}{block}"));
        let [open, gated, change] = &["open", "gated", "change"].map(|name| format!("{name}{block}"));
        graph = graph
            .constant(gain, scaled(&[width], block as f32, 1.0))
            .constant(up, weights(width, 2 * inner, 2.0 + block as f32))
            .constant(down, weights(inner, width, 4.0 + block as f32))
            .node(node("square", &[x], squares))
            .node(node("reduce_mean", &[squares], mean).arg("axes", [1]).arg("keep_dims", true))
            .node(node("rsqrt", &[mean], scale))
            .node(node("multiply", &[x, scale], unit))
            .node(node("multiply", &[unit, gain], normed))
            .node(node("matmul", &[normed, up], both).arg("transpose_y", is_transposed))
            .node(Node::new("split", &[both], &[gate, value]).arg("axis", 1).arg("count", 2))
            .node(node("swish", &[gate], open))
            .node(node("multiply", &[open, value], gated))
            .node(node("matmul", &[gated, down], change).arg("transpose_y", is_transposed))
            .node(node("add", &[change, x], &format!("x{}", block + 1)));
    }
    graph.output("x2")
}

fn a_product_of_one_row_computes_its_norm_or_its_gate(device: Device) {
    // Rows that few threads hold, that a cluster shares, and that are too long to hold.
    let cases = [
        (DType::Float16, 72, 2056, false),
        (DType::Float16, 2056, 72, true),
        (DType::Float32, 4104, 64, false),
    ];
    for (dtype, width, inner, is_transposed) in cases {
        let graph = feed_forward(dtype, width, inner, is_transposed);
        let x =
            call("cast", &[&wave(&[1, width], 0.5)], &Args::new().with("dtype", dtype)).unwrap().remove(0);
        let modes = graph.in_every_mode(device).unwrap();
        modes.run(&[("x0", &x)]).unwrap();
        if device != Device::Cpu {
            assert_eq!(modes.planned_steps(), 4, "{dtype} {width}");
        }
    }
}

on_each_device!(
    a_product_of_one_row_computes_its_norm_or_its_gate,
    every_form_reads_its_cache_without_a_repeat,
    a_reshape_that_does_more_than_merge_heads_stays,
    attention_that_is_widened_halfway_is_fused,
);

#[test]
#[ignore = "needs NVRTC"]
fn each_part_of_a_kernel_compiles_with_a_prologue() {
    let compiled = Cell::new(0);
    let listener =
        |kernel: KernelSource| kernel.compile(90).map(|_| compiled.set(compiled.get() + 1)).unwrap();
    for (dtype, len, is_norm) in
        [(DType::Float16, 8192, false), (DType::Float16, 64, true), (DType::Float32, 8192, true)]
    {
        let [row, weights, result] =
            [[1, len], [len, 64], [1, 64]].map(|shape| ShapeInfo::dense(dtype, &shape, Order::C).unwrap());
        let [a, b, c] =
            [&row, &weights, &result].map(|info| Operand::new(std::ptr::without_provenance_mut(256), info));
        let (builder, axes) = (Builder::default(), AxisSet::all(2));
        let [open, value] = [dtype; 2].map(|dtype| builder.input(dtype));
        let gate = builder.finish(&[open.tanh() * value]).unwrap();
        let formula = match is_norm {
            true => layer_norm(&row, axes, false, 1e-5).unwrap(),
            false => RowFormula::new(gate, row.shape(), axes),
        };
        assert!(Prologue::suits(&formula, &[&row; 3]));
        let product = Product { a, b, c, alpha: 1.0, bias: None, residual: None, relu: false };
        // SAFETY: a dry run launches nothing.
        unsafe {
            run_with_prologue(
                &Launcher::dry_run(&listener),
                &product,
                &Prologue::new(&formula, &[a; 3]),
                None,
            )
        }
        .unwrap();
    }
    assert_eq!(compiled.get(), 3);
}
