// The joint. Rows have `width` elements, a multiple of LANES.

template <class T, int LANES> __forceinline__ Pack<T, LANES> padding() {
    Pack<T, LANES> pack;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) pack[lane] = narrow<T>(-1);
    return pack;
}

struct JoinExtents { Divisor packs, steps, tiles; };

// A thread adds one pack of `g` to FRAMES frames of `f`, so that it reads little beside what it writes.
template <class T, int LANES, int FRAMES, class Index, bool DROPS, bool MASK>
__global__ void join(const T* __restrict__ f, const T* __restrict__ g, T* __restrict__ h, u8* __restrict__ mask,
                     BY_VALUE Items items, Activation activation, const u64* __restrict__ seed, JoinExtents extents) {
    Index index = Index(global_thread());
    const auto take = [&](const Divisor& extent) {
        const Index outer = extent.divide(index), position = index - outer * Index(extent.value);
        index = outer;
        return i64(position);
    };
    const i64 column = take(extents.packs) * LANES, step = take(extents.steps), first = take(extents.tiles) * FRAMES;
    if (index >= items.batch) return;
    const i64 width = extents.packs.value * LANES, f_row = index * items.max_frames + first;
    const Item item = items[index];
    const int valid = step < item.steps ? int(max(0ll, min(item.frames - first, i64(FRAMES)))) : 0;
    const int written = items.is_packed() ? valid : int(min(items.max_frames - first, i64(FRAMES)));

    // Padding loads the first pack, which stays in the cache. Branches would make loads wait for each other.
    const Pack<T, LANES> g_pack = load<LANES>(g + (valid > 0 ? (index * items.max_steps + step) * width + column : 0));
    Pack<T, LANES> f_packs[FRAMES];
#pragma unroll
    for (int frame = 0; frame < FRAMES; ++frame)
        f_packs[frame] = load<LANES>(f + (frame < valid ? (f_row + frame) * width + column : 0));

    const Wide<T> scale = activation.scale;
    i64 at = item.row(first, step) * width + column;
#pragma unroll
    for (int frame = 0; frame < FRAMES; ++frame, at += item.pitch * width) {
        if (frame >= written) break;
        Pack<T, LANES> sums = padding<T, LANES>();
        Pack<u8, LANES> bits = {};
        if (frame < valid) {
            const i64 padded_at = ((f_row + frame) * items.max_steps + step) * width + column;
            const auto kept = activation.draw<DROPS, LANES>(seed, padded_at);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) {
                const Wide<T> sum = widen(f_packs[frame][lane]) + widen(g_pack[lane]);
                const bool is_kept = kept[lane] && passes(sum, activation.relu);
                sums[lane] = narrow<T>(is_kept ? sum * scale : 0), bits[lane] = is_kept;
            }
        }
        store_streaming(h + at, sums);
        if constexpr (MASK) store_streaming(mask + at, bits);
    }
}

// Fills the rows of a packed output that follow the last item.
template <class T, int LANES> __global__ void pad_spare_rows(T* h, u8* mask, BY_VALUE Items items, i64 width) {
    const i64 used = items.batch > 0 ? min(items.ends[items.batch - 1], items.rows) : 0;
    const i64 stride = i64(gridDim.x) * blockDim.x * LANES;
    for (i64 at = used * width + global_thread() * LANES; at < items.rows * width; at += stride) {
        store(h + at, padding<T, LANES>());
        if (mask) store(mask + at, Pack<u8, LANES>{});
    }
}
