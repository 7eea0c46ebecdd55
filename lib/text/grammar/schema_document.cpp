#include "grammar/schema_document.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "grammar/char_reader.hpp"

namespace drywood::grammar {
namespace {

constexpr std::size_t not_found = std::string_view::npos;

/// Takes the next number out of valid JSON text, with all that comes before it.
std::string_view take_number_text(std::string_view& source) {
  bool quoted = false;
  std::size_t at = 0;
  for (; at < source.size() && (quoted || (source[at] != '-' && !is_digit(source[at]))); ++at) {
    if (source[at] == '"') quoted = !quoted;
    if (source[at] == '\\') ++at;
  }
  source.remove_prefix(std::min(at, source.size()));
  const std::string_view number = source.substr(0, source.find_first_not_of("+-.0123456789eE"));
  source.remove_prefix(number.size());
  return number;
}

/// Extends `pointer`, which leads to `from`, so that it leads to `target`.
bool find_pointer(const Json& from, const Json& target, std::string& pointer) {
  if (&from == &target) return true;
  const auto search = [&](std::string_view name, const Json& child) {
    const std::size_t size = pointer.size();
    pointer += '/';
    for (const char c : name) pointer += c == '~' ? "~0" : c == '/' ? "~1" : std::string(1, c);
    if (find_pointer(child, target, pointer)) return true;
    pointer.resize(size);
    return false;
  };
  if (const auto* members = from.get<Json::Object>()) {
    return std::any_of(members->begin(), members->end(),
                       [&](const auto& member) { return search(member.first, member.second); });
  }
  const auto* items = from.get<Json::Array>();
  return items != nullptr && std::any_of(items->begin(), items->end(), [&](const Json& item) {
           return search(std::to_string(&item - items->data()), item);
         });
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escape = text[i] == '%' && i + 2 < text.size() && hex_value(text[i + 1]) >= 0 &&
                        hex_value(text[i + 2]) >= 0;
    decoded +=
        escape ? static_cast<char>(hex_value(text[i + 1]) * 16 + hex_value(text[i + 2])) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

std::string pointer_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escape = text[i] == '~' && i + 1 < text.size();
    decoded += !escape ? text[i] : text[++i] == '1' ? '/' : '~';
  }
  return decoded;
}

/// Where the path of a URI begins, after its scheme and its authority.
std::size_t path_start(std::string_view uri) {
  const std::size_t colon = uri.find_first_of(":/?");
  const std::size_t start = colon != not_found && uri[colon] == ':' ? colon + 1 : 0;
  if (uri.substr(start, 2) != "//") return start;
  return std::min(uri.find('/', start + 2), uri.size());
}

/// RFC 3986, section 5.2, for references without a fragment.
std::string resolve_uri(std::string_view base, std::string_view reference) {
  if (reference.empty()) return std::string(base);
  if (reference.starts_with("//")) {
    return std::string(base.substr(0, base.find(':') + 1)).append(reference);
  }
  if (path_start(reference) > 0) return std::string(reference);

  const std::size_t root = path_start(base);
  std::string uri(base.substr(0, reference[0] == '/' ? root : base.find('?')));
  uri.resize(std::max(root, uri.rfind('/') + 1));
  if (uri.size() == root && root > 0 && reference[0] != '/') uri += '/';
  while (!reference.empty()) {
    const std::string_view segment =
        reference.substr(0, std::min(reference.find('/'), reference.size() - 1) + 1);
    reference.remove_prefix(segment.size());
    if (segment == "../" && uri.size() > root + 1) {
      uri.resize(uri.rfind('/', uri.size() - 2) + 1);
    } else if (segment != "./" && segment != "../") {
      uri += segment;
    }
  }
  return uri;
}

std::pair<std::string_view, std::string> split_fragment(std::string_view uri) {
  const std::size_t mark = uri.find('#');
  return {uri.substr(0, mark), mark == not_found ? "" : percent_decoded(uri.substr(mark + 1))};
}

const std::string* string_member(const Json& schema, std::string_view name) {
  const Json* value = schema.find(name);
  return value == nullptr ? nullptr : value->get<std::string>();
}

Json parse_schema(std::string_view source) {
  Result<Json> parsed = guard([&] { return parse_json(source, "schema"); });
  if (!parsed && parsed.error().code == ErrorCode::corrupt) {
    throw Failure({ErrorCode::invalid_argument, parsed.error().message});
  }
  return unwrap(std::move(parsed));
}

/// People also pass what OpenAI's API wraps around a schema. Read as a schema, such a wrapper has
/// only annotations, and would allow any JSON. Beside a real keyword, its keys are annotations.
const Json& unwrapped(const Json& document) {
  const auto belongs_to_wrapper = [](const auto& member) {
    const auto& [name, value] = member;
    if (name == "type") return value.dump() == R"("json_schema")";
    return name == "name" || name == "description" || name == "strict" ||
           name == "response_format" || name == "json_schema" || name == "schema";
  };
  const Json* schema = &document;
  for (const char* key : {"response_format", "json_schema", "schema"}) {
    const Json* const inner = schema->find(key);
    if (inner != nullptr && inner->get<Json::Object>() != nullptr &&
        std::ranges::all_of(*schema->get<Json::Object>(), belongs_to_wrapper)) {
      schema = inner;
    }
  }
  return *schema;
}

}  // namespace

