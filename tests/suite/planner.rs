//! What plans drop, share and join, how they run when they repeat, and lower precisions.

use std::thread;

use ndgraph::{
    Args, CompileOptions, DType, Device, Extent, Graph, NDArray, Node, Pass, Precision, Slice, call,
};

use crate::{
    modes::InEveryMode,
    support::{array, assert_close, assert_fails, wave},
};

fn node(op: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(op, inputs, &[output])
}

/// A graph of the float32 input `x`, whose last node gives its output.
fn graph_of(x: &NDArray, constants: &[(&str, NDArray)], nodes: impl IntoIterator<Item = Node>) -> Graph {
    let mut graph = Graph::new().input("x", x.dtype(), x.shape().iter().map(|_| Extent::Any));
    graph.constants.extend(constants.iter().map(|(name, array)| (name.to_string(), array.clone())));
    graph.nodes.extend(nodes);
    graph.outputs = graph.nodes.last().unwrap().outputs.clone();
    graph
}

/// The output, and how many launches a run takes with `pass` and without it.
fn with_and_without(pass: Pass, graph: &Graph, x: &NDArray, device: Device) -> (NDArray, [usize; 2]) {
    let with = graph.in_every_mode(device).unwrap();
    let without = graph.compile_with(device, &CompileOptions::new().without(pass)).unwrap();
    let output = with.run(&[("x", x)]).unwrap().remove(0).1;
    assert_close(&without.run(&[("x", x)]).unwrap()[0].1, &output, 1e-5);
    (output, [with.planned_steps(), without.planned_steps()])
}

fn equal_work_is_done_once_and_unequal_work_is_not_merged(device: Device) {
    let x = wave(&[4, 6], 0.0);
    let launches = |axis: i64| {
        let nodes = [
            node("cumsum", &["x"], "a").arg("axes", -1),
            node("cumsum", &["x"], "b").arg("axes", axis),
            node("cumsum", &["a"], "c").arg("axes", -1),
            node("cumsum", &["b"], "d").arg("axes", -1),
            node("subtract", &["c", "d"], "y"),
        ];
        with_and_without(Pass::CommonCode, &graph_of(&x, &[], nodes), &x, device).1
    };
    assert_eq!(launches(-1), [3, 5]);
    let [with, without] = launches(0);
    assert_eq!(with, without);
}

fn maps_join_the_reduction_between_them(device: Device) {
    // The last two are long enough to be cut into splits, along the kept axis and along the reduced one.
    for (shape @ [rows, columns], axis) in
        [([3, 5], 1), ([3, 5], 0), ([64, 32], 1), ([1500, 8], 0), ([2, 20_000], 1)]
    {
        let (x, w, shift) = (wave(&shape, 0.0), wave(&[columns], 1.0), wave(&[shape[1 - axis]], 2.0));
        let nodes = [
            node("multiply", &["w", "x"], "products"),
            node("abs", &["products"], "sizes"),
            node("reduce_mean", &["sizes"], "mean").arg("axes", axis),
            node("sqrt", &["mean"], "root"),
            node("subtract", &["shift", "root"], "y"),
        ];
        let graph = graph_of(&x, &[("w", w.clone()), ("shift", shift.clone())], nodes);
        let (y, launches) = with_and_without(Pass::ReductionFusion, &graph, &x, device);
        assert_eq!(launches, [1, 3]);

        let [x, w, shift] = [x, w, shift].map(|array| array.to_vec::<f32>().unwrap());
        let mut sums = vec![0f64; shift.len()];
        for at in 0..rows * columns {
            sums[[at % columns, at / columns][axis]] += f64::from(x[at] * w[at % columns]).abs();
        }
        let expected =
            shift.iter().zip(sums).map(|(shift, sum)| shift - (sum / shape[axis] as f64).sqrt() as f32);
        assert_close(&y, &array(device, &Vec::from_iter(expected), &[shift.len()]), 1e-5);
    }
}

fn a_fused_reduction_may_read_only_broadcast_inputs_and_find_positions(device: Device) {
    let x = array(device, &[0.9f32, -2.0, 3.1], &[3, 1]);
    let nodes = [
        node("subtract", &["x", "centres"], "offsets"),
        node("abs", &["offsets"], "distances"),
        node("argmin", &["distances"], "nearest").arg("axes", 1),
        node("cast", &["nearest"], "y").arg("dtype", DType::Int8),
    ];
    let graph = graph_of(&x, &[("centres", array(device, &[3f32, 1.0, 0.0, -1.0], &[4]))], nodes);
    let (y, launches) = with_and_without(Pass::ReductionFusion, &graph, &x, device);
    assert_eq!((y.to_vec::<i8>().unwrap(), launches), (vec![1, 3, 0], [1, 3]));
}

