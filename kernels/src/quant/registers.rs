//! Registers of 32-bit words, for each instruction set.

use crate::cpu::vector::Vector;

/// # Safety
/// Every method needs a CPU with the register's instruction set, and pointers that are valid for `LANES` elements.
pub(super) trait Words: Copy {
    type Floats: Vector<Scalar = f32>;
    const LANES: usize = Self::Floats::LANES;

    unsafe fn splat(word: i32) -> Self;
    unsafe fn load(from: *const i32) -> Self;
    /// A byte in each word.
    unsafe fn load_bytes(from: *const u8) -> Self;
    /// `self >> shift & mask`, without a sign.
    unsafe fn field(self, shift: usize, mask: i32) -> Self;
    unsafe fn to_floats(self) -> Self::Floats;
    /// Adds the four products of each word's bytes, exactly.
    unsafe fn add_products(self, unsigned: Self, signed: Self) -> Self;

    /// The same, for unsigned bytes below 128.
    #[inline(always)]
    unsafe fn add_small_products(self, unsigned: Self, signed: Self) -> Self {
        // SAFETY: the trait's contract.
        unsafe { self.add_products(unsigned, signed) }
    }
}

pub(super) type Portable = [i32; 4];

impl Words for Portable {
    type Floats = [f32; 4];

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self {
        [word; 4]
    }

    #[inline(always)]
    unsafe fn load(from: *const i32) -> Self {
        // SAFETY: the trait's contract.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        // SAFETY: the trait's contract.
        unsafe { from.cast::<[u8; 4]>().read() }.map(i32::from)
    }

    #[inline(always)]
    unsafe fn field(self, shift: usize, mask: i32) -> Self {
        self.map(|word| (word.cast_unsigned() >> shift).cast_signed() & mask)
    }

    #[inline(always)]
    unsafe fn to_floats(self) -> [f32; 4] {
        self.map(|word| word as f32)
    }

    #[inline(always)]
    unsafe fn add_products(mut self, unsigned: Self, signed: Self) -> Self {
        for shift in [0, 8, 16, 24] {
            for (lane, sum) in self.iter_mut().enumerate() {
                *sum =
                    sum.wrapping_add((unsigned[lane] >> shift & 255) * (signed[lane] << (24 - shift) >> 24));
            }
        }
        self
    }
}

#[cfg(target_arch = "x86_64")]
// Each intrinsic needs only what the trait's contract gives.
#[allow(unsafe_op_in_unsafe_fn)]
pub(super) mod x86 {
    use std::arch::{asm, x86_64::*};

    use super::Words;
    use crate::cpu::simd::{Level, level};

    macro_rules! register {
        ($name:ident($register:ty) $floats:ty: $splat:ident $load_bytes:ident($bytes:ident) $shift:ident $and:ident
         $convert:ident $products:expr, $small_products:expr) => {
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub struct $name(pub $register);

            impl Words for $name {
                type Floats = $floats;

                #[inline(always)]
                unsafe fn splat(word: i32) -> Self {
                    Self($splat(word))
                }
                #[inline(always)]
                unsafe fn load(from: *const i32) -> Self {
                    from.cast::<Self>().read_unaligned()
                }
                #[inline(always)]
                unsafe fn load_bytes(from: *const u8) -> Self {
                    Self($load_bytes($bytes(from.cast())))
                }
                #[inline(always)]
                unsafe fn field(self, shift: usize, mask: i32) -> Self {
                    Self($and($shift(self.0, $splat(shift as i32)), $splat(mask)))
                }
                #[inline(always)]
                unsafe fn to_floats(self) -> $floats {
                    $convert(self.0)
                }
                #[inline(always)]
                unsafe fn add_products(self, unsigned: Self, signed: Self) -> Self {
                    Self($products(self.0, unsigned.0, signed.0))
                }
                #[inline(always)]
                unsafe fn add_small_products(self, unsigned: Self, signed: Self) -> Self {
                    Self($small_products(self.0, unsigned.0, signed.0))
                }
            }
        };
    }

    register!(Avx512Vnni(__m512i) __m512: _mm512_set1_epi32 _mm512_cvtepu8_epi32(_mm_loadu_si128) _mm512_srlv_epi32
        _mm512_and_si512 _mm512_cvtepi32_ps _mm512_dpbusd_epi32, _mm512_dpbusd_epi32);
    register!(AvxVnni(__m256i) __m256: _mm256_set1_epi32 _mm256_cvtepu8_epi32(_mm_loadl_epi64) _mm256_srlv_epi32
        _mm256_and_si256 _mm256_cvtepi32_ps _mm256_dpbusd_avx_epi32, _mm256_dpbusd_avx_epi32);
    register!(Avx2(__m256i) __m256: _mm256_set1_epi32 _mm256_cvtepu8_epi32(_mm_loadl_epi64) _mm256_srlv_epi32
        _mm256_and_si256 _mm256_cvtepi32_ps add_in_two_parts, add_small);

