// The three primitives, as a matrix product for each row and each column of the map.

extern __shared__ Pack<u32, 4> shared_memory[];

// A row or a column of one image. Pixels are numbered within the image.
struct Line {
    bool is_column;
    i64 first_pixel, step, length, first_slot;

    __forceinline__ Line(const Map& map, bool is_column, i64 number)
        : is_column(is_column), first_pixel(is_column ? number : number * map.width), step(is_column ? map.width : 1),
          length(is_column ? map.height : map.width), first_slot(is_column ? map.first_column_slot : 0) {}

    __forceinline__ i64 pixel(i64 position) const { return first_pixel + position * step; }
};

template <class T, int M> constexpr int LINE_THREADS = is_half<T> ? 2 * M : 128;

// A block takes M pixels of a line against M others. An image's blocks are adjacent, so that its rows find in the
// cache what its columns have read.
template <class T, int M, int DEPTH, int STAGES, int RESIDENT>
__global__ void __launch_bounds__(LINE_THREADS<T, M>, RESIDENT)
dots(const T* a, const T* b, Wide<T>* weights, Map map, i64 pitch, f32 filler) {
    typedef Product<T, T, M, (M + 15) / 16 * 16, DEPTH, STAGES, false, false> P;
    typedef typename P::Sums Sums;
    const u32 down = tiles_along<M>(map.height), across = tiles_along<M>(map.width);
    const u32 column_blocks = u32(map.width) * down * down, blocks = column_blocks + u32(map.height) * across * across;
    const bool is_column = blockIdx.x % blocks < column_blocks;
    const u32 block = blockIdx.x % blocks - (is_column ? 0 : column_blocks), tiles = is_column ? down : across;
    const Line line(map, is_column, block / tiles / tiles);
    const i64 origin = i64(blockIdx.x / blocks) * map.height * map.width;
    const i64 top = i64(block / tiles % tiles) * M, left = i64(block % tiles) * M;
    const int rows = clipped(line.length - top, M), columns = clipped(line.length - left, M);

    Sums sums;
    P::accumulate(sums, shared_memory, {a + (origin + line.pixel(top)) * pitch, line.step * pitch, rows},
                  {b + (origin + line.pixel(left)) * pitch, line.step * pitch, columns}, pitch);

    Wide<T>* const corner = weights + (origin + line.pixel(top)) * map.slots + line.first_slot + left;
    const i64 stride = line.step * map.slots;
#pragma unroll
    for (int r = 0; r < Sums::ROWS; ++r) {
        Wide<T>* slots = corner + Sums::first_column() + Sums::row(r) * stride;
        const int wanted = Sums::row(r) < rows ? columns - Sums::first_column() : 0;
#pragma unroll
        for (int c = 0; c < Sums::COLUMNS; c += Sums::RUN) {
            Pack<Wide<T>, Sums::RUN> run;
#pragma unroll
            for (int lane = 0; lane < Sums::RUN; ++lane) run[lane] = sums.values[r][c + lane];
            if (Sums::column_offset(c) < wanted) store(slots + Sums::column_offset(c), run);
        }
    }
    __syncthreads();
    for (int row = threadIdx.x / 8; row < rows; row += Sums::THREADS / 8) {
        const int padding = columns / 8 * 8 + threadIdx.x % 8;
        if (columns % 8 != 0 && padding >= columns) corner[row * stride + padding] = filler;
        if (is_column && top == left && threadIdx.x % 8 == 0) corner[row * stride + row] = filler;
    }
}

__global__ void clear_counters(u32* counters, i64 count) {
    if (global_thread() < count) counters[global_thread()] = 0;
}

// Waits for earlier blocks, which cannot starve because blocks start in the order of their numbers.
__forceinline__ void await_blocks(const u32* counter, u32 count) {
    for (u32 finished = 0; threadIdx.x == 0; __nanosleep(50)) {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(finished) : "l"(counter) : "memory");
        if (finished >= count) break;
    }
    __syncthreads();
}

// Waits for the block's threads, and then counts it as finished with what they have read and written.
__forceinline__ void announce_block(u32* counter) {
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(counter), "r"(1u) : "memory");
}

