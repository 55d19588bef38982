//! What the plan of a step launches, and how much it keeps.

use ndgraph::{Args, CompileOptions, Pass};
use ndgraph_graph::Outline;

use super::*;

const LAYERS: usize = 6;

/// Layers that widen, apply a GELU and narrow again. The widest value is just large enough to be recomputed.
fn network() -> Graph {
    let mut graph = Graph::new().input("h0", DType::Float32, ["batch".into(), 4.into()]);
    for layer in 0..LAYERS {
        let name = |part: &str| format!("layer.{layer}.{part}");
        let (input, output) = (format!("h{layer}"), format!("h{}", layer + 1));
        graph = graph
            .constant(name("up"), wave(&[4, 256], layer as f32))
            .constant(name("down"), wave(&[256, 4], layer as f32 + 0.5))
            .node(Node::new("matmul", &[&input, &name("up")], &[&name("wide")]))
            .node(Node::new("gelu", &[&name("wide")], &[&name("active")]))
            .node(
                Node::new("matmul", &[&name("active"), &name("down")], &[&name("narrow")]).arg("alpha", 0.01),
            )
            .node(Node::new("tanh", &[&name("narrow")], &[&output]));
    }
    graph.with_loss(Loss::MeanSquaredError, &format!("h{LAYERS}"), "h0").unwrap()
}

/// The works of the step's plan, its arena's size, and the weights after it.
fn one_step(
    device: Device,
    training: Training,
    options: CompileOptions,
    rows: usize,
) -> (Vec<String>, usize, Vec<(String, NDArray)>) {
    let (options, x) = (options.without(Pass::Streams), wave(&[rows, 4], 0.0));
    let trainer = Trainer::new(&network(), device, &training).unwrap();
    let compiled = trainer.step_graph().unwrap().compile_with(device, &options).unwrap();
    compiled.run(&[("h0", &x)]).unwrap();
    let Some(Outline::Planned { steps, arena_bytes, .. }) = compiled.outline(&[("h0", &x)]).unwrap().pop()
    else {
        panic!("the step is not planned")
    };
    (steps.into_iter().map(|step| step.work).collect(), arena_bytes, compiled.variables().unwrap())
}

fn recomputing_saves_memory_and_keeps_the_results(device: Device) {
    let (all, widest) = (CompileOptions::new(), 1024 * 256 * 4);
    let sgd = || quiet("sgd").arg("lr", 1.0);
    let (_, stored, expected) = one_step(device, sgd(), all.clone().without(Pass::Recomputation), 1024);
    let (_, cheap, first) = one_step(device, sgd(), all.clone(), 1024);
    let (_, marked, second) = one_step(device, sgd().recompute("layer.*"), all, 1024);
    assert!(cheap + 4 * widest < stored && marked + 4 * widest < cheap, "{stored}, {cheap}, {marked}");
    for (name, array) in first.iter().chain(&second) {
        assert_close(array, &named(&expected, name), 1e-6);
    }
}

fn updates_are_fused_and_in_place(device: Device) {
    let adam = || quiet("adamw").arg("lr", 0.1).arg("epsilon", 1e-3);
    let (works, _, weights) = one_step(device, adam(), CompileOptions::new(), 8);
    let last = works.iter().rposition(|work| work == "reduce" || work == "rows").unwrap();
    // The CPU has a map for each weight, besides those of the settings and the counts.
    let most = if device == Device::Cpu { 2 * LAYERS + 10 } else { 10 };
    assert!(works.len() - last <= most, "{:?}", &works[last..]);
    let plain =
        CompileOptions::new().without(Pass::MapFusion).without(Pass::MapBatches).without(Pass::MemoryReuse);
    for (name, expected) in one_step(device, adam(), plain, 8).2 {
        assert_close(&named(&weights, &name), &expected, 1e-5);
    }
}

on_each_device!(recomputing_saves_memory_and_keeps_the_results, updates_are_fused_and_in_place);

/// Channels so long that several blocks share each, in both layouts.
#[test]
#[ignore = "needs a GPU"]
fn long_channels_are_normalised_on_cuda_as_on_the_cpu() {
    for (dtype, shape, axes, tolerance) in [
        (DType::Float32, [8, 5, 132, 132], [0, 1, 2, 3], 1e-4),
        (DType::Float16, [8, 40, 40, 72], [0, 3, 1, 2], 4e-3),
    ] {
        let [x, dy] = [0.0, 1.0].map(|phase| {
            let cast = ndgraph::call("cast", &[&wave(&shape, phase)], &Args::new().with("dtype", dtype));
            cast.unwrap()[0].permute(&axes).unwrap()
        });
        let [gamma, beta] = [2.0, 3.0].map(|phase| wave(&x.shape()[1..2], phase));
        let [expected, found] = [Device::Cpu, Device::Cuda(0)].map(|device| {
            let [x, gamma, beta, dy] = [&x, &gamma, &beta, &dy].map(|array| array.to_device(device));
            let forward = ndgraph::call("batchnorm_training", &[&x, &gamma, &beta], &Args::new()).unwrap();
            let inputs = [&x, &gamma, &beta, &dy, &forward[1], &forward[2]];
            let backward = ndgraph::call("batchnorm_training_bp", &inputs, &Args::new()).unwrap();
            [forward[0].clone(), forward[2].clone(), backward[0].clone()]
        });
        found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, tolerance));
    }
}
