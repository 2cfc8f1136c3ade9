#include <cmath>
#include <thread>

#include "tests/runtime/c_api/support.h"

using namespace dodiff;
using namespace dodiff::test;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

namespace {

/// y = w x² with w = (2, 3), and its squared error.
struct Parabolas : CHandles {
  static SameDiff graph() {
    SameDiff sd;
    const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 2});
    const SDVariable y = (sd.var("w", Tensor::from<float>({2}, {2, 3})) * square(x)).rename("y");
    sum(square(y - sd.placeHolder("target", DType::f32, {"batch", 2}))).rename("loss");
    sd.setOutputs({y});
    return sd;
  }

  Names namesOf(int32_t role) const {
    const char* const* names = nullptr;
    size_t count = 0;
    succeed(dodiff_model_names(model, role, &names, &count));
    return {names, names + count};
  }

  Floats compute(const char* name) {
    dodiff_named_tensor output{name};
    const auto* executable = make<dodiff_executable>(dodiff_executable_create, model, &name, 1);
    succeed(dodiff_executable_run(executable, data.data(), data.size(), &output, 1, nullptr));
    return valuesOf(keep(output.tensor));
  }

  void differentiate(int32_t kind, const char* y, const char* by, const char* name) const {
    succeed(dodiff_model_differentiate(model, kind, y, &by, &name, 1));
  }

  void trainWith(const char* updater) const {
    const std::array names = {"updater", "updater.learningRate"};
    const std::array values = {updater, "0.03125"};
    succeed(dodiff_model_set_loss(model, "loss"));
    succeed(dodiff_model_configure_training(model, names.data(), values.data(), 2));
  }

  dodiff_model* model = load(graph());
  Floats x = {1, 2};
  Floats target = {1, 4};
  std::array<dodiff_named_tensor, 2> data = {{{"x", wrap(x, {1, 2})}, {"target", wrap(target, {1, 2})}}};
};

/// Appends each input to a cache, and sums that.
struct RunningSum : CHandles {
  RunningSum() {
    SameDiff sd;
    const SDVariable past = sd.placeHolder("past.0", DType::f32, {"length"});
    const SDVariable present = concat({past, sd.placeHolder("x", DType::f32, {"steps"})}, 0).rename("present.0");
    sd.setOutputs({sum(present).rename("total"), present});
    const char* const output = "present.*";
    const char* const input = "past.*";
    session = make<dodiff_session>(dodiff_session_create, compile(load(sd)), &output, &input, 1);
  }

  Floats step(dodiff_session* series, float value, const char* result = "total") {
    const dodiff_named_tensor input{"x", wrap({&value, 1}, {1})};
    dodiff_named_tensor output{result};
    succeed(dodiff_session_run(series, &input, 1, &output, 1, nullptr));
    return valuesOf(keep(output.tensor));
  }

  dodiff_session* session;
};

}  // namespace

TEST_CASE_METHOD(Parabolas, "C lists a model's values and their types", "[c-api]") {
  CHECK(namesOf(DODIFF_INPUTS) == Names{"x", "target"});
  CHECK(namesOf(DODIFF_VARIABLES) == Names{"w"});
  dodiff_type type{};
  succeed(dodiff_model_type(model, "y", &type));
  CHECK(Sizes{type.element, type.rank, type.sizes[0], type.sizes[1]} == Sizes{DODIFF_F32, 2, -1, 2});
  CHECK_STATUS(dodiff_model_type(model, "lost", &type), DODIFF_ERROR, R"(did you mean "loss"?)");

  const char* const* earlier = nullptr;
  size_t count = 0;
  succeed(dodiff_model_names(model, DODIFF_OUTPUTS, &earlier, &count));
  differentiate(DODIFF_GRADIENT, "y", "x", "slope");
  CHECK(namesOf(DODIFF_OUTPUTS) == Names{"y", "slope"});
  CHECK(Names(earlier, earlier + count) == Names{"y"});
}

