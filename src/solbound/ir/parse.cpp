#include "solbound/ir/parse.h"

#include "solbound/ir/builder.h"
#include "solbound/ir/parse_expression.h"
#include "solbound/ir/syntax.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr std::size_t max_text_bytes = std::size_t{256} << 20;
constexpr int max_loop_depth = 4;

class Parser {
 public:
  explicit Parser(const SourceText& source) : lexer_(source), expressions_(lexer_, builder_.program()) {}

  Program parse() {
    if (lexer_.accept("version")) version();
    while (lexer_.peek().kind != Token::Kind::End) {
      if (!declaration()) item();
    }
    return builder_.finish();
  }

 private:
  void version() {
    const Token token = lexer_.next();
    if (token.text == std::to_string(loop_format_version)) return;
    lexer_.fail_at(token,
                   text("this solbound reads Loop IR version {}; upgrade it to read this file", loop_format_version));
  }

  bool declaration() {
    check_interrupt();
    if (const auto role = syntax::find<Role>(syntax::roles, lexer_.peek().text)) {
      lexer_.next();
      tensors(*role);
    } else if (lexer_.accept("size")) {
      sizes();
    } else if (lexer_.accept("update")) {
      const Token name = lexer_.word("a name for the new version");
      lexer_.expect("of");
      expressions_.declare(name, builder_.add_update(expressions_.tensor(), std::string(name.text)));
    } else if (lexer_.at("return")) {
      result();
    } else {
      return false;
    }
    return true;
  }

  void sizes() {
    do {
      const Token name = lexer_.word("the name of a size");
      lexer_.expect("=");
      expressions_.declare(name, builder_.add_size(std::string(name.text), expressions_.index()));
    } while (lexer_.accept(","));
  }

  DType dtype() {
    const Token token = lexer_.word("an element type");
    const std::optional<DType> found = find_dtype(token.text);
    if (!found)
      lexer_.fail_at(token, text("'{:.40}' is not an element type; they are {}", token.text, joined(dtype_names())));
    return *found;
  }

  TypePtr type() {
    TensorType parsed{dtype(), {}, std::nullopt};
    if (lexer_.accept("[") && !lexer_.accept("]")) {
      do {
        if (length(parsed.extents) == max_rank)
          lexer_.fail_at(lexer_.peek(), text("a tensor has at most {} axes", max_rank));
        parsed.extents.push_back(expressions_.index());
      } while (lexer_.accept(","));
      lexer_.expect("]");
    }
    if (lexer_.accept("scales")) {
      const DType scale = dtype();
      lexer_.expect("per");
      parsed.scales = Scales{scale, expressions_.index()};
      if (lexer_.accept("zeros")) parsed.scales->zeros = dtype();
    }
    parsed.is_sparse = lexer_.accept("sparse");
    if (lexer_.accept("activations")) parsed.activations = dtype();
    return std::make_shared<const TensorType>(std::move(parsed));
  }

  void tensors(Role role) {
    std::vector<Token> names{lexer_.word("the name of a tensor")};
    while (lexer_.accept(",")) names.push_back(lexer_.word("the name of a tensor"));
    lexer_.expect(":");
    const TypePtr shared = type();
    for (const Token& name : names)
      expressions_.declare(name, builder_.add_tensor({shared, role, none, std::string(name.text)}));
  }

  void result() {
    const int offset = lexer_.next().offset;
    if (!lexer_.accept("for")) {
      Result all = whole(builder_.program(), expressions_.tensor());
      all.offset = offset;
      builder_.add_result(std::move(all));
      return;
    }
    const Axes axes = axis_list();
    lexer_.expect(":");
    const Token start = lexer_.peek();
    const Scalar view = expressions_.element(expressions_.tensor());
    if (!view.is_direct() || !axes.guards().empty() ||
        std::ranges::any_of(axes.list(), [](const Axis& axis) { return axis.kind != AxisKind::Parallel; })) {
      lexer_.fail_at(start, "a result is a plain view: no guards, reductions or indirect subscripts");
    }
    Indices extents;
    for (const Axis& axis : axes.list()) extents.push_back(axis.extent);
    builder_.add_result({view.slot(), extents, view.direct_subscripts(), offset});
    forget(axes);
  }

  void item() {
    check_interrupt();
    if (lexer_.accept(";")) return;
    if (lexer_.at("for")) {
      statement();
    } else if (lexer_.at("call")) {
      builtin();
    } else if (lexer_.at("loop")) {
      loop();
    } else if (const auto kind = syntax::find<KernelKind>(syntax::kernel_kinds, lexer_.peek().text);
               kind && !builder_.in_kernel()) {
      kernel(*kind);
    } else {
      lexer_.fail_expected(builder_.in_kernel() ? "'for', 'call', 'loop' or '}'"
                                                : "a declaration, 'kernel', 'loop' or 'for'");
    }
  }

