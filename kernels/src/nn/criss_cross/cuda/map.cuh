// Mirrors `Map` in mod.rs.
struct Map {
    i64 images, height, width, first_column_slot, slots;
};

__forceinline__ int clipped(i64 count, int most) { return int(min(count, i64(most))); }
template <int M> __forceinline__ u32 tiles_along(i64 length) { return u32((length + M - 1) / M); }
