// Updates are taken in the stable order of their targets, so each target's are one run, and one thread writes each
// pack of the output. So that a long run is not one thread's work, the order is cut into chunks, and the part of a
// run that continues into a chunk is combined beforehand.

constexpr int CHUNK = 32;
// A float sum moves to float64 after this many chunks, so that its error does not grow with the run.
constexpr int CHUNKS_PER_PART = 64;
constexpr int ADD = 1, MUL = 2, MAX = 3, MIN = 4;

template <class W, int LANES, class T>
__forceinline__ void include(int mode, Pack<W, LANES>& total, const Pack<T, LANES>& update) {
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
        const W a = total[lane], b = widen(update[lane]);
        total[lane] = mode == ADD   ? primitive::add(a, b)
                      : mode == MUL ? primitive::mul(a, b)
                      : mode == MAX ? primitive::max(a, b)
                      : mode == MIN ? primitive::min(a, b)
                                        : b;
    }
}

template <int LANES, class T> __forceinline__ Pack<Wide<T>, LANES> load_wide(const T* first) {
    const Pack<T, LANES> pack = load<LANES>(first);
    Pack<Wide<T>, LANES> wide;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) wide[lane] = widen(pack[lane]);
    return wide;
}

struct Scatter {
    const i64 *targets, *order;
    i64 count, rows, row_len, mode;

    __forceinline__ i64 chunks() const { return (count + CHUNK - 1) / CHUNK; }
    __forceinline__ i64 target(i64 at) const { return targets[order[at]]; }
    __forceinline__ bool continues_run(i64 at) const { return at > 0 && target(at - 1) == target(at); }

    // Includes the pack at source(at), at source(at + STEP), and so on while the target is `row` and `end` is not
    // reached. Returns where it stopped.
    template <int STEP, class W, int LANES, class Source>
    __forceinline__ i64 include_run(Pack<W, LANES>& total, i64 at, i64 end, i64 row, Source source) const {
        // Each pack is three dependent loads away, so several are fetched together.
        constexpr int AHEAD = 4;
        for (end = min(end, count); at < end && target(at) == row;) {
            int taken = 1;
#pragma unroll
            for (int i = 1; i < AHEAD; ++i) taken += (target(min(at + i * STEP, end - 1)) == row) & (at + i * STEP < end);
            decltype(load<LANES>(source(at))) packs[AHEAD];
#pragma unroll
            for (int i = 0; i < AHEAD; ++i) packs[i] = load<LANES>(source(at + min(i, taken - 1) * STEP));
#pragma unroll
            for (int i = 0; i < AHEAD; ++i)
                if (i < taken) include(int(mode), total, packs[i]);
            at += taken * STEP;
        }
        return at;
    }

    template <class T, int LANES>
    __forceinline__ i64 include_updates(Pack<Wide<T>, LANES>& total, const T* updates, i64 at, i64 end, i64 row) const {
        return include_run<1>(total, at, end, row, [&](i64 at) { return updates + order[at] * row_len; });
    }
};

// A thread's place in [batches, items, packs of a row].
template <int LANES, class Index> struct Place {
    i64 batch, item, column;

    __forceinline__ Place(Divisor items, Divisor row_packs) {
        const Index at = Index(global_thread()), row = row_packs.divide(at);
        batch = items.divide(row);
        item = row - batch * i64(items.value), column = (at - row * i64(row_packs.value)) * LANES;
    }
};

template <class T, int LANES, class Index>
__global__ void combine_continued_runs(const T* __restrict__ updates, Wide<T>* __restrict__ partials, i64 threads,
                                       Divisor chunks, Divisor row_packs, BY_VALUE Scatter scatter) {
    if (global_thread() >= threads) return;
    const Place<LANES, Index> place(chunks, row_packs);
    const i64 at = place.item * CHUNK;
    if (!scatter.continues_run(at)) return;
    updates += place.batch * scatter.count * scatter.row_len + place.column;
    Pack<Wide<T>, LANES> total = load_wide<LANES>(updates + scatter.order[at] * scatter.row_len);
    scatter.include_updates(total, updates, at + 1, at + CHUNK, scatter.target(at));
    store(partials + global_thread() * LANES, total);
}

template <class T, int LANES, class Index>
__global__ void scatter_runs(const T* __restrict__ updates, const Wide<T>* __restrict__ partials, T* __restrict__ y,
                             i64 threads, Divisor count, Divisor row_packs, BY_VALUE Scatter scatter) {
    if (global_thread() >= threads) return;
    const Place<LANES, Index> place(count, row_packs);
    const i64 row = scatter.target(place.item), chunk_end = (place.item / CHUNK + 1) * CHUNK;
    if (u64(row) >= u64(scatter.rows) || scatter.continues_run(place.item)) return;
    updates += place.batch * scatter.count * scatter.row_len + place.column;
    y += (place.batch * scatter.rows + row) * scatter.row_len + place.column;
    Pack<Wide<T>, LANES> total = load_wide<LANES>(y);
    if (scatter.include_updates(total, updates, place.item, chunk_end, row) == chunk_end) {
        partials += place.batch * scatter.chunks() * scatter.row_len + place.column;
        const auto partial = [&](i64 at) { return partials + at / CHUNK * scatter.row_len; };
        if constexpr (is_float<T>) {
            const bool is_sum = scatter.mode == ADD;
            // Volatile keeps what only long runs need out of the registers, which limit the threads of short ones too.
            volatile f64 earlier[LANES];
            bool has_earlier = false;
#pragma unroll 1
            for (i64 at = chunk_end;; has_earlier = true) {
                at = scatter.include_run<CHUNK>(total, at, is_sum ? at + CHUNKS_PER_PART * CHUNK : scatter.count, row, partial);
                if (!is_sum || at >= scatter.count || scatter.target(at) != row) break;
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane)
                    earlier[lane] = (has_earlier ? f64(earlier[lane]) : 0.0) + f64(total[lane]), total[lane] = 0;
            }
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane)
                if (has_earlier) total[lane] = Wide<T>(earlier[lane] + f64(total[lane]));
        } else {
            scatter.include_run<CHUNK>(total, chunk_end, scatter.count, row, partial);
        }
    }
    Pack<T, LANES> result;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) result[lane] = narrow<T>(total[lane]);
    store(y, result);
}
