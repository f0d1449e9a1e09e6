#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace solbound {

/// A number as it is written, with its marks for decimals and thousands, and its unit of time.
struct WrittenNumber {
  std::string digits;
  std::optional<double> unit_seconds;
};

std::optional<WrittenNumber> written_number(std::string_view cell);

/// Whether `mark` could stand between thousands, as in "12,345".
bool groups_thousands(std::string_view digits, char mark);

struct CellRow {
  int line;
  std::vector<std::string> cells;
};

struct CellTable {
  /// A space stands for any run of spaces, and a line end for a single column.
  char separator = '\n';
  /// Empty if there is none.
  std::vector<std::string> header;
  std::vector<CellRow> rows;
};

/// Finds the separator and the header of a table of numbers. Titles, comments and rows of totals are left out.
CellTable split_cells(std::string_view content);

/// In small letters. "Latency (ms)", "latency_ms" and "latencyMs" all give "latency", "ms"; a slash gives "per".
std::vector<std::string> heading_words(std::string_view heading);

}  // namespace solbound
