//! Values that one run of a graph leaves for the next.

use ndgraph::{CompileOptions, CompiledGraph, DType, Device, Extent, Graph, NDArray, Node, Order, Result};

use crate::{
    modes,
    support::{array, assert_close, assert_fails, wave},
};

const HEADS: usize = 2;
const WIDTH: usize = 20;

/// A cache of `[heads, length, width]` gains `2 * x`. `y` is its sum along the length, times an identity matrix.
fn cache() -> Graph {
    let shape = || [HEADS.into(), Extent::Any, WIDTH.into()];
    let identity = Vec::from_iter((0..WIDTH * WIDTH).map(|at| f32::from(at % (WIDTH + 1) == 0)));
    Graph::new()
        .input("past", DType::Float32, shape())
        .input("x", DType::Float32, shape())
        .constant("identity", array(Device::Cpu, &identity, &[WIDTH, WIDTH]))
        .node(Node::new("add", &["x", "x"], &["new"]))
        .node(Node::new("concat", &["past", "new"], &["present"]).arg("axis", -2))
        .node(Node::new("matmul", &["present", "identity"], &["same"]))
        .node(Node::new("reduce_sum", &["same"], &["y"]).arg("axes", &[1][..]))
        .output("y")
        .output("present")
        .carry("present", "past")
}

fn nothing() -> NDArray {
    NDArray::zeros(DType::Float32, &[HEADS, 0, WIDTH], Order::C).unwrap()
}

/// A caller of `cache`, who works out what it should hold.
struct Caller<'a> {
    graph: &'a CompiledGraph,
    /// By head.
    expected: [Vec<f32>; HEADS],
}

impl<'a> Caller<'a> {
    fn start(graph: &'a CompiledGraph) -> Self {
        graph.run(&[("past", &nothing()), ("x", &nothing())]).unwrap();
        Self { graph, expected: Default::default() }
    }

    fn present(&self) -> NDArray {
        array(Device::Cpu, &self.expected.concat(), &[HEADS, self.expected[0].len() / WIDTH, WIDTH])
    }

    /// Adds `length` rows, checks `y`, and gives the other outputs.
    fn add(&mut self, length: usize, phase: f32) -> Vec<(String, NDArray)> {
        let x = wave(&[HEADS, length, WIDTH], phase);
        for (own, new) in self.expected.iter_mut().zip(x.to_vec::<f32>().unwrap().chunks(length * WIDTH)) {
            own.extend(new.iter().map(|value| 2.0 * value));
        }
        let sums = self
            .expected
            .iter()
            .flat_map(|rows| (0..WIDTH).map(|at| rows[at..].iter().step_by(WIDTH).sum::<f32>()));
        let mut outputs = self.graph.run(&[("x", &x)]).unwrap();
        assert_close(&outputs.remove(0).1, &array(Device::Cpu, &Vec::from_iter(sums), &[HEADS, WIDTH]), 1e-4);
        outputs
    }
}

fn a_cache_grows_and_earlier_outputs_keep_their_values(device: Device) {
    for (_, options) in modes::options(device) {
        let graph = cache().compile_with(device, &options).unwrap();
        let mut caller = Caller::start(&graph);
        let lengths = [5, 1, 1, 57, 1, 1, 200, 1, 3];
        let seen = lengths.map(|length| (caller.add(length, length as f32).remove(0).1, caller.present()));
        seen.iter().for_each(|(got, expected)| assert_close(got, expected, 0.0));
    }
}

fn a_cache_is_copied_only_when_its_room_is_full(device: Device) {
    let graph = cache().compile(device).unwrap();
    let mut caller = Caller::start(&graph);
    let presents = Vec::from_iter((0..300).map(|token| caller.add(1, token as f32).remove(0).1));
    let moves = presents.windows(2).filter(|pair| !pair[0].shares_buffer(&pair[1])).count();
    assert!((1..=4).contains(&moves), "{moves}");
}

fn feeding_starts_afresh_and_never_writes_the_feed(device: Device) {
    let graph = cache().compile(device).unwrap();
    let mut caller = Caller::start(&graph);
    let (early, early_values) = (caller.add(3, 0.0).remove(0).1, caller.expected.clone());
    let (late, late_values) = (caller.add(2, 1.0).remove(0).1, caller.present());
    graph.run(&[("past", &early), ("x", &nothing())]).unwrap();
    caller.expected = early_values;
    assert_close(&caller.add(4, 2.0)[0].1, &caller.present(), 0.0);
    assert_close(&late, &late_values, 0.0);
}

