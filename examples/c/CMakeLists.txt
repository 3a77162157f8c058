cmake_minimum_required(VERSION 3.25)
project(generate LANGUAGES C)

find_package(telquel REQUIRED)
add_executable(generate generate.c)
target_link_libraries(generate PRIVATE telquel::telquel)
