//! Branches and loops that keep their shapes, and so are steps of a plan.

use std::{cell::Cell, sync::Arc};

use cudarc::driver::sys;
use ndgraph::{
    CompileOptions, DType, Device, ErrorKind, Extent, Graph, LaunchContext, NDArray, Node, Subgraph,
};
use ndgraph_graph::{Outline, profile::Profile};
use ndgraph_runtime::{cuda::Stream, interrupt};

use crate::{
    flow::{append, branch, counting, integers, repeat, run, scalar},
    memory_shortage::allocations_of,
    modes::InEveryMode,
    support::{array, assert_close, assert_fails, wave},
};

/// On a GPU a loop's first run starts from the host, and goes on as a CUDA graph if it is long.
const COUNTS: [i64; 6] = [0, 1, 5, 16, 17, 40];

fn op(name: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(name, inputs, &[output])
}

fn subgraph(inputs: &[&str], outputs: &[&str], nodes: impl IntoIterator<Item = Node>) -> Subgraph {
    nodes.into_iter().fold(Subgraph::new(inputs, outputs), Subgraph::node)
}

/// A loop over `i` below `limit`. Each of its other variables is named at first, in the body, next and at last.
fn iterate(limit: &str, variables: &[[&str; 4]], body: impl IntoIterator<Item = Node>) -> Node {
    let counter = ["zero", "i", "i+1", &format!("{}/count", variables[0][3])];
    let names = |which: usize| Vec::from_iter(variables.iter().chain([&counter]).map(|names| names[which]));
    Node::new("while", &names(0), &names(3))
        .subgraph("condition", subgraph(&names(1), &["more"], [op("less", &["i", limit], "more")]))
        .subgraph(
            "body",
            subgraph(&names(1), &names(2), body.into_iter().chain([op("add", &["i", "one"], "i+1")])),
        )
}

/// Why nodes are called directly.
fn reasons(graph: &Graph, feeds: &[(&str, &NDArray)]) -> Vec<String> {
    let outlines = graph.compile(Device::Cpu).unwrap().outline(feeds).unwrap().into_iter();
    outlines
        .filter_map(|outline| if let Outline::Direct { reason, .. } = outline { Some(reason) } else { None })
        .collect()
}

#[track_caller]
fn assert_is_one_plan(graph: &Graph, device: Device, feeds: &[(&str, &NDArray)]) {
    let compiled = graph.compile(device).unwrap();
    (0..3).for_each(|_| drop(compiled.run(feeds).unwrap()));
    assert_eq!((compiled.plan_count(), compiled.captured_plans()), (1, usize::from(device != Device::Cpu)));
}

fn recurrence() -> Graph {
    let step = [op("matmul", &["state", "w"], "product"), op("tanh", &["product"], "next")];
    counting()
        .input("h", DType::Float32, [Extent::Any, Extent::Fixed(8)])
        .constant("w", weights())
        .node(op("neg", &["h"], "first"))
        .node(repeat("n", "first", "last", step))
        .node(op("neg", &["last"], "y"))
        .output("y")
}

/// A cyclic shift that also grows, so that every iteration shows in the result.
fn weights() -> NDArray {
    let weight = |at: usize| if at % 8 == (at / 8 + 1) % 8 { 1.05f32 } else { 0.0 };
    array(Device::Cpu, &Vec::from_iter((0..64).map(weight)), &[8, 8])
}

fn after_recurrence(h: &NDArray, n: i64) -> NDArray {
    let mut values = h.to_vec::<f32>().unwrap();
    for _ in 0..n {
        values.chunks_mut(8).for_each(|row| row.rotate_right(1));
        values.iter_mut().for_each(|value| *value = (*value * 1.05).tanh());
    }
    array(Device::Cpu, &values, h.shape())
}

