//! Launching the kernels that address their operands by groups of heads, and splitting a group's keys among blocks.

use ndgraph_shape::{DType, Result};
use smallvec::SmallVec;

use super::{
    super::{Attention, Groups, OPERANDS, Sizes},
    AttentionSizes, DROPOUT_HEADER, DeviceDropout, HEADER, LANES, is_packed,
};
use crate::{
    cuda::{
        DeviceNest, Divisor, Entry, Grid, IntoParameter, Launcher, MMA_HEADER, Module, Parameter, WARP,
        index_dtype,
    },
    random::PHILOX_HEADER,
};

const GROUPS_HEADER: &str = include_str!("groups.cuh");

static MERGE: Module = Module(&[HEADER, GROUPS_HEADER]);
static PLAIN: Module =
    Module(&[HEADER, GROUPS_HEADER, PHILOX_HEADER, DROPOUT_HEADER, include_str!("plain.cu")]);
static FEW_ROWS: Module = Module(&[MMA_HEADER, HEADER, GROUPS_HEADER, include_str!("few_rows.cu")]);
static TENSOR: Module =
    Module(&[MMA_HEADER, include_str!("squares.cuh"), HEADER, GROUPS_HEADER, include_str!("tensor.cu")]);

// As in the kernels.
const THREADS: usize = 128;
const PLAIN_ROWS: usize = 32;
const SIDE: usize = 64;
const STAGES: usize = 3;
const PART_HEADER: usize = 4;
pub(super) const WIDEST_TILED_HEAD: usize = 128;

/// The warps in a block of `attend_few_rows`, and the blocks in a cluster.
const WARPS: usize = 8;
const CLUSTER: usize = 8;
/// Two for each multiprocessor of an H100. Splits do not depend on the GPU, so that a workspace's size follows from shapes.
const ENOUGH_BLOCKS: usize = 264;
/// The keys for which a block is worth a split. The second launch takes as long as a few more steps of each warp.
const SPLIT_KEYS: usize = 4 * 16 * WARPS;
/// One thread merges a column of all the splits.
const MOST_SPLITS: usize = 64;

/// Mirrors `GroupLayout` in groups.cuh.
#[repr(C)]
struct GroupLayout {
    strides: [[isize; 2]; OPERANDS],
    member_strides: [isize; OPERANDS],
    members: Divisor,
    rows: usize,
    splits: usize,
}

/// Whether tiles of one head's queries would be mostly empty.
pub(super) fn is_decoding(sizes: &Sizes) -> bool {
    sizes.queries <= 16 && sizes.rows() <= 64
}

/// Whether `attend_few_rows` ends sooner than Hopper's kernel, whose tiles would leave most of the GPU idle.
pub(super) fn is_little_work(sizes: &Sizes) -> bool {
    Sharing::of(sizes).tiles <= ENOUGH_BLOCKS
}

/// How `attend_few_rows` shares out the work.
struct Sharing {
    octets: usize,
    /// Of rows, in all the groups.
    tiles: usize,
    /// The blocks that share the keys without a second launch, on a GPU that has clusters.
    cluster: usize,
}

impl Sharing {
    /// A cache that grows changes it once, where it starts to need the second launch.
    fn of(sizes: &Sizes) -> Self {
        let octets = if sizes.queries == 1 && sizes.members <= 8 || sizes.head(1) > 128 { 1 } else { 2 };
        let tiles = sizes.groups * sizes.rows().div_ceil(8 * octets);
        let fits_clusters = tiles * CLUSTER <= ENOUGH_BLOCKS && sizes.keys <= CLUSTER * SPLIT_KEYS;
        let cluster = if sizes.queries == 1 && fits_clusters { CLUSTER } else { 1 };
        Self { octets, tiles, cluster }
    }
}

/// Into how many ranges the keys are split, whose parts a second launch merges.
fn splits(sizes: &Sizes, dtype: DType) -> usize {
    let (blocks, keys_per_split) = if sizes.suits_tensor_cores(dtype) {
        let Sharing { tiles, cluster, .. } = Sharing::of(sizes);
        // A block of wider heads takes over half of a multiprocessor's registers, so it counts as two.
        (tiles * cluster * if sizes.head(1) > SIDE { 2 } else { 1 }, SPLIT_KEYS * cluster)
    } else {
        (plain_blocks(sizes), SIDE)
    };
    (ENOUGH_BLOCKS / blocks.max(1)).min(sizes.keys.div_ceil(keys_per_split)).clamp(1, MOST_SPLITS)
}

fn plain_blocks(sizes: &Sizes) -> usize {
    sizes.groups * sizes.rows().div_ceil(PLAIN_ROWS) * sizes.width.div_ceil(SIDE)
}

/// How many elements of `dtype`'s accumulator the splits' parts take.
pub fn workspace_len(sizes: &Sizes, dtype: DType) -> usize {
    match splits(sizes, dtype) {
        1 => 0,
        splits => sizes.groups * sizes.rows() * splits * (PART_HEADER + sizes.width.next_multiple_of(4)),
    }
}

/// The parameters that these kernels share.
struct Launch<'a> {
    launcher: &'a Launcher<'a>,
    attention: &'a Attention<'a>,
    sizes: Sizes,
    layout: GroupLayout,
    nest: DeviceNest,
    workspace: *mut u8,
}