TEST_CASE_METHOD(Parabolas, "C runs into new tensors, and into the caller's memory", "[c-api]") {
  CHECK(compute("y") == Floats{2, 12});
  const dodiff_executable* executable = compile(model);
  Floats y(2);
  dodiff_named_tensor output{"y", wrap(y, {1, 2})};
  x = {3, 1};
  succeed(dodiff_executable_run(executable, data.data(), 1, &output, 1, nullptr));
  CHECK(y == Floats{18, 3});
  output.tensor = data[0].tensor;
  succeed(dodiff_executable_run(executable, data.data(), 1, &output, 1, nullptr));
  CHECK(x == Floats{18, 3});
}

TEST_CASE_METHOD(Parabolas, "no tensor of C's shares memory with a variable or an input", "[c-api]") {
  void* elements = nullptr;
  succeed(dodiff_tensor_view(make<dodiff_tensor>(dodiff_model_get, model, "w"), nullptr, &elements));
  *static_cast<float*>(elements) = 100;
  for (const char* name : {"w", "x"}) {
    dodiff_named_tensor output{name};
    const auto* executable = make<dodiff_executable>(dodiff_executable_create, model, &name, 1);
    succeed(dodiff_executable_run(executable, data.data(), 2, &output, 1, nullptr));
    succeed(dodiff_tensor_view(keep(output.tensor), nullptr, &elements));
    *static_cast<float*>(elements) = 100;
  }
  CHECK(compute("y") == Floats{2, 12});

  Floats w = {5, 7};
  succeed(dodiff_model_set(model, "w", wrap(w, {2})));
  w[0] = 100;
  CHECK(compute("y") == Floats{5, 28});
}

TEST_CASE_METHOD(Parabolas, "C takes derivatives, also of derivatives", "[c-api]") {
  differentiate(DODIFF_GRADIENT, "y", "x", "slope");
  differentiate(DODIFF_JACOBIAN, "y", "w", "jacobian");
  differentiate(DODIFF_HESSIAN, "y", "x", "hessian");
  differentiate(DODIFF_GRADIENT, "slope", "x", "curvature");
  CHECK(compute("slope") == Floats{4, 12});
  CHECK(compute("jacobian") == Floats{1, 0, 0, 4});
  CHECK(compute("hessian") == Floats{4, 0, 0, 6});
  CHECK(compute("curvature") == Floats{4, 6});

  const std::array by = {"w", "w"};
  const std::array twice = {"a", "a"};
  CHECK_STATUS(dodiff_model_differentiate(model, DODIFF_GRADIENT, "y", by.data(), twice.data(), 2), DODIFF_ERROR,
               R"(the name "a" is taken)");
  const std::array names = {"a", "b"};
  succeed(dodiff_model_differentiate(model, DODIFF_GRADIENT, "y", by.data(), names.data(), 2));
  CHECK(compute("a") == Floats{1, 4});
  CHECK(compute("b") == Floats{1, 4});
}

TEST_CASE_METHOD(Parabolas, "C trains, freezes and saves", "[c-api]") {
  trainWith("sgd");
  double loss = 0;
  succeed(dodiff_model_fit_batch(model, data.data(), 2, nullptr, &loss));
  CHECK(loss == 65);
  CHECK(compute("w") == Floats{1.9375, 1});

  succeed(dodiff_model_freeze(model, "*", 1));
  CHECK(dodiff_model_fit_batch(model, data.data(), 2, nullptr, nullptr) == DODIFF_ERROR);
  succeed(dodiff_model_freeze(model, "w", 0));
  succeed(dodiff_model_fit(model, data.data(), 2, 200, nullptr, &loss));
  CHECK(loss < 1e-9);
  succeed(dodiff_model_save(model, (folder / "trained.onnx").c_str()));
  CHECK_THAT(SameDiff::load(folder / "trained.onnx").getArrForVarName("w"),
             CloseTo(Tensor::ones(DType::f32, {2}), {1e-4, 1e-4}));
}

TEST_CASE_METHOD(Parabolas, "a checkpoint from C goes on to the same bits", "[c-api]") {
  trainWith("adam");
  succeed(dodiff_model_fit(model, data.data(), 2, 3, nullptr, nullptr));
  const std::filesystem::path path = folder / "checkpoint.ddg";
  succeed(dodiff_model_save_checkpoint(model, path.c_str()));
  succeed(dodiff_model_fit(model, data.data(), 2, 3, nullptr, nullptr));
  const Floats unbroken = compute("w");
  model = make<dodiff_model>(dodiff_model_load, path.c_str(), nullptr);
  succeed(dodiff_model_fit(model, data.data(), 2, 3, nullptr, nullptr));
  CHECK(compute("w") == unbroken);
}

