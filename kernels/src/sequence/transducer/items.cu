// One warp checks the lengths and, for a packed array, takes the running sum of the items' cells.
__global__ void place_items(BY_VALUE Items items, Integers batch_offset) {
    i64 total = 0;
    for (i64 first = 0; first < items.batch; first += WARP) {
        const i64 index = first + threadIdx.x;
        const Item item = index < items.batch ? items.unplaced(index) : Item{};
        i64 end = item.frames * item.steps;
        for (int distance = 1; distance < WARP; distance *= 2) {
            const i64 earlier = __shfl_up_sync(ALL_LANES, end, distance);
            if (threadIdx.x >= distance) end += earlier;
        }
        end += total;
        total = __shfl_sync(ALL_LANES, end, WARP - 1);
        if (index >= items.batch || !items.is_packed()) continue;
        items.ends[index] = end;
        if (batch_offset.first && batch_offset[index] != end)
            items.fault.raise("`batch_offset` of item {} is {}, but the lengths give {}",
                              index, batch_offset[index], end);
    }
    if (items.is_packed() && (items.packing == Packing::Exact ? total != items.rows : total > items.rows))
        items.fault.raise("the lengths give {} cells, but the packed array has {} rows", total, items.rows);
}
