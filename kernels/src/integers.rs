//! Lengths, labels and indices of any integer dtype, read without a kernel for each.

use ndgraph_runtime::{Element, Scalar, dispatch};
use ndgraph_shape::{DType, Result, ensure};

/// A dense host array of any integer dtype. `Integers` in `prelude.cuh` is the same on the device.
#[derive(Clone, Copy)]
pub struct Integers<'a> {
    bytes: &'a [u8],
    len: usize,
    read: fn(&[u8], usize) -> i64,
    read_run: fn(&[u8], usize, &mut [i64]),
}

impl<'a> Integers<'a> {
    /// `bytes` must be aligned for `dtype`.
    pub fn new(bytes: &'a [u8], dtype: DType) -> Result<Self> {
        fn read<T: Element + bytemuck::Pod>(bytes: &[u8], index: usize) -> i64 {
            match bytemuck::cast_slice::<u8, T>(bytes)[index].to_scalar() {
                Scalar::Int(value) => i64::try_from(value).unwrap_or(i64::MAX),
                other => i64::from_scalar(other),
            }
        }
        fn read_run<T: bytemuck::Pod + TryInto<i64>>(bytes: &[u8], first: usize, run: &mut [i64]) {
            let values = &bytemuck::cast_slice::<u8, T>(bytes)[first..][..run.len()];
            run.iter_mut()
                .zip(values)
                .for_each(|(wide, &value)| *wide = value.try_into().unwrap_or(i64::MAX));
        }
        ensure!(dtype.is_integer(), DType, "expected integers, not {dtype}");
        dispatch!(dtype, T in INTEGER => Ok(Self { bytes, len: bytes.len() / dtype.size(), read: read::<T>, read_run: read_run::<T> }))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The element at `index`. A uint64 above `i64::MAX` saturates, so that it still fails a range check.
    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        (self.read)(self.bytes, index)
    }

    /// Fills `run` with the elements from `first` on, which is several times as fast as getting each.
    pub fn copy_into(&self, first: usize, run: &mut [i64]) {
        (self.read_run)(self.bytes, first, run);
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = i64> + Clone + 'a {
        (0..self.len).map(move |index| self.get(index))
    }
}