TEST_CASE_METHOD(CHandles, "C sets the seed and the options", "[c-api]") {
  SameDiff sd;
  random::uniform(sd.constant(Tensor::from<int64_t>({1}, {4}))).rename("draws");
  dodiff_model* model = load(sd);
  const auto drawWith = [&](int64_t seed) {
    succeed(dodiff_model_set_option(model, "seed", seed));
    dodiff_named_tensor output{"draws"};
    succeed(dodiff_executable_run(compile(model), nullptr, 0, &output, 1, nullptr));
    return valuesOf(keep(output.tensor));
  };
  CHECK(drawWith(1) == drawWith(1));
  CHECK(drawWith(1) != drawWith(2));
  for (const char* name : {"threads", "memoryBudget", "mixedPrecision", "optimize"}) {
    succeed(dodiff_model_set_option(model, name, 1));
    CHECK_STATUS(dodiff_model_set_option(model, name, -1), DODIFF_ERROR, "cannot be -1");
  }
  CHECK_STATUS(dodiff_model_set_option(model, "thread", 1), DODIFF_ERROR, "the options are seed, threads");
}

TEST_CASE_METHOD(RunningSum, "a session of C's keeps, copies and cuts its cache", "[c-api]") {
  CHECK(step(session, 1) == Floats{1});
  CHECK(step(session, 2) == Floats{3});
  auto* copy = make<dodiff_session>(dodiff_session_copy, session);
  succeed(dodiff_session_truncate(session, 1));
  CHECK(step(session, 4, "present.0") == Floats{1, 4});
  CHECK(step(copy, 4) == Floats{7});
}

TEST_CASE_METHOD(RunningSum, "a session's run that C gets wrong changes no state", "[c-api]") {
  Floats one = {1};
  const dodiff_named_tensor input{"x", wrap(one, {1})};
  dodiff_named_tensor output{"sum"};
  CHECK_STATUS(dodiff_session_run(session, &input, 1, &output, 1, nullptr), DODIFF_ERROR, R"("sum" is no output)");
  output = {"total", wrap(one, {})};
  CHECK_STATUS(dodiff_session_run(session, &input, 1, &output, 1, nullptr), DODIFF_INVALID_ARGUMENT, "is not null");
  CHECK(step(session, 2) == Floats{2});
}

TEST_CASE_METHOD(Parabolas, "C cancels by a request from another thread, and by a time limit", "[c-api]") {
  trainWith("sgd");
  const auto* request = make<dodiff_cancel>(dodiff_cancel_create, 0);
  succeed(dodiff_model_fit(model, data.data(), 2, 1, request, nullptr));
  const std::jthread other([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    dodiff_cancel_request(request);
  });
  CHECK_STATUS(dodiff_model_fit(model, data.data(), 2, 1 << 30, request, nullptr), DODIFF_CANCELLED, "cancelled");
  const auto* timeout = make<dodiff_cancel>(dodiff_cancel_create, 0.01);
  CHECK_STATUS(dodiff_model_fit(model, data.data(), 2, 1 << 30, timeout, nullptr), DODIFF_CANCELLED, "deadline");

  dodiff_named_tensor output{"y"};
  CHECK(dodiff_executable_run(compile(model), data.data(), 1, &output, 1, request) == DODIFF_CANCELLED);
  CHECK(output.tensor == nullptr);
  dodiff_model* loaded = nullptr;
  CHECK(dodiff_model_load((folder / "model.ddg").c_str(), timeout, &loaded) == DODIFF_CANCELLED);
  succeed(dodiff_model_fit(model, data.data(), 2, 1, nullptr, nullptr));
}