    pub fn has_avx512_vnni() -> bool {
        level() >= Level::Avx512 && is_x86_feature_detected!("avx512vnni")
    }

    pub fn has_avx_vnni() -> bool {
        level() >= Level::Avx2 && is_x86_feature_detected!("avxvnni")
    }

    /// `vpmaddubsw` clamps the sum of two products to 16 bits, which it fits if the unsigned bytes are at most 128.
    #[inline(always)]
    unsafe fn add_small(sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        add_pairs(sums, _mm256_maddubs_epi16(unsigned, signed), _mm256_set1_epi16(1))
    }

    #[inline(always)]
    unsafe fn add_in_two_parts(sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        let low = _mm256_and_si256(unsigned, _mm256_set1_epi8(0x7f));
        add_small(add_small(sums, low, signed), _mm256_xor_si256(unsigned, low), signed)
    }

    /// Adds the two products of each word's 16-bit numbers. With intrinsics, the compiler reorders the sums and runs
    /// out of registers.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn add_pairs(mut sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        asm!(
            "vpmaddwd {pairs}, {a}, {b}",
            "vpaddd {sums}, {sums}, {pairs}",
            sums = inout(ymm_reg) sums,
            a = in(ymm_reg) a,
            b = in(ymm_reg) b,
            pairs = out(ymm_reg) _,
            options(nomem, nostack, preserves_flags),
        );
        sums
    }
}

#[cfg(target_arch = "aarch64")]
// Each intrinsic needs only what the trait's contract gives.
#[allow(unsafe_op_in_unsafe_fn)]
pub(super) mod neon {
    use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

    use super::Words;
    use crate::cpu::simd::{Level, level};

