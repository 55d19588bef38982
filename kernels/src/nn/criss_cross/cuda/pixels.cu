// Kernels that work on each pixel's vector: the changes of layout, and the softmax's gradient.

constexpr int LAYOUT_THREADS = 256, TILE_PIXELS = 128, TILE_PACKS = 8;

// The plane that holds element `slot` of the vector of a pixel in row `y`, or -1 if that element is padding.
template <bool IS_WEIGHTS> __forceinline__ i64 plane_of(const Map& map, i64 planes, i64 slot, i64 y) {
    if (!IS_WEIGHTS) return slot < planes ? slot : -1;
    const i64 other = slot - map.first_column_slot;
    if (other < 0) return slot < map.width ? slot : -1;
    return other == y || other >= map.height ? -1 : map.width + other - (other > y);
}

// Planes are read an element at a time, because an odd size leaves them unaligned. Vectors are written in packs.
template <class T, bool IS_WEIGHTS>
__global__ void __launch_bounds__(LAYOUT_THREADS) to_vectors(const T* __restrict__ planar, T* vectors, Map map, i64 planes, i64 pitch) {
    constexpr int LANES = 16 / sizeof(T), PACKS_EACH = TILE_PIXELS * TILE_PACKS / LAYOUT_THREADS;
    __shared__ Pack<T, LANES> tile[TILE_PIXELS][TILE_PACKS + 1];
    const i64 area = map.height * map.width;
    const u32 across = tiles_along<TILE_PIXELS>(area), deep = tiles_along<TILE_PACKS * LANES>(pitch);
    const i64 image = blockIdx.x / across / deep, first_slot = i64(blockIdx.x / across % deep) * TILE_PACKS * LANES;
    const i64 first_pixel = i64(blockIdx.x % across) * TILE_PIXELS;
    const int pixels = clipped(area - first_pixel, TILE_PIXELS), packs = clipped((pitch - first_slot) / LANES, TILE_PACKS);

    const int own_pixel = threadIdx.x % TILE_PIXELS, own_packs = threadIdx.x / TILE_PIXELS * PACKS_EACH;
    const i64 pixel = first_pixel + min(own_pixel, pixels - 1), y = IS_WEIGHTS ? pixel / map.width : 0;
    const i64 own_slot = first_slot + own_packs * LANES;
    const T* source = planar + image * planes * area + pixel;
    Pack<T, LANES> held[PACKS_EACH];
    if (!IS_WEIGHTS && own_slot + PACKS_EACH * LANES <= planes) {
        source += own_slot * area;
#pragma unroll
        for (int i = 0; i < PACKS_EACH * LANES; ++i, source += area) held[i / LANES][i % LANES] = *source;
    } else {
#pragma unroll
        for (int i = 0; i < PACKS_EACH * LANES; ++i) {
            const i64 plane = plane_of<IS_WEIGHTS>(map, planes, own_slot + i, y);
            held[i / LANES][i % LANES] = plane < 0 ? T{} : source[plane * area];
        }
    }
#pragma unroll
    for (int i = 0; i < PACKS_EACH; ++i) tile[own_pixel][own_packs + i] = held[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < PACKS_EACH; ++i) {
        const int row = (i * LAYOUT_THREADS + threadIdx.x) / TILE_PACKS, pack = threadIdx.x % TILE_PACKS;
        if (row < pixels && pack < packs)
            store(vectors + (image * area + first_pixel + row) * pitch + first_slot + pack * LANES, tile[row][pack]);
    }
}

// A thread takes eight slots of one pixel, which fill a memory sector.
template <class T> __global__ void __launch_bounds__(LAYOUT_THREADS) weights_to_planes(const Wide<T>* vectors, T* planar, Map map) {
    const i64 area = map.height * map.width, planes = map.height + map.width - 1;
    const u32 across = tiles_along<LAYOUT_THREADS>(area), deep = u32(map.slots / 8);
    const i64 image = blockIdx.x / deep / across, first_slot = i64(blockIdx.x % deep) * 8;
    const i64 pixel = i64(blockIdx.x / deep % across) * LAYOUT_THREADS + threadIdx.x, y = pixel / map.width;
    if (pixel >= area) return;
    const Pack<Wide<T>, 8> slots = load<8>(vectors + (image * area + pixel) * map.slots + first_slot);
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) {
        const i64 plane = plane_of<true>(map, planes, first_slot + lane, y);
        if (plane >= 0) planar[(image * planes + plane) * area + pixel] = narrow<T>(slots[lane]);
    }
}

// e = a · (d - Σ a · d). The second pass finds `a` in the cache.
template <class T, int LANES, int PACKS, int GROUP>
__global__ void __launch_bounds__(ROW_THREADS<GROUP>) energy_gradient(const T* __restrict__ a, const T* d, T* e, i64 rows, i64 len) {
    const Row<T, LANES, PACKS, GROUP> row(d, rows, len);
    T mean = 0;
    row.for_each_pack([&](auto column, const Pack<T, LANES>& pack) {
        const Pack<T, LANES> shares = load<LANES>(a + row.offset + column);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) mean += shares[lane] * pack[lane];
    });
    mean = group_sum<GROUP>(mean);
    row.for_each_pack([&](auto column, Pack<T, LANES> pack) {
        const Pack<T, LANES> shares = load<LANES>(a + row.offset + column);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) pack[lane] = shares[lane] * (pack[lane] - mean);
        store(e + row.offset + column, pack);
    });
}
