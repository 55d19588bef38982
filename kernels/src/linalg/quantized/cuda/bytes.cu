// Products and convolutions of 8-bit integers on tensor cores. A convolution's patches are gathered straight into
// shared memory (implicit GEMM). Blocks are small, so that one multiplies while its neighbour writes its results.
//
// The host prints `Instructions` before this file.

constexpr int WARPGROUP = 4 * WARP;
// A warpgroup's products have this many rows, and a stage has this many terms.
constexpr int BAND = 64, STAGE_TERMS = 128;

// Mirrors `Problem` in bytes.rs. Pairs are along y, then x.
template <class X, class W> struct Problem {
    const X *x, *x_zero;
    const W *w, *w_zero;
    const i32* w_sums;
    Divisor panel, bands, channels, taps_across, outputs[2];
    i32 rows, columns, depth, w_stride, x_zero_step, w_zero_step;
    i32 inputs[2], strides[2], dilations[2], pads[2];
};

// Where the window of a row starts.
struct alignas(16) Corner {
    i64 offset;
    i32 y, x;
};

// The 128-byte swizzle.
__forceinline__ u32 swizzled(int row, int byte) { return row * STAGE_TERMS + (byte ^ row % 8 * 16); }

// For `wgmma`: groups of eight rows are 64 packs apart, and the swizzle spans 128 bytes.
__forceinline__ u64 descriptor(u32 address) { return 1ull << 62 | 64ull << 32 | 1 << 16 | (address & 0x3ffff) >> 4; }

// Adds a band of rows times COLUMNS columns, for the 32 terms at `byte`. Hopper only starts the product.
template <int COLUMNS> __forceinline__ void multiply_band(i32* sums, u32 rows, u32 columns, int byte) {
#if __CUDA_ARCH__ == 900 && !defined(BY_WARP)
    Instructions::by_warpgroup(sums, descriptor(rows + byte), descriptor(columns + byte));
#else
    const int lane = threadIdx.x % WARP;
    u32 a[4], b[4];
    load_matrices<false>(a, rows + swizzled(threadIdx.x / WARP % 4 * 16 + lane % 16, byte + lane / 16 * 16));
#pragma unroll
    for (int column = 0; column < COLUMNS; column += 16) {
        load_matrices<false>(b, columns + swizzled(column + lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16));
        Instructions::by_warp(sums + column / 2, a, b);
        Instructions::by_warp(sums + column / 2 + 4, a, b + 2);
    }
#endif
}

#if __CUDA_ARCH__ == 900 && !defined(BY_WARP)
#define ON_HOPPER(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define ON_HOPPER(...)
#endif

// Tensor cores give a thread two of every eight columns. Weights are placed so that those are runs of RUN adjacent ones.
template <int RUN> __forceinline__ int column_at(int place) {
    return place / (4 * RUN) * 4 * RUN + place % 8 / 2 * RUN + place % (4 * RUN) / 8 * 2 + place % 2;
}

template <int BYTES> __forceinline__ void copy_or_fill(u32 target, const void* source, bool is_inside, u32 fill) {
    if constexpr (BYTES == 16)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; @!p st.shared.v4.b32 [%0], {%3, %3, %3, %3}; }"
                     ::"r"(target), "l"(source), "r"(int(is_inside)), "r"(fill) : "memory");
    else
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; @!p st.shared.b32 [%0], %3; }"
                     ::"r"(target), "l"(source), "r"(int(is_inside)), "r"(fill) : "memory");
}

// A block has GROUPS warpgroups of BANDS bands each. It copies COPY bytes of x at a time, and stores LANES results.
template <class X, class W, class Scaled, class Result, int GROUPS, int BANDS, int COLUMNS, int STAGES, int PENDING, int BLOCKS, int COPY,
          int LANES, bool SLIDES, bool HAS_W_ZERO, bool HAS_MAP>
