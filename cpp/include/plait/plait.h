// All of Plait. docs/reference/cpp.md is the manual.
#pragma once

// IWYU pragma: begin_exports
#include "plait/array.h"
#include "plait/compile.h"
#include "plait/control_flow.h"
#include "plait/cpu.h"
#include "plait/device.h"
#include "plait/distributed.h"
#include "plait/error.h"
#include "plait/eval.h"
#include "plait/export.h"
#include "plait/fast.h"
#include "plait/fft.h"
#include "plait/gpu.h"
#include "plait/io.h"
#include "plait/lambdas.h"
#include "plait/linalg.h"
#include "plait/memory.h"
#include "plait/metal_kernel.h"
#include "plait/ops.h"
#include "plait/printing.h"
#include "plait/profile.h"
#include "plait/random.h"
#include "plait/transforms.h"
// IWYU pragma: end_exports
