// Attention of halves for few rows, as in decoding, where reading the keys and values takes all the time.
//
// A block has 8 * OCTETS rows of a group. Each warp takes its own steps of 16 keys, straight from global memory into the
// tensor cores' operands, so nothing is shared until the warps merge their parts. The products are transposed: keys and
// features lie along the side of 16, and rows along the side of 8. On Hopper, CLUSTER blocks then merge theirs.

constexpr int STEP = 16;

extern __shared__ __align__(16) f32 shared_parts[];

__forceinline__ u32 transposed_matrix(u32 pair) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

template <class T> __forceinline__ Pack<u32, 4> eight_or_zeros(const T* first, bool is_inside) {
    uint4 words = {};
    if (is_inside) words = *reinterpret_cast<const uint4*>(first);
    return {{words.x, words.y, words.z, words.w}};
}

// Where `local` is in the first block of the cluster.
__forceinline__ f32* in_first_block(f32* local) {
    asm("mapa.u64 %0, %0, 0;" : "+l"(local));
    return local;
}

template <class T, class M, bool MASKED, int HEAD, int OCTETS, int WARPS, int CLUSTER, class Index, int LOOPS>
__global__ void __launch_bounds__(WARPS * WARP)
#if __CUDA_ARCH__ >= 900
__cluster_dims__(CLUSTER)
#endif
attend_few_rows(const T* q, const T* k, const T* v, T* y, const M* mask, f32* parts, BY_VALUE AttentionSizes p,
                BY_VALUE GroupLayout layout, BY_VALUE Nest<OPERANDS, LOOPS> groups) {
    constexpr int ROWS = 8 * OCTETS, SQUARES = (HEAD + 63) / 64, RECORD = PART_HEADER + 64 * SQUARES;
    if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    const u32 shares = u32(layout.splits) * CLUSTER, tiles = (u32(layout.rows) + ROWS - 1) / ROWS;
    const u32 share = blockIdx.x % shares, group = blockIdx.x / shares / tiles;
    const int top = blockIdx.x / shares % tiles * ROWS, rows = min(ROWS, int(layout.rows) - top);
    const int warp = threadIdx.x / WARP, line = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    const int keys = p.key_limit(layout.members.divide(top + rows - 1)), depth = int(p.depth), width = int(p.width);
    const auto row_at = [&](int row) { return top + min(row, rows - 1); };
    Index starts[OPERANDS] = {};
    groups.advance(Index(group), starts);

    // A thread has the scores and sums of rows 2 * quarter + r of each octet.
    int limits[OCTETS][2];
    Index mask_rows[OCTETS][2];
#pragma unroll
    for (int i = 0; i < 2 * OCTETS; ++i) {
        const int row = row_at(i / 2 * 8 + 2 * quarter + i % 2);
        limits[i / 2][i % 2] = p.key_limit(layout.members.divide(row));
        mask_rows[i / 2][i % 2] = starts[MASK] + layout.row_offset(MASK, Index(row));
    }
    // Any order of the features will do, so long as it is the same in q and k.
    Pack<u32, 4> queries[OCTETS][HEAD / 32], key_packs[2][HEAD / 32], value_packs[4][SQUARES];
    M mask_elements[OCTETS][2][2];
    const auto fetch_keys = [&](int first_key) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const Index key = min(first_key + line + 8 * half, keys - 1);
            const T* first = k + (starts[K] + key * Index(layout.strides[K][0])) + 8 * quarter;
#pragma unroll
            for (int i = 0; i < HEAD / 32; ++i) key_packs[half][i] = eight_or_zeros(first + 32 * i, 32 * i + 8 * quarter < depth);
#pragma unroll
            for (int i = 0; i < 2 * OCTETS && MASKED; ++i)
                mask_elements[i / 2][i % 2][half] = mask[mask_rows[i / 2][i % 2] + key * Index(layout.strides[MASK][1])];
        }
    };
    const auto fetch_values = [&](int first_key) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const Index key = min(first_key + 2 * quarter + j % 2 + j / 2 * 8, keys - 1);
            const T* first = v + (starts[V] + key * Index(layout.strides[V][0])) + 8 * line;
#pragma unroll
            for (int i = 0; i < SQUARES; ++i) value_packs[j][i] = eight_or_zeros(first + 64 * i, 64 * i + 8 * line < width);
        }
    };
    const int stride = shares * WARPS * STEP;
    int first_key = (warp * shares + share) * STEP;
    follow_previous_kernel();
    if (first_key < keys) fetch_keys(first_key), fetch_values(first_key);
