// Running a function of one example on a batch, which is always the first axis here.
#pragma once

#include <string>
#include <vector>

#include "graph/primitive.h"
#include "ops/batch_axis.h"
#include "plait/transforms.h"

namespace plait {

/// `name` is the user's function, for messages.
Batches batch(const Function& function, const Batches& inputs, const std::string& name = {});

/// At least one input is batched.
Batches vmap_rule(const Primitive& primitive, const Batches& inputs);

/// Arguments as `in_axes` describes them.
Batches batch_axes_first(const Arrays& arguments, const BatchAxes& axes);
/// A result as `out_axes` asks for it.
Array place_batch_axis(const Batched& result, std::optional<int> axis, std::int64_t size);

Batches as_batches(const Arrays& arrays, const std::vector<bool>& batched);
Batches all_batched(const Arrays& arrays);
Arrays arrays_of(const Batches& items);
std::vector<bool> which_batched(const Batches& items);

}  // namespace plait
