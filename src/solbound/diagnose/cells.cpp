#include "solbound/diagnose/cells.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::array<std::string_view, 14> summary_labels{"total", "sum", "mean",   "average", "avg", "median", "min",
                                                          "max",   "std", "stddev", "count",   "p50", "p95",    "p99"};
constexpr std::array<std::string_view, 6> failed_values{"nan", "inf", "infinity", "null", "none", "n per a"};

bool is_number_cell(const std::string& cell) { return written_number(cell).has_value(); }

/// Each row has its line as one cell.
std::vector<CellRow> content_lines(std::string_view content) {
  std::vector<CellRow> lines;
  for (int number = 1; !content.empty(); ++number) {
    const std::size_t end = std::min(content.find('\n'), content.size());
    std::string line(content.substr(0, end));
    content.remove_prefix(std::min(end + 1, content.size()));
    for (const auto& [fancy, plain] : {std::pair<std::string_view, char>{"\u00a0", ' '},
                                       {"\u202f", ' '},
                                       {"\r", ' '},
                                       {"\u00b5", 'u'},
                                       {"\u03bc", 'u'},
                                       {"\u2019", '\''}}) {
      while (line.find(fancy) != std::string::npos) line.replace(line.find(fancy), fancy.size(), 1, plain);
    }
    if (line.find_first_not_of("0123456789.,eE+- []") == std::string::npos) line = std::string(trimmed(line, " []"));
    const std::string_view bare = trimmed(line, " \t,;|\"");
    if (!bare.empty() && !bare.starts_with("sep=")) lines.push_back({number, {line}});
  }
  return lines;
}

Cells cells_between(std::string_view line, char separator) {
  Cells cells(1);
  bool is_quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (letter == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += letter;
    }
  }
  for (std::string& cell : cells) cell = std::string(trimmed(cell, separator == ' ' ? " \t'," : " \t'"));
  while (cells.size() > 1 && cells.back().empty()) cells.pop_back();
  if (separator != ' ') return cells;
  Cells words;
  for (const std::string& word : cells) {
    if (!words.empty() && seconds_in(trimmed(word, "()[]"))) {
      words.back() += " " + word;
    } else if (!word.empty()) {
      words.push_back(word);
    }
  }
  return words;
}

/// `line` is a row of numbers, and `above` the last line without any.
char separator_of(const std::string& line, const std::string& above) {
  for (const char separator : {'\t', ';', '|'}) {
    if (cells_between(line, separator).size() > 1 || trimmed(line, " ").ends_with(separator)) return separator;
  }
  const Cells words = cells_between(line, ' ');
  const bool has_commas = cells_between(line, ',').size() > 1;
  const bool is_named_by_commas = cells_between(above, ',').size() > 1;
  if (has_commas && is_named_by_commas) return ',';
  if (words.size() > 1 && std::ranges::all_of(words, is_number_cell)) return ' ';
  // "3,21" is one number under a single heading, or with a unit after it.
  const std::optional<WrittenNumber> whole = written_number(trimmed(line, " \""));
  if (whole && (!has_commas || (!above.empty() || whole->unit_seconds))) return '\n';
  return has_commas || trimmed(line).ends_with(',') ? ',' : ' ';
}

bool is_summary_row(const Cells& cells) {
  const Cells words = cells.empty() ? Cells() : heading_words(cells[0]);
  return words.size() == 1 && std::ranges::find(summary_labels, words[0]) != summary_labels.end();
}

bool is_comment_line(const CellRow& line) { return trimmed(line.cells[0]).starts_with('#'); }

/// The cells by every separator at once.
Cells loose_cells(const CellRow& line) {
  std::string spaced = line.cells[0];
  std::ranges::replace_if(
      spaced, [](char letter) { return letter == '\t' || letter == ';' || letter == '|' || letter == ','; }, ' ');
  std::erase(spaced, '"');
  return cells_between(spaced, ' ');
}

bool is_all_numbers(const CellRow& line) { return std::ranges::all_of(loose_cells(line), is_number_cell); }

bool holds_numbers(const CellRow& line) {
  const Cells words = loose_cells(line);
  return !is_comment_line(line) && std::ranges::any_of(words, is_number_cell) && !is_summary_row(words);
}

/// Whether `cells` are a row like `pattern`, even a damaged one, and so no title or header.
bool is_like(const Cells& cells, const Cells& pattern) {
  const auto starts_with_digit = [](const std::string& cell) { return cell.find_first_of(decimal_digits) == 0; };
  bool has_text_for_number = false;
  for (std::size_t k = 0; k < std::min(cells.size(), pattern.size()); ++k) {
    const bool lines_up = cells.size() > 1 && cells.size() + 1 >= pattern.size() && cells.size() <= pattern.size();
    if (lines_up && starts_with_digit(cells[k]) && starts_with_digit(pattern[k])) return true;
    if (std::ranges::find(failed_values, joined(heading_words(cells[k]), " ")) != failed_values.end()) return true;
    has_text_for_number |= is_number_cell(pattern[k]) && !cells[k].empty() && !is_number_cell(cells[k]);
  }
  return !has_text_for_number && std::ranges::any_of(cells, is_number_cell);
}

/// Whether the lines start "0,", "1,", "2," or the like, with `separator` for the comma.
bool are_numbered(const std::vector<const CellRow*>& lines, char separator) {
  const auto number = [&](const CellRow* line) {
    const std::string written(trimmed(line->cells[0]));
    Int value = 0;
    return *std::from_chars(written.data(), written.data() + written.size(), value).ptr == separator ? value : -2;
  };
  const auto skips = [&](const CellRow* one, const CellRow* next) { return number(next) - 1 != number(one); };
  return lines.size() > 1 && number(lines[0]) < 2 && std::ranges::adjacent_find(lines, skips) == lines.end();
}

