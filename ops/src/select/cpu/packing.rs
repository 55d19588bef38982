//! Weights in the forms that the CPU's kernels read fastest. A constant is packed only once.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    linalg::matmul,
    nn::{
        conv::{Conv, cpu::Method},
        window::{Axis, Window},
    },
};

use crate::{prelude::*, run::Reversible, select::halves::widening};

static PACK_MATRIX: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let declare = || {
        Op::new("pack_matrix", "")
            .input(Input::new("w", DTypeSet::FLOAT).strided())
            .shape(|call| {
                let (dtype, extents) = (call.input(0).dtype.accumulator(), call.input(0).shape.extents()?);
                let (k, n) = (extents[0], extents[1]);
                let len = dispatch!(dtype, T in ACCUMULATOR => Ok(matmul::cpu::packed_len::<T>(k, n)))?;
                Ok(ArrayType::new(dtype, [len.into()]))
            })
            .with_extension(Arc::new(Reversible(keep_only_packed)))
    };
    widening(declare, |k| {
        dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
            // SAFETY: a kernel's input is readable, and only matrices are packed.
            k.write(0).map(|packed| unsafe { matmul::cpu::pack::<T>(k.input(0), packed) })
        })
    })
});

/// So that a model's weights are in memory once. A half has been widened, and is kept.
fn keep_only_packed(matrix: &NDArray, packed: &NDArray) {
    if matrix.dtype() != packed.dtype() {
        return;
    }
    let (info, first, packed) = (matrix.shape_info().clone(), matrix.offset(), packed.clone());
    matrix.leave_to(move |bytes| {
        let guard = NDArray::prepare_primary_use(&[], &[&packed])?;
        dispatch!(info.dtype(), T in ACCUMULATOR => {
            guard.slice::<T>(&packed).map(|packed| matmul::cpu::unpack(packed, &info, first, bytemuck::cast_slice_mut(bytes)))
        })
    });
}

/// The right factor of a matmul.
pub(super) fn matrix(scope: &mut Scope<'_>, matrix: &NDArray) -> Result<NDArray> {
    scope.prepack(&PACK_MATRIX, matrix, &Args::new())
}

/// Nothing here depends on the images, so plans for different sizes share the packed weights.
#[derive(Debug, PartialEq)]
struct FilterParameters {
    method: Method,
    groups: usize,
}

impl FilterParameters {
    /// As much of the convolution as packing HWIO weights of this shape depends on.
    fn conv(&self, weights: &[usize]) -> Conv {
        let (axis, groups) = (|kernel| Axis { kernel, ..Axis::UNIT }, self.groups);
        let window =
            Window { batch: 1, y: axis(weights[0]), x: axis(weights[1]), channels: weights[2] * groups };
        Conv { window, filters: weights[3], groups }
    }
}

static PACK_FILTERS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let declare = || {
        Op::new("pack_filters", "").input(Input::new("w", DTypeSet::FLOAT)).shape(|call| {
            let parameters: &FilterParameters = call.args().parameters()?;
            let (dtype, conv) =
                (call.input(0).dtype.accumulator(), parameters.conv(&call.input(0).shape.extents()?));
            let len = dispatch!(dtype, T in ACCUMULATOR => Ok(parameters.method.packed_len::<T>(&conv)))?;
            Ok(ArrayType::new(dtype, [len.into()]))
        })
    };
    widening(declare, |k| {
        let parameters: &FilterParameters = k.args().parameters()?;
        dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
            parameters.method.pack::<T>(&parameters.conv(k.input(0).shape()), k.read(0)?, k.write(0)?);
            Ok(())
        })
    })
});

/// HWIO weights, for the method that computes `conv`.
pub(super) fn filters(scope: &mut Scope<'_>, conv: &Conv, weights: &NDArray) -> Result<NDArray> {
    let parameters = FilterParameters { method: Method::choose(conv), groups: conv.groups };
    scope.prepack(&PACK_FILTERS, weights, &Args::of(parameters))
}
