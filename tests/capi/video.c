#include "checks.h"

/* The current folder has "clip.mp4", of four frames. */
CASE(a_video_input_traces_the_next_video) {
  static char content[1 << 20];
  FILE *file = fopen("clip.mp4", "rb");
  int64_t size = fread(content, 1, sizeof content, file);
  fclose(file);
  daliPipeline_h pipeline = new_pipeline(1);
  daliOperatorDesc_t input = {"experimental__inputs__Video",
                              "video",
                              .num_outputs = 1,
                              .num_args = 1,
                              .outputs = &(daliIODesc_t){"clips"},
                              .args = &(daliArgDesc_t){"sequence_length", DALI_INT32, .ivalue = 2}};
  OK(daliPipelineAddOperator(pipeline, &input));
  OK(daliPipelineSetOutputs(pipeline, 1, &(daliPipelineIODesc_t){"clips"}));
  OK(daliPipelineBuild(pipeline));
  daliTensorList_h list;
  OK(daliTensorListCreate(&list, HOST));
  OK(daliTensorListAttachBuffer(list, 1, 1, &size, DALI_UINT8, NULL, content, NULL,
                                (daliDeleter_t){0}));
  OK(daliPipelineFeedInput(pipeline, "video", list, "first", 0, NULL));
  OK(daliPipelineFeedInput(pipeline, "video", list, "second", 0, NULL));
  const char *next[] = {"first", "second", "second", NULL};
  for (int i = 0; i < COUNT(next); i++) {
    daliPipelineOutputs_h outputs;
    const char *value;
    OK(daliPipelineRun(pipeline));
    OK(daliPipelinePopOutputs(pipeline, &outputs));
    daliResult_t found =
        daliPipelineOutputsGetTrace(outputs, &value, "video", "next_output_data_id");
    CHECK(next[i] ? found == DALI_SUCCESS && !strcmp(value, next[i]) : found != DALI_SUCCESS);
    OK(daliPipelineOutputsGetTrace(outputs, &value, "video", "depleted"));
    SAME(value, next[i] ? "false" : "true");
    OK(daliPipelineOutputsDestroy(outputs));
  }
}
