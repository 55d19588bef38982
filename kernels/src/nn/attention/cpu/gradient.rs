//! Attention's gradient on the CPU. A task has one head, and takes its queries a tile at a time, with whole rows of scores.

use ndgraph_runtime::Operand;
use ndgraph_shape::{LoopNest, Result};

use super::{
    super::{Attention, Gradients, K, MASK, Q, Sizes, V, matrix_strides},
    add_product, dot_rows,
    scores::{Group, weigh},
    transposed,
};
use crate::{
    cpu::{lanes::sum_of, parallel::try_for_each_task, try_with_scratch},
    linalg::gemm::{Matrix, Tiled, copy, padded_stride, part, threads_for},
    vectorized,
};

const TILE_QUERIES: usize = 96;
/// The keys in one product, whose operands then stay in the L2 cache.
const TILE_KEYS: usize = 256;

/// It does not read `y`.
///
/// # Safety
/// As for [`run`](super::run). The gradients are of `T` too. `dq`, `dk` and `dv` have dense rows and overlap nothing.
pub unsafe fn run_gradient<T: Tiled>(attention: &Attention<'_>, gradients: &Gradients<'_>) -> Result<()> {
    let heads = attention.groups(attention.sizes().ungrouped());
    let Sizes { groups, queries, keys, depth, width, .. } = heads.sizes;
    let operands = [gradients.dy, gradients.dq, gradients.dk, gradients.dv];
    let nest = LoopNest::new(gradients.dy.shape(), 0..gradients.dy.rank() - 2, &operands.map(Operand::info));
    let work = [groups, queries, keys, 2 * (depth + width)].into_iter().fold(1, usize::saturating_mul);
    let stride = padded_stride::<T>(keys);
    let scratch_len = (2 * queries.min(TILE_QUERIES) + depth + width).saturating_mul(stride);
    try_for_each_task(groups, threads_for(work) > 1, &|index| {
        let matrices = std::array::from_fn(|position| {
            let [row_stride, col_stride] = matrix_strides(operands[position]);
            Matrix::new(operands[position].at(nest.offset(position, index)).cast(), row_stride, col_stride)
        });
        let head = Group { attention, groups: &heads, index };
        // SAFETY: the caller's contract, and each head has its own gradients.
        try_with_scratch::<T, _>(scratch_len, |scratch| unsafe {
            differentiate(head, matrices, scratch, stride)
        })
    })
}

/// `scratch` has rows of `stride` elements: one for each feature of k and v, and two for each query of a tile.
unsafe fn differentiate<T: Tiled>(
    head: Group<'_>,
    [dy, dq, dk, dv]: [Matrix<T>; 4],
    scratch: &mut [T],
    stride: usize,
) {
    let (Sizes { queries, keys, depth, width, .. }, scale) = (head.groups.sizes, head.attention.scale);
    let ([q, k, v], mask) = ([Q, K, V].map(|position| head.matrix::<T>(position)), head.matrix(MASK));
    let rows_of = |elements: &mut [T]| Matrix::row_major(elements.as_mut_ptr(), stride);
    // The gradients of k and v are added up transposed, so that their products read the scores by rows.
    let (sums, scratch) = scratch.split_at_mut((depth + width) * stride);
    sums.fill(T::zero());
    let sums = rows_of(sums);
    let (key_sums, value_sums) = (sums, sums.starting_at(depth, 0));
    let (weights, slopes) = scratch.split_at_mut(scratch.len() / 2);
    let tiles = queries.div_ceil(TILE_QUERIES);
    for tile in (0..tiles).map(|tile| part(queries, 6, tiles, tile)) {
        let (rows, seen) = (tile.len(), head.key_limit(tile.end));
        let [q, dy, dq] = [q, dy, dq].map(|matrix| matrix.starting_at(tile.start, 0));
        let stretches = (0..seen).step_by(TILE_KEYS).map(|key| (key, TILE_KEYS.min(seen - key)));
        // SAFETY: the queries and keys are within the operands, and the scratch was sized for them.
        unsafe {
            for (key, len) in stretches.clone() {
                dot_rows([rows, len, depth], q, k.starting_at(key, 0), scale, rows_of(&mut weights[key..]));
                dot_rows([rows, len, width], dy, v.starting_at(key, 0), scale, rows_of(&mut slopes[key..]));
            }
            vectorized! {
                for (at, query) in tile.clone().enumerate() {
                    let [weights, slopes] = [&mut *weights, &mut *slopes].map(|all| &mut all[at * stride..][..seen]);
                    head.mask(mask, query, 0, weights);
                    through_softmax(head, query, weights, slopes);
                    dq.at(at, 0).write_bytes(0, depth);
                }
            }
            for (key, len) in stretches {
                let (weights, slopes) = (rows_of(&mut weights[key..]), rows_of(&mut slopes[key..]));
                add_product([rows, depth, len], slopes, k.starting_at(key, 0), dq);
                add_product([depth, len, rows], transposed(q), slopes, key_sums.starting_at(0, key));
                add_product([width, len, rows], transposed(dy), weights, value_sums.starting_at(0, key));
            }
        }
    }
    // SAFETY: the sums and the gradients have these extents.
    unsafe {
        copy(transposed(key_sums), keys, depth, dk);
        copy(transposed(value_sums), keys, width, dv);
    }
}

/// Turns a row's scores into the weights that met the values, and the gradients of those into the scores' own.
#[inline(always)]
unsafe fn through_softmax<T: Tiled>(head: Group<'_>, query: usize, weights: &mut [T], slopes: &mut [T]) {
    let (mut maximum, mut total) = (T::neg_infinity(), T::zero());
    weigh(weights, &mut maximum, &mut total);
    if head.gives_zeros(total) {
        weights.fill(T::zero());
        return slopes.fill(T::zero());
    }
    // SAFETY: the caller's contract.
    unsafe { head.drop_out(query, 0, slopes) };
    let factor = total.recip();
    for (weight, slope) in weights.iter_mut().zip(&mut *slopes) {
        *weight *= factor;
        *slope *= *weight;
    }
    let delta = sum_of(slopes, |slope| slope);
    slopes.iter_mut().zip(&*weights).for_each(|(slope, &weight)| *slope -= weight * delta);
    // SAFETY: as above.
    unsafe { head.drop_out(query, 0, weights) };
}
