// `permutation.rs` explains the cipher.

constexpr int ROUNDS = 8;

__forceinline__ u32 scramble(u32 half, u32 key) {
    u32 bits = (half + key) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 15) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

__global__ void permute(const f64* __restrict__ key, i64* __restrict__ places, i64 count, u32 low_bits, u32 highs) {
    if (global_thread() >= count) return;
    const Pack<u32, 2 * ROUNDS> keys = random_words<2 * ROUNDS>(seed_of(key), 0);
    const u32 mask = (1u << low_bits) - 1;
    u64 place = u64(global_thread());
    do {
        u32 high = u32(place >> low_bits), low = u32(place) & mask;
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            high += __umulhi(scramble(low, keys[2 * round]), highs);
            high -= high >= highs ? highs : 0;
            low = (low + scramble(high, keys[2 * round + 1])) & mask;
        }
        place = u64(high) << low_bits | low;
    } while (place >= u64(count));
    places[global_thread()] = i64(place);
}
