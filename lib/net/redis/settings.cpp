#include "redis/settings.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace drywood::redis {
namespace {

constexpr std::size_t max_url_bytes = 8192;
constexpr std::int64_t max_setting = 2'000'000'000;  // Fits the int that poll takes.

[[noreturn]] void bad_url(std::string_view expected) {
  fail(ErrorCode::invalid_argument, "Redis URL: expected {}", expected);
}

/// Nothing unless all of `digits` is a decimal number of at most `highest`.
std::optional<std::uint64_t> parse_number(std::string_view digits, std::uint64_t highest) {
  const std::optional<std::uint64_t> value = parse_unsigned(digits);
  return value && *value <= highest ? value : std::nullopt;
}

/// Removes the text up to the first `mark`, or all of it, and returns that without the mark.
std::string_view take_until(std::string_view& text, char mark) {
  const std::string_view front = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

std::string percent_decode(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      const char* digits = text.data() + i + 1;
      i += 2;
      if (i >= text.size() || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
        bad_url("two hex digits after %. Write a percent sign as %25");
      }
    }
    out += static_cast<char>(byte);
  }
  return out;
}

void read_login(std::string_view login, RedisStoreOptions& options) {
  if (login.find(':') == std::string_view::npos) {
    // A lone word is the password, as redis-cli takes it, unless the password came another way.
    (options.password.empty() ? options.password : options.user) = percent_decode(login);
    return;
  }
  if (const std::string_view user = take_until(login, ':'); !user.empty()) {
    options.user = percent_decode(user);
  }
  if (!login.empty()) options.password = percent_decode(login);
}

Address read_seed(std::string_view text) {
  std::string_view host = text.substr(0, text.find(':'));
  if (const std::size_t end = text.find(']'); text.starts_with('[') && end != text.npos) {
    host = text.substr(1, end - 1);
    text.remove_prefix(end + 1);
  } else {
    text.remove_prefix(host.size());
  }
  const auto address = make_address(host, text.empty() ? "6379" : text.substr(1));
  if (!address || !(text.empty() || text.starts_with(':'))) {
    bad_url("HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535");
  }
  return *address;
}

void read_option(std::string_view pair, RedisStoreOptions& options) {
  const std::string_view name = take_until(pair, '=');
  const std::string value = percent_decode(pair);
  const auto number = [&] {
    const auto parsed = parse_number(value, max_setting);
    if (!parsed) bad_url(format_text("a whole number of at most {} for {}", max_setting, name));
    return static_cast<std::int64_t>(*parsed);
  };
  if (name == "user") {
    options.user = value;
  } else if (name == "password") {
    options.password = value;
  } else if (name == "prefix") {
    options.prefix = value;
  } else if (name == "expiry_s") {
    options.expiry = std::chrono::seconds(number());
  } else if (name == "timeout_ms") {
    options.timeout = std::chrono::milliseconds(number());
  } else if (name == "ca_file") {
    options.ca_file = value;
  } else if (name == "certificate_file") {
    options.certificate_file = value;
  } else if (name == "key_file") {
    options.key_file = value;
  } else if (name == "server_name") {
    options.server_name = value;
  } else {
    bad_url(
        "only the options user, password, prefix, expiry_s, timeout_ms, ca_file, certificate_file, "
        "key_file and server_name");
  }
}

void check_options(const RedisStoreOptions& options, bool tls) {
  const auto require = [](bool holds, std::string_view problem) {
    if (!holds) fail(ErrorCode::invalid_argument, "Redis options: {}", problem);
  };
  require(options.expiry.count() >= 0 && options.expiry <= std::chrono::seconds(max_setting),
          format_text("expected an expiry from 0 to {} s", max_setting));
  require(options.timeout.count() >= 1 && options.timeout.count() <= max_setting,
          format_text("expected a timeout from 1 to {} ms", max_setting));
  require(options.key_file.empty() || !options.certificate_file.empty(),
          "key_file needs certificate_file");
  require(tls || (options.ca_file.empty() && options.certificate_file.empty() &&
                  options.server_name.empty()),
          "ca_file, certificate_file and server_name are for TLS. Begin the URL with rediss://");
}

}  // namespace

std::string Address::text() const {
  return host.find(':') == std::string::npos ? format_text("{}:{}", host, port)
                                             : format_text("[{}]:{}", host, port);
}

std::optional<Address> make_address(std::string_view host, std::string_view port) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%";
  const auto number = static_cast<std::uint16_t>(parse_number(port, 65535).value_or(0));
  if (number == 0 || host.empty() || host.size() > 255 ||
      host.find_first_not_of(allowed) != std::string_view::npos) {
    return std::nullopt;
  }
  return Address{std::string(host), number};
}

std::string Settings::description() const {
  std::string text = tls ? "rediss://" : "redis://";
  for (const Address& seed : seeds) text += (&seed == seeds.data() ? "" : ",") + seed.text();
  return database == 0 ? text : format_text("{}/{}", text, database);
}

Settings parse_settings(std::string_view url, const RedisStoreOptions& options) {
  if (url.size() > max_url_bytes) bad_url(format_text("at most {} bytes", max_url_bytes));
  Settings settings{.tls = url.starts_with("rediss://"), .seeds = {}, .options = options};
  if (!settings.tls && !url.starts_with("redis://")) bad_url("redis:// or rediss:// at its start");
  url.remove_prefix(url.find("//") + 2);

  // The last @ ends the login, so a generated password with / or @ in it works as it is.
  std::optional<std::string_view> login;
  if (const std::size_t at = url.rfind('@'); at != std::string_view::npos) {
    login = url.substr(0, at);
    if (login->find('?') != std::string_view::npos) {
      bad_url("no ? before the last @. Write ? in a password as %3F, and @ in an option as %40");
    }
    url.remove_prefix(at + 1);
  }
  std::string_view database = take_until(url, '?');
  std::string_view hosts = take_until(database, '/');
  do {
    settings.seeds.push_back(read_seed(take_until(hosts, ',')));
  } while (!hosts.empty());
  if (!database.empty()) {
    const auto number = parse_number(database, max_setting);
    if (!number) bad_url("a database number after the host");
    settings.database = *number;
  }
  while (!url.empty()) read_option(take_until(url, '&'), settings.options);
  if (login) read_login(*login, settings.options);
  check_options(settings.options, settings.tls);
  return settings;
}

}  // namespace drywood::redis
