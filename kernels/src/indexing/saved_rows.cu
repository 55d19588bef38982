// Copies the rows that a scatter changes, from the table to `saved` or back. A bad target is skipped.
template <class T, bool RESTORES>
__global__ void move_rows(T* table, T* saved, const i64* targets, const bool* condition, i64 len, i64 count, i64 rows, i64 row_len) {
    const i64 at = global_thread();
    if (at >= len || (condition && !*condition)) return;
    const i64 item = at / row_len, row = targets[item % count];
    if (u64(row) >= u64(rows)) return;
    T* element = table + (item / count * rows + row) * row_len + at % row_len;
    if constexpr (RESTORES) *element = saved[at];
    else saved[at] = *element;
}
