// The driver supplies this when it loads the kernel.
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, u32 value);

__global__ void choose_branch(u64 handle, const u8* condition) { cudaGraphSetConditional(handle, *condition != 0); }

__global__ void count_iteration(i64* done) { ++*done; }

// The flag of faults is in host memory, and reading it takes longer than a small kernel.
constexpr i64 ITERATIONS_PER_LOOK = 32;

// `step` is 0 before the first iteration of the node, and 1 after each.
__global__ void decide_loop(u64 handle, i64* done, i64 step, const u8* condition, i64 period, u64 limit,
                            BY_VALUE Fault fault) {
    await_previous_kernel();
    bool goes_on = !condition || *condition != 0;
    const i64 count = *done + step;
    *done = count;
    if (step != 0 && period != 0 && count % period == 0) goes_on = false;
    if (goes_on && u64(count) >= limit) {
        fault.raise("the loop has not ended after {} iterations (`max_iterations`)", count);
        goes_on = false;
    }
    if (goes_on && (step == 0 || count % ITERATIONS_PER_LOOK == 0) && *static_cast<volatile u32*>(&fault.slot->flag) != 0) {
        // This is reported only if the host has taken the first message already.
        fault.raise("the loop was ended by a bad value that an earlier kernel met");
        goes_on = false;
    }
    cudaGraphSetConditional(handle, goes_on);
}

template <class Word, int LANES>
__global__ void store_row(const Word* __restrict__ item, const i64* done, Word* __restrict__ stack, i64 packs, i64 rows) {
    const i64 pack = global_thread();
    if (pack < packs) store(stack + (*done % rows * packs + pack) * LANES, load<LANES>(item + pack * LANES));
}
