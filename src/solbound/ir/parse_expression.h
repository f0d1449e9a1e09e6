#pragma once

#include <map>
#include <string>
#include <variant>

#include "solbound/ir/lexer.h"

namespace solbound {

/// The expressions of Loop IR text, and the names that they may use.
class ExpressionParser {
 public:
  ExpressionParser(Lexer& lexer, const Program& program) : lexer_(lexer), program_(program) {}

  using Meaning = std::variant<Index, TensorId>;
  void declare(const Token& name, Meaning meaning);
  void forget(std::string_view name) { names_.erase(std::string(name)); }

  Index index();
  /// Comparisons of indices, joined by `and` or commas, as guards.
  Indices conditions();
  Scalar scalar();
  TensorId tensor();
  /// The subscripts that follow a tensor's name.
  Scalar element(TensorId tensor);

 private:
  const Meaning& lookup(const Token& name) const;
  void count_step();
  Index index_sum();
  Index index_product();
  Index index_factor();
  Scalar scalar_above(int precedence);
  Scalar scalar_factor();
  Scalar function(const Token& name);
  bool subscript_reads_tensor() const;

  Lexer& lexer_;
  const Program& program_;
  std::map<std::string, Meaning, std::less<>> names_;
  int steps_ = 0;
};

}  // namespace solbound
