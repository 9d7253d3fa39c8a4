// Stands in for ExecuTorch's executor_runner or example_runner, by the name that it is called under. It has their
// flags and their limits, and aborts where they do. The runtime is the wheel's own.
#include <executorch/devtools/etdump/etdump_flatcc.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

namespace {

using namespace executorch::runtime;
using namespace executorch::extension;
using executorch::aten::ScalarType;
using executorch::etdump::ETDumpGen;
using Bytes = std::vector<uint8_t>;
using Flags = std::map<std::string, std::string>;

const Flags kExampleFlags = {
    {"bundled_program_path", ""}, {"etdump_path", ""},             {"debug_output_path", ""},
    {"dump_outputs", "false"},    {"debug_buffer_size", "262144"}, {"dump_intermediate_outputs", "false"}};
const Flags kExecutorFlags = {{"model_path", ""},  {"etdump_path", ""}, {"inputs", ""},
                              {"method_name", ""}, {"data_path", ""},   {"num_executions", "1"},
                              {"output_file", ""}};
Flags flags;
std::vector<TensorPtr> tensors;

void require(bool condition, const std::string& failure) {
  if (!condition) {
    std::cerr << failure << "\n";
    std::abort();
  }
}

Bytes read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.good(), "can't open " + path);
  return Bytes(std::istreambuf_iterator<char>(file), {});
}

void write_file(const std::string& path, const void* data, size_t size) {
  std::ofstream(path, std::ios::binary).write(static_cast<const char*>(data), size);
}

template <class T>
T number_at(const uint8_t* place) {
  T number{};
  return place ? (std::memcpy(&number, place, sizeof number), number) : number;
}

// Enough of a flatbuffer reader for the bundled program's schema.
struct Table {
  const uint8_t* start;
  static const uint8_t* follow(const uint8_t* offset) { return offset + number_at<uint32_t>(offset); }
  const uint8_t* field(int id) const {
    const uint8_t* slots = start - number_at<int32_t>(start);
    const int offset = 4 + 2 * id < number_at<uint16_t>(slots) ? number_at<uint16_t>(slots + 4 + 2 * id) : 0;
    return offset ? start + offset : nullptr;
  }
  size_t size(int id) const { return field(id) ? number_at<uint32_t>(follow(field(id))) : 0; }
  Table element(int id, size_t position) const { return {follow(follow(field(id)) + 4 + 4 * position)}; }
  template <class T>
  std::vector<T> vector(int id) const {
    const T* first = size(id) ? reinterpret_cast<const T*>(follow(field(id)) + 4) : nullptr;
    return {first, first + size(id)};
  }
};

std::string first_method(const std::string& pte) {
  Module module(pte);
  require(module.load() == Error::Ok, "can't load " + pte);
  return *module.program()->get_method_name(0);
}

EValue kept(TensorPtr tensor) {
  return tensors.emplace_back(std::move(tensor));
}

std::vector<EValue> bundled_inputs(Table bundle, const std::string& method) {
  const Table suite = bundle.element(1, 0);
  const auto name = suite.vector<char>(0);
  require(std::string(name.begin(), name.end()) == method, "No method named '" + method + "' in the bundled program");
  std::vector<EValue> inputs;
  const Table test_case = suite.element(1, 0);
  for (size_t position = 0; position < test_case.size(0); position++) {
    const Table value = test_case.element(0, position), content{Table::follow(value.field(1))};
    const int kind = number_at<uint8_t>(value.field(0));
    const auto type = ScalarType(number_at<int8_t>(content.field(0)));
    inputs.push_back(
        kind == 1 ? kept(make_tensor_ptr(content.vector<int32_t>(1), content.vector<uint8_t>(2),
                                         content.vector<uint8_t>(3), {}, type))
        : kind == 2 ? EValue(number_at<int64_t>(content.field(0)))
        : kind == 3 ? EValue(number_at<bool>(content.field(0)))
                    : EValue(number_at<double>(content.field(0))));
  }
  return inputs;
}

