// The frame of attention's kernels on Hopper (Shah and others, "FlashAttention-3", 2024).
//
// A block stays on its multiprocessor and takes one item after another. An item is a band of tokens of one head for each of
// GROUPS warpgroups: their own tiles. The tokens of the other kind pass by in steps, as two streams of tiles. Each step has
// products that give scores, arithmetic that turns those into weights, and products that add weighted rows to sums.
//
// The tensor cores are kept busy in three ways. A further warpgroup only starts copies. A step's sums are started with the
// next step's scores, and run while those are weighed. And the warpgroups take turns to start their products.

// Mirrors `Rows` in operands.rs: an array that threads address themselves.
template <class T> struct Rows {
    T* first;
    i64 head_strides[HEAD_LOOPS], row_stride, column_stride;

    __forceinline__ T* row(const int (&at)[HEAD_LOOPS], int index) const {
        return first + (at[0] * head_strides[0] + at[1] * head_strides[1] + at[2] * head_strides[2] + index * row_stride);
    }
};

// What the gradient's first kernel finds for 16 queries, and its second needs.
struct Statistics {
    // A weight is 2 ^ ((score - maximum) log2(e) - offset). Without a mask, the offset includes the maximum.
    f32 offsets[16], maxima[16];
    // The dot product of y and its gradient.
    f32 deltas[16];
};

struct Item {
    int head, at[HEAD_LOOPS], top;
    // The first token that passes by, and how many steps there are: at least one.
    int first, steps;
    // The edge of the tokens for which the mask must be read.
    int mask_edge;
};

// Mirrors `Schedule` in mod.rs.
struct Schedule {
    Divisor tiles, loops[HEAD_LOOPS - 1];
    // A block takes `run` positions in a row: 1, or 2 if a long item and a short one should make up for each other.
    i32 positions, run;

    __forceinline__ int first() const { return blockIdx.x * run; }
    __forceinline__ int after(int position) const { return position + 1 + (run == 2 && position % 2 == 0 ? 0 : (gridDim.x - 1) * run); }

    // A head's tiles are taken from both ends in turn.
    __forceinline__ Item place(int position, int tile_rows) const {
        Item item;
        int rest = item.head = tiles.split(position);
        item.top = (position % 2 ? position / 2 : int(tiles.value) - 1 - position / 2) * tile_rows;
#pragma unroll
        for (int loop = 0; loop < HEAD_LOOPS - 1; ++loop) item.at[loop] = rest, rest = loops[loop].split(item.at[loop]);
        item.at[HEAD_LOOPS - 1] = rest;
        return item;
    }
};

// Mirrors `Problem` in mod.rs.
template <class T, class M> struct Problem {
    Source own[3], streams[2];
    Rows<T> results[2];
    Rows<const M> mask;
    // From spans.cu, or null.
    Rows<const int2> spans;
    Statistics* statistics;
    AttentionSizes sizes;
    Dropout dropout;
    Schedule schedule;
    // Whether adjacent elements of the mask can be read as aligned pairs.
    i64 has_paired_mask;

    __forceinline__ int bands() const { return (int(sizes.queries) + BAND - 1) / BAND; }
    __forceinline__ Statistics* statistics_of(int head, int query) const { return statistics + i64(head) * ((int(sizes.queries) + 15) / 16) + query / 16; }
};

// A block's shared memory. Streams need FEWEST_STAGES; what is left goes to a second set of own tiles, and then to them.
template <int HEAD, int GROUPS, int OWNED, int STEP, int FEWEST_STAGES> struct Pipeline {
    typedef Tile<GROUPS * BAND, HEAD> Own;
    typedef Tile<STEP, HEAD> Streamed;
    static constexpr int ROOM = SHARED_BYTES - 1024, OWN_BYTES = OWNED * sizeof(Own), STAGE_BYTES = 2 * sizeof(Streamed) + STEP / 16 * sizeof(Statistics);
    static constexpr int OWN_STAGES = 2 * OWN_BYTES + FEWEST_STAGES * STAGE_BYTES <= ROOM ? 2 : 1;
    static constexpr int FITTING = (ROOM - OWN_STAGES * OWN_BYTES) / STAGE_BYTES, STAGES = FITTING < 4 ? FITTING : 4;
    static_assert(STAGES >= 2, "the tiles do not fit in shared memory");

    Own own[OWN_STAGES][OWNED];
    Streamed streams[2][STAGES];
    Statistics statistics[STAGES][STEP / 16];
    Ring<OWN_STAGES> own_ring;
    Ring<STAGES> rings[2];

    __forceinline__ const Own& own_tile(int index, u32 use) const { return own[use % OWN_STAGES][index]; }
    __forceinline__ const Streamed& streamed(int stream, u32 use) const { return streams[stream][use % STAGES]; }
};

