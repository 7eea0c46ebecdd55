# Usage: cmake -Dpages=PAGE;... -Doutput=FILE -P extract.cmake
# Writes each cpp block of the Markdown pages as the body of a function. Errors in it then name the
# page and the line. Text is always quoted and never a list, since it holds semicolons.
cmake_minimum_required(VERSION 3.22)

set(source "#include \"given.hpp\"\n")
set(count 0)
foreach(page IN LISTS pages)
  file(READ "${page}" rest)
  set(line 1)
  while(TRUE)
    string(FIND "${rest}" "```cpp" start)
    if(start EQUAL -1)
      break()
    endif()
    math(EXPR start "${start} + 6")
    string(SUBSTRING "${rest}" 0 ${start} before)
    string(SUBSTRING "${rest}" ${start} -1 rest)
    string(REGEX REPLACE "[^\n]+" "" newlines "${before}")
    string(LENGTH "${newlines}" passed)
    math(EXPR line "${line} + ${passed}")

    string(FIND "${rest}" "```" end)
    if(end EQUAL -1)
      message(FATAL_ERROR "${page}:${line}: the block has no end")
    endif()
    # It begins with the end of the fence's line.
    string(SUBSTRING "${rest}" 0 ${end} body)
    math(EXPR count "${count} + 1")
    string(APPEND source "\nint block_${count}() {\n#line ${line} \"${page}\"\n${body}return 0;\n}\n")
  endwhile()
endforeach()

if(count EQUAL 0)
  message(FATAL_ERROR "no cpp block in: ${pages}")
endif()
file(WRITE "${output}" "${source}")