fn each_thread_has_its_own_state(device: Device) {
    let graph = &cache().compile(device).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                let mut caller = Caller::start(graph);
                (0..70).for_each(|token| _ = caller.add(1 + thread % 2, (100 * thread + token) as f32));
            });
        }
    });
    assert_fails(graph.run(&[("x", &nothing())]), &["missing input `past`"]);
}

fn a_run_that_fails_leaves_the_state(device: Device) {
    let graph = cache().compile(device).unwrap();
    let mut caller = Caller::start(&graph);
    caller.add(2, 0.0);
    assert_fails(graph.run(&[("x", &wave(&[HEADS + 1, 1, WIDTH], 0.0))]), &["`x`"]);
    caller.add(1, 1.0);
}

fn a_cache_grows_though_it_is_no_output_or_the_graph_has_several_segments(device: Device) {
    let mut hidden = cache();
    hidden.outputs.pop();
    let segmented = cache().node(Node::new("unique", &["y"], &["distinct"])).output("distinct");
    for (graph, count) in [(hidden, 0), (segmented, 2)] {
        let graph = graph.compile(device).unwrap();
        let mut caller = Caller::start(&graph);
        let outputs = [3, 1, 70, 1].map(|length| caller.add(length, 0.5));
        assert_eq!(outputs[0].len(), count);
        if count > 0 {
            assert!(outputs[0][0].1.shares_buffer(&outputs[1][0].1));
            assert_close(&outputs[3][0].1, &caller.present(), 0.0);
        }
    }
}

fn a_recurrent_state_starts_from_its_default_and_survives_a_file(device: Device) {
    let mut graph = Graph::new()
        .input("h", DType::Int32, [])
        .input("x", DType::Int32, [])
        .constant("zero", NDArray::scalar(0i32).unwrap())
        .node(Node::new("add", &["h", "x"], &["total"]))
        .output("total")
        .carry("total", "h");
    graph.inputs[0].default = Some("zero".into());
    let folder = tempfile::tempdir().unwrap();
    graph.save(folder.path().join("sum.json")).unwrap();
    let compiled = Graph::load(folder.path().join("sum.json")).unwrap().compile(device).unwrap();
    let [one, ten] = [1i32, 10].map(|number| NDArray::scalar(number).unwrap());
    let total = |feeds: &[(&str, &NDArray)]| compiled.run(feeds).unwrap()[0].1.to_vec::<i32>().unwrap()[0];
    assert_eq!([(); 6].map(|()| total(&[("x", &one)])), [1, 2, 3, 4, 5, 6]);
    assert_eq!([total(&[("x", &one), ("h", &ten)]), total(&[("x", &ten)])], [11, 21]);
}

on_each_device!(
    a_cache_grows_and_earlier_outputs_keep_their_values,
    a_cache_is_copied_only_when_its_room_is_full,
    feeding_starts_afresh_and_never_writes_the_feed,
    each_thread_has_its_own_state,
    a_run_that_fails_leaves_the_state,
    a_cache_grows_though_it_is_no_output_or_the_graph_has_several_segments,
    a_recurrent_state_starts_from_its_default_and_survives_a_file,
);

#[test]
fn a_carry_that_cannot_work_is_refused() {
    let compile = |graph: Graph| -> Result<_> { graph.compile_with(Device::Cpu, &CompileOptions::new()) };
    assert_fails(compile(cache().carry("presnt", "x")), &["presnt", "present"]);
    assert_fails(compile(cache().carry("present", "new")), &["`new`", "not an input"]);
    assert_fails(compile(cache().carry("new", "past")), &["two values", "`past`"]);
    assert_fails(compile(cache().carry("y", "x")), &["`y` is float32[2, 20]", "`x` (float32[2, ?, 20])"]);
    let wide = cache().node(Node::new("cast", &["x"], &["wide"]).arg("dtype", DType::Float64));
    assert_fails(compile(wide.carry("wide", "x")), &["float64", "float32"]);
}