impl<'a> Launch<'a> {
    fn new(
        launcher: &'a Launcher<'a>,
        attention: &'a Attention<'a>,
        sizes: Sizes,
        splits: usize,
        workspace: *mut u8,
    ) -> Self {
        let Groups { strides, member_strides, nest, .. } = attention.groups(sizes);
        let layout = GroupLayout {
            strides,
            member_strides,
            members: Divisor::new(sizes.members),
            rows: sizes.rows(),
            splits,
        };
        Self { launcher, attention, sizes, layout, nest: DeviceNest::new(&nest, OPERANDS), workspace }
    }

    fn index_dtype(&self) -> DType {
        index_dtype(self.sizes.groups, &self.attention.operands())
    }

    /// Runs `entry`, which may have a `last` parameter of its own, and then merges its splits.
    unsafe fn run(&self, entry: Entry<'_>, grid: Grid, last: Option<Parameter<'_>>) -> Result<()> {
        let &Attention { q, k, v, y, mask, .. } = self.attention;
        let addresses = [Some(q), Some(k), Some(v), Some(y), mask].map(IntoParameter::into_parameter);
        let [q, k, v, y, mask] = addresses.each_ref().map(Parameter::new);
        let sizes = AttentionSizes::new(self.attention);
        let (parts, sizes) = (Parameter::new(&self.workspace), Parameter::new(&sizes));
        let (layout, nest) = (Parameter::new(&self.layout), self.nest.parameter());
        let parameters: SmallVec<[_; 10]> =
            [q, k, v, y, mask, parts, sizes, layout, nest].into_iter().chain(last).collect();
        // SAFETY: the caller's contract, and the parameters are those of each kernel.
        unsafe { self.launcher.launch(&entry, grid, &parameters)? };
        if self.layout.splits == 1 {
            return Ok(());
        }
        let arguments = [self.attention.y.dtype().into(), self.nest.loops.into()];
        let grid = Grid::new(self.sizes.groups * self.sizes.rows(), THREADS).overlapping_if_small();
        // SAFETY: as above.
        unsafe {
            self.launcher.launch(
                &Entry::new(&MERGE, "merge_splits", &arguments),
                grid,
                &[parts, y, sizes, layout, nest],
            )
        }
    }
}

/// # Safety
/// As for [`run`](super::run).
pub(super) unsafe fn run_plain(
    launcher: &Launcher<'_>,
    attention: &Attention<'_>,
    workspace: *mut u8,
) -> Result<()> {
    let (sizes, dtype) = (attention.sizes(), attention.y.dtype());
    let launch = Launch::new(launcher, attention, sizes, splits(&sizes, dtype), workspace);
    let arguments = [
        dtype.into(),
        attention.mask_dtype().into(),
        attention.dropout.is_some().into(),
        launch.nest.loops.into(),
    ];
    let grid = Grid::new(plain_blocks(&sizes) * launch.layout.splits, THREADS);
    // SAFETY: the caller's contract.
    unsafe {
        launch.run(
            Entry::new(&PLAIN, "attend", &arguments),
            grid,
            Some(Parameter::new(&DeviceDropout::new(attention.dropout))),
        )
    }
}

/// # Safety
/// As for [`run`](super::run), and the operands must suit the tensor cores.
pub(super) unsafe fn run_few_rows(
    launcher: &Launcher<'_>,
    attention: &Attention<'_>,
    workspace: *mut u8,
) -> Result<()> {
    let (sizes, dtype) = (attention.sizes(), attention.y.dtype());
    let launch = Launch::new(launcher, attention, sizes, splits(&sizes, dtype), workspace);
    let Sharing { octets, tiles, cluster } = Sharing::of(&sizes);
    let cluster = if launcher.properties().architecture >= 90 { cluster } else { 1 };
    let arguments = [
        dtype.into(),
        attention.mask_dtype().into(),
        attention.mask.is_some().into(),
        sizes.head(32).into(),
        octets.into(),
        WARPS.into(),
        cluster.into(),
        launch.index_dtype().into(),
        launch.nest.loops.into(),
    ];
    let records = (WARPS + if cluster > 1 { cluster } else { 0 }) * 8 * octets;
    let shared_bytes = records * (PART_HEADER + sizes.head(SIDE)) * size_of::<f32>();
    let grid =
        Grid::new(tiles * launch.layout.splits * cluster, WARPS * WARP).with_shared_bytes(shared_bytes);
    // SAFETY: the caller's contract.
    unsafe {
        launch.run(Entry::new(&FEW_ROWS, "attend_few_rows", &arguments), grid.overlapping_if_small(), None)
    }
}

/// # Safety
/// As for [`run_few_rows`], and the heads must be narrow enough and the mask's rows dense.
pub(super) unsafe fn run_tiled(launcher: &Launcher<'_>, attention: &Attention<'_>) -> Result<()> {
    let (sizes, dtype) = (attention.sizes().ungrouped(), attention.y.dtype());
    let launch = Launch::new(launcher, attention, sizes, 1, std::ptr::null_mut());
    // As tensor.cu numbers them.
    let masking =
        attention.mask.map_or(0, |mask| 1 + usize::from(sizes.keys.is_multiple_of(LANES) && is_packed(mask)));
    let arguments = [
        dtype.into(),
        attention.mask_dtype().into(),
        masking.into(),
        sizes.head(16).into(),
        launch.index_dtype().into(),
        launch.nest.loops.into(),
    ];
    let shared_bytes = STAGES * 2 * sizes.head(SIDE) * SIDE * dtype.size();
    let grid =
        Grid::new(sizes.groups * sizes.queries.div_ceil(SIDE), THREADS).with_shared_bytes(shared_bytes);
    // SAFETY: the caller's contract.
    unsafe { launch.run(Entry::new(&TENSOR, "attend_halves", &arguments), grid, None) }
}
