//! Matmuls and convolutions of dequantised bytes, as integer ones whose sums are then scaled.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_shape::{DType, Result};

use super::{
    super::{
        Compilation,
        pattern::{Walk, swapping_last_axes},
    },
    Conversion, holds_bytes, is_single,
};
use crate::ir::{Instruction, Ir, Value};

/// int32 holds every sum of this many products of integers up to 255, with as much to spare for a bias.
const LONGEST_SUM: usize = (1 << 30) / (255 * 255);

struct QdqGroup {
    x: Conversion,
    weights: Conversion,
    kind: QdqKind,
}

enum QdqKind {
    Matmul { transposes_weights: bool },
    Convolution { spatial_axes: usize, args: Args },
}

pub(super) fn multiply_integers(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    ir.rewrite(&mut |ir, id| {
        let (walk, product) = (Walk::new(ir, compilation.records), ir[id].clone());
        match QdqGroup::of(&walk, &product) {
            Some(Ok(group)) => {
                let whole_bias = product.input(2).and_then(|bias| group.whole_bias(&walk, bias));
                let result =
                    group.add(ir, &product, whole_bias).map_err(|error| error.context(product.label()))?;
                Ok(Some(vec![result]))
            }
            Some(Err(reason)) => {
                compilation.decline(product.label(), reason);
                Ok(None)
            }
            None => Ok(None),
        }
    })
}

impl QdqGroup {
    fn of(walk: &Walk<'_>, product: &Instruction) -> Option<Result<Self, &'static str>> {
        let (ir, transposes) = (walk.ir, product.transposes_weights(walk.records));
        (transposes.is_some() || walk.records.is_convolution(&product.op)).then_some(())?;
        let untransposed = transposes.and(walk.transpose(product.input(1)?));
        let x = Conversion::giving(walk, product.input(0)?)?;
        let weights = Conversion::giving(walk, untransposed.or(product.input(1))?)?;
        let is_float64 = ir.fact(product.outputs[0]).dtype()? == DType::Float64;
        (holds_bytes(ir, x.x) && holds_bytes(ir, weights.x) && !is_float64).then_some(())?;
        let shape = ir.fact(weights.x).shape()?;
        let (kind, column_axis) = match transposes {
            // The CPU and CUDA have integer kernels only for one matrix of weights.
            Some(_) if shape.len() != 2 => return Some(Err("its weights are not one matrix")),
            Some(transposes) => {
                let transposes_weights = transposes != untransposed.is_some();
                (QdqKind::Matmul { transposes_weights }, usize::from(!transposes_weights))
            }
            None => (Self::convolution(product, shape.len() - 2)?, 0),
        };
        let depth = shape.iter().enumerate().filter(|axis| axis.0 != column_axis);
        let depth = depth.map(|axis| axis.1.known()).try_fold(1usize, |all, one| all.checked_mul(one?));
        let checks = [
            (x.axis.is_none(), "its input has more than one scale"),
            (
                weights.axis.is_none_or(|axis| axis == column_axis),
                "the scale of its weights varies within a sum",
            ),
            (depth.is_some_and(|depth| depth <= LONGEST_SUM), "its sums might overflow"),
        ];
        Some(checks.iter().find(|check| !check.0).map_or(Ok(Self { x, weights, kind }), |check| Err(check.1)))
    }

    /// `None` unless `conv_integer` has the call's layouts and padding.
    fn convolution(call: &Instruction, spatial_axes: usize) -> Option<QdqKind> {
        let [layout, weight_layout, mode] = ["layout", "weight_layout", "padding_mode"]
            .map(|name| call.arg::<&str>(name).unwrap_or_default());
        (layout.starts_with("NC") && weight_layout.starts_with("OI") && mode != "causal").then_some(())?;
        let given = call.args.iter().filter(|(name, _)| !name.ends_with("layout"));
        let args = given.fold(Args::new(), |args, (name, value)| args.with(name.to_owned(), value.clone()));
        Some(QdqKind::Convolution { spatial_axes, args })
    }

    /// The integers of `bias`, if they have the scale of the sums and can be added to them.
    fn whole_bias(&self, walk: &Walk<'_>, bias: Value) -> Option<Value> {
        let (ir, bias) = (walk.ir, Conversion::giving(walk, bias)?);
        let numbers = |value| {
            Some(Vec::from_iter(ir.constant_of(value)?.to_scalars().ok()?.iter().map(|one| one.to_f64())))
        };
        let (own, x, weights) =
            (numbers(bias.scale)?, walk.number(self.x.scale)?, numbers(self.weights.scale)?);
        let mut pairs = own.iter().cycle().zip(weights.iter().cycle()).take(own.len().max(weights.len()));
        let fits = ir.fact(bias.x).dtype() == Some(DType::Int32)
            && ir.fact(bias.x).rank() == Some(1)
            && numbers(bias.x)?.iter().all(|number| number.abs() < f64::from(1 << 30))
            && bias.zero_point.map_or(Some(Vec::new()), numbers)?.iter().all(|&zero| zero == 0.0)
            && pairs.all(|(own, weight)| (own - x * weight).abs() <= own.abs() * f64::from(f32::EPSILON));
        fits.then_some(bias.x)
    }

    /// Adds what replaces `product`.
    fn add(&self, ir: &mut Ir, product: &Instruction, whole_bias: Option<Value>) -> Result<Value> {
        let (Self { x, weights, kind }, origin) = (self, &Arc::clone(&product.origin));
        let cast = |ir: &mut Ir, value, dtype| match ir.fact(value).dtype() == Some(dtype) {
            true => Ok(value),
            false => ir.call(origin, "cast", &[value], Args::new().with("dtype", dtype)),
        };
        let reshape = |ir: &mut Ir, value, shape: &[i64]| {
            ir.call(origin, "reshape", &[value], Args::new().with("shape", shape))
        };
        let (op, args, later_axes) = match kind {
            QdqKind::Matmul { .. } => ("matmul_integer", Args::new(), 0),
            QdqKind::Convolution { spatial_axes, args } => ("conv_integer", args.clone(), *spatial_axes),
        };
        let by_column = |ir: &mut Ir, value| match later_axes {
            _ if is_single(ir, value) => reshape(ir, value, &[]),
            0 => Ok(value),
            _ => reshape(ir, value, &[-1, 1, 1, 1][..=later_axes]),
        };
        let mut integers = weights.x;
        if let QdqKind::Matmul { transposes_weights: true } = kind {
            let order = Args::new().with("permutation", swapping_last_axes(2));
            integers = ir.call(origin, "permute", &[integers], order)?;
        }
        let inputs = [Some(x.x), Some(integers), x.zero_point, weights.zero_point];
        let mut result = ir.add(ir.instruction(origin, op, &inputs, args)?, 1)?[0];
        if let Some(bias) = whole_bias {
            let bias = by_column(ir, bias)?;
            result = ir.call(origin, "add", &[result, bias], Args::new())?;
        }
        let [left, right] = [x.scale, weights.scale]
            .map(|scale| cast(ir, scale, DType::Float32).and_then(|scale| by_column(ir, scale)));
        let scale = ir.call(origin, "multiply", &[left?, right?], Args::new())?;
        result = ir.call(origin, "multiply", &[result, scale], Args::new())?;
        if let Some(bias) = product.input(2).filter(|_| whole_bias.is_none()) {
            let bias = by_column(ir, bias)?;
            result = ir.call(origin, "add", &[result, bias], Args::new())?;
        }
        cast(ir, result, ir.fact(product.outputs[0]).dtype().unwrap_or(DType::Float32))
    }
}
