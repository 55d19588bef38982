// The transforms of Winograd's F(2×2, 3×3), in float32. A thread takes four channels of one tile.
// Transformed arrays are [16 positions][tiles][channels].

typedef Pack<f32, 4> Four;

__forceinline__ Four operator+(Four a, Four b) { return {{a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}}; }
__forceinline__ Four operator-(Four a, Four b) { return {{a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]}}; }

// The first output pixel of a tile.
__forceinline__ Pixel tile_corner(const Window& window, i64 tile) {
    const i64 across = (window.x.output + 1) / 2, down = (window.y.output + 1) / 2;
    return {tile / across / down, tile / across % down * 2, tile % across * 2};
}

__global__ void transform_inputs(const f32* __restrict__ input, f32* __restrict__ transformed, i64 first_tile,
                                 i64 tiles, BY_VALUE Window window) {
    const i64 at = global_thread() * 4, plane = tiles * window.channels;
    if (at >= plane) return;
    const Pixel corner = tile_corner(window, first_tile + at / window.channels);
    input += at % window.channels;

    Four rows[4][4];
#pragma unroll
    for (int y = 0; y < 4; ++y) {
        Four d[4];
#pragma unroll
        for (int x = 0; x < 4; ++x) {
            const i64 row = window.y.source(corner.y, y), col = window.x.source(corner.x, x);
            const f32* source = window.find(input, corner.image, row, col);
            d[x] = source ? load<4>(source) : Four{};
        }
        rows[y][0] = d[0] - d[2], rows[y][1] = d[1] + d[2], rows[y][2] = d[2] - d[1], rows[y][3] = d[1] - d[3];
    }
#pragma unroll
    for (int x = 0; x < 4; ++x) {
        store(transformed + at + x * plane, rows[0][x] - rows[2][x]);
        store(transformed + at + (4 + x) * plane, rows[1][x] + rows[2][x]);
        store(transformed + at + (8 + x) * plane, rows[2][x] - rows[1][x]);
        store(transformed + at + (12 + x) * plane, rows[1][x] - rows[3][x]);
    }
}

template <bool HAS_MAP>
__global__ void transform_outputs(const f32* __restrict__ products, f32* __restrict__ output, const f32* bias,
                                  const f32* residual, bool relu, i64 first_tile, i64 tiles, BY_VALUE Window window,
                                  i64 filters, BY_VALUE EpilogueMap<HAS_MAP> map) {
    const i64 at = global_thread() * 4, plane = tiles * filters, filter = at % filters;
    if (at >= plane) return;
    const Pixel corner = tile_corner(window, first_tile + at / filters);

    Four rows[4][2];
#pragma unroll
    for (int y = 0; y < 4; ++y) {
        Four m[4];
#pragma unroll
        for (int x = 0; x < 4; ++x) m[x] = load<4>(products + at + (4 * y + x) * plane);
        rows[y][0] = m[0] + m[1] + m[2], rows[y][1] = m[1] - m[2] - m[3];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int y = i / 2, x = i % 2;
        if (corner.y + y >= window.y.output || corner.x + x >= window.x.output) continue;
        const i64 line = corner.image * window.y.output + corner.y + y;
        const i64 to = (line * window.x.output + corner.x + x) * filters + filter;
        Four sums = y == 0 ? rows[0][x] + rows[1][x] + rows[2][x] : rows[1][x] - rows[2][x] - rows[3][x];
        if (bias) sums = sums + load<4>(bias + filter);
        if (residual) sums = sums + load<4>(residual + to);
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) sums[lane] = relu && sums[lane] < 0 ? 0 : sums[lane];
        map.apply(sums, to);
        store(output + to, sums);
    }
}

// The transpose of `transform_outputs`: it takes the output's gradient to that of the products.
__global__ void transform_gradients(const f32* __restrict__ dy, f32* __restrict__ transformed, i64 first_tile,
                                    i64 tiles, BY_VALUE Window window, i64 filters) {
    const i64 at = global_thread() * 4, plane = tiles * filters;
    if (at >= plane) return;
    const Pixel corner = tile_corner(window, first_tile + at / filters);
    dy += at % filters;

    Four rows[2][4];
#pragma unroll
    for (int y = 0; y < 2; ++y) {
        const i64 line = corner.image * window.y.output + corner.y + y;
        Four d[2];
#pragma unroll
        for (int x = 0; x < 2; ++x) {
            const bool is_inside = corner.y + y < window.y.output && corner.x + x < window.x.output;
            d[x] = is_inside ? load<4>(dy + (line * window.x.output + corner.x + x) * filters) : Four{};
        }
        rows[y][0] = d[0], rows[y][1] = d[0] + d[1], rows[y][2] = d[0] - d[1], rows[y][3] = Four{} - d[1];
    }
#pragma unroll
    for (int x = 0; x < 4; ++x) {
        store(transformed + at + x * plane, rows[0][x]);
        store(transformed + at + (4 + x) * plane, rows[0][x] + rows[1][x]);
        store(transformed + at + (8 + x) * plane, rows[0][x] - rows[1][x]);
        store(transformed + at + (12 + x) * plane, Four{} - rows[1][x]);
    }
}
