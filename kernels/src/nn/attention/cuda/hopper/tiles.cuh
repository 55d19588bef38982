// Tiles of halves in shared memory: how Hopper's copy engine (TMA) fills them, and how a warpgroup multiplies them (`wgmma`).

constexpr int WARPGROUP = 4 * WARP;
// A warpgroup's products have this many rows. A thread has rows 16 warp + lane / 4 + 8 r, and its entry i is that of
// r = i / 2 % 2 in column 8 (i / 4) + 2 (lane % 4) + i % 2.
constexpr int BAND = 64;
// Loops over the batch and the heads. With tokens and features, they make the five axes that a tensor map may have.
constexpr int HEAD_LOOPS = 3;

// Mirrors `Source` in operands.rs.
struct alignas(64) Source {
    u64 tensor_map[16];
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

// Adds the high word: groups of eight rows are 64 packs apart, and the swizzle spans 128 bytes.
__forceinline__ u64 whole_descriptor(u32 low) { return 1ull << 62 | 64ull << 32 | low; }

// `wgmma` for 64 x COLUMNS sums. instructions.rs writes its forms.
template <class T, int COLUMNS> struct Wgmma;

// Keeps the compiler from moving a use of these registers past the start or the end of a batch of products.
template <class W, int COUNT> __forceinline__ void pin(W (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        if constexpr (is_same<W, f32>) asm volatile("" : "+f"(values[i]) :: "memory");
        else asm volatile("" : "+r"(values[i]) :: "memory");
    }
}

__forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of the warp's batches of products but the latest PENDING.
template <int PENDING> __forceinline__ void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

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

template <class T> __forceinline__ f32 widen_half(u32 pair, int half) { return widen(T{u16(pair >> 16 * half)}); }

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
