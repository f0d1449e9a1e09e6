#include "solbound/report/json.h"

#include <nlohmann/json.hpp>

namespace solbound {
namespace {

class JsonWriter final : public Fields {
 public:
  using Json = nlohmann::ordered_json;

  std::string text() const { return root_.dump(-1, ' ', false, Json::error_handler_t::replace); }

 private:
  bool wants_types() const override { return false; }
  void begin_field(std::string_view key, std::string_view /*meaning*/, bool /*is_required*/) override { key_ = key; }
  void open(Nesting nesting) override {
    open_.push_back(&(next() = nesting == Nesting::List ? Json::array() : Json::object()));
    // An ordered object copies all that it holds when it grows.
    if (nesting == Nesting::Record) open_.back()->get_ref<Json::object_t&>().reserve(open_.size() == 1 ? 64 : 12);
  }
  void close() override { open_.pop_back(); }
  void leaf(const Leaf& value) override {
    std::visit([&](auto own) { next() = own; }, value.value);
  }

  Json& next() {
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  Json root_;
  std::vector<Json*> open_;
  std::string key_;
};

}  // namespace

std::string write_json(const std::function<void(Fields&)>& visit) {
  JsonWriter writer;
  visit(writer);
  return writer.text();
}

}  // namespace solbound
