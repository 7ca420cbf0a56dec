#include "common/formats/yaml/yaml_tree.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <sstream>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <utf8_validity.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "common/base/status.h"
#include "common/spec/field_checks.h"

namespace muster {
namespace {

using Kind = YamlNode::Kind;

constexpr int kMaxDepth = 32;
// A node costs one plus the bytes of its text. Only aliases can reach this.
constexpr int64_t kMaxCost = 4 * kMaxYamlBytes;

constexpr std::string_view kByteOrderMark = "\uFEFF";
constexpr auto kCurlyQuotes = std::to_array<std::string_view>({"“", "”", "„", "‘", "’", "‚", "«"});
constexpr auto kOddSpaces =
    std::to_array<std::string_view>({"\u00A0", "\u200B", "\u202F", "\u3000", kByteOrderMark});
constexpr auto kCoreTags =
    std::to_array<std::string_view>({"", "?", "!", "str", "int", "float", "bool", "seq", "map"});

constexpr std::string_view kTabProblem = "is indented with a tab; indent with spaces";
constexpr std::string_view kCurlyProblem = "has a curly quote; use a straight one (\")";
constexpr std::string_view kSpaceProblem =
    "has a non-breaking or invisible space; type a plain space in its place";

bool IsIndentedWithTab(std::string_view line) {
  const size_t start = line.find_first_not_of(" \t");
  return start != std::string_view::npos && line[start] != '#' && line.find('\t') < start;
}

// What word processors, web pages and other languages leave in a line; empty if there is nothing.
std::string_view ForeignSyntaxIn(std::string_view line) {
  const auto in_line = [&](std::string_view part) { return absl::StrContains(line, part); };
  if (std::ranges::any_of(kCurlyQuotes, in_line)) return kCurlyProblem;
  if (std::ranges::any_of(kOddSpaces, in_line)) return kSpaceProblem;
  if (line.starts_with("```")) return "is a Markdown fence; remove it";
  if (line.starts_with("//") || in_line(" //") || in_line("\t//") || in_line("/* ")) {
    return "has a // or /* comment; start a comment with #";
  }
  return "";
}

// yaml-cpp's errors describe its grammar. This names the likely slip.
std::string ExplainSyntaxError(std::string_view error, std::string_view line) {
  const auto in_error = [&](std::string_view part) { return absl::StrContains(error, part); };
  if (in_error("EOF")) return "the text ends inside quotes; a quote above is not closed";
  if (in_error("escape") || in_error("hex number")) {
    return absl::StrCat(error, "; inside double quotes, write a backslash as \\\\");
  }
  if (in_error("anchor") || in_error("alias")) {
    return absl::StrCat(error, "; put quotes around a value that starts with * or &");
  }
  if (in_error("flow")) {
    return absl::StrCat(error, "; look for a missing comma, quote or bracket here or above");
  }
  if (IsIndentedWithTab(line)) return std::string(kTabProblem);
  return absl::StrCat(error, " at ", Quoted(absl::StripAsciiWhitespace(line)),
                      "; check the indentation, and put quotes around a value with punctuation");
}

// Stops the parser by throwing, which is the only way that it offers. Build catches everything.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, LineNumbers numbers)
      : text_(text), lines_(absl::StrSplit(text, '\n')), numbers_(numbers) {}

  absl::StatusOr<YamlNode> Build() {
    MUSTER_RETURN_IF_ERROR(CheckCharacters());
    try {
      std::istringstream stream((std::string(text_)));
      YAML::Parser parser(stream);
      while (parser.HandleNextDocument(*this)) {
      }
      return root_;
    } catch (const Refusal& refusal) {
      return refusal.status;
    } catch (const YAML::Exception& error) {
      return SyntaxError(RowOf(error.mark), error.msg);
    } catch (const std::exception& error) {
      return Invalid(error.what());
    }
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // The parser takes whatever follows a document for another, and may do so without advancing.
    const bool stuck = mark.pos == document_start_;
    if (stuck ||
        (document_start_ >= 0 && !From(mark).starts_with("---") && root_.kind != Kind::kBlank)) {
      throw Refusal(SyntaxError(RowOf(mark), "unexpected text"));
    }
    document_start_ = mark.pos;
  }