__global__ void __launch_bounds__(GROUPS * WARPGROUP, BLOCKS)
times_bytes(BY_VALUE Problem<X, W> p, BY_VALUE Results<Scaled, Result> results, BY_VALUE EpilogueMap<HAS_MAP> map) {
    constexpr int THREADS = GROUPS * WARPGROUP, ROWS = GROUPS * BANDS * BAND, RUN = LANES < 2 ? 2 : LANES;
    constexpr int STAGE_BYTES = (ROWS + COLUMNS) * STAGE_TERMS, AHEAD = STAGES - 1 - PENDING;
    extern __shared__ __align__(1024) u8 shared_bytes[];
    const int steps = (p.depth + STAGE_TERMS - 1) / STAGE_TERMS;
    Corner* corners = reinterpret_cast<Corner*>(shared_bytes + min(steps, STAGES) * STAGE_BYTES);
    // Blocks go down a panel of columns, whose weights stay in the L2 cache.
    int across = blockIdx.x, down = p.panel.split(across);
    const int left = (p.bands.split(down) * int(p.panel.value) + across) * COLUMNS, top = down * ROWS;
    if constexpr (SLIDES) {
        for (int row = threadIdx.x; row < ROWS; row += THREADS) {
            int x = min(top + row, p.rows - 1), y = p.outputs[1].split(x);
            const i64 image = p.outputs[0].split(y);
            y = y * p.strides[0] - p.pads[0], x = x * p.strides[1] - p.pads[1];
            corners[row] = {((image * p.inputs[0] + y) * p.inputs[1] + x) * i64(p.channels.value), y, x};
        }
        __syncthreads();
    }
    follow_previous_kernel();
    if (left >= p.columns) return;

    const u32 padding = SLIDES && p.x_zero ? u8(*p.x_zero) * 0x01010101u : 0;
    // The last row and column stand in for those past the end. Terms past the end are zeros.
    const auto start_stage = [&](int step, int slot) {
        if (step < steps) {
            const u32 stage = shared_address(shared_bytes) + slot * STAGE_BYTES;
            constexpr int SHARERS = STAGE_TERMS / COPY;
            const int byte = threadIdx.x % SHARERS * COPY, term = step * STAGE_TERMS + byte;
            int channel = term, dx = SLIDES ? p.channels.split(channel) : 0, dy = SLIDES ? p.taps_across.split(dx) : 0;
            dy *= p.dilations[0], dx *= p.dilations[1];
            const X* first = p.x + (i64(dy) * p.inputs[1] + dx) * i64(p.channels.value) + channel;
            const bool exists = term < p.depth;
#pragma unroll
            for (int i = 0; i < ROWS; i += THREADS / SHARERS) {
                const int row = i + threadIdx.x / SHARERS;
                if constexpr (SLIDES) {
                    const Corner corner = corners[row];
                    const bool is_inside = exists & u32(corner.y + dy) < p.inputs[0] & u32(corner.x + dx) < p.inputs[1];
                    copy_or_fill<COPY>(stage + swizzled(row, byte), first + corner.offset, is_inside, exists ? padding : 0);
                } else {
                    copy_or_fill<COPY>(stage + swizzled(row, byte), p.x + i64(min(top + row, p.rows - 1)) * p.depth + term, exists, 0);
                }
            }
            const int w_byte = threadIdx.x % 8 * 16, w_term = step * STAGE_TERMS + w_byte;
#pragma unroll
            for (int i = 0; i < COLUMNS; i += THREADS / 8) {
                const int place = i + threadIdx.x / 8, column = min(left + column_at<RUN>(place), p.columns - 1);
                start_copy(stage + swizzled(ROWS + place, w_byte), p.w + i64(column) * p.w_stride + min(w_term, p.w_stride - 16), w_term < p.depth);
            }
        }
        end_copy_group();
    };
#pragma unroll
    for (int step = 0; step < AHEAD; ++step) start_stage(step, step);

    // The thread's row `r` is half r % 2 of band r / 2, and its sums for a band alternate in pairs between the halves.
    const int member = threadIdx.x % 4, band_top = threadIdx.x / WARPGROUP * BANDS * BAND;
    const auto row_in_block = [&](int r) { return band_top + r / 2 * BAND + threadIdx.x / WARP % 4 * 16 + r % 2 * 8 + threadIdx.x % WARP / 4; };
    const auto column_of = [&](int c) { return left + c / RUN * 4 * RUN + member * RUN + c % RUN; };
    i32 sums[BANDS][COLUMNS / 2], x_zeros[2 * BANDS], x_sums[2 * BANDS] = {};
    const auto sum = [&](int r, int c) -> i32& { return sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2]; };
