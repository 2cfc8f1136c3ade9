#include <nlohmann/json.hpp>

#include "graph/print/parts.h"
#include "graph/print/print.h"

namespace dodiff {
namespace {

using Json = nlohmann::ordered_json;

Json namesOf(const Graph& graph, const ValueIds& values) {
  Json names = Json::array();
  for (const ValueId value : values) names.push_back(graph.name(value));
  return names;
}

Json jsonOf(const View& view) {
  const Graph& graph = view.graph;
  Json nodes = Json::array();
  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    if (!view.shows(id)) continue;
    const Node& node = graph.node(id);
    Json entry = {
        {"op", node.op->name}, {"inputs", namesOf(graph, node.inputs)}, {"outputs", namesOf(graph, node.outputs)}};
    for (const ValueId output : node.outputs) entry["types"].push_back(toString(graph.type(output)));
    if (const std::string settings = printSettings(graph, node); !settings.empty()) entry["settings"] = settings;
    if (!node.origin.source.empty()) entry[node.origin.gradient ? "gradient_of" : "from"] = node.origin.source;
    if (const std::string note = view.note ? view.note(node) : ""; !note.empty()) entry["note"] = note;
    for (const Region& region : node.regions) entry["regions"].push_back(jsonOf({*region, view.note}));
    nodes.push_back(std::move(entry));
  }
  return {{"heading", view.heading}, {"nodes", std::move(nodes)}, {"outputs", namesOf(graph, graph.outputs())}};
}

}  // namespace

std::string printJson(std::span<const View> views) {
  Json stages = Json::array();
  for (const View& view : views) stages.push_back(jsonOf(view));
  return Json{{"stages", std::move(stages)}}.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace dodiff
