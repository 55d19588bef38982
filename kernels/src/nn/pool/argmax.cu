// A thread searches LANES adjacent channels of one window.
template <class T, class Index, int LANES>
__global__ void window_argmax(const T* __restrict__ input, i32* __restrict__ positions, i64 packs,
                              BY_VALUE Window window) {
    if (global_thread() >= packs) return;
    const Index pack = Index(global_thread()), packs_per_pixel = Index(window.channels / LANES);
    const Pixel at = window.pixel(pack / packs_per_pixel);
    input += at.image * window.y.input * window.x.input * window.channels + pack % packs_per_pixel * LANES;

    Wide<T> best[LANES] = {};
    Pack<i32, LANES> chosen;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) chosen[lane] = -1;
    const i32 y_end = window.y.end_tap(at.y), x_first = window.x.first_tap(at.x), x_end = window.x.end_tap(at.x);
    for (i32 y_tap = window.y.first_tap(at.y); y_tap < y_end; ++y_tap) {
        for (i32 x_tap = x_first; x_tap < x_end; ++x_tap) {
            const i32 position = i32(window.y.source(at.y, y_tap) * window.x.input + window.x.source(at.x, x_tap));
            const Pack<T, LANES> values = load<LANES>(input + position * window.channels);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                const Wide<T> x = widen(values[lane]);
                if (chosen[lane] < 0 || x > best[lane] || x != x) best[lane] = x, chosen[lane] = position;
            }
        }
    }
    store(positions + i64(pack) * LANES, chosen);
}
