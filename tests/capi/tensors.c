#include "checks.h"

CASE(a_frame_is_resized) {
  daliTensor_h frame;
  daliTensorDesc_t desc;
  daliBufferPlacement_t found;
  daliDataType_t dtype;
  const int64_t *shape;
  const char *layout;
  size_t bytes;
  int rank;
  OK(daliTensorCreate(&frame, placement));
  OK(daliTensorGetBufferPlacement(frame, &found));
  CHECK(found.device_type == placement.device_type && found.pinned == placement.pinned);
  OK(daliTensorGetDesc(frame, &desc));
  CHECK(desc.ndim == 1 && desc.shape[0] == 0 && desc.dtype == DALI_NO_TYPE && !desc.data);

  OK(daliTensorResize(frame, 3, SHAPE(1, 1920, 3), DALI_INT16, "HWC"));
  OK(daliTensorGetDesc(frame, &desc));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, 3, NULL, DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, -1, SHAPE(1), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, 1 << 30, SHAPE(1), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, 2, SHAPE(-1, -1), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, 2, SHAPE(1, 1), DALI_INT16, "HWC"));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, 2, SHAPE(INT64_MAX, 4), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorResize(frame, 1, SHAPE(1), DALI_STRING, NULL));
  REFUSED(INVALID_OPERATION, daliTensorResize(frame, 1, SHAPE(1), DALI_NO_TYPE, NULL));
  REFUSED(OUT_OF_MEMORY, daliTensorResize(frame, 1, SHAPE(1LL << 60), DALI_UINT8, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorSetLayout(frame, "HW"));
  REFUSED(INVALID_ARGUMENT, daliTensorGetDesc(frame, NULL));
  OK(daliTensorGetShape(frame, &rank, &shape));
  CHECK(rank == 3 && shape == desc.shape && shape[1] == 1920 && !strcmp(desc.layout, "HWC"));

  OK(daliTensorResize(frame, 3, SHAPE(1080, 1920, 3), DALI_INT16, NULL));
  OK(daliTensorGetDesc(frame, &desc));
  OK(daliTensorGetDType(frame, &dtype));
  OK(daliTensorGetByteSize(frame, &bytes));
  CHECK(desc.ndim == 3 && !memcmp(desc.shape, SHAPE(1080, 1920, 3), 24));
  CHECK(desc.dtype == DALI_INT16 && dtype == DALI_INT16 && bytes == 1080 * 1920 * 3 * 2);
  SAME(desc.layout, "HWC");
  for (size_t i = 0; i < bytes / 2; i++) ((int16_t *)desc.data)[i] = i % 32749;
  void *copy = malloc(bytes), *before = desc.data;
  OK(daliTensorCopyOut(frame, copy, HOST, NULL, DALI_COPY_DEFAULT));
  CHECK(!memcmp(copy, desc.data, bytes));
  REFUSED(INVALID_ARGUMENT, daliTensorCopyOut(frame, NULL, HOST, NULL, DALI_COPY_DEFAULT));
  free(copy);

  OK(daliTensorResize(frame, 2, desc.shape, DALI_FLOAT, NULL));
  OK(daliTensorGetDesc(frame, &desc));
  CHECK(desc.data == before && desc.shape[1] == 1920 && !desc.layout);
  OK(daliTensorSetLayout(frame, "\xffW"));
  OK(daliTensorGetLayout(frame, &layout));
  SAME(layout, "\xffW");
  OK(daliTensorResize(frame, 0, NULL, DALI_FLOAT64, NULL));
  OK(daliTensorGetByteSize(frame, &bytes));
  CHECK(bytes == 8);
  OK(daliTensorResize(frame, 2, SHAPE(0, 5), DALI_BOOL, "HW"));
  OK(daliTensorCopyOut(frame, NULL, HOST, NULL, DALI_COPY_DEFAULT));
  OK(daliTensorDecRef(frame, NULL));
}

