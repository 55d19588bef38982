// Maps that differ only in their arrays and constants. The host prints the formula, and then block.cuh, before this file.

template <int LOOPS> struct Map {
    Arrays arrays;
    Nest<OPERANDS, LOOPS> nest;
    i64 count, first_block;
    Formula formula;
};

template <int LOOPS, int CAPACITY> struct Maps {
    i64 count;
    Map<LOOPS> maps[CAPACITY];
};

template <class Index, int LANES, int PACKS, int LOOPS, bool RAGGED, int CAPACITY>
__global__ void alike(BY_VALUE Maps<LOOPS, CAPACITY> all) {
    int first = 0;
    for (int end = int(all.count); end - first > 1;) {
        const int middle = (first + end) / 2;
        if (u32(all.maps[middle].first_block) <= blockIdx.x) first = middle;
        else end = middle;
    }
    const Map<LOOPS>& own = all.maps[first];
    map_block<Index, LANES, PACKS, LOOPS, RAGGED>(blockIdx.x - u32(own.first_block), own.arrays, own.nest, own.count, own.formula, {});
}
