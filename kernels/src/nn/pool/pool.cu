// A thread pools LANES adjacent channels of one output pixel.

// In ceil mode a window may reach past the padding, and that part never counts.
__forceinline__ i64 counted_taps(const Axis& axis, i64 at, bool count_padding) {
    if (count_padding) return axis.taps_before(at, axis.pad_begin + axis.input + axis.pad_end);
    return axis.end_tap(at) - axis.first_tap(at);
}

// A window is folded in the type Folded, which is float64 for a long sum.
template <class T, class Folded, class Index, int LANES, bool MAX>
__global__ void pool(const T* __restrict__ input, T* __restrict__ output, i64 packs, BY_VALUE Window window,
                     bool count_padding) {
    if (global_thread() >= packs) return;
    const Index pack = Index(global_thread()), packs_per_pixel = Index(window.channels / LANES);
    const Pixel pixel = window.pixel(pack / packs_per_pixel);
    input += pack % packs_per_pixel * LANES;

    Folded folded[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) folded[lane] = MAX ? -infinity<Folded>() : Folded(0);
    window.for_each_tap(pixel, [&](i64, i64 offset) {
        const Pack<T, LANES> values = load<LANES>(input + offset);
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
            const Folded x = widen(values[lane]);
            if (!MAX) folded[lane] += x;
            else if (x > folded[lane] || x != x) folded[lane] = x;
        }
    });

    const i64 count = counted_taps(window.y, pixel.y, count_padding) * counted_taps(window.x, pixel.x, count_padding);
    Pack<T, LANES> results;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
        results[lane] = convert<T>(MAX || count == 0 ? folded[lane] : folded[lane] / Folded(count));
    store(output + i64(pack) * LANES, results);
}
