struct Steps {
    Divisor stride, dilation;
};

// In the order that cuda.rs lists them.
struct Divisors {
    Divisor packs_per_pixel, width, height;
    Steps y, x;
};

// Calls `visit` with each window that reads `position` along an axis, and with the tap that does.
template <class Index, class Visit>
__forceinline__ void for_each_reader(const Axis& axis, const Steps& steps, Index position, Visit visit) {
    const Index padded = position + Index(axis.pad_begin), stride = Index(axis.stride);
    const Index earliest_start = padded - Index((axis.kernel - 1) * axis.dilation);
    const Index first = earliest_start > 0 ? steps.stride.divide(Index(earliest_start + stride - 1)) : Index(0);
    const Index last = steps.stride.divide(padded);
    for (Index at = first; at <= last && at < axis.output; ++at) {
        const Index distance = padded - at * stride, tap = steps.dilation.divide(distance);
        if (tap * Index(axis.dilation) == distance) visit(at, tap);
    }
}

// A thread sums LANES adjacent channels of one input pixel. `weights` and `positions` may be null.
template <class T, class Index, int LANES>
__global__ void fold(const T* __restrict__ values, const T* __restrict__ weights, const i32* __restrict__ positions,
                     T* __restrict__ images, bool has_columns, i64 packs, BY_VALUE Window window,
                     BY_VALUE Divisors by) {
    if (global_thread() >= packs) return;
    const Index pack = Index(global_thread()), pixel = by.packs_per_pixel.divide(pack);
    const Index line = by.width.divide(pixel), image = by.height.divide(line);
    const Index channels = Index(window.channels), first = pack * LANES - pixel * channels;
    const Index x = pixel - line * Index(window.x.input), y = line - image * Index(window.y.input);
    const Index position = y * Index(window.x.input) + x;

    Wide<T> sums[LANES] = {};
    for_each_reader(window.y, by.y, y, [&](Index row, Index y_tap) {
        for_each_reader(window.x, by.x, x, [&](Index column, Index x_tap) {
            const Index number = (image * Index(window.y.output) + row) * Index(window.x.output) + column;
            const i64 tap = y_tap * window.x.kernel + x_tap;
            const i64 at = (has_columns ? number * window.y.kernel * window.x.kernel + tap : number) * channels + first;
            const Pack<T, LANES> terms = load<LANES>(values + at);
            if (weights) {
                const Pack<T, LANES> factors = load<LANES>(weights + tap * channels + first);
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) sums[lane] += widen(terms[lane]) * widen(factors[lane]);
            } else if (positions) {
                const Pack<i32, LANES> chosen = load<LANES>(positions + at);
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane)
                    if (chosen[lane] == position) sums[lane] += widen(terms[lane]);
            } else {
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) sums[lane] += widen(terms[lane]);
            }
        });
    });
    Pack<T, LANES> results;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) results[lane] = narrow<T>(sums[lane]);
    store(images + i64(pack) * LANES, results);
}
