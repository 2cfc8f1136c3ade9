#include "tests/ops/formats/samediff/frame_files.h"

#include <array>
#include <bit>
#include <iterator>
#include <sstream>
#include <vector>

#include "proto/samediff_graph_generated.h"

namespace dodiff::test {
namespace {

using namespace nd4j;
using Lines = std::vector<std::string>;
using Texts = std::vector<flatbuffers::Offset<flatbuffers::String>>;

/// Writes a line such as "f y = add a b:1 ^c": the type (bool, int or float), the name, and then the op, or a number
/// for a constant. A word such as "@w" names the frame of an enter. Each op but "switch" has one result.
class LineWriter {
 public:
  explicit LineWriter(const Lines& lines) {
    for (const std::string& line : lines) ids_.emplace(wordsOf(line)[1], static_cast<int>(ids_.size()) + 1);
    const std::vector<int64_t> shape = {-1, 2};
    variables_.push_back(
        flat::CreateVariableDirect(builder_, idOf("x"), "x", kFloat, &shape, 0, flat::Kind_Placeholder));
    for (const std::string& line : lines) add(wordsOf(line));
    builder_.Finish(flat::CreateGraphDirect(builder_, &variables_, &nodes_));
  }

  std::string bytes() const { return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()}; }

 private:
  static constexpr int8_t kFloat = 5;

  static Lines wordsOf(const std::string& line) {
    std::istringstream stream(line);
    return {std::istream_iterator<std::string>(stream), {}};
  }

  flatbuffers::Offset<flat::ValueId> idOf(const std::string& name) {
    return flat::CreateValueId(builder_, ids_.at(name.substr(0, name.find(':'))), name.ends_with(":1") ? 1 : 0);
  }

  void add(const Lines& words) {
    const int8_t type = std::map<std::string, int8_t>{{"b", 1}, {"f", kFloat}, {"i", 9}}.at(words[0]);
    const std::string& name = words[1];
    const std::string& op = words[3];
    std::vector<flatbuffers::Offset<flat::ValueId>> inputs;
    std::vector<flatbuffers::Offset<flat::Property>> properties;
    Texts awaited;
    for (const std::string& word : Lines(words.begin() + 4, words.end())) {
      if (word.starts_with('^')) {
        awaited.push_back(builder_.CreateString(word.substr(1)));
      } else if (word.starts_with('@')) {
        const Texts frame = {builder_.CreateString(word.substr(1))};
        properties.push_back(
            flat::CreatePropertyDirect(builder_, "frameName", nullptr, nullptr, nullptr, nullptr, &frame));
      } else {
        inputs.push_back(idOf(word));
      }
    }
    if (op.find_first_of("-0123456789") == 0) {
      variables_.push_back(flat::CreateVariableDirect(builder_, idOf(name), name.c_str(), type, nullptr,
                                                      scalar(std::stoi(op), type), flat::Kind_Constant, &awaited));
      return;
    }
    for (const std::string& result : op == "switch" ? Lines{name, name + ":1"} : Lines{name}) {
      variables_.push_back(flat::CreateVariableDirect(builder_, idOf(result), result.c_str(), type, nullptr, 0,
                                                      flat::Kind_Result, &awaited));
    }
    nodes_.push_back(flat::CreateNodeDirect(builder_, ids_.at(name), name.c_str(), 0, &properties, &inputs, nullptr,
                                            nullptr, nullptr, nullptr, op.c_str()));
  }