fn a_loop_is_in_one_plan_with_the_work_around_it(device: Device) {
    let (graph, h) = (recurrence(), wave(&[3, 8], 0.3));
    for n in COUNTS {
        let y =
            graph.in_every_mode(device).unwrap().run(&[("h", &h), ("n", &scalar(n))]).unwrap().remove(0).1;
        assert_close(&y, &after_recurrence(&h, n), 1e-4);
    }
    // One replay serves every count.
    let compiled = graph.compile(device).unwrap();
    for n in COUNTS.into_iter().rev().chain(COUNTS) {
        assert_close(
            &compiled.run(&[("h", &h), ("n", &scalar(n))]).unwrap()[0].1,
            &after_recurrence(&h, n),
            1e-4,
        );
    }
    assert_is_one_plan(&graph, device, &[("h", &h), ("n", &scalar(3))]);
}

/// How many steps the Collatz sequences of 1 to `n` take in all.
fn collatz() -> Graph {
    let step = [
        op("floormod", &["x", "two"], "parity"),
        op("equals", &["parity", "one"], "is_odd"),
        op("multiply", &["x", "three"], "tripled"),
        branch(
            "is_odd",
            "next x",
            op("add", &["tripled", "one"], "up"),
            op("floordiv", &["x", "two"], "down"),
        ),
        op("add", &["steps", "one"], "next steps"),
    ];
    let inner = Node::new("while", &["state", "i+1"], &["next"])
        .subgraph("condition", subgraph(&["steps", "x"], &["more"], [op("greater", &["x", "one"], "more")]))
        .subgraph("body", subgraph(&["steps", "x"], &["next steps", "next x"], step));
    counting()
        .constant("two", scalar(2))
        .constant("three", scalar(3))
        .node(repeat("n", "zero", "y", [inner]))
        .output("y")
}

fn nested_loops_and_branches_are_in_one_plan(device: Device) {
    let length = |start| {
        std::iter::successors(Some(start), |&x: &i64| Some(if x % 2 == 1 { 3 * x + 1 } else { x / 2 }))
            .take_while(|&x| x > 1)
            .count()
    };
    for n in [0, 1, 7, 20] {
        assert_eq!(integers(&collatz(), device, n), [(1..=n).map(length).sum::<usize>() as i64]);
    }
    assert_is_one_plan(&collatz(), device, &[("n", &scalar(3))]);
}

fn variables_take_their_next_values_together(device: Device) {
    let variables = [
        ["zero", "a", "b", "y"],
        ["one", "b", "sum", "following"],
        ["square", "m", "transposed", "turned"],
        ["n", "kept", "kept", "same"],
        ["zero", "unread", "one", "has_run"],
    ];
    let body = [op("add", &["a", "b"], "sum"), op("transpose", &["m"], "transposed")];
    let graph = counting()
        .constant("square", array(Device::Cpu, &[1i64, 2, 3, 4], &[2, 2]))
        .node(iterate("n", &variables, body));
    let modes =
        variables.iter().map(|names| names[3]).fold(graph, Graph::output).in_every_mode(device).unwrap();
    for n in COUNTS {
        let (a, b) = (0..n).fold((0, 1), |(a, b), _| (b, a + b));
        let got = modes
            .run(&[("n", &scalar(n))])
            .unwrap()
            .into_iter()
            .map(|output| output.1.to_vec::<i64>().unwrap());
        let turned = if n % 2 == 0 { vec![1, 2, 3, 4] } else { vec![1, 3, 2, 4] };
        assert_eq!(Vec::from_iter(got), [vec![a], vec![b], turned, vec![n], vec![n.min(1)]]);
    }
}

fn a_loop_writes_rows_of_its_variable_and_not_of_its_feed(device: Device) {
    let body = [op("multiply", &["i", "i"], "square"), op("scatter_add", &["table", "i", "square"], "next")];
    let graph = counting().input("x", DType::Int64, [Extent::Any]).node(iterate(
        "n",
        &[["x", "table", "next", "y"]],
        body,
    ));
    let x = array(device, &[1i64; 50], &[50]);
    let y = graph
        .output("y")
        .in_every_mode(device)
        .unwrap()
        .run(&[("x", &x), ("n", &scalar(40))])
        .unwrap()
        .remove(0)
        .1;
    assert_eq!(
        y.to_vec::<i64>().unwrap(),
        Vec::from_iter((0..50).map(|i| if i < 40 { 1 + i * i } else { 1 }))
    );
    assert_eq!(x.to_vec::<i64>().unwrap(), [1; 50]);
}

