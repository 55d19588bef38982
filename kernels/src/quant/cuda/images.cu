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

// The output's extents, innermost first.
struct Extents { Divisor packs, across, down; };

// A thread has WORDS words of four channels, or one channel if Word is u8.
template <class T, class Word, int WORDS> __global__ void max_pool(const T* x, Word* y, Window window, Extents extents) {
    const auto larger = [](u32 a, u32 b) { return is_same<T, i8> ? __vmaxs2(a, b) : __vmaxu2(a, b); };
    i32 pack = global_thread(), left = extents.packs.split(pack), top = extents.across.split(left);
    const i64 image = extents.down.split(top);
    follow_previous_kernel();
    if (image >= window.batch) return;
    // The larger of two 16-bit integers has the larger high byte.
    u32 odd[WORDS], even[WORDS];
#pragma unroll
    for (int i = 0; i < WORDS; ++i) odd[i] = even[i] = is_same<T, i8> ? 0x80008000 : 0;
    window.for_each_tap({image, top, left}, [&](i64, i64 offset) {
        const auto inputs = load<WORDS>(reinterpret_cast<const Word*>(x + offset) + pack * WORDS);
#pragma unroll
        for (int i = 0; i < WORDS; ++i) odd[i] = larger(odd[i], inputs[i]), even[i] = larger(even[i], inputs[i] << 8);
    });
    Pack<Word, WORDS> maxima;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) maxima[i] = __byte_perm(even[i], odd[i], 0x7351);
    store(y + global_thread() * WORDS, maxima);
}

// Writes dense cells from images with any `strides`. A cell holds DOWN x ACROSS pixels, which are the window's strides,
// and then zero points up to a whole pack. The padding becomes zero points too.
template <class X, int DOWN, int ACROSS, int CHANNELS>
__global__ void fold_pixels(const X* x, const X* zero, X* cells, Window window, Pack<i64, 4> strides, Extents extents) {
    constexpr u32 PACKS = (DOWN * ACROSS * CHANNELS + 15) / 16;
    const u32 pack = u32(global_thread()) % PACKS;
    i32 left = u32(global_thread()) / PACKS, top = extents.across.split(left);
    const i64 image = extents.down.split(top);
    top = top * DOWN - window.y.pad_begin, left = left * ACROSS - window.x.pad_begin;
    follow_previous_kernel();
    if (image >= window.batch) return;
    const X *corner = x + image * strides[0] + top * strides[1] + left * strides[2], padding = zero ? *zero : 0;
    Pack<X, 16> results;
#pragma unroll
    for (int lane = 0; lane < 16; ++lane) {
        const u32 at = 16 * pack + lane, dy = at / CHANNELS / ACROSS, dx = at / CHANNELS % ACROSS;
        const bool is_inside = dy < DOWN & top + dy < u32(window.y.input) & left + dx < u32(window.x.input);
        const X value = *(is_inside ? corner + dy * strides[1] + dx * strides[2] + at % CHANNELS * strides[3] : x);
        results[lane] = is_inside ? value : padding;
    }
    store(cells + global_thread() * 16, results);
}
