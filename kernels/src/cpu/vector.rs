//! The few vector operations that products and convolutions are written in, for each instruction set.

use num_traits::Float;

/// A SIMD register of floats.
///
/// # Safety
/// Every method needs a CPU with the register's instruction set. Pointers need not be aligned, and
/// must be valid for `LANES` elements.
pub trait Vector: Copy {
    type Scalar: Float;
    const LANES: usize;

    unsafe fn splat(value: Self::Scalar) -> Self;
    unsafe fn load(from: *const Self::Scalar) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar);
    /// The first `count` lanes, for which alone `from` need be valid, and then zeros.
    unsafe fn load_first(from: *const Self::Scalar, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut Self::Scalar, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    /// `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Replaces negative lanes by zero, and keeps NaN.
    unsafe fn relu(self) -> Self;

    /// Takes each lane of float32 for two bfloat16 values, and gives the low ones and the high ones.
    #[inline(always)]
    unsafe fn widen_pairs(self) -> [Self; 2] {
        let mut pair = [self; 2];
        for word in 0..size_of::<Self>() / 4 {
            let [low, high] = pair.each_mut().map(|vector| std::ptr::from_mut(vector).cast::<u32>());
            // SAFETY: a register is a whole number of aligned words, and any bits are valid in it.
            unsafe {
                (*low.add(word), *high.add(word)) = (*low.add(word) << 16, *high.add(word) >> 16 << 16)
            };
        }
        pair
    }
}

/// Work that can be written for any register of `T`.
pub trait VectorWork<T> {
    /// Mark it `#[inline(always)]`, so that it is compiled for the register's instruction set.
    ///
    /// # Safety
    /// The CPU supports `V`, and the work's own contract holds.
    unsafe fn run<V: Vector<Scalar = T>>(self);
}

/// A float that has registers.
pub trait InVectors: Sized {
    /// Does `work` in the widest that this CPU has.
    ///
    /// # Safety
    /// The work's own contract.
    unsafe fn in_widest_vectors(work: impl VectorWork<Self>);
}

macro_rules! impl_in_vectors {
    ($scalar:ty: $avx512:ident, $avx2:ident, $neon:ident, $portable:ty) => {
        // Each call passes the caller's contract on, with a register that `level` found.
        #[allow(unsafe_op_in_unsafe_fn)]
        impl InVectors for $scalar {
            unsafe fn in_widest_vectors(work: impl VectorWork<Self>) {
                #[cfg(target_arch = "x86_64")]
                {
                    use super::simd::{Level, level};
                    #[target_feature(enable = "avx512f")]
                    unsafe fn avx512(work: impl VectorWork<$scalar>) {
                        work.run::<std::arch::x86_64::$avx512>();
                    }
                    #[target_feature(enable = "avx2,fma")]
                    unsafe fn avx2(work: impl VectorWork<$scalar>) {
                        work.run::<std::arch::x86_64::$avx2>();
                    }
                    match level() {
                        Level::Avx512 => return avx512(work),
                        Level::Avx2 => return avx2(work),
                        Level::Baseline => {}
                    }
                }
                #[cfg(target_arch = "aarch64")]
                if super::simd::level() == super::simd::Level::Neon {
                    return work.run::<std::arch::aarch64::$neon>();
                }
                work.run::<$portable>();
            }
        }
    };
}

impl_in_vectors!(f32: __m512, __m256, float32x4_t, [f32; 4]);
impl_in_vectors!(f64: __m512d, __m256d, float64x2_t, [f64; 2]);

/// The portable register, which the compiler maps to SSE2 or NEON.
impl<T: Float, const N: usize> Vector for [T; N] {
    type Scalar = T;
    const LANES: usize = N;

    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        [value; N]
    }
    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the trait's contract.
        unsafe { from.cast::<Self>().read() }
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<Self>().write(self) }
    }
    #[inline(always)]
    unsafe fn load_first(from: *const T, count: usize) -> Self {
        // SAFETY: the trait's contract.
        std::array::from_fn(|i| if i < count { unsafe { *from.add(i) } } else { T::zero() })
    }
    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        // SAFETY: the trait's contract.
        (0..N).filter(|&i| i < count).for_each(|i| unsafe { *to.add(i) = self[i] });
    }
    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        std::array::from_fn(|i| self[i] + other[i])
    }
    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Elsewhere a fused multiply-add may be a call into libm.
        if cfg!(target_arch = "aarch64") {
            std::array::from_fn(|i| self[i].mul_add(factor[i], addend[i]))
        } else {
            std::array::from_fn(|i| self[i] * factor[i] + addend[i])
        }
    }
    #[inline(always)]
    unsafe fn relu(self) -> Self {
        std::array::from_fn(|i| relu(self[i]))
    }
}