/// The running sums of the first `limit` rows of `x`, as the columns of `y`. The value `rows` is how many `x` has.
fn running_sums(limit: &str, width: usize) -> Graph {
    let body = [
        op("gather", &["x", "i"], "row"),
        op("add", &["sum", "row"], "next"),
        append("list", "next", "longer"),
    ];
    counting()
        .input("x", DType::Int64, [Extent::Any, Extent::Fixed(width)])
        .constant("zeros", array(Device::Cpu, &vec![0i64; width], &[width]))
        .node(op("shape_of", &["x"], "shape"))
        .node(op("gather", &["shape", "zero"], "rows"))
        .node(op("create_list", &[], "empty").arg("dtype", DType::Int64).arg("element_shape", [width]))
        .node(iterate(limit, &[["zeros", "sum", "next", "total"], ["empty", "list", "longer", "sums"]], body))
        .node(op("stack_list", &["sums"], "y").arg("axis", 1))
        .output("y")
}

fn numbered(rows: usize, width: usize) -> NDArray {
    array(Device::Cpu, &Vec::from_iter(0..(rows * width) as i64), &[rows, width])
}

#[track_caller]
fn assert_running_sums(y: &NDArray, rows: usize, width: usize) {
    let sum = |column: usize, row: usize| ((row + 1) * column + row * (row + 1) / 2 * width) as i64;
    assert_eq!(y.shape(), [width, rows]);
    assert!(y.to_vec::<i64>().unwrap().into_iter().eq((0..width * rows).map(|at| sum(at / rows, at % rows))));
}

fn a_count_that_follows_from_shapes_sizes_what_is_stacked(device: Device) {
    for width in [3, 4] {
        let modes = running_sums("rows", width).in_every_mode(device).unwrap();
        for rows in [0, 1, 20, 50] {
            assert_running_sums(&modes.run(&[("x", &numbered(rows, width))]).unwrap()[0].1, rows, width);
        }
    }
    assert_is_one_plan(&running_sums("rows", 3), device, &[("x", &numbered(5, 3))]);
}

fn a_list_that_nothing_reads_is_not_filled(device: Device) {
    let (mut graph, x) = (running_sums("n", 2), numbered(5, 2));
    graph.outputs = vec!["total".into()];
    let feeds = [("x", &x), ("n", &scalar(4))];
    assert_eq!(
        graph.in_every_mode(device).unwrap().run(&feeds).unwrap()[0].1.to_vec::<i64>().unwrap(),
        [12, 16]
    );
    assert_is_one_plan(&graph, device, &feeds);
}

fn any_other_count_stacks_in_chunks(device: Device) {
    // Three such rows are a chunk.
    const WIDE: usize = 1 << 15;
    let (compiled, x) = (running_sums("n", WIDE).compile(device).unwrap(), numbered(7, WIDE));
    for n in [0, 2, 3, 7] {
        assert_running_sums(&compiled.run(&[("x", &x), ("n", &scalar(n as i64))]).unwrap()[0].1, n, WIDE);
    }
    let (graph, x) = (running_sums("n", 2), numbered(9000, 2));
    assert_running_sums(
        &graph.in_every_mode(device).unwrap().run(&[("x", &x), ("n", &scalar(30))]).unwrap()[0].1,
        30,
        2,
    );
    let compiled = graph.compile(device).unwrap();
    assert_running_sums(&compiled.run(&[("x", &x), ("n", &scalar(9000))]).unwrap()[0].1, 9000, 2);
    let place = if device == Device::Cpu { "iteration 9000" } else { "" };
    assert_fails(compiled.run(&[("x", &x), ("n", &scalar(9001))]), &[place, "node `row`", "index 9000"]);
    assert!(
        matches!(&reasons(&graph, &[("x", &x), ("n", &scalar(1))])[..], [only] if only.contains("chunk"))
    );
}

