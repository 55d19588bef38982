// `staged_len` is the length of a matrix if it is factored in shared memory, and otherwise 0.
template <class T, int SIZE>
__global__ void factor_lu(const T* __restrict__ x, T* factors, i32* permutation, i32* signs, i64 count, int n, int staged_len) {
    const Group<SIZE> group;
    if (group.item >= count) return;
    factors += group.item * n * n, permutation += group.item * n;
    T* const a = staged_len ? group.template shared<T>(staged_len) : factors;
    for (int row = group.lane; row < n; row += SIZE) permutation[row] = row;
    group.copy(x + group.item * n * n, a, n * n);
    int sign = 1;
    for (int step = 0; step < n; ++step) {
        // Magnitudes are compared as bits, which puts NaN first.
        i64 most = -1;
        int own_row = n;
        for (int row = step + group.lane; row < n; row += SIZE) {
            const i64 magnitude = __double_as_longlong(f64(a[row * n + step])) & 0x7fffffffffffffffll;
            if (magnitude > most) most = magnitude, own_row = row;
        }
        const i64 largest = group.reduce(most, [](i64 p, i64 q) { return p > q ? p : q; });
        const int chosen = group.reduce(most == largest ? own_row : n, [](int p, int q) { return p < q ? p : q; });
        if (chosen != step) {
            for (int column = group.lane; column < n; column += SIZE) {
                const T held = a[step * n + column];
                a[step * n + column] = a[chosen * n + column], a[chosen * n + column] = held;
            }
            if (group.lane == 0) {
                const i32 held = permutation[step];
                permutation[step] = permutation[chosen], permutation[chosen] = held;
            }
            sign = -sign;
        }
        group.sync();
        T* const corner = a + step * n + step;
        const int rest = n - step - 1;
        if (largest != 0)
            for (int row = 1 + group.lane; row <= rest; row += SIZE) corner[row * n] /= corner[0];
        group.sync();
        group.each(rest, rest, [&](int row, int column) {
            corner[(row + 1) * n + column + 1] -= corner[(row + 1) * n] * corner[column + 1];
        });
    }
    if (staged_len) group.copy(a, factors, n * n);
    if (group.lane == 0) signs[group.item] = sign;
}

__global__ void clear_flag(i32* flag) { *flag = 0; }

// cuSOLVER wants the columns of a matrix to be contiguous. It also takes a column of NaN for zeros, so the copy to it
// notes any NaN, and the copy back then gives only NaN.
template <class T, bool IS_BACK> __global__ void transpose(const T* __restrict__ from, T* __restrict__ to, i64 n, i32* has_nan) {
    __shared__ T tile[TILE][TILE + 1];
    const i64 tiles = (n + TILE - 1) / TILE, top = blockIdx.x / tiles * TILE, left = blockIdx.x % tiles * TILE;
    const int column = threadIdx.x % TILE;
    for (int row = threadIdx.x / TILE; row < TILE; row += TILE_STEP)
        if (top + row < n && left + column < n) tile[row][column] = from[(top + row) * n + left + column];
    __syncthreads();
    for (int row = threadIdx.x / TILE; row < TILE; row += TILE_STEP)
        if (left + row < n && top + column < n) {
            const T value = tile[column][row];
            if (!IS_BACK && isnan(value)) *has_nan = 1;
            to[(left + row) * n + top + column] = IS_BACK && *has_nan ? T(nanf("")) : value;
        }
}

// Turns LAPACK's list of swaps, which counts from 1, into a permutation and its sign. Each thread undoes them for one row.
__global__ void follow_swaps(const i32* __restrict__ swaps, i32* __restrict__ permutation, i32* __restrict__ sign, int n) {
    const int row = int(global_thread());
    if (row >= n) return;
    int source = row, parity = 1;
#pragma unroll 8
    for (int step = row; step >= 0; --step) {
        // NaN must not lead out of the matrix.
        const int other = min(max(swaps[step] - 1, step), n - 1);
        source = source == step ? other : source == other ? step : source;
        if (other != step) parity = -parity;
    }
    permutation[row] = source;
    if (row == n - 1) *sign = parity;
}

// The test of `is_singular` in lu.rs, with LANES threads for each pivot.
template <class T, int LANES> __global__ void check_pivots(const T* __restrict__ factors, i64 count, i64 n, Fault fault) {
    const Group<LANES> group;
    if (group.item >= count * n) return;
    const i64 index = group.item / n, step = group.item % n;
    const T* const a = factors + index * n * n;
    T noise = 0;
    for (i64 earlier = group.lane; earlier < step; earlier += LANES)
        noise += fabs(a[step * n + earlier] * a[earlier * n + step]) * EPSILON<T>;
    noise = group.sum(noise);
    const T pivot = fabs(a[step * n + step]);
    if (group.lane == 0 && (pivot == 0 || pivot < noise)) fault.raise("matrix {} of the batch is singular", index);
}
