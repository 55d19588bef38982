// A thread sums LANES adjacent channels for one tap, along one line of the output.
template <class T, int LANES>
__global__ void line_sums(const T* __restrict__ input, const T* __restrict__ dy, T* __restrict__ sums, i64 packs,
                          BY_VALUE Window window) {
    const i64 pack = global_thread();
    if (pack >= packs) return;
    const i64 item = pack * LANES / window.channels, first = pack * LANES - item * window.channels;
    const i64 taps = window.y.kernel * window.x.kernel, line = item / taps, tap = item - line * taps;
    const i64 image = line / window.y.output;
    const i64 row = window.y.source(line - image * window.y.output, i32(tap / window.x.kernel));
    const i32 x_tap = i32(tap % window.x.kernel);
    dy += line * window.x.output * window.channels + first;

    Pack<T, LANES> total = {};
    for (i64 at = 0; at < window.x.output; ++at) {
        const T* source = window.find(input, image, row, window.x.source(at, x_tap));
        if (!source) continue;
        const Pack<T, LANES> values = load<LANES>(source + first), factors = load<LANES>(dy + at * window.channels);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) total[lane] += values[lane] * factors[lane];
    }
    store(sums + pack * LANES, total);
}
