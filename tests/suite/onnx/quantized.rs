//! Quantised models, and ONNX Runtime's own ops. The scripts in tests/models compare those with ONNX Runtime.

use ndgraph::{DType, Device};

use super::{
    cpu, load,
    model::{FLOAT, Message, Model, floats, node, subgraph, tensor},
    run,
};
use crate::support::{array, assert_close, assert_fails};

const UINT8: i64 = 2;
const INT32: i64 = 6;
const FLOAT8E4M3FN: i64 = 17;
const INT4: i64 = 22;

/// Long enough for a sum to pass 2^24, and not a multiple of the length of a partial sum.
const TERMS: usize = 1001;

/// `op` of x and weights that are both nearly all 255, with a zero point of 1 on the weights.
fn check_sum(device: Device, op: &str, shape: &[usize], weight_shape: &[i64]) {
    let (x, weights): (Vec<_>, Vec<_>) =
        (0..TERMS).map(|at| (255 - (at % 3) as u8, 255 - (at % 5) as u8)).unzip();
    let expected: i32 =
        x.iter().zip(&weights).map(|(&x, &weight)| i32::from(x) * (i32::from(weight) - 1)).sum();
    assert_ne!(expected as f32 as i32, expected);
    let nodes = [
        node("Cast", &["x"], &["bytes"]).attribute("to", UINT8),
        node(op, &["bytes", "w", "", "zero"], &["y"]),
    ];
    let model = Model::new(13, &[], nodes)
        .with(tensor("w", UINT8, weight_shape).bytes(9, &weights))
        .with(tensor("zero", UINT8, &[]).bytes(9, [1]));
    let x = array(device, &Vec::from_iter(x.into_iter().map(f32::from)), shape);
    assert_eq!(run(&load(&model).unwrap(), &x).to_vec::<i32>().unwrap(), [expected]);
}

fn integer_sums_are_exact(device: Device) {
    check_sum(device, "MatMulInteger", &[1, TERMS], &[TERMS as i64, 1]);
    check_sum(device, "MatMulInteger", &[TERMS], &[TERMS as i64]);
    check_sum(device, "ConvInteger", &[1, 7, 11, 13], &[1, 7, 11, 13]);
}

/// Each column of the weights is 0, 1, .. 7, -8, .. -1 twice over, in blocks whose scales are 1 and 10.
fn four_bit_weights_stay_packed(device: Device) {
    let nodes = [
        node("DequantizeLinear", &["codes", "scales"], &["w"])
            .attribute("axis", 0)
            .attribute("block_size", 16),
        node("MatMul", &["x", "w"], &["y"]),
    ];
    let model = Model::new(21, &["1", "32"], nodes)
        .with(tensor("codes", INT4, &[32, 2]).bytes(9, Vec::from_iter((0..32).map(|row| row % 16 * 0x11))))
        .with(floats("scales", &[1.0, 1.0, 10.0, 10.0], &[2, 2]));
    let graph = load(&model).unwrap();
    let product = graph.nodes.iter().find(|node| node.outputs == ["y"]).unwrap();
    let (_, codes) =
        graph.constants.iter().find(|(name, _)| Some(name) == product.inputs[1].as_ref()).unwrap();
    assert_eq!((product.op.as_str(), codes.dtype(), codes.len()), ("matmul_nbits", DType::UInt8, 32));
    assert_close(&run(&graph, &array(device, &[1f32; 32], &[1, 32])), &cpu(&[-88.0; 2], &[1, 2]), 0.0);
}

on_each_device!(integer_sums_are_exact, four_bit_weights_stay_packed);

#[test]
fn the_bits_of_a_narrow_float_are_never_taken_for_numbers() {
    let narrow = || node("Cast", &["x"], &["bits"]).attribute("to", FLOAT8E4M3FN);
    let moved =
        [narrow(), node("Transpose", &["bits"], &["moved"]), node("Add", &["moved", "moved"], &["y"])];
    assert_fails(load(&Model::new(21, &["2"], moved)), &["(Add)", "`moved` is float8e4m3fn"]);
    let branch = || subgraph(&[], &[narrow()], &["bits"]);
    let nodes = [
        node("IsNaN", &["x"], &["holds"]),
        node("If", &["holds"], &["z"])
            .graph_attribute("then_branch", branch())
            .graph_attribute("else_branch", branch()),
        node("Cast", &["z"], &["y"]).attribute("to", FLOAT),
    ];
    assert_fails(load(&Model::new(21, &["1"], nodes)), &["`bits` is float8e4m3fn", "subgraph"]);
}

