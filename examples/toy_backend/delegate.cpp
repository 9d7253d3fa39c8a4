// The runtime half of the toy backend. It executes the steps that toy.py's preprocess wrote,
// and logs each step's time and result under the step's id.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/event_tracer_hooks_delegate.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

namespace {

using namespace executorch::runtime;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using Function = float (*)(float, float);

const std::map<std::string, Function> kFunctions = {
    {"sin", [](float a, float) { return std::sin(a); }},
    {"cos", [](float a, float) { return std::cos(a); }},
    {"exp", [](float a, float) { return std::exp(a); }},
    {"tanh", [](float a, float) { return std::tanh(a); }},
    {"sigmoid", [](float a, float) { return 1 / (1 + std::exp(-a)); }},
    {"relu", [](float a, float) { return std::max(a, 0.0f); }},
    {"add", [](float a, float b) { return a + b; }},
    {"sub", [](float a, float b) { return a - b; }},
    {"mul", [](float a, float b) { return a * b; }},
};

struct Step {
  // An int id is logged with a null name, and a string id as the name with the id -1.
  std::string name;
  DelegateDebugIntId id = kUnsetDelegateDebugIntId;
  Function function = nullptr;
  size_t left = 0, right = 0;
  bool then_relu = false;
};

struct Plan {
  size_t input_count = 0;
  std::vector<Step> steps;
  std::vector<size_t> outputs;
};

// An input or a step's result. `like` is an input of the same shape.
struct Slot {
  const Tensor* like;
  std::vector<float> data;
};

void log_result(EventTracer* tracer, const char* name, DelegateDebugIntId id, Slot& slot) {
  // Logging a tensor without a debug buffer aborts, and this level is set only with one.
  if (!tracer || tracer->event_tracer_debug_level() < EventTracerDebugLogLevel::kIntermediateOutputs) {
    return;
  }
  TensorImpl result = *slot.like->unsafeGetTensorImpl();
  result.set_data(slot.data.data());
  event_tracer_log_output_delegate(tracer, name, id, Tensor(&result));
}

class ToyBackend final : public BackendInterface {
 public:
  bool is_available() const override { return true; }

  Result<DelegateHandle*> init(BackendInitContext&, FreeableBuffer* blob, ArrayRef<CompileSpec>) const override {
    std::istringstream text(std::string(static_cast<const char*>(blob->data()), blob->size()));
    auto plan = std::make_unique<Plan>();
    size_t step_count = 0, output_count = 0;
    text >> plan->input_count >> step_count >> output_count;
    plan->steps.resize(step_count);
    plan->outputs.resize(output_count);
    for (Step& step : plan->steps) {
      std::string id_type, function;
      text >> id_type;
      id_type == "int" ? text >> step.id : text >> step.name;
      text >> function >> step.left >> step.right >> step.then_relu;
      ET_CHECK_OR_RETURN_ERROR(kFunctions.count(function), InvalidProgram, "no operator %s", function.c_str());
      step.function = kFunctions.at(function);
    }
    for (size_t& output : plan->outputs) {
      text >> output;
    }
    ET_CHECK_OR_RETURN_ERROR(!text.fail(), InvalidProgram, "the toy program is truncated");
    return plan.release();
  }

  // The arguments are the partition's inputs, followed by its outputs.
  Error execute(BackendExecutionContext& context, DelegateHandle* handle, Span<EValue*> args) const override {
    const Plan& plan = *static_cast<Plan*>(handle);
    EventTracer* tracer = context.event_tracer();
    std::vector<Slot> slots;
    for (size_t i = 0; i < plan.input_count; ++i) {
      const Tensor& input = args[i]->toTensor();
      const float* data = input.const_data_ptr<float>();
      slots.push_back({&input, {data, data + input.numel()}});
    }
    for (const Step& step : plan.steps) {
      const char* name = step.name.empty() ? nullptr : step.name.c_str();
      EventTracerEntry event = event_tracer_start_profiling_delegate(tracer, name, step.id);
      Slot result = slots[step.left];
      for (size_t i = 0; i < result.data.size(); ++i) {
        const float value = step.function(result.data[i], slots[step.right].data[i]);
        result.data[i] = step.then_relu ? std::max(value, 0.0f) : value;
      }
      event_tracer_end_profiling_delegate(tracer, event);
      log_result(tracer, name, step.id, result);
      slots.push_back(std::move(result));
    }
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      const std::vector<float>& data = slots[plan.outputs[i]].data;
      std::copy(data.begin(), data.end(), args[plan.input_count + i]->toTensor().mutable_data_ptr<float>());
    }
    return Error::Ok;
  }

  void destroy(DelegateHandle* handle) const override { delete static_cast<Plan*>(handle); }
};

ToyBackend instance;
const Error registered = register_backend({"ToyBackend", &instance});

}  // namespace
