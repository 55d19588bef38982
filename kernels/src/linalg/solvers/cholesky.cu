// `staged_len` is the length of a matrix if it is factored in shared memory, and otherwise 0.
template <class T, int SIZE> __global__ void factor_cholesky(T* upper, i64 count, int n, int staged_len, Fault fault) {
    const Group<SIZE> group;
    if (group.item >= count) return;
    upper += group.item * n * n;
    T* const a = staged_len ? group.template shared<T>(staged_len) : upper;
    if (staged_len) group.copy(upper, a, n * n);
    bool is_definite = true;
    for (int step = 0; step < n; ++step) {
        T* const corner = a + step * n + step;
        const T pivot = sqrt(corner[0]);
        const int rest = n - step - 1;
        is_definite &= pivot > 0;
        for (int column = 1 + group.lane; column <= rest; column += SIZE) corner[column] /= pivot;
        group.sync();
        if (group.lane == 0) corner[0] = pivot;
        group.each(rest, rest, [&](int row, int column) {
            if (column >= row) corner[(row + 1) * n + column + 1] -= corner[row + 1] * corner[column + 1];
        });
    }
    if (staged_len) group.copy(a, upper, n * n);
    if (group.lane == 0 && !is_definite) fault.raise("matrix {} of the batch is not positive definite", group.item);
}

// cuSOLVER's status does not tell of NaN.
template <class T> __global__ void check_definite(const T* upper, i64 n, const i32* status, i64 index, Fault fault) {
    const i64 step = global_thread();
    if (step < n && (*status != 0 || !(upper[step * (n + 1)] > 0)))
        fault.raise("matrix {} of the batch is not positive definite", index);
}
