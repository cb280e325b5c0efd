/* These run in this order, and the first starts the library. */
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "dali/operators.h"

enum { THREADS = 4 };

static void on_threads(void *(*run)(void *), void *argument) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, run, argument);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void *start(void *unused) {
  daliInitOperators();
  OK(daliPipelineDestroy(mirroring(NULL)));
  return NULL;
}

CASE(threads_race_to_start_and_leave_signals_and_locale_alone) {
  struct sigaction before[32], after;
  signal(SIGINT, SIG_DFL);
  for (int i = 1; i < 32; i++) sigaction(i, NULL, before + i);
  on_threads(start, NULL);
  for (int i = 1; i < 32; i++)
    CHECK(!sigaction(i, NULL, &after) && after.sa_handler == before[i].sa_handler);
  CHECK(!strcmp(setlocale(LC_ALL, NULL), "C"));
}

CASE(bad_handles_are_recognised) {
  daliTensor_h released, tensor;
  daliTensorList_h list = row_of("a");
  daliPipeline_h pipeline = mirroring(NULL);
  daliPipelineOutputs_h outputs;
  int count;
  OK(daliTensorCreate(&released, HOST));
  OK(daliTensorDecRef(released, NULL));
  OK(daliTensorCreate(&tensor, HOST));
  void *handles[] = {NULL, released, &count, list};
  for (void **bad = handles; bad < handles + COUNT(handles); bad++) {
    REFUSED(INVALID_HANDLE, daliTensorRefCount(*bad, &count));
    REFUSED(INVALID_HANDLE, daliTensorDecRef(*bad, NULL));
    REFUSED(INVALID_HANDLE, daliPipelineDestroy(*bad));
    REFUSED(INVALID_HANDLE, daliPipelinePopOutputs(*bad, &outputs));
    REFUSED(INVALID_HANDLE, daliPipelineOutputsDestroy(*bad));
    REFUSED(INVALID_HANDLE, daliCheckpointDestroy(*bad));
  }
  REFUSED(INVALID_HANDLE, daliPipelineFeedInput(pipeline, "rows", (void *)tensor, NULL, 0, NULL));
  SAYS("that of a tensor");
  REFUSED(INVALID_ARGUMENT, daliTensorCreate(NULL, HOST));
  REFUSED(INVALID_ARGUMENT, daliTensorCreate(&tensor, (daliBufferPlacement_t){7}));
}

CASE(a_missing_gpu_is_named) {
  daliTensor_h tensor;
  REFUSED(CUDA_ERROR, daliTensorCreate(&tensor, (daliBufferPlacement_t){DALI_STORAGE_GPU}));
  SAYS("no GPU");
  REFUSED(CUDA_ERROR, daliPreallocateDeviceMemory(1, 0));
  REFUSED(CUDA_ERROR, daliPreallocatePinnedMemory(1));
}

static void *work(void *shared) {
  CHECK(daliGetLastError() == DALI_SUCCESS && !*daliGetLastErrorMessage());
  daliPipeline_h pipeline = mirroring(NULL);
  char own[32];
  snprintf(own, sizeof own, "%p", (void *)own);
  for (int round = 0; round < 100; round++) {
    int count;
    REFUSED(INVALID_KEY, daliPipelineGetFeedCount(pipeline, &count, own));
    OK(daliTensorIncRef(shared, NULL));
    OK(daliTensorResize(shared, 1, SHAPE(round), DALI_FLOAT, NULL));
    feed_row(pipeline, "abc");
    OK(daliPipelineRun(pipeline));
    OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cba")));
    SAYS(own);
  }
  OK(daliPipelineDestroy(pipeline));
  return NULL;
}

static void *share(void *pipeline) {
  for (int round = 0; round < 100; round++) {
    feed_row(pipeline, "abc");
    OK(daliPipelineRun(pipeline));
    OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cba")));
  }
  return NULL;
}

CASE(threads_share_objects_but_not_errors) {
  daliTensor_h tensor;
  int count;
  REFUSED(INVALID_HANDLE, daliPipelineRun(NULL));
  OK(daliTensorCreate(&tensor, HOST));
  on_threads(work, tensor);
  on_threads(share, mirroring(NULL));
  OK(daliTensorRefCount(tensor, &count));
  CHECK(count == 1 + 100 * THREADS && daliGetLastError() == DALI_ERROR_INVALID_HANDLE);
  SAME(daliGetErrorName(daliGetLastError()), "DALI_ERROR_INVALID_HANDLE");
  CHECK(strstr(daliGetErrorDescription(daliGetLastError()), "handle"));
  SAME(daliGetErrorName(77), "<invalid>");
  daliClearLastError();
  CHECK(daliGetLastError() == DALI_SUCCESS && !*daliGetLastErrorMessage());
}

static long resident_bytes(void) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

CASE(memory_stays_flat) {
  long settled = 0;
  for (int round = -1000; round < 100000; round++) {
    daliTensor_h tensor;
    daliTensorDesc_t desc;
    if (round == 0) settled = resident_bytes();
    OK(daliTensorCreate(&tensor, HOST));
    OK(daliTensorResize(tensor, 2, SHAPE(1 + abs(round) % 64, 64), DALI_FLOAT, "HW"));
    OK(daliTensorGetDesc(tensor, &desc));
    *(float *)desc.data = 1;
    OK(daliTensorDecRef(tensor, NULL));
  }
  CHECK(resident_bytes() - settled < 1 << 20);
}

CASE(a_forked_child_is_refused) {
  int status;
  if (!fork()) exit(daliInit() != DALI_ERROR_INVALID_OPERATION);
  CHECK(wait(&status) > 0 && status == 0);
}

CASE(shutdowns_match_starts) {
  OK(daliInit());
  OK(daliShutdown());
  OK(daliReleaseUnusedMemory());
  OK(daliShutdown()); /* for the first call, which started it */
  REFUSED(UNLOADING, daliReleaseUnusedMemory());
  REFUSED(UNLOADING, daliShutdown());
  OK(daliInit());
  OK(daliReleaseUnusedMemory());
}

static daliPipeline_h survivor;

static void destroy_survivor(void) {
  if (daliPipelineDestroy(survivor) != DALI_SUCCESS) _exit(2);
}

CASE(the_process_exits_with_pipelines_at_work) {
  daliPipeline_h busy = mirroring(&(daliArgDesc_t){"repeat_last", DALI_BOOL, .ivalue = 1});
  survivor = mirroring(NULL);
  atexit(destroy_survivor);
  feed_row(busy, "abc");
  OK(daliPipelinePrefetch(busy));
}