SchemaDocument::SchemaDocument(std::string_view source, Budget& budget)
    : budget_(budget), document_(parse_schema(source)), root_(unwrapped(document_)) {
  budget_.spend(2 * source.size());
  index_numbers(document_, source);
  resources_.push_back({&root_, "", dialect_of(root_, Dialect::modern)});
  by_uri_.emplace("", 0);
  index_schema(root_, 0);
}

// `Json` rounds to doubles, but it keeps the order of the source, where the digits still are.
void SchemaDocument::index_numbers(const Json& value, std::string_view& source) {
  budget_.spend(16);
  if (const auto* members = value.get<Json::Object>()) {
    for (const auto& entry : *members) index_numbers(entry.second, source);
  } else if (const auto* items = value.get<Json::Array>()) {
    for (const Json& item : *items) index_numbers(item, source);
  } else if (const auto* real = value.get<double>()) {
    if (!std::isfinite(*real)) expected(value, "a finite number");
    budget_.spend(48);
    fraction_texts_.emplace(&value, take_number_text(source));
  } else if (is_number(value)) {
    take_number_text(source);
  }
}

Decimal SchemaDocument::number(const Json& value) const {
  if (!is_number(value)) expected(value, "a number");
  const auto* whole = value.get<std::int64_t>();
  return Decimal::parse(whole != nullptr ? std::to_string(*whole) : fraction_texts_.at(&value));
}

Dialect SchemaDocument::dialect_of(const Json& schema, Dialect inherited) const {
  const std::string* uri = string_member(schema, "$schema");
  if (uri == nullptr) return inherited;
  const auto names = [&](std::string_view path) {
    return uri->find(std::string("json-schema.org/").append(path)) != not_found;
  };
  if (names("draft-04")) return Dialect::draft4;
  if (names("draft-06")) return Dialect::draft6;
  if (names("draft-07")) return Dialect::draft7;
  if (names("draft/2019-09") || names("draft/2020-12") || names("schema")) return Dialect::modern;
  reject(*schema.find("$schema"), ErrorCode::unsupported,
         "only the drafts from 4 to 2020-12 are supported");
}

std::uint32_t SchemaDocument::declare(const Json& schema, std::uint32_t parent) {
  std::uint32_t index = parent;
  const Dialect outer = resources_[parent].dialect;
  const std::string* id = string_member(schema, outer == Dialect::draft4 ? "id" : "$id");
  // Up to draft 7, `$ref` hides its siblings.
  if (id != nullptr && (outer == Dialect::modern || schema.find("$ref") == nullptr)) {
    auto [address, anchor] = split_fragment(*id);
    if (!address.empty()) {
      budget_.spend(128 + 2 * (resources_[parent].uri.size() + address.size()));
      std::string uri = resolve_uri(resources_[parent].uri, address);
      if (&schema != &root_) {
        index = static_cast<std::uint32_t>(resources_.size());
        resources_.push_back({&schema, "", dialect_of(schema, outer)});
        by_root_.emplace(&schema, index);
      }
      by_uri_.emplace(uri, index);
      resources_[index].uri = std::move(uri);
    }
    if (!anchor.empty()) resources_[index].anchors.emplace(std::move(anchor), &schema);
  }

  SchemaResource& resource = resources_[index];
  if (const auto* name = string_member(schema, "$anchor")) resource.anchors.emplace(*name, &schema);
  if (const auto* name = string_member(schema, "$dynamicAnchor")) {
    resource.anchors.emplace(*name, &schema);
    resource.dynamic_anchors.emplace(*name, &schema);
  }
  const Json* recursive = schema.find("$recursiveAnchor");
  if (recursive != nullptr && require<bool>(*recursive, "true or false")) {
    resource.dynamic_anchors.emplace("", &schema);
  }
  return index;
}

