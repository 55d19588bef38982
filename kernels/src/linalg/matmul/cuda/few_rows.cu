// A product of few rows. A block takes some columns of `b`, and its warps take turns along the inner axis. The blocks
// of a cluster split that axis too. Sums are added in a fixed order, so results repeat bit for bit.

constexpr int WARPS = 8;

// These mirror the types in few_rows.rs.
enum Trigger { AFTER_THE_SUMS, AFTER_THE_PREVIOUS, AT_ONCE };
struct Shares { int splits, terms, prefetched_lines, prefetching_blocks, reads_early; Trigger trigger; };

// Weights are read once, so they are the first to leave the caches.
template <int WORDS> __forceinline__ void load_weights(u32 (&to)[WORDS], const void* from, bool is_inside) {
    static_assert(WORDS == 4);
    to[0] = to[1] = to[2] = to[3] = 0;
    if (is_inside)
        asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}

// Clusters and bulk prefetches came with compute capability 9.0. Before that, the host asks for no split.
#if __CUDA_ARCH__ >= 900
#define SINCE_HOPPER(...) __VA_ARGS__
#else
#define SINCE_HOPPER(...)
#endif

// Brings some of `lines`, evenly spread, into the L2 cache. Every write goes through that, so this is safe even while an
// earlier kernel writes them.
template <class T> __forceinline__ void prefetch_lines(const T* first, i64 stride, int lines, int len, const Shares& shares) {
    if (blockIdx.x >= shares.prefetching_blocks || threadIdx.x % WARP != 0) return;
    for (int i = blockIdx.x + threadIdx.x / WARP * shares.prefetching_blocks; i < shares.prefetched_lines;
         i += WARPS * shares.prefetching_blocks) {
        const int line = min(int(f32(lines) / shares.prefetched_lines * i), lines - 1);
        SINCE_HOPPER(asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first + line * stride), "r"(len * int(sizeof(T)))));
    }
}

// Writes to the shared memory of the cluster's first block.
__forceinline__ void store_in_first_block(f32* place, f32 value) {
    SINCE_HOPPER(asm volatile("{ .reg .u32 remote; mapa.shared::cluster.u32 remote, %0, 0; st.shared::cluster.f32 [remote], %1; }"
                              ::"r"(shared_address(place)), "f"(value) : "memory");)
}

// In each of STEPS steps, a thread reads a pack of terms for each of WIDTH columns, and four neighbours read
// consecutive packs. Tensor cores take the terms in any order, so halves need no shuffling between threads.
template <class T, int ROWS, int WIDTH, int STEPS, bool BY_COLUMNS, bool HAS_PROLOGUE, bool HAS_MAP>
__global__ void __launch_bounds__(WARPS * WARP, 2)
few_rows(const T* a, const T* b, T* c, const T* bias, const T* residual, BY_VALUE Matrices p, Shares shares,
         BY_VALUE Prologue<HAS_PROLOGUE> prologue, BY_VALUE EpilogueMap<HAS_MAP> map) {
    constexpr int LANES = 16 / sizeof(T), DEPTH = 4 * LANES, COLUMNS = 8 * WIDTH;
    constexpr int A_PACKS = is_half<T> ? ROWS / 8 : ROWS, SUMS = is_half<T> ? ROWS / 4 : ROWS;
    constexpr int LOADS = BY_COLUMNS ? WIDTH : LANES, WORDS = BY_COLUMNS ? 4 : WIDTH * sizeof(T) / 4;
    constexpr bool HOLDS_ROUND = !HAS_PROLOGUE && STEPS * A_PACKS <= 4 && !(STEPS * LOADS > 8), ROLLS = HAS_PROLOGUE || HOLDS_ROUND;
    extern __shared__ __align__(16) u8 shared_bytes[];
    T* const own_row = reinterpret_cast<T*>(shared_bytes);
    f32* const partials = reinterpret_cast<f32*>(own_row + (HAS_PROLOGUE ? int(p.k) : 0));
    const int m = p.m, n = p.n, warp = threadIdx.x / WARP;
    const int group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    const int split = blockIdx.x % shares.splits, left = blockIdx.x / shares.splits * COLUMNS;
    const int begin = split * shares.terms, end = min(int(p.k), begin + shares.terms);
    const i64 stride = p.strides[B][BY_COLUMNS];
    const auto column_of = [&](int j) { return BY_COLUMNS ? group + 8 * j : group * WIDTH + j; };

    // A block's shared memory may be written only once it has started.
    if (shares.splits > 1) SINCE_HOPPER(asm volatile("barrier.cluster.arrive.relaxed;"));
    if (shares.trigger == AT_ONCE) allow_next_kernel();
    prefetch_lines(b, stride, BY_COLUMNS ? n : int(p.k), BY_COLUMNS ? int(p.k) : n, shares);

    // Along a column, a warp's steps are adjacent. Otherwise the warps take turns, so that a short axis keeps all busy.
    constexpr int TURN = BY_COLUMNS ? DEPTH : WARPS * DEPTH, ROUND = STEPS * WARPS * DEPTH;
    const int first_term = begin + warp * (BY_COLUMNS ? STEPS : 1) * DEPTH + member * LANES;
    u32 packs[STEPS][LOADS][WORDS];
    const auto fetch = [&](int step, int term) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            // The last columns stand in for those past the end.
            const T* from = BY_COLUMNS ? b + min(left + column_of(i), n - 1) * stride + term
                                       : b + (term + i) * stride + min(left + column_of(0), n - WIDTH);
            load_weights(packs[step][i], from, term < end);
        }
    };
    if (!shares.reads_early) await_previous_kernel();
