//! ND4J reads its inputs element by element, in whatever dtype and shape they come. These steps give a registry op
//! the dtypes and shapes that its record declares.

use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Dim, Extents, Result, bail};

use super::{named::Binding, translation::Emitted};
use crate::record::{Input, Presence, Tie};

/// The host inputs that are matrices with a pair of counts in each row. The others are lists.
const PAIRS: [&str; 2] = ["paddings", "crops"];

impl Emitted<'_, '_> {
    /// Its extents, if all are known.
    pub fn extents(self) -> Option<Extents> {
        self.shape()?.extents().ok()
    }

    /// Whether ND4J calls it a scalar, which may have any rank.
    pub fn has_one_element(self) -> bool {
        self.shape().is_some_and(|shape| shape.element_count() == Dim::Known(1))
    }

    /// Whether it is a row or a column of rank 2 or more.
    pub fn is_row_or_column(self) -> bool {
        let is_long = |dim: &&Dim| **dim != Dim::Known(1);
        self.shape().is_some_and(|shape| shape.len() > 1 && shape.iter().filter(is_long).count() <= 1)
    }

    pub fn reshape(self, shape: &[i64]) -> Self {
        self.apply_with("reshape", "shape", shape)
    }

    /// Floats as int64. A constant with a fraction is an error, which names it as `name`.
    pub fn integers(self, name: &str) -> Result<Self> {
        if !self.dtype().is_float() {
            return Ok(self);
        }
        let Some((elements, shape)) = self.elements().zip(self.extents()) else {
            return Ok(self.cast(DType::Int64));
        };
        if let Some(fraction) = elements.iter().find(|element| element.to_f64().fract() != 0.0) {
            bail!(Value, "input `{name}` must hold whole numbers, not {fraction}");
        }
        Ok(self.translation.constant(NDArray::from_scalars(DType::Int64, &shape, elements)))
    }

    /// The elements of a constant of whole numbers.
    pub fn known_integers(self) -> Option<Vec<i64>> {
        let whole = |element: Scalar| (element.to_f64().fract() == 0.0).then(|| element.to_f64() as i64);
        self.elements()?.into_iter().map(whole).collect()
    }
}

fn takes_only(input: &Input, kind: fn(DType) -> bool) -> bool {
    input.dtypes.iter().all(kind)
}

impl Binding<'_, '_> {
    /// Lists may come as rows or columns, and a loss's single weight in any rank.
    pub(super) fn convert_shapes(&mut self) {
        let op = self.op.clone();
        for (position, declared) in op.inputs.iter().enumerate() {
            let Ok(input) = self.input(position) else { continue };
            let name = declared.name.as_str();
            if name == "weights" && self.takes("reduction") {
                if input.has_one_element() && input.rank() != Some(0) {
                    self.reshape_input(position, input.reshape(&[]));
                }
            } else if PAIRS.contains(&name) {
                if matches!(input.extents().as_deref(), Some([2] | [2, 1])) {
                    self.inputs[position] = Some(input.reshape(&[1, 2]));
                }
            } else if declared.is_host_only() && input.is_row_or_column() {
                self.inputs[position] = Some(input.reshape(&[-1]));
            }
        }
    }

    /// Indices and extents may come as floats, conditions as numbers, floats as integers, and an input whose dtype
    /// should be that of another in any dtype.
    pub(super) fn convert_dtypes(&mut self) -> Result<()> {
        let mut dtypes = self.inputs.iter().flatten().map(|input| input.dtype());
        let float = dtypes.find(|dtype| dtype.is_float()).unwrap_or(DType::Float32);
        let (op, count) = (&self.op, self.inputs.len());
        for position in 0..count {
            let (Some(input), Some(declared)) = (self.inputs[position], op.input_at(position)) else {
                continue;
            };
            if declared.has_any_dtypes && position + 1 < count {
                continue;
            }
            let is_repeat = position >= op.inputs.len()
                && declared.presence == Presence::Repeated
                && !declared.has_any_dtypes;
            let tie = if is_repeat { Tie::Same(op.inputs.len() - 1) } else { declared.tie };
            let leader = |other: usize| self.inputs[other].map_or(input.dtype(), Emitted::dtype);
            self.inputs[position] = Some(match tie {
                Tie::SameOrAccumulator(other) if input.dtype() == leader(other).accumulator() => input,
                Tie::Same(other) | Tie::SameOrAccumulator(other) => input.cast(leader(other)),
                _ if declared.dtypes.contains(input.dtype()) => input,
                _ if takes_only(declared, |dtype| dtype == DType::Bool) => input.cast(DType::Bool),
                _ if takes_only(declared, DType::is_float) && !input.dtype().is_float() => input.cast(float),
                // The bits of a float are not those of the integer that it equals.
                _ if takes_only(declared, DType::is_integer) && !op.is_elementwise() => {
                    input.integers(&declared.name)?
                }
                _ => input,
            });
        }
        Ok(())
    }
}
