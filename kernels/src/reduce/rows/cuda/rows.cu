// A row formula over any axes and strides. The host prints `evaluate`, `OPERANDS` and `CONSTANTS` before this file.

struct Arrays { void* first[OPERANDS]; };
struct Constants { u64 words[CONSTANTS]; };

template <class Index, bool ALONG_KEPT, int LANES, int PACKS, int GROUP, int SLOTS, int KEPT_LOOPS, int REDUCED_LOOPS,
          bool IS_DENSE, bool IS_SPLIT>
__global__ void __launch_bounds__(GROUP * SLOTS)
rows(BY_VALUE RowLaunch job, BY_VALUE Arrays arrays, BY_VALUE Nest<OPERANDS, KEPT_LOOPS> kept,
     BY_VALUE Nest<OPERANDS, REDUCED_LOOPS> reduced, BY_VALUE Constants constants, BY_VALUE FormulaFault fault) {
    typedef Share<Index, ALONG_KEPT, LANES, PACKS, GROUP, SLOTS, OPERANDS, REDUCED_LOOPS, IS_DENSE, IS_SPLIT> S;
    const S share(job, arrays.first, kept, reduced);
    follow_previous_kernel();
    evaluate(share, constants.words, fault);
}
