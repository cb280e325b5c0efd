/* Feedline's C interface, which has the names and layouts of DALI's C API v2.
 *
 *   cc client.c $(feedline capi --cflags --libs)
 *
 * Any thread may call any function. A call that is refused changes nothing. Parameters whose
 * names begin with `out` receive results, and must not be NULL unless a comment allows it.
 */
#ifndef DALI_DALI_H_
#define DALI_DALI_H_

#include <stddef.h>
#include <stdint.h>

#include "dali/core/dali_data_type.h"

/* Programs may count on this header for CUDA's. Without CUDA, two opaque types are enough. */
#if defined(__has_include) && !defined(FEEDLINE_NO_CUDA_HEADERS)
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#endif
#endif
#ifndef __DRIVER_TYPES_H__
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
#endif

#define DALI_API __attribute__((visibility("default")))

#define DALI_SET_PARAM(params, field, ...) \
  do {                                     \
    (params).field = (__VA_ARGS__);        \
    (params).field##_present = 1;          \
  } while (0)
/* The field if it was set, and otherwise the last argument. */
#define DALI_GET_PARAM(params, field, ...) \
  ((params).field##_present ? (params).field : (__VA_ARGS__))

#ifdef __cplusplus
extern "C" {
#endif

/* The library's bindings are made from the text up to END, so it has no directives. */
/* BEGIN DECLARATIONS */

/* A handle's value is never used twice, so a stale one is always recognised. */
typedef struct _DALIPipeline *daliPipeline_h;
typedef struct _DALIPipelineOutputs *daliPipelineOutputs_h;
typedef struct _DALITensor *daliTensor_h;
typedef struct _DALITensorList *daliTensorList_h;
typedef struct _DALICheckpoint *daliCheckpoint_h;

/* ---- Errors and start-up ---- */

/* Errors are negative. */
typedef enum {
  DALI_SUCCESS = 0,
  DALI_NO_DATA = 1,
  DALI_NOT_READY = 2,
  DALI_ERROR = -0x7fffffff - 1,
  DALI_ERROR_INVALID_HANDLE,
  DALI_ERROR_INVALID_ARGUMENT,
  DALI_ERROR_INVALID_TYPE,
  DALI_ERROR_INVALID_OPERATION,
  DALI_ERROR_OUT_OF_RANGE,
  DALI_ERROR_INVALID_KEY,
  DALI_ERROR_SYSTEM,
  DALI_ERROR_PATH_NOT_FOUND,
  DALI_ERROR_IO_ERROR,
  DALI_ERROR_TIMEOUT,
  DALI_ERROR_OUT_OF_MEMORY = DALI_ERROR + 0x100,
  DALI_ERROR_INTERNAL = DALI_ERROR + 0x200,
  DALI_ERROR_UNLOADING,
  DALI_ERROR_CUDA_ERROR = DALI_ERROR + 0x10000,
  DALI_ERROR_FORCE_INT32 = 0x7fffffff
} daliResult_t;

/* Of this thread's latest failure. Success leaves them as they are. */
DALI_API daliResult_t daliGetLastError(void);
DALI_API const char *daliGetLastErrorMessage(void);
DALI_API void daliClearLastError(void);

/* Static strings. */
DALI_API const char *daliGetErrorName(daliResult_t error);
DALI_API const char *daliGetErrorDescription(daliResult_t error);

/* Both are optional, and they nest. After the last daliShutdown, every call but daliInit gives
 * DALI_ERROR_UNLOADING. */
DALI_API daliResult_t daliInit(void);
DALI_API daliResult_t daliShutdown(void);

/* Put a block in the pool that tensors and tensor lists draw from. */
DALI_API daliResult_t daliPreallocateDeviceMemory2(size_t bytes, int device_id);
DALI_API daliResult_t daliPreallocatePinnedMemory2(size_t bytes);
/* Free the idle blocks of every pool. */
DALI_API daliResult_t daliReleaseUnusedMemory2(void);

/* ---- Memory ---- */

typedef enum {
  DALI_STORAGE_CPU = 0,
  DALI_STORAGE_GPU = 1,
  DALI_STORAGE_FORCE_INT32 = 0x7fffffff
} daliStorageDevice_t;

typedef struct _DALIBufferPlacement {
  daliStorageDevice_t device_type;
  int device_id;   /* for GPU and pinned memory; a negative one means the current GPU */
  daliBool pinned; /* page-locked host memory */
} daliBufferPlacement_t;

/* How to give attached memory back. When its last user is gone, delete_buffer is called and then
 * destroy_context, once each and on any thread. Either may be NULL, and destroy_context is skipped
 * for a NULL context. A refused call leaves the memory with the caller, and calls neither. */
typedef struct _DALIDeleter {
  void *deleter_ctx;
  void (*destroy_context)(void *deleter_ctx);
  void (*delete_buffer)(void *deleter_ctx, void *data, const cudaStream_t *stream);
} daliDeleter_t;

/* Hints. A copy is always complete when its call returns. */
typedef enum _DALICopyFlags {
  DALI_COPY_DEFAULT = 0,
  DALI_COPY_USE_KERNEL = 1,
  DALI_COPY_SYNC = 2
} daliCopyFlags_t;

/* One dense, row-major array. */
typedef struct _DALITensorDesc {
  int ndim;
  const int64_t *shape;
  daliDataType_t dtype;
  const char *layout; /* a letter for each axis, or NULL */
  void *data;
} daliTensorDesc_t;

/* ---- Tensors ----
 *
 * Pointers that come from a tensor last until it is resized, given other memory or released, and
 * source info until it is set again. Where a call takes a shape and a layout, a NULL layout keeps
 * the present one if the rank stays, and "" clears it. */

/* The handle starts with one reference. */
DALI_API daliResult_t daliTensorCreate(daliTensor_h *out, daliBufferPlacement_t placement);
/* The counts of IncRef and DecRef may be NULL. */
DALI_API daliResult_t daliTensorIncRef(daliTensor_h tensor, int *out_count);
DALI_API daliResult_t daliTensorDecRef(daliTensor_h tensor, int *out_count);
DALI_API daliResult_t daliTensorRefCount(daliTensor_h tensor, int *out_count);

/* Reuses the memory if it is enough. Values are not kept, and attached memory can't grow. */
DALI_API daliResult_t daliTensorResize(
    daliTensor_h tensor, int ndim, const int64_t *shape, daliDataType_t dtype, const char *layout);
DALI_API daliResult_t daliTensorAttachBuffer(
    daliTensor_h tensor, int ndim, const int64_t *shape, daliDataType_t dtype, const char *layout,
    void *data, daliDeleter_t deleter);

DALI_API daliResult_t daliTensorGetDesc(daliTensor_h tensor, daliTensorDesc_t *out_desc);
/* Either result may be NULL. */
DALI_API daliResult_t daliTensorGetShape(
    daliTensor_h tensor, int *out_ndim, const int64_t **out_shape);
DALI_API daliResult_t daliTensorGetByteSize(daliTensor_h tensor, size_t *out_bytes);
DALI_API daliResult_t daliTensorGetDType(daliTensor_h tensor, daliDataType_t *out_dtype);
DALI_API daliResult_t daliTensorGetBufferPlacement(
    daliTensor_h tensor, daliBufferPlacement_t *out_placement);

/* These give NULL for none, and take NULL or "" for none. */
DALI_API daliResult_t daliTensorGetLayout(daliTensor_h tensor, const char **out_layout);
DALI_API daliResult_t daliTensorSetLayout(daliTensor_h tensor, const char *layout);
DALI_API daliResult_t daliTensorGetSourceInfo(daliTensor_h tensor, const char **out_source_info);
DALI_API daliResult_t daliTensorSetSourceInfo(daliTensor_h tensor, const char *source_info);

/* The stream on which the caller works with the data, or NULL for none. Feedline waits for it, and
 * for the ready event, before it reads or frees the memory. `synchronize` waits for the old one. */
DALI_API daliResult_t daliTensorSetStream(
    daliTensor_h tensor, const cudaStream_t *stream, daliBool synchronize);
/* These two give DALI_NO_DATA if there is none. */
DALI_API daliResult_t daliTensorGetStream(daliTensor_h tensor, cudaStream_t *out_stream);
DALI_API daliResult_t daliTensorGetReadyEvent(daliTensor_h tensor, cudaEvent_t *out_event);
/* For GPU and pinned memory. The result may be NULL. */
DALI_API daliResult_t daliTensorGetOrCreateReadyEvent(daliTensor_h tensor, cudaEvent_t *out_event);

/* The copy follows the work that is queued on `stream`, if that is given. */
DALI_API daliResult_t daliTensorCopyOut(
    daliTensor_h tensor, void *dst_buffer, daliBufferPlacement_t dst_buffer_placement,
    const cudaStream_t *stream, daliCopyFlags_t flags);

/* ---- Tensor lists ----
 *
 * Samples of one type, rank and layout. The rules for tensors hold here too. `shapes` has a row of
 * `ndim` extents for each sample. */

DALI_API daliResult_t daliTensorListCreate(daliTensorList_h *out, daliBufferPlacement_t placement);
DALI_API daliResult_t daliTensorListIncRef(daliTensorList_h list, int *out_count);
DALI_API daliResult_t daliTensorListDecRef(daliTensorList_h list, int *out_count);
DALI_API daliResult_t daliTensorListRefCount(daliTensorList_h list, int *out_count);

/* The samples then lie end to end. Attached memory that they can't use is given back. */
DALI_API daliResult_t daliTensorListResize(
    daliTensorList_h list, int num_samples, int ndim, const int64_t *shapes, daliDataType_t dtype,
    const char *layout);
/* `sample_offsets` counts bytes from `data`. NULL means that the samples lie end to end. */
DALI_API daliResult_t daliTensorListAttachBuffer(
    daliTensorList_h list, int num_samples, int ndim, const int64_t *shapes, daliDataType_t dtype,
    const char *layout, void *data, const ptrdiff_t *sample_offsets, daliDeleter_t deleter);
/* A rank of -1, DALI_NO_TYPE and a NULL layout each stand for that of the first sample.
 * `sample_deleters` has one for each sample, or is NULL. */
DALI_API daliResult_t daliTensorListAttachSamples(
    daliTensorList_h list, int num_samples, int ndim, daliDataType_t dtype, const char *layout,
    const daliTensorDesc_t *samples, const daliDeleter_t *sample_deleters);

DALI_API daliResult_t daliTensorListGetTensorDesc(
    daliTensorList_h list, daliTensorDesc_t *out_desc, int sample_idx);
/* Any of the results may be NULL. */
DALI_API daliResult_t daliTensorListGetShape(
    daliTensorList_h list, int *out_num_samples, int *out_ndim, const int64_t **out_shapes);
/* Gaps between samples don't count. */
DALI_API daliResult_t daliTensorListGetByteSize(daliTensorList_h list, size_t *out_bytes);
DALI_API daliResult_t daliTensorListGetDType(daliTensorList_h list, daliDataType_t *out_dtype);
DALI_API daliResult_t daliTensorListGetBufferPlacement(
    daliTensorList_h list, daliBufferPlacement_t *out_placement);

DALI_API daliResult_t daliTensorListGetLayout(daliTensorList_h list, const char **out_layout);
DALI_API daliResult_t daliTensorListSetLayout(daliTensorList_h list, const char *layout);
DALI_API daliResult_t daliTensorListGetSourceInfo(
    daliTensorList_h list, const char **out_source_info, int sample_idx);
DALI_API daliResult_t daliTensorListSetSourceInfo(
    daliTensorList_h list, int sample_idx, const char *source_info);

DALI_API daliResult_t daliTensorListSetStream(
    daliTensorList_h list, const cudaStream_t *stream, daliBool synchronize);
DALI_API daliResult_t daliTensorListGetStream(daliTensorList_h list, cudaStream_t *out_stream);
DALI_API daliResult_t daliTensorListGetReadyEvent(daliTensorList_h list, cudaEvent_t *out_event);
DALI_API daliResult_t daliTensorListGetOrCreateReadyEvent(
    daliTensorList_h list, cudaEvent_t *out_event);

/* A new tensor on the same memory, which it keeps alive. The samples must have one shape, and lie
 * end to end in one buffer. */
DALI_API daliResult_t daliTensorListViewAsTensor(daliTensorList_h list, daliTensor_h *out_tensor);
/* Writes the samples end to end. */
DALI_API daliResult_t daliTensorListCopyOut(
    daliTensorList_h list, void *dst_buffer, daliBufferPlacement_t dst_buffer_placement,
    const cudaStream_t *stream, daliCopyFlags_t flags);

/* ---- Defining a pipeline ---- */

/* Unless it is both pipelined and asynchronous, a pipeline makes one batch at a time. */
typedef enum _DALIExecType {
  DALI_EXEC_SIMPLE = 0,
  DALI_EXEC_IS_PIPELINED = 1,
  DALI_EXEC_IS_ASYNC = 2,
  DALI_EXEC_ASYNC_PIPELINED = 3,
  DALI_EXEC_IS_SEPARATED = 4,
  DALI_EXEC_IS_DYNAMIC = 8,
  DALI_EXEC_DYNAMIC = 11,
  DALI_EXEC_FORCE_INT32 = 0x7fffffff
} daliExecType_t;

/* Hints, which change no result. */
typedef enum _DALIExecFlags {
  DALI_EXEC_FLAGS_SET_AFFINITY = 0x01,
  DALI_EXEC_FLAGS_CONCURRENCY_DEFAULT = 0,
  DALI_EXEC_FLAGS_CONCURRENCY_NONE = 0x02,
  DALI_EXEC_FLAGS_CONCURRENCY_BACKEND = 0x04,
  DALI_EXEC_FLAGS_CONCURRENCY_FULL = 0x06,
  DALI_EXEC_FLAGS_CONCURRENCY_MASK = 0x0e,
  DALI_EXEC_FLAGS_STREAM_POLICY_DEFAULT = 0,
  DALI_EXEC_FLAGS_STREAM_POLICY_SINGLE = 0x10,
  DALI_EXEC_FLAGS_STREAM_POLICY_PER_BACKEND = 0x20,
  DALI_EXEC_FLAGS_STREAM_POLICY_PER_OPERATOR = 0x30,
  DALI_EXEC_FLAGS_STREAM_POLICY_MASK = 0x70,
  DALI_EXEC_FLAGS_FORCE_INT32 = 0x7fffffff
} daliExecFlags_t;

typedef struct _DALIPrefetchQueueSizes {
  int cpu, gpu;
} daliPrefetchQueueSizes_t;

/* Start from zeros, and fill it with DALI_SET_PARAM. */
typedef struct _DALIPipelineParams {
  struct {
    uint64_t max_batch_size_present : 1;
    uint64_t num_threads_present : 1;
    uint64_t device_id_present : 1;
    uint64_t seed_present : 1;
    uint64_t exec_type_present : 1;
    uint64_t exec_flags_present : 1;
    uint64_t prefetch_queue_depths_present : 1;
    uint64_t enable_checkpointing_present : 1;
    uint64_t enable_memory_stats_present : 1;
    uint64_t bytes_per_sample_hint_present : 1;
  };
  int max_batch_size;
  int num_threads;
  int device_id;
  int64_t seed;
  daliExecType_t exec_type;
  daliExecFlags_t exec_flags;
  daliPrefetchQueueSizes_t prefetch_queue_depths;
  daliBool enable_checkpointing;
  daliBool enable_memory_stats; /* a hint */
  size_t bytes_per_sample_hint;
} daliPipelineParams_t;

/* An input or an output of a pipeline. */
typedef struct _DALIPipelineIODesc {
  const char *name;
  daliStorageDevice_t device;
  struct {
    unsigned dtype_present : 1;
    unsigned ndim_present : 1;
  };
  daliDataType_t dtype;
  int ndim;
  const char *layout;
} daliPipelineIODesc_t;

typedef enum _DALIBackend {
  DALI_BACKEND_CPU = 0,
  DALI_BACKEND_GPU = 1,
  DALI_BACKEND_MIXED = 2,
  DALI_BACKEND_FORCE_INT32 = 0x7fffffff
} daliBackend_t;

/* An input or an output of an operator. The names connect the graph. */
typedef struct _DALIIODesc {
  const char *name;
  daliStorageDevice_t device_type;
} daliIODesc_t;

/* An argument that another operator's output gives, sample by sample. */
typedef struct _DALIArgInputDesc {
  const char *arg_name;
  const char *input_name;
} daliArgInputDesc_t;

/* An argument that is the same for all samples. `dtype` says which member holds it. */
typedef struct _DALIArgDesc {
  const char *name;
  daliDataType_t dtype;
  union {
    int64_t ivalue;  /* signed integers, DALI_BOOL and enumerations */
    uint64_t uvalue; /* unsigned integers */
    float fvalue;    /* DALI_FLOAT */
    double dvalue;   /* DALI_FLOAT64 */
    const char *str; /* DALI_STRING */
    struct {         /* the _VEC types: int, int64_t, float, bool or const char * */
      int64_t size;
      const void *arr;
    };
  };
} daliArgDesc_t;

typedef struct _DALIOperatorDesc {
  const char *schema_name;   /* the class in `ops`, with "__" for each dot: "readers__File" */
  const char *instance_name; /* optional */
  daliBackend_t backend;
  int num_inputs;
  int num_outputs;
  int num_args;
  int num_arg_inputs;
  const daliIODesc_t *inputs;
  const daliIODesc_t *outputs;
  const daliArgDesc_t *args;
  const daliArgInputDesc_t *arg_inputs;
} daliOperatorDesc_t;

/* `max_batch_size` is required. */
DALI_API daliResult_t daliPipelineCreate(daliPipeline_h *out, const daliPipelineParams_t *params);
/* From what Feedline's `Pipeline.serialize` gave. Parameters that are set replace stored ones. */
DALI_API daliResult_t daliPipelineDeserialize(
    daliPipeline_h *out, const void *serialized, size_t size, const daliPipelineParams_t *params);
/* Outputs that were popped stay valid. */
DALI_API daliResult_t daliPipelineDestroy(daliPipeline_h pipeline);

/* For a pipeline from daliPipelineCreate. A name must be defined before it is used. */
DALI_API daliResult_t daliPipelineAddExternalInput(
    daliPipeline_h pipeline, const daliPipelineIODesc_t *input_desc);
DALI_API daliResult_t daliPipelineAddOperator(
    daliPipeline_h pipeline, const daliOperatorDesc_t *op_desc);
DALI_API daliResult_t daliPipelineSetOutputs(
    daliPipeline_h pipeline, int num_outputs, const daliPipelineIODesc_t *outputs);

/* Call it once, also after daliPipelineDeserialize. */
DALI_API daliResult_t daliPipelineBuild(daliPipeline_h pipeline);

/* The strings in descriptors last as long as the pipeline. Inputs are known once it is built, and
 * come in the order of their names. */
DALI_API daliResult_t daliPipelineGetInputCount(daliPipeline_h pipeline, int *out_count);
DALI_API daliResult_t daliPipelineGetInputDescByIdx(
    daliPipeline_h pipeline, daliPipelineIODesc_t *out_desc, int index);
DALI_API daliResult_t daliPipelineGetInputDesc(
    daliPipeline_h pipeline, daliPipelineIODesc_t *out_desc, const char *name);
DALI_API daliResult_t daliPipelineGetOutputCount(daliPipeline_h pipeline, int *out_count);
DALI_API daliResult_t daliPipelineGetOutputDesc(
    daliPipeline_h pipeline, daliPipelineIODesc_t *out_desc, int index);

/* ---- Running a pipeline ---- */

/* Fed data is copied before the call returns, unless the input was made with `no_copy`.
 * FORCE_COPY copies it even then. The others are hints. */
typedef enum _DALIFeedInputFlags {
  DALI_FEED_INPUT_SYNC = 1,
  DALI_FEED_INPUT_FORCE_COPY = 2,
  DALI_FEED_INPUT_NO_COPY = 4,
  DALI_FEED_INPUT_COPY_MASK = 6,
  DALI_FEED_INPUT_USE_COPY_KERNEL = 8,
  DALI_FEED_INPUT_FORCE_INT32 = 0x7fffffff
} daliFeedInputFlags_t;

/* How many batches daliPipelinePrefetch asks of this input. */
DALI_API daliResult_t daliPipelineGetFeedCount(
    daliPipeline_h pipeline, int *out_feed_count, const char *input_name);
/* `data_id` and `stream` may be NULL. */
DALI_API daliResult_t daliPipelineFeedInput(
    daliPipeline_h pipeline, const char *input_name, daliTensorList_h input_data,
    const char *data_id, daliFeedInputFlags_t options, const cudaStream_t *stream);

/* Ask for enough batches to fill the queue, or for one more. Each is then popped once. */
DALI_API daliResult_t daliPipelinePrefetch(daliPipeline_h pipeline);
DALI_API daliResult_t daliPipelineRun(daliPipeline_h pipeline);

/* Wait for the oldest batch. If it failed, the result is its error, the handle is NULL, and the
 * pipeline goes on with the next. */
DALI_API daliResult_t daliPipelinePopOutputs(daliPipeline_h pipeline, daliPipelineOutputs_h *out);
/* The same, and `stream` becomes the stream of the outputs that are on the GPU. */
DALI_API daliResult_t daliPipelinePopOutputsAsync(
    daliPipeline_h pipeline, daliPipelineOutputs_h *out, cudaStream_t stream);
DALI_API daliResult_t daliPipelineOutputsDestroy(daliPipelineOutputs_h outputs);

/* A new handle, which stays valid until its daliTensorListDecRef. Its samples lie end to end. */
DALI_API daliResult_t daliPipelineOutputsGet(
    daliPipelineOutputs_h outputs, daliTensorList_h *out, int index);

typedef struct _DALIOperatorTrace {
  const char *operator_name;
  const char *trace;
  const char *value;
} daliOperatorTrace_t;

/* Each input has "depleted", which is "true" if it needs feeding for another batch. A video input
 * also has "next_output_data_id" while it has data that was fed with one. The strings last as long
 * as `outputs`. */
DALI_API daliResult_t daliPipelineOutputsGetTraces(
    daliPipelineOutputs_h outputs, const daliOperatorTrace_t **out_traces, int *out_count);
DALI_API daliResult_t daliPipelineOutputsGetTrace(
    daliPipelineOutputs_h outputs, const char **out_trace, const char *operator_name,
    const char *trace_name);

/* ---- Checkpoints ----
 *
 * They need a built pipeline with `enable_checkpointing`. Pointers that come from a checkpoint
 * last as long as it does. */

typedef struct _DALICheckpointExternalBuffer {
  const char *data;
  size_t size;
} daliCheckpointExternalBuffer_t;

/* Any bytes of the caller's, to be kept with a checkpoint. */
typedef struct _DALICheckpointExternalData {
  daliCheckpointExternalBuffer_t pipeline_data;
  daliCheckpointExternalBuffer_t iterator_data;
} daliCheckpointExternalData_t;

/* The position of the next batch to be popped. `external` may be NULL. */
DALI_API daliResult_t daliPipelineGetCheckpoint(
    daliPipeline_h pipeline, daliCheckpoint_h *out, const daliCheckpointExternalData_t *external);
DALI_API daliResult_t daliPipelineRestoreCheckpoint(
    daliPipeline_h pipeline, daliCheckpoint_h checkpoint);
DALI_API daliResult_t daliPipelineSerializeCheckpoint(
    daliPipeline_h pipeline, daliCheckpoint_h checkpoint, const char **out_data, size_t *out_size);
DALI_API daliResult_t daliPipelineDeserializeCheckpoint(
    daliPipeline_h pipeline, daliCheckpoint_h *out, const char *serialized, size_t size);
DALI_API daliResult_t daliCheckpointGetExternalData(
    daliCheckpoint_h checkpoint, daliCheckpointExternalData_t *out_external);
DALI_API daliResult_t daliCheckpointDestroy(daliCheckpoint_h checkpoint);

/* END DECLARATIONS */

static inline daliResult_t daliPreallocateDeviceMemory(size_t bytes, int device_id) {
  return daliPreallocateDeviceMemory2(bytes, device_id);
}

static inline daliResult_t daliPreallocatePinnedMemory(size_t bytes) {
  return daliPreallocatePinnedMemory2(bytes);
}

static inline daliResult_t daliReleaseUnusedMemory(void) { return daliReleaseUnusedMemory2(); }

#ifdef __cplusplus
}

/* In C++, combining two enumerators would otherwise give an int. */
#define FEEDLINE_FLAGS(Flags)                                                    \
  constexpr Flags operator|(Flags x, Flags y) { return Flags(int(x) | int(y)); } \
  constexpr Flags operator&(Flags x, Flags y) { return Flags(int(x) & int(y)); }
FEEDLINE_FLAGS(daliCopyFlags_t)
FEEDLINE_FLAGS(daliExecFlags_t)
FEEDLINE_FLAGS(daliExecType_t)
FEEDLINE_FLAGS(daliFeedInputFlags_t)
#undef FEEDLINE_FLAGS
#endif

#endif
