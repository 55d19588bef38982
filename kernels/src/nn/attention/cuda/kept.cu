// Writes the choices for `queries` queries of each head, from `first_query` on.
__global__ void draw_kept(bool* kept, BY_VALUE Dropout dropout, i64 len, i64 first_query, i64 queries, i64 keys) {
    const i64 index = global_thread(), row = index / keys;
    if (index >= len) return;
    HeadDraws draws;
    draws.start(dropout, row / queries);
    kept[index] = draws.keeps(u32(first_query + row % queries), u32(index % keys));
}
