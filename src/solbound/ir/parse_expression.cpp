#include "solbound/ir/parse_expression.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "solbound/ir/syntax.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr int max_terms = 1000;

bool uses_axes(const Index& index) { return (index.variables() & ~bit(first_size_variable)) != 0; }

/// A name that sources use for a short expression.
struct Shorthand {
  std::string_view name;
  int arity;
  /// How often the expression holds each operand.
  int uses;
  Scalar (*expand)(const std::vector<Scalar>&);
};

constexpr std::array<Shorthand, 6> shorthands{{
    {"relu", 1, 1, [](const auto& x) { return call(Op::Max, x[0], 0); }},
    {"silu", 1, 2, [](const auto& x) { return x[0] * call(Op::Sigmoid, x[0]); }},
    {"square", 1, 2, [](const auto& x) { return x[0] * x[0]; }},
    {"fmin", 2, 1, [](const auto& x) { return call(Op::Min, x[0], x[1]); }},
    {"fmax", 2, 1, [](const auto& x) { return call(Op::Max, x[0], x[1]); }},
    {"fma", 3, 1, [](const auto& x) { return (x[0] * x[1]) + x[2]; }},
}};

template <class Number>
Number number(const Lexer& lexer, const Token& token, const char* expected) {
  Number value{};
  const auto [end, error] = std::from_chars(token.text.data(), token.text.data() + token.text.size(), value);
  if (error == std::errc::result_out_of_range) lexer.fail_at(token, "this number does not fit in 64 bits");
  if (end != token.text.data() + token.text.size())
    lexer.fail_at(token, text("'{:.40}' is not {}", token.text, expected));
  return value;
}

}  // namespace

void ExpressionParser::declare(const Token& name, Meaning meaning) {
  if (syntax::is_reserved(name.text)) lexer_.fail_at(name, text("'{}' is a reserved word", name.text));
  if (!names_.emplace(name.text, std::move(meaning)).second) {
    lexer_.fail_at(name, text("'{}' is already declared", name.text));
  }
}

const ExpressionParser::Meaning& ExpressionParser::lookup(const Token& name) const {
  if (const auto found = names_.find(name.text); found != names_.end()) return found->second;
  std::vector<std::string> known;
  known.reserve(names_.size());
  for (const auto& entry : names_) known.push_back(entry.first);
  lexer_.fail_at(name, text("'{:.40}' is not declared{}", name.text, suggestion(name.text, known)));
}

// Bounds the depth of recursion here and in everything that walks the expression later.
void ExpressionParser::count_step() {
  if (++steps_ > max_terms) lexer_.fail_at(lexer_.peek(), text("an expression has at most {} terms", max_terms));
}

Index ExpressionParser::index() {
  steps_ = 0;
  return index_sum();
}

Index ExpressionParser::index_sum() {
  Index sum = index_product();
  while (lexer_.at("+") || lexer_.at("-")) {
    const Int sign = lexer_.next().text == "+" ? 1 : -1;
    sum = sum + index_product() * sign;
  }
  return sum;
}

Index ExpressionParser::index_product() {
  Index left = index_factor();
  while (lexer_.at("*") || lexer_.at("/") || lexer_.at("//") || lexer_.at("%")) {
    const Token symbol = lexer_.next();
    const Index right = index_factor();
    if (uses_axes(right) && (symbol.text != "*" || uses_axes(left))) {
      lexer_.fail_at(symbol, "an index must be affine: multiply and divide only by numbers and named sizes");
    }
    const Atom::Kind division = symbol.text == "%" ? Atom::Kind::Remainder : Atom::Kind::Quotient;
    try {
      left = combine(symbol.text == "*" ? Atom::Kind::Product : division, left, right);
    } catch (const InputError& error) {
      lexer_.fail_at(symbol, error.what());
    }
  }
  return left;
}

Index ExpressionParser::index_factor() {
  count_step();
  if (lexer_.accept("-")) return -index_factor();
  if (lexer_.accept("(")) {
    Index inner = index_sum();
    lexer_.expect(")");
    return inner;
  }
  if (lexer_.peek().kind == Token::Kind::Number) return number<Int>(lexer_, lexer_.next(), "a whole number");
  const Token name = lexer_.word("an index");
  const auto* index = std::get_if<Index>(&lookup(name));
  if (index == nullptr) lexer_.fail_at(name, text("'{}' is a tensor; only axes and sizes can stand here", name.text));
  return *index;
}

