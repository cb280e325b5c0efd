#include <pthread.h>
#include <unistd.h>

#include "checks.h"

static void expect_depleted(daliPipelineOutputs_h outputs, const char *expected) {
  const daliOperatorTrace_t *traces;
  const char *value;
  int count;
  OK(daliPipelineOutputsGetTraces(outputs, &traces, &count));
  OK(daliPipelineOutputsGetTrace(outputs, &value, "rows", "depleted"));
  REFUSED(INVALID_KEY, daliPipelineOutputsGetTrace(outputs, &value, "rows", "other"));
  CHECK(count == 1 && !strcmp(traces->operator_name, "rows") && !strcmp(traces->trace, "depleted"));
  CHECK(!strcmp(traces->value, expected) && !strcmp(value, expected));
  OK(daliPipelineOutputsDestroy(outputs));
}

CASE(batches_come_in_order_and_outlive_the_pipeline) {
  daliPipeline_h pipeline = mirroring(NULL);
  daliPipelineOutputs_h outputs = (daliPipelineOutputs_h)1;
  daliTensorList_h list;
  daliTensorDesc_t sample;
  daliBufferPlacement_t found;
  cudaStream_t stream;
  int count;
  REFUSED(OUT_OF_RANGE, daliPipelinePopOutputs(pipeline, &outputs));
  CHECK(!outputs);
  OK(daliPipelineGetFeedCount(pipeline, &count, "rows"));
  REFUSED(INVALID_KEY, daliPipelineGetFeedCount(pipeline, &count, "row"));
  CHECK(count == 2);
  feed_row(pipeline, "ab");
  feed_row(pipeline, "cde");
  OK(daliPipelinePrefetch(pipeline));
  expect_depleted(expect_row(pipeline, "ba"), "false");
  expect_depleted(expect_row(pipeline, "edc"), "true");
  OK(daliPipelineRun(pipeline));
  REFUSED(OUT_OF_RANGE, daliPipelinePopOutputs(pipeline, &outputs));
  SAYS("'rows' has no data");

  /* A batch that fails costs no other. */
  list = row_of("x");
  OK(daliTensorListResize(list, 1, 0, NULL, DALI_UINT8, NULL));
  OK(daliPipelineFeedInput(pipeline, "rows", list, "scalar", 0, NULL));
  OK(daliTensorListResize(list, 3, 0, NULL, DALI_UINT8, NULL));
  REFUSED(INVALID_OPERATION, daliPipelineFeedInput(pipeline, "rows", list, NULL, 0, NULL));
  OK(daliTensorListDecRef(list, NULL));
  feed_row(pipeline, "fg");
  OK(daliPipelinePrefetch(pipeline));
  REFUSED(INVALID_OPERATION, daliPipelinePopOutputs(pipeline, &outputs));
  SAYS("flip");
  OK(daliPipelinePopOutputsAsync(pipeline, &outputs, (cudaStream_t)2));

  OK(daliPipelineDestroy(pipeline));
  REFUSED(OUT_OF_RANGE, daliPipelineOutputsGet(outputs, &list, 1));
  OK(daliPipelineOutputsGet(outputs, &list, 0));
  OK(daliPipelineOutputsDestroy(outputs));
  OK(daliTensorListGetTensorDesc(list, &sample, 0));
  OK(daliTensorListGetBufferPlacement(list, &found));
  CHECK(!memcmp(sample.data, "gf", 2) && found.device_type == placement.device_type);
  CHECK(daliTensorListGetStream(list, &stream) ==
        (found.device_type ? DALI_SUCCESS : DALI_NO_DATA));
  OK(daliTensorListDecRef(list, NULL));
}

CASE(the_last_batch_repeats_until_the_next_is_fed) {
  daliPipeline_h pipeline = mirroring(&(daliArgDesc_t){"repeat_last", DALI_BOOL, .ivalue = 1});
  feed_row(pipeline, "ab");
  OK(daliPipelinePrefetch(pipeline));
  feed_row(pipeline, "cd");
  OK(daliPipelinePrefetch(pipeline));
  const char *expected[] = {"ba", "ba", "dc", "dc"};
  for (int i = 0; i < 4; i++) expect_depleted(expect_row(pipeline, expected[i]), "false");
  OK(daliPipelineDestroy(pipeline));
}

