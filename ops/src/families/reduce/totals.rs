//! The dtype of a sum or a product.

use crate::prelude::*;

/// Declares the arg that [`total_dtype`] reads.
pub(crate) fn keep_dtype() -> Param {
    let doc = "Whether a total of bools or integers has their dtype, and so may wrap. Otherwise it is int64, or uint64 \
               if they are unsigned.";
    Param::bool("keep_dtype", doc).default(false)
}

/// The dtype of a total of the first input's elements.
pub(crate) fn total_dtype(call: &Call<'_>) -> Result<DType> {
    total_dtype_of(call, call.input(0).dtype)
}

pub(super) fn total_dtype_of(call: &Call<'_>, dtype: DType) -> Result<DType> {
    Ok(if call.arg("keep_dtype")? { dtype } else { widest_of_kind(dtype) })
}

/// The dtype that such a total is computed in. Bools have no arithmetic of their own.
pub(super) fn term_dtype(call: &Call<'_>) -> Result<DType> {
    total_dtype(call).map(|dtype| if dtype == DType::Bool { DType::Int64 } else { dtype })
}

pub(super) fn widest_of_kind(dtype: DType) -> DType {
    match dtype {
        float if float.is_float() => float,
        unsigned if DTypeSet::UNSIGNED.contains(unsigned) => DType::UInt64,
        _ => DType::Int64,
    }
}
