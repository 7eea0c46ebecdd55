drywood_compact_sources(chat_prompt.cpp chat_source.cpp chat_template.cpp conversation.cpp
                        rendering.cpp reply_syntax.cpp template_probe.cpp)
