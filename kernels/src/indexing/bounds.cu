template <class T>
__global__ void check_bounds(Integers values, i64 largest, T* __restrict__ checked, i64 count, Fault fault) {
    const i64 at = global_thread();
    if (at >= count) return;
    const i64 value = values[at];
    const bool is_inside = value >= 0 && value <= largest;
    if (!is_inside) fault.raise("{} is out of the range from 0 to {}", value, largest);
    checked[at] = is_inside ? value : 0;
}
