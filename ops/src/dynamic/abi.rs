//! The types of `include/ndgraph_plugin.h`.

use std::ffi::{CStr, c_char, c_void};

use ndgraph_shape::{DType, DTypeSet, Dim, MAX_RANK, Result, Shape, ensure, error};

use crate::record::ArrayType;

pub(super) const VERSION: u32 = 1;
pub(super) const ENTRY: &str = "ndgraph_plugin_entry";

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Array {
    data: *mut u8,
    dtype: i32,
    rank: i32,
    shape: [i64; MAX_RANK],
}

#[repr(C)]
pub(super) struct PluginCall {
    pub(super) inputs: *const Array,
    pub(super) outputs: *mut Array,
    pub(super) args: *const f64,
    pub(super) stream: *mut c_void,
}

pub(super) type Function = unsafe extern "C" fn(*const PluginCall) -> *const c_char;

#[repr(C)]
pub(super) struct Input {
    pub(super) name: *const c_char,
    pub(super) dtypes: u32,
    pub(super) sample_rank: i32,
    pub(super) sample_shape: [i64; 4],
}

#[repr(C)]
pub(super) struct Arg {
    pub(super) name: *const c_char,
    pub(super) default: f64,
}

#[repr(C)]
pub(super) struct Op {
    pub(super) name: *const c_char,
    pub(super) doc: *const c_char,
    pub(super) input_count: u32,
    pub(super) output_count: u32,
    pub(super) arg_count: u32,
    pub(super) inputs: *const Input,
    pub(super) args: *const Arg,
    pub(super) shape: Option<Function>,
    pub(super) cpu: Option<Function>,
    pub(super) cuda: Option<Function>,
}

#[repr(C)]
pub(super) struct Plugin {
    pub(super) version: u32,
    pub(super) op_count: u32,
    pub(super) ops: *const Op,
}

impl Array {
    pub(super) fn new(data: *mut u8, dtype: DType, extents: &[usize]) -> Self {
        let shape = std::array::from_fn(|axis| extents.get(axis).map_or(0, |&extent| extent as i64));
        Self { data, dtype: dtype as i32, rank: extents.len() as i32, shape }
    }

    pub(super) fn array_type(&self) -> Result<ArrayType> {
        let dtype = DTypeSet::ALL.iter().find(|&dtype| dtype as i32 == self.dtype);
        let dtype = dtype.ok_or_else(|| error!(DType, "the plugin gave the unknown dtype {}", self.dtype))?;
        Ok(ArrayType::new(
            dtype,
            extents(self.rank, &self.shape)?.into_iter().map(Dim::Known).collect::<Shape>(),
        ))
    }
}

pub(super) fn extents(rank: i32, shape: &[i64]) -> Result<Vec<usize>> {
    let used = usize::try_from(rank).ok().and_then(|rank| shape.get(..rank));
    let used = used.ok_or_else(|| error!(Shape, "the plugin gave the rank {rank}"))?;
    used.iter()
        .map(|&extent| {
            usize::try_from(extent).map_err(|_| error!(Shape, "the plugin gave the shape {used:?}"))
        })
        .collect()
}

/// # Safety
/// `start` must be null or a C string.
pub(super) unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: the caller's contract.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// # Safety
/// `start` must be null or hold `count` items for as long as the result lives.
pub(super) unsafe fn list<'a, T>(start: *const T, count: u32) -> Result<&'a [T]> {
    ensure!(count == 0 || !start.is_null(), Format, "a list of {count} items is null");
    // SAFETY: the caller's contract.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } })
}
