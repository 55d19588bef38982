// The flag is in host memory, so one thread copies it for the many that obey it.
__global__ void read_fault_flag(bool* flag, BY_VALUE Fault fault) {
    *flag = *static_cast<volatile u32*>(&fault.slot->flag) != 0;
}