  void OnDocumentEnd() override { anchors_.clear(); }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    // The mark of a value that was left out is that of whatever comes next.
    const std::string_view rest = From(mark);
    const std::string_view word = rest.substr(0, rest.find_first_of(" \t\n,]}"));
    const bool written = word == "~" || absl::EqualsIgnoreCase(word, "null");
    if (written) Begin(mark);
    Add({.node = NewNode(written ? Kind::kNull : Kind::kBlank, mark)}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Begin(mark);
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) Refuse(mark, "an alias refers to the value that holds it");
    Spend(mark, found->second.cost);
    CheckDepth(mark, found->second.height);
    Add(found->second, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Begin(mark, tag);
    if (tag == "?") CheckUnquoted(mark, value);
    if (value.empty() && (From(mark).starts_with('|') || From(mark).starts_with('>'))) {
      Refuse(mark, "a lone | or > starts a block of text in YAML; put quotes around it");
    }
    Subtree scalar = {.node = NewNode(Kind::kScalar, mark), .cost = 1 + std::ssize(value)};
    scalar.node->text = value;
    const std::string_view before = text_.substr(0, text_.size() - From(mark).size());
    scalar.node->follows_digit_and_comma = before.size() >= 2 && before.back() == ',' &&
                                           absl::ascii_isdigit(before[before.size() - 2]);
    Spend(mark, scalar.cost);
    Add(scalar, anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    Open(Kind::kList, mark, tag, anchor, style);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    Open(Kind::kMap, mark, tag, anchor, style);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  struct Refusal : std::exception {
    explicit Refusal(absl::Status status) : status(std::move(status)) {}
    absl::Status status;
  };

  // The cost and height are those with all aliases expanded.
  struct Subtree {
    std::shared_ptr<YamlNode> node;
    int64_t cost = 1;
    int height = 0;
  };

  struct OpenCollection {
    Subtree tree;
    YAML::anchor_t anchor;
    bool in_brackets;
  };

  int RowOf(const YAML::Mark& mark) const {
    return std::clamp(mark.line, 0, static_cast<int>(lines_.size()) - 1);
  }

  int LineOf(int row) const { return numbers_ == LineNumbers::kCounted ? row + 1 : 0; }

  std::string_view From(const YAML::Mark& mark) const {
    return text_.substr(std::min(static_cast<size_t>(mark.pos), text_.size()));
  }

  absl::Status Problem(int row, std::string_view problem) const {
    return AtLine(LineOf(row), Invalid(problem));
  }

  absl::Status SyntaxError(int row, std::string_view error) const {
    // The parser often stumbles one line after the cause.
    for (const int suspect : {std::max(row - 1, 0), row}) {
      const std::string_view line = lines_[suspect];
      const std::string_view problem = ForeignSyntaxIn(line.substr(0, line.find('#')));
      if (!problem.empty()) return Problem(suspect, problem);
    }
    return Problem(row, ExplainSyntaxError(error, lines_[row]));
  }

  [[noreturn]] void Refuse(const YAML::Mark& mark, std::string_view problem) const {
    throw Refusal(Problem(RowOf(mark), problem));
  }

  absl::Status CheckCharacters() const {
    for (int row = 0; std::cmp_less(row, lines_.size()); ++row) {
      const bool has_control = std::ranges::any_of(
          lines_[row], [](char letter) { return absl::ascii_iscntrl(letter) && letter != '\t'; });
      if (has_control || !utf8_range::IsStructurallyValid(lines_[row])) {
        return Problem(row, "is not plain UTF-8 text; save it as UTF-8");
      }
    }
    return absl::OkStatus();
  }

  // To YAML these are letters, which would become part of a name or a path.
  void CheckUnquoted(const YAML::Mark& mark, std::string_view value) const {
    for (const std::string_view quote : kCurlyQuotes) {
      if (value.starts_with(quote)) Refuse(mark, kCurlyProblem);
    }
    for (const std::string_view space : kOddSpaces) {
      if (value.starts_with(space) || value.ends_with(space) ||
          absl::StrContains(value, absl::StrCat(":", space))) {
        Refuse(mark, kSpaceProblem);
      }
    }
  }

  void CheckDepth(const YAML::Mark& mark, int height) const {
    if (std::ssize(open_) + height > kMaxDepth) {
      Refuse(mark, absl::StrCat("is nested more than ", kMaxDepth, " deep"));
    }
  }

  void Spend(const YAML::Mark& mark, int64_t cost) {
    cost_ += cost;
    if (cost_ > kMaxCost) Refuse(mark, absl::StrCat("aliases expand to over ", kMaxCost, " bytes"));
  }

  // The checks for the start of any node that is written out.
  void Begin(const YAML::Mark& mark, std::string_view tag = "") const {
    if (root_.kind != Kind::kBlank) Refuse(mark, "is in a second document; a file holds one job");
    if (!InBrackets() && IsIndentedWithTab(lines_[RowOf(mark)]) && !open_.empty()) {
      Refuse(mark, kTabProblem);
    }
    if (std::ranges::count(kCoreTags, absl::StripPrefix(tag, "tag:yaml.org,2002:")) == 0) {
      Refuse(mark, absl::StrCat("the tag ", Quoted(tag),
                                " is not supported; put quotes around a value that starts with !"));
    }
  }

  bool InBrackets() const { return !open_.empty() && open_.back().in_brackets; }

  std::shared_ptr<YamlNode> NewNode(Kind kind, const YAML::Mark& mark) const {
    return std::make_shared<YamlNode>(YamlNode{.kind = kind, .line = LineOf(RowOf(mark))});
  }

  void Open(Kind kind, const YAML::Mark& mark, std::string_view tag, YAML::anchor_t anchor,
            YAML::EmitterStyle::value style) {
    Begin(mark, tag);
    CheckDepth(mark, 1);
    open_.push_back({.tree = {.node = NewNode(kind, mark), .height = 1},
                     .anchor = anchor,
                     .in_brackets = InBrackets() || style == YAML::EmitterStyle::Flow});
  }

  void Close() {
    const OpenCollection closed = std::move(open_.back());
    open_.pop_back();
    Add(closed.tree, closed.anchor);
  }

  void Add(const Subtree& tree, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = tree;
    if (open_.empty()) {
      if (tree.node->kind != Kind::kBlank) root_ = *tree.node;
      return;
    }
    Subtree& parent = open_.back().tree;
    parent.node->children.push_back(tree.node);
    parent.cost += tree.cost;
    parent.height = std::max(parent.height, tree.height + 1);
  }

  std::string_view text_;
  std::vector<std::string_view> lines_;
  LineNumbers numbers_;
  YamlNode root_;
  std::vector<OpenCollection> open_;
  std::map<YAML::anchor_t, Subtree> anchors_;
  int64_t cost_ = 0;
  int document_start_ = -1;
};

}  // namespace

absl::StatusOr<YamlNode> ParseYaml(std::string_view text, LineNumbers numbers) {
  if (std::ssize(text) > kMaxYamlBytes) {
    return Invalid("has ", text.size(), " bytes; the limit is ", kMaxYamlBytes);
  }
  // Without this, the parser's marks would not index the text.
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  // yaml-cpp misses an unclosed quote if the text ends in white space.
  const std::string plain =
      absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  return TreeBuilder(plain, numbers).Build();
}

absl::Status AtLine(int line, const absl::Status& status) {
  return line == 0 ? status : At(absl::StrCat("line ", line), status);
}

}  // namespace muster
