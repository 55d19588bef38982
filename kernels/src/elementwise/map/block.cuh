// One block's share of a formula over any strides. The host prints `Formula`, `Inputs`, `OPERANDS` and `FOR_OUTPUTS` before this file.

struct Arrays { void* first[OPERANDS]; };

#define DECLARE_OUTPUT(operand, T) Pack<T, LANES> out##operand;
#define OUTPUT_LANE(operand, T) , out##operand[lane]
#define STORE_OUTPUT(operand, T) store(static_cast<T*>(arrays.first[operand]) + at[operand], out##operand);

template <int LANES, class Index>
__forceinline__ void compute_and_store(const Arrays& arrays, const Inputs<LANES>& inputs, const Index* at,
                                       const Formula& formula, const FormulaFault& fault) {
    FOR_OUTPUTS(DECLARE_OUTPUT)
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) formula.apply(fault INPUT_LANES(inputs, lane) FOR_OUTPUTS(OUTPUT_LANE));
    FOR_OUTPUTS(STORE_OUTPUT)
}

// Each thread takes PACKS packs of LANES elements along the inner loop, and loads them all before it computes.
// If RAGGED, LANES does not divide that loop, and a pack that passes the end of a run goes an element at a time.
template <class Index, int LANES, int PACKS, int LOOPS, bool RAGGED>
__forceinline__ void map_block(u32 block, const Arrays& arrays, const Nest<OPERANDS, LOOPS>& nest, i64 count,
                               const Formula& formula, const FormulaFault& fault) {
    const Index first = (Index(block) * PACKS * Index(blockDim.x) + Index(threadIdx.x)) * LANES;
    const Index step = Index(blockDim.x) * LANES;
    const Divisor& run = nest.loops[0].extent;
    const auto is_whole = [&](Index start) { return !RAGGED || run.divide(start) == run.divide(start + LANES - 1); };
    Inputs<LANES> inputs[PACKS];
    Index at[PACKS][OPERANDS] = {};
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack) {
        if (first + pack * step >= Index(count)) break;
        nest.advance(first + pack * step, at[pack]);
        if (is_whole(first + pack * step)) inputs[pack].load(arrays.first, at[pack]);
    }
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack) {
        if (first + pack * step >= Index(count)) break;
        if (is_whole(first + pack * step)) compute_and_store(arrays, inputs[pack], at[pack], formula, fault);
    }
    if constexpr (RAGGED) {
#pragma unroll 1
        for (Index start = first; start < min(first + PACKS * step, Index(count)); start += step) {
            if (is_whole(start)) continue;
#pragma unroll 1
            for (Index index = start; index < min(start + LANES, Index(count)); ++index) {
                Inputs<1> element;
                Index places[OPERANDS] = {};
                nest.advance(index, places);
                element.load(arrays.first, places);
                compute_and_store(arrays, element, places, formula, fault);
            }
        }
    }
}
