// Products with 64 x 64 halves in shared memory, by a group of four warps that each have 16 rows in registers.
//
// Hopper's `wgmma` reads a square once for the whole group, and runs while the warps go on. On other GPUs each warp
// reads it for itself, and the waits do nothing.

constexpr int SIDE = 64;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define ON_HOPPER(instruction) asm volatile(instruction ::: "memory")
#else
#define ON_HOPPER(instruction)
#endif

// A row's packs are in `wgmma`'s swizzled order, which also puts the same pack of eight rows in different banks.
struct alignas(1024) Square {
    Pack<u16, 8> packs[SIDE][8];

    __forceinline__ u32 address(u32 row, u32 pack) const { return shared_address(this) + row * 128 + (pack ^ row % 8) * 16; }
};

// Ends a stretch of copies to squares, once the thread has awaited its own.
__forceinline__ void publish_squares() {
    ON_HOPPER("fence.proxy.async.shared::cta;");
    __syncthreads();
}

// A warp's 16 x 64 sums. A thread has rows lane / 4 + 8 r, and columns 2 (lane % 4) + 8 (c / 2) + c % 2.
struct SquareSums {
    f32 values[2][16];

    // Adds 16 columns, `a`, times the 16 rows of `b` from 16 * step on, or its 16 columns if BY_COLUMNS.
    template <class T, bool BY_COLUMNS> __forceinline__ void start_product(const u32 (&a)[4], const Square& b, int step, bool adds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        // Groups of eight rows are 1,024 bytes apart, and the swizzle spans 128.
        constexpr u64 LAYOUT = 64ull << 16 | 64ull << 32 | 1ull << 62;
        const u64 descriptor = LAYOUT | ((shared_address(&b) >> 4 & 0x3fff) + step * (BY_COLUMNS ? 2 : 128));
#define FOUR(c) "+f"(values[0][c]), "+f"(values[0][c + 1]), "+f"(values[1][c]), "+f"(values[1][c + 1])
#define WGMMA(type)                                                                                                       \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
                 " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, " \
                 "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, adds, 1, 1, %38; }"       \
                 : FOUR(0), FOUR(2), FOUR(4), FOUR(6), FOUR(8), FOUR(10), FOUR(12), FOUR(14)                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "r"(int(adds)), "n"(int(!BY_COLUMNS)))
        if constexpr (is_same<T, f16>) WGMMA("f16");
        else WGMMA("bf16");
#else
        if (!adds) *this = {};
        const u32 line = threadIdx.x % 8, minor = threadIdx.x / 8 % 2, major = threadIdx.x / 16 % 2;
#pragma unroll
        for (int c = 0; c < 16; c += 4) {
            u32 right[4];
            load_matrices<!BY_COLUMNS>(right, BY_COLUMNS ? b.address(4 * c + 8 * major + line, 2 * step + minor)
                                                         : b.address(16 * step + 8 * minor + line, c / 2 + major));
            multiply_add<T>(values[0] + c, values[1] + c, a, right);
            multiply_add<T>(values[0] + c + 2, values[1] + c + 2, a, right + 2);
        }
#endif
    }
};

// Keeps the compiler from moving a use of `value` past the start or the end of a group of products.
__forceinline__ void pin(f32& value) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("" : "+f"(value) :: "memory");
#endif
}

// Calls `start`, which starts products into `sums`, and then `meanwhile`, and waits for them.
template <int COUNT, class Start, class Meanwhile>
__forceinline__ void with_products(SquareSums (&sums)[COUNT], Start start, Meanwhile meanwhile) {
#pragma unroll
    for (int i = 0; i < 32 * COUNT; ++i) pin(sums[i / 32].values[i % 2][i % 32 / 2]);
    ON_HOPPER("wgmma.fence.sync.aligned;");
    start();
    ON_HOPPER("wgmma.commit_group.sync.aligned;");
    meanwhile();
    ON_HOPPER("wgmma.wait_group.sync.aligned 0;");
#pragma unroll
    for (int i = 0; i < 32 * COUNT; ++i) pin(sums[i / 32].values[i % 2][i % 32 / 2]);
}
