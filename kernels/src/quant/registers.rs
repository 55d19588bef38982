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
