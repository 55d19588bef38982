//! Each family of kernels on more than 65,536 items, and on more than 2^31 elements.
//!
//! A batch repeats seven items, so its results must repeat what the CPU gives for those seven alone. No power of two
//! is a multiple of that period, so an index that wraps reads a different element.

use std::ops::Range;

use ndgraph::{Args, Caller, DType, Device, NDArray, Order, Result, call};
use ndgraph_ops::matrix::{disagreement, tolerance};
use ndgraph_runtime::Scalar;
use serde_json::{Value, json};

use super::{GPU, for_each_case};
use crate::support::{Random, json_args};

const PERIOD: usize = 7;

enum Operand {
    /// The shape of each item.
    Items(Vec<usize>),
    Integers(Vec<usize>, Range<usize>),
    Shared(Vec<usize>),
    /// These integers, for all items.
    List(Vec<usize>),
    Absent,
}

struct Case {
    op: &'static str,
    operands: Vec<Operand>,
    args: Value,
}

/// With items of about `n` cubed elements. `n` is even.
#[rustfmt::skip]
fn cases(n: usize) -> Vec<Case> {
    use Operand::*;
    let case = |op, operands: Vec<Operand>, args| Case { op, operands, args };
    let (cube, row) = (|| Items(vec![n; 3]), || Items(vec![n * n * n]));
    let (lengths, labels) = (|range| Integers(vec![], range), |len| Integers(vec![len], 1..n));
    let (sequence, image) = (|| Items(vec![n * n, n]), cube);
    let (window, nhwc) = (json!({"kernel": 3, "padding": 1}), json!({"layout": "NHWC", "padding": 1}));
    let deep = || Items(vec![n * n / 2, n, n]);
    let ctc = || json!({"time_major": false});
    let transcribed = || vec![sequence(), labels(2), lengths(0..3), lengths(3..n * n + 1)];
    vec![
        case("add", vec![cube(), Items(vec![n, 1, n])], json!({})),
        case("tanh", vec![row()], json!({})),
        case("space_to_depth", vec![image()], json!({"block_size": 2})),
        case("concat", vec![cube(), Items(vec![n, n, 1])], json!({"axis": 3})),
        case("pad", vec![row()], json!({"paddings": [0, 0, 1, 1], "mode": "reflect"})),
        case("bitcast", vec![row()], json!({"dtype": "int16"})),
        case("reduce_sum", vec![cube()], json!({"axes": 3})),
        case("reduce_variance", vec![cube()], json!({"axes": 1})),
        case("argmax", vec![row()], json!({"axes": 1})),
        case("softmax", vec![row()], json!({})),
        case("log_softmax", vec![cube()], json!({"axis": 1})),
        case("layer_norm", vec![sequence(), Shared(vec![n])], json!({})),
        case("cumsum", vec![cube()], json!({"axes": 3})),
        case("cumsum", vec![cube()], json!({"axes": 1})),
        case("top_k", vec![row()], json!({"k": 3})),
        case("sort", vec![sequence()], json!({})),
        case("gather", vec![cube(), List((0..n).rev().collect())], json!({"axis": 2})),
        case("gather_nd", vec![cube(), Integers(vec![n, 1], 0..n)], json!({"batch_dims": 1})),
        case("scatter_nd_add", vec![cube(), Integers(vec![n, 1], 0..n), cube()], json!({"batch_dims": 1})),
        case("reverse_sequence", vec![cube(), lengths(0..n + 1)], json!({"sequence_axis": 1})),
        case("sequence_mask", vec![lengths(0..n * n * n)], json!({"maxlen": n * n * n, "truncate": true})),
        case("onehot", vec![Integers(vec![n], 0..n * n)], json!({"depth": n * n, "dtype": "int8"})),
        case("matmul", vec![sequence(), Items(vec![n, n])], json!({})),
        case("xw_plus_b", vec![sequence(), Shared(vec![n, n]), Shared(vec![n])], json!({})),
        case("matmul", vec![Integers(vec![n * n, n], 0..4), Integers(vec![n, n], 0..4)], json!({})),
        case("attention", vec![cube(), cube(), cube()], json!({"causal": true})),
        case("conv2d", vec![image(), Shared(vec![3, 3, n, n]), Shared(vec![n])], nhwc.clone()),
        case("conv2d", vec![image(), Shared(vec![1, 1, n, n])], json!({})),
        case("conv2d", vec![image(), Shared(vec![3, 3, 2, n])], json!({"padding": 1, "groups": n / 2})),
        case("conv2d_bp", vec![image(), Shared(vec![1, 2, n, n]), Absent, Items(vec![n, n, n - 1])], json!({})),
        case("deconv2d", vec![image(), Shared(vec![1, 2, n, n])], json!({})),
        case("depthwise_conv2d", vec![image(), Shared(vec![3, 3, n, 1])], nhwc.clone()),
        case("depthwise_conv2d_bp", vec![image(), Shared(vec![3, 3, n, 1]), Absent, image()], nhwc),
        case("im2col", vec![image()], json!({"kernel": 2})),
        case("col2im", vec![Items(vec![n, 2, 1, n - 1, n])], json!({"size": [n, n]})),
        case("maxpool2d", vec![image()], window.clone()),
        case("avgpool2d", vec![image()], window.clone()),
        case("argmaxpool2d", vec![image()], json!({"kernel": 2, "strides": 2})),
        case("avgpool2d_bp", vec![image(), image()], window),
        case("resize", vec![image()], json!({"sizes": [n + 1, n - 1], "axes": [2, 3], "mode": "linear"})),
        case("upsampling2d", vec![Items(vec![n / 2, n / 2, n])], json!({"factors": 2})),
        case("batchnorm_training", vec![image(), Shared(vec![n]), Shared(vec![n])], json!({})),
        case("batchnorm_training_bp", vec![image(), Shared(vec![n]), Shared(vec![n]), image()], json!({})),
        case("lstm_layer", vec![Items(vec![2, n * n]), Shared(vec![n * n, 8]), Shared(vec![2, 8]), Absent, lengths(0..3)], json!({"layout": "btf"})),
        case("criss_cross_attention", vec![Items(vec![2, n, n]), Items(vec![2, n, n]), deep()], json!({})),
        case("criss_cross_attention_bp", vec![Items(vec![2, n, n]), Items(vec![2, n, n]), deep(), deep()], json!({})),
        case("ctc_loss", transcribed(), ctc()),
        case("ctc_align", transcribed(), ctc()),
        case("ctc_greedy_decode", vec![sequence(), lengths(0..n * n + 1)], ctc()),
        case("transducer_joint", vec![Items(vec![n, n]), Items(vec![n, n]), lengths(1..n + 1), lengths(1..n + 1)], json!({"relu": true})),
        case("transducer_loss", vec![cube(), labels(n - 1), lengths(1..n + 1), lengths(0..n)], json!({})),
        case("tdt_loss", vec![Items(vec![n, n, n + 2]), labels(n - 1), lengths(1..n + 1), lengths(0..n)], json!({"durations": [0, 1]})),
        case("transducer_align", vec![cube(), labels(n - 1), lengths(1..n + 1), lengths(0..n)], json!({"topology": "modified"})),
    ]
}