fn a_batch_norm_folds_into_its_convolution_only_if_it_spans_channels(device: Device) {
    let variance = call("exp", &[&wave(&[4], 3.0)], &Args::new()).unwrap().remove(0);
    let constants = [
        ("w", wave(&[4, 2, 1, 1], 1.0)),
        ("b", wave(&[4], 2.0)),
        ("variance", variance),
        ("gamma", wave(&[4], 4.0)),
        ("channels", wave(&[4, 1, 1], 5.0)),
    ];
    let x = wave(&[2, 4, 4, 4], 0.0);
    let saved = |bias: &[&str], followers: &[Node]| {
        let inputs = [&["x", "w"], bias].concat();
        let conv = node("conv2d", &inputs, "features").arg("weight_layout", "OIHW").arg("groups", 2);
        let graph = graph_of(&x, &constants, [conv].into_iter().chain(followers.to_vec()));
        let (expected, _) = with_and_without(Pass::BatchNormFolding, &graph, &x, device);
        // An epilogue would take in whatever is not folded.
        let folding = CompileOptions::new().without(Pass::Epilogues);
        let [with, without] = [folding.clone(), folding.without(Pass::BatchNormFolding)].map(|options| {
            let compiled = graph.compile_with(device, &options).unwrap();
            assert_close(&compiled.run(&[("x", &x)]).unwrap()[0].1, &expected, 1e-5);
            compiled.planned_steps()
        });
        without - with
    };
    let norm =
        |axis: i64| [node("batchnorm", &["features", "b", "variance", "gamma", "b"], "y").arg("axes", axis)];
    let frozen =
        |name| [node("multiply", &[name, "features"], "scaled"), node("add", &["scaled", name], "y")];
    for bias in [&[][..], &["b"]] {
        assert!(saved(bias, &norm(1)) > 0 && saved(bias, &frozen("channels")) > 0);
        assert_eq!([saved(bias, &norm(-1)), saved(bias, &frozen("gamma"))], [0, 0]);
    }
}

fn products_of_one_value_become_one_on_a_gpu_if_they_are_alike(device: Device) {
    let constants = [
        ("q", wave(&[5, 8], 1.0)),
        ("k", wave(&[5, 16], 2.0)),
        ("v", wave(&[5, 8], 3.0)),
        ("narrow", wave(&[5, 3], 4.0)),
        ("qt", wave(&[8, 5], 5.0)),
        ("kt", wave(&[16, 5], 6.0)),
        ("short", wave(&[8], 7.0)),
        ("long", wave(&[16], 8.0)),
    ];
    let saved = |x: &NDArray, products: &[Node]| {
        let mut values = Vec::from_iter(constants.iter().cloned().chain([("x", x.clone())]));
        for product in products {
            let value = |name: &String| &values.iter().find(|known| known.0 == name).unwrap().1;
            let result =
                call(&product.op, &Vec::from_iter(product.inputs.iter().flatten().map(value)), &product.args);
            values.push((&product.outputs[0], result.unwrap().remove(0)));
        }
        let (names, results): (Vec<_>, Vec<_>) =
            values[constants.len() + 1..].iter().map(|(name, array)| (*name, array)).unzip();
        let graph =
            graph_of(x, &constants, [products, &[node("concat", &names, "y").arg("axis", -1)]].concat());
        let (y, [with, without]) = with_and_without(Pass::SiblingProducts, &graph, x, device);
        assert_close(&y, &call("concat", &results, &Args::new().with("axis", -1)).unwrap()[0], 1e-5);
        without - with
    };
    let plain = |w| node("matmul", &["x", w], &format!("by {w}"));
    let affine = |w, bias| node("xw_plus_b", &["x", w, bias], &format!("by {w} and {bias}"));
    let transposed = |w, bias| affine(w, bias).arg("transpose_w", true);
    let on_gpu = usize::from(device != Device::Cpu);
    for x in [wave(&[2, 3, 5], 0.0), wave(&[5], 0.0)] {
        assert_eq!(saved(&x, &[plain("q"), plain("narrow"), plain("k"), plain("v")]), 2 * on_gpu);
        assert_eq!(saved(&x, &[affine("q", "short"), plain("v"), affine("k", "long")]), on_gpu);
        assert_eq!(
            saved(&x, &[transposed("qt", "short"), affine("q", "short"), transposed("kt", "long")]),
            on_gpu
        );
        // Weights that are used twice would be on the device twice.
        assert_eq!(saved(&x, &[affine("k", "long"), plain("q"), affine("q", "short")]), 0);
    }
}

