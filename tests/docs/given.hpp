// What the manual's blocks of C++ take for granted. None of it is defined, since none is linked.
#pragma once

#include <filesystem>
#include <iostream>
#include <memory>
#include <string_view>
#include <vector>

#include "drywood/drywood.hpp"
#include "drywood/http.hpp"
#include "drywood/redis.hpp"
#include "drywood/seal.hpp"

int report(const drywood::Error& error);
void draw_frame();
std::string run(const drywood::ToolCall& call);

extern drywood::Result<drywood::Model> model;
extern drywood::Result<drywood::Model> small_model;
extern drywood::Result<drywood::Engine> engine;
extern drywood::Chat chat;
extern std::shared_ptr<drywood::Backend> backend;
extern std::vector<drywood::Token> tokens;
extern std::filesystem::path folder;
