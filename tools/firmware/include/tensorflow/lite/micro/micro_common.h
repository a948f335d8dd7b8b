/* This stands in for TFLite Micro's header, as ../c/common.h does. */
#pragma once

#include "tensorflow/lite/c/common.h"

struct TFLMRegistration {
  void *unused[2];
  TfLiteStatus (*prepare)(TfLiteContext *, TfLiteNode *);
  TfLiteStatus (*invoke)(TfLiteContext *, TfLiteNode *);
  void *unused_too[3];
};