/// Only its float32 kernel, with 32 channels or more, uses Winograd's method.
fn winograd_case() -> Case {
    let operands = vec![Operand::Items(vec![4, 4, 32]), Operand::Shared(vec![3, 3, 32, 32])];
    Case { op: "conv2d", operands, args: json!({"layout": "NHWC", "padding": 1}) }
}

impl Operand {
    /// For one period.
    fn array(&self, float: DType, random: &mut Random) -> Option<NDArray> {
        let mut draw = |dtype, shape: &[usize], range: Range<usize>, unit: f64, middle: f64| {
            let value = |_| Scalar::Float((range.start + random.below(range.len())) as f64 * unit - middle);
            NDArray::from_scalars(dtype, shape, (0..shape.iter().product::<usize>()).map(value)).unwrap()
        };
        let batched = |item: &[usize]| [&[PERIOD], item].concat();
        Some(match self {
            Self::Items(item) => draw(float, &batched(item), 0..2001, 1e-3, 1.0),
            Self::Integers(item, range) => draw(DType::Int32, &batched(item), range.clone(), 1.0, 0.0),
            Self::Shared(shape) => draw(float, shape, 0..2001, 5e-4, 0.5),
            Self::List(list) => {
                NDArray::from_slice(&Vec::from_iter(list.iter().map(|&at| at as i32)), &[list.len()]).unwrap()
            }
            Self::Absent => return None,
        })
    }
}

fn repeated(period: &NDArray, repeats: usize, device: Device) -> Result<NDArray> {
    let shape = [&[repeats], period.shape()].concat();
    let all = NDArray::zeros(period.dtype(), &shape, Order::C)?.to_device(device);
    Caller::new("identity").input(&period.broadcast_to(&shape)?).out(&all).run()?;
    all.reshape(&[&[repeats * PERIOD], &period.shape()[1..]].concat())
}

