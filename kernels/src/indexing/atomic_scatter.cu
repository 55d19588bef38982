// Each pass gives the same bits in any order, since its atomics are integer sums and maxima.

constexpr int REPLACE = 0, ADD = 1, MAX = 3, MIN = 4;
constexpr int EACH = 4;
constexpr int NOT_FINITE = 0x7ff;
// What an element that is not finite adds to the flags that stand in for its target's sum.
constexpr u64 POSITIVE = 1, NEGATIVE = 2;

// The tables of one scatter. There are `copies` of `high` and of `low`, to spread the atomics of a small output.
struct Tables {
    // For each output: the sum of its updates, or the largest of their keys.
    u64* high;
    // Only for a sum of floats: the next `bits` of it, and the largest of the updates' exponents.
    u64* low;
    int* exponents;
    i64 outputs, copies, bits;

    // Multiplying by 2 to this power leaves no update above 2^bits.
    __forceinline__ int shift(int exponent) const { return int(bits) + 1022 - exponent; }
};

__forceinline__ int exponent_of(f64 x) { return __double2hiint(x) >> 20 & NOT_FINITE; }

// Keys rise as values do for MAX, and as they fall for MIN. NaN has the largest, and no float has 0.
template <int MODE, class T> __forceinline__ u64 key_of(T x) {
    u64 key;
    if constexpr (is_float<T>) {
        if (x != x) return ~0ull;
        const i64 bits = __double_as_longlong(x);
        key = bits ^ (bits >> 63 | 1ull << 63);
    } else {
        key = u64(x) ^ u64(T(-1) < T(0)) << 63;
    }
    return MODE == MIN ? ~key : key;
}

template <int MODE, class T> __forceinline__ T value_of(u64 key) {
    if (MODE == MIN) key = ~key;
    if constexpr (is_float<T>) return T(__longlong_as_double(key ^ (~i64(key) >> 63 | 1ull << 63)));
    else return T(key ^ u64(T(-1) < T(0)) << 63);
}

// Most updates raise nothing, and a cached value, which is never too high, tells so.
template <class T> __forceinline__ void raise_to(T* largest, T value) {
    if (__ldca(largest) < value) atomicMax(largest, value);
}

__global__ void clear_tables(u64* __restrict__ words, i64 len) {
    if (global_thread() < len) words[global_thread()] = 0;
}

// With FINDS_EXPONENTS it is the pass that comes before a sum of floats. The last updates are taken first, so that
// the earlier ones of a REPLACE raise nothing.
template <class T, int MODE, bool FINDS_EXPONENTS>
__global__ void take_updates(const i64* __restrict__ targets, const T* __restrict__ updates, int len, Divisor count,
                             Divisor row_len, int rows, BY_VALUE Tables tables) {
    const int last = len - 1 - int(blockIdx.x * blockDim.x * EACH + threadIdx.x);
    int outputs[EACH];
    Wide<T> values[EACH];
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const int at = last - k * int(blockDim.x);
        int column = max(at, 0), item = row_len.split(column), batch = count.split(item);
        const i64 row = __ldcs(targets + item);
        outputs[k] = at >= 0 && u64(row) < u64(rows) ? (batch * rows + int(row)) * int(row_len.value) + column : -1;
        values[k] = widen(updates[max(at, 0)]);
    }
    const i64 copy = (global_thread() & (tables.copies - 1)) * tables.outputs;
#pragma unroll
    for (int k = 0; k < EACH; ++k) {
        const int output = outputs[k];
        if (output < 0) continue;
        u64* const high = tables.high + copy + output;
        if constexpr (MODE == REPLACE) {
            raise_to(high, u64(last - k * int(blockDim.x) + 1));
        } else if constexpr (MODE != ADD) {
            raise_to(high, key_of<MODE>(values[k]));
        } else if constexpr (!is_float<T>) {
            atomicAdd(high, u64(values[k]));
        } else if constexpr (FINDS_EXPONENTS) {
            raise_to(tables.exponents + output, exponent_of(values[k]));
        } else {
            const f64 value = values[k];
            const int exponent = __ldg(tables.exponents + output);
            if (exponent == NOT_FINITE) {
                if (!isfinite(value)) atomicOr(high, value > 0 ? POSITIVE : value < 0 ? NEGATIVE : POSITIVE | NEGATIVE);
                continue;
            }
            const f64 scaled = scalbn(value, tables.shift(exponent)), whole = rint(scaled);
            const i64 rest = __double2ll_rn((scaled - whole) * f64(1ll << tables.bits));
            if (whole != 0) atomicAdd(high, u64(i64(whole)));
            if (rest != 0) atomicAdd(tables.low + copy + output, u64(rest));
        }
    }
}

// An output that has no updates is not written.
template <class T, int MODE>
__global__ void apply_tables(const T* __restrict__ updates, T* __restrict__ y, BY_VALUE Tables tables) {
    const i64 output = global_thread();
    if (output >= tables.outputs) return;
    constexpr bool SUMS_FLOATS = MODE == ADD && is_float<T>;
    u64 high = 0, low = 0, flags = 0;
#pragma unroll 8
    for (i64 at = output; at < tables.copies * tables.outputs; at += tables.outputs) {
        high += tables.high[at], flags |= tables.high[at];
        if constexpr (SUMS_FLOATS) low += tables.low[at];
    }
    if (flags == 0 && low == 0) return;
    if constexpr (MODE == REPLACE) {
        y[output] = updates[high - 1];
    } else if constexpr (MODE != ADD) {
        const Wide<T> own = widen(y[output]), extreme = value_of<MODE, Wide<T>>(high);
        y[output] = narrow<T>(MODE == MAX ? primitive::max(own, extreme) : primitive::min(own, extreme));
    } else if constexpr (SUMS_FLOATS) {
        const int exponent = tables.exponents[output];
        const f64 sum = exponent == NOT_FINITE
                            ? (flags & POSITIVE ? infinity<f64>() : 0) - (flags & NEGATIVE ? infinity<f64>() : 0)
                            : scalbn(f64(i64(high)) + scalbn(f64(i64(low)), -int(tables.bits)), -tables.shift(exponent));
        y[output] = convert<T>(f64(widen(y[output])) + sum);
    } else {
        y[output] += T(high);
    }
}
