// A few rows of halves times 4-bit weights, which are widened in registers on their way to the tensor cores.
//
// A block's warps are ACROSS side by side, each with TILES tiles of 16 columns, and ALONG one after another on the inner
// axis. In a step, a warp takes 128 terms, of which each of four neighbours has a pack of 32 for its columns.

constexpr int PACK_TERMS = 32, STEP_TERMS = 4 * PACK_TERMS;

// Starts copying a pack to shared memory, with zeros after its first `bytes`. A branch would stall the arithmetic around it.
__forceinline__ void copy_if(bool is_wanted, u32 target, const void* source, int bytes) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::"r"(target), "l"(source), "r"(bytes), "r"(int(is_wanted)));
}

template <class T> __forceinline__ u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
    if constexpr (is_same<T, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// Codes `i` and `i + 4` of a word, less their zero point. Under the right exponent, a code's bits are those of a power of
// two plus the code. float16 has room for that in two places, which saves shifts.
template <class T> __forceinline__ u32 centred_pair(u32 word, int i, u32 zero) {
    constexpr bool IS_F16 = is_same<T, f16>;
    const int place = IS_F16 ? i % 2 * 4 : 0;
    const u32 power = !IS_F16 ? 0x43004300 : place ? 0x54005400 : 0x64006400;
    u32 pair;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(pair) : "r"(word >> (4 * i - place)), "r"(0x000f000f << place), "r"(power));
    return multiply_add_pairs<T>(pair, IS_F16 ? 0x3c003c00 : 0x3f803f80, zero * (0x10001 << place) + (power | 0x80008000));
}

// A pack has SCALES scales. If that is 0, a whole step has one, which is applied to the sums.
template <class T, int ROWS, int TILES, int ACROSS, int ALONG, int STAGES, int SCALES, bool HAS_ZEROS, bool HAS_MAP>
__global__ void __launch_bounds__(ACROSS * ALONG * WARP)
times_nibbles(const T* x, const u8* codes, const T* scales, const u8* zeros, T* y, Sizes p, Divisor bands,
              BY_VALUE EpilogueMap<HAS_MAP> map) {
    constexpr int THREADS = ACROSS * ALONG * WARP, WIDTH = 2 * TILES, COLUMNS = 16 * TILES * ACROSS, TERMS = ALONG * STEP_TERMS;
    constexpr int FACTORS = SCALES ? SCALES : 1, ROW_PACKS = TERMS / 8;
    // Each thread reads back the codes that it copied.
    struct Stage { Pack<u32, 4> codes[WIDTH][THREADS], x[ROWS][ROW_PACKS]; };
    extern __shared__ Pack<u32, 4> shared_packs[];
    Stage* stages = reinterpret_cast<Stage*>(shared_packs);
    const int warp = threadIdx.x / WARP, along = warp % ALONG, group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    int band = blockIdx.x;
    const int left = bands.split(band) * COLUMNS, top = band * ROWS, rows = min(ROWS, p.rows - top);
    const int own_left = warp / ALONG * 16 * TILES + group, own_term = along * STEP_TERMS + member * PACK_TERMS;
    // The last column stands in for those past the end.
    const auto column_of = [&](int j) { return min(left + own_left + 8 * j, p.columns - 1); };
    // Eight neighbours read packs that are four apart, in two rows. This puts those in different banks.
    const auto swizzled = [](int row, int pack) { return pack ^ (pack >> 3 & 1) ^ (row & 1) << 1; };

    // Every write goes through the L2 cache, so this is safe even while an earlier kernel writes the lines.
    const int own_columns = min(COLUMNS, p.columns - left);
#pragma unroll 1
    for (int at = threadIdx.x * 64; at < own_columns * p.blocks; at += THREADS * 64)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(scales + i64(left) * p.blocks + at));
    await_previous_kernel();

    // These move on with each stage. Codes past the end may be any, since the terms of x there are zeros.
    const int x_row = threadIdx.x / ROW_PACKS, x_pack = threadIdx.x % ROW_PACKS;
    const u8* next_codes = codes + i64(left + own_left) * p.code_bytes + own_term / 2;
    const T* next_x = x + i64(top + x_row) * p.depth + 8 * x_pack;
    int terms_left = p.depth;
    const u32 codes_place = shared_address(&stages->codes[0][threadIdx.x]), x_place = shared_address(&stages->x[x_row][swizzled(x_row, x_pack)]);
    const auto start_stage = [&](int slot) {
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
            copy_if(own_term < terms_left & own_left + 8 * j < own_columns, codes_place + slot * sizeof(Stage) + j * sizeof(stages->codes[0]),
                    next_codes + i64(8 * j) * p.code_bytes, 16);
#pragma unroll
        for (int row = 0; row < ROWS; row += THREADS / ROW_PACKS)
            copy_if(terms_left > 0 & x_row + row < rows, x_place + slot * sizeof(Stage) + row * sizeof(stages->x[0]), next_x + i64(row) * p.depth,
                    8 * x_pack < terms_left ? 16 : 0);
        end_copy_group();
        next_codes += TERMS / 2, next_x += TERMS, terms_left -= TERMS;
    };
    u32 next_scales[WIDTH][FACTORS], next_zeros[WIDTH][FACTORS];
    const auto block_of = [&](int start, int i) { return min((start + (SCALES ? own_term : along * STEP_TERMS) >> p.block_shift) + i, p.blocks - 1); };
    const auto load_factors = [&](int start) {
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
#pragma unroll
            for (int i = 0; i < FACTORS; ++i) {
                next_scales[j][i] = scales[column_of(j) * p.blocks + block_of(start, i)].bits;
                if constexpr (HAS_ZEROS) next_zeros[j][i] = zeros[column_of(j) * p.zero_bytes + block_of(start, i) / 2];
            }
    };
    load_factors(0);
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; ++stage) start_stage(stage);

    f32 sums[WIDTH][ROWS / 4] = {};
