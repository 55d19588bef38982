// Sums up a mask for each band of 64 queries, so that attention reads it only where it matters.

constexpr int BAND = 64, ROWS_AT_ONCE = 32;

// A key whose addend is this far below its row's largest has a weight of 0. The lowest float16 is -65,504.
constexpr f32 HIDING_GAP = 60000.0f;

// A block gives one band's span: how many leading keys the mask leaves alone, and the key from which it hides all.
// The mask's strides are those of operand 0.
template <class M, int LOOPS>
__global__ void __launch_bounds__(ROWS_AT_ONCE * WARP)
find_spans(const M* mask, int2* spans, i64 rows, i64 keys, i64 row_stride, i64 key_stride, BY_VALUE Nest<1, LOOPS> matrices) {
    const u32 bands = (rows + BAND - 1) / BAND;
    const i64 top = blockIdx.x % bands * BAND;
    i64 start[1] = {};
    matrices.advance(i64(blockIdx.x / bands), start);
    int clear = int(keys), end = 0;
    for (i64 row = top + threadIdx.x / WARP; row < min(top + BAND, rows); row += ROWS_AT_ONCE) {
        const auto addend = [&](int key) { return masked(0.0f, mask[start[0] + row * row_stride + key * key_stride]); };
        f32 largest = -infinity<f32>();
#pragma unroll 16
        for (int key = threadIdx.x % WARP; key < int(keys); key += WARP) largest = fmax(largest, addend(key));
        largest = group_max<WARP>(largest);
#pragma unroll 16
        for (int key = threadIdx.x % WARP; key < int(keys); key += WARP) {
            const f32 own = addend(key);
            if (own != 0.0f) clear = min(clear, key);
            if (own != -infinity<f32>() && !(largest - own >= HIDING_GAP)) end = max(end, key + 1);
        }
    }
    clear = group_reduce<ROWS_AT_ONCE * WARP>(clear, [](int a, int b) { return min(a, b); });
    end = group_reduce<ROWS_AT_ONCE * WARP>(end, [](int a, int b) { return max(a, b); });
    if (threadIdx.x == 0) spans[blockIdx.x] = {clear, end};
}
