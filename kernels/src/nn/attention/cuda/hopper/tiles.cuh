// Tiles of halves in shared memory: how Hopper's copy engine (TMA) fills them, and how a warpgroup multiplies them (`wgmma`).

// A warpgroup's products have this many rows.
constexpr int BAND = 64;
// Loops over the batch and the heads. With tokens and features, they make the five axes that a tensor map may have.
constexpr int HEAD_LOOPS = 3;

// Mirrors `Source` in operands.rs.
struct Source {
    TensorMap tensor_map;
    // 0 for a loop along which the array repeats, and else 1.
    i32 moves[HEAD_LOOPS];
};

// A row is cut into stretches of 64 features, whose packs are in the 128-byte swizzle.
template <int ROWS, int HEAD> struct alignas(1024) Tile {
    static constexpr int STRETCHES = (HEAD + 63) / 64;
    Pack<u32, 4> packs[STRETCHES][ROWS][8];

    // Whatever is outside the array becomes zeros.
    __forceinline__ void start_fill(const Source& source, int row, const int (&at)[HEAD_LOOPS], u32 barrier) {
#pragma unroll
        for (int stretch = 0; stretch < STRETCHES; ++stretch)
            asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
                         ::"r"(shared_address(packs[stretch])), "l"(&source), "r"(barrier), "r"(64 * stretch), "r"(row),
                         "r"(at[0] * source.moves[0]), "r"(at[1] * source.moves[1]), "r"(at[2] * source.moves[2]) : "memory");
    }

    // The low word of `wgmma`'s descriptor: the address, and the distance between stretches, in packs.
    __forceinline__ u32 descriptor(int row = 0) const { return ((shared_address(this) & 0x3ffff) >> 4) + row * 8 + (ROWS * 8 << 16); }
};

// Starts the dot products of a band of `left`, from row `top`, with each row of `right`.
template <class T, int LEFT_ROWS, int ROWS, int HEAD>
__forceinline__ void start_dots(f32 (&dots)[ROWS / 2], const Tile<LEFT_ROWS, HEAD>& left, int top, const Tile<ROWS, HEAD>& right) {
    const u32 a = left.descriptor(top), b = right.descriptor();
#pragma unroll
    for (int i = 0; i < HEAD / 16; ++i)
        Wgmma<T, ROWS>::of_tiles(dots, whole_descriptor(a + i / 4 * LEFT_ROWS * 8 + i % 4 * 2), whole_descriptor(b + i / 4 * ROWS * 8 + i % 4 * 2), i > 0);
}

// Starts adding the rows of `tile` to `sums`, with weights that are pairs of halves.
template <class T, int ROWS, int HEAD>
__forceinline__ void start_weighted_sums(f32 (&sums)[HEAD / 2], const u32 (&weights)[ROWS / 4], const Tile<ROWS, HEAD>& tile) {
    const u32 b = tile.descriptor();
#pragma unroll
    for (int i = 0; i < ROWS / 16; ++i) Wgmma<T, HEAD>::of_registers(sums, weights + 4 * i, whole_descriptor(b + i * 16 * 8));
}

template <class T, int COUNT> __forceinline__ void narrow_all(u32 (&pairs)[COUNT / 2], const f32 (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) pairs[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
}

// Writes the thread's two rows of `sums`, times `factors`, and clears them. Four threads exchange pairs, so that each
// writes whole packs of row lane % 2. `first` is that row, or null if it is outside the array.
template <class T, int COUNT>
__forceinline__ void drain_rows(f32 (&sums)[COUNT], const f32 (&factors)[2], T* first, int columns, bool is_zero = false) {
    const int quarter = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < COUNT; i += 8) {
        u32 pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            pairs[j] = narrow_pair<T>(sums[i + 2 * j] * factors[j % 2], sums[i + 2 * j + 1] * factors[j % 2]);
            sums[i + 2 * j] = sums[i + 2 * j + 1] = 0;
        }
#pragma unroll
        for (int exchange = 0; exchange < 4; ++exchange) {
            const int distance = exchange / 2 + 1, low = exchange % 2 * (3 - distance);
            const bool is_high = quarter & distance;
            const u32 received = __shfl_xor_sync(ALL_LANES, is_high ? pairs[low] : pairs[low + distance], distance);
            pairs[low] = is_high ? received : pairs[low], pairs[low + distance] = is_high ? pairs[low + distance] : received;
        }
        const int column = 2 * i + quarter / 2 * 8;
        if (first && column < columns) *reinterpret_cast<uint4*>(first + column) = is_zero ? uint4{} : uint4{pairs[0], pairs[1], pairs[2], pairs[3]};
    }
}