#pragma unroll 1
    for (int start = 0, slot = 0; start < p.depth; start += TERMS, slot = slot + 1 == STAGES ? 0 : slot + 1) {
        u32 scale[WIDTH][FACTORS], zero[WIDTH][FACTORS];
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
#pragma unroll
            for (int i = 0; i < FACTORS; ++i)
                scale[j][i] = next_scales[j][i] * 0x10001, zero[j][i] = HAS_ZEROS ? next_zeros[j][i] >> block_of(start, i) % 2 * 4 & 15 : 8;
        await_copy_groups<STAGES - 2>();
        __syncthreads();
        Pack<u32, 4> words[WIDTH];
#pragma unroll
        for (int j = 0; j < WIDTH; ++j) words[j] = stages[slot].codes[j][threadIdx.x];
        start_stage(slot ? slot - 1 : STAGES - 1);
        load_factors(start + TERMS);

        f32 unscaled[WIDTH][ROWS / 4] = {};
        auto& totals = SCALES ? sums : unscaled;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            // Tensor cores take the terms in any order, so those of x are paired as the codes are.
            u32 pairs[ROWS / 8][4];
#pragma unroll
            for (int band = 0; band < ROWS / 8; ++band) {
                const int row = min(8 * band + group, rows - 1);
                const Pack<u32, 4> terms = stages[slot].x[row][swizzled(row, own_term / 8 + q)];
#pragma unroll
                for (int i = 0; i < 4; ++i) pairs[band][i] = __byte_perm(terms[i / 2], terms[i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
            }
            const auto weight = [&](int j, int i) {
                const u32 centred = centred_pair<T>(words[j][q], i, zero[j][q * FACTORS / 4]);
                return SCALES ? multiply_add_pairs<T>(centred, scale[j][q * FACTORS / 4], 0x80008000) : centred;
            };
#pragma unroll
            for (int i = 0; i < 4; i += 2)
#pragma unroll
                for (int j = 0; j < WIDTH; j += 2) {
                    const u32 weights[] = {weight(j, i), weight(j + 1, i), weight(j, i + 1), weight(j + 1, i + 1)};
#pragma unroll
                    for (int band = 0; band < ROWS / 8; ++band) multiply_add<T>(totals[j] + 2 * band, totals[j + 1] + 2 * band, weights, pairs[band] + i);
                }
        }
        if constexpr (!SCALES)
#pragma unroll
            for (int j = 0; j < WIDTH; ++j)
#pragma unroll
                for (int i = 0; i < ROWS / 4; ++i) sums[j][i] += unscaled[j][i] * widen(T{u16(scale[j][0])});
    }
    allow_next_kernel();

    // The warps' sums are added in a fixed order, so results repeat bit for bit.
    auto partials = reinterpret_cast<f32 (*)[ROWS][COLUMNS + 4]>(shared_packs);
    static_assert(ALONG * sizeof(*partials) <= STAGES * sizeof(Stage));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ROWS / 4; ++i)
#pragma unroll
        for (int j = 0; j < WIDTH; ++j) partials[along][i / 2 * 8 + 2 * member + i % 2][own_left + 8 * j] = sums[j][i];
    __syncthreads();
#pragma unroll
    for (int first = 0; first < ROWS * COLUMNS; first += THREADS) {
        const int index = first + threadIdx.x;
        const int row = index / COLUMNS, column = index % COLUMNS;
        if (row >= rows || column >= own_columns) break;
        f32 total = 0;
#pragma unroll
        for (int part = 0; part < ALONG; ++part) total += partials[part][row][column];
        const i64 to = i64(top + row) * p.columns + left + column;
        y[to] = mapped(map, narrow<T>(total), to);
    }
}
