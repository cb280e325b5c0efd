#include "checks.h"

daliBufferPlacement_t placement;

static struct {
  const char *name;
  void (*run)(void);
} cases[100];
static int case_count;

void add_case(const char *name, void (*run)(void)) {
  cases[case_count].name = name;
  cases[case_count++].run = run;
}

void fail(const char *file, int line, const char *condition) {
  printf("%s:%d: %s\nlast error: %s\n", file, line, condition, daliGetLastErrorMessage());
  exit(1);
}

static void on_delete(void *context, void *data, const cudaStream_t *stream) {
  Calls *calls = context;
  CHECK(!calls->destroyed);
  calls->data = data;
  calls->deleted++;
}

static void on_destroy(void *context) { ((Calls *)context)->destroyed++; }

daliDeleter_t counting(Calls *calls) { return (daliDeleter_t){calls, on_destroy, on_delete}; }

daliTensorList_h row_of(const char *letters) {
  daliTensorList_h list;
  daliTensorDesc_t sample;
  OK(daliTensorListCreate(&list, placement));
  OK(daliTensorListResize(list, 1, 3, SHAPE(1, strlen(letters), 1), DALI_UINT8, "HWC"));
  OK(daliTensorListGetTensorDesc(list, &sample, 0));
  memcpy(sample.data, letters, strlen(letters));
  return list;
}

void feed_row(daliPipeline_h pipeline, const char *letters) {
  daliTensorList_h list = row_of(letters);
  OK(daliPipelineFeedInput(pipeline, "rows", list, NULL, DALI_FEED_INPUT_FORCE_COPY, NULL));
  OK(daliTensorListDecRef(list, NULL));
}

daliPipelineOutputs_h expect_row(daliPipeline_h pipeline, const char *letters) {
  daliPipelineOutputs_h outputs;
  daliTensorList_h list;
  char found[100] = "";
  OK(daliPipelinePopOutputs(pipeline, &outputs));
  OK(daliPipelineOutputsGet(outputs, &list, 0));
  OK(daliTensorListCopyOut(list, found, HOST, NULL, DALI_COPY_SYNC));
  CHECK(!strcmp(found, letters));
  OK(daliTensorListDecRef(list, NULL));
  return outputs;
}

daliPipeline_h new_pipeline(int batch_size) {
  daliPipelineParams_t params = {0};
  daliPipeline_h pipeline;
  DALI_SET_PARAM(params, max_batch_size, batch_size);
  DALI_SET_PARAM(params, num_threads, 2);
  DALI_SET_PARAM(params, seed, 7);
  DALI_SET_PARAM(params, enable_checkpointing, true);
  OK(daliPipelineCreate(&pipeline, &params));
  return pipeline;
}

daliPipeline_h mirroring(const daliArgDesc_t *input_option) {
  daliPipeline_h pipeline = new_pipeline(2);
  daliStorageDevice_t device = placement.device_type;
  daliIODesc_t rows = {"rows", device}, mirrored = {"mirrored", device};
  daliOperatorDesc_t source = {"ExternalSource",    "rows",           (daliBackend_t)device,
                               .num_outputs = 1,    .outputs = &rows, .num_args = !!input_option,
                               .args = input_option};
  daliOperatorDesc_t flip = {
      "Flip", NULL, (daliBackend_t)device, 1, 1, .inputs = &rows, .outputs = &mirrored};
  OK(daliPipelineAddOperator(pipeline, &source));
  OK(daliPipelineAddOperator(pipeline, &flip));
  OK(daliPipelineSetOutputs(pipeline, 1, &(daliPipelineIODesc_t){"mirrored", device}));
  OK(daliPipelineBuild(pipeline));
  return pipeline;
}

int main(int argc, char **argv) {
  setbuf(stdout, NULL);
  for (char **word = argv + 1; *word; word++) {
    if (!strcmp(*word, "gpu")) placement = (daliBufferPlacement_t){DALI_STORAGE_GPU};
    if (!strcmp(*word, "pinned")) placement = (daliBufferPlacement_t){DALI_STORAGE_CPU, 0, true};
    for (int i = 0; i < case_count; i++)
      if (!strcmp(*word, cases[i].name)) cases[i].run(), printf("passed %s\n", *word);
  }
  return 0;
}
