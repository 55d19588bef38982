//! For .ci/install: a user's crate, which depends on `ndgraph` alone and puts ops of its own after a model.

use ndgraph::op::{Input, Op, dispatch};
use ndgraph::{DTypeSet, Device, Graph, NDArray, Node, declare_ops};

declare_ops![
    Op::new("halve", "x / 2.").input(Input::new("x", DTypeSet::FLOAT)).map(|[x], _| Ok(x / 2.0)),
    Op::new("double", "2 * x.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(|call| Ok(call.input(0).clone()))
        .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => {
            k.write::<T>(0)?.iter_mut().zip(k.read::<T>(0)?).for_each(|(y, &x)| *y = x + x);
            Ok(())
        })),
];

fn main() -> ndgraph::Result<()> {
    let graph = Graph::load("residual.onnx")?
        .node(Node::new("halve", &["loss"], &["half"]))
        .node(Node::new("double", &["half"], &["whole"]))
        .output("whole");
    let outputs = graph.compile(Device::Cpu)?.run(&[("x", &NDArray::load("x.npy")?)])?;
    outputs[1].1.save("loss.npy")
}
