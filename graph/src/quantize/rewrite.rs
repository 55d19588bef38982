//! The quantised graph. Every value keeps its name.
//!
//! int8 takes ONNX's QDQ form: a layer stays as it is, and reads values that have been quantised and dequantised.
//! Compiling makes integer kernels of those groups.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Scheme,
    layers::{Kind, Layer, canonical},
    weights::{Rounded, scales},
};
use crate::{
    definition::{Graph, Node},
    validate::Validated,
};

pub(super) struct Rewriter<'a> {
    graph: &'a Graph,
    validated: &'a Validated<'a>,
    scheme: Scheme,
    /// By first output, without aliases.
    nodes: FxHashMap<&'a str, Node>,
    /// How often nodes and the graph's outputs read each value.
    reads: FxHashMap<&'a str, usize>,
    /// For the static scheme: the least and the most of each of [`rounded_values`](Self::rounded_values).
    pub ranges: FxHashMap<String, [f32; 2]>,
}

fn input(node: &Node, position: usize) -> &str {
    node.inputs.get(position).and_then(Option::as_deref).unwrap_or_default()
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(graph: &'a Graph, validated: &'a Validated<'a>, scheme: Scheme) -> Self {
        let (ir, mut reads) = (&validated.linker.ir, FxHashMap::default());
        let calls = validated.nodes().zip(&ir.region.instructions);
        let nodes = calls
            .filter_map(|(node, &id)| Some((node.outputs.first()?.as_str(), canonical(ir, node, &ir[id]))));
        validated
            .reads()
            .flatten()
            .chain(graph.results().0)
            .for_each(|name| *reads.entry(name).or_default() += 1);
        Self { graph, validated, scheme, nodes: nodes.collect(), reads, ranges: FxHashMap::default() }
    }

    fn dtype(&self, name: &str) -> Option<DType> {
        self.validated.linker.dtype(name).ok()?
    }

    /// The inputs that are rounded, each as a node and a position. The static scheme also rounds both terms of a sum with a
    /// convolution's result, so that a residual network passes on only bytes.
    fn rounded_inputs<'l>(&'l self, layers: &'l [Layer]) -> Vec<(&'l Node, usize)> {
        let products = layers.iter().filter(|layer| layer.kind != Kind::Table && self.scheme != Scheme::Int4);
        let convolutions = layers.iter().filter(|layer| layer.kind == Kind::Convolution);
        let convolved = FxHashSet::from_iter(convolutions.map(|layer| layer.node.outputs[0].as_str()));
        let is_residual = |node: &&Node| {
            let terms = [0, 1].map(|position| input(node, position));
            let is_activation =
                |term| self.nodes.contains_key(term) && self.dtype(term) == self.dtype(&node.outputs[0]);
            let ranks = terms.map(|term| Some(self.validated.value_type(term)?.shape.len()));
            self.scheme == Scheme::Int8Static
                && node.op == "add"
                && terms.iter().any(|term| convolved.contains(term))
                && terms.into_iter().all(is_activation)
                && ranks[0] == ranks[1]
        };
        let in_order =
            self.validated.nodes().filter_map(|node| self.nodes.get(node.outputs.first()?.as_str()));
        let sums = in_order.filter(is_residual).flat_map(|sum| [(sum, 0), (sum, 1)]);
        products.map(|layer| (&layer.node, 0)).chain(sums).collect()
    }

    /// The activations whose ranges the static scheme needs.
    pub(super) fn rounded_values(&self, layers: &[Layer]) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.rounded_inputs(layers).into_iter().map(|(node, at)| input(node, at).into()));
        names.sort();
        names.dedup();
        names
    }

    /// The graph with just these layers quantised.
    pub(super) fn rewrite(&self, layers: &[Layer]) -> Result<Graph> {
        let inputs = self.rounded_inputs(layers);
        let mut edit = Edit {
            rewriter: self,
            graph: self.graph.clone(),
            changed: FxHashMap::default(),
            made: FxHashSet::default(),
            rounded_reads: FxHashMap::default(),
        };
        inputs.iter().for_each(|&(node, at)| *edit.rounded_reads.entry(input(node, at)).or_default() += 1);
        for &(node, position) in &inputs {
            let name = input(node, position);
            let rounded = edit.activation(name, self.dtype(name).unwrap_or(DType::Float32))?;
            edit.rewire(node, position, rounded);
        }
        layers.iter().try_for_each(|layer| edit.weights(layer))?;
        edit.finish()
    }
}

