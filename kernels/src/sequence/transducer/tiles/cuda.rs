//! The passes' launches.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{BLOCK_CELLS, Tile};
use crate::{
    cuda::{ByValue, Grid, Launcher, Module, PACK_BYTES, WARP},
    launch,
    sequence::transducer::items::{STREAMING_HEADER, transducer_module},
};

static TILES: Module = transducer_module!(STREAMING_HEADER, include_str!("tiles.cu"));

/// How many loads a thread has in flight.
const PACKS: usize = 4;

/// # Safety
/// All operands must be dense, aligned, prepared for the launcher's stream and shaped as the tile says. `next` must hold
/// classes.
pub unsafe fn edges(
    launcher: &Launcher<'_>,
    tile: Tile,
    [x, next, edges, normalizers]: [Operand<'_>; 4],
) -> Result<()> {
    let group = (tile.classes * x.dtype().size() / (PACKS * PACK_BYTES)).next_power_of_two().min(WARP);
    let grid = Grid::covering(tile.cells * group, BLOCK_CELLS);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, TILES.tile_edges[x.dtype(), group, PACKS], grid, (ByValue(tile), x, next, edges, normalizers))
    }
}

/// # Safety
/// As for [`edges`].
pub unsafe fn gradient(
    launcher: &Launcher<'_>,
    tile: Tile,
    [x, next, normalizers, slopes, dloss, dx, sums]: [Operand<'_>; 7],
) -> Result<()> {
    let bands = (tile.classes * x.dtype().size()).div_ceil(WARP * PACK_BYTES);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            TILES.tile_gradient[x.dtype(), BLOCK_CELLS, PACKS],
            Grid::new(tile.cells.div_ceil(BLOCK_CELLS) * bands, BLOCK_CELLS),
            (ByValue(tile), x, next, normalizers, slopes, dloss, dx, sums, bands)
        )
    }
}
