//! The dtypes of a call's outputs, when too little is known to find their shapes.
//!
//! Dtypes never depend on shapes or values. So the shape rule is asked about a call with the same dtypes and args, in
//! which stand-ins replace what is unknown.

use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{DType, Dim, Result, Shape};

use super::{ArrayType, Body, Call, Fill, Op, ParamKind, Sample};
use crate::Args;

/// The ranks that are tried for an input of unknown rank.
const RANKS: [usize; 7] = [1, 2, 4, 3, 5, 0, 8];

/// What is known about one input.
#[derive(Clone, Copy)]
pub struct PartialInput<'a> {
    pub dtype: DType,
    pub shape: Option<&'a Shape>,
    pub values: Option<&'a NDArray>,
}

type StandIn = (ArrayType, Option<NDArray>);

impl Op {
    /// States the outputs' dtypes, for an op whose shape rule would refuse stand-ins.
    pub(crate) fn dtypes(
        self,
        rule: impl Fn(&Call<'_>) -> Result<Vec<DType>> + Send + Sync + 'static,
    ) -> Self {
        Self { dtypes: Some(Box::new(rule)), ..self }
    }

    /// Checks the args and dtypes of a call, and gives its outputs' dtypes unless the record refuses every stand-in.
    #[doc(hidden)]
    pub fn output_dtypes(
        &self,
        args: &Args,
        inputs: &[Option<PartialInput<'_>>],
    ) -> Result<Option<Vec<DType>>> {
        let scalars: Vec<_> = inputs.iter().map(|&input| Some(ArrayType::new(input?.dtype, []))).collect();
        let call = Call::new(self.bind(args), Device::Cpu, &scalars, &[]);
        self.check_usage(args, inputs.iter().map(Option::is_some))?;
        self.check_dtypes(&call)?;
        if let Some(rule) = &self.dtypes {
            return rule(&call).map(Some);
        }
        if let Body::Map(_) = self.body {
            return Ok(Some(vec![self.infer(&call)?[0].dtype]));
        }
        let attempt = |args: &Args, stand_in: &dyn Fn(usize, PartialInput<'_>) -> Option<StandIn>| {
            let each = inputs
                .iter()
                .enumerate()
                .map(|(at, input)| input.map_or(Some(None), |x| stand_in(at, x).map(Some)));
            let each = each.collect::<Option<Vec<_>>>()?;
            let types: Vec<_> = each.iter().map(|input| Some(input.as_ref()?.0.clone())).collect();
            let arrays: Vec<_> = each.iter().map(|input| input.as_ref()?.1.as_ref()).collect();
            let outputs = self.infer(&Call::new(self.bind(args), Device::Cpu, &types, &arrays)).ok()?;
            Some(outputs.iter().map(|output| output.dtype).collect())
        };
        let is_for_host = |at: usize| self.input_at(at).is_some_and(|input| input.is_read_on_host(call.args));
        let mut opened = RANKS.into_iter().flat_map(|rank| [(rank, Dim::Unknown), (rank, Dim::Known(1))]);
        Ok(opened
            .find_map(|(rank, dim)| attempt(args, &|at, input| of_rank(input, rank, dim, is_for_host(at))))
            .or_else(|| {
                self.samples.iter().find_map(|sample| {
                    let stand_in =
                        |at, input: PartialInput<'_>| of_sample(sample, at, input, is_for_host(at));
                    attempt(args, &stand_in)
                        .or_else(|| attempt(&self.args_fitting(sample, args, inputs), &stand_in))
                })
            }))
    }

    /// `args`, with the integers of `sample` in place of its own. Those name axes and extents, and never decide a dtype.
    fn args_fitting(&self, sample: &Sample, args: &Args, inputs: &[Option<PartialInput<'_>>]) -> Args {
        let is_input = |name: &str| {
            self.inputs.iter().zip(inputs).any(|(own, given)| own.name == name && given.is_some())
        };
        self.params.iter().fold(Args::new(), |all, param| {
            let is_geometry = matches!(param.kind, ParamKind::Int | ParamKind::Ints | ParamKind::Count);
            match if is_geometry { &sample.args } else { args }.get(&param.name) {
                Some(value) if !is_input(&param.name) => all.with(param.name.clone(), value.clone()),
                _ => all,
            }
        })
    }
}

/// The input with `dim` for each open extent, and with `rank` axes if its own rank is open.
fn of_rank(input: PartialInput<'_>, rank: usize, dim: Dim, is_for_host: bool) -> Option<StandIn> {
    let (rank, dim) = if is_for_host { (1, Dim::Known(1)) } else { (rank, dim) };
    let shape: Shape = match input.shape {
        Some(shape) => shape.iter().map(|own| own.known().map_or(dim, Dim::Known)).collect(),
        None => std::iter::repeat_n(dim, rank).collect(),
    };
    let count = shape.element_count().known().filter(|&count| is_for_host && count <= super::MOST_ENTRIES);
    let axes = count.and_then(|count| {
        NDArray::from_scalars(input.dtype, &shape.extents().ok()?, (0..count as i128).map(Scalar::Int)).ok()
    });
    Some((ArrayType::new(input.dtype, shape), input.values.cloned().or(axes)))
}

/// The sample's input at `position`, in the dtype of `input`.
fn of_sample(
    sample: &Sample,
    position: usize,
    input: PartialInput<'_>,
    is_for_host: bool,
) -> Option<StandIn> {
    let Some(own) = sample.inputs.get(position).and_then(Option::as_ref) else {
        return of_rank(input, 1, Dim::Unknown, is_for_host);
    };
    let values = match &own.fill {
        _ if !is_for_host => None,
        Fill::Values(values) => Some(values.clone()),
        Fill::Uniform { high, .. } => Some(vec![*high; own.shape.iter().product()]),
    };
    let array = values
        .map(|values| NDArray::from_scalars(input.dtype, &own.shape, values.into_iter().map(Scalar::Float)));
    Some((ArrayType::new(input.dtype, &own.shape[..]), array.transpose().ok()?))
}
