/* All C files here make one program, which runs the cases named on its command line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dali/dali.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == DALI_SUCCESS)
#define REFUSED(error, call) CHECK((call) == DALI_ERROR_##error)
#define SAYS(words) CHECK(strstr(daliGetLastErrorMessage(), words))
#define SAME(text, expected) CHECK((text) && !strcmp(text, expected))
#define SHAPE(...) ((int64_t[]){__VA_ARGS__})
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define CASE(name)                                                                     \
  static void name(void);                                                              \
  __attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
  static void name(void)

void add_case(const char *name, void (*run)(void));
void fail(const char *file, int line, const char *condition);

static const daliBufferPlacement_t HOST = {DALI_STORAGE_CPU};
/* Set by the words "gpu" and "pinned". The simulator's memory can be touched like the host's. */
extern daliBufferPlacement_t placement;

typedef struct {
  _Atomic int deleted, destroyed;
  void *data;
} Calls;
daliDeleter_t counting(Calls *calls);

/* A batch of one sample, which is a row of these letters. */
daliTensorList_h row_of(const char *letters);
/* Pops a batch, and compares its first sample. The caller destroys the outputs. */
daliPipelineOutputs_h expect_row(daliPipeline_h pipeline, const char *letters);
daliPipeline_h new_pipeline(int batch_size);
/* From the input "rows" to the output "mirrored", built. */
daliPipeline_h mirroring(const daliArgDesc_t *input_option);
void feed_row(daliPipeline_h pipeline, const char *letters);