    macro_rules! register {
        ($name:ident: $products:ident, $small_products:ident) => {
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub struct $name(pub int32x4_t);

            impl Words for $name {
                type Floats = float32x4_t;

                #[inline(always)]
                unsafe fn splat(word: i32) -> Self {
                    Self(vdupq_n_s32(word))
                }
                #[inline(always)]
                unsafe fn load(from: *const i32) -> Self {
                    from.cast::<Self>().read_unaligned()
                }
                #[inline(always)]
                unsafe fn load_bytes(from: *const u8) -> Self {
                    let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
                    Self(vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))))
                }
                #[inline(always)]
                unsafe fn field(self, shift: usize, mask: i32) -> Self {
                    let shifted = vshlq_u32(vreinterpretq_u32_s32(self.0), vdupq_n_s32(-(shift as i32)));
                    Self(vandq_s32(vreinterpretq_s32_u32(shifted), vdupq_n_s32(mask)))
                }
                #[inline(always)]
                unsafe fn to_floats(self) -> float32x4_t {
                    vcvtq_f32_s32(self.0)
                }
                #[inline(always)]
                unsafe fn add_products(self, unsigned: Self, signed: Self) -> Self {
                    Self($products(self.0, unsigned.0, signed.0))
                }
                #[inline(always)]
                unsafe fn add_small_products(self, unsigned: Self, signed: Self) -> Self {
                    Self($small_products(self.0, unsigned.0, signed.0))
                }
            }
        };
    }

    register!(Dotprod: add_centred, add_signed);
    register!(Neon: add_widened, add_small);

    /// Flipping these bits takes 128 from each unsigned byte, and leaves it signed. As signed bytes, they are -128.
    pub const SIGN_BITS: i32 = i32::from_ne_bytes([0x80; 4]);

    pub fn has_dotprod() -> bool {
        level() == Level::Neon && is_aarch64_feature_detected!("dotprod")
    }

    /// Adds the four products of each word's signed bytes. The intrinsic for `sdot` is not stable.
    #[inline]
    #[target_feature(enable = "dotprod")]
    pub unsafe fn add_signed(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        asm!(
            "sdot {sums:v}.4s, {a:v}.16b, {b:v}.16b",
            sums = inout(vreg) sums,
            a = in(vreg) a,
            b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
        sums
    }

    /// `sdot` needs both factors signed, and `u * s` is `(u - 128) * s - -128 * s`.
    #[inline(always)]
    unsafe fn add_centred(sums: int32x4_t, unsigned: int32x4_t, signed: int32x4_t) -> int32x4_t {
        let signs = vdupq_n_s32(SIGN_BITS);
        let excess = add_signed(vdupq_n_s32(0), signs, signed);
        add_signed(vsubq_s32(sums, excess), veorq_s32(unsigned, signs), signed)
    }

    /// The sum of two products fits 16 bits if the unsigned bytes are below 128.
    #[inline(always)]
    unsafe fn add_small(sums: int32x4_t, unsigned: int32x4_t, signed: int32x4_t) -> int32x4_t {
        let (a, b) = (vreinterpretq_s8_s32(unsigned), vreinterpretq_s8_s32(signed));
        vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)))
    }

    #[inline(always)]
    unsafe fn add_widened(sums: int32x4_t, unsigned: int32x4_t, signed: int32x4_t) -> int32x4_t {
        let low_bytes = vdupq_n_s32(0x00ff_00ff);
        let (even, odd) = (vandq_s32(unsigned, low_bytes), vandq_s32(vshrq_n_s32::<8>(unsigned), low_bytes));
        add_pairs(add_pairs(sums, even, widen_signed(signed, 0)), odd, widen_signed(signed, 1))
    }

    /// The even signed bytes for `part` 0 and the odd ones for 1, as 16-bit numbers.
    #[inline(always)]
    pub unsafe fn widen_signed(words: int32x4_t, part: usize) -> int32x4_t {
        let pairs = vreinterpretq_s16_s32(words);
        vreinterpretq_s32_s16(vshrq_n_s16::<8>(if part == 0 { vshlq_n_s16::<8>(pairs) } else { pairs }))
    }

    /// Adds the two products of each word's 16-bit numbers. Each must fit 16 bits, as an unsigned byte times a signed one does.
    #[inline(always)]
    pub unsafe fn add_pairs(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        vpadalq_s16(sums, vmulq_s16(vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// # Safety
    /// The CPU has `R`.
    unsafe fn assert_products_are_exact<R: Words>() {
        let word = |bytes: [u8; 4]| i32::from_ne_bytes(bytes);
        for (u, s) in (0..=255u8).flat_map(|u| (0..=255u8).map(move |s| (u, s))) {
            // The first word has four equal products, which is the most that a 16-bit sum can be asked to hold.
            let unsigned: [[u8; 4]; 16] = std::array::from_fn(|lane| [u, u ^ lane as u8, u >> (lane % 2), u]);
            let signed: [[u8; 4]; 16] =
                std::array::from_fn(|lane| [s, s, s ^ (lane * 17) as u8, s >> (lane % 3)]);
            for mask in [255, 127] {
                let unsigned = unsigned.map(|bytes| bytes.map(|byte| byte & mask));
                let term = |lane: usize, at: usize| {
                    i32::from(unsigned[lane][at]) * i32::from(signed[lane][at].cast_signed())
                };
                let expected = Vec::from_iter(
                    (0..R::LANES).map(|lane| (0..4).fold(-7, |sum, at| sum + term(lane, at)) as f32),
                );
                let mut actual = vec![0.0; R::LANES];
                // SAFETY: the caller's contract, and no register has more than 16 lanes.
                unsafe {
                    let (a, b) = (R::load(unsigned.map(word).as_ptr()), R::load(signed.map(word).as_ptr()));
                    let start = R::splat(-7);
                    let sums =
                        if mask == 255 { start.add_products(a, b) } else { start.add_small_products(a, b) };
                    sums.to_floats().store(actual.as_mut_ptr());
                }
                assert_eq!(actual, expected, "{}: {u} & {mask} times {s}", std::any::type_name::<R>());
            }
        }
    }

    #[test]
    fn every_register_multiplies_every_pair_of_bytes_exactly() {
        // SAFETY: each register's instruction set is detected first, unless the architecture guarantees it.
        unsafe {
            assert_products_are_exact::<Portable>();
            #[cfg(target_arch = "aarch64")]
            {
                assert_products_are_exact::<neon::Neon>();
                if neon::has_dotprod() {
                    assert_products_are_exact::<neon::Dotprod>();
                }
            }
            #[cfg(target_arch = "x86_64")]
            {
                use crate::cpu::simd::{Level, level};
                if level() >= Level::Avx2 {
                    assert_products_are_exact::<x86::Avx2>();
                }
                if x86::has_avx_vnni() {
                    assert_products_are_exact::<x86::AvxVnni>();
                }
                if x86::has_avx512_vnni() {
                    assert_products_are_exact::<x86::Avx512Vnni>();
                }
            }
        }
    }
}