TEST_CASE_METHOD(CHandles, "a file's faults reach C as a status, with a message for that thread", "[c-api]") {
  dodiff_model* model = nullptr;
  CHECK_STATUS(dodiff_model_load("absent.ddg", nullptr, &model), DODIFF_ERROR, "absent.ddg");
  const std::filesystem::path path = folder.write("odd.pbtxt", R"(node { name: "a" op: "Teleport" })");
  CHECK_STATUS(dodiff_model_load(path.c_str(), nullptr, &model), DODIFF_UNSUPPORTED, "Teleport");
  CHECK(model == nullptr);
  std::string elsewhere = "unset";
  std::thread([&] { elsewhere = dodiff_last_error(); }).join();
  CHECK(elsewhere.empty());
}

TEST_CASE_METHOD(Parabolas, "C's inputs and outputs have to fit", "[c-api]") {
  const std::array names = {"y", "loss"};
  const auto* executable = make<dodiff_executable>(dodiff_executable_create, model, names.data(), 2);
  const auto run = [&](std::vector<dodiff_named_tensor> inputs, std::vector<dodiff_named_tensor> outputs) {
    return dodiff_executable_run(executable, inputs.data(), inputs.size(), outputs.data(), outputs.size(), nullptr);
  };
  const auto [input, goal] = data;
  Floats y(2);
  CHECK_STATUS(run({input}, {}), DODIFF_ERROR, R"("target" was not given)");
  CHECK_STATUS(run({input, goal, {"z", goal.tensor}}, {}), DODIFF_ERROR, R"("z" is no input)");
  CHECK_STATUS(run({input, goal, goal}, {}), DODIFF_INVALID_ARGUMENT, R"(has "target" twice)");
  CHECK_STATUS(run({{"x", wrap(x, {2})}, goal}, {}), DODIFF_ERROR, "f32[batch,2]");
  CHECK_STATUS(run({input, goal}, {{"w"}}), DODIFF_ERROR, R"("w" is no output)");
  CHECK_STATUS(run({input, goal}, {{"y"}, {"y"}}), DODIFF_INVALID_ARGUMENT, R"(has "y" twice)");
  CHECK_STATUS(run({input, goal}, {{"y", wrap(y, {2})}}), DODIFF_ERROR, "the memory given for it is f32[2]");
  CHECK_STATUS(run({input, goal}, {{"y", wrap({}, {0, 2})}}), DODIFF_ERROR, "the memory given for it is f32[0,2]");
  CHECK_STATUS(run({input, goal}, {{"y", wrap(y, {1, 2})}, {"loss", wrap({&y[1], 1}, {})}}), DODIFF_INVALID_ARGUMENT,
               "shares its memory");
}

TEST_CASE_METHOD(Parabolas, "C's constants, types and handles are checked", "[c-api]") {
  dodiff_tensor* tensor = nullptr;
  const auto wrapAs = [&](dodiff_type type, size_t offset = 0) {
    return dodiff_tensor_wrap(&type, reinterpret_cast<std::byte*>(x.data()) + offset, 4, &tensor);
  };
  CHECK_STATUS(wrapAs({0, 0}), DODIFF_INVALID_ARGUMENT, "unknown element type 0");
  CHECK_STATUS(wrapAs({DODIFF_F32, 33}), DODIFF_INVALID_ARGUMENT, "rank 33");
  CHECK_STATUS(wrapAs({DODIFF_F32, 1, {2}}), DODIFF_ERROR, "needs 2 values");
  CHECK_STATUS(wrapAs({DODIFF_F32, 1, {-1}}), DODIFF_ERROR, "-1");
  CHECK_STATUS(wrapAs({DODIFF_F32, 0}, 1), DODIFF_ERROR, "not aligned");

  const char* const* names = nullptr;
  size_t count = 0;
  dodiff_cancel* cancel = nullptr;
  CHECK_STATUS(dodiff_model_names(model, 0, &names, &count), DODIFF_INVALID_ARGUMENT, "role");
  CHECK_STATUS(dodiff_model_differentiate(model, 4, "y", nullptr, nullptr, 0), DODIFF_INVALID_ARGUMENT, "derivative");
  CHECK_STATUS(dodiff_cancel_create(NAN, &cancel), DODIFF_INVALID_ARGUMENT, "seconds");
  CHECK_STATUS(dodiff_tensor_view(reinterpret_cast<dodiff_tensor*>(model), nullptr, nullptr), DODIFF_INVALID_ARGUMENT,
               "is a dodiff_model, and not a dodiff_tensor");
  CHECK_STATUS(dodiff_release(x.data()), DODIFF_INVALID_ARGUMENT, "is no handle");
  CHECK(dodiff_release(nullptr) == DODIFF_OK);
}

