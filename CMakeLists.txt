cmake_minimum_required(VERSION 3.18)
project(paramux VERSION 0.1.0 LANGUAGES C DESCRIPTION "Distributed training with parameter servers")

option(PARAMUX_WERROR "Treat warnings as errors" OFF)
option(PARAMUX_CBLAS "Multiply matrices with a CBLAS (see BLA_VENDOR) instead of oneDNN" OFF)
option(PARAMUX_TESTS "Build the tests (needs Criterion)" OFF)
set(PARAMUX_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O3 -g1") # assertions stay on
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE PX_VERSION="${PROJECT_VERSION}")
# No contraction: a result must not depend on where the compiler chose to fuse a multiply and an
# add. The two flags after it change no value, and let square roots and selects vectorise.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion
                    -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(PARAMUX_WERROR)
  add_compile_options(-Werror)
endif()
if(PARAMUX_SANITIZE)
  add_compile_options(-fsanitize=${PARAMUX_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1) # builds in half the time
  add_link_options(-fsanitize=${PARAMUX_SANITIZE})
  if(PARAMUX_SANITIZE MATCHES fuzzer) # which hardly runs the files that are slowest to optimise
    file(GLOB kernels worker/ops/gemm_*.c worker/ops/*_simd.c)
    set_property(SOURCE ${kernels} PROPERTY COMPILE_OPTIONS -O0)
  else()
    # Matrix products are most of a test's work, and over ten times slower unless their sums stay in
    # registers. AddressSanitizer still checks their loads and stores, and gemm.c tells
    # ThreadSanitizer of them (actors/base/races.h).
    set_property(SOURCE worker/ops/gemm_avx2.c worker/ops/gemm_avx512.c PROPERTY COMPILE_OPTIONS
                 -O3 -fno-sanitize=undefined,thread -fno-sanitize-address-use-after-scope)
  endif()
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
pkg_check_modules(BASE REQUIRED IMPORTED_TARGET yaml-0.1 yajl)
pkg_check_modules(XXHASH REQUIRED libxxhash) # its header alone
pkg_check_modules(FILES REQUIRED IMPORTED_TARGET libzstd libzip libprotobuf-c)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq libczmq)
pkg_check_modules(TLS REQUIRED IMPORTED_TARGET libssl>=3 libcrypto>=3)
pkg_check_modules(HTTP REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75 gnutls)
# Version 6 has a new name, and a pkg-config file whose relative paths CMake refuses in a target.
pkg_search_module(MSGPACK REQUIRED msgpack-c msgpack)
find_path(MSGPACK_HEADERS msgpack.h HINTS ${MSGPACK_INCLUDE_DIRS} REQUIRED)
find_library(MSGPACK_LIBRARY NAMES ${MSGPACK_LIBRARIES} HINTS ${MSGPACK_LIBRARY_DIRS} REQUIRED)
add_library(msgpack INTERFACE IMPORTED)
target_include_directories(msgpack INTERFACE ${MSGPACK_HEADERS})
target_link_libraries(msgpack INTERFACE ${MSGPACK_LIBRARY})
if(PARAMUX_CBLAS)
  find_package(BLAS REQUIRED)
  set(GEMM_LIBRARY BLAS::BLAS)
  set_source_files_properties(worker/ops/gemm.c PROPERTIES COMPILE_DEFINITIONS PX_USE_CBLAS)
else()
  find_library(DNNL_LIBRARY dnnl REQUIRED)
  set(GEMM_LIBRARY ${DNNL_LIBRARY})
endif()

# A folder's library. Its *_simd.c files are built once more for AVX2 (actors/base/simd.h).
function(paramux_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/(main|mpi_module|http_module|worker/(api|cli)/[a-z_]+)\\.c$")
  add_library(px_${folder} STATIC ${sources})
  target_link_libraries(px_${folder} PUBLIC ${ARGN})
  list(FILTER sources INCLUDE REGEX "_simd\\.c$")
  if(sources AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_library(px_${folder}_avx2 OBJECT ${sources})
    target_link_libraries(px_${folder}_avx2 PRIVATE ${ARGN})
    target_compile_options(px_${folder}_avx2 PRIVATE -mavx2 -mfma -DPX_BUILD_AVX2)
    target_sources(px_${folder} PRIVATE $<TARGET_OBJECTS:px_${folder}_avx2>)
  endif()
endfunction()

# Modules lie in the folder paramux beside the library (actors/base/module.h). In a wheel the
# library is in the package, and the programs in its folder bin.
set(module_destination ${CMAKE_INSTALL_LIBDIR}/paramux)
if(SKBUILD)
  set(module_destination paramux/paramux)
endif()

paramux_library(actors PkgConfig::BASE Threads::Threads m ${CMAKE_DL_LIBS})
target_include_directories(px_actors SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
paramux_library(comm px_actors PkgConfig::ZMQ PkgConfig::TLS msgpack)
target_include_directories(px_comm SYSTEM PRIVATE ${HTTP_INCLUDE_DIRS})
paramux_library(server px_comm)
add_subdirectory(worker/models/onnx)
paramux_library(worker px_server px_onnx_messages ZLIB::ZLIB PkgConfig::FILES ${GEMM_LIBRARY})
add_subdirectory(worker/api)
add_subdirectory(worker/data/arrow)
add_subdirectory(worker/device)

add_library(paramux-mpi MODULE comm/group/mpi_module.c)
target_link_libraries(paramux-mpi PRIVATE MPI::MPI_C)
add_library(paramux-http MODULE comm/net/http_module.c)
target_link_libraries(paramux-http PRIVATE PkgConfig::HTTP)
set_target_properties(paramux-mpi paramux-http PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/paramux)
install(TARGETS paramux-mpi paramux-http DESTINATION ${module_destination})
add_executable(paramux-server server/main.c)
target_link_libraries(paramux-server PRIVATE px_server)
file(GLOB cli_sources CONFIGURE_DEPENDS worker/cli/*.c)
add_executable(paramux-worker ${cli_sources})
target_link_libraries(paramux-worker PRIVATE px_worker)

# The old kind of run path also serves a dlopen that a sanitizer passes on, and the libraries that
# libraries need.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(target paramux-worker paramux-server paramux)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  add_dependencies(${target} paramux-mpi paramux-http)
endforeach()
set_target_properties(paramux-worker paramux-server PROPERTIES BUILD_RPATH "$ORIGIN/../lib/paramux"
                      INSTALL_RPATH "$ORIGIN/$<IF:$<BOOL:${SKBUILD}>,..,${bin_to_lib}>/paramux")
set_target_properties(paramux PROPERTIES INSTALL_RPATH "$ORIGIN/paramux"
                      BUILD_RPATH "$ORIGIN/paramux")

include(packaging/install.cmake)

if(PARAMUX_TESTS)
  add_subdirectory(tests)
endif()
