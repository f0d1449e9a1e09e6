#include "solbound/diagnose/samples.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "solbound/diagnose/cells.h"
#include "solbound/support/numbers.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

struct SampleCell {
  int line;
  std::string written;
  std::optional<WrittenNumber> number;
};

struct SampleColumn {
  std::string heading;
  std::vector<SampleCell> cells;
};

bool heading_has(const SampleColumn& column, std::initializer_list<std::string_view> wanted) {
  const std::vector<std::string> words = heading_words(column.heading);
  return std::ranges::find_first_of(words, wanted) != words.end();
}

std::optional<double> heading_unit(const std::string& heading) {
  const std::vector<std::string> words = heading_words(heading);
  for (std::size_t k = words.size(); k-- > 0;) {
    if (seconds_in(words[k]) && (k == 0 || words[k - 1] != "per")) return seconds_in(words[k]);
  }
  return std::nullopt;
}

/// Empty unless all are plain numbers.
std::vector<double> plain_values(const SampleColumn& column) {
  std::vector<double> values;
  for (const SampleCell& cell : column.cells) {
    const std::optional<double> value = whole_text_as<double>(cell.written);
    if (!value) return {};
    values.push_back(*value);
  }
  return values;
}

/// Whether it counts the rows, or holds a clock's readings since 1970.
bool is_position(const SampleColumn& column) {
  if (heading_has(column, {"timestamp", "ts", "date", "start", "end"})) return true;
  const std::vector<double> values = plain_values(column);
  if (heading_unit(column.heading) || values.size() < 2) return false;
  return (values[0] > 1e9 && std::ranges::is_sorted(values)) ||
         std::ranges::adjacent_find(values, [](double one, double next) { return next != one + 1; }) == values.end();
}

std::vector<SampleColumn> sample_columns(const CellTable& table) {
  std::vector<SampleColumn> columns;
  std::size_t narrowest = table.rows[0].cells.size();
  for (const auto& [line, cells] : table.rows) {
    columns.resize(std::max(columns.size(), cells.size()));
    narrowest = std::min(narrowest, cells.size());
    for (std::size_t k = 0; k < cells.size(); ++k) {
      if (!cells[k].empty()) columns[k].cells.push_back({line, cells[k], written_number(cells[k])});
    }
  }
  // R gives its row numbers no heading. Other headings that do not line up with the columns name none of them.
  const std::size_t first = table.header.size() + 1 == columns.size() && is_position(columns[0]) ? 1 : 0;
  const std::size_t named = first + table.header.size();
  if (named < std::max<std::size_t>(narrowest, 2) || (table.separator == ' ' && named != columns.size()))
    return columns;
  columns.resize(std::max(columns.size(), named));
  for (std::size_t k = first; k < named; ++k) columns[k].heading = table.header[k - first];
  return columns;
}

SampleColumn all_cells(const std::vector<SampleColumn>& columns, const CellTable& table) {
  SampleColumn all{joined(table.header, " "), {}};
  for (const SampleColumn& column : columns) {
    const bool is_label = &column == columns.data() && column.cells.size() == 1 && !column.cells[0].number;
    if (is_label) all.heading += " " + column.cells[0].written;
    if (!is_label) all.cells.insert(all.cells.end(), column.cells.begin(), column.cells.end());
  }
  return all;
}

std::string column_choices(const std::vector<SampleColumn>& columns) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const SampleColumn& each : columns)
    names.push_back(each.heading.empty() ? std::to_string(names.size() + 1) : text("'{}'", each.heading));
  return joined(names);
}

SampleColumn named_column(const std::vector<SampleColumn>& columns, const std::string& name) {
  for (const SampleColumn& column : columns) {
    if (!column.heading.empty() && (column.heading == name || heading_words(column.heading) == heading_words(name)))
      return column;
  }
  for (std::size_t k = 0; k < columns.size(); ++k) {
    if (name == std::to_string(k + 1)) return columns[k];
  }
  fail("it has no column '{}'; --column takes one of {}", name, column_choices(columns));
}

