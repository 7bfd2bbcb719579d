// One pass reads and checks all places: an owner comes before its places, and fills in their
// values.
#include "capture/key.h"

#include <algorithm>
#include <bit>

#include "graph/trace.h"

namespace plait::python {
namespace {

/// A hash set of addresses that allocates once.
class AddressSet {
 public:
  explicit AddressSet(std::size_t most) : slots_(std::bit_ceil(2 * most + 2)) {}

  /// False if it was there already.
  bool insert(const PyObject* address) {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = reinterpret_cast<std::uintptr_t>(address) * golden_ratio >> 32 & mask;
    while (slots_[slot] != nullptr && slots_[slot] != address) slot = (slot + 1) & mask;
    return std::exchange(slots_[slot], address) == nullptr;
  }

 private:
  std::vector<const PyObject*> slots_;
};

nb::handle part(nb::handle pair, Py_ssize_t index) { return PyTuple_GET_ITEM(pair.ptr(), index); }

bool is_among(nb::handle names, nb::handle name) {
  return !names || checked(PySet_Contains(names.ptr(), name.ptr())) != 0;
}

bool has_content(nb::handle value, nb::handle expected) {
  return same_value(part(expected, 1), part(expected, 0)(value));
}

}  // namespace

nb::list PlaceValues::listed() const {
  const nb::object absent = capture_helper("places", "ABSENT");
  nb::list list;
  for (const nb::object& value : values) list.append(value ? value : absent);
  return list;
}

Key::Key(nb::list places, const Arrays& arrays) : places_(std::move(places)) {
  Index substitute_count = 0;
  for (const nb::handle place : places_) {
    const auto field = [&](const char* name) { return nb::handle(nb::getattr(place, name)); };
    const auto number = [&](const char* name) {
      return static_cast<Index>(nb::cast<std::int64_t>(field(name)));
    };
    const auto index = static_cast<Index>(guards_.size());
    Guard guard{.check = nb::cast<Check>(field("check")),
                .access = nb::cast<Access>(field("access")),
                .has_members = !field("members").is_none(),
                .owner = number("owner"),
                .first_item = number("first_item"),
                .item_count = number("item_count"),
                .first_member = static_cast<Index>(members_.size()),
                .member_count = 0,
                .class_version = 0,
                .key = field("key"),
                .type = field("cls"),
                .expected = field("expected"),
                .names = field("names").is_none() ? nb::handle() : field("names")};
    if (guard.has_members) {
      for (const auto [name, member] : nb::borrow<nb::dict>(field("members"))) {
        members_.push_back({name, static_cast<Index>(nb::cast<std::int64_t>(member)),
                            is_among(guard.names, name)});
        ++guard.member_count;
      }
    }
    if (guard.check == Check::Array) {
      const bool allows_substitute = nb::cast<bool>(field("keeps_last_fit"));
      inputs_.push_back(
          {arrays.at(inputs_.size()).type(), index, allows_substitute ? substitute_count++ : none});
    }
    distinct_count_ += guard.check >= Check::Container ? 1 : 0;
    guards_.push_back(guard);
  }
}

std::optional<std::size_t> Key::first_failure(std::span<const nb::object> roots,
                                              PlaceValues& current,
                                              const Arrays& substitutes) const {
  current = {Objects(roots.begin(), roots.end()), {}, {}};
  Objects& values = current.values;
  values.resize(guards_.size());
  current.arrays.reserve(inputs_.size());
  AddressSet distinct(distinct_count_);
  for (std::size_t index = 0; index < guards_.size(); ++index) {
    const Guard& guard = guards_[index];
    if (guard.access > Access::Member) {
      const nb::handle owner = guard.owner == none ? nb::handle() : values[guard.owner];
      values[index] = read_place(owner, guard.access, guard.key);
    }
    const nb::handle value = values[index];
    if (!holds(guard, value, values) ||
        (guard.check >= Check::Container && !distinct.insert(value.ptr())) ||
        (guard.check == Check::Array && !read_array(value, current, substitutes)) ||
        (guard.has_members && !read_members(guard, value, values))) {
      return index;
    }
  }
  return std::nullopt;
}

bool Key::holds(const Guard& guard, nb::handle value, Objects& values) const {
  if (!value) return guard.check == Check::Absent;
  if (guard.check > Check::Alias && !value.type().is(guard.type)) return false;
  switch (guard.check) {
    case Check::Absent: return false;
    case Check::Value: return value.is(guard.expected) || same_value(guard.expected, value);
    case Check::Identity: return value.is(guard.expected);
    case Check::Alias: return value.is(values[guard.first_item]);
    case Check::Class: {
      // Python gives a class a new version, or none, whenever it or one of its bases is modified.
      const unsigned int& version = reinterpret_cast<PyTypeObject*>(value.ptr())->tp_version_tag;
      if (version != 0 && version == guard.class_version) return true;
      const unsigned int checked_version = version;
      if (!has_content(value, guard.expected)) return false;
      guard.class_version = checked_version;
      return true;
    }
    case Check::Tuple:
    case Check::Container: return read_items(guard, value, values);
    case Check::Function:
      return part(guard.expected, 0).is(PyFunction_GET_CODE(value.ptr())) &&
             part(guard.expected, 1).is(PyFunction_GET_GLOBALS(value.ptr()));
    case Check::Content: return has_content(value, guard.expected);
    case Check::Type:
    case Check::Object:
    case Check::Array: break;
  }
  return true;
}

bool Key::read_items(const Guard& guard, nb::handle container, Objects& values) const {
  Index place = guard.first_item;
  const Index end = place + guard.item_count;
  const auto take = [&](PyObject* key, PyObject* value) {
    if (place == end) return false;
    values[place] = nb::borrow(value);
    const nb::handle expected = guards_[place++].key;
    return key == nullptr || expected.is(key) || same_value(expected, key);
  };
  return visit_items(container, take) && place == end;
}

bool Key::read_members(const Guard& guard, nb::handle object, Objects& values) const {
  auto member = members_.begin() + guard.first_member;
  const auto end = member + guard.member_count;
  const auto matters = [](const Member& one) { return one.matters; };
  const auto take = [&](PyObject* name, PyObject* value) {
    if (member == end || !member->name.is(name)) {
      if (!is_among(guard.names, name)) return true;
      member = std::find_if(member, end, matters);
      if (member == end || !same_value(member->name, name)) return false;
    }
    if (member->place != none) values[member->place] = nb::borrow(value);
    ++member;
    return true;
  };
  return visit_items(members_of(object), take) && std::none_of(member, end, matters);
}

bool Key::read_array(nb::handle value, PlaceValues& current, const Arrays& substitutes) const {
  const Input& input = inputs_[current.arrays.size()];
  const Array* array = array_in(value);
  if (array == nullptr) return false;
  if (array->type() != input.type) {
    // A transform must see its own tracer used.
    if (input.substitute >= substitutes.size() || is_traced(*array)) return false;
    array = &substitutes[input.substitute];
    current.type_mismatches.push_back(input.place);
  }
  current.arrays.push_back(*array);
  return true;
}

Arrays Key::substitutes_among(const Arrays& inputs) const {
  Arrays substitutes;
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    if (inputs_[input].substitute == none) continue;
    if (is_traced(inputs[input])) return {};
    substitutes.push_back(inputs[input]);
  }
  return substitutes;
}

void Key::restore(const PlaceValues& current) const {
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    *array_in(current.values[inputs_[input].place]) = current.arrays[input];
  }
  capture_helper("changes", "restore")(places_, current.listed());
}

}  // namespace plait::python
