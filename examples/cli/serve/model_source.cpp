#include "model_source.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "failure.hpp"
#include "files.hpp"
#include "models.hpp"

namespace drywood::cli {
namespace {

/// A float model has no fingerprint, so the sizes and times of its files stand for one.
std::string identity_of(const Model& model, const fs::path& path) {
  if (model.info().quantized) return model.info().fingerprint;
  std::set<fs::path> files{path};
  if (fs::is_directory(path)) files = {fs::directory_iterator(path), fs::directory_iterator()};
  std::string identity;
  for (const fs::path& file : files) {
    if (!fs::is_regular_file(file)) continue;
    const auto time = fs::last_write_time(file).time_since_epoch().count();
    identity += fmt::format("{} {} ", fs::file_size(file), static_cast<std::int64_t>(time));
  }
  return identity;
}

}  // namespace

Model open_served_model(const std::string& name, const ComputeOptions& compute) {
  Model model = open_model(name, compute);
  if (!compute.map && model.info().quantized) need(model.verify());
  return model;
}

ModelSource::ModelSource(const std::string& name, ComputeOptions compute)
    : name_(name), compute_(std::move(compute)) {
  const Model model = open_served_model(name, compute_);
  path_ = opened_path(name, compute_).string();
  identity_ = identity_of(model, path_);
  if (compute_.map || !model.info().quantized) return;
  copy_file();
  compute_.map = true;
  if (!open().verify()) fail("{} changed while it was being read. Try again", name);
}

void ModelSource::copy_file() {
  // /tmp is often in memory.
  const fs::path folder = environment_path("TMPDIR").value_or("/var/tmp");
  const auto require = [&](bool done) {
    if (done) return;
    fail("cannot keep a copy of {} in {}: {}. Set TMPDIR to another folder, or give --mmap", name_,
         folder.string(), std::strerror(errno));
  };
  std::string temporary = (folder / "drywood-XXXXXX").string();
  const int descriptor = mkstemp(temporary.data());
  require(descriptor >= 0);
  unlink(temporary.c_str());
  copy_.reset(fdopen(descriptor, "r+"));
  require(copy_ != nullptr);
  read_pieces(path_, [&](std::string_view piece) { require(write_all(descriptor, piece)); });
  path_ = fmt::format("/dev/fd/{}", descriptor);
}

Model ModelSource::open() const {
  Model model = open_model(path_, compute_);
  if (identity_of(model, path_) != identity_) {
    fail("{} has changed since the server started. Put it back, or restart the server", name_);
  }
  return model;
}

}  // namespace drywood::cli
