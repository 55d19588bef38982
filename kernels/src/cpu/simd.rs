//! Instruction sets, chosen when the program runs.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Whatever the build's target guarantees.
    Baseline,
    /// Every 64-bit ARM processor has it, so the compiler uses it at the baseline too. This adds the kernels written for it.
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

/// The best level that the processor has. `NDGRAPH_SIMD=baseline` or `avx2` lowers it, to test those paths.
#[inline]
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| match std::env::var("NDGRAPH_SIMD").as_deref() {
        Ok("baseline") => Level::Baseline,
        Ok("avx2") => detect().min(Level::Avx2),
        _ => detect(),
    });
    *LEVEL
}

fn detect() -> Level {
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("f16c") {
            let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            return if wide { Level::Avx512 } else { Level::Avx2 };
        }
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("neon") {
        return Level::Neon;
    }
    Level::Baseline
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into L2.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes nothing that the program can see.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Does [`prefetch`] for `len` elements.
#[inline(always)]
pub(crate) fn prefetch_run<T>(first: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        prefetch(first.wrapping_byte_add(64 * line));
    }
}

/// Keeps the compiler from moving later loads up to here, and emits no instruction.
///
/// On ARM it would load the factors of all a tile's rows first, and spill sums to make room for them.
#[inline(always)]
pub(crate) fn keep_load_order() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is empty.
    unsafe {
        std::arch::asm!("", options(readonly, nostack, preserves_flags));
    }
}

/// Compiles a block once for each [`Level`] and runs the best. On ARM there is one copy, which uses NEON.
///
/// Only code that is inlined into the block gains, so mark what it calls `#[inline(always)]`.
#[macro_export]
macro_rules! vectorized {
    ($($body:tt)*) => {
        $crate::cpu::simd::run_vectorized(#[inline(always)] || { $($body)* })
    };
}

#[doc(hidden)]
#[inline(always)]
pub fn run_vectorized<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        match level() {
            // SAFETY: `level` found these features on this processor.
            Level::Avx512 => return unsafe { avx512(body) },
            // SAFETY: as above.
            Level::Avx2 => return unsafe { avx2(body) },
            Level::Baseline => {}
        }
    }
    body()
}
