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
__forceinline__ u64 descriptor(u32 pack) { return 1ull << 62 | 64ull << 32 | pack; }

// Adds a band of rows times COLUMNS columns, for the 32 terms at `byte`. Hopper only starts the product.
// `rows` and `columns` are shared addresses in packs.
template <int COLUMNS> __forceinline__ void multiply_band(i32* sums, u32 rows, u32 columns, int byte) {
#if __CUDA_ARCH__ == 900
    Instructions::by_warpgroup(sums, descriptor(rows + byte / 16), descriptor(columns + byte / 16));
#else
    const int lane = threadIdx.x % WARP;
    u32 a[4], b[4];
    load_matrices<false>(a, 16 * rows + swizzled(threadIdx.x / WARP % 4 * 16 + lane % 16, byte + lane / 16 * 16));
#pragma unroll
    for (int column = 0; column < COLUMNS; column += 16) {
        load_matrices<false>(b, 16 * columns + swizzled(column + lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16));
        Instructions::by_warp(sums + column / 2, a, b);
        Instructions::by_warp(sums + column / 2 + 4, a, b + 2);
    }
#endif
}

#if __CUDA_ARCH__ == 900
#define ON_HOPPER(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define ON_HOPPER(...)
#endif

// Tensor cores give a thread two of every eight columns. Weights are placed so that those are runs of RUN adjacent ones.
template <int RUN> __forceinline__ int column_at(int place) {
    return place / (4 * RUN) * 4 * RUN + place % 8 / 2 * RUN + place % (4 * RUN) / 8 * 2 + place % 2;
}

// Starts copying BYTES to shared memory, if the source is inside its array. A branch would delay the next copy.
template <int BYTES> __forceinline__ void copy_if(bool is_inside, u32 target, const void* source) {
    if constexpr (BYTES == 16)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(target), "l"(source), "r"(int(is_inside)));
    else
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }" ::"r"(target), "l"(source), "r"(int(is_inside)));
}

template <int BYTES> __forceinline__ void fill_if(bool is_outside, u32 target, u32 word) {
    if constexpr (BYTES == 16)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.v4.b32 [%0], {%1, %1, %1, %1}; }" ::"r"(target), "r"(word), "r"(int(is_outside)));
    else
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.b32 [%0], %1; }" ::"r"(target), "r"(word), "r"(int(is_outside)));
}

// A block has GROUPS warpgroups of BANDS bands each. It copies COPY bytes of x at a time, and stores LANES results.
template <class X, class W, class Scaled, class Result, int GROUPS, int BANDS, int COLUMNS, int STAGES, int BLOCKS, int COPY,
          int LANES, bool SLIDES, bool HAS_W_ZERO, bool HAS_MAP>