/// One new step of one head, after a cache that is `x`, where the model says that there are `count` keys.
fn grouped_attention(count: i64, with_attributes: fn(Message) -> Message) -> Model {
    let inputs = ["new", "new", "new", "x", "x", "last", "total"];
    let attention = node("GroupQueryAttention", &inputs, &["y", "keys", "values"]).domain("com.microsoft");
    Model::new(
        21,
        &["1", "1", "past", "2"],
        [with_attributes(attention.attribute("num_heads", 1).attribute("kv_num_heads", 1))],
    )
    .with(floats("new", &[0.0, 0.0], &[1, 1, 2]))
    .with(tensor("last", INT32, &[1]).ints(5, &[count - 1]))
    .with(tensor("total", INT32, &[]).ints(5, &[count]))
}

#[test]
fn a_cache_of_open_length_is_a_concatenation_and_must_be_full() {
    let (graph, past) =
        (load(&grouped_attention(3, |node| node)).unwrap(), cpu(&[3.0, 6.0, 9.0, 0.0], &[1, 1, 2, 2]));
    let find = |op: &str| {
        graph.nodes.iter().find(|node| {
            node.op == op && node.inputs.iter().flatten().any(|name| name == "x" || name == "keys")
        })
    };
    assert_eq!(find("concat").unwrap().outputs, ["keys"]);
    assert_eq!(find("attention").unwrap().inputs[1..3], [Some("keys".into()), Some("values".into())]);
    assert_close(&run(&graph, &past), &cpu(&[4.0, 2.0], &[1, 1, 2]), 1e-6);

    let carrying = graph.clone().carry("keys", "x").compile(Device::Cpu).unwrap();
    assert_close(&carrying.run(&[("x", &past)]).unwrap()[0].1, &cpu(&[4.0, 2.0], &[1, 1, 2]), 1e-6);
    // The cache now has three steps, and the model still says that there are two before the new one.
    assert_fails(carrying.run(&[]), &["must be full"]);

    let with_room = load(&grouped_attention(2, |node| node)).unwrap().compile(Device::Cpu).unwrap();
    assert_fails(with_room.run(&[("x", &past)]), &["node `y`", "GroupQueryAttention", "must be full"]);
}

#[test]
fn a_windowed_cache_holds_the_latest_steps() {
    let sliding = |count: i64| {
        let model = grouped_attention(count, |node| {
            node.attribute("sliding_window_cache", 1).attribute("local_window_size", 2)
        });
        load(&model).unwrap()
    };
    let past = cpu(&[3.0, 6.0, 9.0, 0.0], &[1, 1, 2, 2]);
    assert_close(&run(&sliding(5), &past), &cpu(&[4.5, 0.0], &[1, 1, 2]), 1e-6);
    let half_used = cpu(&[3.0, 6.0, f32::NAN, f32::NAN], &[1, 1, 2, 2]);
    assert_close(&run(&sliding(2), &half_used), &cpu(&[1.5, 3.0], &[1, 1, 2]), 1e-6);

    let (compiled, short) = (sliding(2).compile(Device::Cpu).unwrap(), cpu(&[3.0, 6.0], &[1, 1, 1, 2]));
    assert_fails(compiled.run(&[("x", &short)]), &["must hold `local_window_size` steps"]);
    assert_fails(
        load(&grouped_attention(3, |node| node.attribute("sliding_window_cache", 1))),
        &["`sliding_window_cache`", "`local_window_size`"],
    );
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    assert_fails(
        load(&grouped_attention(3, |node| node.attribute("kv_cache_bit_width", 8))),
        &["`kv_cache_bit_width`"],
    );
    assert_fails(
        load(&grouped_attention(3, |node| node.text_attribute("k_quant_type", "PER_TENSOR"))),
        &["`k_quant_type`"],
    );
    let prepacked = node("MatMulNBits", &["x", "x", "x"], &["y"])
        .domain("com.microsoft")
        .attribute("weight_prepacked", 1);
    assert_fails(load(&Model::new(21, &["2"], [prepacked])), &["`weight_prepacked`"]);
}
