// A served model's bytes, kept safe from whatever happens to its file.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "commands.hpp"

namespace drywood::cli {

/// Opens a model for good. Unless it is to be mapped, this reads it into memory and verifies it, so
/// that a file that is still being written shows now.
Model open_served_model(const std::string& name, const ComputeOptions& compute);

/// A model that is unloaded and loaded again. Unless `compute.map` is set, a quantized one is
/// loaded from a copy on disk that has no name, and so cannot be overwritten or left behind.
class ModelSource {
 public:
  ModelSource(const std::string& name, ComputeOptions compute);

  /// The model as it was at the start. Fails if there is no copy and its files have changed.
  Model open() const;

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void copy_file();

  std::string name_;
  ComputeOptions compute_;
  std::string path_;
  std::unique_ptr<std::FILE, Closer> copy_;
  std::string identity_;
};

}  // namespace drywood::cli
