// Teaches nanobind the parameter types that are not Python classes of their own.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <cstdint>
#include <optional>

#include "conversion.h"

namespace plait::python {

/// The Python class `Dtype`. A nanobind enum would not do: it takes an integer for a member, so
/// `mx.zeros(2, 3)` would have the dtype numbered 3.
struct DtypeObject {
  Dtype dtype;
};

/// The one object for each dtype, so that `is` compares them.
const DtypeObject& object_of(Dtype dtype);

/// What this thread sees in an object's place. That is the object itself, unless it is an array
/// that a traced function can reach: see capture/tracker.h.
nb::handle stand_in_for(nb::handle object) noexcept;

/// Only looks at the argument's type while nanobind picks an overload, where nothing may throw, and
/// converts it afterwards, so that a bad value gets an error of its own.
template <class T, bool (*accepts)(nb::handle), auto convert>
struct LateCaster {
  template <class>
  using Cast = T;

  bool from_python(nb::handle object, std::uint32_t, nb::detail::cleanup_list*) noexcept {
    source = object;
    return (is_optional && object.is_none()) || accepts(object);
  }

  explicit operator T() const {
    if constexpr (is_optional) {
      if (source.is_none()) return std::nullopt;
    }
    return convert(source);
  }

  static constexpr bool is_optional = requires { typename T::value_type; };
  nb::handle source;
};

}  // namespace plait::python

namespace nanobind::detail {

// NOLINTBEGIN(readability-identifier-naming): nanobind looks for these names.

template <>
struct type_caster<plait::Array> : type_caster_base<plait::Array> {
  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    return type_caster_base::from_python(plait::python::stand_in_for(source), flags, cleanup);
  }
};

template <>
struct type_caster<plait::Dtype> {
  using Object = plait::python::DtypeObject;
  NB_TYPE_CASTER(plait::Dtype, const_name<Object>())

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    const Object* object = nullptr;
    if (!try_cast(source, object, false) || object == nullptr) return false;
    value = object->dtype;
    return true;
  }

  static handle from_cpp(plait::Dtype dtype, rv_policy, cleanup_list* cleanup) noexcept {
    const Object& object = plait::python::object_of(dtype);
    return make_caster<Object>::from_cpp(object, rv_policy::reference, cleanup);
  }
};

template <class T>
using OperandCaster =
    plait::python::LateCaster<T, plait::python::is_meant_as_operand, plait::python::to_operand>;

template <>
struct type_caster<plait::Operand> : OperandCaster<plait::Operand> {
  static constexpr auto Name =
      const_name<plait::Array>() + const_name(" | bool | int | float | complex");
};

template <>
struct type_caster<std::optional<plait::Operand>> : OperandCaster<std::optional<plait::Operand>> {
  static constexpr auto Name = optional_name(type_caster<plait::Operand>::Name);
};

template <>
struct type_caster<plait::python::OtherOperand> {
  NB_TYPE_CASTER(plait::python::OtherOperand, type_caster<plait::Operand>::Name)

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    value.object = source;
    return plait::python::is_meant_as_operand(source);
  }
};

template <class T>
using IntegersCaster =
    plait::python::LateCaster<T, plait::python::is_integers, plait::python::to_integers>;

template <>
struct type_caster<plait::python::Integers> : IntegersCaster<plait::python::Integers> {
  static constexpr auto Name = const_name("int | collections.abc.Sequence[int]");
};

template <>
struct type_caster<std::optional<plait::python::Integers>>
    : IntegersCaster<std::optional<plait::python::Integers>> {
  static constexpr auto Name = optional_name(type_caster<plait::python::Integers>::Name);
};

// NOLINTEND(readability-identifier-naming)

}  // namespace nanobind::detail
