/* The interface of a shared library that adds ops to ndgraph. It links to nothing, and defines `ndgraph_plugin_entry`. */
#ifndef NDGRAPH_PLUGIN_H
#define NDGRAPH_PLUGIN_H

#include <stdint.h>

#define NDGRAPH_ABI_VERSION 1
#define NDGRAPH_MAX_RANK 32

enum ndgraph_dtype {
    NDGRAPH_BOOL, /* A byte. Inputs hold 0 or 1; in an output, anything but 0 is true. */
    NDGRAPH_INT8, NDGRAPH_INT16, NDGRAPH_INT32, NDGRAPH_INT64,
    NDGRAPH_UINT8, NDGRAPH_UINT16, NDGRAPH_UINT32, NDGRAPH_UINT64,
    NDGRAPH_FLOAT16, NDGRAPH_BFLOAT16, NDGRAPH_FLOAT32, NDGRAPH_FLOAT64
};

/* Dense, in c order. */
typedef struct {
    void* data; /* Null in a shape rule. */
    int32_t dtype;
    int32_t rank;
    int64_t shape[NDGRAPH_MAX_RANK];
} ndgraph_array;

typedef struct {
    const ndgraph_array* inputs;
    ndgraph_array* outputs;
    const double* args;
    void* stream; /* The CUstream to queue on, for a CUDA kernel. */
} ndgraph_call;

/* Returns null, or else a message that outlives the call. Any number of threads may call it at once. */
typedef const char* (*ndgraph_function)(const ndgraph_call* call);

typedef struct {
    const char* name;
    uint32_t dtypes; /* A bit for each that it takes: 1 << NDGRAPH_FLOAT32. 0 means the first input's dtype. */
    /* The shape on which `ndgraph check` tries it. */
    int32_t sample_rank;
    int64_t sample_shape[4];
} ndgraph_input;

typedef struct {
    const char* name;
    double default_value;
} ndgraph_arg;

typedef struct {
    const char* name;
    const char* doc;
    uint32_t input_count, output_count, arg_count;
    const ndgraph_input* inputs;
    const ndgraph_arg* args;
    /* Checks the inputs' shapes, and sets each output's dtype, rank and shape. They start as the first input's. */
    ndgraph_function shape;
    /* Each writes every element of every output. Without `cuda`, the op runs on the host. `cuda` only queues work, and
       neither allocates nor waits, since it may be captured in a CUDA graph. */
    ndgraph_function cpu, cuda;
} ndgraph_op;

typedef struct {
    uint32_t abi_version; /* NDGRAPH_ABI_VERSION. It stays first in every version. */
    uint32_t op_count;
    const ndgraph_op* ops;
} ndgraph_plugin;

#ifdef __cplusplus
extern "C"
#endif
const ndgraph_plugin* ndgraph_plugin_entry(void);

#endif