CASE(a_tensor_gives_its_buffer_back_once) {
  static float first[6], second[6];
  Calls calls = {0}, later = {0};
  daliTensor_h tensor;
  daliTensorDesc_t desc;
  int count;
  OK(daliTensorCreate(&tensor, placement));
  daliDeleter_t deleter = counting(&calls);
  REFUSED(INVALID_ARGUMENT,
          daliTensorAttachBuffer(tensor, 1, SHAPE(6), DALI_FLOAT, "HW", first, deleter));
  REFUSED(INVALID_ARGUMENT,
          daliTensorAttachBuffer(tensor, 1, SHAPE(6), DALI_FLOAT, "", NULL, deleter));
  OK(daliTensorAttachBuffer(tensor, 1, SHAPE(6), DALI_FLOAT, "W", first, deleter));
  OK(daliTensorResize(tensor, 1, SHAPE(2), DALI_FLOAT, NULL));
  OK(daliTensorResize(tensor, 1, SHAPE(24), DALI_UINT8, NULL));
  REFUSED(INVALID_OPERATION, daliTensorResize(tensor, 1, SHAPE(25), DALI_UINT8, NULL));
  OK(daliTensorGetDesc(tensor, &desc));
  CHECK(desc.data == first && !calls.deleted && !calls.destroyed);
  OK(daliTensorAttachBuffer(tensor, 1, SHAPE(0), DALI_FLOAT, NULL, second, counting(&later)));
  CHECK(calls.deleted == 1 && calls.destroyed == 1 && calls.data == first);
  OK(daliTensorIncRef(tensor, NULL));
  OK(daliTensorRefCount(tensor, &count));
  CHECK(count == 2);
  OK(daliTensorDecRef(tensor, &count));
  CHECK(count == 1 && !later.deleted);
  OK(daliTensorDecRef(tensor, &count));
  CHECK(count == 0 && later.deleted == 1 && later.destroyed == 1 && calls.deleted == 1);
}

CASE(source_info_is_any_bytes) {
  daliTensor_h tensor;
  daliTensorList_h list;
  const char *source, *other;
  OK(daliTensorCreate(&tensor, placement));
  OK(daliTensorGetSourceInfo(tensor, &source));
  CHECK(!source);
  OK(daliTensorSetSourceInfo(tensor, "caf\xe9 \xc3\xa9.jpg"));
  OK(daliTensorResize(tensor, 0, NULL, DALI_UINT8, NULL));
  OK(daliTensorGetSourceInfo(tensor, &source));
  SAME(source, "caf\xe9 \xc3\xa9.jpg");
  OK(daliTensorDecRef(tensor, NULL));

  OK(daliTensorListCreate(&list, placement));
  OK(daliTensorListResize(list, 2, 0, NULL, DALI_UINT8, NULL));
  OK(daliTensorListSetSourceInfo(list, 1, "second"));
  OK(daliTensorListGetSourceInfo(list, &source, 1));
  OK(daliTensorListSetSourceInfo(list, 0, NULL));
  OK(daliTensorListGetSourceInfo(list, &other, 0));
  CHECK(!other && !strcmp(source, "second"));
  REFUSED(OUT_OF_RANGE, daliTensorListSetSourceInfo(list, 2, ""));
  REFUSED(OUT_OF_RANGE, daliTensorListGetSourceInfo(list, &source, -1));
  OK(daliTensorListDecRef(list, NULL));
}

CASE(streams_and_events_are_kept) {
  daliTensor_h tensor;
  daliTensorList_h list;
  cudaStream_t stream = (cudaStream_t)2, found; /* CUDA's per-thread stream */
  cudaEvent_t event, again;
  OK(daliTensorCreate(&tensor, placement));
  OK(daliTensorListCreate(&list, placement));
  CHECK(daliTensorGetStream(tensor, &found) == DALI_NO_DATA);
  OK(daliTensorSetStream(tensor, &stream, true));
  OK(daliTensorGetStream(tensor, &found));
  CHECK(found == stream);
  OK(daliTensorListSetStream(list, &(cudaStream_t){0}, false));
  OK(daliTensorListGetStream(list, &found));
  CHECK(found == 0);
  OK(daliTensorListSetStream(list, NULL, true));
  CHECK(daliTensorListGetStream(list, &found) == DALI_NO_DATA);
  CHECK(daliTensorGetReadyEvent(tensor, &event) == DALI_NO_DATA);
  if (placement.device_type == DALI_STORAGE_GPU || placement.pinned) {
    OK(daliTensorGetOrCreateReadyEvent(tensor, &event));
    OK(daliTensorGetReadyEvent(tensor, &again));
    CHECK(event && event == again);
    OK(daliTensorListGetOrCreateReadyEvent(list, NULL));
    OK(daliTensorListGetReadyEvent(list, &again));
    CHECK(again && event != again);
  } else {
    REFUSED(INVALID_OPERATION, daliTensorListGetOrCreateReadyEvent(list, &event));
  }
  OK(daliTensorDecRef(tensor, NULL));
  OK(daliTensorListDecRef(list, NULL));
}

