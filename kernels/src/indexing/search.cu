template <class T>
__global__ void count_at_most(const T* __restrict__ sorted, const T* __restrict__ values, i64* __restrict__ counts,
                              i64 len, i64 sorted_len, i64 values_len) {
    const i64 at = global_thread();
    if (at >= len) return;
    const T* row = sorted + at / values_len * sorted_len;
    const Wide<T> value = widen(values[at]);
    i64 low = 0, high = sorted_len;
    while (low < high) {
        const i64 middle = low + (high - low) / 2;
        if (widen(row[middle]) <= value) low = middle + 1;
        else high = middle;
    }
    counts[at] = low;
}