CASE(an_input_without_copies_holds_the_buffer) {
  static char letters[4];
  Calls calls = {0};
  daliTensorList_h list;
  daliPipeline_h pipeline = mirroring(&(daliArgDesc_t){"no_copy", DALI_BOOL, .ivalue = 1});
  strcpy(letters, "abc");
  OK(daliTensorListCreate(&list, placement));
  OK(daliTensorListAttachBuffer(list, 1, 3, SHAPE(1, 3, 1), DALI_UINT8, "HWC", letters, NULL,
                                counting(&calls)));
  REFUSED(INVALID_ARGUMENT,
          daliPipelineFeedInput(pipeline, "rows", list, NULL, DALI_FEED_INPUT_COPY_MASK, NULL));
  OK(daliPipelineFeedInput(pipeline, "rows", list, NULL, DALI_FEED_INPUT_FORCE_COPY, NULL));
  OK(daliPipelineFeedInput(pipeline, "rows", list, NULL, DALI_FEED_INPUT_NO_COPY, NULL));
  OK(daliTensorListDecRef(list, NULL));
  CHECK(!calls.deleted);
  letters[0] = 'z';
  OK(daliPipelinePrefetch(pipeline));
  OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cba")));
  OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cbz")));
  OK(daliPipelineDestroy(pipeline));
  CHECK(calls.deleted == 1);
}

static void *feed_late(void *pipeline) {
  usleep(50000);
  feed_row(pipeline, "late");
  return NULL;
}

static void *pop_in_vain(void *pipeline) {
  daliPipelineOutputs_h outputs;
  REFUSED(INVALID_HANDLE, daliPipelinePopOutputs(pipeline, &outputs));
  return NULL;
}

CASE(a_blocking_input_waits_for_another_thread) {
  daliPipeline_h pipeline = mirroring(&(daliArgDesc_t){"blocking", DALI_BOOL, .ivalue = 1});
  pthread_t thread;
  OK(daliPipelinePrefetch(pipeline));
  pthread_create(&thread, NULL, feed_late, pipeline);
  OK(daliPipelineOutputsDestroy(expect_row(pipeline, "etal")));
  pthread_join(thread, NULL);
  pthread_create(&thread, NULL, pop_in_vain, pipeline);
  usleep(50000);
  OK(daliPipelineDestroy(pipeline));
  pthread_join(thread, NULL);
}

CASE(inputs_and_outputs_are_described) {
  daliPipeline_h pipeline = new_pipeline(1);
  daliStorageDevice_t device = placement.device_type;
  daliPipelineIODesc_t found, ports[] = {{"typed", device, {1, 1}, DALI_FLOAT, 2, "HW"}, {"any"}};
  int count;
  OK(daliPipelineAddExternalInput(pipeline, ports));
  OK(daliPipelineAddExternalInput(pipeline, ports + 1));
  REFUSED(INVALID_OPERATION, daliPipelineAddExternalInput(pipeline, ports));
  REFUSED(INVALID_ARGUMENT, daliPipelineAddExternalInput(pipeline, &(daliPipelineIODesc_t){0}));
  REFUSED(INVALID_OPERATION, daliPipelineGetInputCount(pipeline, &count));
  REFUSED(INVALID_OPERATION, daliPipelineRun(pipeline));
  REFUSED(INVALID_OPERATION, daliPipelineBuild(pipeline));
  ports[0].dtype = DALI_INT8;
  OK(daliPipelineSetOutputs(pipeline, 2, ports));
  REFUSED(INVALID_OPERATION, daliPipelineBuild(pipeline));
  SAYS("declared");
  OK(daliPipelineSetOutputs(pipeline, 2, (daliPipelineIODesc_t[]){{"typed", device}, {"any"}}));
  OK(daliPipelineBuild(pipeline));
  REFUSED(INVALID_OPERATION, daliPipelineBuild(pipeline));
  REFUSED(INVALID_OPERATION, daliPipelineSetOutputs(pipeline, 1, ports));

  OK(daliPipelineGetInputCount(pipeline, &count));
  CHECK(count == 2);
  OK(daliPipelineGetInputDescByIdx(pipeline, &found, 0));
  CHECK(!strcmp(found.name, "any") && !found.dtype_present && !found.ndim_present && !found.layout);
  REFUSED(OUT_OF_RANGE, daliPipelineGetInputDescByIdx(pipeline, &found, 2));
  REFUSED(INVALID_KEY, daliPipelineGetInputDesc(pipeline, &found, "none"));
  OK(daliPipelineGetInputDesc(pipeline, ports, "typed"));
  OK(daliPipelineGetOutputDesc(pipeline, ports + 1, 0));
  for (daliPipelineIODesc_t *port = ports; port < ports + 2; port++) {
    CHECK(port->dtype_present && port->dtype == DALI_FLOAT && port->ndim_present &&
          port->ndim == 2);
    CHECK(!strcmp(port->name, "typed") && !strcmp(port->layout, "HW") && port->device == device);
  }
  OK(daliPipelineGetOutputCount(pipeline, &count));
  OK(daliPipelineGetOutputDesc(pipeline, &found, 1));
  CHECK(count == 2 && !found.dtype_present && !strcmp(found.layout, ""));
  OK(daliPipelineDestroy(pipeline));
}

