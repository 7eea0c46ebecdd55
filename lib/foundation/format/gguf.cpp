#include "format/gguf.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <set>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "format/file_diagnostics.hpp"
#include "format/safetensors.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_gguf_keys = 65536;
constexpr std::size_t max_gguf_string = std::size_t{64} << 20;
constexpr std::size_t max_gguf_list = std::size_t{1} << 24;
constexpr std::size_t max_gguf_alignment = 65536;
constexpr std::size_t max_gguf_rank = 4;
constexpr std::size_t max_gguf_extent = std::numeric_limits<std::size_t>::max() / 16;

enum class ValueType : std::uint8_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  flag,
  text,
  list,
  u64,
  i64,
  f64
};

/// The size of a value of each type. For a string or a list, the size of its length prefix.
constexpr std::array<std::size_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

/// Reads the packed fields of a header.
class GgufCursor {
 public:
  GgufCursor(std::span<const std::byte> bytes, std::string_view name)
      : bytes_(bytes), name_(name) {}

  std::size_t position() const noexcept { return position_; }

  std::span<const std::byte> take(std::size_t size) {
    if (size > bytes_.size() - position_) fail_truncated(name_, position_ + size, bytes_.size());
    position_ += size;
    return bytes_.subspan(position_ - size, size);
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::size_t count(std::size_t most, std::string_view what) {
    const auto value = read<std::uint64_t>();
    if (value > most) {
      fail(ErrorCode::limit_exceeded,
           "{}: expected at most {} {}, found {} at byte {}. If it is damaged, download it again",
           name_, most, what, value, position_ - sizeof value);
    }
    return static_cast<std::size_t>(value);
  }

  std::string_view text() { return as_text(take(count(max_gguf_string, "bytes in a string"))); }

  ValueType type(std::string_view key) {
    const auto id = read<std::uint32_t>();
    if (id >= value_bytes.size()) {
      fail(ErrorCode::corrupt, "{}: the key {} has the unknown value type {}. Download it again",
           name_, quote(key), id);
    }
    return static_cast<ValueType>(id);
  }

  Json scalar(ValueType type) {
    switch (type) {
      case ValueType::u8: return std::int64_t{read<std::uint8_t>()};
      case ValueType::i8: return std::int64_t{read<std::int8_t>()};
      case ValueType::u16: return std::int64_t{read<std::uint16_t>()};
      case ValueType::i16: return std::int64_t{read<std::int16_t>()};
      case ValueType::u32: return std::int64_t{read<std::uint32_t>()};
      case ValueType::i32: return std::int64_t{read<std::int32_t>()};
      case ValueType::i64: return read<std::int64_t>();
      case ValueType::f32: return double{read<float>()};
      case ValueType::f64: return read<double>();
      case ValueType::flag: return read<std::uint8_t>() != 0;
      case ValueType::u64: {
        const auto value = read<std::uint64_t>();
        if (std::in_range<std::int64_t>(value)) return static_cast<std::int64_t>(value);
        return static_cast<double>(value);
      }
      default: return std::string(text());
    }
  }

 private:
  std::span<const std::byte> bytes_;
  std::string_view name_;
  std::size_t position_ = 0;
};

void check_gguf_version(GgufCursor& cursor, std::string_view content, std::string_view name) {
  if (!content.starts_with("GGUF")) {
    reject_wrong_weights_file(content, name);
    fail(ErrorCode::corrupt,
         "{}: this is not a GGUF file: it begins with {}. Download or copy it again", name,
         quote(content.substr(0, 40)));
  }
  cursor.take(4);
  const auto version = cursor.read<std::uint32_t>();
  if (version != 0 && (version & 0xFFFFU) == 0) {
    fail(ErrorCode::unsupported, "{}: the file is big-endian. Use the little-endian one", name);
  }
  if (version != 2 && version != 3) {
    fail(ErrorCode::unsupported,
         "{}: GGUF version {} is not supported. Convert the model again. Supported: 2, 3", name,
         version);
  }
}

GgufList read_gguf_list(GgufCursor& cursor, const SharedBytes& file, std::string_view name,
                        std::string_view key) {
  const ValueType type = cursor.type(key);
  if (type == ValueType::list) {
    fail(ErrorCode::unsupported, "{}: the key {} holds lists in a list, which are not supported",
         name, quote(key));
  }
  const std::size_t size = cursor.count(max_gguf_list, "items in a list");
  const std::size_t start = cursor.position();
  if (type == ValueType::text) {
    for (std::size_t i = 0; i < size; ++i) cursor.text();
  } else {
    cursor.take(size * value_bytes[static_cast<std::size_t>(type)]);
  }
  return {static_cast<std::uint32_t>(type), size,
          file.slice(file.bytes.subspan(start, cursor.position() - start))};
}

/// Reads all that comes before the tensors, and returns their number.
std::size_t read_gguf_metadata(GgufCursor& cursor, const SharedBytes& file, Gguf& out) {
  out.metadata = Json::Object{};
  check_gguf_version(cursor, as_text(file.bytes), out.name);
  const std::size_t tensors = cursor.count(max_tensors, "tensors");
  const std::size_t count = cursor.count(max_gguf_keys, "keys");
  std::set<std::string_view> seen;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view key = cursor.text();
    if (!seen.insert(key).second) {
      fail(ErrorCode::corrupt, "{}: the key {} is listed twice", out.name, quote(key));
    }
    if (const ValueType type = cursor.type(key); type == ValueType::list) {
      out.lists.emplace(key, read_gguf_list(cursor, file, out.name, key));
      out.metadata.add(key, Json::Array{});
    } else {
      out.metadata.add(key, cursor.scalar(type));
    }
  }
  return tensors;
}

