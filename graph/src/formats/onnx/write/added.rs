//! Nodes that were added to a loaded graph, such as a new head, as ONNX's own ops in the file's opset.

use std::f64::consts::FRAC_1_SQRT_2;

use ndgraph_ops::{FromArg, record::BoundArgs};
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result, bail, ensure, error, normalize_axis};
use rustc_hash::FxHashMap;

use super::type_code;
use crate::{
    definition::Node,
    formats::onnx::proto::{AttributeProto, NodeProto},
    validate::Validated,
};

pub(super) const MICROSOFT: &str = "com.microsoft";

/// The ops that are one of ONNX's, once their inputs have the result's dtype.
const ELEMENTWISE: &[(&str, &str)] = &[
    ("abs", "Abs"),
    ("add", "Add"),
    ("cos", "Cos"),
    ("divide", "Div"),
    ("erf", "Erf"),
    ("exp", "Exp"),
    ("identity", "Identity"),
    ("log", "Log"),
    ("maximum", "Max"),
    ("minimum", "Min"),
    ("multiply", "Mul"),
    ("neg", "Neg"),
    ("pow", "Pow"),
    ("reciprocal", "Reciprocal"),
    ("relu", "Relu"),
    ("sigmoid", "Sigmoid"),
    ("sin", "Sin"),
    ("softplus", "Softplus"),
    ("sqrt", "Sqrt"),
    ("stop_gradient", "Identity"),
    ("subtract", "Sub"),
    ("tanh", "Tanh"),
];
const COMPARISONS: &[(&str, &str)] = &[("equals", "Equal"), ("greater", "Greater"), ("less", "Less")];
const REDUCTIONS: &[(&str, &str)] = &[
    ("reduce_max", "ReduceMax"),
    ("reduce_mean", "ReduceMean"),
    ("reduce_min", "ReduceMin"),
    ("reduce_norm2", "ReduceL2"),
    ("reduce_sum", "ReduceSum"),
];

/// The first opset in which `op` broadcasts and takes the dtypes that it is given here.
fn first_opset(op: &str) -> i64 {
    match op {
        "Max" | "Min" => 8,
        "Erf" | "Greater" | "Less" | "Where" => 9,
        "DynamicQuantizeLinear" | "Equal" => 11,
        _ => 7,
    }
}

// The values of `AttributeProto.type`.
const INT: i32 = 2;
const INTS: i32 = 7;

fn int(name: &str, i: i64) -> AttributeProto {
    AttributeProto { name: name.into(), i, kind: INT, ..Default::default() }
}

fn ints(name: &str, ints: Vec<i64>) -> AttributeProto {
    AttributeProto { name: name.into(), ints, kind: INTS, ..Default::default() }
}

pub(super) struct Added<'a> {
    validated: &'a Validated<'a>,
    opset: i64,
    /// For the codes of some weights in blocks, the length of their columns.
    depths: &'a FxHashMap<String, usize>,
    pub(super) nodes: Vec<NodeProto>,
    pub(super) constants: Vec<(String, NDArray)>,
}

impl<'a> Added<'a> {
    pub(super) fn new(
        validated: &'a Validated<'a>,
        opset: i64,
        depths: &'a FxHashMap<String, usize>,
    ) -> Self {
        Self { validated, opset, depths, nodes: Vec::new(), constants: Vec::new() }
    }

    /// An input or an arg that the translation passes over is refused.
    pub(super) fn add(&mut self, node: &Node) -> Result<()> {
        let resolved = self.validated.linker.ir.registry.resolve(&node.op)?;
        let (mut inputs, output) = (node.inputs.clone(), &node.outputs[0]);
        resolved.reorder(&mut inputs);
        let (dtype, args) = (self.dtype(output)?, resolved.op.bind(&node.args));
        let mut site = AddedNode { added: self, output, dtype, inputs, args, read_args: Vec::new() };
        site.translate(resolved.op.name())?;
        if let Some(name) = site.inputs.iter().flatten().next() {
            bail!(Unsupported, "its input `{name}` cannot be written as ONNX; give it as an arg");
        }
        if let Some((name, _)) =
            node.args.iter().find(|(name, _)| site.read_args.iter().all(|read| read != name))
        {
            bail!(Unsupported, "its arg `{name}` cannot be written as ONNX");
        }
        self.nodes.last_mut().into_iter().for_each(|last| last.output = node.outputs.clone());
        Ok(())
    }

