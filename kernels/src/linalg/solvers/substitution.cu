// What a system has on one side of the diagonal.
enum Side { ABSENT, WITH_DIAGONAL, WITH_ONES };

// An element of the right-hand sides, with rows in the order of `permutation` if there is one. A null `b` is the identity.
template <class T> __forceinline__ T right_side(const i32* permutation, const T* b, i64 index, i64 n, i64 width, i64 row, i64 column) {
    const i64 source = permutation ? permutation[index * n + row] : row;
    return b ? b[(index * n + source) * width + column] : T(source == column);
}

// A group solves for up to `strip` columns of one system, in shared memory.
template <class T, int SIZE>
__global__ void substitute(const T* __restrict__ a, const i32* __restrict__ permutation, const T* __restrict__ b, T* __restrict__ x,
                           i64 count, int n, i64 width, int strip, int lower, int upper, bool is_transposed, Fault fault) {
    const Group<SIZE> group;
    const i64 strips = (width + strip - 1) / strip, index = group.item / strips, first = group.item % strips * strip;
    if (index >= count) return;
    a += index * n * n;
    const int columns = int(min(i64(strip), width - first));
    const int row_step = is_transposed ? 1 : n, column_step = is_transposed ? n : 1;
    T* const sides = group.template shared<T>(n * strip);
    group.each(n, columns, [&](int row, int column) {
        sides[row * columns + column] = right_side(permutation, b, index, n, width, row, first + column);
    });
    bool is_singular = false;
    // Finishes row `step`, and takes it out of `rows` others from `top` down.
    const auto eliminate = [&](int side, int step, int top, int rows) {
        if (side == WITH_DIAGONAL) {
            const T pivot = a[step * (n + 1)];
            is_singular |= pivot == 0;
            for (int column = group.lane; column < columns; column += SIZE) sides[step * columns + column] /= pivot;
            group.sync();
        }
        group.each(rows, columns, [&](int row, int column) {
            sides[(top + row) * columns + column] -= a[(top + row) * row_step + step * column_step] * sides[step * columns + column];
        });
    };
    if (lower != ABSENT)
        for (int step = 0; step < n; ++step) eliminate(lower, step, step + 1, n - step - 1);
    if (upper != ABSENT)
        for (int step = n - 1; step >= 0; --step) eliminate(upper, step, 0, step);
    group.each(n, columns, [&](int row, int column) { x[(index * n + row) * width + first + column] = sides[row * columns + column]; });
    if (group.lane == 0 && is_singular) fault.raise("matrix {} of the batch is singular", index);
}

// Fills `x` with the right-hand sides, for cuBLAS to solve in place, and checks the diagonals if they are divided by.
template <class T>
__global__ void arrange_sides(const T* __restrict__ a, const i32* __restrict__ permutation, const T* __restrict__ b, T* __restrict__ x,
                              i64 count, i64 n, i64 width, bool divides, Fault fault) {
    const i64 at = global_thread(), index = at / width / n, row = at / width % n, column = at % width;
    if (index >= count) return;
    x[at] = right_side(permutation, b, index, n, width, row, column);
    if (divides && column == 0 && a[(index * n + row) * n + row] == 0) fault.raise("matrix {} of the batch is singular", index);
}
