template <int LANES>
__global__ void multiply_pivots(const f64* __restrict__ factors, const i32* __restrict__ signs, f64* __restrict__ products, i64 count, i64 n) {
    const Group<LANES> group;
    if (group.item >= count) return;
    f64 fraction = 1;
    int exponent = 0;
#pragma unroll 4
    for (i64 step = group.lane; step < n; step += LANES) {
        int own_exponent, carried;
        fraction = frexp(fraction * frexp(factors[group.item * n * n + step * (n + 1)], &own_exponent), &carried);
        exponent += own_exponent + carried;
    }
    fraction = group.reduce(fraction, [](f64 a, f64 b) { return a * b; });
    exponent = group.sum(exponent);
    if (group.lane == 0) products[group.item] = ldexp(fraction * signs[group.item], exponent);
}
