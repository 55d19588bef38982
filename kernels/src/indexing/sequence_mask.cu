// The mask is written as one flat array of 16-byte packs, whatever its width.

template <class L, class Index> __forceinline__ Index clamp_length(L length, Index width) {
    return length <= L(0) ? 0 : u64(length) < u64(width) ? Index(length) : width;
}

template <class L, class M, class Index, int PACKS>
__global__ void sequence_mask(const L* __restrict__ lengths, M* __restrict__ mask, i64 count, Divisor divisor) {
    constexpr int LANES = 16 / sizeof(M);
    const Index width = Index(divisor.value);
    const M one = convert<M>(1.0f), zero = convert<M>(0.0f);
#pragma unroll
    for (int step = 0; step < PACKS; ++step) {
        const Index first = ((Index(blockIdx.x) * PACKS + step) * Index(blockDim.x) + Index(threadIdx.x)) * LANES;
        if (first >= Index(count)) return;
        Index row = divisor.divide(first), column = first - row * width;
        const Index ones = clamp_length(lengths[row], width) - column;
        Pack<M, LANES> pack;
        if (column + LANES <= width && (ones <= 0 || ones >= LANES)) {
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) pack[lane] = ones > 0 ? one : zero;
            store(mask + first, pack);
        } else if (first + LANES <= Index(count)) {
            // The pack holds the end of a sequence or of a row.
            Index length = ones + column;
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane, ++column) {
                if (column == width) column = 0, length = clamp_length(lengths[++row], width);
                pack[lane] = column < length ? one : zero;
            }
            store(mask + first, pack);
        } else {
            for (Index at = first; at < Index(count); ++at) {
                row = divisor.divide(at);
                mask[at] = at - row * width < clamp_length(lengths[row], width) ? one : zero;
            }
        }
    }
}
