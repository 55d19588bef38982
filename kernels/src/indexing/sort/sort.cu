// A kernel writes runs of entries, or, if `positions` is not null, the result.

constexpr int TILE_BITS = 11, TILE = 1 << TILE_BITS, THREADS = 512;

struct NarrowEntry {
    u64 bits;
    static __forceinline__ NarrowEntry of(u64 key, u64 position) { return {key << 32 | u32(position)}; }
    __forceinline__ i64 position() const { return u32(bits); }
    __forceinline__ bool operator<(const NarrowEntry& other) const { return bits < other.bits; }
};

struct alignas(16) WideEntry {
    u64 key, place;
    static __forceinline__ WideEntry of(u64 key, u64 position) { return {key, position}; }
    __forceinline__ i64 position() const { return i64(place); }
    __forceinline__ bool operator<(const WideEntry& other) const {
        return key < other.key || (key == other.key && place < other.place);
    }
};

template <bool IS_WIDE> using Entry = Conditional<IS_WIDE, WideEntry, NarrowEntry>;

__forceinline__ i64 lesser(i64 a, i64 b) { return a < b ? a : b; }

template <class T> __forceinline__ u64 key_of(T stored) {
    typedef Conditional<sizeof(T) == 8, u64, u32> Bits;
    constexpr Bits SIGN = Bits(1) << (8 * sizeof(Bits) - 1);
    const Wide<T> x = widen(stored);
    if constexpr (is_float<T>) {
        Bits bits;
        if constexpr (sizeof(T) == 8) bits = Bits(__double_as_longlong(x));
        else bits = __float_as_uint(x);
        return x != x ? Bits(~Bits(0)) : x < 0 ? Bits(~bits) : Bits(bits | SIGN);
    } else {
        return T(-1) < T(0) ? Bits(Bits(x) ^ SIGN) : Bits(x);
    }
}

template <class E> __forceinline__ void put_in_order(E& first, E& second) {
    const E a = first, b = second;
    if (b < a) first = b, second = a;
}

// A bitonic sort of each span of 2^span_bits elements, of which a tile may hold several. Runs stop growing at
// 2^kept_bits entries: from then on, a merge keeps only the lower half.
template <class E> __forceinline__ void sort_spans(E (&tile)[TILE], int span_bits, int kept_bits) {
    for (int level = 0; level < span_bits; ++level) {
        // Each group of 2^(level + 1) places holds two runs of 2^run_bits entries.
        const int groups = TILE >> (level + 1), run_bits = level < kept_bits ? level : kept_bits, run = 1 << run_bits;
        for (int pair = threadIdx.x; pair < groups << run_bits; pair += THREADS) {
            const int group = pair >> run_bits << (level + 1), at = pair & (run - 1);
            put_in_order(tile[group + at], tile[group + (1 << level) + run - 1 - at]);
        }
        __syncthreads();
        const int pair_bits = level < kept_bits ? level : kept_bits - 1;
        for (int distance = run / 2; distance > 0; distance /= 2) {
            for (int pair = threadIdx.x; pair < groups << pair_bits; pair += THREADS) {
                const int within = pair & ((1 << pair_bits) - 1);
                const int low = (pair >> pair_bits << (level + 1)) + 2 * within - (within & (distance - 1));
                put_in_order(tile[low], tile[low + distance]);
            }
            __syncthreads();
        }
    }
}

template <class E, class T> __forceinline__ E entry_of(T value, i64 column, bool descending) {
    return E::of(descending ? ~key_of(value) : key_of(value), column);
}

