template <class T> __forceinline__ T finish(Wide<T> sum, T bias, T residual, bool relu) {
    sum = sum + widen(bias) + widen(residual);
    return narrow<T>(relu && sum < 0 ? Wide<T>(0) : sum);
}

template <class T> __forceinline__ T or_zero(const T* array, i64 at) { return array ? array[at] : T{}; }

// GROUP threads compute one output element from OHWI weights, in packs of LANES channels.
template <class T, int LANES, int GROUP, bool HAS_MAP>
__global__ void direct(const T* input, const T* weights, T* output, const T* bias, const T* residual, bool relu,
                       i64 count, BY_VALUE Window window, i64 filters, i64 groups, BY_VALUE EpilogueMap<HAS_MAP> map) {
    // Threads past the end must still join in the sum.
    const i64 at = min(global_thread() / GROUP, count - 1), filter = at % filters, channels = window.channels / groups;
    input += filter / (filters / groups) * channels;
    weights += filter * window.y.kernel * window.x.kernel * channels;
    Wide<T> sum = 0;
    window.for_each_tap(window.pixel(at / filters), [&](i64 tap, i64 offset) {
        Wide<T> part = 0;
#pragma unroll 4
        for (i64 c = threadIdx.x % GROUP * LANES; c < channels; c += GROUP * LANES) {
            const Pack<T, LANES> x = load<LANES>(input + offset + c), w = load<LANES>(weights + tap * channels + c);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) part += widen(x[lane]) * widen(w[lane]);
        }
        sum += part;
    });
    sum = group_sum<GROUP>(sum);
    if (global_thread() == at * GROUP) output[at] = mapped(map, finish(sum, or_zero(bias, filter), or_zero(residual, at), relu), at);
}

// The epilogue alone, for a product or an engine that cannot take it in. Null `sums` are zeros.
template <class T>
__global__ void epilogue(const T* sums, T* output, const T* bias, const T* residual, bool relu, i64 count,
                         i64 filters) {
    const i64 at = global_thread();
    if (at < count) output[at] = finish(widen(or_zero(sums, at)), or_zero(bias, at % filters), or_zero(residual, at), relu);
}

// One filter for each channel, in HWIO order. A thread computes LANES adjacent channels of STRIP adjacent pixels.
// Where TAPS, STRIDE and DILATION give the window along x, and are not 0, the pixels share their loads.
template <class T, class Index, int LANES, int STRIP, int TAPS, int STRIDE, int DILATION, bool HAS_MAP>
__global__ void __launch_bounds__(256)
depthwise(const T* __restrict__ input, const T* __restrict__ weights, T* __restrict__ output, const T* bias, const T* residual,
          bool relu, i64 threads, BY_VALUE Window window, Divisor packs_per_pixel, Divisor height, Divisor strips,
          BY_VALUE EpilogueMap<HAS_MAP> map) {
    if (global_thread() >= threads) return;
    // A block's strips lie one below another, so that they find each other's rows in the cache.
    Index pack = Index(global_thread()), y = packs_per_pixel.split(pack), strip = height.split(y);
    const Index image = strips.split(strip), channels = Index(window.channels), width = Index(window.x.input);
    const Index taps = TAPS ? TAPS : Index(window.x.kernel), stride = Index(window.x.stride);
    const Index top = y * Index(window.y.stride) - Index(window.y.pad_begin), left = strip * STRIP * stride - Index(window.x.pad_begin);
    constexpr int TOGETHER = TAPS ? TAPS : 1, SPACING = TAPS ? STRIDE : 1, SPAN = (STRIP - 1) * SPACING + (TOGETHER - 1) * DILATION + 1;
    Wide<T> sums[STRIP][LANES] = {};
    for (Index y_tap = 0; y_tap < Index(window.y.kernel); ++y_tap) {
        const Index row = top + y_tap * Index(window.y.dilation);
        if (row < 0 || row >= Index(window.y.input)) continue;
        const T* line = input + ((image * Index(window.y.input) + row) * width * channels + pack * LANES);
        for (Index first = 0; first < taps; first += TOGETHER) {
            Pack<T, LANES> xs[SPAN];
#pragma unroll
            for (int i = 0; i < SPAN; ++i) {
                const Index column = left + (TAPS ? i : i * stride + first * Index(window.x.dilation));
                xs[i] = column >= 0 && column < width ? load<LANES>(line + column * channels) : Pack<T, LANES>{};
            }
#pragma unroll
            for (int tap = 0; tap < TOGETHER; ++tap) {
                const Pack<T, LANES> w = load<LANES>(weights + ((y_tap * taps + first + tap) * channels + pack * LANES));
#pragma unroll
                for (int i = 0; i < STRIP * LANES; ++i)
                    sums[i / LANES][i % LANES] += widen(xs[i / LANES * SPACING + tap * DILATION][i % LANES]) * widen(w[i % LANES]);
            }
        }
    }
    const Pack<T, LANES> biases = bias ? load<LANES>(bias + pack * LANES) : Pack<T, LANES>{};
#pragma unroll
    for (int pixel = 0; pixel < STRIP; ++pixel) {
        const Index x = strip * STRIP + pixel;
        if (x >= Index(window.x.output)) break;
        const Index at = ((image * Index(window.y.output) + y) * Index(window.x.output) + x) * channels + pack * LANES;
        Pack<T, LANES> results = residual ? load<LANES>(residual + at) : Pack<T, LANES>{};
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) results[lane] = finish(sums[pixel][lane], biases[lane], results[lane], relu);
        map.apply(results, at);
        store(output + at, results);
    }
}
