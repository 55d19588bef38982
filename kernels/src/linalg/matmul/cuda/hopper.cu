// A product of halves on Hopper, with an epilogue's map that runs while the tensor cores work on the next tile.
//
// A block stays on its multiprocessor and takes tiles of 128 x COLUMNS results in turn. One warp starts the copies of the
// factors. Two warpgroups multiply, and each of their warps hands its rounded results, through shared memory, to a warp of
// two further warpgroups, which applies the map and stores them.

// Factors move in squares of this side, and results in pieces of this many columns.
constexpr int SIDE = 64;
constexpr int TILE_ROWS = 2 * SIDE, MULTIPLYING_WARPS = 8, WARP_ROWS = 16, PIECES = 4;
// Mirrors `GROUP_HEIGHT` in hopper.rs.
constexpr int GROUP_HEIGHT = 8;

// Mirrors `Pairing` in hopper.rs.
enum { ALONE, SHARES_B, SHARES_A };

// Mirrors `TiledProduct` in hopper.rs.
template <class T> struct TiledProduct {
    TensorMap a, b;
    T* c;
    const u32* bias_pairs;
    i64 first_mapped;
    Divisor group_tiles, heights[2];
    i32 m, n, steps, tiles, whole_groups;
    f32 alpha;
};

// Rows of 64 halves, whose packs are in the 128-byte swizzle.
template <class T, int ROWS> struct alignas(1024) Swizzled {
    Pack<T, 8> packs[ROWS][8];

    __forceinline__ Pack<T, 8>& at(int row, int pack) { return packs[row][pack ^ row % 8]; }

    // The low word of `wgmma`'s descriptor: the address, and the distance between squares, in packs.
    __forceinline__ u32 descriptor() const { return ((shared_address(this) & 0x3ffff) >> 4) + (ROWS * 8 << 16); }

    // Whatever is outside the matrix becomes zeros.
    template <bool FOR_BOTH_BLOCKS> __forceinline__ void start_fill(const TensorMap& matrix, int inner, int outer, u32 barrier) {
#define COPY "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define OPERANDS ::"r"(shared_address(this)), "l"(&matrix), "r"(barrier), "r"(inner), "r"(outer), "h"(u16(3)) : "memory"
        if constexpr (FOR_BOTH_BLOCKS) asm volatile(COPY ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;" OPERANDS);
        else asm volatile(COPY " [%0], [%1, {%3, %4}], [%2];" OPERANDS);
    }
};

template <class T, int COLUMNS, int PAIRING> struct Block {
    static constexpr int SQUARES = COLUMNS / SIDE, BLOCKS = PAIRING == ALONE ? 1 : 2;
    // One instruction must fit in the registers that every thread starts with.
    static constexpr int WIDEST = COLUMNS > 128 ? 128 : COLUMNS;
    struct Stage { Swizzled<T, SIDE> a[2], b[SQUARES]; };
    typedef Swizzled<T, WARP_ROWS> Piece;
    static constexpr int STAGES = (SHARED_BYTES - 1024 - MULTIPLYING_WARPS * PIECES * sizeof(Piece)) / sizeof(Stage);

    Stage stages[STAGES];
    Piece pieces[MULTIPLYING_WARPS][PIECES];
    Ring<STAGES> factors;
    Ring<PIECES> results[MULTIPLYING_WARPS];

    // Calls visit(top, left) for each of the block's tiles.
    template <class Visit> static __forceinline__ void for_each_tile(const TiledProduct<T>& p, Visit visit) {
        const int rank = blockIdx.x % BLOCKS;
#pragma unroll 1
        for (int tile = blockIdx.x / BLOCKS; tile < p.tiles; tile += gridDim.x / BLOCKS) {
            int row = tile;
            const int group = p.group_tiles.split(row), column = p.heights[group == p.whole_groups].split(row);
            row += group * GROUP_HEIGHT;
            visit((PAIRING == SHARES_B ? 2 * row + rank : row) * TILE_ROWS, (PAIRING == SHARES_A ? 2 * column + rank : column) * COLUMNS);
        }
    }

    template <bool BY_COLUMNS> __forceinline__ void copy(const TiledProduct<T>& p) {
        const int rank = blockIdx.x % BLOCKS;
        u32 use = 0;
        for_each_tile(p, [&](int top, int left) {
#pragma unroll 1
            for (int term = 0; term < p.steps * SIDE; term += SIDE, ++use) {
                const u32 barrier = factors.claim(use, sizeof(Stage));
                Stage& stage = stages[use % STAGES];
#pragma unroll
                for (int i = 0; i < 2; ++i)
                    if (PAIRING != SHARES_A || i == rank) stage.a[i].template start_fill<PAIRING == SHARES_A>(p.a, term, top + i * SIDE, barrier);
#pragma unroll
                for (int i = 0; i < SQUARES; ++i) {
                    const int column = left + i * SIDE;
                    if (PAIRING != SHARES_B || i % 2 == rank)
                        stage.b[i].template start_fill<PAIRING == SHARES_B>(p.b, BY_COLUMNS ? term : column, BY_COLUMNS ? column : term, barrier);
                }
            }
        });
    }

    template <bool BY_COLUMNS, bool RELU> __forceinline__ void multiply(const TiledProduct<T>& p, int warp) {
        const int lane = threadIdx.x % WARP;
        u32 use = 0, piece_use = 0;
        f32 sums[COLUMNS / 2];
        for_each_tile(p, [&](int, int left) {
            u32 biases[SQUARES];
#pragma unroll
            for (int i = 0; i < SQUARES; ++i) {
                const int column = left + i * SIDE + 2 * lane;
                biases[i] = p.bias_pairs && column < p.n ? __ldg(p.bias_pairs + column / 2) : 0;
            }
#pragma unroll 1
            for (int step = 0; step < p.steps; ++step, ++use) {
                const Stage& stage = stages[use % STAGES];
                const u32 a = stage.a[warp / 4].descriptor(), b = stage.b[0].descriptor();
                factors.await_filled(use);
                begin_products();
#pragma unroll
                for (int i = 0; i < SIDE / 16; ++i) {
                    const u64 left = whole_descriptor(a + 2 * i);
                    const u32 right = b + (BY_COLUMNS ? 2 : 128) * i;
                    const bool adds = step > 0 || i > 0;
                    Wgmma<T, WIDEST>::template of_tiles<!BY_COLUMNS>(sums, left, whole_descriptor(right), adds);
                    if constexpr (COLUMNS > WIDEST)
                        Wgmma<T, COLUMNS - WIDEST>::template of_tiles<!BY_COLUMNS>(sums + WIDEST / 2, left, whole_descriptor(right + 8 * WIDEST), adds);
                }
                end_products();
                // The other warpgroup keeps the tensor cores busy meanwhile.
                await_products<0>();
                factors.template release_in_cluster<BLOCKS>(use);
            }
            pin(sums);
#pragma unroll
            for (int i = 0; i < SQUARES; ++i)
                if (left + i * SIDE < p.n) hand_over<RELU>(sums + i * SIDE / 2, p.alpha, biases[i], warp, piece_use++);
        });
    }

    // Each thread has a pair of the piece's `biases`.
    template <bool RELU> __forceinline__ void hand_over(const f32* sums, f32 alpha, u32 biases, int warp, u32 use) {
        const int lane = threadIdx.x % WARP;
        results[warp].await_emptied(use);
#pragma unroll
        for (int pack = 0; pack < 8; pack += 2) {
            u32 pairs[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const u32 bias = __shfl_sync(ALL_LANES, biases, 4 * (pack + i / 2) + lane % 4);
                const auto result = [&](int half) {
                    const f32 sum = sums[4 * pack + 2 * i + half] * alpha + widen_half<T>(bias, half);
                    return RELU && sum < 0 ? 0.f : sum;
                };
                pairs[i] = narrow_pair<T>(result(0), result(1));
            }
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         ::"r"(shared_address(&pieces[warp][use % PIECES].at(lane % 16, pack + lane / 16))),
                         "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
        }
        results[warp].publish(use);
    }

    template <class Map> __forceinline__ void finish(const TiledProduct<T>& p, const Map& map, int warp) {
        constexpr int PACKS = 2;
        const int lane = threadIdx.x % WARP;
        u32 use = 0;
        for_each_tile(p, [&](int top, int left) {
            const int end = min(p.n, left + COLUMNS), first_row = top + warp * WARP_ROWS;
            for (int column = left + lane / WARP_ROWS * SIDE; column < end; column += 2 * SIDE)
                if (first_row + lane % WARP_ROWS < p.m) map.prefetch(p.first_mapped + i64(first_row + lane % WARP_ROWS) * p.n + column);
#pragma unroll 1
            for (; left < end; left += SIDE, ++use) {
                // Of a narrow last piece, only the left half is visited.
                const int row_bits = end - left > SIDE / 2 ? 3 : 2;
                results[warp].await_filled(use);
#pragma unroll 1
                for (int index = lane; index < WARP_ROWS << row_bits; index += PACKS * WARP) {
                    Pack<T, 8> packs[PACKS];
                    i64 at[PACKS];
                    bool is_inside[PACKS];
#pragma unroll
                    for (int i = 0; i < PACKS; ++i) {
                        const int row = (index + i * WARP) >> row_bits, pack = index & ((1 << row_bits) - 1);
                        is_inside[i] = first_row + row < p.m && left + 8 * pack < end;
                        at[i] = is_inside[i] ? i64(first_row + row) * p.n + (left + 8 * pack) : 0;
                        packs[i] = pieces[warp][use % PIECES].at(row, pack);
                        map.apply(packs[i], p.first_mapped + at[i]);
                    }
#pragma unroll
                    for (int i = 0; i < PACKS; ++i)
                        if (is_inside[i]) store(p.c + at[i], packs[i]);
                }
                __syncwarp();
                results[warp].release(use);
            }
        });
    }
};

template <int BLOCKS> __forceinline__ void synchronize_cluster() {
    if constexpr (BLOCKS == 1) __syncthreads();
    else asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// If BY_COLUMNS, the terms of each column of `b` are adjacent, and otherwise those of each row.
template <class T, int COLUMNS, int PAIRING, bool BY_COLUMNS, bool RELU, bool HAS_MAP>
__global__ void __launch_bounds__(5 * WARPGROUP, 1) tiled_product(BY_VALUE TiledProduct<T> p, BY_VALUE EpilogueMap<HAS_MAP> map) {
    typedef Block<T, COLUMNS, PAIRING> Own;
    Own& block = *reinterpret_cast<Own*>(shared_bytes);
    const int warp = uniform(threadIdx.x / WARP);
    if (threadIdx.x <= MULTIPLYING_WARPS) {
        if (threadIdx.x < MULTIPLYING_WARPS) block.results[threadIdx.x].initialize(1);
        else block.factors.initialize(MULTIPLYING_WARPS * Own::BLOCKS);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    if (warp == 1 || warp == 2) asm volatile("prefetch.tensormap [%0];" ::"l"(warp == 1 ? &p.a : &p.b) : "memory");
    synchronize_cluster<Own::BLOCKS>();
    follow_previous_kernel();
    if (warp < MULTIPLYING_WARPS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
        block.template multiply<BY_COLUMNS, RELU>(p, warp);
    } else if (warp < 2 * MULTIPLYING_WARPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 64;");
        block.finish(p, map, warp - MULTIPLYING_WARPS);
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
        if (threadIdx.x == 4 * WARPGROUP) block.template copy<BY_COLUMNS>(p);
        __syncwarp();
    }
    // The other block may still write to this one's barriers.
    if constexpr (Own::BLOCKS > 1) synchronize_cluster<Own::BLOCKS>();
}
