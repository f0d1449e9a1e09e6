#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "solbound/support/quantity.h"

namespace solbound {

/// Of every result's JSON.
inline constexpr Int result_format_version = 1;

/// Values whose keys are data, in order.
template <class Value>
using ByName = std::vector<std::pair<std::string, Value>>;

using Words = std::span<const std::string_view>;

/// Text that is one of some words: by itself, in a list or an optional, or as the keys of a `ByName`.
template <class Text>
struct OneOf {
  Text value;
  Words words;
};

template <class Enum>
OneOf<std::string_view> word(Enum value, Words words) {
  return {words[static_cast<std::size_t>(value)], words};
}

/// Visits the fields of a result. Each result has one `describe(Fields&, const Result&)`, which names each field with
/// its value and its meaning; the JSON and the schema both come from it. For a schema it is called on a default value,
/// so it may not assume that lists have items or that optionals are set.
class Fields {
 public:
  Fields() = default;
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;
  virtual ~Fields() = default;

  template <class Value>
  void operator()(std::string_view key, const Value& value, std::string_view meaning) {
    begin_field(key, meaning, true);
    visit(value);
  }

  /// A field that results stored by an earlier release lack.
  template <class Value>
  void added(std::string_view key, const Value& value, std::string_view meaning) {
    begin_field(key, meaning, false);
    visit(value);
  }

  /// A field whose numbers may be below zero.
  template <class Value>
  void with_sign(std::string_view key, const Value& value, std::string_view meaning) {
    is_signed_ = true;
    (*this)(key, value, meaning);
    is_signed_ = false;
  }
  /// A field that is left out, where others would be null.
  template <class Value>
  void if_set(std::string_view key, const std::optional<Value>& value, std::string_view meaning) {
    if (value || wants_types()) added(key, value ? *value : Value{}, meaning);
  }

  void version() { (*this)("schema", Version{}, "The version of this format"); }

  /// A record whose fields `body` describes.
  void record(std::string_view key, std::string_view meaning, const std::function<void()>& body) {
    begin_field(key, meaning, true);
    visit_record(body);
  }

  /// The same for each item of a list.
  template <class Item, class Body>
  void list(std::string_view key, const std::vector<Item>& items, std::string_view meaning, const Body& body) {
    begin_field(key, meaning, true);
    visit_list(items, [&](const Item& item) { visit_record([&] { body(item); }); });
  }

  /// The same for a record that may be null.
  template <class Item, class Body>
  void record(std::string_view key, const std::optional<Item>& item, std::string_view meaning, const Body& body) {
    begin_field(key, meaning, true);
    visit_optional(item, [&](const Item& own) { visit_record([&] { body(own); }); });
  }

  /// Names the record that is being described, so that a schema defines it once.
  virtual void share(std::string_view /*name*/) {}

  template <class Value>
  void visit(const Value& value) {
    visit_record([&] { describe(*this, value); });
  }
  template <class Item>
  void visit(const std::vector<Item>& items) {
    visit_list(items, [&](const Item& item) { visit(item); });
  }
  template <class Item>
  void visit(const std::optional<Item>& item) {
    visit_optional(item, [&](const Item& own) { visit(own); });
  }
  template <class Item>
  void visit(const ByName<Item>& items) {
    open(Nesting::Map);
    if (wants_types()) visit(Item{});
    for (std::size_t k = 0; k < items.size() && !wants_types(); ++k) (*this)(items[k].first, items[k].second, "");
    close();
  }
  template <class... Forms>
  void visit(const std::variant<Forms...>& value) {
    if (!wants_types()) return std::visit([&](const auto& form) { visit(form); }, value);
    open(Nesting::Either);
    (visit(Forms{}), ...);
    close();
  }
  template <class Text>
  void visit(const OneOf<Text>& text) {
    words_ = text.words;
    visit(text.value);
    words_ = {};
  }
  void visit(std::nullptr_t) { leaf({nullptr}); }
  void visit(bool value) { leaf({value}); }
  void visit(int value) { leaf({Int{value}}); }
  void visit(Int value) { leaf({value}); }
  void visit(double value) { leaf({value}); }
  void visit(std::string_view value) { leaf({value}); }
  void visit(const std::string& value) { visit(std::string_view(value)); }
  void visit(Seconds value) { leaf({value.count(), "seconds"}); }
  void visit(Bytes value) { leaf({value.value, "bytes"}); }
  void visit(Macs value) {
    fits_int(value.value) ? leaf({narrow(value.value), "multiply-accumulates"})
                          : leaf({value.real(), "multiply-accumulates"});
  }
  void visit(VectorOps value) { leaf({value.value, "operations"}); }

 protected:
  enum class Nesting : std::uint8_t { Record, List, Map, Either };
  struct Leaf {
    std::variant<std::nullptr_t, bool, Int, double, std::string_view> value;
    std::string_view unit;
    bool is_constant = false;
  };

  /// Whether lists and optionals are to show the type of their items, in place of the items.
  virtual bool wants_types() const = 0;
  virtual void begin_field(std::string_view key, std::string_view meaning, bool is_required) = 0;
  virtual void open(Nesting nesting) = 0;
  virtual void close() = 0;
  virtual void leaf(const Leaf& value) = 0;

  // Limits on the value that is being visited.
  Words allowed_words() const { return words_; }
  bool is_signed() const { return is_signed_; }

 private:
  struct Version {};
  void visit(Version /*version*/) { leaf({.value = result_format_version, .is_constant = true}); }

  void visit_record(const std::function<void()>& body) {
    open(Nesting::Record);
    body();
    close();
  }
  template <class Item, class Visit>
  void visit_list(const std::vector<Item>& items, const Visit& visit_item) {
    open(Nesting::List);
    if (wants_types()) visit_item(Item{});
    for (std::size_t k = 0; k < items.size() && !wants_types(); ++k) visit_item(items[k]);
    close();
  }
  template <class Item, class Visit>
  void visit_optional(const std::optional<Item>& item, const Visit& visit_item) {
    if (!wants_types()) return item ? visit_item(*item) : visit(nullptr);
    open(Nesting::Either);
    visit_item(Item{});
    visit(nullptr);
    close();
  }

  Words words_;
  bool is_signed_ = false;
};

/// The value, or null.
template <class Value>
std::optional<Value> only_if(bool holds, Value value) {
  return holds ? std::optional<Value>(std::move(value)) : std::nullopt;
}
inline std::optional<std::string> unless_empty(const std::string& text) { return only_if(!text.empty(), text); }
inline std::optional<double> quotient(double top, double bottom) {
  return bottom > 0 ? std::optional(top / bottom) : std::nullopt;
}

}  // namespace solbound
