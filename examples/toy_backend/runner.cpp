// A standalone runner for CommandRunner. It needs no Python and no libtorch, as on a device.
//
//   runner PTE METHOD INPUT[,INPUT...] ETDUMP DEBUG_BUFFER DEBUG_BUFFER_SIZE
#include <executorch/devtools/etdump/etdump_flatcc.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

namespace {

using namespace executorch::runtime;
using namespace executorch::extension;
using executorch::etdump::ETDumpGen;

void require(bool condition, const std::string& failure) {
  if (!condition) {
    std::cerr << "runner: " << failure << "\n";
    std::exit(1);
  }
}

void write_file(const char* path, const void* data, size_t size) {
  std::ofstream file(path, std::ios::binary);
  require(file.write(static_cast<const char*>(data), size).flush().good(), std::string("can't write ") + path);
}

// A file holds only the elements. The shape and the type come from the program.
TensorPtr read_tensor(const std::string& path, const TensorInfo& info) {
  std::ifstream file(path, std::ios::binary);
  std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
  require(bytes.size() == info.nbytes(), path + " does not have the size of its input");
  return make_tensor_ptr(
      {info.sizes().begin(), info.sizes().end()},
      std::move(bytes),
      {info.dim_order().begin(), info.dim_order().end()},
      {},
      info.scalar_type());
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 7, "usage: runner PTE METHOD INPUT[,INPUT...] ETDUMP DEBUG_BUFFER DEBUG_BUFFER_SIZE");
  const std::string method = argv[2];
  std::vector<uint8_t> debug_buffer(std::stoull(argv[6]));

  auto owned_tracer = std::make_unique<ETDumpGen>();
  ETDumpGen& tracer = *owned_tracer;
  if (!debug_buffer.empty()) {
    require(tracer.set_debug_buffer({debug_buffer.data(), debug_buffer.size()}).ok(), "can't set the debug buffer");
    tracer.set_event_tracer_debug_level(EventTracerDebugLogLevel::kIntermediateOutputs);
  }
  Module module(argv[1], Module::LoadMode::File, std::move(owned_tracer));
  const auto meta = module.method_meta(method);
  require(meta.ok(), "can't load the method " + method);

  std::vector<TensorPtr> tensors;
  std::istringstream paths(argv[3]);
  for (std::string path; std::getline(paths, path, ',');) {
    const auto info = meta->input_tensor_meta(tensors.size());
    require(info.ok(), "this runner takes only tensors as inputs");
    tensors.push_back(read_tensor(path, *info));
  }
  require(module.execute(method, std::vector<EValue>(tensors.begin(), tensors.end())).ok(), "execution failed");

  const auto dump = tracer.get_etdump_data();
  write_file(argv[4], dump.buf, dump.size);
  write_file(argv[5], debug_buffer.data(), debug_buffer.size());
}
