// Attention in any dtype, with any strides and head sizes. Threads form 8 rows of 16, and each has 4 x 4 elements of a tile.

constexpr int QUERIES = 32, COLUMNS = 64, STEP = 16, THREADS = 128;

// Adds Σ left[i][row] * right[i][column] over STEP values of i.
template <class W> __forceinline__ void accumulate(W (&sums)[4][4], const W (*left)[QUERIES + 4], const W (*right)[COLUMNS + 4]) {
#pragma unroll
    for (int i = 0; i < STEP; ++i) {
        const Pack<W, 4> a = load<4>(&left[i][threadIdx.x / 16 * 4]), b = load<4>(&right[i][threadIdx.x % 16 * 4]);
#pragma unroll
        for (int r = 0; r < 4; ++r)
#pragma unroll
            for (int c = 0; c < 4; ++c) sums[r][c] = fma(a[r], b[c], sums[r][c]);
    }
}

// A block has QUERIES rows of a group and one split of its keys. It computes COLUMNS of the result's columns, so wider heads
// repeat their scores.
template <class T, class M, bool DROPS, int LOOPS>
__global__ void __launch_bounds__(THREADS)
attend(const T* q, const T* k, const T* v, T* y, const M* mask, Wide<T>* parts, BY_VALUE AttentionSizes p, BY_VALUE GroupLayout layout,
       BY_VALUE Nest<OPERANDS, LOOPS> groups, BY_VALUE Dropout dropout) {
    typedef Wide<T> W;
    // `left` holds a stretch of the queries' depth and then the weights; `right` the keys' and then some values.
    __shared__ __align__(16) W left[COLUMNS][QUERIES + 4];
    __shared__ __align__(16) W right[STEP][COLUMNS + 4];
    const u32 across = (p.width + COLUMNS - 1) / COLUMNS, splits = layout.splits, down = (layout.rows + QUERIES - 1) / QUERIES;
    const u32 split = blockIdx.x / across % splits, tile = blockIdx.x / across / splits, group = tile / down;
    const i64 top = i64(tile % down) * QUERIES, first_column = i64(blockIdx.x % across) * COLUMNS;
    const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;

    i64 starts[OPERANDS] = {};
    groups.advance(i64(group), starts);
    const auto at = [&](int operand, i64 i, i64 j) { return starts[operand] + i * layout.strides[operand][0] + j * layout.strides[operand][1]; };
    // The query and the member of each of the block's rows. Past the last row, it is repeated.
    __shared__ i64 queries[QUERIES], members[QUERIES];
    if (threadIdx.x < QUERIES) {
        i64 member = min(top + threadIdx.x, layout.rows - 1);
        queries[threadIdx.x] = layout.members.split(member), members[threadIdx.x] = member;
    }
    __syncthreads();
    const auto in_row = [&](int operand, int i, i64 j) { return at(operand, queries[i], j) + members[i] * layout.member_strides[operand]; };
    HeadDraws draws[4];
#pragma unroll
    for (int r = 0; r < 4 && DROPS; ++r) draws[r].start(dropout, group * layout.members.value + members[row + r]);

    RunningMaximum<W, 16> maxima[4];
    W sums[4][4] = {}, own_totals[4] = {};
    const i64 keys = p.key_limit(queries[QUERIES - 1]);
    for (i64 first_key = split * COLUMNS; first_key < keys; first_key += splits * COLUMNS) {
        W scores[4][4] = {};
        for (i64 start = 0; start < p.depth; start += STEP) {
            const int step = threadIdx.x % STEP;
            const bool is_inside = start + step < p.depth;
#pragma unroll
            for (int pass = 0; pass < COLUMNS; pass += THREADS / STEP) {
                const int i = pass + threadIdx.x / STEP;
                if (pass < QUERIES) left[step][i] = is_inside ? widen(q[in_row(Q, i, start + step)]) : W(0);
                right[step][i] = is_inside && first_key + i < keys ? widen(k[at(K, first_key + i, start + step)]) : W(0);
            }
            __syncthreads();
            accumulate(scores, left, right);
            __syncthreads();
        }
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            const i64 query = queries[row + r];
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                const i64 key = first_key + column + c;
                scores[r][c] *= W(p.scale);
                if (key >= p.key_limit(query)) scores[r][c] = -infinity<W>();
                else if (mask) scores[r][c] = masked(scores[r][c], mask[in_row(MASK, row + r, key)]);
            }
            const W fading = maxima[r].weigh(scores[r], [](W x) { return W(exp(x)); });
            own_totals[r] *= fading;
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                sums[r][c] *= fading, own_totals[r] += scores[r][c];
                if constexpr (DROPS) scores[r][c] *= draws[r].keeps(u32(query), u32(first_key + column + c)) ? W(dropout.boost) : W(0);
                left[column + c][row + r] = scores[r][c];
            }
        }
        for (int start = 0; start < COLUMNS && first_key + start < keys; start += STEP) {
            const int j = threadIdx.x % COLUMNS;
#pragma unroll
            for (int pass = 0; pass < STEP; pass += THREADS / COLUMNS) {
                const int i = pass + threadIdx.x / COLUMNS;
                const i64 key = first_key + start + i;
                right[i][j] = key < keys && first_column + j < p.width ? widen(v[at(V, key, first_column + j)]) : W(0);
            }
            __syncthreads();
            accumulate(sums, left + start, right);
            __syncthreads();
        }
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        const Part<W, 4> part = {maxima[r].maximum, group_sum<16>(own_totals[r]), {{sums[r][0], sums[r][1], sums[r][2], sums[r][3]}}};
        const i64 own_column = first_column + column;
        if (top + row + r >= layout.rows || own_column >= p.width) continue;
        if (splits > 1) part.write(parts + ((group * layout.rows + top + row + r) * splits + split) * record_length(p), own_column);
        const Pack<T, 4> result = part.template result<T>(p);
#pragma unroll
        for (int c = 0; c < 4; ++c)
            if (splits == 1 && own_column + c < p.width) y[in_row(Y, row + r, own_column + c)] = result[c];
    }
}
