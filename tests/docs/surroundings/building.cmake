cmake_minimum_required(VERSION 3.22)
project(program C)
add_executable(program program.c)
include(using-the-installed-library-1.inc)