CASE(a_list_is_resized_and_viewed) {
  daliTensorList_h list;
  daliTensor_h view;
  daliTensorDesc_t first, second;
  daliBufferPlacement_t found;
  daliDataType_t dtype;
  const int64_t *shapes;
  const char *layout;
  size_t bytes;
  int count, rank;
  OK(daliTensorListCreate(&list, placement));
  OK(daliTensorListGetBufferPlacement(list, &found));
  CHECK(found.device_type == placement.device_type && found.pinned == placement.pinned);
  OK(daliTensorListResize(list, 0, 2, NULL, DALI_FLOAT, "HW"));
  OK(daliTensorListGetDType(list, &dtype));
  OK(daliTensorListGetShape(list, &count, &rank, NULL));
  CHECK(dtype == DALI_FLOAT && count == 0 && rank == 2);
  REFUSED(INVALID_OPERATION, daliTensorListViewAsTensor(list, &view));

  OK(daliTensorListResize(list, 2, 2, SHAPE(2, 3, 1, 5), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorListResize(list, -1, 2, SHAPE(1, 1), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorListResize(list, 1, 2, NULL, DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorListResize(list, 2, 1, SHAPE(1, -1), DALI_INT16, NULL));
  REFUSED(INVALID_ARGUMENT, daliTensorListResize(list, 2, 1, SHAPE(INT64_MAX, 9), DALI_INT8, NULL));
  REFUSED(INVALID_OPERATION, daliTensorListViewAsTensor(list, &view));
  OK(daliTensorListGetShape(list, &count, &rank, &shapes));
  OK(daliTensorListGetByteSize(list, &bytes));
  OK(daliTensorListGetTensorDesc(list, &first, 0));
  OK(daliTensorListGetTensorDesc(list, &second, 1));
  CHECK(count == 2 && rank == 2 && !memcmp(shapes, SHAPE(2, 3, 1, 5), 32) && bytes == 22);
  CHECK(second.shape[1] == 5 && (char *)second.data == (char *)first.data + 12);
  SAME(first.layout, "HW");

  OK(daliTensorListResize(list, 2, 3, SHAPE(1080, 1920, 3, 1080, 1920, 3), DALI_INT16, NULL));
  OK(daliTensorListGetLayout(list, &layout));
  CHECK(!layout);
  OK(daliTensorListSetLayout(list, "HWC"));
  OK(daliTensorListGetTensorDesc(list, &second, 1));
  memset(second.data, 9, 1080 * 1920 * 6);
  OK(daliTensorListViewAsTensor(list, &view));
  OK(daliTensorListIncRef(list, &count));
  OK(daliTensorListDecRef(list, NULL));
  OK(daliTensorListRefCount(list, &count));
  CHECK(count == 1);
  OK(daliTensorListDecRef(list, NULL));
  OK(daliReleaseUnusedMemory());
  OK(daliTensorGetDesc(view, &first));
  CHECK(first.ndim == 4 && first.shape[0] == 2 && ((char *)first.data)[1080 * 1920 * 12 - 1] == 9);
  SAME(first.layout, "NHWC");
  OK(daliTensorDecRef(view, NULL));
}

CASE(a_list_borrows_a_buffer) {
  static char letters[] = "abcdefgh";
  char copy[9] = "";
  Calls dense = {0}, apart = {0};
  daliTensorList_h list;
  daliTensor_h view;
  OK(daliTensorListCreate(&list, placement));
  REFUSED(INVALID_ARGUMENT, daliTensorListAttachBuffer(list, 1, 1, SHAPE(2), DALI_UINT8, "", NULL,
                                                       NULL, counting(&dense)));
  OK(daliTensorListAttachBuffer(list, 2, 1, SHAPE(2, 2), DALI_UINT8, "W", letters,
                                (ptrdiff_t[]){1, 3}, counting(&dense)));
  OK(daliTensorListResize(list, 1, 1, SHAPE(4), DALI_UINT8, NULL));
  OK(daliTensorListViewAsTensor(list, &view));
  OK(daliTensorListResize(list, 1, 1, SHAPE(9), DALI_UINT8, NULL)); /* moves to its own memory */
  OK(daliTensorListAttachBuffer(list, 2, 1, SHAPE(2, 2), DALI_UINT8, NULL, letters,
                                (ptrdiff_t[]){6, 0}, counting(&apart)));
  OK(daliTensorCopyOut(view, copy, placement, NULL, DALI_COPY_SYNC));
  CHECK(!strcmp(copy, "bcde") && !dense.deleted);
  OK(daliTensorDecRef(view, NULL));
  CHECK(dense.deleted == 1 && dense.destroyed == 1 && dense.data == letters);
  REFUSED(INVALID_OPERATION, daliTensorListViewAsTensor(list, &view));
  OK(daliTensorListCopyOut(list, copy, HOST, NULL, DALI_COPY_DEFAULT));
  CHECK(!strcmp(copy, "ghab") && !apart.deleted);
  OK(daliTensorListDecRef(list, NULL));
  CHECK(apart.deleted == 1 && apart.destroyed == 1);
}

CASE(a_list_borrows_samples) {
  static char first[] = "abc", second[] = "de";
  char copy[6] = "";
  Calls calls[2] = {0};
  daliDeleter_t deleters[] = {counting(calls), counting(calls + 1)};
  daliTensorDesc_t samples[] = {{3, SHAPE(1, 3, 1), DALI_UINT8, "HWC", first},
                                {3, SHAPE(1, 2, 1), DALI_INT8, NULL, second}};
  daliTensorList_h list;
  OK(daliTensorListCreate(&list, placement));
  REFUSED(INVALID_ARGUMENT,
          daliTensorListAttachSamples(list, 2, -1, DALI_NO_TYPE, NULL, samples, deleters));
  SAYS("sample 1");
  samples[1].dtype = DALI_UINT8;
  REFUSED(INVALID_ARGUMENT,
          daliTensorListAttachSamples(list, 2, 3, DALI_UINT8, "CHW", samples, deleters));
  REFUSED(INVALID_ARGUMENT, daliTensorListAttachSamples(list, 0, -1, DALI_UINT8, NULL, NULL, NULL));
  OK(daliTensorListAttachSamples(list, 0, 1, DALI_UINT8, NULL, NULL, NULL));
  OK(daliTensorListAttachSamples(list, 1, 3, DALI_UINT8, NULL, samples, NULL));
  OK(daliTensorListAttachSamples(list, 2, -1, DALI_NO_TYPE, NULL, samples, deleters));
  OK(daliTensorListCopyOut(list, copy, HOST, NULL, DALI_COPY_DEFAULT));
  CHECK(!strcmp(copy, "abcde"));

  daliPipeline_h pipeline = mirroring(NULL);
  OK(daliPipelineFeedInput(pipeline, "rows", list, NULL, 0, NULL));
  CHECK(!calls[0].deleted && !calls[1].deleted);
  OK(daliTensorListResize(list, 1, 1, SHAPE(100), DALI_UINT8, NULL));
  CHECK(calls[0].deleted == 1 && calls[1].deleted == 1 && calls[1].data == second);
  OK(daliPipelineRun(pipeline));
  OK(daliPipelineOutputsDestroy(expect_row(pipeline, "cbaed")));
  OK(daliPipelineDestroy(pipeline));
  OK(daliTensorListDecRef(list, NULL));
  CHECK(calls[0].destroyed == 1 && calls[1].destroyed == 1);
}
