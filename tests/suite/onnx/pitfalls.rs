//! The kinds of fault that runtimes have had. Expected values are worked out from ONNX's specification.

use ndgraph::{Device, Graph};
use tempfile::tempdir;

use super::{
    cpu, load,
    model::{FLOAT, FLOAT16, INT64, Message, Model, floats, integers, node, tensor},
    run,
};
use crate::support::{array, assert_close};

const BOOL: i64 = 9;

#[track_caller]
fn assert_gives(
    device: Device,
    model: &Model,
    (x, shape): (&[f32], &[usize]),
    expected: &[f32],
    tolerance: f64,
) {
    let y = run(&load(model).unwrap(), &array(device, x, shape));
    assert_close(&y.reshape(&[y.len()]).unwrap(), &cpu(expected, &[expected.len()]), tolerance);
}

/// `middle` goes from `a`, which is x in `dtype`, to `b`.
fn in_dtype(dtype: i64, x_shape: &'static [&'static str], middle: Message) -> Model {
    let cast = |from, to, dtype| node("Cast", &[from], &[to]).attribute("to", dtype);
    Model::new(23, x_shape, [cast("x", "a", dtype), middle, cast("b", "y", FLOAT)])
}

fn ties_round_to_even(device: Device) {
    let ties = (&[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5][..], &[6][..]);
    let rounded = Model::new(13, &["n"], [node("Round", &["x"], &["y"])]);
    assert_gives(device, &rounded, ties, &[-2.0, -2.0, 0.0, 0.0, 2.0, 2.0], 0.0);
    // An odd zero point is added after rounding, so it does not change which way a tie goes.
    let quantized = in_dtype(FLOAT, &["n"], node("QuantizeLinear", &["a", "one", "three"], &["b"]))
        .with(floats("one", &[1.0], &[]))
        .with(tensor("three", 2, &[]).bytes(9, [3]));
    assert_gives(device, &quantized, ties, &[1.0, 1.0, 3.0, 3.0, 5.0, 5.0], 0.0);
}

fn integer_division_has_the_right_signs(device: Device) {
    let op = |name| node(name, &["a", "divisors"], &["b"]);
    for (middle, expected) in [
        (op("Div"), [2.0, -2.0, -2.0, 2.0]),
        (op("Mod"), [1.0, 2.0, -2.0, -1.0]),
        (op("Mod").attribute("fmod", 1), [1.0, -1.0, 1.0, -1.0]),
    ] {
        let model = in_dtype(INT64, &["4"], middle).with(integers("divisors", &[3, 3, -3, -3]));
        assert_gives(device, &model, (&[7.0, -7.0, 7.0, -7.0], &[4]), &expected, 0.0);
    }
}

/// Each square is far above the largest float16.
fn norms_of_halves_do_not_overflow(device: Device) {
    let op = |name, inputs| node(name, inputs, &["b"]);
    for (middle, size) in [
        (op("LayerNormalization", &["a", "one"]), 1.0),
        (op("RMSNormalization", &["a", "one"]), 1.0),
        (op("InstanceNormalization", &["a", "one", "zero"]), 1.0),
        (op("GroupNormalization", &["a", "one", "zero"]).attribute("num_groups", 1), 1.0),
        (op("MeanVarianceNormalization", &["a"]).list_attribute("axes", &[2]), 1.0),
        (op("LpNormalization", &["a"]), 0.5),
        (op("LpNormalization", &["a"]).attribute("p", 1), 0.25),
    ] {
        let model = in_dtype(FLOAT16, &["1", "1", "4"], middle)
            .with(tensor("one", FLOAT16, &[1]).ints(5, &[0x3c00]))
            .with(tensor("zero", FLOAT16, &[1]).ints(5, &[0]));
        assert_gives(
            device,
            &model,
            (&[6e4, -6e4, 6e4, -6e4], &[1, 1, 4]),
            &[size, -size, size, -size],
            1e-3,
        );
    }
}

/// In float32, the mean of the squares less the square of the mean would leave nothing of the variance.
fn a_large_mean_does_not_cancel_the_variance(device: Device) {
    let x = [-1.0, 1.0, -1.0, 1.0].map(|offset| 1e6 + offset);
    let op = |name| node(name, &["x", "one", "zero"], &["y"]);
    for norm in [
        op("LayerNormalization"),
        op("InstanceNormalization"),
        op("GroupNormalization").attribute("num_groups", 1),
        node("MeanVarianceNormalization", &["x"], &["y"]).list_attribute("axes", &[2]),
    ] {
        let model = Model::new(21, &["1", "1", "4"], [norm]).with(floats("one", &[1.0], &[1])).with(floats(
            "zero",
            &[0.0],
            &[1],
        ));
        assert_gives(device, &model, (&x, &[1, 1, 4]), &[-1.0, 1.0, -1.0, 1.0], 1e-4);
    }
}

/// Asking for the scores takes the path without the fused op.
fn a_fully_masked_row_attends_to_nothing(device: Device) {
    let never = f32::NEG_INFINITY;
    for mask in [
        floats("mask", &[never, never, 0.0, never], &[2, 2]),
        tensor("mask", BOOL, &[2, 2]).bytes(9, [0, 0, 1, 0]),
    ] {
        for outputs in [&["y"][..], &["y", "", "", "scores"]] {
            let attention = node("Attention", &["x", "x", "x", "mask"], outputs);
            let model = Model::new(24, &["1", "1", "n", "2"], [attention]).with(mask.clone());
            assert_gives(device, &model, (&[1.0, 2.0, 3.0, 4.0], &[1, 1, 2, 2]), &[0.0, 0.0, 1.0, 2.0], 1e-6);
        }
    }
}