fn an_input_whose_shape_alone_matters_may_be_a_half_or_have_open_extents(device: Device) {
    let half = |array: NDArray| {
        call("cast", &[&array], &Args::new().with("dtype", DType::Float16)).unwrap().remove(0)
    };
    let (x, dy) = (half(wave(&[1, 3], 0.0)), half(array(device, &[1f32, 2.0, 3.0], &[3])));
    let graph = graph_of(
        &x,
        &[("dy", dy.clone())],
        [Node::new("assign_bp", &["x", "dy", "dy"], &["dx", "dy_again"])],
    );
    let outputs = graph.in_every_mode(device).unwrap().run(&[("x", &x)]).unwrap();
    assert_close(&outputs[0].1, &half(array(device, &[0f32; 3], &[1, 3])), 0.0);
    assert_close(&outputs[1].1, &dy, 0.0);
}

/// Eight branches whose nodes cannot be fused with one another, and their sum.
fn branches(x: &NDArray) -> Graph {
    let mut graph = graph_of(x, &[], [node("identity", &["x"], "sum0")]);
    for branch in 1..=8 {
        let [w, a, b, c, sum] = ["w", "a", "b", "c", "sum"].map(|name| format!("{name}{branch}"));
        graph = graph.constant(&w, wave(&[x.shape()[1]], branch as f32));
        graph.nodes.extend([
            node("multiply", &["x", &w], &a),
            node("cumsum", &[&a], &b).arg("axes", 0),
            node("layer_norm", &[&b, &w], &c),
            node("add", &[&format!("sum{}", branch - 1), &c], &sum),
        ]);
    }
    graph.outputs = vec!["sum8".into(), "b3".into()];
    graph
}

fn repeated_runs_see_new_values_and_leave_earlier_outputs_alone(device: Device) {
    let reversed = |phase| {
        wave(&[7, 12], phase).slice(0, Slice::new(Some(5), None, -2)).unwrap().slice(1, 1..12).unwrap()
    };
    let graph = branches(&reversed(0.0));
    let (compiled, eager) = (
        graph.compile(device).unwrap(),
        graph.compile_with(device, &CompileOptions::new().without(Pass::Planning)).unwrap(),
    );
    let check = |x: &NDArray, outputs: &[(String, NDArray)]| {
        outputs
            .iter()
            .zip(eager.run(&[("x", x)]).unwrap())
            .for_each(|(got, expected)| assert_close(&got.1, &expected.1, 1e-5));
    };
    let kept = reversed(0.0);
    for phase in 1..5 {
        ndgraph::Caller::new("identity").inputs([&reversed(phase as f32)]).out(&kept).run().unwrap();
        check(&kept, &compiled.run(&[("x", &kept)]).unwrap());
    }
    thread::scope(|threads| {
        for thread in 0..3 {
            let compiled = &compiled;
            threads.spawn(move || {
                let feeds: Vec<_> = (0..5).map(|run| reversed((5 * thread + run) as f32)).collect();
                let runs: Vec<_> = feeds.iter().map(|x| compiled.run(&[("x", x)]).unwrap()).collect();
                feeds.iter().zip(runs).for_each(|(x, outputs)| check(x, &outputs));
            });
        }
    });
    assert_eq!(compiled.captured_plans(), usize::from(device != Device::Cpu));
    // A replay owns its kernels.
    ndgraph::release_caches().unwrap();
    check(&kept, &compiled.run(&[("x", &kept)]).unwrap());
}

fn a_fault_in_a_repeated_run_names_its_node_and_the_next_succeeds(device: Device) {
    let mut graph = branches(&wave(&[2, 4], 0.0)).input("index", DType::Int32, [1.into()]);
    graph = graph.node(node("gather", &["c5", "index"], "row").named("pick")).output("row");
    let (compiled, x) = (graph.compile(device).unwrap(), wave(&[2, 4], 0.0));
    let run = |index: i32| {
        compiled.run(&[("x", &x), ("index", &array(device, &[index], &[1]))])?[2].1.to_vec::<f32>()
    };
    for _ in 0..4 {
        assert_eq!(run(1).unwrap().len(), 4);
        assert_fails(run(7), &["node `pick` (gather)", "7"]);
    }
}

fn large_feeds_and_outputs_arrive_whole_while_later_runs_are_queued(device: Device) {
    let len = (5 << 17) + 3;
    let graph =
        Graph::new().input("x", DType::Int64, ["n".into()]).node(node("neg", &["x"], "y")).output("y");
    let compiled = graph.compile(device).unwrap();
    let values = |run: i64| (0..len as i64).map(move |index| index * 8 + run);
    let run =
        |run| compiled.run(&[("x", &array(Device::Cpu, &Vec::from_iter(values(run)), &[len]))]).unwrap();
    for (run, outputs) in (0..).zip([0, 1, 2].map(run)) {
        assert!(outputs[0].1.to_vec::<i64>().unwrap().into_iter().eq(values(run).map(|value| -value)));
    }
}