fn a_bad_value_ends_a_loop_and_the_run_changes_no_variable(device: Device) {
    let step = [op("gather", &["ones", "i"], "item"), op("add", &["state", "item"], "next")];
    let graph = counting()
        .constant("ones", array(Device::Cpu, &[1i64; 50], &[50]))
        .variable("total", scalar(0))
        .node(repeat("n", "total", "y", step).arg("max_iterations", i64::MAX))
        .update("total", "y")
        .output("y");
    let compiled = graph.compile(device).unwrap();
    let total_after = |n| compiled.run(&[("n", &scalar(n))])?[0].1.to_vec::<i64>();
    for round in 1..5 {
        assert_fails(total_after(i64::MAX), &["node `item` (gather)", "index 50"]);
        assert_eq!(total_after(50).unwrap(), [50 * round]);
    }
}

fn an_earlier_bad_value_does_not_end_a_later_loop(device: Device) {
    let failing = counting().node(op("divide", &["one", "n"], "y")).output("y");
    let compiled = collatz().compile(device).unwrap();
    for _ in 0..4 {
        assert_fails(run(&failing, device, 0), &["zero"]);
        assert_eq!(compiled.run(&[("n", &scalar(3))]).unwrap()[0].1.to_vec::<i64>().unwrap(), [8]);
    }
}

fn a_planned_loop_has_its_limit(device: Device) {
    let graph = |limit| {
        let step = op("add", &["state", "one"], "next");
        counting()
            .constant("many", scalar(41))
            .node(repeat(limit, "n", "y", [step]).arg("max_iterations", 40))
            .output("y")
    };
    assert_eq!(integers(&graph("n"), device, 40), [80]);
    for limit in ["n", "many"] {
        assert_fails(run(&graph(limit), device, 41), &["node `y` (while)", "after 40 iterations"]);
    }
}

fn shapes_that_do_not_fit_are_an_error_only_where_they_are_reached(device: Device) {
    let start = || {
        let columns = || Extent::Named("columns".into());
        counting().input("x", DType::Float32, [Extent::Any, columns()]).input(
            "w",
            DType::Float32,
            [Extent::Any, columns()],
        )
    };
    let chosen = branch("is_one", "y", op("matmul", &["x", "w"], "next"), op("identity", &["x"], "same"));
    let in_branch = start().node(op("equals", &["n", "one"], "is_one")).node(chosen).output("y");
    let in_loop = start().node(repeat("n", "x", "y", [op("matmul", &["state", "w"], "next")])).output("y");
    let (x, w) = (wave(&[2, 3], 0.0), wave(&[4, 3], 1.0));
    for (graph, place) in [
        (in_branch, "(if): in `then`: node `next`"),
        (in_loop, "(while): iteration 0: in `body`: node `next`"),
    ] {
        assert!(reasons(&graph, &[("x", &x), ("w", &w), ("n", &scalar(0))]).is_empty());
        let modes = graph.in_every_mode(device).unwrap();
        assert_close(&modes.run(&[("x", &x), ("w", &w), ("n", &scalar(0))]).unwrap()[0].1, &x, 0.0);
        assert_fails(modes.run(&[("x", &x), ("w", &w), ("n", &scalar(1))]), &[place]);
    }
}

fn a_branch_that_shapes_choose_may_give_any_shape(device: Device) {
    let graph = counting()
        .input("x", DType::Int64, [Extent::Any])
        .node(op("size", &["x"], "size"))
        .node(op("equals", &["size", "one"], "is_single"))
        .node(branch(
            "is_single",
            "y",
            op("squeeze", &["x"], "only").arg("axes", [0]),
            op("concat", &["x", "x"], "twice"),
        ))
        .output("y");
    let (modes, [single, pair]) =
        (graph.in_every_mode(device).unwrap(), [1, 2].map(|len| array(device, &[4i64, 5][..len], &[len])));
    assert_close(&modes.run(&[("x", &single)]).unwrap()[0].1, &scalar(4), 0.0);
    assert_eq!(modes.run(&[("x", &pair)]).unwrap()[0].1.to_vec::<i64>().unwrap(), [4, 5, 4, 5]);
    assert_is_one_plan(&graph, device, &[("x", &pair)]);
}

