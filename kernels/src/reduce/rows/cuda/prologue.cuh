// A row formula that each block of another kernel computes for itself. The host prints `evaluate` and the constants
// before this file. Mirrors `Prologue::words` in prologue.rs.
struct Printed {
    void* inputs[OPERANDS - 1];
    u64 constants[CONSTANTS];

    // Writes at least the elements from `begin` to `end` of a row of `len`. All THREADS must call it.
    template <int THREADS> __forceinline__ void compute(void* row, int len, int begin, int end) const {
        void* arrays[OPERANDS];
#pragma unroll
        for (int i = 0; i < OPERANDS; ++i) arrays[i] = i < OPERANDS - 1 ? inputs[i] : row;
        // Each block has a row, and all of those lie in one place.
        const RowLaunch job = {nullptr, gridDim.x, len, 1, 1};
        const Nest<OPERANDS, 1> still = {};
        Share<int, false, LANES, PACKS, THREADS, 1, OPERANDS, 1, true, false> share(job, arrays, still, still);
        if constexpr (!HAS_TOTALS) share.first += begin / LANES, share.end = end / LANES;
        evaluate(share, constants, {});
    }
};
