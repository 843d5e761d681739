cmake_minimum_required(VERSION 3.24)
project(rcnn_ops LANGUAGES CXX)

set(RCNN_OPS_VERSION "0" CACHE STRING "The package's version")
set(RCNN_OPS_OUTPUT "${PROJECT_SOURCE_DIR}/rcnn_ops" CACHE PATH "The package's folder")
set(RCNN_OPS_CUDA "AUTO" CACHE STRING "Build the CUDA library: ON, OFF, or AUTO if nvcc is found")
option(RCNN_OPS_CUDA_ON_HOST "Add the tests' host build of the CUDA source" OFF)
option(RCNN_OPS_SANITIZE "Build with ASan and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SKIP_RPATH ON) # torch is loaded before us, wherever it is
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "The kernels use vector extensions that MSVC lacks: set CXX=clang-cl.")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
function(find_python_package name variable)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import importlib.util as u, pathlib; print(pathlib.Path(u.find_spec('${name}').origin).parent.as_posix())"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "Building rcnn-ops needs ${name}: pip install ${name}")
  endif()
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()
find_python_package(torch torch_root)
find_python_package(pybind11 pybind11_root)
find_package(pybind11 CONFIG REQUIRED PATHS "${pybind11_root}" NO_DEFAULT_PATH)
if(NOT EXISTS "${torch_root}/include/torch/csrc/stable/c/shim.h")
  message(FATAL_ERROR "rcnn-ops needs torch 2.10 or newer; the one in ${torch_root} is older.")
endif()

# clang-cl takes GCC's options behind a prefix.
function(gcc_options target scope)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND "/clang:")
  endif()
  target_compile_options(${target} ${scope} "$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# Box arithmetic has to round the same way everywhere, so multiplies and adds are never fused unasked.
add_library(options INTERFACE)
target_include_directories(options INTERFACE csrc)
gcc_options(options INTERFACE -Wall -Wno-psabi -ffp-contract=off -fno-math-errno)
if(RCNN_OPS_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  gcc_options(options INTERFACE ${sanitizers} -O1 -g1)
  target_link_options(options INTERFACE ${sanitizers})
endif()

# Only torch's stable ABI is used, so one build runs on every torch from 2.10 on.
add_library(torch_abi INTERFACE)
target_include_directories(torch_abi SYSTEM INTERFACE "${torch_root}/include")
target_compile_definitions(torch_abi INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_directories(torch_abi INTERFACE "${torch_root}/lib")
target_link_libraries(torch_abi INTERFACE torch_cpu options)

file(GLOB bind_sources CONFIGURE_DEPENDS csrc/ops/*/bind.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/ops/*/cpu*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/ops/*/*.cu)
add_library(binding OBJECT ${bind_sources} csrc/binding/registry.cpp csrc/binding/tensor.cpp
  csrc/binding/threads.cpp)
target_link_libraries(binding PUBLIC torch_abi)
set_target_properties(binding PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # torch's headers once

# A backend is the binding and one set of kernels, in a library of its own.
function(add_backend name)
  add_library(${name} MODULE csrc/binding/device.cpp ${ARGN})
  target_link_libraries(${name} PRIVATE binding)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${RCNN_OPS_OUTPUT}/lib")
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(${name} PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/binding/exports.map")
  endif()
endfunction()

function(add_cpu_backend isa)
  add_backend(cpu_${isa} ${cpu_sources})
  gcc_options(cpu_${isa} PRIVATE ${ARGN})
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_cpu_backend(baseline)
  add_cpu_backend(avx2 -march=x86-64-v3)
  add_cpu_backend(avx512 -march=x86-64-v4)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_cpu_backend(neon)
else()
  add_cpu_backend(baseline)
endif()

if(RCNN_OPS_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  set(RCNN_OPS_CUDA "${CMAKE_CUDA_COMPILER}")
endif()
set(built_architectures "")
if(RCNN_OPS_CUDA)
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  add_backend(cuda ${cuda_sources})
  # Unless CUDAARCHS says otherwise: the cards in this machine, and PTX that any other can compile.
  set(built_architectures "$ENV{CUDAARCHS}")
  if(NOT built_architectures)
    set(built_architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
    list(FILTER built_architectures INCLUDE REGEX "^[0-9]+")
    list(APPEND built_architectures 75)
  endif()
  set_target_properties(cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
    CUDA_ARCHITECTURES "${built_architectures}")
  target_compile_options(cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xptxas=--warn-on-spills>")
  target_compile_definitions(cuda PRIVATE USE_CUDA)
  target_include_directories(cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # A CUDA torch's libtorch brings in the library that has the streams; a CPU torch's is enough to link.
  if(WIN32)
    target_link_libraries(cuda PRIVATE torch_cuda)
  else()
    target_link_libraries(cuda PRIVATE "-Wl,--push-state,--no-as-needed" torch "-Wl,--pop-state")
  endif()
endif()

pybind11_add_module(_build NO_EXTRAS csrc/binding/build.cpp)
list(JOIN built_architectures " " built_architectures)
target_compile_definitions(_build PRIVATE RCNN_OPS_VERSION="${RCNN_OPS_VERSION}"
  RCNN_OPS_CUDA_ARCHITECTURES="${built_architectures}" RCNN_OPS_LIBRARY_SUFFIX="${CMAKE_SHARED_MODULE_SUFFIX}")
set_target_properties(_build PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${RCNN_OPS_OUTPUT}")

find_package(Threads REQUIRED)
file(GLOB search_sources CONFIGURE_DEPENDS csrc/selective_search/*.cpp)
pybind11_add_module(_search NO_EXTRAS ${search_sources})
target_link_libraries(_search PRIVATE options Threads::Threads)
gcc_options(_search PRIVATE -fno-trapping-math) # lets loops with comparisons become vectors
set_target_properties(_search PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${RCNN_OPS_OUTPUT}")

if(RCNN_OPS_CUDA_ON_HOST)
  include(tests/cuda_host/build.cmake)
endif()
