// Two-sided Jacobi rotations, in shared memory. Both sets of vectors are products of rotations, so they are orthogonal
// whatever the rank. Each round rotates disjoint pairs of rows and columns, as in a round-robin tournament.

constexpr int MOST_SWEEPS = 100;

struct Angle {
    f64 cosine, sine;

    __forceinline__ void turn(f64& first, f64& second) const {
        const f64 held = first;
        first = cosine * held - sine * second, second = sine * held + cosine * second;
    }
};

struct Rotation {
    Angle left, right;
    int p, q;

    // Chooses the angles that make the pair's 2×2 block diagonal. Returns whether it was not so already.
    __forceinline__ bool choose(const f64* a, int n) {
        f64 pp = a[p * n + p], pq = a[p * n + q], qp = a[q * n + p], qq = a[q * n + q];
        left = right = {1, 0};
        const f64 largest = fmax(pq * pq, qp * qp), tiny = EPSILON<f64> * EPSILON<f64>;
        if (largest <= tiny * fmax(fabs(pp * qq), tiny)) return false;
        if (pq != qp) {
            // A rotation of the rows makes the block symmetric.
            const f64 trace = pp + qq, skew = pq - qp, scale = copysign(rsqrt(trace * trace + skew * skew), trace);
            left = {trace * scale, skew * scale};
            left.turn(pp, qp), left.turn(pq, qq);
        }
        if (pq != 0) {
            const f64 gap = 0.5 * (qq - pp), tangent = pq / (gap + copysign(sqrt(gap * gap + pq * pq), gap));
            const f64 cosine = rsqrt(1 + tangent * tangent);
            if (isfinite(tangent)) right = {cosine, tangent * cosine};
        }
        right.turn(left.cosine, left.sine);
        return true;
    }
};

// SETS is how many outputs of vectors there are. A symmetric matrix is read from its upper triangle.
template <int SIZE, bool IS_SYMMETRIC, int SETS>
__global__ void diagonalize(const f64* __restrict__ x, f64* __restrict__ values, f64* __restrict__ first_set, f64* __restrict__ second_set,
                            i64 count, int n, int shared_len, Fault fault) {
    const Group<SIZE> group;
    if (group.item >= count) return;
    const i64 start = group.item * n * n;
    f64* const a = group.template shared<f64>(shared_len);
    f64 *const left = a + n * n, *const right = left + n * n;
    Rotation* const rotations = reinterpret_cast<Rotation*>(a + (1 + SETS) * n * n);
    group.each(n, n, [&](int row, int column) {
        a[row * n + column] = x[start + (IS_SYMMETRIC && row > column ? column * n + row : row * n + column)];
        if (SETS > 0) left[row * n + column] = row == column;
        if (SETS > 1) right[row * n + column] = row == column;
    });
    // If n is odd, the row that would meet row n sits out.
    const int pairs = n / 2, rounds = n - 1 + n % 2;
    int has_turned = 1;
    for (int sweep = 0; sweep < MOST_SWEEPS && has_turned; ++sweep) {
        has_turned = 0;
        for (int round = 0; round < rounds; ++round) {
            for (int pair = group.lane; pair < pairs; pair += SIZE) {
                const int seat = pair + n % 2;
                Rotation rotation;
                rotation.p = (round + seat) % rounds, rotation.q = seat == 0 ? rounds : (round - seat + rounds) % rounds;
                has_turned |= rotation.choose(a, n);
                rotations[pair] = rotation;
            }
            group.sync();
            group.each(pairs, n, [&](int pair, int column) {
                const Rotation rotation = rotations[pair];
                const int p = rotation.p * n + column, q = rotation.q * n + column;
                rotation.left.turn(a[p], a[q]);
                if (SETS > 0) rotation.left.turn(left[p], left[q]);
                if (SETS > 1) rotation.right.turn(right[p], right[q]);
            });
            group.each(n, pairs, [&](int row, int pair) {
                const Rotation rotation = rotations[pair];
                f64 &p = a[row * n + rotation.p], &q = a[row * n + rotation.q];
                rotation.right.turn(p, q);
                if (row == rotation.p) q = 0;
                if (row == rotation.q) p = 0;
            });
            // Roundings would part the two triangles, and the rotations on the two sides with them.
            if (IS_SYMMETRIC)
                group.each(n, n, [&](int row, int column) {
                    if (row > column) a[row * n + column] = a[column * n + row];
                });
        }
        has_turned = group.sum(has_turned);
    }
    if (has_turned && group.lane == 0) fault.raise("the iteration for matrix {} of the batch did not converge", group.item);
    const auto key = [&](int row) { return IS_SYMMETRIC ? a[row * (n + 1)] : -fabs(a[row * (n + 1)]); };
    for (int row = group.lane; row < n; row += SIZE) {
        int place = 0;
        for (int other = 0; other < n; ++other) place += key(other) < key(row) || (key(other) == key(row) && other < row);
        const f64 value = a[row * (n + 1)], sign = IS_SYMMETRIC ? 1 : copysign(1.0, value);
        values[group.item * n + place] = value * sign;
        for (int column = 0; column < n; ++column) {
            if (SETS > 0) first_set[start + place * n + column] = left[row * n + column] * sign;
            if (SETS > 1) second_set[start + place * n + column] = right[row * n + column];
        }
    }
}

__global__ void check_converged(const i32* status, i64 index, Fault fault) {
    if (*status != 0) fault.raise("the iteration for matrix {} of the batch did not converge", index);
}
