drywood_test(jinja chat_template_test.cpp language_test.cpp)