/// The separator of the middle line, unless the other lines rule it out.
char common_separator(const std::vector<const CellRow*>& lines, const std::string& above) {
  const std::string& middle = lines[lines.size() / 2]->cells[0];
  char separator = separator_of(middle, above);
  // "1 250 ms" is one time, unless the 1 counts the rows.
  const bool is_one_time = written_number(trimmed(middle)).value_or(WrittenNumber{}).unit_seconds.has_value();
  if (separator == ' ' && is_one_time && !are_numbered(lines, ' ')) return '\n';
  // The last line of a wrapped list may have one value.
  if (separator == '\n' && !is_one_time && is_all_numbers(*lines[0]))
    separator = separator_of(lines[0]->cells[0], above);
  if (separator != '\n') return separator;
  if (lines.size() == 1 && std::ranges::count(middle, ',') > 1) return ',';
  if (!are_numbered(lines, ',')) return '\n';
  if (lines.size() < 3 || !above.empty())
    fail(
        "the comma in '{}' could be decimal or follow a row number; write decimal points, or a heading for each column",
        trimmed(middle));
  return ',';
}

}  // namespace

bool groups_thousands(std::string_view digits, char mark) {
  const std::size_t first = digits.find(mark);
  const std::size_t end = std::min(digits.find(mark == ',' ? '.' : ','), digits.size());
  if (first == 0 || first > 3 || first > end || digits[0] == '0' || (end - first) % 4 != 0) return false;
  for (std::size_t at = first; at < end; ++at) {
    if ((digits[at] == mark) != ((at - first) % 4 == 0) || digits[at] == 'e' || digits[at] == 'E') return false;
  }
  return true;
}

std::optional<WrittenNumber> written_number(std::string_view cell) {
  const auto is_digit = [&](std::size_t at) {
    return at < cell.size() && decimal_digits.find(cell[at]) != std::string_view::npos;
  };
  WrittenNumber number;
  std::size_t at = 0;
  for (; at < cell.size(); ++at) {
    const char letter = cell[at];
    const bool follows_digit = at > 0 && is_digit(at - 1);
    const bool is_sign = (letter == '-' || letter == '+') && (at == 0 || cell[at - 1] == 'e' || cell[at - 1] == 'E');
    if ((letter == ' ' || letter == '\'') && follows_digit && is_digit(at + 1) && is_digit(at + 2) &&
        is_digit(at + 3) && !is_digit(at + 4))
      continue;
    const bool is_exponent = (letter == 'e' || letter == 'E') && follows_digit;
    const bool is_mark =
        (letter == '.' && (follows_digit || is_digit(at + 1))) || (letter == ',' && follows_digit && is_digit(at + 1));
    if (!is_digit(at) && !is_exponent && !is_mark && !is_sign) break;
    if (letter != '+') number.digits += letter;
  }
  const std::string_view unit = trimmed(cell.substr(at));
  number.unit_seconds = seconds_in(unit);
  const std::size_t mark = number.digits.find_first_of(".,");
  if (mark != number.digits.find_last_of(".,") && !groups_thousands(number.digits, number.digits[mark]))
    return std::nullopt;
  const bool has_digits = number.digits.find_first_of(decimal_digits) != std::string::npos;
  return has_digits && (unit.empty() || number.unit_seconds) ? std::optional(number) : std::nullopt;
}

std::vector<std::string> heading_words(std::string_view heading) {
  Cells words(1);
  unsigned char last = 0;
  for (const unsigned char letter : heading) {
    const bool is_in_word = std::isalnum(letter) != 0;
    if (!is_in_word || (std::isupper(letter) != 0 && std::islower(last) != 0)) words.emplace_back();
    if (letter == '/') words.insert(words.end(), {"per", ""});
    if (is_in_word) words.back() += static_cast<char>(std::tolower(letter));
    last = letter;
  }
  std::erase(words, "");
  return words;
}

CellTable split_cells(std::string_view content) {
  const std::vector<CellRow> lines = content_lines(content);
  std::vector<const CellRow*> numeric;
  for (const CellRow& line : lines) {
    if (holds_numbers(line)) numeric.push_back(&line);
  }
  if (numeric.empty()) fail("it has no times; write one on each line, like \"3.2 ms\"");
  // Titles and footers may hold numbers too, but hardly the line in the middle.
  const CellRow* const typical = numeric[numeric.size() / 2];
  std::string above;
  for (const CellRow* line = lines.data(); line != typical; ++line) {
    if (!holds_numbers(*line) && !is_comment_line(*line)) above = line->cells[0];
  }
  CellTable table;
  table.separator = common_separator(numeric, above);
  const Cells pattern = cells_between(typical->cells[0], table.separator);
  for (const CellRow& line : lines) {
    Cells cells = cells_between(trimmed(line.cells[0], " #"), table.separator);
    // NumPy writes its header as a comment.
    if (table.rows.empty() && (is_comment_line(line) || !(is_all_numbers(line) || is_like(cells, pattern)))) {
      if (table.separator == ' ' && pattern.size() > 1 && line.cells[0].find(',') != std::string::npos)
        cells = cells_between(line.cells[0], ',');
      if (!is_comment_line(line) || above.empty()) table.header = std::move(cells);
    } else if (!is_comment_line(line) && cells != table.header && !is_summary_row(cells_between(line.cells[0], ' ')) &&
               !is_summary_row(cells)) {
      table.rows.push_back({line.line, std::move(cells)});
    }
  }
  if (table.rows.empty()) fail("line {} is not a row of times: '{}'", typical->line, typical->cells[0].substr(0, 80));
  return table;
}

}  // namespace solbound