static daliResult_t add(daliPipeline_h pipeline, const char *schema, const char *input,
                        const char *output, int arg_count, const daliArgDesc_t *args) {
  daliIODesc_t from = {input}, to = {output};
  daliOperatorDesc_t desc = {schema, NULL, DALI_BACKEND_CPU, !!input, 1, arg_count, 0, &from,
                             &to,    args};
  return daliPipelineAddOperator(pipeline, &desc);
}

CASE(arguments_of_every_kind_arrive) {
  daliPipeline_h pipeline = new_pipeline(1);
  daliArgDesc_t constant[] = {{"idata", DALI_INT_VEC, .size = 3, .arr = (int[]){96, 97, 98}},
                              {"shape", DALI_INT64_VEC, .size = 3, .arr = SHAPE(1, 3, 1)},
                              {"layout", DALI_STRING, .str = "HWC"},
                              {"preserve", DALI_BOOL, .ivalue = 1}};
  daliArgDesc_t shift[] = {{"mean", DALI_FLOAT_VEC, .size = 1, .arr = (float[]){-1}},
                           {"scale", DALI_FLOAT, .fvalue = 1},
                           {"std", DALI_FLOAT64, .dvalue = 1},
                           {"output_layout", DALI_TENSOR_LAYOUT, .str = "HWC"},
                           {"pad_output", DALI_BOOL_VEC, .size = 1, .arr = (bool[]){false}},
                           {"dtype", DALI_INT32, .ivalue = DALI_UINT8}};
  daliArgDesc_t unknown = {"horizontl", DALI_UINT8, .uvalue = 1};
  REFUSED(INVALID_OPERATION, add(pipeline, "Flap", NULL, "x", 0, NULL));
  SAYS("Did you mean 'Flip'");
  REFUSED(INVALID_OPERATION, add(pipeline, "Flip", "row", "x", 0, NULL));
  OK(add(pipeline, "Constant", NULL, "row", COUNT(constant), constant));
  REFUSED(INVALID_OPERATION, add(pipeline, "Flip", "row", "row", 0, NULL));
  REFUSED(INVALID_ARGUMENT, add(pipeline, "Flip", "row", "x", 1, &unknown));
  SAYS("Did you mean 'horizontal'");
  REFUSED(INVALID_ARGUMENT, add(pipeline, "Flip", "row", "x", 1, NULL));
  REFUSED(INVALID_ARGUMENT, add(pipeline, "Flip", "row", "x", 1,
                                &(daliArgDesc_t){"vertical", DALI_INT_VEC, .size = -1}));
  REFUSED(INVALID_ARGUMENT,
          add(pipeline, "Flip", "row", "x", 1, &(daliArgDesc_t){"vertical", DALI_TF_FEATURE}));
  OK(add(pipeline, "Cast", "row", "bytes", 1,
         &(daliArgDesc_t){"dtype", DALI_UINT64, .uvalue = DALI_UINT8}));
  OK(add(pipeline, "random__CoinFlip", NULL, "heads", 1,
         &(daliArgDesc_t){"probability", DALI_FLOAT, .fvalue = 1}));
  daliOperatorDesc_t last = {"CropMirrorNormalize",
                             "last",
                             DALI_BACKEND_CPU,
                             1,
                             1,
                             COUNT(shift),
                             1,
                             &(daliIODesc_t){"bytes"},
                             &(daliIODesc_t){"out"},
                             shift,
                             &(daliArgInputDesc_t){"mirror", "heads"}};
  OK(daliPipelineAddOperator(pipeline, &last));
  OK(daliPipelineSetOutputs(pipeline, 1, &(daliPipelineIODesc_t){"out"}));
  OK(daliPipelineBuild(pipeline));
  OK(daliPipelineRun(pipeline));
  OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cba")));
  OK(daliPipelineDestroy(pipeline));
}

/* The current folder has these files, each with its name as its content. */
static daliPipeline_h reading(const char *last_file) {
  daliPipeline_h pipeline = new_pipeline(1);
  daliArgDesc_t files = {"files", DALI_STRING_VEC, .size = 3,
                         .arr = (const char *[]){"a", "bb", last_file}};
  daliOperatorDesc_t reader = {
      "readers__File", "reader",       .num_outputs = 2,
      .num_args = 1,   .args = &files, .outputs = (daliIODesc_t[]){{"content"}, {"label"}}};
  OK(daliPipelineAddOperator(pipeline, &reader));
  OK(daliPipelineSetOutputs(pipeline, 1, &(daliPipelineIODesc_t){"content"}));
  OK(daliPipelineBuild(pipeline));
  return pipeline;
}

