// Philox4x32-10. `mod.rs` explains the stream.

__forceinline__ Pack<u32, 4> philox(u64 seed, u64 block) {
    u32 key[2] = {u32(seed), u32(seed >> 32)};
    Pack<u32, 4> words = {{u32(block), u32(block >> 32), 0, 0}};
#pragma unroll
    for (int round = 0; round < 10; ++round) {
        const u64 a = u64(0xD2511F53u) * words[0], b = u64(0xCD9E8D57u) * words[2];
        words = {{u32(b >> 32) ^ words[1] ^ key[0], u32(b), u32(a >> 32) ^ words[3] ^ key[1], u32(a)}};
        key[0] += 0x9E3779B9u, key[1] += 0xBB67AE85u;
    }
    return words;
}

// COUNT words of the stream from word `first`. COUNT is a power of two that divides `first`.
template <int COUNT> __forceinline__ Pack<u32, COUNT> random_words(u64 seed, u64 first) {
    Pack<u32, COUNT> words;
#pragma unroll
    for (int done = 0; done < COUNT; done += 4) {
        Pack<u32, 4> block = philox(seed, (first + done) / 4);
        // Selecting keeps the block in registers, where indexing it would not.
        if (COUNT < 4 && (first & 2)) block[0] = block[2], block[1] = block[3];
        if (COUNT < 2 && (first & 1)) block[0] = block[1];
#pragma unroll
        for (int word = 0; word < (COUNT < 4 ? COUNT : 4); ++word) words[done + word] = block[word];
    }
    return words;
}

// The seed that two uniform float64 numbers make.
__forceinline__ u64 seed_of(const f64* key) { return u64(key[0] * 4294967296.0) | u64(key[1] * 4294967296.0) << 32; }
