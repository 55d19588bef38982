//! A formula that alone reads a matmul's or a convolution's result runs inside that kernel.

use std::{cell::RefCell, collections::BTreeSet};

use ndgraph::{
    Args, Caller, CompileOptions, CompiledGraph, DType, DTypeSet, Device, Graph, NDArray, Node, Pass,
    Registry, Result, call,
    op::{Input, Op, Scope},
};
use ndgraph_graph::Outline;
use ndgraph_kernels::{cuda::Launcher, expr::Builder};
use ndgraph_ops::{
    matrix::tolerance,
    run::{Backend, Job, Operands},
    select::epilogue::{Offer, OpenKernel},
};
use ndgraph_runtime::{Operand, cuda::KernelSource};
use ndgraph_shape::{Order, ShapeInfo};
use rayon::prelude::*;

use crate::support::{array, assert_close, assert_fails, wave};

/// A node that computes `z` from the input `x` and the constant `w`.
struct Layer {
    node: Node,
    x: &'static [usize],
    w: &'static [usize],
    /// Whether CUDA's kernel takes a map, in float32 and in the other floats. `None` if that depends on cuDNN or the dtype.
    on_cuda: [Option<bool>; 2],
}

fn node(op: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(op, inputs, &[output])
}

/// One for each way in which a kernel walks its result.
fn layers() -> Vec<Layer> {
    let matmul = || node("matmul", &["x", "w"], "z");
    let conv = || node("conv2d", &["x", "w"], "z").arg("padding", 1);
    let layer = |node, x, w, on_cuda| Layer { node, x, w, on_cuda };
    let (library, own) = ([Some(false); 2], [Some(true); 2]);
    let long_line = node("conv1d", &["x", "w"], "z").arg("layout", "NWC").arg("groups", 128);
    vec![
        layer(matmul(), &[2, 35, 24], &[24, 1100], library),
        layer(matmul(), &[3, 8], &[8, 40], library),
        layer(matmul(), &[1, 3, 520], &[520, 72], [Some(true), None]),
        layer(matmul(), &[3, 1, 40, 8], &[4, 8, 70], own),
        layer(conv(), &[2, 5, 12, 13], &[3, 3, 5, 70], library),
        layer(conv().arg("layout", "NHWC").arg("groups", 2), &[2, 9, 9, 6], &[3, 3, 3, 128], library),
        layer(conv().arg("layout", "NHWC").arg("groups", 3), &[2, 20, 20, 6], &[3, 3, 2, 12], [None; 2]),
        layer(conv().arg("layout", "NHWC"), &[2, 13, 15, 32], &[3, 3, 32, 128], [Some(true), Some(false)]),
        layer(conv().arg("layout", "NHWC").arg("groups", 40), &[2, 20, 21, 40], &[3, 3, 1, 40], own),
        layer(long_line, &[2, 600, 128], &[3, 1, 128], own),
    ]
}

fn cast(x: &NDArray, dtype: DType) -> NDArray {
    call("cast", &[x], &Args::new().with("dtype", dtype)).unwrap().remove(0)
}

fn doubles(x: &NDArray) -> Vec<f64> {
    cast(x, DType::Float64).to_vec().unwrap()
}