/// Where a tensor lies, counted from the start of the data.
struct GgufExtent {
  std::size_t begin;
  std::size_t end;
  std::string_view name;
  GgufTensor* tensor;
};

GgufExtent read_gguf_tensor(GgufCursor& cursor, std::size_t alignment, Gguf& out) {
  const std::string_view name = cursor.text();
  const auto refuse = [&](const std::string& problem) {
    fail(ErrorCode::corrupt, "{}: tensor {} {}. Download or convert the model again", out.name,
         quote(name), problem);
  };
  const auto [entry, fresh] = out.tensors.try_emplace(std::string(name));
  if (!fresh) refuse("is listed twice");
  GgufTensor& tensor = entry->second;
  tensor.file = out.name;

  const auto rank = cursor.read<std::uint32_t>();
  if (rank == 0 || rank > max_gguf_rank) refuse(format_text("has {} dimensions, not 1 to 4", rank));
  std::size_t weights = 1;
  for (std::uint32_t i = 0; i < rank; ++i) {
    const std::size_t most = max_gguf_extent / std::max<std::size_t>(weights, 1);
    tensor.shape.insert(tensor.shape.begin(), cursor.count(most, "weights along a dimension"));
    weights *= tensor.shape.front();
  }
  tensor.type_id = cursor.read<std::uint32_t>();
  tensor.type = find_gguf_type(tensor.type_id);
  if (tensor.type != nullptr && tensor.shape.back() % tensor.type->block_weights != 0) {
    refuse(format_text("has rows of {}, but {} needs a multiple of {}", tensor.shape.back(),
                       tensor.type->name, tensor.type->block_weights));
  }
  const std::size_t begin = cursor.count(max_gguf_extent, "bytes before a tensor");
  if (begin % alignment != 0) refuse(format_text("is not on a {}-byte boundary", alignment));
  const std::size_t bytes = tensor.type != nullptr ? tensor.type->row_bytes(weights) : 0;
  return {begin, begin + bytes, name, &tensor};
}

