/* This stands in for TFLite Micro's header, which the firmware does not come with. It has only the
 * fields that the glue uses, at the offsets that the firmware's debug information gives. */
#pragma once

typedef enum { kTfLiteOk, kTfLiteError } TfLiteStatus;

typedef struct {
  int size;
  int data[];
} TfLiteIntArray;

typedef struct {
  union {
    void *data;
  } data;
  TfLiteIntArray *dims;
} TfLiteEvalTensor;

typedef struct {
  TfLiteIntArray *inputs;
  void *unused[4];
  const void *custom_initial_data;
  int custom_initial_data_size;
} TfLiteNode;

typedef struct TfLiteContext {
  void *unused[5];
  void (*ReportError)(struct TfLiteContext *, const char *, ...);
  void *unused_too[15];
  TfLiteEvalTensor *(*GetEvalTensor)(const struct TfLiteContext *, int);
} TfLiteContext;
