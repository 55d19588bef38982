//! Pooling of bilinear samples over boxes in channels-last images. How many samples a box has may depend on its
//! size, so it cannot be composed of other ops.

use ndgraph_runtime::{Operand, fallible::try_vec};
use ndgraph_shape::{Result, ensure};

use crate::{
    Integers,
    accumulate::LONGEST_CHAIN,
    cpu::{Real, parallel::for_each_rows},
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module},
    launch, vectorized,
};

static ROI_ALIGN: Module = Module(&[include_str!("roi_align.cu")]);

/// The most samples along one side of a bin, which bounds the time that a wild box can take.
pub const MOST_SAMPLES: usize = 4096;

/// From `[batch, height, width, channels]` to `[boxes, rows, columns, channels]`. roi_align.cu mirrors it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RoiAlign {
    pub batch: usize,
    /// Height and width.
    pub image: [usize; 2],
    pub channels: usize,
    /// Rows and columns.
    pub bins: [usize; 2],
    /// Along each side of a bin; 0 for about one to a pixel.
    pub samples: usize,
    pub scale: f64,
    pub is_aligned: bool,
    pub is_max: bool,
}

/// One side of a bin.
struct Side<T> {
    start: T,
    length: T,
    samples: usize,
    extent: usize,
}

impl<T: Real> Side<T> {
    /// The two pixels around a sample, and their weights. Far outside the image there are none.
    #[inline(always)]
    fn neighbours(&self, sample: usize) -> Option<[(usize, T); 2]> {
        let at = self.start + T::of(sample as f64 + 0.5) * self.length / T::of(self.samples as f64);
        (at >= -T::one() && at <= T::of(self.extent as f64)).then(|| {
            let at = at.max(T::zero()).min(T::of((self.extent - 1) as f64));
            let (low, fraction) = ((at.as_f64() as usize).min(self.extent - 1), at - at.floor());
            [(low, T::one() - fraction), ((low + 1).min(self.extent - 1), fraction)]
        })
    }
}

impl RoiAlign {
    /// `axis` is 0 for y and 1 for x, while a box is x1, y1, x2, y2.
    fn side<T: Real>(&self, corners: &[T], axis: usize, bin: usize) -> Side<T> {
        let place = |corner: T| corner * T::of(self.scale) - T::of(if self.is_aligned { 0.5 } else { 0.0 });
        let (start, end) = (place(corners[1 - axis]), place(corners[3 - axis]));
        let whole = if self.is_aligned { end - start } else { (end - start).max(T::one()) };
        let length = whole / T::of(self.bins[axis] as f64);
        let samples = if self.samples > 0 { self.samples } else { length.ceil().as_f64() as usize };
        Side { start: start + T::of(bin as f64) * length, length, samples, extent: self.image[axis] }
    }

    /// The images must have pixels.
    pub fn cpu<T: Real>(&self, x: &[T], boxes: &[T], images: Integers<'_>, y: &mut [T]) -> Result<()> {
        let (&Self { image: [height, width], bins: [rows, columns], channels, .. }, zero) = (self, T::zero());
        for_each_rows(y, channels, |bins, y| {
            for (bin, pooled) in bins.zip(y.chunks_exact_mut(channels)) {
                let number = bin / (rows * columns);
                let (image, corners) = (images.get(number), &boxes[4 * number..][..4]);
                let is_inside = (0..self.batch as i64).contains(&image);
                ensure!(is_inside, Value, "box {number} is in image {image}, but there are {}", self.batch);
                let (down, across) =
                    (self.side(corners, 0, bin / columns % rows), self.side(corners, 1, bin % columns));
                let is_bounded = down.samples.max(across.samples) <= MOST_SAMPLES;
                ensure!(is_bounded, Value, "box {number} needs over {MOST_SAMPLES} samples along a bin");
                let count = down.samples * across.samples;
                let x = &x[image as usize * height * width * channels..];
                pooled.fill(if self.is_max && count > 0 { T::neg_infinity() } else { zero });
                // A large bin's sums move here in parts, and each sample has four terms.
                let mut earlier =
                    try_vec(0.0, if self.is_max || 4 * count <= LONGEST_CHAIN { 0 } else { channels })?;
                vectorized! {
                    for sample in 0..count {
                        if (4 * sample).is_multiple_of(LONGEST_CHAIN) {
                            for (earlier, part) in earlier.iter_mut().zip(&mut *pooled) {
                                *earlier += std::mem::replace(part, zero).as_f64();
                            }
                        }
                        let around = down.neighbours(sample / across.samples).zip(across.neighbours(sample % across.samples));
                        let Some((lines, pixels)) = around else {
                            pooled.iter_mut().filter(|best| self.is_max && **best < zero).for_each(|best| *best = zero);
                            continue;
                        };
                        for corner in 0..4 {
                            let ((row, u), (column, v)) = (lines[corner / 2], pixels[corner % 2]);
                            for (pooled, &value) in pooled.iter_mut().zip(&x[(row * width + column) * channels..]) {
                                let term = u * v * value;
                                let larger = if term > *pooled || term.is_nan() { term } else { *pooled };
                                *pooled = if self.is_max { larger } else { *pooled + term };
                            }
                        }
                    }
                    pooled.iter_mut().zip(&earlier).for_each(|(sum, earlier)| *sum = T::of(earlier + sum.as_f64()));
                    let divisor = T::of(if self.is_max { 1 } else { count.max(1) } as f64);
                    pooled.iter_mut().for_each(|sum| *sum /= divisor);
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// All must be dense arrays of the shapes that `self` gives, prepared for the launcher's stream, and the images
    /// must have pixels.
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
                ROI_ALIGN.roi_align[x.dtype(), MOST_SAMPLES],
                Grid::covering(y.len(), 256),
                (x, boxes, images, y, y.len(), ByValue(*self), launcher.fault())
            )
        }
    }
}
