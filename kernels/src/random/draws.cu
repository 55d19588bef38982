// Each block of the stream becomes four elements. `draws.rs` defines the distributions.

constexpr int UNIFORM = 0, NORMAL = 1;

template <class T> __forceinline__ T fraction(u32 word) { return T(word >> 8) * T(1.0 / (1 << 24)); }

template <class T, int DISTRIBUTION>
__forceinline__ void draw_block(T* output, i64 count, u64 seed, u64 threshold, i64 block) {
    const i64 first = 4 * block;
    const Pack<u32, 4> words = philox(seed, u64(block));
    Pack<T, 4> values;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
        if constexpr (DISTRIBUTION == UNIFORM) {
            values[lane] = is_same<T, f64> ? T(words[lane] * (1.0 / (1ull << 32))) : fraction<T>(words[lane]);
        } else if constexpr (DISTRIBUTION == NORMAL) {
            if (lane % 2 == 1) continue;
            const T radius = sqrt(T(-2) * log(T(1) - fraction<T>(words[lane])));
            T sine, cosine;
            if constexpr (is_same<T, f64>) sincospi(2 * fraction<T>(words[lane | 1]), &sine, &cosine);
            else sincospif(2 * fraction<T>(words[lane | 1]), &sine, &cosine);
            values[lane] = radius * cosine, values[lane | 1] = radius * sine;
        } else {
            values[lane] = words[lane] < threshold;
        }
    }
    if (first + 4 <= count) return store(output + first, values);
#pragma unroll
    for (int lane = 0; lane < 3; ++lane)
        if (first + lane < count) output[first + lane] = values[lane];
}

// A thread that takes several blocks derives the rounds' keys only once.
template <class T, int DISTRIBUTION>
__global__ void draw(T* __restrict__ output, i64 count, const u64* __restrict__ seed_array, u64 seed, u64 threshold) {
    if (seed_array) seed = *seed_array;
    for (i64 block = global_thread(); 4 * block < count; block += i64(gridDim.x) * blockDim.x)
        draw_block<T, DISTRIBUTION>(output, count, seed, threshold, block);
}
