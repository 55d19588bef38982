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

// A block computes COLUMNS of the result's columns, so wider heads repeat their scores.
template <class T, class M, int LOOPS>
__global__ void __launch_bounds__(THREADS)
attend(const T* q, const T* k, const T* v, T* y, const M* mask, BY_VALUE AttentionSizes p, BY_VALUE Nest<OPERANDS, LOOPS> heads) {
    typedef Wide<T> W;
    // `left` holds a stretch of the queries' depth and then the weights; `right` the keys' and then some values.
    __shared__ __align__(16) W left[COLUMNS][QUERIES + 4];
    __shared__ __align__(16) W right[STEP][COLUMNS + 4];
    const i64 across = (p.width + COLUMNS - 1) / COLUMNS, down = (p.queries + QUERIES - 1) / QUERIES, block = blockIdx.x;
    const i64 top = block / across % down * QUERIES, first_column = block % across * COLUMNS;
    const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;

    i64 starts[OPERANDS] = {};
    heads.advance(block / across / down, starts);
    const auto at = [&](int operand, i64 i, i64 j) {
        return starts[operand] + i * p.strides[operand][0] + j * p.strides[operand][1];
    };

    RunningMaximum<W, 16> maxima[4];
    W sums[4][4] = {}, own_totals[4] = {};
    const i64 keys = p.key_limit(min(top + QUERIES, p.queries) - 1);
    for (i64 first_key = 0; first_key < keys; first_key += COLUMNS) {
        W scores[4][4] = {};
        for (i64 start = 0; start < p.depth; start += STEP) {
            const int step = threadIdx.x % STEP;
            const bool is_inside = start + step < p.depth;
#pragma unroll
            for (int pass = 0; pass < COLUMNS; pass += THREADS / STEP) {
                const int i = pass + threadIdx.x / STEP;
                if (pass < QUERIES) left[step][i] = is_inside && top + i < p.queries ? widen(q[at(Q, top + i, start + step)]) : W(0);
                right[step][i] = is_inside && first_key + i < keys ? widen(k[at(K, first_key + i, start + step)]) : W(0);
            }
            __syncthreads();
            accumulate(scores, left, right);
            __syncthreads();
        }
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            const i64 query = min(top + row + r, p.queries - 1);
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                const i64 key = first_key + column + c;
                scores[r][c] *= W(p.scale);
                if (key >= p.key_limit(query)) scores[r][c] = -infinity<W>();
                else if (mask) scores[r][c] = masked(scores[r][c], mask[at(MASK, query, key)]);
            }
            const W fading = maxima[r].weigh(scores[r], [](W x) { return W(exp(x)); });
            own_totals[r] *= fading;
#pragma unroll
            for (int c = 0; c < 4; ++c) sums[r][c] *= fading, own_totals[r] += left[column + c][row + r] = scores[r][c];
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
        const W total = group_sum<16>(own_totals[r]);
#pragma unroll
        for (int c = 0; c < 4; ++c)
            if (top + row + r < p.queries && first_column + column + c < p.width)
                y[at(Y, top + row + r, first_column + column + c)] = narrow<T>(p.gives_zeros(total) ? W(0) : sums[r][c] / total);
    }
}
