// Weights of 2, 4 or 8 bits, a word of codes at a time. Zero is u8 if the zero points are packed as the codes are.

template <class T, class Zero, int BITS> struct Weights {
    static constexpr int TERMS = 32 / BITS;
    const u32* codes;
    const T* scales;
    const Zero* zeros;
    const Sizes& p;

    // Those of `column` from `term` on.
    __forceinline__ Pack<T, TERMS> at(int column, int term) const {
        constexpr u32 MASK = (1 << BITS) - 1;
        // This number's lowest bits count in ones, so a code needs no conversion.
        constexpr f32 SHIFT = 0x1p23f;
        const int block = term >> p.block_shift;
        const u32 word = __ldcs(codes + i64(column) * (p.code_bytes / 4) + term / TERMS);
        const f32 scale = widen(scales[column * p.blocks + block]);
        f32 zero = 1 << (BITS - 1);
        if constexpr (!is_same<Zero, u8>) zero = widen(zeros[column * p.blocks + block]);
        else if (zeros) zero = zeros[column * p.zero_bytes + block * BITS / 8] >> block * BITS % 8 & MASK;
        Pack<T, TERMS> weights;
#pragma unroll
        for (int i = 0; i < TERMS; ++i) {
            const f32 code = __uint_as_float(word >> i * BITS & MASK | __float_as_uint(SHIFT));
            weights[i] = narrow<T>((is_same<Zero, u8> ? code - (SHIFT + zero) : code - SHIFT - zero) * scale);
        }
        return weights;
    }
};

// Writes the weights as [columns, depth].
template <class T, class Zero, int BITS> __global__ void expand(const u32* codes, const T* scales, const Zero* zeros, T* expanded, Sizes p, Divisor words) {
    i32 word = global_thread();
    const i32 column = words.split(word);
    if (column < p.columns) store(expanded + global_thread() * (32 / BITS), Weights<T, Zero, BITS>{codes, scales, zeros, p}.at(column, word * (32 / BITS)));
}

// A warp multiplies ROWS rows by two columns. The last row and column stand in for those past the end.
template <class T, class Zero, int BITS, int ROWS, bool HAS_MAP>
__global__ void times_blocks(const T* x, const u32* codes, const T* scales, const Zero* zeros, T* y, Sizes p, BY_VALUE EpilogueMap<HAS_MAP> map) {
    constexpr int TERMS = 32 / BITS;
    const Weights<T, Zero, BITS> weights{codes, scales, zeros, p};
    const int bands = (p.rows + ROWS - 1) / ROWS, lane = threadIdx.x % WARP, top = blockIdx.x % bands * ROWS;
    const int left = (blockIdx.x / bands * (blockDim.x / WARP) + threadIdx.x / WARP) * 2;
    await_previous_kernel();
    f32 sums[ROWS][2] = {};
#pragma unroll 4
    for (int term = lane * TERMS; term < p.depth; term += WARP * TERMS) {
        const Pack<T, TERMS> columns[] = {weights.at(min(left, p.columns - 1), term), weights.at(min(left + 1, p.columns - 1), term)};
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            const auto terms = load<TERMS>(x + i64(min(top + row, p.rows - 1)) * p.depth + term);
#pragma unroll
            for (int i = 0; i < 2 * TERMS; ++i) sums[row][i % 2] += widen(terms[i / 2]) * widen(columns[i % 2][i / 2]);
        }
    }
    allow_next_kernel();
    f32 own = 0;
#pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) {
        const f32 total = group_sum<WARP>(sums[i / 2][i % 2]);
        if (i == lane) own = total;
    }
    const int row = top + lane / 2, column = left + lane % 2;
    const i64 to = i64(row) * p.columns + column;
    if (lane < 2 * ROWS && row < p.rows && column < p.columns) y[to] = mapped(map, narrow<T>(own), to);
}