// Warps 0 and 1 each fill a stream, and warp 2 the own tiles.
template <class Pass> __forceinline__ void produce(typename Pass::Shared& shared, const typename Pass::Given& problem, int warp) {
    typedef typename Pass::Shared Shared;
    const bool leads = threadIdx.x % WARP == 0;
    u32 use = 0;
    for (int position = problem.schedule.first(); position < problem.schedule.positions; position = problem.schedule.after(position)) {
        const Item item = Pass::locate(problem, position);
        if (leads && warp == 2) {
            const u32 barrier = shared.own_ring.claim(use, Shared::OWN_BYTES);
#pragma unroll
            for (int i = 0; i < Pass::OWNED; ++i) shared.own[use % Shared::OWN_STAGES][i].start_fill(problem.own[i], item.top, item.at, barrier);
            ++use;
        } else if (leads) {
            const u32 extra_bytes = Pass::READS_STATISTICS && warp == 1 ? sizeof(shared.statistics[0]) : 0;
#pragma unroll 1
            for (int token = item.first; token < item.first + item.steps * Pass::STEP; token += Pass::STEP, ++use) {
                const u32 barrier = shared.rings[warp].claim(use, sizeof(typename Shared::Streamed) + extra_bytes);
                shared.streams[warp][use % Shared::STAGES].start_fill(problem.streams[warp], token, item.at, barrier);
                if (extra_bytes)
                    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                                 ::"r"(shared_address(shared.statistics[use % Shared::STAGES])), "l"(problem.statistics_of(item.head, token)),
                                 "r"(extra_bytes), "r"(barrier) : "memory");
            }
        }
        __syncwarp();
    }
}

// Named barrier 1 + g lets warpgroup g start its products.
template <int GROUPS> struct Turns {
    int group;

    __forceinline__ void await() const {
        if constexpr (GROUPS > 1) asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * WARPGROUP) : "memory");
    }
    __forceinline__ void pass() const {
        if constexpr (GROUPS > 1) asm volatile("bar.arrive %0, %1;" ::"r"(group + 1 == GROUPS ? 1 : 2 + group), "n"(2 * WARPGROUP) : "memory");
    }
};

template <class Pass> __forceinline__ void consume(typename Pass::Shared& shared, const typename Pass::Given& problem, int group) {
    const Turns<Pass::GROUPS> turns{group};
    int position = problem.schedule.first();
    Pass pass{shared, problem, group * BAND, Pass::locate(problem, position)};
    u32 own_use = 0, use = 0;
    if (group + 1 == Pass::GROUPS) turns.pass();
    shared.own_ring.await_filled(own_use);
    pass.start_scores(own_use, use);
    while (true) {
        pass.item.steps = uniform(pass.item.steps), use = uniform(use);
        pass.begin_item(own_use);
        await_products<0>();
        pass.end_scores(use);
        if (pass.item.steps == 1) shared.own_ring.release(own_use);
        pass.weigh(use, pass.item.first);
        pass.narrow_weights();
        for (int step = 1; step < pass.item.steps; ++step, ++use) {
            turns.await();
            pass.start_scores(own_use, use + 1);
            pass.start_sums(use);
            turns.pass();
            await_products<1>();
            pass.end_scores(use + 1);
            if (step + 1 == pass.item.steps) shared.own_ring.release(own_use);
            pass.weigh(use + 1, pass.item.first + step * Pass::STEP);
            // This never waits, but its loop keeps the assembler from moving the next wait above the arithmetic.
            shared.rings[Pass::SUMMED].await_filled(use);
            await_products<0>();
            pass.end_sums(use);
            pass.fade_sums();
            pass.narrow_weights();
        }
        position = problem.schedule.after(position);
        if (position >= problem.schedule.positions) break;
        // The next item's first scores run while this one's results are written.
        turns.await();
        pass.start_sums(use);
        shared.own_ring.await_filled(++own_use);
        pass.start_scores(own_use, use + 1);
        turns.pass();
        const Item next = Pass::locate(problem, position);
        await_products<1>();
        pass.end_sums(use++);
        pass.write_results();
        pass.item = next;
    }
    pass.start_sums(use);
    await_products<0>();
    pass.end_sums(use);
    pass.write_results();
    // This takes the last turn that was passed, so that no barrier is left half reached.
    if (group == 0) turns.await();
}

template <class Pass> __forceinline__ void run_pass(const typename Pass::Given& problem) {
    constexpr int GROUPS = Pass::GROUPS;
    auto& shared = *reinterpret_cast<typename Pass::Shared*>(shared_bytes);
    if (threadIdx.x == 0) {
        shared.own_ring.initialize(4 * GROUPS), shared.rings[0].initialize(4 * GROUPS), shared.rings[1].initialize(4 * GROUPS);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    const int warp = uniform(threadIdx.x / WARP);
    if (warp < 3) asm volatile("prefetch.tensormap [%0];" ::"l"(warp == 2 ? problem.own : problem.streams + warp) : "memory");
    __syncthreads();
    // The first warpgroup gives up registers to the others.
    if (warp < 4) {
        if constexpr (GROUPS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 24 : 32));
        if (warp < 3) produce<Pass>(shared, problem, warp);
    } else {
        if constexpr (GROUPS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(GROUPS == 2 ? 240 : 160));
        consume<Pass>(shared, problem, warp / 4 - 1);
    }
}

// The thread's upper row within its warpgroup's band, and its first column.
__forceinline__ int row_in_band() { return threadIdx.x / WARP % 4 * 16 + threadIdx.x % WARP / 4; }
__forceinline__ int first_column() { return threadIdx.x % 4 * 2; }
