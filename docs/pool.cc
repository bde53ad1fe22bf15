// Runs a saved RoiPool model on a 4 x 4 map. Usage: pool LIBRARY MODEL
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <numeric>

int main(int, char** arguments) {
  Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(arguments[1]);
  Ort::Session session(environment, arguments[2], options);

  float x[16], rois[] = {0, 0, 0, 3, 3};
  std::iota(x, x + 16, 0.0f);
  const int64_t x_shape[] = {1, 1, 4, 4}, rois_shape[] = {1, 5};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value inputs[] = {Ort::Value::CreateTensor(memory, x, 16, x_shape, 4),
                               Ort::Value::CreateTensor(memory, rois, 5, rois_shape, 2)};
  const char *input_names[] = {"x", "rois"}, *output_name = "y";

  const auto outputs = session.Run({}, input_names, inputs, 2, &output_name, 1);
  const size_t count = outputs[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t index = 0; index < count; ++index)
    std::cout << outputs[0].GetTensorData<float>()[index] << '\n';
}