#pragma unroll
    for (int octet = 0; octet < OCTETS; ++octet) {
        const T* first = q + (starts[Q] + layout.row_offset(Q, Index(row_at(8 * octet + line)))) + 8 * quarter;
#pragma unroll
        for (int i = 0; i < HEAD / 32; ++i) queries[octet][i] = eight_or_zeros(first + 32 * i, 32 * i + 8 * quarter < depth);
    }

    RunningMaximum<f32, 8, 4> maxima[OCTETS][2];
    // Indexed last by r. Entry c is feature 64 (c / 8) + 8 line + c % 8.
    f32 sums[OCTETS][8 * SQUARES][2] = {}, totals[OCTETS][2] = {};
    for (; first_key < keys; first_key += stride) {
        f32 scores[OCTETS][2][2];
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
            f32 products[2][2] = {};
#pragma unroll
            for (int i = 0; i < HEAD / 16; ++i) {
                const u32 *upper = &key_packs[0][i / 2][i % 2 * 2], *lower = &key_packs[1][i / 2][i % 2 * 2];
                const u32 left[4] = {upper[0], lower[0], upper[1], lower[1]};
                multiply_add<T>(products[0], products[1], left, &queries[octet][i / 2][i % 2 * 2]);
            }
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const int r = i / 2, half = i % 2;
                f32 score = products[half][r] * f32(p.scale);
                if constexpr (MASKED) score = masked(score, mask_elements[octet][r][half]);
                scores[octet][r][half] = first_key + line + 8 * half < limits[octet][r] ? score : -infinity<f32>();
            }
        }
        if (first_key + stride < keys) fetch_keys(first_key + stride);
        u32 weights[OCTETS][2];
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                const f32 fading = maxima[octet][r].weigh(scores[octet][r], [](f32 x) { return quick_exp2(x * LOG2_E); });
                totals[octet][r] = totals[octet][r] * fading + (scores[octet][r][0] + scores[octet][r][1]);
#pragma unroll
                for (int c = 0; c < 8 * SQUARES; ++c) sums[octet][c][r] *= fading;
            }
#pragma unroll
            for (int half = 0; half < 2; ++half)
                weights[octet][half] = transposed_matrix(narrow_pair<T>(scores[octet][0][half], scores[octet][1][half]));
        }
#pragma unroll
        for (int c = 0; c < 8 * SQUARES; c += 2) {
            u32 left[4];
#pragma unroll
            for (int i = 0; i < 4; ++i)
                left[i] = __byte_perm(value_packs[i / 2 * 2][c / 8][c % 8 / 2], value_packs[i / 2 * 2 + 1][c / 8][c % 8 / 2], i % 2 ? 0x7632 : 0x5410);
#pragma unroll
            for (int octet = 0; octet < OCTETS; ++octet) multiply_add<T>(sums[octet][c], sums[octet][c + 1], left, weights[octet]);
        }
        if (first_key + stride < keys) fetch_values(first_key + stride);
    }

    // Shared memory has a record for each row of each warp, and then for each row of each block of the cluster.
#pragma unroll
    for (int i = 0; i < 2 * OCTETS; ++i) {
        const int octet = i / 2, r = i % 2, row = 8 * octet + 2 * quarter + r;
        Part<f32, 4> part = {maxima[octet][r].maximum, totals[octet][r]};
#pragma unroll
        for (int distance = 4; distance < WARP; distance *= 2) part.total += __shfl_xor_sync(ALL_LANES, part.total, distance);
#pragma unroll
        for (int c = 0; c < 8 * SQUARES; c += 4) {
            part.sums = {{sums[octet][c][r], sums[octet][c + 1][r], sums[octet][c + 2][r], sums[octet][c + 3][r]}};
            if (row < rows) part.write(shared_parts + (warp * ROWS + row) * RECORD, c / 8 * 64 + 8 * line + c % 8);
        }
    }
    __syncthreads();
    const auto for_each_merged = [&](const f32* records, int count, auto take) {
        for (int item = threadIdx.x; item < rows * 16 * SQUARES; item += WARPS * WARP) {
            const int row = item / (16 * SQUARES), column = item % (16 * SQUARES) * 4;
            if (column >= width) continue;
            Part<f32, 4> part;
            part.merge(records + row * RECORD, ROWS * RECORD, count, column);
            take(part, row, column);
        }
    };
    const auto finish = [&](const Part<f32, 4>& part, int row, int column) {
        if (layout.splits == 1) store(y + (starts[Y] + layout.row_offset(Y, Index(top + row))) + column, part.result<T>(p));
        else part.write(parts + ((group * layout.rows + top + row) * layout.splits + share / CLUSTER) * record_length(p), column);
    };
    if constexpr (CLUSTER > 1) {
        f32* by_block = shared_parts + WARPS * ROWS * RECORD;
        // The first block must have started before its memory is written.
        asm volatile("barrier.cluster.wait;" ::: "memory");
        for_each_merged(shared_parts, WARPS, [&](const Part<f32, 4>& part, int row, int column) {
            part.write(in_first_block(by_block + (share % CLUSTER * ROWS + row) * RECORD), column);
        });
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        if (share % CLUSTER == 0) for_each_merged(by_block, CLUSTER, finish);
    } else {
        for_each_merged(shared_parts, WARPS, finish);
    }
}
