//! Ops from 8-bit integers to 8-bit integers. Most stand for a float op between a dequantisation and a quantisation.

use super::super::{
    integer_products::{quantized_convolution, requantize},
    normalization::softmax_of_opset,
    pooling::{average_pool, global_pool, max_pool},
    prelude::*,
};

pub(in super::super) const TABLE: Table = &[
    ("com.microsoft.NhwcMaxPool", |node| channels_first(node, true, |x| max_pool(node, x))),
    ("com.microsoft.QLinearAdd", |node| of_two(node, "add")),
    ("com.microsoft.QLinearAveragePool", |node| {
        in_layout(node, |x| quantize(node, average_pool(node, dequantize(node, x, 1)?)?, 3, x))
    }),
    ("com.microsoft.QLinearConcat", |node| {
        let parts = (2..node.input_count().max(3)).step_by(3).map(|position| requantized(node, position, 0));
        node.op("concat", &parts.collect::<Result<Vec<_>>>()?)
            .arg("axis", node.attribute::<i64>("axis")?)
            .add()
    }),
    ("com.microsoft.QLinearConv", |node| in_layout(node, |x| quantized_convolution(node, x))),
    ("com.microsoft.QLinearGlobalAveragePool", |node| in_layout(node, |x| global_average(node, x))),
    ("com.microsoft.QLinearLeakyRelu", |node| {
        of_one(node, |x| node.op("lrelu", &[x]).arg("alpha", node.attribute_or("alpha", 0.01f32)?).add())
    }),
    ("com.microsoft.QLinearMul", |node| of_two(node, "multiply")),
    ("com.microsoft.QLinearSigmoid", |node| of_one(node, |x| node.call("sigmoid", &[x]))),
    ("com.microsoft.QLinearSoftmax", |node| {
        let opset = node.attribute("opset")?;
        let axis = node.attribute_or("axis", -1)?;
        of_one(node, |x| softmax_of_opset(node, "softmax", x, axis, opset))
    }),
    ("com.microsoft.QLinearWhere", |node| {
        node.call("select", &[node.input(0)?, requantized(node, 1, 7)?, requantized(node, 4, 7)?])
    }),
];

/// Starts `op` of `x`, with the scale in input `scale` and the zero point after it.
fn converting<'a>(node: &Site<'a>, op: &'static str, x: Value, scale: usize) -> Result<PendingCall<'a>> {
    let scalar = |value| node.op("reshape", &[value]).arg("shape", [0i64; 0]).add();
    let zero_point = node.optional_input(scale + 1).map(scalar).transpose()?;
    Ok(node.op(op, &[x, scalar(node.input(scale)?)?]).optional_input(zero_point))
}

fn dequantize(node: &Site<'_>, x: Value, scale: usize) -> Result<Value> {
    converting(node, "dequantize_linear", x, scale)?.add()
}

/// The result has the dtype of `like`.
fn quantize(node: &Site<'_>, x: Value, scale: usize, like: Value) -> Result<Value> {
    converting(node, "quantize_linear", x, scale)?.arg("dtype", node.dtype(like)).add()
}

/// The numbers that the input at `position` stands for, given the two after it.
fn floats(node: &Site<'_>, position: usize) -> Result<Value> {
    dequantize(node, node.input(position)?, position + 1)
}

fn requantized(node: &Site<'_>, position: usize, scale: usize) -> Result<Value> {
    quantize(node, floats(node, position)?, scale, node.input(position)?)
}

fn of_one(node: &Site<'_>, op: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    quantize(node, op(floats(node, 0)?)?, 3, node.input(0)?)
}

fn of_two(node: &Site<'_>, op: &'static str) -> Result<Value> {
    quantize(node, node.call(op, &[floats(node, 0)?, floats(node, 3)?])?, 6, node.input(0)?)
}

fn in_layout(node: &Site<'_>, op: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    channels_first(node, node.attribute_or("channels_last", false)?, op)
}

/// Applies `op`, which takes channels first, to the first input.
fn channels_first(node: &Site<'_>, are_last: bool, op: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let x = node.input(0)?;
    if !are_last {
        return op(x);
    }
    let last = node.rank(x)?.saturating_sub(1);
    let permute = |x, order: Vec<usize>| node.op("permute", &[x]).arg("permutation", order).add();
    let y = op(permute(x, [0, last].into_iter().chain(1..last).collect())?)?;
    permute(y, [0].into_iter().chain(2..=last).chain([1]).collect())
}

/// The integers are summed, and rounded once.
fn global_average(node: &Site<'_>, x: Value) -> Result<Value> {
    let centred = node.call("subtract", &[node.cast(x, DType::Int32)?, node.input(2)?])?;
    let pixels = node.call("reduce_prod", &[node.op("shape_of", &[x]).arg("start", 2).add()?])?;
    let scale = node.call("divide", &[node.input(1)?, pixels])?;
    requantize(node, global_pool(node, "reduce_sum", centred)?, scale, 3)
}
