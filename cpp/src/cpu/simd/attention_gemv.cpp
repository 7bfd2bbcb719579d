// The two products of attention for few queries, which read the keys and values where they lie.
#include "cpu/attention/routines.h"
#include "cpu/simd/vectors.h"
#include "cpu/sizes.h"

namespace plait::cpu::PLAIT_SIMD_NAMESPACE {
namespace {

/// Prefetches a stretch evenly, over steps that are too brief for a `Prefetcher`'s rounds.
class StretchPrefetcher {
 public:
  StretchPrefetcher(Stretch stretch, std::int64_t steps)
      : next_(reinterpret_cast<std::uintptr_t>(stretch.start)),
        due_(next_),
        step_(stretch.bytes == 0 ? 0 : static_cast<std::uintptr_t>(stretch.bytes / steps)) {}

  [[gnu::always_inline]] void run_step() {
    for (due_ += step_; next_ < due_; next_ += cache_line) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_));
    }
  }

 private:
  std::uintptr_t next_;
  std::uintptr_t due_;
  std::uintptr_t step_;
};

/// Calls `visit(rows)` with the matrix as `Rows` of its element type.
void visit_rows(const Matrix& matrix, const auto& visit) {
  const auto as = [&]<class Element>(Element /*type*/) {
    visit(Rows<const Element>{reinterpret_cast<const Element*>(matrix.origin), matrix.rows.stride});
  };
  switch (matrix.dtype) {
    case Dtype::BFloat16: return as(BFloat16{});
    case Dtype::Float16: return as(Float16{});
    default: return as(0.0F);
  }
}

/// Makes the first vector the sum of the two, once they are interleaved.
template <int Run, int Group>
[[gnu::always_inline]] inline void add_interleaved(Floats& a, Floats b) {
  interleave<Run, Group>(a, b);
  a += b;
}

/// In each 128 bits of the result, lane i is the sum of those lanes of vector i.
[[gnu::always_inline]] inline Floats sum_within_quads(Floats* vectors) {
  add_interleaved<1, 4>(vectors[0], vectors[2]);
  add_interleaved<1, 4>(vectors[1], vectors[3]);
  add_interleaved<1, 4>(vectors[0], vectors[1]);
  return vectors[0];
}

/// The i-th 128 bits of the result are the sum of those of vector i.
template <int Distance = 1>
[[gnu::always_inline]] inline Floats sum_across_quads(Floats (&vectors)[lanes / 4]) {
  if constexpr (Distance == lanes / 4) {
    return vectors[0];
  } else {
#pragma GCC unroll 2
    for (int index = 0; index < lanes / 4; index += 2 * Distance) {
      add_interleaved<4 * Distance, 8 * Distance>(vectors[index], vectors[index + Distance]);
    }
    return sum_across_quads<2 * Distance>(vectors);
  }
}

constexpr int most_scored_queries = 3;
constexpr int keys_for(int queries) { return queries == 1 ? lanes : 4; }

/// With so few float32 features, starting and summing a tile outweigh the loads that it shares.
constexpr std::int64_t most_features_scored_singly = 32;

/// How many tiles `score_keys<Queries>` takes.
template <int Queries>
constexpr std::int64_t count_tiles(std::int64_t queries) {
  const auto rest = static_cast<int>(queries % Queries);
  return queries / Queries * lanes / keys_for(Queries) + (rest > 0 ? lanes / keys_for(rest) : 0);
}

/// The scores of `lanes` keys, from `query` on. Each height of tile takes the queries that it can,
/// and leaves the rest to a lower one.
template <int Queries, class Element>
[[gnu::always_inline]] inline void score_keys(const AttentionGemv& product,
                                              Rows<const Element> keys, float* scores,
                                              std::int64_t query, StretchPrefetcher& prefetcher) {
  constexpr int key_count = keys_for(Queries);
  const PaddedRows queries = product.features_of_queries;
  const std::int64_t features = product.features;
  for (; query + Queries <= product.queries; query += Queries) {
    Floats quads[Queries][lanes / 4];
#pragma GCC unroll 4
    for (int first = 0; first < lanes; first += key_count) {
      Floats sums[Queries][key_count] = {};
      prefetcher.run_step();
      for (std::int64_t feature = 0; feature < features; feature += lanes) {
        Floats parts[Queries];
#pragma GCC unroll 4
        for (int row = 0; row < Queries; ++row) {
          parts[row] =
              in_register<key_count>(load(queries.data + (query + row) * queries.stride + feature));
        }
        const Element* source = keys.data + first * keys.stride + feature;
#pragma GCC unroll 16
        for (int key = 0; key < key_count; ++key, source += keys.stride) {
          const Floats key_part = in_register<Queries>(load(source));
#pragma GCC unroll 4
          for (int row = 0; row < Queries; ++row) {
            sums[row][key] = fma(parts[row], key_part, sums[row][key]);
          }
        }
      }
#pragma GCC unroll 4
      for (int row = 0; row < Queries; ++row) {
#pragma GCC unroll 4
        for (int key = 0; key < key_count; key += 4) {
          quads[row][(first + key) / 4] = sum_within_quads(sums[row] + key);
        }
      }
    }
#pragma GCC unroll 4
    for (int row = 0; row < Queries; ++row) {
      store(scores + (query + row) * tile_side, sum_across_quads(quads[row]));
    }
  }
  if constexpr (Queries > 1) score_keys<Queries - 1>(product, keys, scores, query, prefetcher);
}

