// The joint's gradients. Rows have `width` elements, a multiple of LANES.

// A block reads a tile of frames and a band of PACKS packs of `dh` once, step by step. Each thread keeps the sums
// over steps of FRAMES frames, which are `df`. The sums over the tile's frames go to `parts`, which is
// [batch, tiles, steps, width].
template <class T, int LANES, int THREADS, int PACKS, int FRAMES, bool RELU, bool DROPS, bool MASK>
__global__ void __launch_bounds__(THREADS, 4)
sum_tiles(const T* __restrict__ f, const T* __restrict__ g, const T* __restrict__ dh, const u8* __restrict__ mask,
          T* __restrict__ df, Wide<T>* __restrict__ parts, BY_VALUE Items items, Activation activation,
          const u64* __restrict__ seed, i64 width, i64 tiles, i64 bands) {
    typedef Wide<T> W;
    constexpr int GROUPS = THREADS / PACKS, BAND = PACKS * LANES, STAGES = 3;
    // The next STAGES steps, of which each thread reads only what it fetched itself.
    __shared__ Pack<T, LANES> dh_packs[STAGES][FRAMES][THREADS], g_packs[STAGES][RELU ? THREADS : 1];
    __shared__ Pack<u8, LANES> mask_packs[STAGES][FRAMES][MASK ? THREADS : 1];
    // Steps alternate between two halves, so that one barrier for each is enough.
    __shared__ Pack<W, LANES> by_thread[2][THREADS];

    const int own = threadIdx.x;
    const i64 band = blockIdx.x % u32(bands) * i64(BAND), tile = blockIdx.x / u32(bands);
    const i64 index = u32(tile) / u32(tiles);
    const i64 tile_first = (tile - index * tiles) * GROUPS * FRAMES, first = tile_first + own / PACKS * FRAMES;
    const i64 column = band + own % PACKS * LANES, f_row = index * items.max_frames + first;
    const Item item = items[index];
    const int valid = column < width ? int(max(0ll, min(item.frames - first, i64(FRAMES)))) : 0;

    // Steps are counted in elements, so that they add to addresses.
    const i64 end = tile_first < item.frames ? item.steps * width : 0, plane = items.max_steps * width;
    const i64 first_cell = item.row(first, 0) * width + column, frame_stride = item.pitch * width;
    g += index * plane + column, dh += first_cell, mask += first_cell, parts += tile * plane + band + own;
    const auto fetch = [&](int stage, i64 step) {
        const int frames = step < end ? valid : 0;
        if (RELU && frames > 0) fetch_pack(g_packs[stage][own], g + step);
#pragma unroll
        for (int frame = 0; frame < FRAMES; ++frame) {
            if (frame < frames) fetch_pack(dh_packs[stage][frame][own], dh + frame * frame_stride + step);
            if (MASK && frame < frames) fetch_pack(mask_packs[stage][frame][own], mask + frame * frame_stride + step);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) fetch(stage, stage * width);

    W f_values[FRAMES][LANES], f_sums[FRAMES][LANES] = {};
#pragma unroll
    for (int frame = 0; frame < FRAMES; ++frame) {
        const T* first_value = f + (f_row + frame) * width + column;
        const Pack<T, LANES> pack = RELU && frame < valid ? load<LANES>(first_value) : Pack<T, LANES>{};
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) f_values[frame][lane] = widen(pack[lane]);
    }

    int stage = 0, half = 0;
    for (i64 step = 0; step < end; step += width, stage = stage + 1 < STAGES ? stage + 1 : 0, half ^= 1) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
        const Pack<T, LANES> g_pack = RELU ? g_packs[stage][own] : Pack<T, LANES>{};
        Pack<W, LANES> g_sums = {};
#pragma unroll
        for (int frame = 0; frame < FRAMES; ++frame) {
            if (frame >= valid) break;
            const Pack<T, LANES> terms = dh_packs[stage][frame][own];
            const Pack<u8, LANES> bits = MASK ? mask_packs[stage][frame][own] : Pack<u8, LANES>{};
            const auto kept = activation.draw<DROPS, LANES>(seed, (f_row + frame) * plane + step + column);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                const W sum = f_values[frame][lane] + widen(g_pack[lane]), term = widen(terms[lane]);
                const bool is_kept = MASK ? bits[lane] != 0 : kept[lane] && passes(sum, RELU);
                if (is_kept) f_sums[frame][lane] += term, g_sums[lane] += term;
            }
        }
        by_thread[half][own] = g_sums;
        __syncthreads();
        fetch(stage, step + STAGES * width);
        if (own < BAND && band + own < width) {
            W sum = 0;
#pragma unroll
            for (int group = 0; group < GROUPS; ++group)
                sum += by_thread[half][group * PACKS + own / LANES][own % LANES];
            parts[step] = sum;
        }
    }

#pragma unroll
    for (int frame = 0; frame < FRAMES; ++frame) {
        if (column >= width || first + frame >= items.max_frames) break;
        Pack<T, LANES> pack;
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) pack[lane] = narrow<T>(f_sums[frame][lane] * W(activation.scale));
        store(df + (f_row + frame) * width + column, pack);
    }
}

// Adds up, in order, the parts that `sum_tiles` wrote.
template <class T, int LANES>
__global__ void merge_tiles(const Wide<T>* __restrict__ parts, T* __restrict__ dg, BY_VALUE Items items, f64 scale,
                            i64 width, i64 tiles, i64 tile_frames) {
    const i64 at = global_thread() * LANES, plane = items.max_steps * width;
    const i64 index = at / plane, within = at - index * plane;
    if (index >= items.batch) return;
    const Item item = items[index];
    const i64 written = within < item.steps * width ? (item.frames + tile_frames - 1) / tile_frames : 0;
    Pack<Wide<T>, LANES> sums = {};
#pragma unroll 4
    for (i64 tile = 0; tile < written; ++tile) {
        const Pack<Wide<T>, LANES> part = load<LANES>(parts + (index * tiles + tile) * plane + within);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) sums[lane] += part[lane];
    }
    Pack<T, LANES> pack;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) pack[lane] = narrow<T>(sums[lane] * Wide<T>(scale));
    store(dg + at, pack);
}
