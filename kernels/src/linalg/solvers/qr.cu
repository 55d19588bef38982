// Multiplies `column` by the reflection of `step`. Each of the TEAM threads keeps to its own rows, so none waits for another.
template <int TEAM> __forceinline__ void reflect(f64* column, const f64* vector, f64 tau, int step, int height) {
    const Group<TEAM> team;
    const int first = step + (team.lane - step % TEAM + TEAM) % TEAM;
    f64 weight = 0;
    for (int row = first; row < height; row += TEAM) weight += row == step ? column[row] : column[row] * vector[row];
    if constexpr (TEAM > 1) weight = team.sum(weight);
    weight *= tau;
    for (int row = first; row < height; row += TEAM) column[row] -= row == step ? weight : weight * vector[row];
}

// Columns are contiguous. In a large group a warp takes each column, and in a small one a thread does.
template <int SIZE>
__global__ void factor_qr(const f64* __restrict__ x, f64* packed, f64* q, f64* taus, i64 count, int height, int width, int q_columns, f64 negligible) {
    constexpr int TEAM = SIZE > WARP ? WARP : 1;
    const Group<SIZE> group;
    if (group.item >= count) return;
    const int reflections = min(height, width);
    packed += group.item * width * height, q += group.item * q_columns * height, taus += group.item * reflections;
    group.copy(x + group.item * width * height, packed, width * height);
    for (int step = 0; step < reflections; ++step) {
        f64* const vector = packed + step * height;
        const f64 head = vector[step];
        f64 squares = 0, tau = 0;
        for (int row = step + 1 + group.lane; row < height; row += SIZE) squares += vector[row] * vector[row];
        squares = group.sum(squares);
        if (squares >= negligible) {
            const f64 image = -copysign(sqrt(head * head + squares), head);
            tau = (image - head) / image;
            for (int row = step + group.lane; row < height; row += SIZE) vector[row] = row == step ? image : vector[row] / (head - image);
        }
        if (group.lane == 0) taus[step] = tau;
        group.sync();
        for (int later = step + 1 + group.lane / TEAM; later < width; later += SIZE / TEAM)
            reflect<TEAM>(packed + later * height, vector, tau, step, height);
        group.sync();
    }
    for (int own = group.lane / TEAM; own < q_columns; own += SIZE / TEAM) {
        f64* const column = q + own * height;
        for (int row = group.lane % TEAM; row < height; row += TEAM) column[row] = row == own;
        for (int step = min(own, reflections - 1); step >= 0; --step) reflect<TEAM>(column, packed + step * height, taus[step], step, height);
    }
}

// Copies `len` elements, and follows them with zeros up to `total`.
__global__ void copy_padded(const f64* __restrict__ from, f64* __restrict__ to, i64 len, i64 total) {
    const i64 at = global_thread();
    if (at < total) to[at] = at < len ? from[at] : 0;
}
