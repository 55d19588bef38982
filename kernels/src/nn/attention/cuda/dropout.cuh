// Which weights dropout keeps. dropout.rs explains the stream.

// Mirrors `DeviceDropout` in mod.rs.
struct Dropout {
    const u64* seed;
    u64 threshold;
    f64 boost;
};

struct HeadDraws {
    u32 offsets[2], threshold;

    __forceinline__ void start(const Dropout& dropout, u64 head) {
        const Pack<u32, 4> words = philox(*dropout.seed, head);
        offsets[0] = words[0], offsets[1] = words[1], threshold = u32(dropout.threshold);
    }

    // Fills kept[a][b] for query + 8 a and key + 8 b. Bit 3 of both must be clear.
    __forceinline__ void draw(u32 query, u32 key, bool (&kept)[2][2]) const {
        u32 words[2] = {query + offsets[0], key + offsets[1]};
#pragma unroll
        for (u32 round = 0; round < 7; ++round) {
            const u64 product = u64(0xD256D193u) * words[0];
            words[0] = u32(product >> 32) ^ words[1] ^ round * 0x9E3779B9u, words[1] = u32(product);
        }
#pragma unroll
        for (int a = 0; a < 2; ++a) kept[a][0] = words[a] < threshold, kept[a][1] = __funnelshift_l(words[a], words[a], 16) < threshold;
    }

    __forceinline__ bool keeps(u32 query, u32 key) const {
        bool kept[2][2];
        draw(query & ~8u, key & ~8u, kept);
        return query & 8 ? (key & 8 ? kept[1][1] : kept[1][0]) : (key & 8 ? kept[0][1] : kept[0][0]);
    }
};
