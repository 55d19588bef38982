// Attention of halves on tensor cores. Rows of q, k, v and y are dense and start on packs, and have at most HEAD elements.
//
// Each warp has 16 queries, which stay in its registers, as do their scores. A square's keys are in such an order that
// a thread's 16 scores are those of adjacent keys, so that it reads the mask in whole packs.

constexpr int THREADS = 2 * SIDE, STAGES = 3;

// For each stage, the keys and then the values: a square of each, or two for a HEAD above 64.
extern __shared__ Square shared_squares[];

__forceinline__ u32 key_in_row(u32 row) { return row / 2 % 4 * 16 + row / 8 * 2 + row % 2; }

// How the mask's rows lie. Their elements are always adjacent, and packed rows are whole packs of eight.
enum { NO_MASK, UNALIGNED_MASK, PACKED_MASK };

template <class T, class M, int MASKING, int HEAD, class Index, int LOOPS>
__global__ void __launch_bounds__(THREADS, HEAD <= SIDE ? 4 : 2)
attend_halves(const T* q, const T* k, const T* v, T* y, const M* mask, f32*, BY_VALUE AttentionSizes p, BY_VALUE GroupLayout layout,
              BY_VALUE Nest<OPERANDS, LOOPS> heads) {
    constexpr int SQUARES = (HEAD + SIDE - 1) / SIDE;
    constexpr bool IS_MASKED = MASKING != NO_MASK;
    // Later queries go first, since causal ones have more keys.
    const u32 queries = u32(p.queries), tiles = (queries + SIDE - 1) / SIDE, top = (tiles - 1 - blockIdx.x % tiles) * SIDE;
    const int keys = int(p.key_limit(min(top + SIDE, queries) - 1)), depth = int(p.depth), width = int(p.width);
    const u32 upper_query = top + threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4;
    const int quarter = threadIdx.x % 4;

    Index starts[OPERANDS] = {};
    heads.advance(Index(blockIdx.x / tiles), starts);
    const auto row_of = [&](int operand, u32 row) { return starts[operand] + Index(row) * Index(layout.strides[operand][0]); };
    const auto query = [&](int r) { return min(upper_query + 8 * r, queries - 1); };
    const int fetched_key = key_in_row(threadIdx.x / 8), fetched_column = threadIdx.x % 8 * 8;
    k += starts[K] + fetched_key * layout.strides[K][0] + fetched_column, v += starts[V] + fetched_key * layout.strides[V][0] + fetched_column;
    const u32 first_target = shared_squares[0].address(threadIdx.x / 8, threadIdx.x % 8);
    // Each call takes the next square of keys.
    const auto fetch = [&](int stage, int first_key) {
#pragma unroll
        for (int sweep = 0; sweep < SIDE && first_key < keys; sweep += THREADS / 8) {
            const int key = key_in_row(sweep);
#pragma unroll
            for (int square = 0; square < SQUARES; ++square) {
                const u32 target = first_target + (stage * 2 * SQUARES + square) * sizeof(Square) + sweep * 128;
                const bool has_key = key < keys - first_key - fetched_key;
                start_copy(target, k + key * layout.strides[K][0] + square * SIDE, has_key && square * SIDE + fetched_column < depth);
                start_copy(target + SQUARES * sizeof(Square), v + key * layout.strides[V][0] + square * SIDE, has_key && square * SIDE + fetched_column < width);
            }
        }
        k += SIDE * layout.strides[K][0], v += SIDE * layout.strides[V][0];
        end_copy_group();
    };
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage, stage * SIDE);

    u32 own_queries[HEAD / 16][4];
