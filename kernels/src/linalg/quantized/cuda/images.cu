// Windows over channels-last images of 8-bit integers, with a thread for each LANES channels of an output pixel.

// A convolution in groups. The weights are HWIO. If it is not depthwise, a thread's filters are all in one group.
template <class X, class W, class Scaled, class Result, bool IS_DEPTHWISE, int LANES, bool HAS_MAP>
__global__ void convolve_groups(const X* x, const W* w, const X* x_zero, const W* w_zero, i32 w_zero_step, Window window, i32 filters,
                                i32 groups, BY_VALUE Results<Scaled, Result> results, BY_VALUE EpilogueMap<HAS_MAP> map) {
    const i64 first = global_thread() * LANES;
    if (first >= window.batch * window.y.output * window.x.output * filters) return;
    const i32 filter = first % filters, channels = IS_DEPTHWISE ? 1 : i32(window.channels) / groups;
    const i32 channel = IS_DEPTHWISE ? filter : filter / (filters / groups) * channels, zero = x_zero ? *x_zero : 0;
    auto sums = load_or_zeros<LANES>(results.bias, filter);
    i32 w_zeros[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) w_zeros[lane] = w_zero ? w_zero[(filter + lane) * w_zero_step] : 0;
    window.for_each_tap(window.pixel(i32(first / filters)), [&](i64 tap, i64 offset) {
        for (int i = 0; i < channels; ++i) {
            const auto inputs = load<IS_DEPTHWISE ? LANES : 1>(x + offset + channel + i);
            const auto weights = load<LANES>(w + (tap * channels + i) * filters + filter);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) sums[lane] += u32(inputs[IS_DEPTHWISE ? lane : 0] - zero) * (weights[lane] - w_zeros[lane]);
        }
    });
    Pack<Result, LANES> pack;
    map.convert(results.template rescaling<LANES>(filter)(sums), pack, first);
    store(results.first + first, pack);
}

template <class T, int LANES> __global__ void max_pool(const T* x, T* y, Window window, Divisor packs) {
    i32 pack = global_thread();
    const i32 pixel = packs.split(pack);
    follow_previous_kernel();
    if (pixel >= window.batch * window.y.output * window.x.output) return;
    i32 maxima[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) maxima[lane] = is_same<T, i8> ? -128 : 0;
    window.for_each_tap(window.pixel(pixel), [&](i64, i64 offset) {
        const auto inputs = load<LANES>(x + offset + pack * LANES);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) maxima[lane] = max(maxima[lane], i32(inputs[lane]));
    });
    Pack<T, LANES> results;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) results[lane] = T(maxima[lane]);
    store(y + global_thread() * LANES, results);
}