Indices ExpressionParser::conditions() {
  const auto at_comparison = [&] {
    return lexer_.at("<") || lexer_.at("<=") || lexer_.at(">") || lexer_.at(">=") || lexer_.at("==");
  };
  Indices guards;
  do {
    Index left = index();
    if (!at_comparison()) lexer_.fail_expected("one of < <= == >= >");
    while (at_comparison()) {
      if (length(guards) > max_terms / 10) lexer_.fail_at(lexer_.peek(), "a statement has at most 100 guards");
      const std::string_view symbol = lexer_.next().text;
      const Index right = index();
      const Int margin = symbol.size() == 1 ? 1 : 0;
      if (symbol[0] != '>') guards.push_back(right - left - margin);
      if (symbol[0] != '<') guards.push_back(left - right - margin);
      left = right;
    }
  } while (lexer_.accept("and") || lexer_.accept(","));
  return guards;
}

Scalar ExpressionParser::scalar() {
  steps_ = 0;
  return scalar_above(0);
}

Scalar ExpressionParser::scalar_above(int precedence) {
  Scalar left = scalar_factor();
  while (true) {
    const auto* infix = std::ranges::find(syntax::infixes, lexer_.peek().text, &syntax::Infix::symbol);
    if (infix == syntax::infixes.end() || infix->precedence <= precedence) return left;
    lexer_.next();
    const Scalar right = scalar_above(infix->precedence);
    left = infix->swapped ? call(infix->op, right, left) : call(infix->op, left, right);
  }
}

Scalar ExpressionParser::scalar_factor() {
  count_step();
  if (lexer_.accept("-")) return -scalar_factor();
  if (lexer_.accept("inf")) return infinity;
  if (lexer_.accept("nan")) return std::nan("");
  if (lexer_.accept("(")) {
    Scalar inner = scalar_above(0);
    lexer_.expect(")");
    return inner;
  }
  if (lexer_.peek().kind == Token::Kind::Number) return number<double>(lexer_, lexer_.next(), "a number");
  const Token name = lexer_.word("a value");
  if (lexer_.accept("(")) return function(name);
  const Meaning& meaning = lookup(name);
  if (const auto* index = std::get_if<Index>(&meaning)) return Scalar(*index);
  return element(std::get<TensorId>(meaning));
}

Scalar ExpressionParser::function(const Token& name) {
  if (name.text == "index") {
    Scalar value(index_sum());
    lexer_.expect(")");
    return value;
  }
  const std::optional<Op> op = find_op(name.text);
  const auto* shorthand = std::ranges::find(shorthands, name.text, &Shorthand::name);
  if (!op && shorthand == shorthands.end())
    lexer_.fail_at(name, text("there is no function '{:.40}'{}", name.text, suggestion(name.text, op_names())));
  const int steps_before = steps_;
  std::vector<Scalar> operands{scalar_above(0)};
  while (lexer_.accept(",")) operands.push_back(scalar_above(0));
  lexer_.expect(")");
  if (const int arity = op ? info(*op).arity : shorthand->arity; length(operands) != arity)
    lexer_.fail_at(name, text("{} takes {} operands, not {}", name.text, arity, operands.size()));
  if (op) return {*op, std::move(operands)};
  // The limit is on what is written out, which nested shorthands double.
  steps_ += (shorthand->uses - 1) * (steps_ - steps_before);
  count_step();
  return shorthand->expand(operands);
}

TensorId ExpressionParser::tensor() {
  steps_ = 0;
  const Token name = lexer_.word("a tensor");
  const auto* id = std::get_if<TensorId>(&lookup(name));
  if (id == nullptr) lexer_.fail_at(name, text("'{}' is not a tensor", name.text));
  return *id;
}

bool ExpressionParser::subscript_reads_tensor() const {
  Lexer ahead = lexer_;
  for (int depth = 0; ahead.peek().kind != Token::Kind::End && !ahead.at("]") && (depth > 0 || !ahead.at(","));) {
    depth += int{ahead.at("(")} - int{ahead.at(")")};
    const auto found = names_.find(ahead.next().text);
    if (found != names_.end() && std::holds_alternative<TensorId>(found->second)) return true;
  }
  return false;
}

Scalar ExpressionParser::element(TensorId tensor) {
  const Token start = lexer_.peek();
  std::vector<Scalar> subscripts;
  if (lexer_.accept("[") && !lexer_.accept("]")) {
    do {
      subscripts.push_back(subscript_reads_tensor() ? scalar_above(0) : Scalar(index_sum()));
    } while (lexer_.accept(","));
    lexer_.expect("]");
  }
  if (const std::size_t rank = program_.type(tensor).extents.size(); subscripts.size() != rank) {
    lexer_.fail_at(start, text("'{}' has {} axes, but {} subscripts are given", program_.tensors[tensor].name, rank,
                               subscripts.size()));
  }
  return Scalar::load(tensor, std::move(subscripts));
}

}  // namespace solbound
