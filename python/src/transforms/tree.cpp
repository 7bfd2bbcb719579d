// Flattening, rebuilding and matching trees.
#include "transforms/tree.h"

#include <algorithm>
#include <span>

#include "core/error.h"

namespace plait::python {

namespace {

constexpr int deepest_tree = 256;
thread_local int tree_depth = 0;

nb::object tree_helper(const char* name) {
  return nb::module_::import_("plait._transforms.branches").attr(name);
}

}  // namespace

/// Follows another tree along this one's structure.
class Tree::Matcher {
 public:
  Matcher(const Tree& tree, std::string_view operation, std::string_view what, bool is_prefix)
      : tree_(tree), operation_(operation), what_(what), is_prefix_(is_prefix) {}

  void follow(nb::handle other, const std::string& path) {
    const Node& node = tree_.nodes_[next_++];
    const Form form = form_of(other);
    if (node.form == Form::Leaf) {
      if (form != Form::Leaf && form != Form::Dataclass) refuse(path, other, "a single value");
      found.push_back(nb::borrow(other));
      return;
    }
    for (std::size_t child = 0; child < node.size; ++child) {
      if (form == Form::Leaf && is_prefix_) {
        follow(other, path);
      } else {
        follow(child_of(other, node, child, path), path + step_to(node, child));
      }
    }
    if (node.size == 0 && !(form == Form::Leaf && is_prefix_)) require_alike(other, node, path);
  }

  Objects found;

 private:
  void require_alike(nb::handle other, const Node& node, const std::string& path) const {
    const Form form = form_of(other);
    if (node.form == Form::Dataclass) {
      if (!other.type().is(node.source.type())) refuse(path, other, "a " + class_name(node.source));
    } else if (node.form == Form::Dict) {
      if (form != Form::Dict || nb::len(other) != node.size) {
        refuse(path, other, text("a dict of ", node.size));
      }
    } else if ((form != Form::List && form != Form::Tuple) || nb::len(other) != node.size) {
      refuse(path, other, text("a list or tuple of ", node.size));
    }
  }

  nb::object child_of(nb::handle other, const Node& node, std::size_t position,
                      const std::string& path) const {
    require_alike(other, node, path);
    if (node.keys.empty()) return other[position];
    const nb::object& key = node.keys[position];
    if (node.form == Form::Dataclass) return other.attr(key);
    if (checked(PySequence_Contains(other.ptr(), key.ptr())) == 0) {
      refuse(path, other, text("a dict with the key ", nb::repr(key).c_str()));
    }
    return other[key];
  }

  [[noreturn]] void refuse(const std::string& path, nb::handle other,
                           const std::string& expected) const {
    const bool has_size = form_of(other) != Form::Leaf && form_of(other) != Form::Dataclass;
    const std::string size = has_size ? text(" of ", nb::len(other)) : "";
    fail(operation_, what_, path.empty() ? "" : ", at " + path + ",", " must be ", expected,
         ", but it is of type ", class_name(other), size);
  }