fn a_branch_may_give_a_value_that_grows_in_place(device: Device) {
    let give = |name| subgraph(&[], &[name], []);
    let chosen =
        op("if", &["is_one"], "y").subgraph("then", give("present")).subgraph("else", give("negative"));
    let graph = counting()
        .input("past", DType::Int64, [Extent::Any])
        .node(op("reshape", &["n"], "new").arg("shape", [1]))
        .node(op("concat", &["past", "new"], "present"))
        .node(op("neg", &["present"], "negative"))
        .node(op("equals", &["n", "one"], "is_one"))
        .node(chosen)
        .output("y")
        .output("present")
        .carry("present", "past");
    let compiled = graph.compile(device).unwrap();
    let y = |feeds: &[(&str, &NDArray)]| compiled.run(feeds).unwrap()[0].1.to_vec::<i64>().unwrap();
    assert_eq!(y(&[("past", &array(device, &[5i64], &[1])), ("n", &scalar(2))]), [-5, -2]);
    assert_eq!(y(&[("n", &scalar(1))]), [5, 2, 1]);
}

fn each_iteration_of_each_run_draws_afresh(device: Device) {
    let body = [
        op("random_uniform", &[], "draw").arg("shape", [1]).arg("dtype", DType::Float64),
        append("list", "draw", "longer"),
    ];
    let graph = counting()
        .constant("many", scalar(40))
        .node(op("create_list", &[], "empty"))
        .node(iterate("many", &[["empty", "list", "longer", "draws"]], body))
        .node(op("stack_list", &["draws"], "y"))
        .output("y");
    let compiled = graph.compile(device).unwrap();
    let mut draws =
        Vec::from_iter((0..4).flat_map(|_| compiled.run(&[]).unwrap()[0].1.to_vec::<f64>().unwrap()));
    draws.sort_by(f64::total_cmp);
    draws.dedup();
    assert_eq!((draws.len(), compiled.plan_count()), (160, 1));
}

fn a_profile_has_the_steps_of_each_iteration(device: Device) {
    let profile = Arc::new(Profile::default());
    let compiled = recurrence().compile_with(device, &CompileOptions::new().profile(&profile)).unwrap();
    for _ in 0..2 {
        compiled.run(&[("h", &wave(&[3, 8], 0.3)), ("n", &scalar(40))]).unwrap();
        assert_eq!(profile.take().unwrap().iter().filter(|span| span.node.contains("`product`")).count(), 40);
    }
}

on_each_device!(
    a_loop_is_in_one_plan_with_the_work_around_it,
    nested_loops_and_branches_are_in_one_plan,
    variables_take_their_next_values_together,
    a_loop_writes_rows_of_its_variable_and_not_of_its_feed,
    a_count_that_follows_from_shapes_sizes_what_is_stacked,
    a_list_that_nothing_reads_is_not_filled,
    any_other_count_stacks_in_chunks,
    a_bad_value_ends_a_loop_and_the_run_changes_no_variable,
    an_earlier_bad_value_does_not_end_a_later_loop,
    a_planned_loop_has_its_limit,
    shapes_that_do_not_fit_are_an_error_only_where_they_are_reached,
    a_branch_that_shapes_choose_may_give_any_shape,
    a_branch_may_give_a_value_that_grows_in_place,
    each_iteration_of_each_run_draws_afresh,
    a_profile_has_the_steps_of_each_iteration
);