struct Edit<'a> {
    rewriter: &'a Rewriter<'a>,
    graph: Graph,
    /// By first output: what takes the place of a node.
    changed: FxHashMap<String, Node>,
    /// The values that have been added. Their names say what they hold, so layers that share one find it here.
    made: FxHashSet<String>,
    /// How many of the reads of each activation are of its rounded form.
    rounded_reads: FxHashMap<&'a str, usize>,
}

impl Edit<'_> {
    fn name(&self, source: &str, role: &str) -> String {
        let mut name = format!("{source}%{role}");
        while self.rewriter.validated.linker.contains(&name) {
            name.push('\'');
        }
        name
    }

    fn constant(&mut self, source: &str, role: &str, array: &NDArray) -> String {
        let name = self.name(source, role);
        if self.made.insert(name.clone()) {
            self.graph.constants.push((name.clone(), array.clone()));
        }
        name
    }

    /// Adds `node`, with an output for each of `roles`.
    fn add<const N: usize>(&mut self, source: &str, roles: [&str; N], node: Node) -> [String; N] {
        let outputs = roles.map(|role| self.name(source, role));
        if self.made.insert(outputs[0].clone()) {
            self.graph.nodes.push(Node { outputs: outputs.to_vec(), ..node });
        }
        outputs
    }

    fn cast(&mut self, name: &str, dtype: DType) -> String {
        let [cast] = self.add(name, [dtype.name()], Node::new("cast", &[name], &[]).arg("dtype", dtype));
        cast
    }

    fn rewire(&mut self, node: &Node, position: usize, name: String) {
        self.changed.entry(node.outputs[0].clone()).or_insert_with(|| node.clone()).inputs[position] =
            Some(name);
    }

    fn replace(&mut self, old: &Node, new: Node) {
        self.changed.insert(
            old.outputs[0].clone(),
            Node { name: old.name.clone(), outputs: old.outputs.clone(), ..new },
        );
    }

    /// The value `name`, rounded to uint8 and back.
    fn activation(&mut self, name: &str, dtype: DType) -> Result<String> {
        let Some(&[least, most]) = self.rewriter.ranges.get(name) else {
            let is_half = dtype != DType::Float32;
            let wide = if is_half { self.cast(name, DType::Float32) } else { name.into() };
            let rounding = Node::new("dynamic_quantize_linear", &[&wide], &[]);
            let [codes, scale, zero] = self.add(name, ["codes", "scale", "zero_point"], rounding);
            let scale = if is_half { self.cast(&scale, dtype) } else { scale };
            let [rounded] =
                self.add(name, ["rounded"], Node::new("dequantize_linear", &[&codes, &scale, &zero], &[]));
            return Ok(rounded);
        };
        let (scale, steps) = scales(vec![most / 255.0 - least / 255.0], &[], dtype)?;
        let zero = (-least / steps[0]).round_ties_even() as u8;
        let (scale, zero_point) = (
            self.constant(name, "scale", &scale),
            self.constant(name, "zero_point", &NDArray::scalar(zero)?),
        );
        let is_always_rounded = self.rounded_reads.get(name) == self.rewriter.reads.get(name);
        Ok(self.round_trip(name, [&scale, &zero_point], zero == 0, is_always_rounded))
    }

    /// Rounds `name`, and where that changes nothing, what it is computed from. A layer's kernel can then give the bytes.
    fn round_trip(
        &mut self,
        name: &str,
        [scale, zero]: [&str; 2],
        starts_at_zero: bool,
        is_always_rounded: bool,
    ) -> String {
        let (rewriter, mut source) = (self.rewriter, name);
        match rewriter.nodes.get(name) {
            Some(relu) if relu.op == "relu" && starts_at_zero && relu.args.get("cutoff").is_none() => {
                source = input(relu, 0)
            }
            Some(pool)
                if pool.op == "maxpool2d"
                    && is_always_rounded
                    && rewriter.reads.get(input(pool, 0)) == Some(&1) =>
            {
                let rounded = self.round_trip(input(pool, 0), [scale, zero], starts_at_zero, false);
                self.rewire(pool, 0, rounded);
            }
            _ => {}
        }
        let [codes] = self.add(name, ["codes"], Node::new("quantize_linear", &[source, scale, zero], &[]));
        let [rounded] =
            self.add(name, ["rounded"], Node::new("dequantize_linear", &[&codes, scale, zero], &[]));
        rounded
    }

    fn weights(&mut self, Layer { node, kind, weights, len, .. }: &Layer) -> Result<()> {
        let (Rounded { codes, scales, zero_points }, dtype) = (weights, weights.scales.dtype());
        // One array may be quantised in several forms.
        let (form, axis) = match kind {
            Kind::Matmul { is_transposed: false } => ("columns", 1),
            Kind::Table => ("table", 0),
            _ => ("rows", 0),
        };
        let source = &format!("{}%{form}", input(node, kind.weights_position()));
        let codes = self.constant(source, "codes", codes);
        if *kind == Kind::Table {
            let scales = self.constant(source, "scales", &scales.reshape(&[scales.len(), 1])?);
            let [rows, scales] = [(codes, "row_codes"), (scales, "row_scales")].map(|(table, role)| {
                let lookup = Node::new("gather", &[&table, input(node, 1)], &[]);
                let [rows] = self.add(&node.outputs[0], [role], Node { args: node.args.clone(), ..lookup });
                rows
            });
            let numbers = self.cast(&rows, dtype);
            self.replace(node, Node::new("multiply", &[&numbers, &scales], &[]));
            return Ok(());
        }
        let (scales, zeros) =
            (self.constant(source, "scales", scales), self.constant(source, "zero_points", zero_points));
        if self.rewriter.scheme != Scheme::Int4 {
            let expansion = Node::new("dequantize_linear", &[&codes, &scales, &zeros], &[]).arg("axis", axis);
            let [rounded] = self.add(source, ["rounded"], expansion);
            self.rewire(node, 1, rounded);
            return Ok(());
        }
        let depth = len / weights.codes.shape()[0];
        self.graph.onnx_source.iter_mut().for_each(|file| _ = file.depths.insert(codes.clone(), depth));
        let mut last = Node::new("matmul_nbits", &[input(node, 0), &codes, &scales, &zeros], &[]);
        if let Some(Some(bias)) = node.inputs.get(2) {
            let [product] = self.add(&node.outputs[0], ["product"], last);
            last = Node::new("add", &[&product, bias], &[]);
        }
        self.replace(node, last);
        Ok(())
    }

    /// The graph, less what nothing reads any more.
    fn finish(self) -> Result<Graph> {
        let Self { mut graph, mut changed, .. } = self;
        graph.onnx_source.iter_mut().for_each(|source| source.quantized.extend(changed.keys().cloned()));
        for node in &mut graph.nodes {
            if let Some(new) = node.outputs.first().and_then(|name| changed.remove(name)) {
                *node = new;
            }
        }
        let mut whole = graph.clone();
        whole.outputs = graph.results().0.into_iter().map(String::from).collect();
        let validated = whole.validate()?;
        let needed = validated.needed().1;
        let was_read = |name: &str| self.rewriter.reads.contains_key(name);
        graph.nodes.retain(|node| node.outputs.iter().any(|name| needed.contains(name.as_str())));
        graph.inputs.retain(|input| {
            input.default.is_none() || needed.contains(input.name.as_str()) || !was_read(&input.name)
        });
        let defaults = FxHashSet::from_iter(graph.inputs.iter().filter_map(|input| input.default.as_ref()));
        graph.constants.retain(|(name, _)| needed.contains(name.as_str()) || defaults.contains(name));
        Ok(graph)
    }
}
