// The two passes over a tile of logits, which `mod.rs` explains.

struct Tile {
    i64 cells, cells_per_item, steps, classes, blank;

    __forceinline__ i64 label(const i64* next, i64 cell) const { return next[cell / cells_per_item * steps + cell % steps]; }
};

// GROUP threads share a cell.
template <class T, int GROUP, int PACKS>
__global__ void tile_edges(Tile tile, const T* __restrict__ x, const i64* __restrict__ next, Pack<Wide<T>, 2>* __restrict__ edges,
                           Wide<T>* __restrict__ normalizers) {
    const i64 cell = global_thread() / GROUP;
    const bool leads = cell < tile.cells && threadIdx.x % GROUP == 0;
    const i64 first = cell * tile.classes, label = leads ? tile.label(next, cell) : 0;
    const auto normalizer = stream_normalizer<GROUP, PACKS>(x, first, cell < tile.cells ? tile.classes : 0);
    if (!leads) return;
    edges[cell] = {{normalizer.log_prob(widen(x[first + tile.blank])), normalizer.log_prob(widen(x[first + label]))}};
    normalizers[cell] = normalizer.largest + normalizer.log_sum;
}

// A block has CELLS cells and a band of one pack for each lane. Its warps take turns through the cells.
template <class T, int CELLS, int PACKS>
__global__ void __launch_bounds__(CELLS)
tile_gradient(Tile tile, const T* __restrict__ x, const i64* __restrict__ next, const Wide<T>* __restrict__ normalizers,
              const Pack<Wide<T>, 2>* __restrict__ slopes, const Wide<T>* __restrict__ dloss, T* __restrict__ dx,
              Wide<T>* __restrict__ sums, i64 bands) {
    typedef Wide<T> W;
    constexpr int LANES = 16 / sizeof(T), WARPS = CELLS / WARP;
    struct alignas(16) Known {
        W normalizer, blank, label;
        i32 label_column;
    };
    __shared__ Known known[CELLS];
    __shared__ Pack<W, LANES> by_thread[CELLS];

    const i64 block = blockIdx.x / u32(bands), band = (blockIdx.x - block * bands) * WARP * LANES, first = block * CELLS;
    const int count = int(min(i64(CELLS), tile.cells - first)), column = threadIdx.x % WARP * LANES;
    const auto in_band = [&](i64 at) { return i32(min(u64(at - band), u64(WARP * LANES))); };
    if (const i64 cell = first + threadIdx.x; threadIdx.x < count) {
        const W scale = dloss[cell / tile.cells_per_item];
        known[threadIdx.x] = {normalizers[cell], slopes[cell][0] * scale, slopes[cell][1] * scale, in_band(tile.label(next, cell))};
    }
    __syncthreads();

    const bool has_columns = band + column < tile.classes;
    const int blank_lane = in_band(tile.blank) - column;
    const i64 start = first * tile.classes + band + column;
    Pack<W, LANES> sum = {};
    for (int top = threadIdx.x / WARP; top < count && has_columns; top += PACKS * WARPS) {
        Pack<T, LANES> packs[PACKS];
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) packs[pack] = load<LANES>(x + start + min(top + pack * WARPS, count - 1) * tile.classes);
#pragma unroll
        for (int pack = 0; pack < PACKS; ++pack) {
            const int row = top + pack * WARPS;
            if (row >= count) break;
            const Known cell = known[row];
            const W total = -(cell.blank + cell.label);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                W slope = total == 0 ? W(0) : probability(widen(packs[pack][lane]) - cell.normalizer) * total;
                if (lane == blank_lane) slope += cell.blank;
                if (lane == cell.label_column - column) slope += cell.label;
                sum[lane] += slope, packs[pack][lane] = narrow<T>(slope);
            }
            store(dx + start + row * tile.classes, packs[pack]);
        }
    }
    by_thread[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= WARP || !has_columns) return;
#pragma unroll
    for (int i = LANES; i < WARPS * LANES; ++i) sum[i % LANES] += by_thread[i / LANES * WARP + threadIdx.x][i % LANES];
    store(sums + block * tile.classes + band + column, sum);
}
