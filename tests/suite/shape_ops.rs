//! What reference values cannot show about shape and indexing ops: refusals, sharing and symbolic shapes.

use ndgraph::{Args, DType, Device, Dim, NDArray, Order, Registry, Result, call};
use ndgraph_ops::record::{ArrayType, Call};

use crate::support::{array, assert_fails, json_args};

fn zeros(shape: &[usize]) -> NDArray {
    NDArray::zeros(DType::Float32, shape, Order::C).unwrap()
}

fn args(json: &str) -> Args {
    json_args(&serde_json::from_str(json).unwrap())
}

/// Calls an op and reads its result, which is when a GPU's faults surface.
fn run(op: &str, inputs: &[&NDArray], json: &str) -> Result<()> {
    call(op, inputs, &args(json))?[0].to_scalars().map(drop)
}

#[test]
fn bad_args_are_refused_with_their_values() {
    let x = zeros(&[2, 3]);
    for (op, json, part) in [
        ("reshape", r#"{"shape": [4, -1]}"#, "[4, -1]"),
        ("reshape", r#"{"shape": [-1, -1]}"#, "single -1"),
        ("reshape", r#"{"shape": [0, -1]}"#, "[0, -1]"),
        ("reshape", r#"{"shape": [4611686018427387904, 4]}"#, "6 elements"),
        ("reshape", "{}", "`shape` is required"),
        ("permute", r#"{"permutation": [1, 1]}"#, "twice"),
        ("expand_dims", r#"{"axis": 3}"#, "axis 3"),
        ("squeeze", r#"{"axes": [1]}"#, "axis 1 of [2, 3]"),
        ("flatten_2d", r#"{"axis": 3}"#, "axis 3"),
        ("broadcast_to", r#"{"shape": [1, 3]}"#, "[1, 3]"),
        ("expand", r#"{"shape": [-1, 3]}"#, "negative"),
        ("slice", r#"{"begin": [1, 0], "size": [2, 3]}"#, "axis 0"),
        ("slice_axes", r#"{"starts": [0], "ends": [1], "steps": [0]}"#, "step"),
        ("slice_axes", r#"{"starts": [0], "ends": [1, 1]}"#, "equally long"),
        ("split", r#"{"count": 2, "axis": 1}"#, "extent 3"),
        ("split", r#"{"count": 0}"#, "not 0"),
        ("split_v", r#"{"sizes": [1, 2]}"#, "[1, 2]"),
        ("tile", r#"{"repeats": [2]}"#, "every axis"),
        ("tile", r#"{"repeats": [9223372036854775807, 2]}"#, "too large"),
        ("pad", r#"{"paddings": [-2, 1, 0, 0], "mode": "reflect"}"#, "no elements"),
        ("pad", r#"{"paddings": [0, 0, -2, -2]}"#, "axis 1"),
        ("pad", r#"{"paddings": [9223372036854775807, 9223372036854775807, 0, 0]}"#, "too large"),
    ] {
        assert_fails(run(op, &[&x], json), &[op, part]);
    }
    assert_fails(run("concat", &[&x, &zeros(&[2, 4])], "{}"), &["input 1", "[2, 4]"]);
    assert_fails(run("stack", &[&x, &zeros(&[2])], "{}"), &["input 1", "[2]"]);
    assert_fails(run("range", &[], r#"{"limit": 3, "step": 0}"#), &["steps of 0"]);
    assert_fails(run("range", &[], r#"{"limit": 1e30}"#), &["too large"]);
    assert_fails(run("fill", &[], r#"{"shape": [2]}"#), &["`value` is required"]);
}

fn indices_out_of_range_are_errors(device: Device) {
    let x = zeros(&[3, 2]).to_device(device);
    for op in ["gather", "gather_nd", "gather_elements"] {
        for index in [3, -4, i64::MIN] {
            let indices = array(device, &[0, index], &[2, 1]);
            assert_fails(run(op, &[&x, &indices], "{}"), &[op, &format!("index {index} "), "extent 3"]);
        }
        assert_fails(run(op, &[&x, &array(device, &[u64::MAX], &[1, 1])], "{}"), &["out of range"]);
        let (empty, first) = (zeros(&[0, 2]).to_device(device), array(device, &[0], &[1, 1]));
        assert_fails(run(op, &[&empty, &first], "{}"), &["extent 0"]);
    }
}

fn integer_division_by_zero_is_an_error(device: Device) {
    for op in ["divide", "floordiv", "floormod", "fmod"] {
        assert_fails(
            run(op, &[&array(device, &[4, 4], &[2]), &array(device, &[2, 0], &[2])], "{}"),
            &[op, "zero"],
        );
    }
}

fn sequence_mask_refuses_bad_calls(device: Device) {
    let (lengths, two) = (array(device, &[1, 2], &[2]), array(device, &[2], &[]));
    let refuses = |inputs: &[&NDArray], json, part| assert_fails(run("sequence_mask", inputs, json), &[part]);
    refuses(&[&array(device, &[1f32], &[1])], "{}", "float32");
    refuses(&[&array(device, &[true], &[1])], "{}", "bool");
    refuses(&[&lengths, &two], r#"{"maxlen": 2}"#, "both");
    refuses(&[&lengths, &lengths], "{}", "exactly one element");
    refuses(&[&lengths], r#"{"truncate": true}"#, "needs a `maxlen`");
    refuses(&[&lengths], r#"{"truncate": true, "maxlen": -1}"#, "-1");
    refuses(&[&array(device, &[u64::MAX], &[1])], "{}", "too large");
}

on_each_device!(
    indices_out_of_range_are_errors,
    integer_division_by_zero_is_an_error,
    sequence_mask_refuses_bad_calls
);

#[test]
fn views_share_the_buffer() {
    let x = zeros(&[2, 1, 4]);
    for (op, json) in [
        ("reshape", r#"{"shape": [-1]}"#),
        ("permute", "{}"),
        ("squeeze", "{}"),
        ("expand", r#"{"shape": [3, 1]}"#),
        ("slice_axes", r#"{"starts": [1], "ends": [2]}"#),
        ("reverse", r#"{"axes": [2]}"#),
        ("split", r#"{"count": 2}"#),
    ] {
        assert!(call(op, &[&x], &args(json)).unwrap().iter().all(|view| view.shares_buffer(&x)), "{op}");
    }
}

#[test]
fn shape_rules_keep_what_is_known_of_symbolic_shapes() {
    use Dim::{Known, Unknown};
    let batch = Dim::from(ndgraph_shape::Symbol::new(1).unwrap());
    let x = Some(ArrayType::new(DType::Float32, [batch, Known(6)]));
    let list = |len| Some(ArrayType::new(DType::Int64, [Known(len)]));
    let infer = |op: &str, types: &[Option<ArrayType>], json: &str| {
        let (op, args) = (Registry::global().get(op).unwrap(), args(json));
        op.infer(&Call::new(op.bind(&args), Device::Cpu, types, &[])).unwrap()[0].shape.to_vec()
    };
    let alone = |op, json| infer(op, std::slice::from_ref(&x), json);
    let with_list = |op, len, json| infer(op, &[x.clone(), list(len)], json);

    assert_eq!(alone("reshape", r#"{"shape": [-1, 2, 3]}"#), [batch, Known(2), Known(3)]);
    assert_eq!(
        alone("reshape", r#"{"shape": [0, -1, 3], "zero_copies_extent": true}"#),
        [batch, Known(2), Known(3)]
    );
    assert_eq!(alone("reshape", r#"{"shape": [-1]}"#), [batch * Known(6)]);
    assert_eq!(
        alone("slice_axes", r#"{"starts": [0, 1], "ends": [9223372036854775807, 3]}"#),
        [batch, Known(2)]
    );
    assert_eq!(alone("pad", r#"{"paddings": [0, 0, 1, 1]}"#), [batch, Known(8)]);
    assert_eq!(alone("shape_of", "{}"), [Known(2)]);
    assert_eq!(infer("concat", &[x.clone(), x.clone()], r#"{"axis": 1}"#), [batch, Known(12)]);

    assert_eq!(with_list("reshape", 3, "{}"), [Unknown; 3]);
    assert_eq!(with_list("expand", 3, "{}"), [Unknown, Unknown, Known(6)]);
    assert_eq!(with_list("broadcast_to", 3, "{}"), [Unknown, Unknown, Known(6)]);
    assert_eq!(with_list("tile", 2, "{}"), [Unknown; 2]);
    assert_eq!(with_list("slice_axes", 1, r#"{"ends": [4], "axes": [1]}"#), [batch, Unknown]);
    assert_eq!(infer("fill", &[list(2)], r#"{"value": 1}"#), [Unknown; 2]);
    assert_eq!(infer("range", &[list(1)], "{}"), [Unknown]);
}
