// A plain tiled product, for integers and for whatever cuBLASLt cannot take. It accepts any strides.

constexpr int TILE = 16, LONGEST_CHAIN = 1024;

// Integer sums wrap, which C++ promises only for unsigned types.
template <class T> using Sum = Conditional<is_float<T>, Wide<T>, Conditional<sizeof(T) == 8, u64, u32>>;

// A block of TILE * TILE threads computes one tile of one product.
template <class T, int LOOPS, bool HAS_MAP>
__global__ void matmul(const T* a, const T* b, T* c, const T* bias, const T* residual, BY_VALUE Matrices p,
                       BY_VALUE Nest<OPERANDS, LOOPS> batch, BY_VALUE EpilogueMap<HAS_MAP> map) {
    __shared__ Sum<T> a_tile[TILE][TILE], b_tile[TILE][TILE];
    const i64 across = (p.n + TILE - 1) / TILE, down = (p.m + TILE - 1) / TILE, block = blockIdx.x;
    const int y = threadIdx.x / TILE, x = threadIdx.x % TILE;
    const i64 row = block / across % down * TILE + y, col = block % across * TILE + x;

    i64 starts[OPERANDS] = {};
    batch.advance(block / across / down, starts);
    const auto at = [&](int operand, i64 i, i64 j) { return starts[operand] + p.at(operand, i, j); };

    Sum<T> sum = 0;
    Conditional<is_float<T>, f64, Sum<T>> earlier = 0;
    for (i64 first = 0; first < p.k; first += TILE) {
        a_tile[y][x] = row < p.m && first + x < p.k ? Sum<T>(widen(a[at(A, row, first + x)])) : 0;
        b_tile[y][x] = col < p.n && first + y < p.k ? Sum<T>(widen(b[at(B, first + y, col)])) : 0;
        __syncthreads();
        Sum<T> part = 0;
#pragma unroll
        for (int i = 0; i < TILE; ++i) part += a_tile[y][i] * b_tile[i][x];
        sum += part;
        if ((first + TILE) % LONGEST_CHAIN == 0) earlier += sum, sum = 0;
        __syncthreads();
    }
    if (row >= p.m || col >= p.n) return;

    sum = Sum<T>(earlier + sum) * (is_float<T> ? Sum<T>(p.alpha) : Sum<T>(i64(p.alpha)));
    if (bias) sum += Sum<T>(widen(bias[at(BIAS, row, col)]));
    if (residual) sum += Sum<T>(widen(residual[at(RESIDUAL, row, col)]));
    const Wide<T> result = Wide<T>(sum);
    const i64 to = at(C, row, col);
    c[to] = mapped(map, narrow<T>(p.relu && result < Wide<T>(0) ? Wide<T>(0) : result), to);
}