void place_gguf_tensors(std::vector<GgufExtent> extents, std::size_t start, const SharedBytes& file,
                        std::string_view name) {
  std::stable_sort(extents.begin(), extents.end(), [](const GgufExtent& a, const GgufExtent& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  std::size_t end = 0;
  for (const GgufExtent& extent : extents) {
    if (extent.begin < end) {
      fail(ErrorCode::corrupt,
           "{}: tensor {} overlaps another. Download or convert the model again", name,
           quote(extent.name));
    }
    end = extent.end;
  }
  // A file without tensors may end without its padding.
  if (!extents.empty() && checked_add(start, end) > file.bytes.size()) {
    fail_truncated(name, start + end, file.bytes.size());
  }
  for (const GgufExtent& extent : extents) {
    extent.tensor->data =
        file.slice(file.bytes.subspan(start + extent.begin, extent.end - extent.begin));
  }
}

const GgufList& find_gguf_list(const Gguf& file, std::string_view key, bool strings) {
  const auto found = file.lists.find(key);
  const char* wanted = strings ? "a list of strings" : "a list of numbers";
  if (found == file.lists.end()) file[key].expected(wanted);
  if ((static_cast<ValueType>(found->second.type) == ValueType::text) != strings) {
    fail(ErrorCode::corrupt, "{}: expected {}, found a list of another type", file[key].where(),
         wanted);
  }
  return found->second;
}

constexpr std::size_t max_gguf_parts = 1024;

std::string part_suffix(std::size_t index, std::size_t count) {
  return format_text("-{:05}-of-{:05}.gguf", index + 1, count);
}

Gguf load_gguf_part(const std::filesystem::path& path, std::size_t index, std::size_t count,
                    bool map) {
  if (!file_present(path)) {
    fail(ErrorCode::not_found, "{}: part {} of {} is missing. Download it into the same folder",
         display(path), index + 1, count);
  }
  Gguf part = parse_gguf(load_file(path, map), display(path));
  const std::size_t found_count = part["split.count"].integer(1, max_gguf_parts);
  const std::size_t found_index = part["split.no"].integer(0, found_count - 1);
  if (found_index != index || found_count != count) {
    fail(ErrorCode::corrupt, "{}: expected part {} of {}, found part {} of {}. Download it again",
         part.name, index + 1, count, found_index + 1, found_count);
  }
  return part;
}

}  // namespace

std::vector<std::string_view> Gguf::strings(std::string_view key) const {
  const GgufList& list = find_gguf_list(*this, key, true);
  GgufCursor cursor(list.data.bytes, name);
  std::vector<std::string_view> items(list.size);
  for (std::string_view& item : items) item = cursor.text();
  return items;
}

std::vector<double> Gguf::numbers(std::string_view key) const {
  const GgufList& list = find_gguf_list(*this, key, false);
  GgufCursor cursor(list.data.bytes, name);
  std::vector<double> items(list.size);
  for (double& item : items) {
    const Json value = cursor.scalar(static_cast<ValueType>(list.type));
    if (const auto* whole = value.get<std::int64_t>()) item = static_cast<double>(*whole);
    if (const auto* real = value.get<double>()) item = *real;
    if (const auto* flag = value.get<bool>()) item = *flag ? 1 : 0;
  }
  return items;
}

Gguf parse_gguf(const SharedBytes& file, const std::string& name) {
  GgufCursor cursor(file.bytes, name);
  Gguf result;
  result.name = name;
  const std::size_t tensor_count = read_gguf_metadata(cursor, file, result);

  const JsonField given = result["general.alignment"];
  const std::size_t alignment = given ? given.integer(1, max_gguf_alignment) : 32;
  if (!std::has_single_bit(alignment)) given.expected("a power of two");
  std::vector<GgufExtent> extents;
  for (std::size_t i = 0; i < tensor_count; ++i) {
    extents.push_back(read_gguf_tensor(cursor, alignment, result));
  }
  place_gguf_tensors(std::move(extents), round_up(cursor.position(), alignment), file, name);
  return result;
}

Gguf parse_gguf_start(const SharedBytes& start, const std::string& name) {
  GgufCursor cursor(start.bytes, name);
  Gguf result;
  result.name = name;
  static_cast<void>(guard([&] { read_gguf_metadata(cursor, start, result); }));
  return result;
}

bool is_gguf(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  return path.extension() == ".gguf" || file_starts_with(path, "GGUF");
}

Gguf open_gguf(const std::filesystem::path& path, bool map) {
  Gguf given = parse_gguf(load_file(path, map), display(path));
  // A file that was merged from parts has a count of 0.
  const std::size_t count =
      given["split.count"] ? given["split.count"].integer(0, max_gguf_parts) : 0;
  if (count <= 1) return given;

  const std::size_t own = given["split.no"].integer(0, count - 1);
  const std::string suffix = part_suffix(own, count);
  // Links stay unresolved, since in the hub's cache only they have real names.
  std::string stem = utf8_of(path);
  if (!stem.ends_with(suffix)) {
    fail(ErrorCode::invalid_argument,
         "{}: this is part {} of {}. Its name must end in {} for the others to be found",
         given.name, own + 1, count, suffix);
  }
  stem.resize(stem.size() - suffix.size());
  const auto part = [&](std::size_t index) {
    if (index == own) return std::exchange(given, {});
    return load_gguf_part(path_from_utf8(stem + part_suffix(index, count)), index, count, map);
  };

  Gguf whole = part(0);
  const std::size_t expected = whole["split.tensors.count"].integer(0, max_tensors);
  for (std::size_t index = 1; index < count && whole.tensors.size() <= expected; ++index) {
    Gguf next = part(index);
    whole.tensors.merge(next.tensors);
    if (!next.tensors.empty()) {
      fail(ErrorCode::corrupt, "{}: tensor {} is in an earlier part too. Download all parts again",
           next.name, quote(next.tensors.begin()->first));
    }
  }
  if (whole.tensors.size() != expected) {
    fail(ErrorCode::corrupt,
         "{}: expected {} tensors in all parts, found {}. Download all parts again", whole.name,
         expected, whole.tensors.size());
  }
  return whole;
}

}  // namespace drywood
