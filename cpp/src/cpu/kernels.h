// Preparing the kernel of each spec. A comment names the folder that has those below it.
#pragma once

#include <memory>

#include "core/backend.h"
#include "core/kernel_spec.h"

namespace plait::cpu {

// program/
std::unique_ptr<Kernel> prepare(const Program& spec, const KernelLayouts& layouts);

// sources/
std::unique_ptr<Kernel> prepare(const Iota& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const RandomBits& spec, const KernelLayouts& layouts);

// indexing/
std::unique_ptr<Kernel> prepare(const CheckIndex& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Gather& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Scatter& spec, const KernelLayouts& layouts);

// reduction/
std::unique_ptr<Kernel> prepare(const Reduce& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const MapReduce& spec, const KernelLayouts& layouts);

// axis/
std::unique_ptr<Kernel> prepare(const ArgSort& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const ArgReduce& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Cumulative& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Softmax& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const SoftmaxBackward& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const LogSumExp& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Norm& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const NormBackward& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Rotate& spec, const KernelLayouts& layouts);

// matmul/. The last two take no scales in float64.
std::unique_ptr<Kernel> prepare(const Matmul& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const GatherMM& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const SegmentMM& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const Dequantize& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const QuantizedMM& spec, const KernelLayouts& layouts);

// attention/
std::unique_ptr<Kernel> prepare(const Attention& spec, const KernelLayouts& layouts);
std::unique_ptr<Kernel> prepare(const AttentionBackward& spec, const KernelLayouts& layouts);

// convolution/
std::unique_ptr<Kernel> prepare(const RepairConvolution& spec, const KernelLayouts& layouts);

// lapack/
std::unique_ptr<Kernel> prepare(const Decompose& spec, const KernelLayouts& layouts);

}  // namespace plait::cpu
