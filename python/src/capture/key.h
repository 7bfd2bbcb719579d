// The cache key of a trace: a guard on each place that the search found, checked on every call.
#pragma once

#include <optional>
#include <vector>

#include "capture/places.h"
#include "plait/device.h"

namespace plait::python {

/// What must hold of a place. All but the first four also fix the value's class. From `Container`
/// on, the value must not be that of another such place.
enum class Check : std::uint8_t {
  Absent,
  Value,     ///< It equals what is expected.
  Identity,  ///< It is what is expected.
  Alias,     ///< It is the value of an earlier place.
  Class,     ///< As `Content`, but only asked when the class has been modified.
  Type,
  Tuple,      ///< It has as many items.
  Container,  ///< It has as many items, under the same keys.
  Object,
  Function,  ///< It has the expected code and globals.
  Content,   ///< What is expected is a function, and what that must give for the value.
  Array,     ///< It has the same shape and dtype.
};

/// What the places hold for one call.
struct PlaceValues {
  Objects values;
  Arrays arrays;  ///< The inputs of the plan.
  /// The places of the arrays whose type has changed, and for which a substitute was used.
  std::vector<std::size_t> type_mismatches;

  /// The values for Python.
  nb::list listed() const;
};

class Key {
 public:
  /// From the `Place` records of plait/_capture/places.py, and the arrays that they held.
  Key(nb::list places, const Arrays& arrays);

  /// Reads the places that `roots` lead to, and gives the first whose guard fails. A closed-over
  /// array of another type passes if `substitutes` has one to use instead.
  std::optional<std::size_t> first_failure(std::span<const nb::object> roots, PlaceValues& current,
                                           const Arrays& substitutes = {}) const;

  /// Of these inputs, the closed-over arrays that the function only reads.
  Arrays substitutes_among(const Arrays& inputs) const;
  /// Makes every place and array what it was.
  void restore(const PlaceValues& current) const;

  /// It holds every Python object of the key.
  const nb::list& places() const { return places_; }
  Device device() const { return device_; }

 private:
  using Index = std::uint32_t;
  static constexpr Index none = -1;

  struct Guard {
    Check check;
    Access access;
    bool has_members;
    Index owner;
    Index first_item;  // Or the earlier place of an alias.
    Index item_count;
    Index first_member;
    Index member_count;
    mutable unsigned int class_version;
    nb::handle key;
    nb::handle type;
    nb::handle expected;
    nb::handle names;  // The set of the members that matter, or null for all.
  };
  struct Member {
    nb::handle name;
    Index place;
    bool matters;
  };
  struct Input {
    ArrayType type;
    Index place;
    Index substitute;
  };

  bool holds(const Guard& guard, nb::handle value, Objects& values) const;
  bool read_items(const Guard& guard, nb::handle container, Objects& values) const;
  bool read_members(const Guard& guard, nb::handle object, Objects& values) const;
  bool read_array(nb::handle value, PlaceValues& current, const Arrays& substitutes) const;

  nb::list places_;
  std::vector<Guard> guards_;
  std::vector<Member> members_;
  std::vector<Input> inputs_;
  std::size_t distinct_count_ = 0;
  Device device_ = default_device();
};

}  // namespace plait::python