fn lower_precisions_stay_close_and_keep_masks_and_sums_finite(device: Device) {
    let x = wave(&[6, 16], 0.0);
    // Its last row is masked entirely.
    let mask = Vec::from_iter((0..36).map(|at| if at % 6 > at / 6 || at >= 30 { f32::MIN } else { 0.0 }));
    let constants = [
        ("w", wave(&[16, 16], 1.0)),
        ("gain", wave(&[16], 2.0)),
        ("mask", array(device, &mask, &[6, 6])),
        ("large", array(device, &[3000f32], &[])),
    ];
    let nodes = [
        node("matmul", &["x", "w"], "product"),
        node("layer_norm", &["product", "gain"], "normal"),
        node("transpose", &["normal"], "keys"),
        node("matmul", &["normal", "keys"], "scores"),
        node("add", &["scores", "mask"], "masked"),
        node("softmax", &["masked"], "weights"),
        node("slice", &["weights"], "attended").arg("begin", [0, 0]).arg("size", [5, 6]),
        node("multiply", &["normal", "large"], "scaled"),
        node("square", &["scaled"], "squares"),
        node("reduce_sum", &["squares"], "total"),
    ];
    let graph = graph_of(&x, &constants, nodes).output("attended").output("normal").output("weights");
    let run = |precision| {
        let compiled = graph.compile_with(device, &CompileOptions::new().precision(precision)).unwrap();
        Vec::from_iter(
            compiled.run(&[("x", &x)]).unwrap().into_iter().map(|output| output.1.to_vec::<f32>().unwrap()),
        )
    };
    let exact = run(Precision::Float32);
    let norm = |values: &mut dyn Iterator<Item = f32>| {
        values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
    };
    for (precision, bound) in
        [(Precision::Tf32, 1e-2), (Precision::Float16, 1e-2), (Precision::BFloat16, 8e-2)]
    {
        let outputs = run(precision);
        assert!(outputs.iter().flatten().all(|value| value.is_finite()), "{precision}");
        assert!(precision == Precision::Tf32 || outputs[2] != exact[2], "{precision} changed nothing");
        for (got, exact) in outputs.iter().zip(&exact).take(3) {
            let error = norm(&mut got.iter().zip(exact).map(|(got, exact)| got - exact))
                / norm(&mut exact.iter().copied());
            assert!(error < bound, "{precision}: {error}");
        }
    }
}

fn spelled_out_attention_takes_halves_but_keeps_its_mask(device: Device) {
    let (x, values) = (wave(&[3, 8], 0.0), [[1.0001f32; 8], [2.0; 8], [6.0; 8]]);
    // In float32 the lowest value swallows a score, so the last row attends to all alike.
    let mask = [[0.0, f32::MIN, f32::MIN], [f32::MIN, 0.0, f32::MIN], [f32::MIN; 3]];
    let constants = [
        ("keys", wave(&[8, 3], 1.0)),
        ("values", array(device, values.as_flattened(), &[3, 8])),
        ("mask", array(device, mask.as_flattened(), &[3, 3])),
    ];
    let nodes = [
        node("matmul", &["x", "keys"], "scores"),
        node("add", &["scores", "mask"], "masked"),
        node("softmax", &["masked"], "weights"),
        node("matmul", &["weights", "values"], "y"),
    ];
    let options = CompileOptions::new().precision(Precision::Float16);
    let compiled = graph_of(&x, &constants, nodes).compile_with(device, &options).unwrap();
    let rounded = [[1f32; 8], [2.0; 8], [3.0; 8]];
    assert_eq!(compiled.run(&[("x", &x)]).unwrap()[0].1.to_vec::<f32>().unwrap(), rounded.as_flattened());
}

on_each_device!(
    spelled_out_attention_takes_halves_but_keeps_its_mask,
    an_input_whose_shape_alone_matters_may_be_a_half_or_have_open_extents,
    equal_work_is_done_once_and_unequal_work_is_not_merged,
    products_of_one_value_become_one_on_a_gpu_if_they_are_alike,
    maps_join_the_reduction_between_them,
    a_fused_reduction_may_read_only_broadcast_inputs_and_find_positions,
    a_batch_norm_folds_into_its_convolution_only_if_it_spans_channels,
    repeated_runs_see_new_values_and_leave_earlier_outputs_alone,
    a_fault_in_a_repeated_run_names_its_node_and_the_next_succeeds,
    large_feeds_and_outputs_arrive_whole_while_later_runs_are_queued,
    lower_precisions_stay_close_and_keep_masks_and_sums_finite,
);