std::vector<EValue> raw_inputs(const MethodMeta& meta) {
  std::vector<EValue> inputs;
  std::istringstream paths(flags["inputs"]);
  for (std::string path; std::getline(paths, path, ',');) {
    Bytes bytes = read_file(path);
    const Tag tag = *meta.input_tag(inputs.size());
    if (tag == Tag::Tensor) {
      const auto info = *meta.input_tensor_meta(inputs.size());
      require(bytes.size() == info.nbytes(), "the input's size is not the tensor's");
      inputs.push_back(kept(make_tensor_ptr({info.sizes().begin(), info.sizes().end()}, std::move(bytes),
                                            {info.dim_order().begin(), info.dim_order().end()}, {},
                                            info.scalar_type())));
    } else {
      require(tag != Tag::String, "an input's type is not supported");
      inputs.push_back(tag == Tag::Int      ? EValue(number_at<int64_t>(bytes.data()))
                       : tag == Tag::Double ? EValue(number_at<double>(bytes.data()))
                       : tag == Tag::Bool   ? EValue(number_at<bool>(bytes.data()))
                                            : EValue());
    }
  }
  return inputs;
}

void write_dump(Module& module) {
  const auto dump = static_cast<ETDumpGen*>(module.event_tracer())->get_etdump_data();
  write_file(flags["etdump_path"], dump.buf, dump.size);
}

void example_runner() {
  const Bytes file = read_file(flags["bundled_program_path"]);
  const Table bundle{Table::follow(file.data())};
  const Bytes program = bundle.vector<uint8_t>(2);
  const std::string pte = flags["bundled_program_path"] + ".pte";
  write_file(pte, program.data(), program.size());
  const std::string method = first_method(pte);
  Module module(pte, Module::LoadMode::File, std::make_unique<ETDumpGen>());
  auto& tracer = *static_cast<ETDumpGen*>(module.event_tracer());
  require(module.load_method(method) == Error::Ok, "loading failed");

  require(std::stoll(flags["debug_buffer_size"]) <= INT32_MAX, "illegal value for the int32 flag debug_buffer_size");
  Bytes buffer(std::stoll(flags["debug_buffer_size"]));
  const bool logs_all = flags["dump_intermediate_outputs"] == "true", logs = logs_all || flags["dump_outputs"] == "true";
  if (logs) {
    require(!buffer.empty() && tracer.set_debug_buffer({buffer.data(), buffer.size()}).ok(), "no debug buffer");
    tracer.set_event_tracer_debug_level(logs_all ? EventTracerDebugLogLevel::kIntermediateOutputs
                                                 : EventTracerDebugLogLevel::kProgramOutputs);
  }
  require(module.execute(method, bundled_inputs(bundle, method)).ok(), "execution failed");
  if (logs) {
    write_file(flags["debug_output_path"], buffer.data(), buffer.size());
  }
  write_dump(module);
}

void executor_runner() {
  const std::string method = flags["method_name"].empty() ? first_method(flags["model_path"]) : flags["method_name"];
  Module module(flags["model_path"], flags["data_path"], Module::LoadMode::File, std::make_unique<ETDumpGen>());
  require(module.load_method(method) == Error::Ok, "loading failed");
  for (int call = 0; call < std::stoi(flags["num_executions"]); call++) {
    const auto outputs = module.execute(method, raw_inputs(*module.method_meta(method)));
    require(outputs.ok(), "execution failed");
    for (size_t position = 0; position < outputs->size() && !flags["output_file"].empty(); position++) {
      if (const EValue& output = outputs->at(position); output.isTensor()) {
        const auto tensor = output.toTensor();
        write_file(flags["output_file"] + "-" + std::to_string(position) + ".bin", tensor.const_data_ptr(), tensor.nbytes());
      }
    }
  }
  write_dump(module);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string path = argv[0];
  const bool is_example = path.substr(path.rfind('/') + 1) == "example_runner";
  flags = is_example ? kExampleFlags : kExecutorFlags;
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc)) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(2, equals - 2);
    require(flags.count(name), "unknown command line flag " + name);
    flags[name] = equals == std::string::npos ? "true" : word.substr(equals + 1);
  }
  is_example ? example_runner() : executor_runner();
}
