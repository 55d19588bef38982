// The sum of the squares of each part of many arrays. A block takes one part.

struct Array {
    const void* first;
    i64 len, first_block;
    i64 kind;  // The position of its dtype among f16, bf16, f32 and f64.
};

template <int CAPACITY> struct Arrays {
    i64 count;
    Array arrays[CAPACITY];
};

// A thread adds the same elements in the same order, however the array is aligned.
template <class T, int THREADS, int PART> __forceinline__ f64 own_squares(const Array& array, i64 start) {
    constexpr int LANES = 16 / sizeof(T), PACKS = PART / THREADS / LANES;
    const T* own = static_cast<const T*>(array.first) + start + threadIdx.x * LANES;
    const i64 left = array.len - start - threadIdx.x * LANES;
    Wide<T> sum = 0;
    if (start + PART <= array.len && reinterpret_cast<u64>(own) % 16 == 0) {
#pragma unroll 8
        for (int pack = 0; pack < PACKS; ++pack) {
            const Pack<T, LANES> values = load<LANES>(own + pack * THREADS * LANES);
#pragma unroll
            for (int lane = 0; lane < LANES; ++lane) sum = fma(widen(values[lane]), widen(values[lane]), sum);
        }
        return sum;
    }
    for (int first = 0; first < PART && first < left; first += THREADS * LANES)
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) {
            const Wide<T> value = first + lane < left ? widen(own[first + lane]) : 0;
            sum = fma(value, value, sum);
        }
    return sum;
}

template <int THREADS, int PART, int CAPACITY>
__global__ void __launch_bounds__(THREADS) squares(BY_VALUE Arrays<CAPACITY> all, f64* sums) {
    int first = 0;
    for (int end = int(all.count); end - first > 1;) {
        const int middle = (first + end) / 2;
        if (all.arrays[middle].first_block <= blockIdx.x) first = middle;
        else end = middle;
    }
    const Array& array = all.arrays[first];
    const i64 start = (blockIdx.x - array.first_block) * PART;
    const f64 own = array.kind == 0   ? own_squares<f16, THREADS, PART>(array, start)
                    : array.kind == 1 ? own_squares<bf16, THREADS, PART>(array, start)
                    : array.kind == 2 ? own_squares<f32, THREADS, PART>(array, start)
                                      : own_squares<f64, THREADS, PART>(array, start);
    const f64 sum = group_sum<THREADS>(own);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
