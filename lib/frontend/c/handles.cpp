// Errors, buffers and progress.
#include "c/handles.hpp"

#include "base/strings.hpp"
#include "protocols/records.hpp"

namespace drywood::c_api {
namespace {

static_assert(error_number(ErrorCode::invalid_argument) == DRYWOOD_ERROR_INVALID_ARGUMENT &&
              error_number(ErrorCode::unavailable) == DRYWOOD_ERROR_UNAVAILABLE);

/// Stands for an error that could not be allocated. Its message fits a string's inline buffer.
drywood_error* no_memory_error() noexcept {
  static drywood_error error{{ErrorCode::out_of_memory, "out of memory"}};
  return &error;
}

}  // namespace

drywood_error* caught_error() noexcept {
  Error error = current_error();
  // A message that quotes its input may have been shortened in the middle of a character.
  std::string& text = error.message;
  for (std::size_t at = 0; (at += valid_utf8_size({&text[at], text.size() - at})) < text.size();) {
    text[at] = '?';
  }
  auto* const made = new (std::nothrow) drywood_error{std::move(error)};
  return made != nullptr ? made : no_memory_error();
}

void reject_null(std::string_view name) { fail(ErrorCode::invalid_argument, "{} is null", name); }

std::unique_ptr<drywood_buffer> bytes_buffer(std::span<const std::byte> bytes) {
  auto buffer = wrap<drywood_buffer>(std::vector<std::byte>(bytes.size() + 1));
  std::ranges::copy(bytes, buffer->bytes.begin());
  return buffer;
}

std::unique_ptr<drywood_buffer> json_buffer(const Json& json) {
  return array_buffer(json.dump_strict());
}

ProgressCallback progress_callback(drywood_progress* progress) {
  if (progress == nullptr) return {};
  if (progress->stop.stop_requested()) fail(ErrorCode::cancelled, "cancelled");
  progress->share = 0;
  return [progress](const Progress& now) {
    if (now.total != 0)
      progress->share = static_cast<double>(now.done) / static_cast<double>(now.total);
    return !progress->stop.stop_requested();
  };
}

}  // namespace drywood::c_api

using namespace drywood;
using namespace drywood::c_api;

const char* drywood_version(void) { return version().data(); }  // It views a literal.

int drywood_error_code(const drywood_error* error) {
  return error != nullptr ? error_number(error->error.code) : DRYWOOD_OK;
}

const char* drywood_error_message(const drywood_error* error) {
  return error != nullptr ? error->error.message.c_str() : "";
}

void drywood_error_free(drywood_error* error) {
  if (error != no_memory_error()) delete error;
}

const void* drywood_buffer_data(const drywood_buffer* buffer) {
  static constexpr std::max_align_t zeros{};
  return buffer != nullptr ? static_cast<const void*>(buffer->bytes.data()) : &zeros;
}

size_t drywood_buffer_size(const drywood_buffer* buffer) {
  return buffer != nullptr ? buffer->bytes.size() - 1 : 0;
}

void drywood_buffer_free(drywood_buffer* buffer) { delete buffer; }

drywood_error* drywood_progress_create(drywood_progress** progress) {
  return create(progress, [] { return wrap<drywood_progress>(); });
}

drywood_error* drywood_progress_share(const drywood_progress* progress, double* share) {
  return call([&] { required(share, "share") = required(progress, "progress").share; }, share);
}

drywood_error* drywood_progress_cancel(drywood_progress* progress) {
  return call([&] { required(progress, "progress").stop.request_stop(); });
}

void drywood_progress_free(drywood_progress* progress) { delete progress; }
