#include "solbound/report/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace solbound {
namespace {

/// Writes as it goes: a tree of values takes several times the memory of its text.
class JsonWriter final : public Fields {
 public:
  std::string take_text() { return std::move(text_); }

 private:
  bool wants_types() const override { return false; }
  void begin_field(std::string_view key, std::string_view /*meaning*/, bool /*is_required*/) override {
    separate();
    write(key);
    text_ += ':';
  }
  void open(Nesting nesting) override {
    separate();
    text_ += nesting == Nesting::List ? '[' : '{';
    closers_ += nesting == Nesting::List ? ']' : '}';
  }
  void close() override {
    text_ += closers_.back();
    closers_.pop_back();
  }
  void leaf(const Leaf& value) override {
    separate();
    std::visit([&](auto own) { write(own); }, value.value);
  }

  /// No value ends in one of these.
  void separate() {
    if (!text_.empty() && text_.back() != '[' && text_.back() != '{' && text_.back() != ':') text_ += ',';
  }

  void write(std::string_view words) {
    const auto is_plain = [](char each) { return each >= ' ' && each <= '~' && each != '"' && each != '\\'; };
    if (std::ranges::all_of(words, is_plain)) {
      text_.append(1, '"').append(words).append(1, '"');
    } else {
      text_ += nlohmann::json(words).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    }
  }
  void write(Int number) { text_ += std::to_string(number); }
  template <class Value>
  void write(Value value) {
    text_ += nlohmann::json(value).dump();
  }

  std::string text_;
  /// Of the lists and records that are open.
  std::string closers_;
};

}  // namespace

std::string write_json(const std::function<void(Fields&)>& visit) {
  JsonWriter writer;
  visit(writer);
  return writer.take_text();
}

}  // namespace solbound
