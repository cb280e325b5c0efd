/* Runs a pipeline that Python saved with `pipeline.serialize(filename="pipeline.json")`.
 *
 *   cc serve.c $(feedline capi --cflags --libs) -o serve
 *   ./serve pipeline.json 10         describes ten batches
 *   ./serve pipeline.json 10 500     then times 500 more
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "dali/dali.h"

static void check(daliResult_t result) {
  if (result == DALI_SUCCESS) return;
  fprintf(stderr, "%s: %s\n", daliGetErrorName(result), daliGetLastErrorMessage());
  exit(1);
}

static daliPipeline_h load(const char *path) {
  FILE *file = fopen(path, "rb");
  long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
  char *content = size < 0 ? NULL : malloc(size + 1);
  if (!content || fseek(file, 0, SEEK_SET) || fread(content, 1, size, file) != (size_t)size) {
    perror(path);
    exit(1);
  }
  fclose(file);

  daliPipelineParams_t overrides = {0}; /* such as DALI_SET_PARAM(overrides, num_threads, 4) */
  daliPipeline_h pipeline;
  check(daliPipelineDeserialize(&pipeline, content, size, &overrides));
  free(content);
  check(daliPipelineBuild(pipeline));
  return pipeline;
}

static uint32_t adler32(const unsigned char *bytes, size_t size) {
  uint32_t low = 1, high = 0;
  for (size_t i = 0; i < size; i++) {
    low = (low + bytes[i]) % 65521;
    high = (high + low) % 65521;
  }
  return high << 16 | low;
}

/* The copy works wherever the batch is. A model could use `first.data` where it lies. */
static void describe(daliTensorList_h batch, int output, int count, daliTensorDesc_t first) {
  size_t size;
  check(daliTensorListGetByteSize(batch, &size));
  unsigned char *bytes = malloc(size + 1);
  daliBufferPlacement_t host = {.device_type = DALI_STORAGE_CPU};
  check(daliTensorListCopyOut(batch, bytes, host, NULL, DALI_COPY_SYNC));
  printf("output %d: %d samples of %s, %zu bytes, checksum %08x\n", output, count,
         daliDataTypeName(first.dtype), size, adler32(bytes, size));
  free(bytes);
}

/* Returns how many samples the batch has. */
static int take_batch(daliPipeline_h pipeline, bool describes) {
  daliPipelineOutputs_h outputs;
  int output_count, count = 0;
  check(daliPipelineGetOutputCount(pipeline, &output_count));
  check(daliPipelinePopOutputs(pipeline, &outputs));
  for (int i = 0; i < output_count; i++) {
    daliTensorList_h batch;
    daliTensorDesc_t first;
    check(daliPipelineOutputsGet(outputs, &batch, i));
    check(daliTensorListGetShape(batch, &count, NULL, NULL));
    check(daliTensorListGetTensorDesc(batch, &first, 0));
    if (describes) describe(batch, i, count, first);
    check(daliTensorListDecRef(batch, NULL));
  }
  check(daliPipelineOutputsDestroy(outputs));
  check(daliPipelineRun(pipeline)); /* keeps the queue full */
  return count;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s PIPELINE BATCHES [TIMED_BATCHES]\n", argv[0]);
    return 2;
  }
  daliPipeline_h pipeline = load(argv[1]);
  check(daliPipelinePrefetch(pipeline));
  for (int i = atoi(argv[2]); i > 0; i--) take_batch(pipeline, true);
  if (argc > 3) {
    /* Describing is slow enough for the queue to fill, and those batches would cost no time. */
    for (int i = 0; i < 4; i++) take_batch(pipeline, false);
    double began = now(), samples = 0;
    for (int i = atoi(argv[3]); i > 0; i--) samples += take_batch(pipeline, false);
    printf("%.1f samples a second\n", samples / (now() - began));
  }
  check(daliPipelineDestroy(pipeline));
  return 0;
}
