// A formula over any strides. The host prints it, and then block.cuh, before this file.
template <class Index, int LANES, int PACKS, int LOOPS, bool RAGGED>
__global__ void map(BY_VALUE Arrays arrays, BY_VALUE Nest<OPERANDS, LOOPS> nest, i64 count,
                    BY_VALUE Formula formula, BY_VALUE FormulaFault fault) {
    follow_previous_kernel();
    map_block<Index, LANES, PACKS, LOOPS, RAGGED>(blockIdx.x, arrays, nest, count, formula, fault);
}
