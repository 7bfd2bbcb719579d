// Reading a table at positions along one axis.
#include "element_parameters.h"
#include "elements.h"

using namespace plait::parameters;

/// One thread for each element of the output. The loops walk the table's other axes and the
/// positions.
template <typename T>
kernel void gather_elements(
    device const T* table [[buffer(0)]], device const long* positions [[buffer(1)]],
    device T* output [[buffer(2)]], constant GatherShape& shape [[buffer(3)]],
    constant long* loops [[buffer(4)]], uint group [[threadgroup_position_in_grid]],
    uint group_size [[threads_per_threadgroup]], uint member [[thread_position_in_threadgroup]]) {
  const long index = thread_number(group, group_size, member);
  if (index >= shape.count) return;
  const Offsets<2> at = locate<2>(index, loops);
  output[index] = table[at.of[0] + positions[at.of[1]] * shape.table_stride];
}
