struct Message {
    char text[128];
};

__global__ void require_true(const bool* __restrict__ conditions, bool* __restrict__ copy, i64 count,
                             BY_VALUE Message message, BY_VALUE Fault fault) {
    const i64 index = global_thread();
    if (index >= count) return;
    copy[index] = conditions[index];
    if (!conditions[index]) fault.raise(message.text, index);
}
