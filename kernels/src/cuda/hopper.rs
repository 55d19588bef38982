//! What kernels for Hopper share: tensor maps for its copy engine, and the forms of `wgmma`.

use std::ffi::c_void;

use ndgraph_runtime::{bindings, call, cuda::Library};
use ndgraph_shape::{DType, Error, Result, error};

use super::{Launcher, PACK_BYTES, type_name};

/// To follow [`MMA_HEADER`](super::MMA_HEADER).
pub(crate) const HOPPER_HEADER: &str = include_str!("hopper.cuh");
/// No other compute capability has these instructions.
pub(crate) const ARCHITECTURE: u32 = 90;

bindings! { Library::DRIVER;
    cuTensorMapEncodeTiled(*mut [u64; 16], u32, u32, *mut c_void, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32);
}

fn failure(function: &str, status: i32) -> Error {
    error!(Device, "{function} failed with CUDA error {status}")
}

/// Mirrors `TensorMap` in hopper.cuh.
#[repr(C, align(64))]
#[derive(Clone, Copy, Default)]
pub(crate) struct TensorMap([u64; 16]);

impl TensorMap {
    /// For copying tiles of `tile_rows` rows of 64 halves, which arrive in the 128-byte swizzle. The axes come innermost
    /// first, and the first of the `strides` must be 1.
    pub(crate) fn of_halves<const RANK: usize>(
        launcher: &Launcher<'_>,
        first: *mut u8,
        extents: [usize; RANK],
        strides: [isize; RANK],
        tile_rows: usize,
    ) -> Result<Self> {
        // From cuda.h.
        const UINT16: u32 = 1;
        const SWIZZLE_128B: u32 = 3;
        const L2_PROMOTION_128B: u32 = 2;
        let mut map = Self::default();
        let Some(stream) = launcher.stream() else { return Ok(map) };
        let extents = extents.map(|extent| extent as u64);
        let bytes = strides.map(|stride| (2 * stride as u64).max(PACK_BYTES as u64));
        let (mut tile, steps) = ([1; RANK], [1; RANK]);
        tile[..2].copy_from_slice(&[64, tile_rows as u32]);
        stream.gpu().bind()?;
        // SAFETY: the arrays have an entry for each axis, and the strides for all but the first.
        unsafe {
            call!(cuTensorMapEncodeTiled(
                &mut map.0,
                UINT16,
                RANK as u32,
                first.cast(),
                extents.as_ptr(),
                bytes[1..].as_ptr(),
                tile.as_ptr(),
                steps.as_ptr(),
                0,
                SWIZZLE_128B,
                L2_PROMOTION_128B,
                0
            ))?;
        }
        Ok(map)
    }
}

/// Defines `Wgmma<T, columns>`. The instruction's text lists every register, so a C++ template cannot write it.
///
/// The rows of `right` run along the inner axis, unless it is transposed. `of_registers` always takes it so.
pub(crate) fn wgmma(dtype: DType, columns: usize) -> String {
    let (name, count) = (type_name(dtype), columns / 2);
    let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (registers, sums) = (list(&|i| format!("%{i}")), list(&|i| format!(r#""+f"(sums[{i}])"#)));
    let instruction =
        format!("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{name}.{name} {{{registers}}}");
    let [a, b, c, d, e] = std::array::from_fn(|input| format!("%{}", count + input));
    format!(
        r#"template <> struct Wgmma<{name}, {columns}> {{
    template <bool IS_TRANSPOSED = false> static __forceinline__ void of_tiles(f32* sums, u64 left, u64 right, int adds) {{
        asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, {c}, 0; {instruction}, {a}, {b}, adds, 1, 1, 0, {d}; }}"
                     : {sums} : "l"(left), "l"(right), "r"(adds), "n"(int(IS_TRANSPOSED)));
    }}
    static __forceinline__ void of_registers(f32* sums, const u32* left, u64 right) {{
        asm volatile("{instruction}, {{{a}, {b}, {c}, {d}}}, {e}, 1, 1, 1, 1;"
                     : {sums} : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));
    }}
}};
"#
    )
}