/// A copy of the product cannot alias the scores, so it stays in registers.
template <int Queries, class Element>
void score_all_keys(AttentionGemv product, Rows<const Element> keys) {
  const std::int64_t vectors = (product.keys + lanes - 1) / lanes;
  StretchPrefetcher prefetcher(product.next, vectors * count_tiles<Queries>(product.queries));
  const std::int64_t last = product.keys > lanes ? product.keys - lanes : 0;
  for (std::int64_t next = 0; next < product.keys; next += lanes) {
    const std::int64_t key =
        next < last ? next : last;  // The last vector may overlap the one before.
    score_keys<Queries, Element>(product, {keys.data + key * keys.stride, keys.stride},
                                 product.scores + key, 0, prefetcher);
  }
}

void compute_scores(const AttentionGemv& product) {
  visit_rows(product.stored, [&](auto keys) {
    if constexpr (sizeof(*keys.data) == sizeof(float)) {
      if (product.features <= most_features_scored_singly) return score_all_keys<1>(product, keys);
    }
    score_all_keys<most_scored_queries>(product, keys);
  });
}

// The sums take up to three quarters of the registers. Few queries take more vectors, so that they
// have enough sums to hide the latency of a multiply-add.
constexpr int most_queries = 6;
constexpr int vectors_for(int queries) {
  return register_count == 32 || queries <= 2 ? 4 : queries == 3 ? 3 : 2;
}

/// Each width of tile takes the features that it can, and leaves the rest to a narrower one.
template <int Queries, int Vectors, class Element>
void add_features(const AttentionGemv& product, Rows<const Element> values, std::int64_t first,
                  StretchPrefetcher prefetcher) {
  const PaddedRows totals = product.features_of_queries;
  for (; first + Vectors * lanes <= product.features; first += Vectors * lanes) {
    Floats sums[Queries][Vectors] = {};
    const Element* source = values.data + first;
    const float* const end = product.scores + product.keys;
    for (const float* weights = product.scores; weights < end; ++weights, source += values.stride) {
      prefetcher.run_step();
      Floats parts[Vectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        parts[vector] = in_register<Queries>(load(source + vector * lanes));
      }
#pragma GCC unroll 6
      for (int query = 0; query < Queries; ++query) {
        const Floats weight = broadcast(weights[query * tile_side]);
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector) {
          sums[query][vector] = fma(weight, parts[vector], sums[query][vector]);
        }
      }
    }
#pragma GCC unroll 6
    for (int query = 0; query < Queries; ++query) {
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        float* const total = totals.data + query * totals.stride + first + vector * lanes;
        store(total, load(total) + sums[query][vector]);
      }
    }
  }
  if constexpr (Vectors > 1) {
    if (first < product.features) {
      add_features<Queries, Vectors - 1>(product, values, first, prefetcher);
    }
  }
}

template <int Queries = most_queries>
void add_to_strip(const AttentionGemv& product) {
  if constexpr (Queries > 1) {
    if (product.queries < Queries) return add_to_strip<Queries - 1>(product);
  }
  const std::int64_t tiles = 1 + (product.features - 1) / (vectors_for(Queries) * lanes);
  visit_rows(product.stored, [&](auto values) {
    add_features<Queries, vectors_for(Queries)>(product, values, 0,
                                                {product.next, tiles * product.keys});
  });
}

void add_values(const AttentionGemv& product) {
  if (product.queries <= most_queries) return add_to_strip(product);
  // A strip of few queries waits on its own sums, so they are halved evenly.
  AttentionGemv half = product;
  half.queries /= 2;
  half.next.bytes /= 2;
  add_values(half);
  half.scores += half.queries * tile_side;
  half.features_of_queries.data += half.queries * half.features_of_queries.stride;
  half.queries = product.queries - half.queries;
  half.next.start += half.next.bytes;
  add_values(half);
}

constexpr AttentionGemvRoutines table = {compute_scores, add_values};

}  // namespace
}  // namespace plait::cpu::PLAIT_SIMD_NAMESPACE

namespace plait::cpu {

template <>
const AttentionGemvRoutines&
routines_for<AttentionGemvRoutines, PLAIT_SIMD_NAMESPACE::compiled_set>() {
  return PLAIT_SIMD_NAMESPACE::table;
}

}  // namespace plait::cpu
