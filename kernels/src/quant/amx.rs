//! Intel's matrix extensions, in which one instruction multiplies 16 rows of 16 words by 16 lines of a panel.

use std::{
    arch::{asm, x86_64::__cpuid_count},
    sync::LazyLock,
};

use super::{
    panels::PANEL_COLS,
    tiles::{RowForm, STRIP_COLS, Tile, Tiles},
};
use crate::cpu::simd::{Level, level, prefetch};

/// The rows of a tile register, each of 16 words.
pub(super) const SIDE: usize = 16;

/// Whether the CPU has them for bytes and for bfloat16, and this process may use them.
pub(super) fn is_available() -> bool {
    static IS_AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        const BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        // Newer versions of Rust have made it safe.
        #[allow(unused_unsafe)]
        // SAFETY: every x86-64 processor has `cpuid`.
        let features = unsafe { __cpuid_count(7, 0) }.edx;
        level() >= Level::Avx512 && features & BF16_TILE_INT8 == BF16_TILE_INT8 && is_permitted()
    });
    *IS_AVAILABLE
}

/// Linux saves the registers only for a process that has asked it to.
fn is_permitted() -> bool {
    const ARCH_PRCTL: i64 = 158;
    const REQUEST_PERMISSION: i64 = 0x1023;
    const TILE_DATA: i64 = 18;
    let mut outcome = ARCH_PRCTL;
    if cfg!(target_os = "linux") {
        // SAFETY: the call takes no memory, and changes only these registers.
        unsafe {
            asm!("syscall", inout("rax") outcome, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA, out("rcx") _, out("r11") _, options(nostack));
        }
    }
    outcome == 0
}

/// While it lives, this thread's eight registers have their full size.
pub(super) struct Configured(());

impl Configured {
    pub(super) fn new() -> Self {
        assert!(is_available());
        let mut table = [0u8; 64];
        table[0] = 1;
        for register in 0..8 {
            (table[16 + 2 * register], table[48 + register]) = (4 * SIDE as u8, SIDE as u8);
        }
        // SAFETY: the extensions are there, and the table is of palette 1.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &table, options(nostack, readonly, preserves_flags)) };
        Self(())
    }
}

impl Drop for Configured {
    fn drop(&mut self) {
        // SAFETY: `new` found the extensions.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
    }
}

/// Registers 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights. The compiler never uses any of them, so
/// they last from one instruction to the next.
///
/// # Safety
/// The thread is [`Configured`]. The rows are [`RowForm::Tiled`], and the sums have room for whole registers.
unsafe fn run<const ARE_BYTES: bool>(tile: &Tile<'_>) {
    macro_rules! load {
        ($register:literal, $from:expr, $stride:expr) => {
            asm!(concat!("tileloadd ", $register, ", [{} + {}]"), in(reg) $from, in(reg) $stride, options(nostack, readonly, preserves_flags))
        };
    }
    macro_rules! multiply {
        ($registers:literal) => {
            if ARE_BYTES {
                asm!(concat!("tdpbusd ", $registers), options(nostack, nomem, preserves_flags))
            } else {
                asm!(concat!("tdpbf16ps ", $registers), options(nostack, nomem, preserves_flags))
            }
        };
    }
    macro_rules! store {
        ($register:literal, $to:expr) => {
            asm!(concat!("tilestored [{} + {}], ", $register), in(reg) $to, in(reg) 4 * STRIP_COLS, options(nostack, preserves_flags))
        };
    }
    let (is_tall, is_wide) = (tile.rows.len() > SIDE, tile.panels > 1);
    let stride = tile.rows.get(1).map_or(0, |second| second.addr() - tile.rows[0].addr());
    // SAFETY: the caller's contract.
    unsafe {
        asm!(
            "tilezero tmm0",
            "tilezero tmm1",
            "tilezero tmm2",
            "tilezero tmm3",
            options(nostack, nomem, preserves_flags)
        );
        for line in (0..tile.run_lines).step_by(SIDE) {
            let (rows, weights) = (tile.rows[0].add(4 * line), tile.weights.add(line * PANEL_COLS));
            load!("tmm4", rows, stride);
            load!("tmm6", weights, 4 * PANEL_COLS);
            multiply!("tmm0, tmm4, tmm6");
            if is_wide {
                load!("tmm7", weights.add(tile.panel_len), 4 * PANEL_COLS);
                multiply!("tmm1, tmm4, tmm7");
            }
            if is_tall {
                load!("tmm5", rows.add(SIDE * stride), stride);
                multiply!("tmm2, tmm5, tmm6");
                if is_wide {
                    multiply!("tmm3, tmm5, tmm7");
                }
            }
            let ahead = line * tile.prefetch_step..(line + SIDE) * tile.prefetch_step;
            ahead.step_by(64).for_each(|offset| prefetch(tile.prefetch.wrapping_add(offset)));
        }
        store!("tmm0", tile.sums);
        if is_wide {
            store!("tmm1", tile.sums.add(PANEL_COLS));
        }
        if is_tall {
            store!("tmm2", tile.sums.add(SIDE * STRIP_COLS));
            if is_wide {
                store!("tmm3", tile.sums.add(SIDE * STRIP_COLS + PANEL_COLS));
            }
        }
    }
}

pub(super) fn tiles<const ARE_BYTES: bool>() -> Option<Tiles> {
    is_available().then_some(Tiles { rows: 2 * SIDE, panels: 2, form: RowForm::Tiled, run: run::<ARE_BYTES> })
}