SampleColumn likely_column(const std::vector<SampleColumn>& columns, const CellTable& table) {
  std::vector<SampleColumn> left = columns;
  // Each test is applied only if some column passes it.
  const auto keep = [&](const auto& test) {
    if (std::ranges::any_of(left, test)) std::erase_if(left, [&](const SampleColumn& each) { return !test(each); });
  };
  keep([](const SampleColumn& each) {
    return std::ranges::any_of(each.cells, [](const SampleCell& cell) { return cell.number.has_value(); });
  });
  keep([](const SampleColumn& each) { return !is_position(each); });
  keep([](const SampleColumn& each) { return heading_has(each, {"latency", "latencies", "duration"}); });
  keep([](const SampleColumn& each) {
    // A "time" that only rises may be a clock.
    const std::vector<double> values = plain_values(each);
    if (values.size() > 4 && std::ranges::adjacent_find(values, std::greater_equal{}) == values.end()) return false;
    return heading_unit(each.heading) || heading_has(each, {"elapsed", "time"}) ||
           (!each.cells.empty() && each.cells[0].number.value_or(WrittenNumber{}).unit_seconds);
  });
  if (left.size() == 1) return left[0];
  const bool may_be_decimal = table.separator == ',' && table.header.empty() && columns.size() == 2;
  fail("several columns could hold the times; give --column with one of {}, or `all` if every value is a time{}",
       column_choices(columns), may_be_decimal ? ". If the commas are decimal, add a heading such as latency_ms" : "");
}

char decimal_mark(const SampleColumn& column, char separator) {
  const SampleCell* doubtful = nullptr;
  for (const SampleCell& cell : column.cells) {
    const std::string digits = cell.number.value_or(WrittenNumber{}).digits;
    const std::size_t last = digits.find_last_of(".,");
    if (last == std::string::npos) continue;
    if (!groups_thousands(digits, digits[last])) return digits[last];
    if (digits.find(digits[last]) != last) return digits[last] == '.' ? ',' : '.';
    if (digits[last] == ',' && doubtful == nullptr) doubtful = &cell;
  }
  if (doubtful == nullptr) return '.';
  // Spreadsheets write semicolons just where the comma is decimal.
  if (separator == ';') return ',';
  fail("line {}: the comma in '{}' could mean decimals or thousands; write decimal points and no other marks",
       doubtful->line, doubtful->written);
}

double sample_seconds(const SampleCell& cell, char decimal, std::optional<double> unit) {
  if (!cell.number) fail("line {}: '{}' is not a time like \"3.2 ms\"", cell.line, cell.written.substr(0, 80));
  std::string digits = cell.number->digits;
  const char thousands = decimal == '.' ? ',' : '.';
  if (digits.find(thousands) != std::string::npos && !groups_thousands(digits, thousands))
    fail("line {}: '{}' has another decimal mark than the other values", cell.line, cell.written);
  std::erase(digits, thousands);
  std::ranges::replace(digits, ',', '.');
  if (cell.number->unit_seconds) unit = cell.number->unit_seconds;
  if (!unit) {
    fail("line {}: '{}' has no unit; give --unit ns, us, ms or s, or add a heading such as latency_ms", cell.line,
         cell.written);
  }
  const double seconds = whole_text_as<double>(digits).value_or(0) * *unit;
  if (!(seconds > 0) || !std::isfinite(seconds))
    fail("line {}: '{}' is not a finite time greater than zero", cell.line, cell.written);
  return seconds;
}

}  // namespace

std::vector<double> read_samples(std::string_view content, const SampleOptions& options) {
  const std::optional<double> given = seconds_in(options.unit);
  if (!options.unit.empty() && !given) fail("--unit takes ns, us, ms or s, not '{}'", options.unit);
  const CellTable table = split_cells(content);
  std::vector<SampleColumn> columns = sample_columns(table);
  if (columns.size() == 1) columns[0].heading = joined(table.header, " ");
  SampleColumn column;
  if (options.column == "all" ||
      (options.column.empty() && (columns.size() == 1 || (table.rows.size() == 1 && table.header.size() < 2)))) {
    if (options.column.empty() && table.separator == ',' && columns.size() == 2 &&
        written_number(joined(table.rows[0].cells, ",")) && table.rows[0].cells[0].find('.') == std::string::npos)
      fail("'{}' could be one time or two; write a decimal point, or a time on each line",
           joined(table.rows[0].cells, ","));
    column = all_cells(columns, table);
  } else {
    column = options.column.empty() ? likely_column(columns, table) : named_column(columns, options.column);
  }
  const std::optional<double> named = heading_unit(column.heading);
  if (named && given && named != given) fail("--unit {} contradicts the heading '{}'", options.unit, column.heading);
  const char decimal = decimal_mark(column, table.separator);
  std::vector<double> samples;
  samples.reserve(column.cells.size());
  for (const SampleCell& cell : column.cells) samples.push_back(sample_seconds(cell, decimal, named ? named : given));
  if (samples.empty()) fail("the column '{}' is empty", column.heading);
  return samples;
}

}  // namespace solbound