#[test]
#[ignore = "needs a GPU"]
fn cuda_loops_go_into_a_callers_own_capture() {
    let stream = Stream::new(Device::Cuda(0)).unwrap();
    let (context, compiled) =
        (LaunchContext::from(stream.clone()), collatz().compile(stream.device()).unwrap());
    let n = scalar(7).to_device(stream.device());
    let run = || compiled.run_in(&context, &[("n", &n)]).unwrap().remove(0).1;
    (0..3).for_each(|_| drop(run()));
    let (raw, mut graph, mut executable) =
        (stream.as_raw().cast(), std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: the stream outlives the graph, and the address of `n` is written only once the stream is idle.
    unsafe {
        sys::cuStreamBeginCapture_v2(raw, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            .result()
            .unwrap();
        let y = run();
        sys::cuStreamEndCapture(raw, &mut graph).result().unwrap();
        let address = context.prepare_special_use(&[&n], &[]).unwrap().device_ptr(&n).unwrap();
        context.synchronize().unwrap();
        sys::cuMemsetD8Async(address.addr() as u64, 3, 1, raw).result().unwrap();
        sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
        sys::cuGraphLaunch(executable, raw).result().unwrap();
        context.synchronize().unwrap();
        assert_eq!(y.to_vec::<i64>().unwrap(), [8]);
        sys::cuGraphExecDestroy(executable).result().and(sys::cuGraphDestroy(graph).result()).unwrap();
    }
}

#[test]
fn an_iteration_on_the_cpu_allocates_nothing() {
    let (h, x) = (wave(&[3, 8], 0.3), numbered(60, 4));
    for (graph, feed) in
        [(collatz(), None), (recurrence(), Some(("h", &h))), (running_sums("n", 4), Some(("x", &x)))]
    {
        let compiled = graph.compile(Device::Cpu).unwrap();
        let allocations = |n| {
            allocations_of(|| {
                drop(compiled.run(&Vec::from_iter(feed.into_iter().chain([("n", &scalar(n))]))).unwrap())
            })
        };
        let [.., few, many] = [60, 10, 60, 10, 60].map(allocations);
        assert!(many <= few, "{few} allocations for 10 iterations, and {many} for 60");
    }
}

#[test]
fn an_interrupt_stops_a_loop_and_the_run_changes_no_variable() {
    let endless = repeat("n", "first", "y", [op("neg", &["state"], "next")]).arg("max_iterations", i64::MAX);
    let graph = counting()
        .variable("table", array(Device::Cpu, &[5i64, 6], &[2]))
        .node(op("scatter_add", &["table", "zero", "one"], "changed"))
        .node(op("gather", &["changed", "zero"], "first"))
        .node(endless)
        .update("table", "changed")
        .output("y");
    let (compiled, polls) = (graph.compile(Device::Cpu).unwrap(), Cell::new(0));
    let run = |n| compiled.run(&[("n", &scalar(n))]);
    assert_eq!(run(0).unwrap()[0].1.to_vec::<i64>().unwrap(), [6]);
    let outcome = interrupt::watch(&|| polls.replace(polls.get() + 1) > 0, || run(i64::MAX));
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Interrupted));
    assert_eq!(run(0).unwrap()[0].1.to_vec::<i64>().unwrap(), [7]);
}

#[test]
fn control_flow_that_is_called_directly_says_why() {
    let reason = |node: Node| {
        let graph = counting().constant("x", array(Device::Cpu, &[7i64], &[1])).node(op(
            "less",
            &["n", "one"],
            "flag",
        ));
        reasons(&graph.node(node).output("y"), &[("n", &scalar(1))]).concat()
    };
    let doubled = |input| op("concat", &[input, input], "next");
    assert_eq!(reason(repeat("n", "x", "y", [doubled("state")])), "the shape of its variable 0 may change");
    assert_eq!(
        reason(branch("flag", "y", doubled("x"), op("neg", &["n"], "z"))),
        "the shape of its output 0 may depend on the branch"
    );
    let sum_below = [op("range", &["i"], "below"), op("reduce_sum", &["below"], "next")];
    assert_eq!(
        reason(repeat("n", "n", "y", sum_below)),
        "in `body`, node `below` (range): the host reads one of its inputs"
    );
}