__global__ void __launch_bounds__(GROUPS * WARPGROUP, BLOCKS)
times_bytes(BY_VALUE Problem<X, W> p, BY_VALUE Results<Scaled, Result> results, BY_VALUE EpilogueMap<HAS_MAP> map) {
    constexpr int THREADS = GROUPS * WARPGROUP, ROWS = GROUPS * BANDS * BAND, RUN = LANES < 2 ? 2 : LANES;
    constexpr int STAGE_BYTES = (ROWS + COLUMNS) * STAGE_TERMS, WARP_ROWS = BANDS * BAND / 4;
    extern __shared__ __align__(1024) u8 shared_bytes[];
    Corner* corners = reinterpret_cast<Corner*>(shared_bytes + STAGES * STAGE_BYTES);
    const int lane = threadIdx.x % WARP, warp_top = threadIdx.x / WARP * WARP_ROWS;
    // Blocks go down a panel of columns, whose weights stay in the L2 cache.
    int across = blockIdx.x, down = p.panel.split(across);
    const int left = (p.bands.split(down) * int(p.panel.value) + across) * COLUMNS, top = down * ROWS;
    // Each warp copies the rows whose corners it has found.
    if (lane < WARP_ROWS) {
        const int row = min(top + warp_top + lane, p.rows - 1);
        if constexpr (SLIDES) {
            int x = row, y = p.outputs[1].split(x);
            const i64 image = p.outputs[0].split(y);
            y = y * p.strides[0] - p.pads[0], x = x * p.strides[1] - p.pads[1];
            const i64 offset = ((image * p.inputs[0] + y) * p.inputs[1] + x) * i64(p.channels.value);
            corners[warp_top + lane] = {offset, row == top + warp_top + lane ? y : p.inputs[0], x};
        }
#pragma unroll
        for (int column = 0; column < COLUMNS; column += 64) map.prefetch(i64(row) * p.columns + min(left + column, p.columns - 1));
    }
    __syncwarp();
    follow_previous_kernel();
    const u32 padding = SLIDES && p.x_zero ? u8(*p.x_zero) * 0x01010101u : 0;

    constexpr int SHARERS = STAGE_TERMS / COPY;
    const int byte = lane % SHARERS * COPY, first_row = warp_top + lane / SHARERS, w_byte = lane % 8 * 16, place = threadIdx.x / 8;
    // Where the thread's copies start, and how many rows and columns there are from those on.
    const X* own_x = p.x + (SLIDES ? 0 : i64(top + first_row) * p.depth);
    const W* own_w = p.w + i64(left + column_at<RUN>(place)) * p.w_stride + w_byte;
    const int own_rows = p.rows - top - first_row, own_columns = p.columns - left - column_at<RUN>(place);
    // The copies run STAGES - 1 steps ahead.
    int next_term = 0, next_slot = 0;
    const auto start_stage = [&] {
        if (next_term < p.depth) {
            const u32 stage = shared_address(shared_bytes) + next_slot * STAGE_BYTES;
            const int term = next_term + byte;
            int channel = term, dx = SLIDES ? p.channels.split(channel) : 0, dy = SLIDES ? p.taps_across.split(dx) : 0;
            dy *= p.dilations[0], dx *= p.dilations[1];
            const X* x = own_x + channel + (i64(dy) * p.inputs[1] + dx) * i32(p.channels.value);
            const int height = term >= p.depth ? 0 : SLIDES ? p.inputs[0] : own_rows;
            const auto place_of = [&](int i) { return stage + swizzled(first_row + i % 8, byte) + i / 8 * 8 * STAGE_TERMS; };
            bool is_inside[WARP_ROWS];
#pragma unroll
            for (int i = 0; i < WARP_ROWS; i += WARP / SHARERS) {
                const Corner corner = SLIDES ? corners[first_row + i] : Corner{i64(i) * p.depth};
                is_inside[i] = SLIDES ? u32(corner.y + dy) < height & u32(corner.x + dx) < p.inputs[1] : i < height;
                copy_if<COPY>(is_inside[i], place_of(i), x + corner.offset);
            }
            // `column_at` only permutes bits, so a thread's columns are as far apart as any other's.
            const int count = next_term + w_byte < p.depth ? own_columns : 0;
#pragma unroll
            for (int i = 0; i < COLUMNS; i += THREADS / 8)
                start_copy(stage + swizzled(place, w_byte) + (ROWS + i) * STAGE_TERMS, own_w + next_term + i64(column_at<RUN>(i)) * p.w_stride,
                           column_at<RUN>(i) < count);
            // Terms past the end meet weights that are zeros, so they matter only to the sums of rows.
            if constexpr (SLIDES || HAS_W_ZERO)
#pragma unroll
                for (int i = 0; i < WARP_ROWS; i += WARP / SHARERS) fill_if<COPY>(!is_inside[i], place_of(i), term < p.depth ? padding : 0);
            next_term += STAGE_TERMS, next_slot = next_slot + 1 == STAGES ? 0 : next_slot + 1;
        }
        end_copy_group();
    };
#pragma unroll 1
    for (int step = 1; step < STAGES; ++step) start_stage();

    // The thread's row `r` is half r % 2 of band r / 2, and its sums for a band alternate in pairs between the halves.
    const int member = lane % 4, band_top = GROUPS > 1 ? threadIdx.x / WARPGROUP * BANDS * BAND : 0;
    const auto row_in_tile = [&](int r) { return band_top + r / 2 * BAND + threadIdx.x / WARP % 4 * 16 + r % 2 * 8 + lane / 4; };
    // The last row and columns stand in for those past the end, which are not stored.
    const auto row_of = [&](int r) { return min(top + row_in_tile(r), p.rows - 1); };
    const auto own_column = [&](int c) { return left + c / RUN * 4 * RUN + member * RUN + c % RUN; };
    const auto column_of = [&](int c) { return min(own_column(c), p.columns - LANES); };
    i32 sums[BANDS][COLUMNS / 2], x_zeros[2 * BANDS], x_sums[2 * BANDS] = {};
    const auto sum = [&](int r, int c) -> i32& { return sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2]; };
