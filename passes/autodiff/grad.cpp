#include <dodiff/grad.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/support/fail.h"
#include "graph/transaction.h"
#include "ops/control_flow/body.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/forward.h"

namespace dodiff {
namespace {

/// Broadcasts each direction, a tangent or a cotangent, to the shape of its value.
Variables broadcastDirections(const Variables& directions, const Variables& values) {
  if (directions.size() != values.size()) {
    fail("{} values need as many directions, but there are {}", values.size(), directions.size());
  }
  Variables results;
  for (const SDVariable& direction : directions) {
    const SDVariable& value = values[results.size()];
    const auto place = [&] {
      return fmt::format("{} is no direction for {:?}, which is {}", typeOf(direction), value.name(), typeOf(value));
    };
    results.push_back(withContext(place, [&] {
      if (direction.dataType() != value.dataType()) fail("the element types differ");
      return reshape(broadcastTo(direction, shape(value)), shape(value));
    }));
  }
  return results;
}

}  // namespace

SDVariable grad(const SDVariable& loss, const SDVariable& x) { return gradients(loss, {x})[0]; }

Variables gradients(const SDVariable& loss, const VariableList& variables) {
  Graph& graph = Graph::of(loss);
  return graph.handles(differentiate(graph, graph.idOf(loss), graph.resolve(variables)));
}

Variables vjp(const Variables& ys, const Variables& xs, const Variables& vs) {
  if (xs.empty()) return {};
  Transaction transaction(Graph::of(xs[0]));
  return transaction.commit(pullBack(ys, broadcastDirections(vs, ys), xs));
}

SDVariable vjp(const SDVariable& y, const SDVariable& x, const SDVariable& v) {
  return vjp(Variables{y}, Variables{x}, Variables{v})[0];
}

Variables jvp(const Variables& ys, const Variables& xs, const Variables& vs) {
  if (ys.empty()) return {};
  Transaction transaction(Graph::of(ys[0]));
  return transaction.commit(pushForward(ys, xs, broadcastDirections(vs, xs)).values);
}

SDVariable jvp(const SDVariable& y, const SDVariable& x, const SDVariable& v) {
  return jvp(Variables{y}, Variables{x}, Variables{v})[0];
}

SDVariable hvp(const SDVariable& loss, const SDVariable& x, const SDVariable& v) {
  Transaction transaction(Graph::of(loss));
  return transaction.commit({vjp(grad(loss, x), x, v)})[0];
}

SDVariable stopGradient(const SDVariable& x) { return applyOp(kStopGradient, {x}); }

SDVariable customGradient(const SDVariable& value, const Variables& inputs, const GradientRule& rule) {
  Graph& graph = Graph::of(value);
  Transaction transaction(graph);
  const Closure closure = withContext([] { return "customGradient"; },
                                      [&] {
                                        return trace(graph, {typeOf(value), typeOf(value)},
                                                     [&](const Variables& given) { return rule(given[0], given[1]); });
                                      });
  return transaction.commit(applyAll(kCustomGradient, joined(Variables{value}, inputs, closure.captures),
                                     {{"inputs", std::ssize(inputs)}}, {closure.region}))[0];
}

}  // namespace dodiff