#pragma unroll
    for (int step = 0; step < STEPS; ++step) fetch(step, first_term + step * TURN);
    await_previous_kernel();
    if (shares.trigger == AFTER_THE_PREVIOUS) allow_next_kernel();

    const auto addends = [&](int index) {
        const int row = index / COLUMNS, column = left + index % COLUMNS;
        const auto of = [&](const T* array, int operand) { return array ? widen(array[p.at(operand, row, column)]) : 0.f; };
        return split == 0 && row < m && column < n ? make_float2(of(bias, BIAS), of(residual, RESIDUAL)) : float2{};
    };
    if constexpr (HAS_PROLOGUE) {
        prologue.template compute<WARPS * WARP>(own_row, int(p.k), begin, end);
        __syncthreads();
    }
    const T* const factor = HAS_PROLOGUE ? own_row : a;
    // These are on their way while the sums are made.
    const float2 first_addends = addends(threadIdx.x);

    f32 sums[WIDTH][SUMS] = {};
#pragma unroll 1
    for (int done = 0; begin + done < end; done += ROUND) {
        // Loads return in order, so those of the left factor go before the next round's weights.
        Pack<u32, 4> xs[HOLDS_ROUND ? STEPS : 1][A_PACKS];
        const auto read_factor = [&](Pack<u32, 4> (&to)[A_PACKS], int term) {
#pragma unroll
            for (int pack = 0; pack < A_PACKS; ++pack) {
                const int row = is_half<T> ? 8 * pack + group : pack;
                to[pack] = {};
                if (row < m && term < end) to[pack] = load<4>(reinterpret_cast<const u32*>(factor + row * p.strides[A][0] + term));
            }
        };
#pragma unroll
        for (int step = 0; step < STEPS && HOLDS_ROUND; ++step) read_factor(xs[step], first_term + done + step * TURN);
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const int term = first_term + done + step * TURN;
            if constexpr (!HOLDS_ROUND) read_factor(xs[0], term);
            // Word `q` of the thread's terms of its column `j`.
            const auto word = [&](int j, int q) {
                if constexpr (BY_COLUMNS) return packs[step][j][q];
                else if constexpr (!is_half<T>) return packs[step][q][j];
                else return __byte_perm(packs[step][2 * q][j / 2], packs[step][2 * q + 1][j / 2], j % 2 ? 0x7632 : 0x5410);
            };
#pragma unroll
            for (int pack = 0; pack < A_PACKS; ++pack) {
                Pack<u32, 4> x = xs[HOLDS_ROUND ? step : 0][pack];
#pragma unroll
                for (int j = 0; j < WIDTH; j += 2)
#pragma unroll
                    for (int q = 0; q < 4; q += 2) {
                        const u32 weights[] = {word(j, q), word(j + 1, q), word(j, q + 1), word(j + 1, q + 1)};
                        if constexpr (is_half<T>) multiply_add<T>(sums[j] + 2 * pack, sums[j + 1] + 2 * pack, weights, &x[q]);
                        else
#pragma unroll
                            for (int i = 0; i < 4; ++i)
                                sums[j + i % 2][pack] += __uint_as_float(weights[i]) * __uint_as_float(x[q + i / 2]);
                    }
            }
            if constexpr (ROLLS) fetch(step, term + ROUND);
        }
#pragma unroll
        for (int step = 0; step < STEPS && !ROLLS; ++step) fetch(step, first_term + done + ROUND + step * TURN);
    }
    allow_next_kernel();

    const int results = m * COLUMNS;
#pragma unroll
    for (int i = 0; i < SUMS; ++i)
#pragma unroll
        for (int j = 0; j < WIDTH; ++j) {
            const int row = is_half<T> ? i / 2 * 8 + 2 * member + i % 2 : i;
            const f32 sum = is_half<T> ? sums[j][i] : group_sum<4>(sums[j][i]);
            if (row < m && (is_half<T> || member == 0)) partials[warp * results + row * COLUMNS + column_of(j)] = sum;
        }
    __syncthreads();
    const auto total = [&](const f32* first, int count) {
        f32 sum = *first;
#pragma unroll 4
        for (int i = 1; i < count; ++i) sum += first[i * results];
        return sum;
    };
    f32* terms = partials;
    int count = WARPS;
    if (shares.splits > 1) {
        terms += WARPS * results, count = shares.splits;
        SINCE_HOPPER(asm volatile("barrier.cluster.wait;" ::: "memory");)
        for (int index = threadIdx.x; index < results; index += WARPS * WARP)
            store_in_first_block(terms + split * results + index, total(partials + index, WARPS));
        SINCE_HOPPER(asm volatile("barrier.cluster.arrive;" ::: "memory");)
        if (split > 0) return;
        SINCE_HOPPER(asm volatile("barrier.cluster.wait;" ::: "memory");)
    }
    for (int index = threadIdx.x; index < results; index += WARPS * WARP) {
        const int row = index / COLUMNS, column = left + index % COLUMNS;
        if (column >= n) continue;
        const float2 own = index == threadIdx.x ? first_addends : addends(index);
        const f32 result = total(terms + index, count) * f32(p.alpha) + own.x + own.y;
        const i64 to = p.at(C, row, column);
        c[to] = mapped(map, narrow<T>(p.relu && result < 0 ? 0.f : result), to);
    }
}
