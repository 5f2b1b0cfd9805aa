cmake_minimum_required(VERSION 3.18)
project(tvm_ext LANGUAGES CXX)
