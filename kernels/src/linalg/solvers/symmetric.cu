// A block takes a tile of a large matrix. For small ones, a thread takes an element.
template <class T, bool IS_TILED>
__global__ void upper_part(const T* __restrict__ x, T* __restrict__ upper, i64 count, i64 n, f64 tolerance, f64 least_scale, Fault fault) {
    const auto write = [&](i64 index, i64 row, i64 column, T mirrored) {
        const T* const a = x + index * n * n;
        T mean = 0;
        if (column >= row) {
            const T value = a[row * n + column], gap = fabs(mirrored - value);
            if (gap > T(tolerance * least_scale) && gap > T(tolerance) * sqrt(fabs(a[row * (n + 1)])) * sqrt(fabs(a[column * (n + 1)])))
                fault.raise("matrix {} of the batch is not symmetric", index);
            mean = value + (mirrored - value) * T(0.5);
        }
        upper[(index * n + row) * n + column] = mean;
    };
    if constexpr (IS_TILED) {
        __shared__ T tile[TILE][TILE + 1];
        const u32 tiles = u32(n + TILE - 1) / TILE;
        const i64 index = blockIdx.x / tiles / tiles, top = blockIdx.x / tiles % tiles * TILE, left = blockIdx.x % tiles * TILE;
        const int column = threadIdx.x % TILE;
        for (int row = threadIdx.x / TILE; row < TILE; row += TILE_STEP)
            tile[row][column] = left >= top && left + row < n && top + column < n ? x[(index * n + left + row) * n + top + column] : T(0);
        __syncthreads();
        for (int row = threadIdx.x / TILE; row < TILE; row += TILE_STEP)
            if (top + row < n && left + column < n) write(index, top + row, left + column, tile[column][row]);
    } else {
        const i64 index = global_thread() / (n * n);
        const int within = int(global_thread() - index * n * n), row = within / int(n), column = within % int(n);
        if (index < count) write(index, row, column, x[(index * n + column) * n + row]);
    }
}
