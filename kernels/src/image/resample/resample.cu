// Rounded before it is added, as on the CPU: an integer image would otherwise differ at a tie.
__forceinline__ f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
__forceinline__ f64 rounded_product(f64 a, f64 b) { return __dmul_rn(a, b); }

// A thread computes LANES adjacent elements of one run.
template <class T, class Index, int LANES>
__global__ void resample(const T* __restrict__ x, T* __restrict__ y, const i32* __restrict__ starts,
                         const i32* __restrict__ sources, const Wide<T>* __restrict__ weights, f64 fill, i64 packs,
                         i64 inputs, Divisor packs_per_run, Divisor outputs) {
    if (global_thread() >= packs) return;
    const Index pack = Index(global_thread()), run = packs_per_run.divide(pack), outer = outputs.divide(run);
    const Index output = run - outer * Index(outputs.value), inner = Index(packs_per_run.value) * LANES;
    x += outer * Index(inputs) * inner + (pack * LANES - run * inner);

    const i32 first = starts[output], end = starts[output + 1];
    Wide<T> sums[LANES];
    // Adding to -0 changes nothing, not even a -0.
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) sums[lane] = first == end ? Wide<T>(fill) : Wide<T>(-0.0);
    for (i32 term = first; term < end; ++term) {
        const Pack<T, LANES> values = load<LANES>(x + sources[term] * inner);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) sums[lane] += rounded_product(weights[term], widen(values[lane]));
    }
    Pack<T, LANES> results;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) results[lane] = narrow<T>(sums[lane]);
    store(y + i64(pack) * LANES, results);
}
