// The position that `index` names, or -1.
__forceinline__ i64 locate(i64 index, i64 extent, const Fault& fault) {
    const i64 position = index < 0 ? index + extent : index;
    if (u64(position) < u64(extent)) return position;
    fault.raise("index {} is out of range for an axis of extent {}", index, extent);
    return -1;
}

struct IndexedAxes {
    i64 extents[32];
};
