//! The largest pixel in each bin of some boxes, in channels-last images.

use std::ops::Range;

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, ensure};

use crate::{
    Integers,
    cpu::{Real, parallel::for_each_rows},
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module},
    launch,
};

static ROI_POOL: Module = Module(&[include_str!("roi_pool.cu")]);

/// From `[batch, height, width, channels]` to `[boxes, rows, columns, channels]`. roi_pool.cu mirrors it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RoiPool {
    pub images: [usize; 4],
    /// Rows and columns.
    pub bins: [usize; 2],
    pub scale: f32,
}

impl RoiPool {
    /// The pixels of a bin along `axis`, which is 0 for y and 1 for x. Other runtimes find them in float32 too.
    fn pixels<T: Real>(&self, corners: &[T], axis: usize, bin: usize) -> Range<usize> {
        let [first, last] = [1 - axis, 3 - axis].map(|at| (corners[at].as_f64() as f32 * self.scale).round());
        let length = (last - first + 1.0).max(1.0) / self.bins[axis] as f32;
        let within = |offset: f32| ((first + offset) as usize).min(self.images[1 + axis]);
        within((bin as f32 * length).floor())..within(((bin + 1) as f32 * length).ceil())
    }

    pub fn cpu<T: Real>(&self, x: &[T], boxes: &[T], images: Integers<'_>, y: &mut [T]) -> Result<()> {
        let Self { images: [batch, height, width, channels], bins: [rows, columns], .. } = *self;
        for_each_rows(y, channels, |bins, y| {
            for (bin, largest) in bins.zip(y.chunks_exact_mut(channels)) {
                let number = bin / (rows * columns);
                let (image, corners) = (images.get(number), &boxes[4 * number..][..4]);
                ensure!(
                    (0..batch as i64).contains(&image),
                    Value,
                    "box {number} is in image {image}, but there are {batch}"
                );
                let (down, across) =
                    (self.pixels(corners, 0, bin / columns % rows), self.pixels(corners, 1, bin % columns));
                largest.fill(if down.is_empty() || across.is_empty() {
                    T::zero()
                } else {
                    T::neg_infinity()
                });
                for line in down.map(|row| (image as usize * height + row) * width) {
                    for pixel in across.clone().map(|column| &x[(line + column) * channels..]) {
                        for (largest, &value) in largest.iter_mut().zip(pixel) {
                            *largest = if value > *largest || value.is_nan() { value } else { *largest };
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// All must be dense arrays of the shapes that `self` gives, prepared for the launcher's stream.
    pub unsafe fn cuda(
        &self,
        launcher: &Launcher<'_>,
        [x, boxes, y]: [Operand<'_>; 3],
        images: DeviceIntegers,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                ROI_POOL.roi_pool[x.dtype()],
                Grid::covering(y.len(), 256),
                (x, boxes, images, y, y.len(), ByValue(*self), launcher.fault())
            )
        }
    }
}
