// Several maps in one launch. The host prints each in a namespace of its own, with block.cuh and a struct `Map`. Then
// it defines FOR_MAPS, which lists those namespaces.

#define DECLARE_MAP(name) name::Map name##_map;
#define RUN_MAP(name) \
    if (block < maps.name##_map.blocks) return maps.name##_map.run(block); \
    block -= maps.name##_map.blocks;

struct Maps { FOR_MAPS(DECLARE_MAP) };

__global__ void batch(BY_VALUE Maps maps) {
    follow_previous_kernel();
    u32 block = blockIdx.x;
    FOR_MAPS(RUN_MAP)
}
