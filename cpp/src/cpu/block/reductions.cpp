// The routines that reduce a row to an element or a position, for dtypes with no vector form.
#include <algorithm>

#include "cpu/block/bits.h"
#include "cpu/block/combine.h"
#include "cpu/block/routines.h"

namespace plait::cpu {
namespace {

template <Combiner Kind, class Stored>
void reduce_rows(std::byte* results, const std::byte* elements, std::int64_t rows,
                 std::int64_t length) {
  using T = element::Number<Stored>;
  for (std::int64_t row = 0; row < rows; ++row) {
    const T* x = as<T>(elements) + row * length;
    T total = identity_of<Stored>(Kind);
    std::int64_t index = 0;
    if constexpr (!std::is_integral_v<Stored>) {
      // The compiler regroups integer arithmetic to keep the processor busy, but may not here.
      for (; index + 4 <= length; index += 4) {
        total = combine<Kind>(total, combine<Kind>(combine<Kind>(x[index], x[index + 1]),
                                                   combine<Kind>(x[index + 2], x[index + 3])));
      }
    }
    for (; index < length; ++index) total = combine<Kind>(total, x[index]);
    as<T>(results)[row] = total;
  }
}

template <class Stored>
std::int64_t find_extreme(const std::byte* row, std::int64_t length, const std::byte* extreme) {
  using T = element::Number<Stored>;
  const T target = *as<T>(extreme);
  const T* first = as<T>(row);
  const T* last = first + length;
  const T* found = element::is_nan(target)
                       ? std::find_if(first, last, [](T x) { return element::is_nan(x); })
                       : std::find(first, last, target);
  return found - first;
}

}  // namespace

ReduceRoutines reduce_routines(Combiner combiner, Dtype dtype) {
  const ReduceRoutines with_vectors = vector_routines().reductions(combiner);
  if (dtype == Dtype::Float32 && with_vectors.rows != nullptr) return with_vectors;
  return visit_combiner(combiner, dtype, []<Combiner Kind, class Stored>() {
    return ReduceRoutines{reduce_rows<Kind, Stored>};
  });
}

FindRoutine find_routine(Dtype dtype) {
  if (dtype == Dtype::Float32) return vector_routines().find;
  return visit_working_dtype(dtype, []<class Stored>() { return &find_extreme<Stored>; });
}

}  // namespace plait::cpu
