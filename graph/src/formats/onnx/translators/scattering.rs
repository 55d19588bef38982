//! Ops that write at indices.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Hardmax", hardmax),
    ("OneHot", one_hot),
    ("Scatter", |node| elements(node, node.op("scatter_elements", &node.all_inputs()?))),
    ("ScatterElements", |node| elements(node, reducing(node, "scatter_elements")?)),
    ("ScatterND", |node| reducing(node, "scatter_nd_update")?.add()),
    ("TensorScatter", tensor_scatter),
];

fn reducing<'a>(node: &Site<'a>, op: &'static str) -> Result<PendingCall<'a>> {
    let reduction = node.attribute_or("reduction", "none")?;
    Ok(node.op(op, &node.all_inputs()?).optional_arg("reduction", (reduction != "none").then_some(reduction)))
}

fn elements(node: &Site<'_>, call: PendingCall<'_>) -> Result<Value> {
    call.arg("axis", node.attribute_or("axis", 0i64)?).add()
}

fn extent(node: &Site<'_>, x: Value, axis: i64) -> Result<Value> {
    node.op("size_at", &[x]).arg("axis", axis).add()
}

fn reshaped(node: &Site<'_>, x: Value, shape: Vec<i64>) -> Result<Value> {
    node.op("reshape", &[x]).arg("shape", shape).add()
}

fn tensor_scatter(node: &Site<'_>) -> Result<Value> {
    let (cache, update) = (node.input(0)?, node.input(1)?);
    let axis = normalize_axis(node.attribute_or("axis", -2i64)?, node.rank(cache)?)?;
    ensure!(axis > 0, Format, "`axis` cannot be that of the batch");
    let mut places = node.call("range", &[extent(node, update, axis as i64)?])?;
    if let Some(starts) = node.optional_input(2) {
        let by_batch = reshaped(node, starts, [vec![-1], vec![1; axis]].concat())?;
        places = node.call("add", &[by_batch, places])?;
    }
    match node.attribute_or("mode", "linear")? {
        "linear" => {}
        "circular" => places = node.call("floormod", &[places, extent(node, cache, axis as i64)?])?,
        other => bail!(Unsupported, "mode \"{other}\" is not supported"),
    }
    let leading = node.op("shape_of", &[update]).arg("end", axis + 1).add()?;
    let tuples =
        node.op("expand_dims", &[node.call("broadcast_to", &[places, leading])?]).arg("axis", -1).add()?;
    node.op("scatter_nd_update", &[cache, tuples, update]).arg("batch_dims", axis).add()
}

fn one_hot(node: &Site<'_>) -> Result<Value> {
    let mut indices = node.cast(node.input(0)?, DType::Int64)?;
    let depth = reshaped(node, node.cast(node.input(1)?, DType::Int64)?, Vec::new())?;
    if node.opset >= 11 {
        let is_negative = node.call("less", &[indices, node.scalar_like(indices, 0)?])?;
        indices = node.call("select", &[is_negative, node.call("add", &[indices, depth])?, indices])?;
    }
    let values = reshaped(node, node.input(2)?, vec![2])?;
    let [off, on] = [0, 1].map(|at| node.op("gather", &[values]).arg("indices", at).add());
    let call = node.op("onehot", &[indices, depth, on?, off?]).arg("dtype", node.dtype(values));
    call.arg("axis", node.attribute_or("axis", -1i64)?).add()
}

fn hardmax(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let mark = |x: Value, axis: i64| {
        let mut candidates = x;
        if super::heads::known_extent(node, x, axis).is_none_or(|extent| extent == 0) {
            // One more element that never wins, so that an empty axis has a largest too.
            let least = node.op("reduce_min", &[x]).arg("axes", [axis]).arg("keep_dims", true);
            candidates =
                node.op("concat", &[x, least.arg("allow_empty", true).add()?]).arg("axis", axis).add()?;
        }
        let largest = node.op("argmax", &[candidates]).arg("axes", [axis]).add()?;
        node.op("onehot", &[largest, extent(node, x, axis)?])
            .arg("axis", axis)
            .arg("dtype", node.dtype(x))
            .add()
    };
    if node.opset >= 13 {
        return mark(x, node.attribute_or("axis", -1)?);
    }
    // Before opset 13, all the axes from `axis` on compete together.
    let rows = node.op("flatten_2d", &[x]).arg("axis", node.attribute_or("axis", 1i64)?).add()?;
    node.call("reshapeas", &[mark(rows, 1)?, x])
}