#pragma unroll
    for (int r = 0; r < 2 * BANDS; ++r) {
        const int row = min(top + row_in_block(r), p.rows - 1);
        x_zeros[r] = p.x_zero ? p.x_zero[row * p.x_zero_step] : 0;
#pragma unroll
        for (int c = 0; c < COLUMNS / 4; c += RUN) map.prefetch(i64(row) * p.columns + min(column_of(c), p.columns - LANES));
    }
#pragma unroll
    for (int c = 0; c < COLUMNS / 4; c += LANES) {
        const int column = min(column_of(c), p.columns - LANES);
        const auto w_sums = load_or_zeros<LANES>(p.w_sums, column), bias = load_or_zeros<LANES>(results.bias, column);
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r)
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) sum(r, c + lane) = bias[lane] - u32(x_zeros[r]) * w_sums[lane];
    }

    const auto pin_sums = [&] {
#pragma unroll
        for (int i = 0; i < BANDS * COLUMNS / 2; ++i) asm volatile("" : "+r"(sums[i / (COLUMNS / 2)][i % (COLUMNS / 2)])::"memory");
    };
    pin_sums();
#pragma unroll 1
    for (int step = 0, slot = 0; step < steps; ++step, slot = slot + 1 == STAGES ? 0 : slot + 1) {
        const u32 stage = shared_address(shared_bytes) + slot * STAGE_BYTES;
        await_copy_groups<AHEAD - 1>();
        ON_HOPPER("fence.proxy.async.shared::cta;" ::);
        __syncthreads();
        ON_HOPPER("wgmma.fence.sync.aligned;" ::);
#pragma unroll
        for (int byte = 0; byte < STAGE_TERMS; byte += 32)
#pragma unroll
            for (int band = 0; band < BANDS; ++band)
                multiply_band<COLUMNS>(sums[band], stage + (band_top + band * BAND) * STAGE_TERMS, stage + ROWS * STAGE_TERMS, byte);
        ON_HOPPER("wgmma.commit_group.sync.aligned;" ::);
        start_stage(step + AHEAD, slot + AHEAD - (slot + AHEAD >= STAGES ? STAGES : 0));
        if constexpr (HAS_W_ZERO)
#pragma unroll
            for (int i = 0; i < 4 * BANDS; ++i) {
                const auto words = load<4>(reinterpret_cast<const u32*>(shared_bytes + slot * STAGE_BYTES + swizzled(row_in_block(i / 2), 32 * member + i % 2 * 16)));
#pragma unroll
                for (int q = 0; q < 4; ++q)
                    x_sums[i / 2] = is_same<X, i8> ? __dp4a(i32(words[q]), 0x01010101, x_sums[i / 2]) : __dp4a(words[q], 0x01010101u, u32(x_sums[i / 2]));
            }
        ON_HOPPER("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING));
    }
    ON_HOPPER("wgmma.wait_group.sync.aligned 0;" ::);
    pin_sums();

    if constexpr (HAS_W_ZERO)
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r) x_sums[r] = group_sum<4>(x_sums[r]) - u32(x_zeros[r]) * p.depth;
#pragma unroll
    for (int c = 0; c < COLUMNS / 4; c += LANES) {
        const int column = min(column_of(c), p.columns - LANES);
        const auto rescale = results.template rescaling<LANES>(column);
        // No store comes between the rows' loads, so that those need not wait for each other.
        Pack<Result, LANES> packs[2 * BANDS];
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r) {
            Pack<i32, LANES> own;
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane)
                own[lane] = sum(r, c + lane) - (HAS_W_ZERO ? u32(x_sums[r]) * p.w_zero[(column + lane) * p.w_zero_step] : 0);
            map.convert(rescale(own), packs[r], i64(min(top + row_in_block(r), p.rows - 1)) * p.columns + column);
        }
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r)
            if (top + row_in_block(r) < p.rows && column == column_of(c)) store(results.first + i64(top + row_in_block(r)) * p.columns + column, packs[r]);
    }
}
