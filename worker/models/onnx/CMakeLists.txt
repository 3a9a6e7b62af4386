# The C for ONNX's messages, generated from the distribution's onnx.proto. It is made while
# configuring, so that the linters find it without a build.
find_file(ONNX_PROTO onnx/onnx.proto REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.c)
if(${ONNX_PROTO} IS_NEWER_THAN ${generated})
  get_filename_component(folder ${ONNX_PROTO} DIRECTORY)
  execute_process(COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} -I${folder} ${ONNX_PROTO}
                  RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "protoc-c could not translate ${ONNX_PROTO}")
  endif()
endif()

add_library(px_onnx_messages STATIC ${generated})
target_include_directories(px_onnx_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(px_onnx_messages PUBLIC PkgConfig::FILES)
