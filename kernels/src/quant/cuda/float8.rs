//! Products of 8-bit floats, through cuBLASLt.

use std::{ptr::null, sync::Arc};

use ndgraph_runtime::{Operand, cuda::Gpu};
use ndgraph_shape::{DType, Result, error};

use crate::{
    cuda::{Launcher, PACK_BYTES},
    vendor::cublas_lt::{Addresses, CublasPlan, CublasProblem, MatrixLayout},
};

pub const WORKSPACE_BYTES: usize = 1 << 20;

/// `[rows, depth]` times the transpose of `[columns, depth]`, times a scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// For each factor, whether it is float8e5m2 and not float8e4m3fn.
    pub are_e5m2: [bool; 2],
    pub result_dtype: DType,
}

impl Product {
    /// Whether `gpu` has tensor cores for it. They came with compute capability 8.9.
    pub fn is_supported(&self, gpu: &Gpu) -> Result<bool> {
        let fits = gpu.properties().architecture >= 89
            && self.result_dtype != DType::Float64
            && [self.columns, self.depth].iter().all(|extent| extent.is_multiple_of(PACK_BYTES))
            && [self.rows, self.columns, self.depth]
                .iter()
                .all(|extent| (1..=super::MOST_COUNTED).contains(extent));
        Ok(fits && self.plan(gpu)?.is_some())
    }

    fn plan(&self, gpu: &Gpu) -> Result<Option<Arc<CublasPlan>>> {
        // From library_types.h.
        const R_8F_E4M3: i32 = 28;
        const R_8F_E5M2: i32 = 29;
        let layout =
            |column_major, leading| MatrixLayout { column_major, leading, batch_stride: 0, alignment: 16 };
        let problem = CublasProblem {
            dtype: self.result_dtype,
            float8_types: Some(self.are_e5m2.map(|is_e5m2| if is_e5m2 { R_8F_E5M2 } else { R_8F_E4M3 })),
            result_dtype: self.result_dtype,
            count: 1,
            m: self.rows,
            n: self.columns,
            k: self.depth,
            a: layout(false, self.depth),
            b: layout(true, self.depth),
            c: layout(false, self.columns),
            residual: None,
            bias: None,
            relu: false,
            tf32: false,
            workspace_bytes: WORKSPACE_BYTES,
        };
        CublasPlan::get(gpu, &problem)
    }

    /// # Safety
    /// The operands, which are the factors, one float32 and the result, are dense and prepared for the launcher's stream.
    /// So are [`WORKSPACE_BYTES`] at `workspace`.
    pub unsafe fn run(
        &self,
        launcher: &Launcher<'_>,
        operands: [Operand<'_>; 4],
        workspace: *mut u8,
    ) -> Result<()> {
        let Some(stream) = launcher.stream() else { return Ok(()) };
        let plan = self
            .plan(stream.gpu())?
            .ok_or_else(|| error!(Unsupported, "cuBLASLt has no kernel for {self:?}"))?;
        let [a, b, scale, c] = operands.map(Operand::address);
        // SAFETY: the caller's contract.
        unsafe {
            plan.run(stream, 1.0, &Addresses { a, b, c, bias: null(), residual: null(), scale, workspace })
        }
    }
}