namespace {

/// Calls the function with a null in the place of each pointer in turn. Those that may be null are given as nullptr.
template <class... Parameters, class... Arguments>
void checkNulls(dodiff_status (*function)(Parameters...), Arguments... arguments) {
  [&]<size_t... Places>(std::index_sequence<Places...>) {
    const auto check = [&]<size_t Place>(std::integral_constant<size_t, Place>) {
      if constexpr (std::is_pointer_v<std::tuple_element_t<Place, std::tuple<Arguments...>>>) {
        std::tuple<Parameters...> changed(arguments...);
        std::get<Place>(changed) = nullptr;
        CAPTURE(Place);
        CHECK_STATUS(std::apply(function, changed), DODIFF_INVALID_ARGUMENT, "null");
      }
    };
    (check(std::integral_constant<size_t, Places>()), ...);
  }(std::index_sequence_for<Arguments...>());
}

}  // namespace

TEST_CASE_METHOD(Parabolas, "each null pointer from C is an error", "[c-api]") {
  dodiff_executable* executable = compile(model);
  auto* session = make<dodiff_session>(dodiff_session_create, executable, nullptr, nullptr, 0);
  auto* cancel = make<dodiff_cancel>(dodiff_cancel_create, 0);
  dodiff_tensor* tensor = data[0].tensor;
  dodiff_type type{DODIFF_F32, 0};
  dodiff_named_tensor output{"y"};
  const char* name = "y";
  const char* const* names = &name;
  size_t count = 0;
  DLManagedTensorVersioned* array = nullptr;

  checkNulls(dodiff_cancel_create, 0.0, &cancel);
  checkNulls(dodiff_cancel_request, cancel);
  checkNulls(dodiff_tensor_wrap, &type, x.data(), 4, &tensor);
  checkNulls(dodiff_tensor_view, tensor, nullptr, nullptr);
  checkNulls(dodiff_tensor_to_dlpack, tensor, &array);
  checkNulls(dodiff_tensor_from_dlpack, array, &tensor);
  checkNulls(dodiff_model_load, name, nullptr, &model);
  checkNulls(dodiff_model_save, model, name);
  checkNulls(dodiff_model_names, model, DODIFF_INPUTS, &names, &count);
  checkNulls(dodiff_model_type, model, name, &type);
  checkNulls(dodiff_model_get, model, name, &tensor);
  checkNulls(dodiff_model_set, model, name, tensor);
  checkNulls(dodiff_model_set_option, model, name, 1);
  checkNulls(dodiff_model_differentiate, model, DODIFF_GRADIENT, name, names, names, 1);
  checkNulls(dodiff_executable_create, model, names, 1, &executable);
  checkNulls(dodiff_executable_run, executable, data.data(), 1, &output, 1, nullptr);
  checkNulls(dodiff_session_create, executable, names, names, 1, &session);
  checkNulls(dodiff_session_copy, session, &session);
  checkNulls(dodiff_session_run, session, data.data(), 1, &output, 1, nullptr);
  checkNulls(dodiff_session_truncate, session, 0);
  checkNulls(dodiff_model_set_loss, model, name);
  checkNulls(dodiff_model_freeze, model, name, 1);
  checkNulls(dodiff_model_configure_training, model, names, names, 1);
  checkNulls(dodiff_model_fit, model, data.data(), 2, 1, nullptr, nullptr);
  checkNulls(dodiff_model_fit_batch, model, data.data(), 2, nullptr, nullptr);
  checkNulls(dodiff_model_save_checkpoint, model, name);

  name = nullptr;
  CHECK_STATUS(dodiff_executable_create(model, &name, 1, &executable), DODIFF_INVALID_ARGUMENT, "null at index 0");
  for (const dodiff_named_tensor input : {dodiff_named_tensor{nullptr, tensor}, {"x", nullptr}}) {
    CHECK_STATUS(dodiff_executable_run(executable, &input, 1, nullptr, 0, nullptr), DODIFF_INVALID_ARGUMENT, "null");
  }
}