#pragma unroll
    for (int i = 0; i < HEAD / 4; ++i) {
        const T* pair = q + row_of(Q, query(i % 2)) + 2 * quarter + i / 2 * 8;
        own_queries[i / 4][i % 4] = i / 2 * 8 < depth ? *reinterpret_cast<const u32*>(pair) : 0;
    }

    // A mask may hold values that would overflow in units of log 2.
    const f32 scale = f32(p.scale) * (IS_MASKED ? 1.0f : LOG2_E);
    const auto exponential = [](f32 x) { return quick_exp2(IS_MASKED ? x * LOG2_E : x); };
    const int keys_seen_by_all = int(p.key_limit(top));
    RunningMaximum<f32, 4> maxima[2];
    SquareSums sums[SQUARES] = {};
    f32 totals[2][2] = {};
    for (int first_key = 0, stage = 0; first_key < keys; first_key += SIDE, stage = stage + 1 == STAGES ? 0 : stage + 1) {
        await_copy_groups<STAGES - 2>();
        publish_squares();
        const Square *key_squares = shared_squares + stage * 2 * SQUARES, *value_squares = key_squares + SQUARES;
        const int own_key = first_key + 16 * quarter;
        Pack<M, 8> mask_packs[2][2];
        SquareSums products[1];
        with_products(products, [&] {
#pragma unroll
            for (int step = 0; step < HEAD / 16; ++step)
                products[0].start_product<T, true>(own_queries[step], key_squares[step / 4], step % 4, step > 0);
        }, [&] {
#pragma unroll
            for (int i = 0; i < 4 && MASKING == PACKED_MASK; ++i)
                mask_packs[i / 2][i % 2] = load<8>(mask + (row_of(MASK, query(i / 2)) + min(own_key + i % 2 * 8, (keys - 1) / 8 * 8)));
            fetch(stage == 0 ? STAGES - 1 : stage - 1, first_key + (STAGES - 1) * SIDE);
        });

        auto& scores = products[0].values;
#pragma unroll
        for (int i = 0; i < 32; ++i) {
            const int r = i / 16, c = i % 16;
            scores[r][c] *= scale;
            if constexpr (MASKING == PACKED_MASK) scores[r][c] = masked(scores[r][c], mask_packs[r][c / 8][c % 8]);
            if constexpr (MASKING == UNALIGNED_MASK)
                scores[r][c] = masked(scores[r][c], c < keys - own_key ? (mask + (row_of(MASK, query(r)) + own_key))[c] : M{});
        }
        if (first_key + SIDE > keys_seen_by_all) {
#pragma unroll
            for (int i = 0; i < 32; ++i)
                if (i % 16 >= int(p.key_limit(query(i / 16))) - own_key) scores[i / 16][i % 16] = -infinity<f32>();
        }
        u32 weights[4][4];
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const f32 fading = maxima[r].weigh(scores[r], exponential);
            totals[r][0] *= fading;
#pragma unroll
            for (int c = 0; c < 16 * SQUARES; ++c) sums[c / 16].values[r][c % 16] *= fading;
#pragma unroll
            for (int c = 0; c < 16; c += 2) weights[c / 4][c % 4 + r] = narrow_pair<T>(scores[r][c], scores[r][c + 1]);
        }
        with_products(sums, [&] {
#pragma unroll
            for (int i = 0; i < 4 * SQUARES; ++i) sums[i / 4].template start_product<T, false>(weights[i % 4], value_squares[i / 4], i % 4, true);
        }, [&] {
            // Dividing by the total of the rounded weights cancels most of what their rounding does to the sums.
            const u32 ones[2] = {narrow_pair<T>(1.0f, 1.0f), narrow_pair<T>(1.0f, 1.0f)};
            pin(totals[0][0]);
#pragma unroll
            for (int step = 0; step < 4; ++step) multiply_add<T>(totals[0], totals[1], weights[step], ones);
        });
    }

    // The results pass through a square, so that they are written in whole rows.
    __syncthreads();
    const u32 warp_top = threadIdx.x / WARP * 16;
#pragma unroll
    for (int square = 0; square < SQUARES; ++square) {
        auto& rows = shared_squares[square].packs;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            const u32 row = upper_query % SIDE + 8 * r;
            const f32 factor = 1.0f / totals[r][0];
            const bool is_zero = p.gives_zeros(totals[r][0]);
#pragma unroll
            for (int c = 0; c < 16; c += 2) {
                const u32 pair = narrow_pair<T>(sums[square].values[r][c] * factor, sums[square].values[r][c + 1] * factor);
                reinterpret_cast<u32*>(&rows[row][c / 2 ^ row % 8])[quarter] = is_zero ? 0 : pair;
            }
        }
        __syncwarp();
#pragma unroll
        for (int sweep = 0; sweep < 16; sweep += 4) {
            const u32 row = warp_top + sweep + threadIdx.x % WARP / 8, pack = threadIdx.x % 8;
            if (top + row < queries && int(square * SIDE + pack * 8) < width)
                store(reinterpret_cast<u16*>(y + row_of(Y, top + row)) + square * SIDE + pack * 8, rows[row][pack ^ row % 8]);
        }
    }
}
