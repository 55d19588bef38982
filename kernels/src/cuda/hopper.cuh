// What kernels for Hopper share: barriers between its copy engine (TMA) and warps, and the frame of `wgmma`.

constexpr int WARPGROUP = 4 * WARP;
// The most that a block may have.
constexpr int SHARED_BYTES = 227 * 1024;

extern __shared__ __align__(1024) u8 shared_bytes[];

struct alignas(64) TensorMap { u64 words[16]; };

// Tells the compiler that `value` is the same throughout the warp, so that descriptors are computed in its shared registers.
template <class W> __forceinline__ W uniform(W value) { return __shfl_sync(ALL_LANES, value, 0); }

// Says when each of STAGES slots has been filled, and when every warp has read it. Uses count from 0, through the slots in turn.
template <int STAGES> struct Ring {
    u64 filled[STAGES], emptied[STAGES];

    __forceinline__ void initialize(int warps) {
#pragma unroll
        for (int stage = 0; stage < STAGES; ++stage)
            asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], %2;"
                         ::"r"(shared_address(filled + stage)), "r"(shared_address(emptied + stage)), "r"(warps) : "memory");
    }

    static __forceinline__ void await(u64* barrier, u32 parity) {
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }"
                     ::"r"(shared_address(barrier)), "r"(parity) : "memory");
    }

    // One thread arrives for its warp.
    static __forceinline__ void arrive(u64* barrier) {
        asm volatile("{ .reg .pred leads; setp.eq.u32 leads, %1, 0; @leads mbarrier.arrive.shared.b64 _, [%0]; }"
                     ::"r"(shared_address(barrier)), "r"(threadIdx.x % WARP) : "memory");
    }

    __forceinline__ void await_emptied(u32 use) { await(emptied + use % STAGES, ~(use / STAGES) & 1); }
    __forceinline__ void await_filled(u32 use) { await(filled + use % STAGES, use / STAGES & 1); }

    // Waits until the slot is free. Returns the barrier to which copies of `bytes` must report.
    __forceinline__ u32 claim(u32 use, u32 bytes) {
        await_emptied(use);
        const u32 barrier = shared_address(filled + use % STAGES);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
        return barrier;
    }

    // For a slot that one warp has filled with its own stores.
    __forceinline__ void publish(u32 use) {
        __syncwarp();
        arrive(filled + use % STAGES);
    }

    __forceinline__ void release(u32 use) { arrive(emptied + use % STAGES); }

    // Releases the slot in each of a cluster's BLOCKS, whose copies all write to it.
    template <int BLOCKS> __forceinline__ void release_in_cluster(u32 use) {
        if constexpr (BLOCKS == 1) release(use);
        else
            asm volatile("{ .reg .pred tells; .reg .u32 there; setp.lt.u32 tells, %1, %2; @tells mapa.shared::cluster.u32 there, %0, %1;"
                         "  @tells mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                         ::"r"(shared_address(emptied + use % STAGES)), "r"(threadIdx.x % WARP), "n"(BLOCKS) : "memory");
    }
};

// Adds the high word of `wgmma`'s descriptor: groups of eight rows are 64 packs apart, and the swizzle spans 128 bytes.
__forceinline__ u64 whole_descriptor(u32 low) { return 1ull << 62 | 64ull << 32 | low; }

// `wgmma` for 64 x COLUMNS sums. hopper.rs writes its forms. A thread has rows 16 warp + lane / 4 + 8 r, and its entry i is
// that of r = i / 2 % 2 in column 8 (i / 4) + 2 (lane % 4) + i % 2.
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

template <class T> __forceinline__ f32 widen_half(u32 pair, int half) { return widen(T{u16(pair >> 16 * half)}); }