  flatbuffers::Offset<flat::Array> scalar(int32_t value, int8_t type) {
    const std::vector<int64_t> layout = {0, 0, 1, 'c'};
    const auto bytes = type == kFloat ? std::bit_cast<std::array<uint8_t, 4>>(static_cast<float>(value))
                                      : std::bit_cast<std::array<uint8_t, 4>>(value);
    const std::vector<uint8_t> elements(bytes.begin(), bytes.end());
    return flat::CreateArrayDirect(builder_, &layout, &elements, type);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::map<std::string, int> ids_ = {{"x", 1}};
  std::vector<flatbuffers::Offset<flat::Variable>> variables_;
  std::vector<flatbuffers::Offset<flat::Node>> nodes_;
};

/// With `holds` for whether the sum of x is positive.
Lines afterTest(Lines lines) {
  lines.insert(lines.begin(), {"f zero = 0", "f total = reduce_sum x", "b holds = greater total zero"});
  return lines;
}

/// Its constants get no enter, and the counter is the one that whileLoop leaves behind.
const Lines kOwnLoop = {"i zero = 0",
                        "i one = 1",
                        "i two = 2",
                        "i ei = enter zero @w",
                        "f ey = enter x @w",
                        "i mi = merge ei ni",
                        "f my = merge ey ny",
                        "i counter = merge zero counter",
                        "b goes = less mi two",
                        "i si = switch mi goes",
                        "i i = exit si",
                        "f sy = switch my goes",
                        "f y = exit sy",
                        "f ex = enter x @w",
                        "f product = multiply sy:1 ex",
                        "i sum = add si:1 one",
                        "i ni = next_iteration sum",
                        "f ny = next_iteration product"};

/// Squares each row, through two arrays.
const Lines kImportedMap = {"i zero = 0",
                            "i all = -1",
                            "b rows = tensorarrayv3",
                            "b squares = tensorarrayv3",
                            "f filled = tensorarrayscatterv3 rows all x x",
                            "i count = tensorarraysizev3 rows filled",
                            "i ei = enter zero @w",
                            "f ef = enter x @w",
                            "i en = enter count @w",
                            "b er = enter rows @w",
                            "f efilled = enter filled @w",
                            "b es = enter squares @w",
                            "i mi = merge ei ni",
                            "f mf = merge ef nf",
                            "b below = less mi en",
                            "b goes = loop_cond below",
                            "i si = switch mi goes",
                            "f sf = switch mf goes",
                            "i pivot = identity si:1",
                            "i one = 1 ^pivot",
                            "i sum = add pivot one",
                            "f row = tensorarrayreadv3 er pivot efilled",
                            "f square = multiply row row",
                            "f written = tensorarraywritev3 es pivot square sf:1",
                            "i ni = next_iteration sum",
                            "f nf = next_iteration written",
                            "f last = exit sf",
                            "f y = tensorarraygatherv3 squares all last"};

/// The rows of x in the opposite order. The first flow is any value, and a read takes none.
const Lines kOwnArray = {"i zero = 0",
                         "i one = 1",
                         "i all = -1",
                         "b rows = create_list",
                         "f filled = scatter_list rows all x x",
                         "f first = read_list rows zero",
                         "f second = read_list rows one",
                         "b swapped = create_list",
                         "f w0 = write_list swapped one first x",
                         "f w1 = write_list swapped zero second w0",
                         "i count = size_list swapped w1",
                         "f y = gather_list swapped all w1"};

/// Splits x into one piece, and joins that.
Lines splitAndJoined(const std::string& split, const std::string& concat) {
  return {"i two = 2", "i lengths = stack two", "b list = create_list", "f flow = " + split + " list x lengths x",
          "f y = " + concat + " list"};
}

}  // namespace

std::map<std::string, std::string> sameDiffFrameFiles() {
  const std::map<std::string, Lines> graphs = {
      {"ifCond", afterTest({"f s = switch x holds", "f square = multiply s:1 s:1", "f negated = neg s",
                            "f y = merge square negated"})},
      {"ifCond with a constant", afterTest({"f s = switch total holds", "f seven = 7", "f y = merge seven s"})},
      {"constants with control inputs", afterTest({"b s = switch holds holds", "b t = identity s:1", "b f = identity s",
                                                   "f seven = 7 ^t", "f eight = 8 ^f", "f y = merge seven eight"})},
      {"constants without control inputs",
       afterTest({"b s = switch holds holds", "b c/switch_t = identity s:1", "b c/switch_f = identity s", "f seven = 7",
                  "f eight = 8", "f c/Merge = merge eight seven", "f y = identity c/Merge"})},
      {"an awaited assertion", afterTest({"b check = Assert holds", "f y = neg x ^check"})},
      {"whileLoop", kOwnLoop},
      {"an imported map_fn", kImportedMap},
      {"tensorArray", kOwnArray},
      {"split_list", splitAndJoined("split_list", "stack_list")},
      {"tensorarraysplitv3", splitAndJoined("tensorarraysplitv3", "tensorarrayconcatv3")},
      {"both sides at once", afterTest({"f s = switch x holds", "f y = add s s:1"})},
      {"an unordered write",
       {"i zero = 0", "b list = create_list", "f w0 = write_list list zero x x", "f w1 = write_list list zero x x",
        "f y = read_list list zero"}},
  };
  std::map<std::string, std::string> files;
  for (const auto& [label, lines] : graphs) files[label] = LineWriter(lines).bytes();
  return files;
}

}  // namespace dodiff::test
