drywood_sources(chat_source.cpp chat_template.cpp)
