// Integer atomics give the same counts in any order.

constexpr int MOST_SHARED_BINS = 4096;

__global__ void clear_counts(u64* __restrict__ counts, i64 bins) {
    if (global_thread() < bins) counts[global_thread()] = 0;
}

// Where the bins fit, each block counts in shared memory first.
template <class T, bool IS_SHARED>
__global__ void tally(const T* __restrict__ values, u64* __restrict__ counts, i64 len, i64 bins) {
    __shared__ u32 own[IS_SHARED ? MOST_SHARED_BINS : 1];
    if constexpr (IS_SHARED) {
        for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
        __syncthreads();
    }
#pragma unroll 4
    for (i64 at = global_thread(); at < len; at += i64(gridDim.x) * blockDim.x) {
        const u64 bin = u64(i64(values[at]));
        if (bin >= u64(bins)) continue;
        if constexpr (IS_SHARED) atomicAdd(own + bin, 1u);
        else atomicAdd(counts + bin, 1ull);
    }
    if constexpr (IS_SHARED) {
        __syncthreads();
        for (int bin = threadIdx.x; bin < bins; bin += blockDim.x)
            if (own[bin] != 0) atomicAdd(counts + bin, u64(own[bin]));
    }
}