  const Tree& tree_;
  std::string_view operation_;
  std::string_view what_;
  bool is_prefix_;
  std::size_t next_ = 0;
};

Tree::Tree(nb::handle root) { add(root, 0); }

Tree::Form Tree::form_of(nb::handle object) {
  if (PyList_Check(object.ptr())) return Form::List;
  if (PyTuple_Check(object.ptr())) return Form::Tuple;
  if (PyDict_Check(object.ptr())) return Form::Dict;
  const bool is_dataclass =
      array_in(object) == nullptr && nb::hasattr(object.type(), "__dataclass_fields__");
  return is_dataclass ? Form::Dataclass : Form::Leaf;
}

void Tree::add(nb::handle object, std::size_t parent) {
  const std::size_t node = nodes_.size();
  const std::size_t first_leaf = leaves_.size();
  nodes_.push_back(
      {form_of(object), nb::borrow(object), parent, node > 0 ? nodes_[parent].size++ : 0});
  if (nodes_[node].form != Form::Leaf) {
    add_children(node);
    const auto is_data = [](nb::handle leaf) {
      return array_in(leaf) != nullptr || nb::isinstance<ArrayType>(leaf);
    };
    if (nodes_[node].form != Form::Dataclass ||
        std::ranges::any_of(std::span(leaves_).subspan(first_leaf), is_data)) {
      return;
    }
    // A dataclass of mere settings is passed on as the object that it is.
    nodes_.resize(node + 1);
    nodes_[node].form = Form::Leaf;
    leaves_.resize(first_leaf);
    leaf_nodes_.resize(first_leaf);
  }
  leaves_.push_back(nb::borrow(object));
  leaf_nodes_.push_back(node);
}

void Tree::add_children(std::size_t node) {
  const RecursionGuard guard;
  const Form form = nodes_[node].form;
  const nb::object source = nodes_[node].source;
  if (form == Form::List || form == Form::Tuple) {
    for (const nb::handle child : nb::tuple(source)) add(child, node);
    return;
  }
  // On a subclass of dict this calls `items()`, which is how a module reports its use to a trace.
  const nb::object items =
      form == Form::Dict ? owned(PyMapping_Items(source.ptr())) : tree_helper("fields_of")(source);
  for (const nb::handle item : items) {
    nodes_[node].keys.emplace_back(item[0]);
    add(nb::object(item[1]), node);
  }
}

Arrays Tree::arrays() const {
  Arrays arrays;
  arrays.reserve(leaves_.size());
  for (const nb::object& leaf : leaves_) {
    if (const Array* array = array_in(leaf)) arrays.push_back(*array);
  }
  return arrays;
}

nb::object Tree::build(const Objects& leaves, Dicts dicts, Cursor& cursor) const {
  const Node& node = nodes_[cursor.node++];
  if (node.form == Form::Leaf) return leaves[cursor.leaf++];
  if (node.form == Form::Dict || node.form == Form::Dataclass) {
    nb::dict items;
    for (const nb::object& key : node.keys) items[key] = build(leaves, dicts, cursor);
    const bool is_plain =
        node.form == Form::Dict && (dicts == Dicts::Plain || PyDict_CheckExact(node.source.ptr()));
    return is_plain ? items : tree_helper("with_items")(node.source, items);
  }
  nb::list items;
  for (std::size_t child = 0; child < node.size; ++child)
    items.append(build(leaves, dicts, cursor));
  return node.form == Form::List ? items : make_tuple_of(node.source.type(), items);
}

nb::object Tree::with_leaves(const Objects& leaves, Dicts dicts) const {
  Cursor cursor;
  return build(leaves, dicts, cursor);
}

nb::object Tree::with_arrays(const Arrays& arrays, Dicts dicts) const {
  Objects leaves = leaves_;
  std::size_t next = 0;
  for (nb::object& leaf : leaves) {
    if (array_in(leaf) != nullptr) leaf = nb::cast(arrays.at(next++), nb::rv_policy::copy);
  }
  return with_leaves(leaves, dicts);
}

std::string Tree::step_to(const Node& parent, std::size_t position) {
  if (parent.keys.empty()) return text("[", position, "]");
  if (parent.form == Form::Dataclass) return text(".", nb::str(parent.keys[position]).c_str());
  return text("[", nb::repr(parent.keys[position]).c_str(), "]");
}

std::string Tree::path_of(std::size_t leaf) const {
  std::string path;
  for (std::size_t node = leaf_nodes_[leaf]; node > 0; node = nodes_[node].parent) {
    path.insert(0, step_to(nodes_[nodes_[node].parent], nodes_[node].position));
  }
  return path;
}

Objects Tree::counterparts(nb::handle other, std::string_view operation, std::string_view what,
                           bool is_prefix) const {
  Matcher matcher(*this, operation, what, is_prefix);
  matcher.follow(other, "");
  return std::move(matcher.found);
}

Arrays Tree::arrays_like(nb::handle other, std::string_view operation,
                         std::string_view what) const {
  const Objects others = counterparts(other, operation, what);
  Arrays arrays;
  for (std::size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
    if (array_in(leaves_[leaf]) == nullptr) continue;
    const Array* array = array_in(others[leaf]);
    if (array == nullptr) {
      fail(operation, what, " must hold arrays, but one is of type ", class_name(others[leaf]));
    }
    arrays.push_back(*array);
  }
  return arrays;
}

void Tree::require_arrays(std::string_view operation, std::string_view what) const {
  for (std::size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
    if (leaves_[leaf].is_none() || array_in(leaves_[leaf]) != nullptr ||
        nodes_[nodes_[leaf_nodes_[leaf]].parent].form == Form::Dataclass) {
      continue;
    }
    fail(operation, what, " must be an array, or lists, tuples and dicts of them, but it holds a ",
         "value of type ", class_name(leaves_[leaf]));
  }
}

RecursionGuard::RecursionGuard() {
  if (tree_depth == deepest_tree) {
    PyErr_Format(PyExc_RecursionError,
                 "[tree] a tree may be %d levels deep; does this one contain itself?",
                 deepest_tree);
    throw nb::python_error();
  }
  ++tree_depth;
}

RecursionGuard::~RecursionGuard() { --tree_depth; }

nb::object make_tuple_of(nb::handle type, const nb::list& items) {
  const nb::handle tuple(reinterpret_cast<PyObject*>(&PyTuple_Type));
  return type.is(tuple) ? nb::tuple(items) : tuple.attr("__new__")(type, items);
}

}  // namespace plait::python