/// Compares the least and the greatest of all periods, so that little is copied to the host. The last period is
/// also copied by itself, which takes no large index.
fn differs_from_period(got: &NDArray, expected: &NDArray, allowed: f64) -> Result<Option<String>> {
    let repeats = got.shape()[0] / PERIOD;
    let periods = got.reshape(&[&[repeats], expected.shape()].concat())?;
    let last = periods.slice(0, repeats - 1..repeats)?;
    let [least, most] =
        if got.dtype() == DType::Bool { ["reduce_all", "reduce_any"] } else { ["reduce_min", "reduce_max"] };
    for (op, part) in [(most, &last), (least, &periods), (most, &periods)] {
        let summary = call(op, &[part], &Args::new().with("axes", 0))?.remove(0);
        if let Some(fault) = disagreement(&summary, expected, allowed)? {
            return Ok(Some(format!("in the {op} of {} periods, {fault}", part.shape()[0])));
        }
    }
    Ok(None)
}

impl Case {
    /// `repeats` is given the number of elements in the largest array of one period.
    fn fault(&self, float: DType, device: Device, repeats: fn(usize) -> usize) -> Result<Option<String>> {
        let (args, mut random) = (json_args(&self.args), Random(1));
        let run = |inputs: Vec<Option<NDArray>>| {
            Caller::new(self.op).inputs(inputs.iter().map(Option::as_ref)).args(args.clone()).run()
        };
        let inputs = Vec::from_iter(self.operands.iter().map(|operand| operand.array(float, &mut random)));
        let expected = run(inputs.clone())?;
        let repeats = repeats(inputs.iter().flatten().chain(&expected).map(NDArray::len).max().unwrap());
        let whole = |(operand, input): (&Operand, Option<NDArray>)| match operand {
            Operand::Items(_) | Operand::Integers(..) => {
                input.map(|input| repeated(&input, repeats, device).unwrap())
            }
            _ => input,
        };
        let outputs = run(self.operands.iter().zip(inputs).map(whole).collect())?;
        for (position, (got, expected)) in outputs.iter().zip(&expected).enumerate() {
            // Both sides have rounding errors, and those of a composite add up.
            let allowed = if expected.dtype().is_float() { 4.0 * tolerance(float) } else { 0.0 };
            let fault = match got.shape() == expected.shape() {
                false => differs_from_period(got, expected, allowed)?,
                // The gradient of a weight is a sum over the batch, which a half cannot hold.
                true if self.op.ends_with("_bp") && float == DType::Float16 => None,
                true if self.op.ends_with("_bp") => {
                    let mean = call("divide", &[got, &NDArray::scalar(repeats as f32)?], &Args::new())?;
                    disagreement(&mean[0], expected, 1e-3)?
                }
                true => disagreement(got, expected, allowed)?,
            };
            if let Some(fault) = fault {
                return Ok(Some(format!("output {position}: {fault}")));
            }
        }
        Ok(None)
    }
}

fn check(cases: Vec<Case>, float: DType, device: Device, repeats: fn(usize) -> usize) {
    let named = cases.into_iter().map(|case| (format!("{} {} in {float}", case.op, case.args), case));
    for_each_case(named, |case| case.fault(float, device, repeats));
}

const PAST_65_536_ITEMS: fn(usize) -> usize = |_| 66_000 / PERIOD;
const PAST_2_TO_THE_31_ELEMENTS: fn(usize) -> usize = |len| ((1 << 31) + (1 << 24)) / len;

fn more_than_65_536_items(device: Device) {
    check(cases(2), DType::Float32, device, PAST_65_536_ITEMS);
}

on_each_device!(more_than_65_536_items);

#[test]
#[ignore = "needs a GPU"]
fn cuda_tensor_cores_and_tiles_take_more_than_65_536_items() {
    check(cases(8), DType::Float16, GPU, PAST_65_536_ITEMS);
    check(vec![winograd_case()], DType::Float32, GPU, PAST_65_536_ITEMS);
}

#[test]
#[ignore = "needs a GPU with 80 GB"]
fn huge_batches_on_cuda() {
    check(cases(16), DType::Float16, GPU, PAST_2_TO_THE_31_ELEMENTS);
}

#[test]
#[ignore = "needs a GPU with 20 GB"]
fn huge_winograd_on_cuda() {
    check(vec![winograd_case()], DType::Float32, GPU, PAST_2_TO_THE_31_ELEMENTS);
}

#[test]
#[ignore = "needs 80 GB of memory"]
fn huge_batches_on_the_cpu() {
    check(cases(16), DType::Float16, Device::Cpu, PAST_2_TO_THE_31_ELEMENTS);
}