template <class T, bool IS_WIDE>
__global__ void __launch_bounds__(THREADS)
    sort_tiles(const T* __restrict__ x, Entry<IS_WIDE>* __restrict__ runs, i64* __restrict__ positions, i64 spans,
               i64 row_len, i64 count, int span_bits, int kept_bits, bool descending) {
    typedef Entry<IS_WIDE> E;
    __shared__ E tile[TILE];
    const int span = 1 << span_bits;
    const i64 first_span = i64(blockIdx.x) * (TILE >> span_bits), per_row = (row_len + span - 1) >> span_bits;
    // A tile holds either whole rows or part of one.
    const i64 first_row = first_span / per_row, first_column = first_span % per_row * span;
    for (int at = threadIdx.x; at < TILE; at += THREADS) {
        const i64 column = first_column + (at & (span - 1));
        const bool is_inside = first_span + (at >> span_bits) < spans && column < row_len;
        tile[at] = is_inside ? entry_of<E>(x[(first_row + (at >> span_bits)) * row_len + column], column, descending) : E::of(~0ull, ~0ull);
    }
    __syncthreads();
    sort_spans(tile, span_bits, kept_bits);
    const i64 room = lesser(count, span);
    for (int at = threadIdx.x; at < TILE; at += THREADS) {
        const i64 own_span = first_span + (at >> span_bits), rank = at & (span - 1);
        if (own_span >= spans || rank >= room) continue;
        if (positions) positions[own_span * room + rank] = tile[at].position();
        else runs[own_span * room + rank] = tile[at];
    }
}

// Finds the first `count` entries, far fewer than a tile holds, in each stretch of `width` elements. Entries join the
// tile only if they come before the last of those found so far, so it is seldom full and needs sorting.
template <class T, bool IS_WIDE>
__global__ void __launch_bounds__(THREADS)
    select_least(const T* __restrict__ x, Entry<IS_WIDE>* __restrict__ runs, i64* __restrict__ positions, i64 row_len,
                 i64 count, i64 width, int kept_bits, bool descending) {
    typedef Entry<IS_WIDE> E;
    constexpr int HELD = 8;
    __shared__ E tile[TILE];
    __shared__ int filled;
    const i64 per_row = (row_len + width - 1) / width, begin = blockIdx.x % per_row * width, end = lesser(begin + width, row_len);
    x += blockIdx.x / per_row * row_len;
    const E last = E::of(~0ull, ~0ull);
    E bound = last;
    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
    for (i64 first = begin; first < end; first += HELD * THREADS) {
        E held[HELD];
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const i64 column = first + i * THREADS + threadIdx.x;
            held[i] = column < end ? entry_of<E>(x[column], column, descending) : last;
        }
        for (;;) {
            bool overflows = false;
#pragma unroll
            for (int i = 0; i < HELD; ++i) {
                if (!(held[i] < bound)) continue;
                const int place = atomicAdd(&filled, 1);
                if (place < TILE) tile[place] = held[i], held[i] = last;
                else overflows = true;
            }
            if (!__syncthreads_or(overflows)) break;
            if (threadIdx.x == 0) filled = int(count);
            sort_spans(tile, TILE_BITS, kept_bits);
            bound = tile[count - 1];
        }
    }
    for (int at = filled + threadIdx.x; at < TILE; at += THREADS) tile[at] = last;
    __syncthreads();
    sort_spans(tile, TILE_BITS, kept_bits);
    for (int rank = threadIdx.x; rank < count; rank += THREADS) {
        if (positions) positions[blockIdx.x * count + rank] = tile[rank].position();
        else runs[blockIdx.x * count + rank] = tile[rank];
    }
}

// A thread moves one entry. Its new rank is its own, plus the number of lesser entries in the other run of its pair.
template <bool IS_WIDE>
__global__ void merge_runs(const Entry<IS_WIDE>* __restrict__ runs, Entry<IS_WIDE>* __restrict__ merged,
                           i64* __restrict__ positions, i64 entries, i64 row_len, i64 count, i64 width) {
    const i64 at = global_thread();
    if (at >= entries) return;
    const i64 room = lesser(count, width), per_row = (row_len + width - 1) / width;
    const i64 rank = at % room, run = at / room % per_row, row = at / room / per_row;
    if (rank >= row_len - run * width) return;
    const Entry<IS_WIDE> entry = runs[at];
    const i64 other = (row * per_row + (run ^ 1)) * room;
    i64 low = 0, high = lesser(room, row_len - (run ^ 1) * width);
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (runs[other + middle] < entry) low = middle + 1;
        else high = middle;
    }
    const i64 merged_room = lesser(count, 2 * width);
    if (rank + low >= merged_room) return;
    const i64 place = (row * ((per_row + 1) / 2) + run / 2) * merged_room + rank + low;
    if (positions) positions[place] = entry.position();
    else merged[place] = entry;
}
