//! Weights in the forms that the CPU's kernels read fastest. A constant is packed only once.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    linalg::matmul,
    nn::{
        conv::{Conv, cpu::Method},
        window::{Axis, Window},
    },
    quant::panels::Panels,
};

use crate::{
    prelude::*,
    run::{Reversible, keep_only},
    select::halves::widening,
};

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
fn keep_only_packed(matrix: &NDArray, packed: &NDArray, _: &Args) {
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
    /// Whether the weights are OHWI and not HWIO.
    by_filter: bool,
}

impl FilterParameters {
    /// As much of the convolution as packing weights of this shape depends on.
    fn conv(&self, shape: &[usize]) -> Conv {
        let weights: [usize; 4] = std::array::from_fn(|axis| shape[(axis + usize::from(self.by_filter)) % 4]);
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
            parameters.method.pack::<T>(&parameters.conv(k.input(0).shape()), k.read(0)?, parameters.by_filter, k.write(0)?)
        })
    })
});

/// HWIO weights, for the method that computes `conv`.
pub(super) fn filters(scope: &mut Scope<'_>, conv: &Conv, weights: &NDArray) -> Result<NDArray> {
    let (method, filters_first) = (Method::choose(conv), weights.permute(&[3, 0, 1, 2])?);
    // That is how a trainer keeps them, and it packs them in every step.
    let by_filter = method == Method::Patches && filters_first.shape_info().is_dense(Order::C);
    let parameters = FilterParameters { method, groups: conv.groups, by_filter };
    scope.prepack(&PACK_FILTERS, if by_filter { &filters_first } else { weights }, &Args::of(parameters))
}

/// The bytes of the input at `position`, of which there are none if it is absent.
pub(super) fn read_bytes<'a>(k: &CpuKernel<'a>, position: usize) -> Result<&'a [u8]> {
    let Some(input) = k.optional(position) else { return Ok(&[]) };
    dispatch!(input.dtype(), T in WIDTH => k.read::<T>(position).map(bytemuck::cast_slice))
}

/// The bytes of the first output.
pub(super) fn write_bytes<'a>(k: &CpuKernel<'a>) -> Result<&'a mut [u8]> {
    dispatch!(k.outputs()[0].dtype(), T in WIDTH => k.write::<T>(0).map(bytemuck::cast_slice_mut))
}

/// With the bits that are inverted in each byte.
type PanelParameters = (Panels, u8);

static PACK_PANELS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("pack_panels", "")
        .input(Input::new("w", DTypeSet::NUMERIC))
        .shape(|call| {
            let (layout, _) = call.args().parameters::<PanelParameters>()?;
            Ok(ArrayType::new(DType::Int32, [layout.packed_len().into()]))
        })
        .cpu(|k| {
            let &(layout, flip) = k.args().parameters::<PanelParameters>()?;
            layout.pack(read_bytes(k, 0)?, flip, k.write(0)?)
        })
        .with_extension(Arc::new(Reversible(|source, packed, args| {
            let Some(&(layout, flip)) = args.parameters::<PanelParameters>() else { return };
            keep_only(packed, source, move |packed, weights| {
                layout.unpack(bytemuck::cast_slice(packed), flip, weights)
            });
        })))
        .into()
});

/// Weights of which several fill a word, with the bits of `flip` inverted in each byte.
pub(super) fn panels(scope: &mut Scope<'_>, weights: &NDArray, layout: Panels, flip: u8) -> Result<NDArray> {
    scope.prepack(&PACK_PANELS, weights, &Args::of((layout, flip)))
}