/// With one op of a user's.
fn options() -> CompileOptions {
    let damped = Op::new("damped", "x / (1 + |g|) where x is positive, else g * x.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("g", 0))
        .map(|[x, g], _| Ok(x.gt(0.0).select(x / (g.abs() + 1.0), g * x)));
    let registry = Registry::global().fork();
    registry.register(damped).unwrap();
    CompileOptions::new().registry(&registry)
}

impl Layer {
    /// Small enough that sums stay near 1.
    fn inputs(&self, dtype: DType) -> [NDArray; 2] {
        let w = call("multiply", &[&wave(self.w, 1.0), &NDArray::scalar(0.125f32).unwrap()], &Args::new());
        [cast(&wave(self.x, 0.0), dtype), cast(&w.unwrap()[0], dtype)]
    }

    fn in_float64(&self, dtype: DType) -> NDArray {
        let inputs = self.inputs(dtype).map(|input| cast(&input, DType::Float64));
        Caller::new(&self.node.op).inputs(&inputs).args(self.node.args.clone()).run().unwrap().remove(0)
    }

    /// Runs the layer and then `tail`, which may read the constant `g`. Gives the outputs, and the number of steps.
    fn run(
        &self,
        (device, options): (Device, &CompileOptions),
        dtype: DType,
        (tail, g): (&[Node], &NDArray),
        outputs: &[&str],
    ) -> (Vec<NDArray>, usize) {
        let [x, w] = self.inputs(dtype);
        let mut graph = Graph::new().input("x", dtype, self.x.iter().map(|&extent| extent.into()));
        graph = graph.constant("w", w).constant("g", g.clone()).node(self.node.clone());
        graph.nodes.extend_from_slice(tail);
        graph.outputs.extend(outputs.iter().map(|&name| name.into()));
        let compiled = graph.compile_with(device, options).unwrap();
        let outputs = compiled.run(&[("x", &x)]).unwrap().into_iter().map(|output| output.1).collect();
        (outputs, compiled.planned_steps())
    }
}

/// Nodes that compute `y` from `z` and `g`, and the same in float64.
type Tail = (Vec<Node>, fn(f64, f64) -> f64);

fn silu_gate() -> Tail {
    (vec![node("swish", &["z"], "active"), node("multiply", &["g", "active"], "y")], |z, g| {
        g * z / (1.0 + (-z).exp())
    })
}

fn scaled_hard_swish() -> Tail {
    let nodes = vec![node("multiply", &["z", "g"], "scaled"), node("hardswish", &["scaled"], "y")];
    (nodes, |z, g| z * g * (z * g / 6.0 + 0.5).clamp(0.0, 1.0))
}

fn users_formula() -> Tail {
    (vec![node("damped", &["z", "g"], "y")], |z, g| if z > 0.0 { z / (1.0 + g.abs()) } else { g * z })
}

type ShapeOfG = fn(&[usize]) -> Vec<usize>;

/// Checks `tail` after each layer, with a `g` whose shape `shape_of_g` derives from the result's.
fn check(device: Device, dtype: DType, tail: Tail, shape_of_g: ShapeOfG) {
    check_layers(layers(), device, dtype, tail, shape_of_g);
}

fn check_layers(
    layers: Vec<Layer>,
    device: Device,
    dtype: DType,
    (nodes, reference): Tail,
    shape_of_g: ShapeOfG,
) {
    let options = options();
    for layer in layers {
        let z = layer.in_float64(dtype);
        let g = cast(&wave(&shape_of_g(z.shape()), 2.0), dtype);
        let pairs = doubles(&z).into_iter().zip(doubles(&g.broadcast_to(z.shape()).unwrap()));
        let expected = array(Device::Cpu, &Vec::from_iter(pairs.map(|(z, g)| reference(z, g))), z.shape());
        let (y, steps) = layer.run((device, &options), dtype, (&nodes, &g), &["y"]);
        assert_eq!(y[0].dtype(), dtype);
        assert_close(&y[0], &expected, 4.0 * tolerance(dtype));

        let on_cuda = layer.on_cuda[usize::from(dtype != DType::Float32)];
        // A CPU with instructions for bfloat16 has a kernel for it, which takes no map.
        let on_cpu = (dtype != DType::BFloat16).then_some(true);
        if let Some(is_fused) = if device == Device::Cpu { on_cpu } else { on_cuda } {
            let (_, alone) = layer.run((device, &options), dtype, (&[], &g), &["z"]);
            assert_eq!(steps, alone + usize::from(!is_fused), "{dtype} {:?} by {:?}", layer.x, layer.w);
        }
    }
}

fn a_silu_gate_joins_each_kernel(device: Device) {
    check(device, DType::Float32, silu_gate(), |z| z[1..].into());
}

fn a_users_formula_joins_each_kernel(device: Device) {
    check(device, DType::Float32, users_formula(), |z| z[1..].into());
    check(device, DType::Float64, users_formula(), |_| Vec::new());
}

fn operands_broadcast_along_any_axes(device: Device) {
    check(device, DType::Float32, scaled_hard_swish(), |z| vec![z[z.len() - 1]]);
    check(device, DType::Float32, scaled_hard_swish(), |z| [&z[..z.len() - 1], &[1]].concat());
    check(device, DType::Float32, scaled_hard_swish(), |z| [&[z[1]], &vec![1; z.len() - 2][..]].concat());
}

fn halves_take_a_formula_too(device: Device) {
    check(device, DType::Float16, silu_gate(), |z| vec![z[z.len() - 1]]);
    check(device, DType::BFloat16, scaled_hard_swish(), |z| z[1..].into());
}

/// On Hopper these take each width of tile, both pairings of blocks, both layouts of weights, and ragged edges.
#[test]
#[ignore = "needs a GPU"]
fn tiled_products_of_halves_take_a_formula() {
    let layers = || {
        let matmul = || node("matmul", &["x", "w"], "z");
        let conv = || node("conv2d", &["x", "w"], "z").arg("layout", "NHWC");
        let layer = |node, x, w| Layer { node, x, w, on_cuda: [None; 2] };
        vec![
            layer(matmul(), &[50_001, 72], &[72, 48]),
            layer(matmul().arg("alpha", 0.5), &[2, 1000, 600], &[600, 2040]),
            layer(matmul().arg("transpose_y", true), &[1400, 1096], &[3000, 1096]),
            layer(conv(), &[3, 120, 121, 24], &[1, 1, 24, 144]),
            layer(conv().arg("padding", 1), &[3, 120, 121, 3], &[3, 3, 3, 104]),
        ]
    };
    check_layers(layers(), Device::Cuda(0), DType::Float16, silu_gate(), |z| z.into());
    check_layers(layers(), Device::Cuda(0), DType::BFloat16, scaled_hard_swish(), |z| vec![z[z.len() - 1]]);
}

/// A layer whose kernel takes a map on both devices, and whose result is `[3, 4, 40, 70]`.
fn small_products() -> Layer {
    layers().remove(3)
}

/// Runs `tail` after the small products with the pass and without, and gives how many steps the pass saved.
fn steps_saved(device: Device, tail: &[Node], g: &NDArray, outputs: &[&str]) -> usize {
    let run = |options| small_products().run((device, &options), DType::Float32, (tail, g), outputs);
    let [(got, steps), (expected, separate)] = [options(), options().without(Pass::Epilogues)].map(run);
    got.iter().zip(&expected).for_each(|(got, expected)| assert_close(got, expected, 1e-6));
    separate - steps
}

fn a_second_reader_keeps_the_result_in_memory(device: Device) {
    let (g, (gate, _)) = (wave(&[3, 4, 40, 70], 2.0), silu_gate());
    let with_sum = [&gate[..], &[node("reduce_sum", &["z"], "sum").arg("axes", [1])]].concat();
    assert_eq!(steps_saved(device, &gate, &g, &["y"]), 1);
    assert_eq!(steps_saved(device, &gate, &g, &["y", "z"]), 0);
    assert_eq!(steps_saved(device, &with_sum, &g, &["y", "sum"]), 0);
}

fn a_map_joins_through_views_only_if_it_reads_each_element_once(device: Device) {
    let saved = |view: Node, g: &[usize]| {
        steps_saved(device, &[view, node("damped", &["view", "g"], "y")], &wave(g, 2.0), &["y"])
    };
    let view = |op| node(op, &["z"], "view");
    assert_eq!(saved(view("reshape").arg("shape", [12, 20, 140]), &[20, 1]), 1);
    // A CUDA kernel's map has only a few loops over its other inputs.
    let many_loops = saved(view("reshape").arg("shape", [12, 20, 2, 7, 10]), &[20, 1, 7, 1]);
    assert_eq!(many_loops, usize::from(device == Device::Cpu));
    assert_eq!(saved(view("permute").arg("permutation", [3, 0, 2, 1]), &[70, 1, 40, 4]), 1);
    assert_eq!(saved(view("strided_slice").arg("begin", [0]).arg("end", [2]), &[70]), 0);
    assert_eq!(saved(view("reshape").arg("shape", [12, 1, 2800]), &[2, 1]), 0);
}

fn a_gate_of_two_products_joins_one_of_them(device: Device) {
    let second = node("matmul", &["x", "g"], "up");
    let swiglu = [node("swish", &["z"], "active"), second, node("multiply", &["active", "up"], "y")];
    assert_eq!(steps_saved(device, &swiglu, &wave(&[4, 8, 70], 2.0), &["y"]), 1);
}

fn a_gate_of_one_wide_product_needs_no_room_for_its_right_half(device: Device) {
    let dtype = if device == Device::Cpu { DType::Float32 } else { DType::Float16 };
    let part = |name, first| {
        node("strided_slice", &["z"], name).arg("begin", [0, first]).arg("end", [2048, first + 1024])
    };
    let feeds = [("x", &[2048, 8][..]), ("w", &[8, 2048]), ("b", &[2048])]
        .map(|(name, shape)| (name, cast(&wave(shape, 1.0), dtype)));
    let mut graph = Graph::new();
    for (name, array) in &feeds {
        graph = graph.input(*name, dtype, array.shape().iter().map(|&extent| extent.into()));
    }
    let tail = node("damped", &["right", "left"], "y");
    graph.nodes.extend([
        node("xw_plus_b", &["x", "w", "b"], "z"),
        part("left", 0),
        part("right", 1024),
        tail,
    ]);
    let (graph, feeds) = (graph.output("y"), feeds.each_ref().map(|(name, array)| (*name, array)));
    let [split, whole] = [options(), options().without(Pass::Epilogues)]
        .map(|options| graph.compile_with(device, &options).unwrap());
    let [got, expected] =
        [&split, &whole].map(|compiled| compiled.run(&feeds).unwrap().into_iter().next().unwrap().1);
    assert_close(&got, &expected, 4.0 * tolerance(dtype));
    // On a GPU, only Hopper has a kernel for the right half.
    if device == Device::Cpu {
        let arena_bytes = |compiled: &CompiledGraph| match compiled.outline(&feeds).unwrap()[..] {
            [Outline::Planned { arena_bytes, .. }] => arena_bytes,
            _ => panic!("expected one planned segment"),
        };
        assert_eq!(2 * arena_bytes(&split), arena_bytes(&whole));
    }
}

fn a_kernel_waits_for_an_operand_that_is_computed_after_it(device: Device) {
    let largest = node("reduce_max", &["x"], "largest").arg("axes", [-1]).arg("keep_dims", true);
    let tail = [largest, node("damped", &["z", "largest"], "y")];
    assert_eq!(steps_saved(device, &tail, &wave(&[], 0.0), &["y"]), 1);
}

fn only_the_cpu_takes_a_formula_that_changes_the_dtype(device: Device) {
    let tail = [node("greater", &["z", "g"], "y")];
    assert_eq!(steps_saved(device, &tail, &wave(&[70], 2.0), &["y"]), usize::from(device == Device::Cpu));
}

on_each_device!(
    a_silu_gate_joins_each_kernel,
    a_users_formula_joins_each_kernel,
    operands_broadcast_along_any_axes,
    halves_take_a_formula_too,
    a_second_reader_keeps_the_result_in_memory,
    a_map_joins_through_views_only_if_it_reads_each_element_once,
    a_gate_of_two_products_joins_one_of_them,
    a_gate_of_one_wide_product_needs_no_room_for_its_right_half,
    a_kernel_waits_for_an_operand_that_is_computed_after_it,
    only_the_cpu_takes_a_formula_that_changes_the_dtype,
);

#[test]
fn a_fault_after_a_product_names_its_own_node() {
    let graph = Graph::new()
        .input("x", DType::Float32, [2.into(), 4.into()])
        .constant("w", wave(&[4, 4], 0.0))
        .constant("zero", NDArray::scalar(0i32).unwrap())
        .node(node("matmul", &["x", "w"], "z"))
        .node(node("cast", &["z"], "whole").arg("dtype", DType::Int32))
        .node(node("floordiv", &["whole", "zero"], "y").named("share"))
        .output("y");
    assert_fails(
        graph.compile(Device::Cpu).unwrap().run(&[("x", &wave(&[2, 4], 0.0))]),
        &["`share`", "by zero"],
    );
}

/// Arrays of a few elements are evaluated one node at a time, and longer ones with a loop for each gate.
#[test]
fn a_gates_loop_rounds_as_its_nodes_do() {
    let extremes = [f32::NEG_INFINITY, -200.0, -88.0, -0.0, 0.0, 30.0, f32::INFINITY, f32::NAN];
    let values = Vec::from_iter(extremes.into_iter().chain((0..56).map(|step| step as f32 * 0.37 - 10.0)));
    let by_tanh = Args::new().with("approximate", "tanh");
    for (op, args) in
        [("sigmoid", Args::new()), ("swish", Args::new()), ("gelu", Args::new()), ("gelu", by_tanh)]
    {
        for dtype in [DType::Float16, DType::Float32, DType::Float64] {
            let [few, many] = [1, 20].map(|copies| {
                let x = cast(&array(Device::Cpu, &values.repeat(copies), &[64 * copies]), dtype);
                let y = doubles(&call(op, &[&x], &args).unwrap()[0]);
                format!("{:?}", &y[y.len() - 64..])
            });
            assert_eq!(few, many, "{op} of {dtype}");
        }
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let (options, (tail, _)) = (options(), silu_gate());
    for layer in layers() {
        let g = wave(&layer.in_float64(DType::Float32).shape()[1..], 2.0);
        let results = [1, 2, 7].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            doubles(
                &pool.install(|| layer.run((Device::Cpu, &options), DType::Float32, (&tail, &g), &["y"])).0
                    [0],
            )
        });
        assert!(results[0] == results[1] && results[0] == results[2], "{:?} by {:?}", layer.x, layer.w);
    }
}