  void block() {
    lexer_.expect("{");
    const Token first = lexer_.peek();
    const std::size_t before = builder_.program().statements.size();
    while (!lexer_.accept("}")) item();
    if (builder_.program().statements.size() == before) lexer_.fail_at(first, "this block has no statement");
  }

  void kernel(KernelKind kind) {
    if (kind != KernelKind::Plain) lexer_.next();
    lexer_.expect("kernel");
    const bool is_quoted = lexer_.peek().kind == Token::Kind::String;
    const std::string name = is_quoted ? lexer_.string("a name") : std::string(lexer_.word("the kernel's name").text);
    Site site;
    if (lexer_.accept("in")) site.module = lexer_.string("a module path in quotes");
    if (lexer_.accept("at")) site.source = lexer_.string("a source line in quotes");
    if (lexer_.accept("during")) {
      const Token word = lexer_.word("a phase");
      const auto phase = syntax::find<TrainingPhase>(syntax::phases, word.text);
      if (!phase) lexer_.fail_at(word, "a phase is forward, backward or optimizer");
      site.phase = *phase;
    }
    builder_.begin_kernel(name, kind, std::make_shared<const Site>(std::move(site)));
    block();
    builder_.end_kernel();
  }

  void loop() {
    const Token keyword = lexer_.next();
    if (length(builder_.axes().list()) == max_loop_depth)
      lexer_.fail_at(keyword, text("loops nest at most {} deep", max_loop_depth));
    const Token name = lexer_.word("the loop's index");
    lexer_.expect("<");
    expressions_.declare(name, builder_.begin_loop(expressions_.index(), std::string(name.text)));
    block();
    builder_.end_loop();
    expressions_.forget(name.text);
  }

  Axes axis_list() {
    Axes axes = builder_.axes();
    const VariableMask allowed = (bit(length(axes.list())) - 1) | bit(first_size_variable);
    for (bool more = !lexer_.at(":") && !lexer_.at("where"); more; more = lexer_.accept(",")) {
      const auto marked = syntax::find<AxisKind>(syntax::axis_kinds, lexer_.peek().text);
      const AxisKind kind = marked.value_or(AxisKind::Parallel);
      if (marked && kind != AxisKind::Sequential) lexer_.next();
      const Token name = lexer_.word("an axis");
      if (length(axes.list()) == max_axes) lexer_.fail_at(name, text("a statement has at most {} axes", max_axes));
      lexer_.expect("<");
      const Token start = lexer_.peek();
      const Index extent = expressions_.index();
      if ((extent.variables() & ~allowed) != 0) {
        lexer_.fail_at(start, "an extent may depend only on sizes and loop indices; limit the axis with 'where'");
      }
      expressions_.declare(name, axes.add(kind, extent, std::string(name.text)));
    }
    if (lexer_.accept("where")) {
      for (const Index& guard : expressions_.conditions()) axes.where(guard);
    }
    return axes;
  }

  void forget(const Axes& axes) {
    for (const Axis& axis : axes.list()) {
      if (axis.kind != AxisKind::Sequential) expressions_.forget(axis.name);
    }
  }

  void statement() {
    const int offset = lexer_.next().offset;
    const Axes axes = axis_list();
    lexer_.expect(":");
    const Scalar target = expressions_.element(expressions_.tensor());
    const auto combine = syntax::find<Combine>(syntax::combines, lexer_.peek().text);
    if (!combine) lexer_.fail_expected("one of = += *= max= min=");
    lexer_.next();
    builder_.add(axes, target, *combine, expressions_.scalar(), offset);
    forget(axes);
  }

  std::vector<TensorId> tensor_list() {
    std::vector<TensorId> list;
    lexer_.expect("(");
    if (lexer_.accept(")")) return list;
    do {
      list.push_back(expressions_.tensor());
    } while (lexer_.accept(","));
    lexer_.expect(")");
    return list;
  }

  void builtin() {
    const int offset = lexer_.next().offset;
    const Token name = lexer_.word("a built-in");
    const std::optional<Builtin> found = find_builtin(name.text);
    if (!found)
      lexer_.fail_at(name, text("'{:.40}' is not a built-in; they are {}", name.text, joined(builtin_names())));
    const std::string label = lexer_.peek().kind == Token::Kind::String ? lexer_.string("a label") : "";
    const std::vector<TensorId> inputs = tensor_list();
    lexer_.expect("->");
    const std::vector<TensorId> outputs = tensor_list();
    builder_.add(Call{*found, length(outputs), label}, join(outputs, inputs), offset);
  }

  Lexer lexer_;
  ProgramBuilder builder_;
  ExpressionParser expressions_;
};

}  // namespace

Program parse_program(std::string text, std::string file) {
  if (text.size() > max_text_bytes) fail("{} is larger than the limit of {} MiB", file, max_text_bytes >> 20);
  auto source = std::make_shared<const SourceText>(SourceText{std::move(file), std::move(text)});
  Program program = Parser(*source).parse();
  program.source = std::move(source);
  return program;
}

}  // namespace solbound