void SchemaDocument::index_schema(const Json& schema, std::uint32_t resource) {
  if (const auto* items = schema.get<Json::Array>()) {
    for (const Json& item : *items) index_schema(item, resource);
  }
  const auto* members = schema.get<Json::Object>();
  if (members == nullptr) return;
  resource = declare(schema, resource);
  for (const auto& entry : *members) {
    const std::string_view key = entry.first;
    if (key == "const" || key == "enum" || key == "default" || key == "examples") continue;
    const auto* named = entry.second.get<Json::Object>();
    if (named != nullptr &&
        (key == "properties" || key == "patternProperties" || key == "$defs" ||
         key == "definitions" || key == "dependencies" || key == "dependentSchemas")) {
      for (const auto& each : *named) index_schema(each.second, resource);
    } else {
      index_schema(entry.second, resource);
    }
  }
}

SchemaPlace SchemaDocument::enter(const Json& schema, std::uint32_t parent) const {
  const auto found = by_root_.find(&schema);
  return {&schema, found == by_root_.end() ? parent : found->second};
}

const Json* SchemaDocument::member(const Json& parent, std::string_view name) const {
  if (const auto* members = parent.get<Json::Object>()) {
    budget_.spend(members->size() / 2);
    return parent.find(name);
  }
  const auto* items = parent.get<Json::Array>();
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
  const bool whole = error == std::errc() && end == name.data() + name.size();
  return items != nullptr && whole && index < items->size() ? &(*items)[index] : nullptr;
}

SchemaPlace SchemaDocument::resolve(const Json& reference, std::uint32_t resource) const {
  const auto& text = require<std::string>(reference, "a string");
  const auto [address, fragment] = split_fragment(text);
  budget_.spend(32 + 2 * text.size());
  if (!address.empty()) {
    budget_.spend(resources_[resource].uri.size());
    const auto found = by_uri_.find(resolve_uri(resources_[resource].uri, address));
    if (found == by_uri_.end()) {
      reject(reference, ErrorCode::unsupported,
             format_text("{} is outside this schema, and nothing is fetched; copy it into $defs",
                         quote(text)));
    }
    resource = found->second;
  }

  const SchemaResource& home = resources_[resource];
  SchemaPlace place{home.root, resource};
  if (!fragment.empty() && fragment[0] != '/') {
    const auto anchor = home.anchors.find(fragment);
    place.schema = anchor == home.anchors.end() ? nullptr : anchor->second;
  } else {
    for (std::string_view rest = fragment; !rest.empty() && place.schema != nullptr;) {
      const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
      rest.remove_prefix(name.size() + 1);
      place.schema = member(*place.schema, pointer_decoded(name));
      if (place.schema != nullptr) place = enter(*place.schema, place.resource);
    }
  }
  if (place.schema == nullptr) {
    reject(reference, ErrorCode::invalid_argument, format_text("{} names nothing", quote(text)));
  }
  return place;
}

void SchemaDocument::expected(const Json& value, std::string_view what) const {
  reject(value, ErrorCode::invalid_argument, format_text("expected {}", what));
}

void SchemaDocument::reject(const Json& value, ErrorCode code, std::string_view problem) const {
  std::string pointer = "#";
  find_pointer(document_, value, pointer);
  // `quote` would cut off the end, which is the keyword.
  std::replace_if(
      pointer.begin(), pointer.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  fail(code, "schema at {}: {}", pointer, problem);
}

}  // namespace drywood::grammar
