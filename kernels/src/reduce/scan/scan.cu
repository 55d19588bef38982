// Each line is cut into chunks. With a null `y`, a kernel only writes each chunk's total. Otherwise it scans each
// chunk, starting from the totals of those before it.

constexpr int SUM = 0, PRODUCT = 1, LOG_SUM_EXP = 2;

template <class T> using Total = Conditional<is_float<T>, f64, u64>;

template <int KIND, class S> __forceinline__ S neutral() {
    if constexpr (KIND == LOG_SUM_EXP) return -infinity<S>();
    else return S(KIND == PRODUCT);
}

template <int KIND, class S> __forceinline__ S combine(S a, S b) {
    if constexpr (KIND == LOG_SUM_EXP) {
        const S low = a < b ? a : b, high = a < b ? b : a;
        return low == high && fabs(high) == infinity<S>() ? high : high + log1p(exp(low - high));
    } else {
        return KIND == SUM ? a + b : a * b;
    }
}

// A warp scans a chunk of a row, LANES elements for each thread at a time. They are one access if rows are whole packs.
template <class T, int KIND, bool IS_PACKED>
__global__ void scan_rows(const T* __restrict__ x, T* __restrict__ y, Total<T>* totals, i64 items, i64 len, i64 chunks,
                          i64 chunk_len, bool exclusive, bool reverse) {
    typedef Total<T> S;
    constexpr int LANES = 4;
    const i64 item = global_thread() / WARP;
    if (item >= items) return;
    const int lane = threadIdx.x % WARP;
    const i64 row = item / chunks, chunk = item % chunks, begin = chunk * chunk_len;
    const i64 end = begin + chunk_len < len ? begin + chunk_len : len;
    S carried = neutral<KIND, S>();
    if (y && chunk > 0) {
        for (i64 earlier = lane; earlier < chunk; earlier += WARP)
            carried = combine<KIND>(carried, totals[row * chunks + earlier]);
        carried = group_reduce<WARP>(carried, [](S a, S b) { return combine<KIND>(a, b); });
    }
    for (i64 first = begin; first < end; first += WARP * LANES) {
        const i64 step = first + lane * LANES, place = row * len + (reverse ? len - LANES - step : step);
        Pack<T, LANES> pack = {};
        const auto is_within = [=](int at) { return step + (reverse ? LANES - 1 - at : at) < end; };
        if (IS_PACKED && step < end) pack = load<LANES>(x + place);
#pragma unroll
        for (int at = 0; at < LANES; ++at)
            if (!IS_PACKED && is_within(at)) pack[at] = x[place + at];
        S own[LANES];  // The running totals within the pack.
#pragma unroll
        for (int at = 0; at < LANES; ++at) {
            own[at] = step + at < end ? convert<S>(reverse ? pack[LANES - 1 - at] : pack[at]) : neutral<KIND, S>();
            if (at > 0) own[at] = combine<KIND>(own[at - 1], own[at]);
        }
        S through = own[LANES - 1];
#pragma unroll
        for (int distance = 1; distance < WARP; distance *= 2) {
            const S earlier = __shfl_up_sync(ALL_LANES, through, distance);
            if (lane >= distance) through = combine<KIND>(earlier, through);
        }
        through = combine<KIND>(carried, through);
        const S previous = __shfl_up_sync(ALL_LANES, through, 1), before = lane == 0 ? carried : previous;
        carried = __shfl_sync(ALL_LANES, through, WARP - 1);
        if (!y || step >= end) continue;
        T results[LANES];
        S running = before;
#pragma unroll
        for (int at = 0; at < LANES; ++at) {
            const S next = combine<KIND>(before, own[at]);
            results[at] = convert<T>(exclusive ? running : next);
            running = next;
        }
#pragma unroll
        for (int at = 0; at < LANES; ++at) pack[at] = reverse ? results[LANES - 1 - at] : results[at];
        if (IS_PACKED) store(y + place, pack);
#pragma unroll
        for (int at = 0; at < LANES; ++at)
            if (!IS_PACKED && is_within(at)) y[place + at] = pack[at];
    }
    if (!y && lane == 0) totals[item] = carried;
}

// A thread scans a chunk of a column, and its neighbours have the next columns.
template <class T, int KIND>
__global__ void scan_columns(const T* __restrict__ x, T* __restrict__ y, Total<T>* totals, i64 items, i64 len,
                             i64 inner, i64 chunks, i64 chunk_len, bool exclusive, bool reverse) {
    typedef Total<T> S;
    const i64 item = global_thread();
    if (item >= items) return;
    const i64 column = item % inner, chunk = item / inner % chunks, outer = item / inner / chunks;
    const i64 begin = chunk * chunk_len, end = begin + chunk_len < len ? begin + chunk_len : len;
    S total = neutral<KIND, S>();
    if (y)
        for (i64 back = chunk; back > 0; --back) total = combine<KIND>(total, totals[item - back * inner]);
#pragma unroll 4
    for (i64 step = begin; step < end; ++step) {
        const i64 place = (outer * len + (reverse ? len - 1 - step : step)) * inner + column;
        const S before = total;
        total = combine<KIND>(total, convert<S>(x[place]));
        if (y) y[place] = convert<T>(exclusive ? before : total);
    }
    if (!y) totals[item] = total;
}
