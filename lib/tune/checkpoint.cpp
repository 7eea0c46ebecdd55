#include "tune/checkpoint.hpp"

#include <algorithm>
#include <array>

#include "base/checked.hpp"
#include "base/memory.hpp"
#include "format/dw_file.hpp"

namespace drywood::tune {
namespace {

/// Calls `visit(name, values)` for each stored part.
template <class State, class Visit>
void visit_parts(State& state, const Visit& visit) {
  visit("current", std::span(state.optimizer.current));
  visit("average", std::span(state.optimizer.average));
  visit("momentum", std::span(state.optimizer.momentum));
  visit("variance", std::span(state.optimizer.variance));
  visit("steps", std::span(&state.optimizer.steps, 1));
  visit("loss", std::span(&state.optimizer.loss, 1));
  visit("best", std::span(state.best));
  visit("tally", std::span(&state.tally, 1));
}

}  // namespace

// The container is that of a model, for its checksums.
void save_checkpoint(const std::filesystem::path& path, const std::string& identity,
                     const RunState& state) {
  std::vector<DwWriter::Entry> entries;
  visit_parts(state, [&](const char* name, auto values) {
    entries.push_back({name, values.size_bytes()});
  });
  DwWriter writer(path, Json::Object{{"tuning", identity}}, std::move(entries));
  visit_parts(state, [&](const char*, auto values) { writer.append(std::as_bytes(values)); });
  writer.commit();
}

void load_checkpoint(const std::filesystem::path& path, const std::string& identity,
                     RunState& state) {
  const SharedBytes bytes = load_file(path, false);
  const Result<bool> ours = guard([&] {
    const DwFile file(bytes, display(path));
    if (file.manifest()["tuning"].string() != identity) return false;
    visit_parts(state, [&](const char* name, auto values) {
      const std::span<const std::byte> stored = file.verified_tensor(name).bytes;
      if (stored.size() != round_up(values.size_bytes(), cache_line)) {
        fail(ErrorCode::corrupt, "{} has the wrong size", name);
      }
      std::copy_n(stored.begin(), values.size_bytes(), std::as_writable_bytes(values).begin());
    });
    return true;
  });
  // The container's own messages speak of models.
  if (!ours && !is_system_failure(ours.error())) {
    fail(ErrorCode::corrupt, "{}: this is not a whole tuning checkpoint. Delete it to start anew",
         display(path));
  }
  if (!unwrap(ours)) {
    fail(ErrorCode::invalid_argument,
         "{}: this checkpoint is from tuning with another model. Delete it to start anew",
         display(path));
  }
}

}  // namespace drywood::tune