CASE(a_missing_folder_is_named) {
  daliPipeline_h pipeline = new_pipeline(1);
  OK(add(pipeline, "FileReader", NULL, "content", 1,
         &(daliArgDesc_t){"file_root", DALI_STRING, .str = "absent"}));
  OK(daliPipelineSetOutputs(pipeline, 1, &(daliPipelineIODesc_t){"content"}));
  REFUSED(PATH_NOT_FOUND, daliPipelineBuild(pipeline));
  SAYS("absent");
  OK(daliPipelineDestroy(pipeline));
}

CASE(a_checkpoint_carries_the_position_and_the_callers_data) {
  daliPipeline_h first = reading("ccc"), second = reading("ccc"), other = mirroring(NULL);
  daliCheckpointExternalData_t external = {{"a\0\xff", 3}, {NULL, 0}}, found;
  daliCheckpoint_h saved, loaded;
  daliPipelineOutputs_h outputs;
  daliTensorList_h list;
  const char *data, *source;
  size_t size;
  OK(daliPipelinePrefetch(first));
  outputs = expect_row(first, "a");
  OK(daliPipelineOutputsGet(outputs, &list, 0));
  OK(daliTensorListGetSourceInfo(list, &source, 0));
  SAME(source, "a");
  OK(daliTensorListDecRef(list, NULL));
  OK(daliPipelineOutputsDestroy(outputs));

  for (int has_data = 0; has_data < 2; has_data++) {
    OK(daliPipelineGetCheckpoint(first, &saved, has_data ? &external : NULL));
    OK(daliPipelineSerializeCheckpoint(first, saved, &data, &size));
    REFUSED(INVALID_OPERATION, daliPipelineDeserializeCheckpoint(second, &loaded, data, size - 1));
    OK(daliPipelineDeserializeCheckpoint(second, &loaded, data, size));
    OK(daliCheckpointDestroy(saved));
    REFUSED(INVALID_HANDLE, daliPipelineRestoreCheckpoint(second, saved));
    OK(daliCheckpointGetExternalData(loaded, &found));
    CHECK(found.pipeline_data.size == 3u * has_data && found.iterator_data.size == 0);
    CHECK(!memcmp(found.pipeline_data.data, "a\0\xff", found.pipeline_data.size));
    REFUSED(INVALID_OPERATION, daliPipelineRestoreCheckpoint(other, loaded));
    OK(daliPipelineRestoreCheckpoint(second, loaded));
    OK(daliCheckpointDestroy(loaded));
    OK(daliPipelinePrefetch(second));
    OK(daliPipelineOutputsDestroy(expect_row(second, "bb")));
    OK(daliPipelineOutputsDestroy(expect_row(second, "ccc")));
  }
  external.iterator_data.size = 1;
  REFUSED(INVALID_ARGUMENT, daliPipelineGetCheckpoint(first, &saved, &external));
  OK(daliPipelineDestroy(first));
  OK(daliPipelineDestroy(second));
  OK(daliPipelineDestroy(other));
}

/* The current folder has "stored.json": an input "rows", flipped, with a batch size of 1. */
CASE(parameters_replace_the_stored_ones) {
  static char stored[1 << 16];
  FILE *file = fopen("stored.json", "rb");
  size_t size = fread(stored, 1, sizeof stored, file);
  fclose(file);
  daliPipelineParams_t params = {0};
  daliPipeline_h pipeline;
  daliCheckpoint_h checkpoint;
  int count;
  REFUSED(INVALID_ARGUMENT, daliPipelineCreate(&pipeline, &params));
  REFUSED(INVALID_ARGUMENT, daliPipelineCreate(&pipeline, NULL));
  REFUSED(INVALID_OPERATION, daliPipelineDeserialize(&pipeline, stored, size - 1, &params));
  for (int depth = 3; depth > 0; depth -= 2) {
    DALI_SET_PARAM(params, prefetch_queue_depths, (daliPrefetchQueueSizes_t){3, 3});
    DALI_SET_PARAM(params, exec_type, depth == 1 ? DALI_EXEC_SIMPLE : DALI_EXEC_DYNAMIC);
    OK(daliPipelineDeserialize(&pipeline, stored, size, &params));
    REFUSED(INVALID_OPERATION,
            daliPipelineAddExternalInput(pipeline, &(daliPipelineIODesc_t){"x"}));
    OK(daliPipelineBuild(pipeline));
    OK(daliPipelineGetFeedCount(pipeline, &count, "rows"));
    CHECK(count == depth);
    REFUSED(INVALID_OPERATION, daliPipelineGetCheckpoint(pipeline, &checkpoint, NULL));
    feed_row(pipeline, "abc");
    OK(daliPipelineRun(pipeline));
    OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cba")));
    OK(daliPipelineDestroy(pipeline));
  }
}