/// Offers each kernel `tanh(result * row + column)`, and lists what it would launch if it accepts.
struct DryRunWithMap<'a>(Launcher<'a>);

impl Backend for DryRunWithMap<'_> {
    fn device(&self) -> Device {
        Device::Cuda(0)
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        fn placed(info: &ShapeInfo) -> Operand<'_> {
            Operand::new(std::ptr::without_provenance_mut(256), info)
        }
        let Some(kernel) = OpenKernel::of(job.work) else { return Ok(()) };
        let (result, builder) = (job.outputs[0].shape_info(), Builder::default());
        let [z, row, column] = [(); 3].map(|()| builder.input(result.dtype()));
        let formula = &builder.finish(&[(z * row + column * 0.5).tanh()])?;
        let (columns, rows) = result.shape().split_last().unwrap();
        let spread =
            |shape: &[usize]| ShapeInfo::dense(result.dtype(), shape, Order::C)?.broadcast_to(result.shape());
        let further = &[&spread(&[*columns])?, &spread(&[rows, &[1]].concat())?];
        let inputs = &Vec::from_iter(job.inputs.iter().map(|input| input.map(NDArray::shape_info)));
        let offer =
            Offer { kernel, device: self.device(), inputs, result, formula, further, is_in_place: true };
        let Some(work) = offer.accepted()? else { return Ok(()) };
        let inputs = inputs.iter().copied().chain(further.map(Some)).map(|input| input.map(placed));
        let workspace = job.workspace.map(|workspace| placed(workspace.shape_info()));
        let operands = Operands { inputs: &Vec::from_iter(inputs), outputs: &[placed(result)], workspace };
        // SAFETY: a dry run launches nothing, and the host never reads through device addresses.
        unsafe { work.run(Some(&self.0), operands) }
    }
}

fn cuda_kernels_with_a_map() -> Vec<KernelSource> {
    let kernels = RefCell::new(BTreeSet::new());
    let listener = |kernel| kernels.borrow_mut().extend([kernel]);
    let mut backend = DryRunWithMap(Launcher::dry_run(&listener));
    for dtype in [DType::Float16, DType::BFloat16, DType::Float32, DType::Float64] {
        for layer in layers() {
            let ([x, w], Node { op, args, .. }) = (layer.inputs(dtype), &layer.node);
            Scope::new(Registry::global(), &mut backend).call(op, &[&x, &w], args).unwrap();
        }
    }
    kernels.take().into_iter().filter(|kernel| kernel.text.contains("struct Formula")).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn each_part_of_a_kernel_compiles_with_a_map() {
    let kernels = cuda_kernels_with_a_map();
    for name in ["matmul<", "few_rows<", "depthwise<", "transform_outputs<"] {
        assert!(kernels.iter().any(|kernel| kernel.entry.starts_with(name)), "no {name}");
    }
    kernels.par_iter().try_for_each(|kernel| kernel.compile(90).map(drop)).unwrap();
    println!("compiled {:?}", Vec::from_iter(kernels.iter().map(|kernel| &kernel.entry)));
}
