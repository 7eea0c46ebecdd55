#include "format/safetensors.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>

#include "base/checked.hpp"
#include "format/file_diagnostics.hpp"

namespace drywood {
namespace {

constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr std::size_t max_rank = 8;
constexpr std::size_t max_shards = 1024;
constexpr std::size_t max_extent = std::numeric_limits<std::size_t>::max() / 2;

/// Empty for a dtype that drywood cannot read. Such a tensor is refused only if a model needs it.
std::optional<std::size_t> element_bytes(std::string_view dtype) {
  if (dtype == "F32") return 4;
  if (dtype == "F16" || dtype == "BF16") return 2;
  if (dtype == "U8" || dtype == "F8_E4M3") return 1;
  return std::nullopt;
}

std::string_view header_text(std::string_view file, std::string_view name) {
  std::uint64_t size = 0;
  if (file.size() >= sizeof size) {
    std::memcpy(&size, file.data(), sizeof size);
    if (size > 0 && size <= std::min<std::uint64_t>(max_header_bytes, file.size() - sizeof size)) {
      return file.substr(sizeof size, size);
    }
  }
  reject_wrong_weights_file(file, name);
  if (file.size() > sizeof size && (size > max_header_bytes || file[sizeof size] != '{')) {
    fail(ErrorCode::corrupt,
         "{}: this is not a safetensors or .dw file: it does not begin with a JSON header of at "
         "most {} bytes",
         name, max_header_bytes);
  }
  fail_truncated(name, std::min(size, max_header_bytes) + sizeof size + 1, file.size());
}

struct Extent {
  std::size_t begin;
  std::size_t end;
  TensorMap::value_type* entry;
};

Extent read_entry(const JsonField& field, TensorMap::value_type& entry) {
  StoredTensor& tensor = entry.second;
  tensor.dtype = field["dtype"].string();
  if (field["shape"].array().size() > max_rank) field["shape"].expected("at most 8 dimensions");
  if (field["data_offsets"].array().size() != 2) field["data_offsets"].expected("two offsets");
  const std::vector<JsonField> offsets = field["data_offsets"].items();
  const std::size_t begin = offsets[0].integer(0, max_extent);
  const std::size_t end = offsets[1].integer(begin, max_extent);

  const std::optional<std::size_t> width = element_bytes(tensor.dtype);
  std::size_t bytes = width.value_or(1);
  for (const JsonField& size : field["shape"].items()) {
    tensor.shape.push_back(size.integer(0, max_extent / std::max<std::size_t>(bytes, 1)));
    bytes *= tensor.shape.back();
  }
  if (width && bytes != end - begin) {
    fail(ErrorCode::corrupt, "{}: its shape needs {} bytes, but it has {}", field.where(), bytes,
         end - begin);
  }
  return {begin, end, &entry};
}

Safetensors load_safetensors(const std::filesystem::path& path, bool map) {
  return parse_safetensors(load_file(path, map), display(path));
}

TensorMap open_shards(const std::filesystem::path& index_path, bool map) {
  const Json index = read_json_file(index_path);
  const std::string index_name = display(index_path);
  std::map<std::string, TensorMap> shards;
  TensorMap tensors;
  for (const auto& [name, value] : JsonField(index, index_name)["weight_map"].object()) {
    const JsonField field(value, format_text("{}: {}", index_name, quote(name)));
    const std::string& shard = field.string();
    if (!shard.ends_with(".safetensors") ||
        shard.find_first_of(std::string_view("/\\:\0", 4)) != std::string::npos) {
      field.expected("a plain file name that ends in .safetensors");
    }
    const std::filesystem::path path = index_path.parent_path() / path_from_utf8(shard);
    if (!shards.contains(shard)) {
      if (shards.size() == max_shards) {
        fail(ErrorCode::limit_exceeded, "{}: more than {} shards", index_name, max_shards);
      }
      if (!file_present(path)) {
        fail(ErrorCode::not_found, "{}: this part of the model is missing. Download it",
             display(path));
      }
      shards[shard] = load_safetensors(path, map).tensors;
    }
    auto tensor = shards[shard].extract(name);
    if (!tensor || !tensors.insert(std::move(tensor)).inserted) {
      fail(ErrorCode::corrupt, "{}: expected to find it once in {}", field.where(), quote(shard));
    }
  }
  return tensors;
}

}  // namespace

Safetensors parse_safetensors(const SharedBytes& file, const std::string& name) {
  Safetensors result;
  result.header = header_text(as_text(file.bytes), name);
  const Json header = parse_json(result.header, name + " (header)");
  const Json::Object& entries = JsonField(header, name).object();
  if (entries.size() > max_tensors) {
    fail(ErrorCode::limit_exceeded, "{}: more than {} tensors", name, max_tensors);
  }

  std::vector<Extent> extents;
  for (const auto& [key, value] : entries) {
    if (key == "__metadata__") {
      result.metadata = value;
      continue;
    }
    const JsonField field(value, format_text("{}: tensor {}", name, quote(key)));
    const auto [entry, fresh] = result.tensors.try_emplace(key);
    if (!fresh) fail(ErrorCode::corrupt, "{} is listed twice", field.where());
    extents.push_back(read_entry(field, *entry));
  }

  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  const std::size_t start = sizeof(std::uint64_t) + result.header.size();
  const std::size_t size = start + (extents.empty() ? 0 : extents.back().end);
  if (size > file.bytes.size()) fail_truncated(name, size, file.bytes.size());
  if (size < file.bytes.size()) {
    fail(ErrorCode::corrupt, "{}: expected {} bytes, found {}. Download or copy it again", name,
         size, file.bytes.size());
  }
  std::size_t next = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != next || start + extent.end > size) {
      fail(ErrorCode::corrupt, "{}: tensor {} overlaps another or follows a gap", name,
           quote(extent.entry->first));
    }
    next = extent.end;
    extent.entry->second.file = name;
    extent.entry->second.data =
        file.slice(file.bytes.subspan(start + extent.begin, extent.end - extent.begin));
  }
  return result;
}

TensorMap open_weight_files(const std::filesystem::path& folder, bool map) {
  if (file_present(folder / "model.safetensors")) {
    return load_safetensors(folder / "model.safetensors", map).tensors;
  }
  if (file_present(folder / "model.safetensors.index.json")) {
    return open_shards(folder / "model.safetensors.index.json", map);
  }
  reject_wrong_folder(folder);
  reject_pickle_folder(folder);
  fail(ErrorCode::not_found, "{}: found neither model.safetensors nor model.safetensors.index.json",
       display(folder));
}

}  // namespace drywood