/// Zero for a negative number. NaN stays NaN.
#[inline(always)]
pub(crate) fn relu<T: Float>(x: T) -> T {
    if x < T::zero() { T::zero() } else { x }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::{
        arch::x86_64::*,
        mem::{transmute, transmute_copy},
    };

    /// The mask of the first `count` words.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn first_words(count: usize) -> __m256i {
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    }

    macro_rules! impl_vector {
        ($register:ty = [$scalar:ty; $lanes:literal]:
         $splat:ident $load:ident $store:ident $add:ident $mul_add:ident $max:ident $(, $shift:ident $and:ident)?) => {
            // Each method is one intrinsic, whose requirements are the trait's contract.
            #[allow(unsafe_op_in_unsafe_fn)]
            impl super::Vector for $register {
                type Scalar = $scalar;
                const LANES: usize = $lanes;

                #[inline(always)]
                unsafe fn splat(value: $scalar) -> Self {
                    $splat(value)
                }
                #[inline(always)]
                unsafe fn load(from: *const $scalar) -> Self {
                    $load(from)
                }
                #[inline(always)]
                unsafe fn store(self, to: *mut $scalar) {
                    $store(to, self)
                }
                #[inline(always)]
                unsafe fn load_first(from: *const $scalar, count: usize) -> Self {
                    let words = count * size_of::<$scalar>() / 4;
                    match size_of::<Self>() {
                        64 => transmute_copy(&_mm512_maskz_loadu_epi32(((1u32 << words) - 1) as u16, from.cast())),
                        _ => transmute_copy(&_mm256_maskload_epi32(from.cast(), first_words(words))),
                    }
                }
                #[inline(always)]
                unsafe fn store_first(self, to: *mut $scalar, count: usize) {
                    let words = count * size_of::<$scalar>() / 4;
                    match size_of::<Self>() {
                        64 => _mm512_mask_storeu_epi32(to.cast(), ((1u32 << words) - 1) as u16, transmute_copy(&self)),
                        // AVX2's masked store is slow on some processors.
                        _ if count == $lanes => $store(to, self),
                        _ => _mm256_maskstore_epi32(to.cast(), first_words(words), transmute_copy(&self)),
                    }
                }
                #[inline(always)]
                unsafe fn add(self, other: Self) -> Self {
                    $add(self, other)
                }
                #[inline(always)]
                unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                    $mul_add(self, factor, addend)
                }
                #[inline(always)]
                unsafe fn relu(self) -> Self {
                    // The instruction returns its second operand when either is NaN.
                    $max($splat(0.0), self)
                }
                $(
                    #[inline(always)]
                    #[allow(clippy::missing_transmute_annotations)]
                    unsafe fn widen_pairs(self) -> [Self; 2] {
                        let (words, high_bits) = (transmute(self), transmute([0xFFFF_0000_u32; $lanes]));
                        transmute([$shift::<16>(words), $and(words, high_bits)])
                    }
                )?
            }
        };
    }

    impl_vector!(__m256 = [f32; 8]:
        _mm256_set1_ps _mm256_loadu_ps _mm256_storeu_ps _mm256_add_ps _mm256_fmadd_ps _mm256_max_ps,
        _mm256_slli_epi32 _mm256_and_si256);
    impl_vector!(__m256d = [f64; 4]:
        _mm256_set1_pd _mm256_loadu_pd _mm256_storeu_pd _mm256_add_pd _mm256_fmadd_pd _mm256_max_pd);
    impl_vector!(__m512 = [f32; 16]:
        _mm512_set1_ps _mm512_loadu_ps _mm512_storeu_ps _mm512_add_ps _mm512_fmadd_ps _mm512_max_ps,
        _mm512_slli_epi32 _mm512_and_si512);
    impl_vector!(__m512d = [f64; 8]:
        _mm512_set1_pd _mm512_loadu_pd _mm512_storeu_pd _mm512_add_pd _mm512_fmadd_pd _mm512_max_pd);

    /// Writes the transpose of the 8×8 block at `from` to `to`. Strides are between rows.
    ///
    /// # Safety
    /// The CPU has AVX2, and both blocks are valid.
    #[target_feature(enable = "avx2")]
    #[inline]
    pub(crate) unsafe fn transpose_8x8(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for half in [0, 4] {
            // SAFETY: all accesses are inside the two blocks.
            unsafe {
                // Rows `r` and `r + 4` share a register, which leaves a 4×4 transpose in each half of it.
                let pair = |r: isize| {
                    let low = from.offset(r * from_stride + half);
                    _mm256_loadu2_m128(low.offset(4 * from_stride), low)
                };
                let (r0, r1, r2, r3) = (pair(0), pair(1), pair(2), pair(3));
                let (low01, low23) = (_mm256_unpacklo_ps(r0, r1), _mm256_unpacklo_ps(r2, r3));
                let (high01, high23) = (_mm256_unpackhi_ps(r0, r1), _mm256_unpackhi_ps(r2, r3));
                let row = |r: isize| to.offset((half + r) * to_stride);
                _mm256_storeu_ps(row(0), _mm256_shuffle_ps::<0x44>(low01, low23));
                _mm256_storeu_ps(row(1), _mm256_shuffle_ps::<0xEE>(low01, low23));
                _mm256_storeu_ps(row(2), _mm256_shuffle_ps::<0x44>(high01, high23));
                _mm256_storeu_ps(row(3), _mm256_shuffle_ps::<0xEE>(high01, high23));
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon {
    use std::{arch::aarch64::*, mem::transmute};

    use super::Vector;

    macro_rules! impl_vector {
        ($register:ty = [$scalar:ty; $lanes:literal]:
         $splat:ident $load:ident $store:ident $add:ident $mul_add:ident $is_negative:ident $select:ident $(, $shift:ident)?) => {
            // Each intrinsic needs only what the trait's contract gives.
            #[allow(unsafe_op_in_unsafe_fn)]
            impl Vector for $register {
                type Scalar = $scalar;
                const LANES: usize = $lanes;

                #[inline(always)]
                unsafe fn splat(value: $scalar) -> Self {
                    $splat(value)
                }
                #[inline(always)]
                unsafe fn load(from: *const $scalar) -> Self {
                    $load(from)
                }
                #[inline(always)]
                unsafe fn store(self, to: *mut $scalar) {
                    $store(to, self)
                }
                // NEON has no masked loads or stores, so part of a register moves lane by lane.
                #[inline(always)]
                unsafe fn load_first(from: *const $scalar, count: usize) -> Self {
                    match count {
                        $lanes => $load(from),
                        _ => transmute::<[$scalar; $lanes], Self>(Vector::load_first(from, count)),
                    }
                }
                #[inline(always)]
                unsafe fn store_first(self, to: *mut $scalar, count: usize) {
                    match count {
                        $lanes => $store(to, self),
                        _ => transmute::<Self, [$scalar; $lanes]>(self).store_first(to, count),
                    }
                }
                #[inline(always)]
                unsafe fn add(self, other: Self) -> Self {
                    $add(self, other)
                }
                #[inline(always)]
                unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                    $mul_add(addend, self, factor)
                }
                #[inline(always)]
                unsafe fn relu(self) -> Self {
                    // `fmax` would turn -0 into 0, which the other registers keep.
                    $select($is_negative(self), $splat(0.0), self)
                }
                $(
                    #[inline(always)]
                    unsafe fn widen_pairs(self) -> [Self; 2] {
                        let words = vreinterpretq_u32_f32(self);
                        let (low, high) = ($shift::<16>(words), vandq_u32(words, vdupq_n_u32(0xFFFF_0000)));
                        [vreinterpretq_f32_u32(low), vreinterpretq_f32_u32(high)]
                    }
                )?
            }
        };
    }

    impl_vector!(float32x4_t = [f32; 4]:
        vdupq_n_f32 vld1q_f32 vst1q_f32 vaddq_f32 vfmaq_f32 vcltzq_f32 vbslq_f32, vshlq_n_u32);
    impl_vector!(float64x2_t = [f64; 2]: vdupq_n_f64 vld1q_f64 vst1q_f64 vaddq_f64 vfmaq_f64 vcltzq_f64 vbslq_f64);

    /// Writes the transpose of the 8×8 block at `from` to `to`. Strides are between rows.
    ///
    /// # Safety
    /// The CPU has NEON, and both blocks are valid.
    #[inline]
    pub(crate) unsafe fn transpose_8x8(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for (top, left) in [(0, 0), (4, 0), (0, 4), (4, 4)] {
            // SAFETY: all accesses are inside the two blocks.
            unsafe {
                let load = |r: isize| vld1q_f32(from.offset((top + r) * from_stride + left));
                // Interleaving twice transposes a 4×4 quarter.
                let (even, odd) = (vzipq_f32(load(0), load(2)), vzipq_f32(load(1), load(3)));
                let (first, last) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
                for (r, row) in (0..).zip([first.0, first.1, last.0, last.1]) {
                    vst1q_f32(to.offset((left + r) * to_stride + top), row);
                }
            }
        }
    }
}
