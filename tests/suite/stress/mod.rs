//! The runtime under strain: busy streams, changing runs, scarce memory and very large arrays.

mod batches;
mod long_axes;
mod memory;
mod model;
mod streams;

use std::{sync::LazyLock, time::Instant};

use ndgraph::{
    ArrayType, Caller, CompileOptions, DType, DTypeSet, Device, Extent, Graph, NDArray, Node, Order, Pass,
    Registry, Result, Stream,
    op::{Input, Op, Param},
};

use crate::support::wave;

/// Holds up the work that is queued on `stream` from now on, so that a missing wait lets another stream overtake it.
fn delay(stream: &Stream, microseconds: usize) {
    const SOURCE: &str = "template <class T> __global__ void kernel(Array<const T> x, Array<T> y, i64 naps) {
        if (global_thread() > 0) return;
        for (i64 nap = 0; nap < naps; nap++) __nanosleep(50000);
        y[0] = x[0];
    }";
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let op = Op::new("test_delay", "")
            .input(Input::new("x", DTypeSet::named("float32").unwrap()))
            .arg(Param::count("naps", "").required())
            .shape(|call| Ok(ArrayType::clone(call.input(0))));
        let registry = Registry::global().fork();
        // SAFETY: the kernel touches one element, and it is only called on a scalar.
        registry.register(unsafe { op.cuda_source(SOURCE) }.unwrap()).unwrap();
        registry
    });
    // Zeros are made on the device, whereas a copy from the host could wait for the stream.
    let x = NDArray::zeros(DType::Float32, &[], Order::C).unwrap();
    let caller = Caller::new("test_delay").registry(&REGISTRY).input(&x);
    caller.arg("naps", microseconds / 50).stream(stream).run().unwrap();
}

const GPU: Device = Device::Cuda(0);
const WIDTH: usize = 8;

/// Six branches that map each row of `x` by the variable `w`, the input `gain` and constants, and their sum `y`.
/// It has enough launches to be worth replaying even if every input and output has to be staged.
fn network() -> Graph {
    let mut graph = Graph::new()
        .input("x", DType::Float32, [Extent::Any, Extent::Any, WIDTH.into()])
        .input("gain", DType::Float32, [WIDTH.into()])
        .variable("w", weights(0.0))
        .node(Node::new("matmul", &["x", "w"], &["sum0"]));
    for branch in 1..=6 {
        let [shift, a, b, c, d, sum] =
            ["shift", "a", "b", "c", "d", "sum"].map(|name| format!("{name}{branch}"));
        graph = graph
            .constant(&shift, wave(&[WIDTH], branch as f32))
            .node(Node::new("add", &["sum0", &shift], &[&a]))
            .node(Node::new("layer_norm", &[&a, "gain"], &[&b]).arg("epsilon", 1.0))
            .node(Node::new("softmax", &[&b], &[&c]))
            // This keeps the branches from fusing into too few launches for a replay to pay.
            .node(Node::new("cumsum", &[&c], &[&d]).arg("axes", -1))
            .node(Node::new("add", &[&format!("sum{}", branch - 1), &d], &[&sum]));
    }
    graph.node(Node::new("tanh", &["sum6"], &["y"])).output("y")
}

fn weights(phase: f32) -> NDArray {
    wave(&[WIDTH, WIDTH], phase)
}

/// The graph on the CPU, with each node called in turn.
fn eager(graph: &Graph) -> ndgraph::CompiledGraph {
    graph.compile_with(Device::Cpu, &CompileOptions::new().without(Pass::Planning)).unwrap()
}

/// Checks each case whose name holds the text in `NDGRAPH_TEST_OPS`, and then fails with all that went wrong.
fn for_each_case<T>(cases: impl Iterator<Item = (String, T)>, fault: impl Fn(T) -> Result<Option<String>>) {
    let (wanted, mut failures) = (std::env::var("NDGRAPH_TEST_OPS").unwrap_or_default(), Vec::new());
    for (name, case) in cases.filter(|case| case.0.contains(&wanted)) {
        let (start, found) = (Instant::now(), fault(case).unwrap_or_else(|error| Some(error.to_string())));
        println!("{name}: {} ({:.1?})", found.as_deref().unwrap_or("right"), start.elapsed());
        failures.extend(found.map(|found| format!("{name}: {found}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