    fn dtype(&self, name: &str) -> Result<DType> {
        self.validated
            .linker
            .dtype(name)?
            .ok_or_else(|| error!(Unsupported, "the dtype of `{name}` is not known"))
    }
}

/// One node while it is translated. The last op that is emitted gives its output.
struct AddedNode<'s, 'a> {
    added: &'s mut Added<'a>,
    output: &'s str,
    /// That of the output.
    dtype: DType,
    /// Those that have not been read.
    inputs: Vec<Option<String>>,
    args: BoundArgs<'s>,
    read_args: Vec<&'static str>,
}

impl<'s> AddedNode<'s, '_> {
    fn arg<T: FromArg<'s>>(&mut self, name: &'static str) -> Result<T> {
        self.read_args.push(name);
        self.args.get(name)
    }

    fn name_of(&self, position: usize) -> Result<&String> {
        let name = self.inputs.get(position).and_then(Option::as_ref);
        name.ok_or_else(|| error!(Unsupported, "ONNX needs its input {position}"))
    }

    fn rank_of(&self, name: &str) -> Result<usize> {
        let shape = self.added.validated.linker.shape(name)?;
        shape.map(|shape| shape.len()).ok_or_else(|| error!(Unsupported, "the rank of `{name}` is not known"))
    }

    fn rank(&self, position: usize) -> Result<usize> {
        self.rank_of(self.name_of(position)?)
    }

    /// The input at `position` as `dtype`, since ONNX promotes nothing.
    fn input_as(&mut self, position: usize, dtype: DType) -> Result<String> {
        let name = self.name_of(position)?.clone();
        self.inputs[position] = None;
        if self.added.dtype(&name)? == dtype {
            return Ok(name);
        }
        self.emit_with("Cast", &[&name], vec![int("to", type_code(dtype).into())])
    }

    fn input(&mut self, position: usize) -> Result<String> {
        self.input_as(position, self.dtype)
    }

    fn all_inputs(&mut self) -> Result<Vec<String>> {
        (0..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    fn fresh_name(&self) -> String {
        format!("{}%{}", self.output, self.added.nodes.len() + self.added.constants.len())
    }

    fn emit_with(&mut self, op: &str, inputs: &[&String], attribute: Vec<AttributeProto>) -> Result<String> {
        let (opset, first, output) = (self.added.opset, first_opset(op), self.fresh_name());
        ensure!(
            opset >= first,
            Unsupported,
            "it needs opset {first} for {op}, but the ONNX file has {opset}"
        );
        let input = inputs.iter().map(|&name| name.clone()).collect();
        let node = NodeProto {
            op_type: op.into(),
            input,
            output: vec![output.clone()],
            attribute,
            ..Default::default()
        };
        self.added.nodes.push(node);
        Ok(output)
    }

    fn emit(&mut self, op: &str, inputs: &[&String]) -> Result<String> {
        self.emit_with(op, inputs, Vec::new())
    }

    fn constant(&mut self, array: NDArray) -> String {
        let name = self.fresh_name();
        self.added.constants.push((name.clone(), array));
        name
    }

    /// Emits `op` of `x` and a number.
    fn with_number(&mut self, op: &str, x: &String, number: f64) -> Result<String> {
        let number = self.constant(NDArray::from_scalars(self.dtype, &[], [Scalar::Float(number)])?);
        self.emit(op, &[x, &number])
    }

    /// Emits an op whose axes were an attribute until they became an input.
    fn with_axes(
        &mut self,
        op: &str,
        x: &String,
        axes: Vec<i64>,
        mut others: Vec<AttributeProto>,
    ) -> Result<String> {
        if self.added.opset < if op.starts_with("Reduce") && op != "ReduceSum" { 18 } else { 13 } {
            others.push(ints("axes", axes));
            return self.emit_with(op, &[x], others);
        }
        let axes = self.constant(NDArray::from_slice(&axes, &[axes.len()])?);
        self.emit_with(op, &[x, &axes], others)
    }

    /// The arg `name`, counted from the first of `rank` axes, as old opsets need it.
    fn axes(&mut self, name: &'static str, rank: usize) -> Result<Option<Vec<i64>>> {
        let axes = self.arg::<Option<Vec<i64>>>(name)?.filter(|axes| !axes.is_empty());
        axes.map(|axes| axes.into_iter().map(|axis| Ok(normalize_axis(axis, rank)? as i64)).collect())
            .transpose()
    }

    fn required_axes(&mut self, name: &'static str, rank: usize) -> Result<Vec<i64>> {
        self.axes(name, rank)?.ok_or_else(|| error!(Unsupported, "ONNX needs its arg `{name}`"))
    }

    /// The input at `position`, with its last two axes swapped if the arg `flag` says so.
    fn factor(&mut self, position: usize, flag: &'static str) -> Result<String> {
        let rank = if self.arg(flag)? { self.rank(position)? as i64 } else { 0 };
        let x = self.input(position)?;
        if rank < 2 {
            return Ok(x);
        }
        self.emit_with(
            "Transpose",
            &[&x],
            vec![ints("perm", (0..rank - 2).chain([rank - 1, rank - 2]).collect())],
        )
    }

    fn translate(&mut self, op: &str) -> Result<String> {
        let find =
            |table: &[(&str, &'static str)]| table.iter().find(|entry| entry.0 == op).map(|entry| entry.1);
        if let Some(op) = find(ELEMENTWISE) {
            let inputs = self.all_inputs()?;
            return self.emit(op, &Vec::from_iter(&inputs));
        }
        if let Some(op) = find(COMPARISONS) {
            let dtype = self.added.dtype(self.name_of(0)?)?.promote(self.added.dtype(self.name_of(1)?)?)?;
            let (a, b) = (self.input_as(0, dtype)?, self.input_as(1, dtype)?);
            return self.emit(op, &[&a, &b]);
        }
        if let Some(op) = find(REDUCTIONS) {
            let (rank, keep_dims) =
                (self.rank(0)?, vec![int("keepdims", self.arg::<bool>("keep_dims")?.into())]);
            return match (self.axes("axes", rank)?, self.input(0)?) {
                (Some(axes), x) => self.with_axes(op, &x, axes, keep_dims),
                (None, x) => self.emit_with(op, &[&x], keep_dims),
            };
        }
        if let Some(output) = self.quantization(op)? {
            return Ok(output);
        }
        self.layer(op)?.map_or_else(|| self.rearrangement(op), Ok)
    }

    /// `None` if `op` is not one of these.
    fn layer(&mut self, op: &str) -> Result<Option<String>> {
        match op {
            "matmul" => {
                let (x, y) = (self.factor(0, "transpose_x")?, self.factor(1, "transpose_y")?);
                self.emit("MatMul", &[&x, &y])
            }
            "xw_plus_b" => {
                let (x, w, b) = (self.input(0)?, self.factor(1, "transpose_w")?, self.input(2)?);
                let product = self.emit("MatMul", &[&x, &w])?;
                self.emit("Add", &[&product, &b])
            }
            "dropout" => {
                ensure!(
                    !self.arg::<bool>("training")?,
                    Unsupported,
                    "only evaluation mode can be written as ONNX"
                );
                let x = self.input(0)?;
                self.inputs.clear();
                self.read_args.extend(["keep_probability", "noise_shape", "seed"]);
                self.emit("Identity", &[&x])
            }
            "softmax" | "log_softmax" => {
                let rank = self.rank(0)?;
                let (axis, x) = (self.required_axes("axis", rank)?[0], self.input(0)?);
                let has_meaning = self.added.opset >= 13 || axis + 1 == rank as i64;
                ensure!(has_meaning, Unsupported, "before opset 13, ONNX has it only along the last axis");
                self.emit_with(
                    if op == "softmax" { "Softmax" } else { "LogSoftmax" },
                    &[&x],
                    vec![int("axis", axis)],
                )
            }
            "square" | "swish" => {
                let x = self.input(0)?;
                let gate = if op == "swish" { self.emit("Sigmoid", &[&x])? } else { x.clone() };
                self.emit("Mul", &[&x, &gate])
            }
            "gelu" if self.arg::<&str>("approximate")? == "none" => {
                let x = self.input(0)?;
                let scaled = self.with_number("Mul", &x, FRAC_1_SQRT_2)?;
                let odd = self.emit("Erf", &[&scaled])?;
                let (gate, half) = (self.with_number("Add", &odd, 1.0)?, self.with_number("Mul", &x, 0.5)?);
                self.emit("Mul", &[&half, &gate])
            }
            "clip_by_value" => {
                let (x, min, max) = (self.input(0)?, self.arg("min")?, self.arg("max")?);
                let raised = self.with_number("Max", &x, min)?;
                self.with_number("Min", &raised, max)
            }
            "layer_norm" => self.layer_norm(),
            "select" => {
                let (condition, x, y) = (self.input_as(0, DType::Bool)?, self.input(1)?, self.input(2)?);
                self.emit("Where", &[&condition, &x, &y])
            }
            "argmax" => {
                let (rank, dtype) = (self.rank(0)?, self.added.dtype(self.name_of(0)?)?);
                let [axis] = self.required_axes("axes", rank)?[..] else {
                    bail!(Unsupported, "ONNX has it for one axis")
                };
                let (x, keep_dims) = (self.input_as(0, dtype)?, self.arg::<bool>("keep_dims")?);
                self.emit_with("ArgMax", &[&x], vec![int("axis", axis), int("keepdims", keep_dims.into())])
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    /// `None` if `op` is not one of these. ONNX Runtime's forms stand in where the file's opset is too old.
    fn quantization(&mut self, op: &str) -> Result<Option<String>> {
        let extents = |position| {
            let own = self.added.validated.value_type(self.name_of(position)?);
            own.ok_or_else(|| error!(Unsupported, "the shape of its input {position} is not known"))?
                .shape
                .extents()
        };
        let (name, attributes, is_standard) = match op {
            "dynamic_quantize_linear" => ("DynamicQuantizeLinear", Vec::new(), true),
            "quantize_linear" | "dequantize_linear" => {
                let first_opset = match (self.added.dtype(self.name_of(1)?)?, self.rank(1)?) {
                    (DType::Float32, 0) => 10,
                    (DType::Float32, _) => 13,
                    _ => 19,
                };
                let (has_axis, axis) = (self.rank(1)? > 0, int("axis", self.arg("axis")?));
                let name = if op == "quantize_linear" { "QuantizeLinear" } else { "DequantizeLinear" };
                (name, Vec::from_iter(has_axis.then_some(axis)), self.added.opset >= first_opset)
            }
            "matmul_nbits" if self.inputs.len() <= 4 => {
                let (codes, x) = (extents(1)?, self.added.validated.value_type(self.name_of(0)?));
                let depth = x.and_then(|x| x.shape.last()?.known()).or(self
                    .added
                    .depths
                    .get(self.name_of(1)?)
                    .copied());
                let depth =
                    depth.ok_or_else(|| error!(Unsupported, "the length of its rows is not known"))?;
                let bits: usize = self.arg("bits")?;
                let sizes =
                    [("K", depth), ("N", codes[0]), ("bits", bits), ("block_size", codes[2] * 8 / bits)];
                ("MatMulNBits", sizes.map(|(name, size)| int(name, size as i64)).into(), false)
            }
            _ => return Ok(None),
        };
        let inputs = Vec::from_iter(self.inputs.drain(..).flatten());
        let output = self.emit_with(name, &Vec::from_iter(&inputs), attributes)?;
        self.added
            .nodes
            .last_mut()
            .into_iter()
            .filter(|_| !is_standard)
            .for_each(|last| last.domain = MICROSOFT.into());
        Ok(Some(output))
    }

    fn layer_norm(&mut self) -> Result<String> {
        let (rank, gain_rank) = (self.rank(0)?, self.rank(1)?);
        let axes = self.required_axes("axes", rank)?;
        ensure!(
            axes == [rank as i64 - 1] && gain_rank == 1,
            Unsupported,
            "only the last axis can be written as ONNX"
        );
        let (inputs, epsilon) = (self.all_inputs()?, self.arg("epsilon")?);
        let mean = self.with_axes("ReduceMean", &inputs[0], axes.clone(), Vec::new())?;
        let centred = self.emit("Sub", &[&inputs[0], &mean])?;
        let squares = self.emit("Mul", &[&centred, &centred])?;
        let variance = self.with_axes("ReduceMean", &squares, axes, Vec::new())?;
        let padded = self.with_number("Add", &variance, epsilon)?;
        let deviation = self.emit("Sqrt", &[&padded])?;
        let normalized = self.emit("Div", &[&centred, &deviation])?;
        let scaled = self.emit("Mul", &[&normalized, &inputs[1]])?;
        inputs.get(2).map_or(Ok(scaled.clone()), |bias| self.emit("Add", &[&scaled, bias]))
    }

    fn rearrangement(&mut self, op: &str) -> Result<String> {
        match op {
            "cast" => {
                self.read_args.push("dtype");
                let x = self.input(0)?;
                self.emit("Identity", &[&x])
            }
            "reshape" => {
                let shape = self.arg::<Option<Vec<i64>>>("shape")?;
                let copies = self.arg("zero_copies_extent")?;
                let shape = shape.filter(|shape| copies || !shape.contains(&0));
                let shape = shape
                    .ok_or_else(|| error!(Unsupported, "ONNX needs its arg `shape`, with no extent of 0"))?;
                let (x, shape) =
                    (self.input(0)?, self.constant(NDArray::from_slice(&shape, &[shape.len()])?));
                self.emit("Reshape", &[&x, &shape])
            }
            "permute" => {
                let (order, x) = (self.axes("permutation", self.rank(0)?)?, self.input(0)?);
                self.emit_with("Transpose", &[&x], Vec::from_iter(order.map(|order| ints("perm", order))))
            }
            "expand_dims" => {
                let name = if self.args.given().get("axis").is_some() { "axis" } else { "axes" };
                let (axes, x) = (self.required_axes(name, self.rank_of(self.output)?)?, self.input(0)?);
                self.with_axes("Unsqueeze", &x, axes, Vec::new())
            }
            "squeeze" => {
                let (axes, x) = (self.required_axes("axes", self.rank(0)?)?, self.input(0)?);
                self.with_axes("Squeeze", &x, axes, Vec::new())
            }
            "flatten_2d" => {
                let (axis, x) = (self.required_axes("axis", self.rank(0)?)?[0], self.input(0)?);
                self.emit_with("Flatten", &[&x], vec![int("axis", axis)])
            }
            "concat" => {
                let (axis, inputs) = (self.required_axes("axis", self.rank(0)?)?[0], self.all_inputs()?);
                self.emit_with("Concat", &Vec::from_iter(&inputs), vec![int("axis", axis)])
            }
            "gather" => {
                let axis = self.required_axes("axis", self.rank(0)?)?[0];
                let (x, indices) = (self.input(0)?, self.input_as(1, DType::Int64)?);
                self.emit_with("Gather", &[&x, &indices], vec![int("axis", axis)])
            }
            _ => bail!(Unsupported, "it cannot be written as ONNX; save the graph as .json"),
        }
    }
}