#pragma unroll
    for (int r = 0; r < 2 * BANDS; ++r) x_zeros[r] = p.x_zero ? p.x_zero[row_of(r) * p.x_zero_step] : 0;
#pragma unroll
    for (int c = 0; c < COLUMNS / 4; c += LANES) {
        const auto w_sums = load_or_zeros<LANES>(p.w_sums, column_of(c)), bias = load_or_zeros<LANES>(results.bias, column_of(c));
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r)
#pragma unroll
            for (int i = 0; i < LANES; ++i) sum(r, c + i) = bias[i] + u32(-x_zeros[r]) * w_sums[i];
    }

    const auto pin_sums = [&] {
#pragma unroll
        for (int i = 0; i < BANDS * COLUMNS / 2; ++i) asm volatile("" : "+r"(sums[i / (COLUMNS / 2)][i % (COLUMNS / 2)])::"memory");
    };
    pin_sums();
#pragma unroll 1
    for (int term = 0, slot = 0; term < p.depth; term += STAGE_TERMS, slot = slot + 1 == STAGES ? 0 : slot + 1) {
        const u32 stage = (shared_address(shared_bytes) & 0x3ffff) / 16 + slot * (STAGE_BYTES / 16);
        await_copy_groups<STAGES - 2>();
        ON_HOPPER("fence.proxy.async.shared::cta;" ::);
        __syncthreads();
        start_stage();
        ON_HOPPER("wgmma.fence.sync.aligned;" ::);
#pragma unroll
        for (int byte = 0; byte < STAGE_TERMS; byte += 32)
#pragma unroll
            for (int band = 0; band < BANDS; ++band)
                multiply_band<COLUMNS>(sums[band], stage + (band_top + band * BAND) * 8, stage + ROWS * 8, byte);
        ON_HOPPER("wgmma.commit_group.sync.aligned;" ::);
        if constexpr (HAS_W_ZERO)
#pragma unroll
            for (int i = 0; i < 4 * BANDS; ++i) {
                const u8* pack = shared_bytes + slot * STAGE_BYTES + swizzled(row_in_tile(i / 2), 32 * member + i % 2 * 16);
                const auto words = load<4>(reinterpret_cast<const u32*>(pack));
#pragma unroll
                for (int q = 0; q < 4; ++q)
                    x_sums[i / 2] = is_same<X, i8> ? __dp4a(i32(words[q]), 0x01010101, x_sums[i / 2]) : __dp4a(words[q], 0x01010101u, u32(x_sums[i / 2]));
            }
        ON_HOPPER("wgmma.wait_group.sync.aligned 0;" ::);
    }
    pin_sums();

    if constexpr (HAS_W_ZERO)
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r) x_sums[r] = group_sum<4>(x_sums[r]) - u32(x_zeros[r]) * p.depth;
#pragma unroll
    for (int c = 0; c < COLUMNS / 4; c += LANES) {
        const int column = column_of(c);
        const auto rescale = results.template rescaling<LANES>(column);
        // No store comes between the rows' loads, so that those need not wait for each other.
        Pack<Result, LANES> packs[2 * BANDS];
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r) {
            Pack<i32, LANES> own;
#pragma unroll
            for (int i = 0; i < LANES; ++i) own[i] = sum(r, c + i) - (HAS_W_ZERO ? u32(x_sums[r]) * p.w_zero[(column + i) * p.w_zero_step] : 0);
            map.convert(rescale(own), packs[r], i64(row_of(r)) * p.columns + column);
        }
#pragma unroll
        for (int r = 0; r < 2 * BANDS; ++r)
            if (top + row_in_tile(r) < p.rows && column == own_column(c)) store(results.first + i64(row_of(r)) * p.columns + column, packs[r]);
    }
}