// A tile on its way to planes of pixels. Going through shared memory lets a warp write adjacent ones.
template <class T, int M, int N> struct PlanarTile {
    static constexpr int PITCH = M + (is_half<T> ? 8 : 1);
    T cells[N][PITCH];

    template <class Sums> __forceinline__ void fill(const Sums& sums) {
#pragma unroll
        for (int r = 0; r < Sums::ROWS; ++r) {
            T* first = &cells[Sums::first_column()][Sums::row(r)];
#pragma unroll
            for (int c = 0; c < Sums::COLUMNS; ++c) first[Sums::column_offset(c) * PITCH] = narrow<T>(sums.values[r][c]);
        }
    }

    __forceinline__ void write(T* first, i64 plane, int pixels, int channels) const {
        constexpr int WARPS = LINE_THREADS<T, M> / WARP;
        const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
        first += warp * plane + lane;
#pragma unroll 4
        for (int channel = warp; channel < channels; channel += WARPS, first += WARPS * plane)
#pragma unroll
            for (int pixel = 0; pixel < M; pixel += WARP)
                if (pixel + lane < pixels) first[pixel] = (&cells[channel][lane])[pixel];
    }
};

// Gather, or scatter: the same product with each line's weights transposed.
//
// A slab is N channels of one image, and a block takes M pixels of one of its lines. Column blocks park their sums,
// unrounded, and row blocks add them to their own. So that rows seldom wait, each turn of blocks has the columns of
// one slab and the rows of the one before. Slabs share `bays` parking places, few enough to stay in the cache. Each
// slab has two counters: of the column blocks that have parked, and of the row blocks that have collected.
template <class A, class T, int M, int N, int DEPTH, int STAGES, int RESIDENT, bool SCATTER>
__global__ void __launch_bounds__(LINE_THREADS<T, M>, RESIDENT)
spread(const A* weights, const T* features, T* out, Wide<T>* parking, u32* counters, Map map, i64 channels, i64 pitch, u32 bays) {
    typedef Product<A, T, M, N, DEPTH, STAGES, SCATTER, true> P;
    typedef typename P::Sums Sums;
    const u32 down = tiles_along<M>(map.height), across = tiles_along<M>(map.width);
    const u32 column_blocks = u32(map.width) * down, row_blocks = u32(map.height) * across;
    const u32 turn = blockIdx.x / (column_blocks + row_blocks), in_turn = blockIdx.x % (column_blocks + row_blocks);
    const bool is_column = in_turn < column_blocks;
    const u32 slab = is_column ? turn : turn - 1;
    if (slab >= map.images * tiles_along<N>(channels)) return;
    const u32 block = in_turn - (is_column ? 0 : column_blocks), tiles = is_column ? down : across;
    const Line line(map, is_column, block / tiles);
    const i64 image = slab / tiles_along<N>(channels), first_channel = i64(slab % tiles_along<N>(channels)) * N;
    const i64 plane = map.height * map.width, start = image * plane + line.first_pixel, top = i64(block % tiles) * M;
    const int rows = clipped(line.length - top, M), columns = clipped(channels - first_channel, N);

    Sums sums;
    const i64 weight_stride = line.step * map.slots;
    P::accumulate(sums, shared_memory,
                  {weights + start * map.slots + line.first_slot + top * (SCATTER ? 1 : weight_stride), weight_stride, rows},
                  {features + start * pitch + first_channel, line.step * pitch, columns}, line.length);

    u32 *parked = counters + 2 * i64(slab), *collected = parked + 1;
    Wide<T>* const bay = parking + (slab % bays * plane + line.pixel(top)) * N + Sums::first_parked();
    const auto for_each_parked = [&](auto visit) {
#pragma unroll
        for (int r = 0; r < Sums::ROWS; ++r) {
            Wide<T>* place = bay + min(Sums::row(r), rows - 1) * (line.step * N);
#pragma unroll
            for (int c = 0; c < Sums::COLUMNS; c += 4) visit(&sums.values[r][c], place + Sums::parked_offset(c), Sums::row(r) < rows);
        }
    };
    // Pairs are swapped, so that a sum's register is in the other bank from that of the feature that feeds it.
    if (is_column) {
        if (slab >= bays) await_blocks(collected - 2 * bays, row_blocks);
        for_each_parked([](Wide<T>* own, Wide<T>* place, bool is_inside) {
            if (is_inside) store<4>(place, {{own[1], own[0], own[3], own[2]}});
        });
        announce_block(parked);
    } else {
        await_blocks(parked, column_blocks);
        for_each_parked([](Wide<T>* own, Wide<T>* place, bool) {
            const Pack<Wide<T>, 4> other = load<4>(place);
            own[0] += other[1], own[1] += other[0], own[2] += other[3], own[3] += other[2];
        });
        auto& tile = *reinterpret_cast<PlanarTile<T, M, N>*>(shared_memory);
        tile.fill(sums);
        announce_block(collected);
        tile.write(out + (image * channels + first_channel) * plane + line.pixel(top), plane, rows, columns);
    }
}