fn slices_reach_the_ends_of_int64(device: Device) {
    for ([start, end, step], expected) in [
        ([i64::MIN, i64::MAX, 1], &[1.0, 2.0, 3.0][..]),
        ([i64::MIN, i64::MAX, i64::MAX], &[1.0]),
        ([i64::MAX, i64::MIN, i64::MIN], &[3.0]),
        ([i64::MAX, i64::MAX, 1], &[]),
        ([-1, -i64::MAX, -2], &[3.0, 1.0]),
    ] {
        let model = Model::new(13, &["n"], [node("Slice", &["x", "start", "end", "", "step"], &["y"])])
            .with(integers("start", &[start]))
            .with(integers("end", &[end]))
            .with(integers("step", &[step]));
        assert_gives(device, &model, (&[1.0, 2.0, 3.0], &[3]), expected, 0.0);
    }
}

fn the_extreme_of_no_integers_is_the_other_end_of_their_range(device: Device) {
    const INT8: i64 = 3;
    for (op, expected) in [("ReduceMax", -128.0), ("ReduceMin", 127.0)] {
        assert_gives(
            device,
            &in_dtype(INT8, &["n"], node(op, &["a"], &["b"])),
            (&[], &[0]),
            &[expected],
            0.0,
        );
    }
}

on_each_device!(
    ties_round_to_even,
    integer_division_has_the_right_signs,
    norms_of_halves_do_not_overflow,
    a_large_mean_does_not_cancel_the_variance,
    a_fully_masked_row_attends_to_nothing,
    slices_reach_the_ends_of_int64,
    the_extreme_of_no_integers_is_the_other_end_of_their_range,
);

#[test]
fn empty_tensors_pass_through() {
    let op = |name, inputs| node(name, inputs, &["y"]);
    for each in [
        op("Hardmax", &["x"]),
        op("Softmax", &["x"]),
        op("LpNormalization", &["x"]),
        op("GroupNormalization", &["x", "one", "one"]).attribute("num_groups", 1),
        op("Attention", &["x", "x", "x"]).attribute("q_num_heads", 1).attribute("kv_num_heads", 1),
    ] {
        let graph =
            load(&Model::new(23, &["n", "1", "m"], [each]).with(floats("one", &[1.0], &[1]))).unwrap();
        for shape in [[0, 1, 4], [2, 1, 0]] {
            assert_eq!(run(&graph, &cpu(&[], &shape)).shape(), shape);
        }
    }
}

#[test]
fn allowzero_makes_a_zero_an_extent() {
    for (allowzero, expected) in [(0, [3, 0]), (1, [0, 0])] {
        let reshape = node("Reshape", &["x", "shape"], &["y"]).attribute("allowzero", allowzero);
        let model = Model::new(14, &["n", "m"], [reshape]).with(integers("shape", &[0, 0]));
        assert_eq!(run(&load(&model).unwrap(), &cpu(&[], &[3, 0])).shape(), expected);
    }
}

#[test]
fn a_dimension_name_may_be_an_expression() {
    let graph = load(&Model::new(13, &["n", "2*n + (past//2)"], [node("Neg", &["x"], &["y"])])).unwrap();
    let folder = tempdir().unwrap();
    graph.save(folder.path().join("model.json")).unwrap();
    for graph in [graph, Graph::load(folder.path().join("model.json")).unwrap()] {
        assert_close(&run(&graph, &cpu(&[1.0; 3], &[1, 3])), &cpu(&[-1.0; 3], &[1, 3]), 0.0);
    }
}

/// As in a model cache, the model and its data are both links into a folder of blobs. The data's file is sparse.
#[test]
#[cfg(unix)]
fn external_data_may_be_far_into_a_linked_file() {
    use std::{
        fs::{self, File},
        os::unix::fs::{FileExt, symlink},
    };

    use super::model::{external_floats, raw};

    const OFFSET: u64 = (1 << 32) + 1;
    let root = tempdir().unwrap();
    let [blobs, snapshot] = ["blobs", "snapshot"].map(|name| root.path().join(name));
    [&blobs, &snapshot].into_iter().try_for_each(fs::create_dir).unwrap();
    File::create(blobs.join("1f")).unwrap().write_all_at(&raw(&[10.0, 20.0]), OFFSET).unwrap();
    let weights = external_floats("w", &[2], "model.data", &OFFSET.to_string());
    let model = Model::new(13, &["2"], [node("Add", &["x", "w"], &["y"])]).with(weights);
    fs::write(blobs.join("2e"), model.encode()).unwrap();
    symlink("../blobs/1f", snapshot.join("model.data")).unwrap();
    symlink("../blobs/2e", snapshot.join("model.onnx")).unwrap();
    let graph = Graph::load(snapshot.join("model.onnx")).unwrap();
    assert_close(&run(&graph, &cpu(&[1.0, 2.0], &[2])), &cpu(&[11.0, 22.0], &[2]), 0.0);
}
