//! Squeeze-and-excite before a pointwise convolution.

use ndgraph::{CompileOptions, DType, Device, Extent, Graph, Node};

use crate::{modes::InEveryMode, support::wave};

#[test]
fn a_gate_moves_into_the_weights_of_large_images_only() {
    for (filters, is_moved) in [(5, true), (30, false)] {
        let graph = Graph::new()
            .input("x", DType::Float32, [Extent::Any, 6.into(), 7.into(), 9.into()])
            .constant("w", wave(&[filters, 6, 1, 1], 1.0))
            .constant("b", wave(&[filters], 2.0))
            .node(Node::new("reduce_max", &["x"], &["gate"]).arg("axes", [2, 3]).arg("keep_dims", true))
            .node(Node::new("multiply", &["gate", "x"], &["gated"]))
            .node(Node::new("conv2d", &["gated", "w", "b"], &["y"]).arg("weight_layout", "OIHW"))
            .output("y");
        let (ir, _) = graph.explain(Device::Cpu, &CompileOptions::new(), None).unwrap();
        assert_eq!(ir.contains("conv2d"), !is_moved, "{ir}");
        let modes = graph.in_every_mode(Device::Cpu).unwrap();
        for batch in [0, 1, 3] {
            let y = modes.run(&[("x", &wave(&[batch, 6, 7, 9], 0.0))]).unwrap().remove(0).1;
            assert_eq!(y.shape(), [batch, filters, 7, 9]);
        }
    }
}
