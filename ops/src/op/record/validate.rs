//! Checking a call against its op's record, and finding its outputs' types.

use ndgraph_kernels::{expr::Formula, reduce::Reduction};
use ndgraph_shape::{DType, Dim, MAX_RANK, Result, Shape, bail, did_you_mean, ensure, error};

use super::{ArrayType, Body, Call, Op, Presence, Tie, Types};
use crate::Args;

/// What inference worked out that running needs again.
pub(crate) enum Inferred {
    Map(Formula),
    Reduce(Reduction),
    Other,
}

impl Op {
    /// Checks that the record is complete, so that a fault in it shows when it is registered.
    pub(crate) fn check_record(&self) -> Result<()> {
        let needs_shape_rule = !matches!(self.body, Body::Map(_) | Body::Reduce(_) | Body::Graph(_));
        ensure!(
            !self.kernel().is_some_and(|kernel| kernel.cpu.is_none() && kernel.cuda.is_none()),
            Value,
            "it has no body"
        );
        ensure!(!self.name.is_empty(), Name, "it has no name");
        ensure!(self.shape.is_some() || !needs_shape_rule, Value, "it has no shape rule");
        for (position, input) in self.inputs.iter().enumerate() {
            if let Tie::Same(other) | Tie::SameOrAccumulator(other) | Tie::Promotes(other) = input.tie {
                ensure!(
                    other < position,
                    Value,
                    "the dtype of input `{}` is tied to a later input",
                    input.name
                );
            }
            let is_last = position + 1 == self.inputs.len();
            ensure!(
                input.presence != Presence::Repeated || is_last,
                Value,
                "only its last input may be repeated"
            );
        }
        for param in &self.params {
            let is_call_option = ["device", "stream", "out", "workspace"].contains(&param.name.as_str());
            ensure!(!is_call_option, Name, "`{}` is a call option, so it cannot name an arg", param.name);
            param.default.iter().try_for_each(|default| param.check(default))?;
        }
        Ok(())
    }

    /// Checks the args, and which inputs are present.
    #[doc(hidden)]
    pub fn check_usage(
        &self,
        args: &Args,
        present: impl ExactSizeIterator<Item = bool> + Clone,
    ) -> Result<()> {
        for (name, value) in args.iter() {
            let Some(param) = self.params.iter().find(|param| param.name == name) else {
                let known = self.params.iter().map(|param| param.name.as_str());
                let listed = if self.params.is_empty() {
                    "none".into()
                } else {
                    known.clone().collect::<Vec<_>>().join(", ")
                };
                bail!(Name, "unknown arg `{name}` (it takes {listed}){}", did_you_mean(name, known));
            };
            param.check(value).map_err(|error| error.context(format_args!("arg `{name}`")))?;
        }
        if let Some(param) =
            self.params.iter().find(|param| param.required && args.get(&param.name).is_none())
        {
            bail!(Value, "arg `{}` is required", param.name);
        }
        let count = present.len();
        for (position, is_present) in
            present.chain(std::iter::repeat(false)).take(count.max(self.inputs.len())).enumerate()
        {
            let Some(input) = self.input_at(position) else {
                bail!(Value, "too many inputs: {count} given to {}", self.signature());
            };
            ensure!(
                is_present || matches!(input.presence, Presence::Optional | Presence::Rest),
                Value,
                "input `{}` is missing from {}",
                input.name,
                self.signature()
            );
        }
        Ok(())
    }

    pub(super) fn check_dtypes(&self, call: &Call<'_>) -> Result<()> {
        for (position, given) in call.types.iter().enumerate() {
            let (Some(input), Some(ArrayType { dtype, .. })) = (self.input_at(position), given) else {
                continue;
            };
            ensure!(
                input.dtypes.contains(*dtype) || (input.has_any_dtypes && position + 1 < call.types.len()),
                DType,
                "input `{}` must have {}, not {dtype}",
                input.name,
                input.dtypes
            );
            let is_repeat = position >= self.inputs.len()
                && input.presence == Presence::Repeated
                && !input.has_any_dtypes;
            let tie = if is_repeat { Tie::Same(self.inputs.len() - 1) } else { input.tie };
            let (Tie::Same(other) | Tie::SameOrAccumulator(other)) = tie else { continue };
            let Some(wanted) = call.optional(other).map(|other| other.dtype) else { continue };
            let alternative = Some(wanted.accumulator())
                .filter(|&wide| wide != wanted && tie == Tie::SameOrAccumulator(other));
            let or_wide = || alternative.map_or(String::new(), |wide: DType| format!(" or {wide}"));
            ensure!(
                *dtype == wanted || Some(*dtype) == alternative,
                DType,
                "input `{}` is {dtype}, but `{}` is {wanted}, so it must be {wanted}{}",
                input.name,
                call.input_name(other),
                or_wide()
            );
        }
        Ok(())
    }

    /// Checks a call and gives its outputs' types, without running it.
    #[doc(hidden)]
    pub fn infer(&self, call: &Call<'_>) -> Result<Types> {
        Ok(self.infer_for_running(call)?.0)
    }

    pub(crate) fn infer_for_running(&self, call: &Call<'_>) -> Result<(Types, Inferred)> {
        ensure!(!self.is_graph_only(), Unsupported, "the op exists only in graphs");
        self.check_usage(call.args.given, call.types.iter().map(Option::is_some))?;
        self.check_dtypes(call)?;
        match &self.body {
            Body::Map(formula) => {
                let shape =
                    call.inputs().try_fold(Shape::default(), |shape, input| shape.broadcast(&input.shape))?;
                let formula = formula(call)?;
                let dtype = formula
                    .output_dtypes()
                    .next()
                    .ok_or_else(|| error!(Value, "the formula has no output"))?;
                Ok((ArrayType { dtype, shape }.into(), Inferred::Map(formula)))
            }
            Body::Reduce(plan) => {
                let (reduction, keep_dims) = plan(call)?;
                let shape = reduced_shape(&call.input(0).shape, &reduction, keep_dims)?;
                Ok((ArrayType { dtype: reduction.output_dtype(), shape }.into(), Inferred::Reduce(reduction)))
            }
            _ => {
                let types = self.shape.as_ref().ok_or_else(|| error!(Value, "it has no shape rule"))?(call)?;
                let rank = types.iter().map(ArrayType::rank).max().unwrap_or(0);
                ensure!(rank <= MAX_RANK, Shape, "rank {rank} is above the limit of {MAX_RANK}");
                Ok((types, Inferred::Other))
            }
        }
    }
}

fn reduced_shape(input: &Shape, reduction: &Reduction, keep_dims: bool) -> Result<Shape> {
    let mut shape = Shape::default();
    for (axis, &dim) in input.iter().enumerate() {
        if !reduction.axes().contains(axis) {
            shape.push(dim);
            continue;
        }
        ensure!(
            dim != Dim::Known(0) || reduction.allows_empty(),
            Shape,
            "axis {axis} of {input} is empty, so it has no extreme"
        );
        if keep_dims {
            shape.push(1);
        }
    }
    Ok(shape)
}
