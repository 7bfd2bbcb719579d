// Making a composite again from its kernel alone, with the body and the rules that its op gives it.
//
// Operands that break the kernel's contract throw std::invalid_argument.
#pragma once

#include "core/composite_spec.h"
#include "plait/array.h"

namespace plait::io {

Arrays restore_composite(const Softmax& kernel, const Arrays& operands);
Arrays restore_composite(const SoftmaxBackward& kernel, const Arrays& operands);
Arrays restore_composite(const LogSumExp& kernel, const Arrays& operands);
Arrays restore_composite(const Norm& kernel, const Arrays& operands);
Arrays restore_composite(const NormBackward& kernel, const Arrays& operands);
Arrays restore_composite(const Rotate& kernel, const Arrays& operands);
Arrays restore_composite(const Attention& kernel, const Arrays& operands);
Arrays restore_composite(const AttentionBackward& kernel, const Arrays& operands);
Arrays restore_composite(const Dequantize& kernel, const Arrays& operands);
Arrays restore_composite(const RepairConvolution& kernel, const Arrays& operands);
Arrays restore_composite(const Decompose& kernel, const Arrays& operands);

}  // namespace plait::io
