//! The gradients of ops on arrays: formulas for elementwise ops, matmuls for matmuls, and otherwise the op's own rule.

use std::sync::Arc;

use ndgraph_kernels::expr::Formula;
use ndgraph_ops::{
    Args,
    gradient::node,
    record::{ArrayType, Call},
};
use ndgraph_runtime::Device;
use ndgraph_shape::Result;

use super::{Reverse, Upstream};
use crate::ir::{Instruction, Value};

impl Reverse<'_> {
    /// Contributes to the inputs at the positions `wrt`.
    pub(super) fn through_array_op(
        &mut self,
        instruction: &Instruction,
        wrt: &[usize],
        upstream: Upstream<'_>,
    ) -> Result<()> {
        let is_matrix =
            |position| instruction.input(position).and_then(|value| self.ir.fact(value).rank()) >= Some(2);
        let is_matmul = (instruction.calls(&self.records.matmul)
            && !instruction.arg::<bool>("transpose_result")?
            || instruction.calls(&self.records.xw_plus_b))
            && is_matrix(0)
            && is_matrix(1);
        match (upstream, self.formula(instruction)?) {
            (&[Some(upstream)], Some(formula)) => self.through_formula(instruction, &formula, wrt, upstream),
            (&[Some(upstream)], None) if is_matmul => self.through_matmul(instruction, wrt, upstream),
            _ => self.through_rule(instruction, wrt, upstream),
        }
    }

    fn formula(&self, instruction: &Instruction) -> Result<Option<Formula>> {
        let scalar = |value: Value| Some(ArrayType::new(self.ir.fact(value).dtype()?, []));
        let types =
            instruction.inputs.iter().map(|input| input.map_or(Some(None), |value| scalar(value).map(Some)));
        let Some(types) = types.collect::<Option<Vec<_>>>() else { return Ok(None) };
        node::formula(&Call::new(instruction.op.bind(&instruction.args), Device::Cpu, &types, &[]))
    }

    fn through_formula(
        &mut self,
        instruction: &Instruction,
        formula: &Formula,
        wrt: &[usize],
        upstream: Value,
    ) -> Result<()> {
        let operands: Vec<_> = instruction.inputs.iter().flatten().copied().chain([upstream]).collect();
        for &position in wrt {
            let at = instruction.inputs[..position].iter().flatten().count();
            let (input, output) = (self.ir.fact(operands[at]), self.ir.fact(instruction.outputs[0]));
            let (Some(dtype), is_whole) = (input.dtype(), operands.len() == 2 || input.has_shape_of(output))
            else {
                continue;
            };
            // The terms of a sum are not rounded to a half.
            let term_dtype = if is_whole { dtype } else { dtype.accumulator() };
            let Some((gradient, reads)) = formula.gradient(at, &[0], term_dtype)? else { continue };
            let mut term = upstream;
            if !gradient.is_copy() {
                let inputs: Vec<_> = reads.iter().map(|&read| operands[read]).collect();
                term = self.call_with("formula", &inputs, Args::new().with("text", gradient.to_text()?))?;
            }
            if !is_whole || self.ir.fact(term).dtype() != Some(dtype) {
                term = self.call("unbroadcast", &[term, operands[at]])?;
            }
            self.contribute(operands[at], term)?;
        }
        Ok(())
    }

    /// For `x @ y`, where each has two axes or more.
    fn through_matmul(&mut self, instruction: &Instruction, wrt: &[usize], upstream: Value) -> Result<()> {
        let (is_swapped, alpha) = match instruction.calls(&self.records.matmul) {
            true => (
                [instruction.arg("transpose_x")?, instruction.arg("transpose_y")?],
                instruction.arg("alpha")?,
            ),
            false => ([false, instruction.arg("transpose_w")?], 1.0),
        };
        let inputs: Vec<_> = instruction.inputs.iter().flatten().copied().collect();
        for &position in wrt {
            let mut term = match position {
                0 => self.matmul([upstream, inputs[1]], [false, !is_swapped[1], is_swapped[0]], alpha)?,
                // With one matrix for all batches, their rows are one long sum.
                1 if self.ir.fact(inputs[1]).rank() == Some(2) => {
                    let x = if is_swapped[0] { self.transposed(inputs[0])? } else { inputs[0] };
                    let factors = [self.as_rows(x)?, self.as_rows(upstream)?];
                    // The gradient of a transposed weight is laid out as that weight is, for the sake of its update.
                    let is_turned =
                        self.ir.producer(inputs[1]).is_some_and(|view| view.calls(&self.records.permute));
                    let product = self.matmul(factors, [true, false, is_swapped[1] != is_turned], alpha)?;
                    if is_turned { self.transposed(product)? } else { product }
                }
                1 => self.matmul([inputs[0], upstream], [!is_swapped[0], false, is_swapped[1]], alpha)?,
                _ => upstream,
            };
            if !self.ir.fact(term).has_shape_of(self.ir.fact(inputs[position]))
                && !self.is_unbatched(position, &inputs)
            {
                term = self.call("unbroadcast", &[term, inputs[position]])?;
            }
            self.contribute(inputs[position], term)?;
        }
        Ok(())
    }

    /// Whether the factor at `position` is not repeated over the other's batches.
    fn is_unbatched(&self, position: usize, inputs: &[Value]) -> bool {
        position < 2 && self.ir.fact(inputs[1]).rank() == Some(2)
    }

    /// The product of two factors, of which `is_swapped` says whether each and then the result is transposed. It is
    /// written in the forms that take an epilogue, so that a sum of gradients costs no pass of its own.
    fn matmul(&mut self, [mut a, mut b]: [Value; 2], mut is_swapped: [bool; 3], alpha: f64) -> Result<Value> {
        if is_swapped[2] {
            (a, b, is_swapped) = (b, a, [!is_swapped[1], !is_swapped[0], false]);
        }
        let mut args = Args::new();
        if is_swapped[0] && self.ir.fact(a).rank().is_some() {
            a = self.transposed(a)?;
        } else if is_swapped[0] {
            args = args.with("transpose_x", true);
        }
        args = if is_swapped[1] { args.with("transpose_y", true) } else { args };
        self.call_with("matmul", &[a, b], if alpha == 1.0 { args } else { args.with("alpha", alpha) })
    }

    /// For a value whose rank is known.
    fn transposed(&mut self, value: Value) -> Result<Value> {
        let rank = self.ir.fact(value).rank().unwrap_or(2);
        let axes: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        self.call_with("permute", &[value], Args::new().with("permutation", axes))
    }

    fn as_rows(&mut self, value: Value) -> Result<Value> {
        let is_matrix = self.ir.fact(value).rank() == Some(2);
        if is_matrix {
            Ok(value)
        } else {
            self.call_with("flatten_2d", &[value], Args::new().with("axis", -1))
        }
    }

    /// Adds a call of `NAME.gradient`, which is a composite.
    fn through_rule(
        &mut self,
        instruction: &Instruction,
        wrt: &[usize],
        upstream: Upstream<'_>,
    ) -> Result<()> {
        let forward = &instruction.op;
        if !self.gradient_ops.contains_key(forward.name()) {
            let op = self.ir.registry.get(&format!("{}{}", forward.name(), node::SUFFIX))?;
            self.gradient_ops.insert(forward.name().into(), op);
        }
        let op = Arc::clone(&self.gradient_ops[forward.name()]);
        let mut inputs = instruction.inputs.to_vec();
        inputs.resize(node::input_count(forward, inputs.len()), None);
        // If no gradient reads a convolution's result, a ReLU after it can become its epilogue.
        if instruction.calls(&self.records.relu) {
            inputs[0] = Some(instruction.outputs[0]);
        }
        let reads_outputs = node::reads_outputs(forward) && !self.records.is_convolution(forward);
        inputs.extend(instruction.outputs.iter().map(|&value| reads_outputs.then_some(value)));
        inputs.extend(upstream);
        let args = node::args(forward, &instruction.args, wrt, instruction.outputs.len());

        let types: Vec<_> = inputs.iter().map(|&value| self.ir.fact(value?).array_type()).collect();
        let known = inputs.iter().zip(&types).map(|(value, known)| match value {
            Some(value) => Some(Some((known.as_ref()?, self.ir.fact(*value).values()))),
            None => Some(None),
        });
        ndgraph_ops::matrix::rehearse(
            &self.ir.registry,
            [forward, &op],
            &args,
            known.collect::<Option<Vec<_>>>().as_deref(),
        )
        .map_err(|error| match forward.extension::<node::GradientOf>() {
            Some(first) => error.context(format_args!("op `{}` has no second derivative", first.0.name())),
            None => error,
        })?;

        let terms = self.ir.add(Instruction::new(&self.origin, op, &inputs, args), wrt.len())?;
        let mut pairs = wrt.iter().filter_map(|&position| instruction.input(position)).zip(terms);
        pairs.try_for_each(|(input, term)| self.contribute(input, term))
    }
}
