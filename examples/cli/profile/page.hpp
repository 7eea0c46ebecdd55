// The sections of the page that have a file of their own, as markup.
#pragma once

#include "profile.hpp"

namespace drywood::cli::profile {

std::string speed_section(const Profile& profile);
std::string load_section(const Profile& profile);
std::string step_model_section(const Profile& profile);

}  // namespace drywood::cli::profile
